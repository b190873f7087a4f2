"""One output file: the plan for all its streams, and the muxer that writes them."""

import math
import os
from collections import Counter, deque
from contextlib import suppress
from typing import BinaryIO

import av
from av.stream import Stream

from cudascale.video.containers import choose_container
from cudascale.video.creation_time import write_creation_time
from cudascale.video.options import FileOptions
from cudascale.video.packets import weight
from cudascale.video.rendition import Rendition
from cudascale.video.report import FileError
from cudascale.video.sizes import Size
from cudascale.video.source import Source
from cudascale.video.tags import FileTags
from cudascale.video.target import Target
from cudascale.video.track import Cover, describe
from cudascale.video.tracks import Tracks
from cudascale.video.xmp import append_xmp

_MOST_BYTES_WAITING = 64 << 20


class Output:
    """Making one checks all that can be checked, and writes nothing."""

    def __init__(
        self, source: Source, target: Target, size: Size | None, options: FileOptions, in_ladder: bool
    ) -> None:
        self.target = target
        self._container = container = choose_container(target.name, options.container)
        self.renditions = [
            Rendition(video, source.stream_of(video), container, size, options, in_ladder) for video in source.videos
        ]
        self._tracks = Tracks(source, container, options)
        self._tags = FileTags(source, container, options, self._tracks.has_cover, target.is_stream)
        self._streams: dict[int, Stream] = {}
        if refusal := container.refusal(self._add_streams):
            raise FileError(f"{container.label} cannot hold these streams together ({refusal}); write a .mkv file")
        self.notes = [note for each in self.renditions for note in each.notes] + self._tracks.notes + self._tags.notes
        self.notes += [note for track in self._tracks.kept.values() for note in track.notes]
        self.frames = 0
        self._unusable = Counter[int]()
        """For each track, the packets that could not be converted or written."""
        self._waiting: deque[tuple[float, av.Packet]] = deque()
        self._waiting_bytes = 0
        self._copier = av.BitStreamFilterContext("null")
        self._video_times = {each.video.index: -math.inf for each in self.renditions}
        self._last_dts: dict[int, int] = {}

    @property
    def seconds_written(self) -> float:
        return max(*self._video_times.values(), 0)

    @property
    def unusable_packets(self) -> int:
        return self._unusable.total()

    def _add_streams(self, muxer: av.container.OutputContainer) -> None:
        parts = {each.video.index: each.add for each in self.renditions} | {
            i: each.add for i, each in self._tracks.kept.items()
        }
        self._streams = {index: parts[index](muxer) for index in sorted(parts)}
        self._tags.add(muxer)

    def open(self) -> None:
        self._file = file = self.target.open()
        options = self._container.options(not self.target.is_stream, self._tags.needs_custom)
        writer = _Unseekable(file) if self.target.is_stream else file
        self._muxer = av.open(writer, "w", self._container.muxer, None, options, 1 << 18, io_open=self.target.reopen)
        self._add_streams(self._muxer)
        self._muxer.start_encoding()
        for index, track in self._tracks.kept.items():
            if isinstance(track, Cover) and self._container.is_quicktime:
                packet = av.Packet(track.picture)
                packet.pts = packet.dts = 0
                packet.is_keyframe = True
                self._write(index, packet)

    def write_video(self, index: int, packets: list[av.Packet]) -> None:
        if index == self.renditions[0].video.index:
            self.frames += len(packets)
        for packet in packets:
            self._write(index, packet)
            self._video_times[index] = (packet.dts or 0) * float(packet.time_base)
            self._release(max(self._video_times.values()))

    def write_other(self, packet: av.Packet, is_shared: bool) -> None:
        """Sound is read long before its pictures are encoded, and waits for them so that the file is interleaved.

        It follows the video stream that is furthest on, because another may have ended, as a thumbnail does at once.
        """
        if packet.stream_index in self._tracks.presumed_empty:
            raise FileError(
                f"track {packet.stream_index} starts too late to be set up; write a .ts file, or use --drop audio"
            )
        if packet.stream_index in self._tracks.kept:
            # Muxing changes a packet, so one that another output needs too is given its own reference to the data.
            own = self._copier.filter(packet)[0] if is_shared else packet
            own.time_base = packet.time_base
            self._waiting.append(((packet.dts or 0) * float(packet.time_base), own))
            self._waiting_bytes += weight(packet)
            self._release(max(self._video_times.values()))

    def finish(self) -> None:
        self._release(math.inf)
        for index, track in self._tracks.kept.items():
            self._convert(index, None)
            self.notes += [note for note in track.notes if note not in self.notes]
            if track.source.type == "audio" and self._unusable[index] and index not in self._last_dts:
                raise FileError(f"no packet of {describe(track.source)} can be used; leave it out with --drop audio")
        self._muxer.close()
        if seconds := self._tags.late_creation_time:
            descriptor = self._file.fileno()
            write_creation_time(descriptor, seconds, 0, os.fstat(descriptor).st_size)
        if self._tags.xmp:
            append_xmp(self._file, self._tags.xmp)

    def abandon(self) -> None:
        """PyAV skips the trailer, which for MP4 means rewriting the whole file, once the file is closed."""
        self.target.close()
        with suppress(AttributeError, RuntimeError, ValueError, OSError, av.FFmpegError):
            self._muxer.close()

    def _release(self, time: float) -> None:
        while self._waiting and (self._waiting[0][0] <= time or self._waiting_bytes > _MOST_BYTES_WAITING):
            _, packet = self._waiting.popleft()
            self._waiting_bytes -= weight(packet)
            self._convert(packet.stream_index, packet)

    def _convert(self, index: int, packet: av.Packet | None) -> None:
        try:
            for converted in self._tracks.kept[index].convert(packet):
                self._write(index, converted)
        except av.FFmpegError as error:
            if isinstance(error, OSError | MemoryError) and not isinstance(error, PermissionError):
                raise
            self._unusable[index] += 1

    def _write(self, index: int, packet: av.Packet) -> None:
        """Muxers insist on decoding times that rise, which joins, splices and rounding can all upset by a little."""
        stream, last = self._streams[index], self._last_dts.get(index)
        packet.stream = stream
        packet.rescale_ts(stream.time_base)
        pts, dts = packet.pts, packet.dts
        if dts is None:
            dts = pts if pts is not None else 0 if last is None else last + (packet.duration or 0)
        dts = dts if pts is None else min(dts, pts)
        if last is not None:
            may_repeat = stream.type != "video" and self._container.is_matroska
            dts = max(dts, last if may_repeat else last + 1)
        packet.pts, packet.dts = dts if pts is None else max(pts, dts), dts
        self._last_dts[index] = dts
        self._muxer.mux_one(packet)


class _Unseekable:
    """Standard output may be a file that is being appended to, so a muxer must not go back in it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> int:
        return self._file.write(data)

    @property
    def closed(self) -> bool:
        return self._file.closed
