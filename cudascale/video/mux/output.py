"""The muxer of one output file, which carries out an `OutputPlan`."""

import math
import os
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import av
from av.container import OutputContainer
from av.stream import Stream

from cudascale.video.demux.source import Source
from cudascale.video.formats.creation_time import write_creation_time
from cudascale.video.formats.packets import weight
from cudascale.video.formats.pyav_gaps import PacketCloner
from cudascale.video.formats.xmp import append_xmp
from cudascale.video.io.target import Target
from cudascale.video.model.diagnostics import Notes
from cudascale.video.model.info import Chapter
from cudascale.video.mux.audio.ambisonics import marked_ambisonic
from cudascale.video.mux.rendition import Rendition
from cudascale.video.mux.trials import make_track, muxer_refusal
from cudascale.video.plan.output_plan import OutputPlan
from cudascale.video.report import FileError, Report, describe_damage

_BUFFER_BYTES = 1 << 18
_MOST_BYTES_WAITING = 64 << 20
# Packets reach the muxer interleaved. It would wait ten seconds for a track that has nothing to say, as subtitles do.
_RELAY_OPTIONS = {"max_interleave_delta": "1", "flush_packets": "1"}


class Output:
    """One output file being written. Making one checks its plan against FFmpeg, and nothing is written until `open`."""

    def __init__(self, plan: OutputPlan, target: Target, source: Source | None = None) -> None:
        """`source` has the tracks and the side data that the plan keeps, if it keeps any."""
        self.plan = plan
        self.target = target
        self._is_relay = plan.is_pipe and source is not None and not source.seekable
        """Whether it goes from a pipe to a pipe, and so may be watched live."""
        self.renditions = [Rendition(video, source) for video in plan.videos]
        if refusal := next((track.refusal for track in plan.tracks if track.refusal), None):
            raise FileError(refusal)
        container = plan.container
        self._tracks = {each.source.index: make_track(each, container, source) for each in plan.tracks if each.is_kept}
        for index in self._tracks.keys() & (marked_ambisonic(source) if source else ()):
            track = self._tracks[index]
            track.notes.add(f"left out the mark that {track.label} is ambisonic, so players will take it for surround")
        self._presumed_empty = {each.source.index for each in plan.tracks if each.is_presumed_empty}
        if refusal := muxer_refusal(container, self._add_streams):
            raise FileError(f"{container.label} cannot hold these streams together ({refusal}); write a .mkv file")
        self._file: BinaryIO | None = None
        self._muxer: OutputContainer | None = None
        self._streams: dict[int, Stream] = {}
        """The muxer's, by the index of the input's."""
        self.frames = 0
        self._unusable = Counter[int]()
        """For each track, the packets that could not be converted or written."""
        self._waiting: deque[tuple[float, av.Packet]] = deque()
        self._waiting_bytes = 0
        self._cloner = PacketCloner()
        self._video_times = {video.source.index: -math.inf for video in plan.videos}
        self._last_dts: dict[int, int] = {}
        self._late_notes = Notes()

    @property
    def seconds_written(self) -> float:
        return max(*self._video_times.values(), 0)

    @property
    def unusable_packets(self) -> int:
        return self._unusable.total()

    @property
    def notes(self) -> Notes:
        """The plan's, and then those that the checks and the work have added."""
        of_tracks = [note for track in self._tracks.values() for note in track.notes]
        of_videos = [note for rendition in self.renditions for note in rendition.notes]
        return Notes([*self.plan.notes, *of_tracks, *of_videos, *self._late_notes])

    def describe(self, report: Report) -> Report:
        """The report with what was encoded filled in."""
        settings = self.plan.videos[0].settings
        return replace(
            report,
            width=settings.width,
            height=settings.height,
            format=settings.format.name,
            frames=self.frames,
            encoder=settings.encoder.name,
        )

    def concluded(self, report: Report, damage: Sequence[str], notes: Iterable[str]) -> Report:
        """The report of the finished file, given the input's `damage` and its `notes`."""
        all_notes = tuple(Notes([*self.notes, *notes]))
        if self.unusable_packets:
            damage = [*damage, f"{self.unusable_packets} of its sound or subtitle packets cannot be used"]
        if damage:
            return replace(report, status="damaged", notes=(describe_damage("the input", damage), *all_notes))
        return replace(report, status="done", notes=all_notes)

    def open(self) -> None:
        plan = self.plan
        self._file = self.target.open()
        options = plan.container.options(plan.is_pipe, plan.tags.needs_custom)
        if self._is_relay:
            options |= _RELAY_OPTIONS | plan.container.relay_options
        writer = _Unseekable(self._file) if plan.is_pipe else self._file
        self._muxer = av.open(
            writer, "w", plan.container.muxer, None, options, _BUFFER_BYTES, io_open=self.target.reopen
        )
        self._streams = self._add_streams(self._muxer)
        self._muxer.start_encoding()
        for index, track in self._tracks.items():
            for packet in track.opening_packets():
                self._write(index, packet)

    def write_video(self, index: int, packets: list[av.Packet]) -> None:
        if index == self.plan.videos[0].source.index:
            self.frames += len(packets)
        for packet in packets:
            self._write(index, packet)
            # The muxer keeps a picture until it has something later, and the sound that plays with it will do.
            ticks = (packet.dts or 0) + ((packet.duration or 0) if self._is_relay else 0)
            self._video_times[index] = ticks * float(packet.time_base)
            self._release(max(self._video_times.values()))

    def write_other(self, packet: av.Packet, is_shared: bool) -> None:
        """Audio is read long before its pictures are encoded, and waits for them so that the file is interleaved.

        It follows the video stream that is furthest on, because another may have ended, as a thumbnail does at once.
        """
        if packet.stream_index in self._presumed_empty:
            raise FileError(
                f"track {packet.stream_index} starts too late to be set up; write a .ts file, or use --drop audio"
            )
        if packet.stream_index in self._tracks:
            # Muxing changes a packet, so one that another output needs too is given its own reference to the data.
            own = self._cloner.clone(packet) if is_shared else packet
            self._waiting.append(((packet.dts or 0) * float(packet.time_base), own))
            self._waiting_bytes += weight(packet)
            self._release(max(self._video_times.values()))

    def add_chapters(self, chapters: Sequence[Chapter]) -> None:
        """For a plan that had none, because they were unknown when the file was opened. Muxers put them at its end."""
        assert self._muxer is not None
        container = self.plan.container
        if container.holds_chapters and not self.plan.is_pipe:
            _set_chapters(self._muxer, chapters)
        elif chapters:
            holder = "a pipe" if container.holds_chapters else container.label
            self._late_notes.add(f"left out chapters, which {holder} cannot hold")

    def finish(self) -> None:
        assert self._muxer is not None and self._file is not None
        self._release(math.inf)
        for index, track in self._tracks.items():
            self._convert(index, None)
            if track.stream.type == "audio" and self._unusable[index] and index not in self._last_dts:
                raise FileError(f"no packet of {track.label} can be used; leave it out with --drop audio")
        self._muxer.close()
        if seconds := self.plan.tags.late_creation_time:
            descriptor = self._file.fileno()
            write_creation_time(descriptor, seconds, 0, os.fstat(descriptor).st_size)
        if self.plan.tags.xmp:
            append_xmp(self._file, self.plan.tags.xmp)

    def abandon(self) -> None:
        """PyAV skips the trailer, which for MP4 means rewriting the whole file, once the file is closed."""
        self.target.close()
        if self._muxer is not None:
            with suppress(RuntimeError, ValueError, OSError, av.FFmpegError):
                self._muxer.close()

    def _add_streams(self, muxer: OutputContainer) -> dict[int, Stream]:
        """Adds them in the input's order, with the file's tags and chapters."""
        parts = {each.plan.source.index: each for each in self.renditions} | self._tracks
        streams = {index: parts[index].add(muxer) for index in sorted(parts)}
        muxer.metadata.update(self.plan.tags.values)
        _set_chapters(muxer, self.plan.tags.chapters)
        return streams

    def _release(self, time: float) -> None:
        while self._waiting and (self._waiting[0][0] <= time or self._waiting_bytes > _MOST_BYTES_WAITING):
            _, packet = self._waiting.popleft()
            self._waiting_bytes -= weight(packet)
            self._convert(packet.stream_index, packet)

    def _convert(self, index: int, packet: av.Packet | None) -> None:
        try:
            for converted in self._tracks[index].convert(packet):
                self._write(index, converted)
        except av.FFmpegError as error:
            if isinstance(error, OSError | MemoryError) and not isinstance(error, PermissionError):
                raise
            self._unusable[index] += 1

    def _write(self, index: int, packet: av.Packet) -> None:
        """Muxers insist on decoding times that rise, and that come no later than the display times.

        The timeline has settled the input's times, so only two things upset that: rounding to the muxer's clock, and
        the fresh encoder at a join, whose first decoding times can overlap the last of the encoder before it.
        """
        assert self._muxer is not None
        stream = self._streams[index]
        last = self._last_dts.get(index)
        packet.stream = stream
        packet.rescale_ts(stream.time_base)
        pts, dts = packet.pts, packet.dts
        if pts is not None:
            dts = pts if dts is None else min(dts, pts)
        elif dts is None:  # A broadcast's data and subtitles may have no time at all, and a muxer needs one.
            dts = 0 if last is None else last + (packet.duration or 0)
        if last is not None:
            may_repeat = stream.type != "video" and self.plan.container.allows_equal_dts
            dts = max(dts, last if may_repeat else last + 1)
        packet.pts = dts if pts is None else max(pts, dts)
        packet.dts = dts
        self._last_dts[index] = dts
        self._muxer.mux_one(packet)


def _set_chapters(muxer: OutputContainer, chapters: Sequence[Chapter]) -> None:
    muxer.set_chapters(
        [
            {
                "id": each.id,
                "start": each.start,
                "end": each.end,
                "time_base": each.time_base,
                "metadata": dict(each.tags),
            }
            for each in chapters
        ]
    )


class _Unseekable:
    """A file that hides its `seek`. Standard output may be appended to a file, and a muxer must not go back in that."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> int:
        return self._file.write(data)

    @property
    def closed(self) -> bool:
        return self._file.closed
