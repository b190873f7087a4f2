"""An input file: probed, and read once on a single timeline."""

from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream

from cudascale.core.geometry import check_size
from cudascale.video.demux.damage.audit import Audit
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.demux.first_frame import FirstFrame
from cudascale.video.demux.probe import (
    STAMPS_TO_MEASURE,
    confirms_header_rate,
    describe_media,
    describe_video,
    stated_rate,
)
from cudascale.video.demux.timeline import Timeline
from cudascale.video.formats.packets import weight
from cudascale.video.io.input import Input
from cudascale.video.model.info import MediaInfo, VideoInfo
from cudascale.video.report import FileError
from cudascale.video.runtime import logs
from cudascale.video.runtime.machine import MACHINE
from cudascale.video.runtime.tasks import TaskGroup

_HEAD_BYTES = 64 << 20
_BURST_BYTES = 1 << 20


def is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def is_adts(stream: Stream) -> bool:
    """AAC as it is broadcast, with a header in each packet rather than one for the stream."""
    header = stream.cctx
    return (
        isinstance(header, av.AudioCodecContext)
        and header.name == "aac"
        and header.sample_rate > 0
        and not header.extradata
    )


class _PacketQueue:
    """A demuxer's packets, and those that have been read ahead of their turn."""

    def __init__(self, demuxer: Demuxer, tasks: TaskGroup) -> None:
        self._demuxer = demuxer
        self._tasks = tasks
        self.waiting: deque[av.Packet] = deque()
        self.burst_bytes = 0
        """How far to read ahead. While a file is being opened, and from a pipe, it is one packet at a time."""

    def __iter__(self) -> Iterator[av.Packet]:
        while self.waiting or self._read_ahead():
            yield self.waiting.popleft()

    def read(self) -> av.Packet | None:
        """The demuxer's next packet, which comes after all that are waiting."""
        self._tasks.check()
        return self._demuxer.read()

    def _read_ahead(self) -> bool:
        """False if the input has ended."""
        held = 0
        with MACHINE.burst() if self.burst_bytes else nullcontext():
            while held <= self.burst_bytes and (packet := self.read()) is not None:
                self.waiting.append(packet)
                held += weight(packet)
        return bool(held)


class Source:
    """An open input. `videos` are the streams that have a picture. `damage` is complete once `packets` has ended."""

    def __init__(self, input: Input | str, tasks: TaskGroup, *, as_template: bool = False) -> None:
        """`as_template` is as for `Demuxer`."""
        self.demuxer = Demuxer(Input.of(input), as_template=as_template)
        self._queue = _PacketQueue(self.demuxer, tasks)
        self.damage: list[str] = []
        self.held_until: dict[int, int] = {}
        """For a video stream whose last frame is held, until when. It is complete when `damage` is."""
        self.first_packets: dict[int, av.Packet] = {}
        """Of each stream that had one among the packets read while probing. Cover art and ADTS always do."""
        self.seekable = self.demuxer.seekable
        try:
            self.videos = self._probe()
            self._timeline = Timeline(self.container, self.videos, iter(self._queue), is_live=not self.seekable)
        except BaseException:
            self.close()
            raise
        self.origin = self._timeline.origin
        self.may_jump = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        self.seconds = self.container.duration / av.time_base if self.container.duration else None

    @property
    def container(self) -> InputContainer:
        return self.demuxer.container

    @property
    def may_be_live(self) -> bool:
        """Whether it is a pipe that does not say how long it is."""
        return not self.seekable and not self.seconds

    @cached_property
    def info(self) -> MediaInfo:
        return describe_media(self.container, self.videos, self.first_packets, self.origin)

    def close(self) -> None:
        self.demuxer.close()

    def packets(self) -> Iterator[av.Packet]:
        if self.seekable:
            self._queue.burst_bytes = _BURST_BYTES
        audit = Audit(self.demuxer, self.videos, self.origin)
        covers = {stream.index for stream in self.container.streams if is_cover(stream)}
        for packet in self._timeline.packets(audit.see, audit.note_splice):
            # Outside broadcasts a corrupt packet is the stump of a cut, and would cost the frames still in the decoder.
            if packet.size and packet.stream_index not in covers and (self.may_jump or not packet.is_corrupt):
                yield packet
        self.damage = [*audit.findings(), *self.demuxer.errors]
        if not self.damage:
            self._hold_last_frames()

    def stream_of(self, video: VideoInfo) -> av.VideoStream:
        stream = self.container.streams[video.index]
        assert isinstance(stream, av.VideoStream)
        return stream

    def repairs(self) -> list[str]:
        """What the timeline has changed so far."""
        return self._timeline.repairs()

    def _hold_last_frames(self) -> None:
        """FLV and ASF give a frame no duration, so only the file's own says how long the last one stays on screen."""
        is_stated = self.container.duration_estimation_method == "stream"
        if self.container.format.name not in ("flv", "asf") or not is_stated or not self.seconds:
            return
        if self.container.streams.subtitles:  # The last of them may be what runs on.
            return
        end = self.seconds - max(float(self.origin), 0)
        for video in self.videos:
            if end - self._timeline.seconds > 2 / video.rate:
                self.held_until[video.index] = round(end / video.time_base)

    def _probe(self) -> list[VideoInfo]:
        """Finds the first frame of each video stream, keeping the packets to be read again."""
        waiting: dict[int, FirstFrame] = {}
        for stream in self.container.streams.video:
            if stream.cctx and not is_cover(stream):
                check_size(stream.cctx.width or 1, stream.cctx.height or 1)
                waiting[stream.index] = FirstFrame(stream)
        firsts = {stream.index for stream in self.container.streams if is_cover(stream) or is_adts(stream)}
        audio = {stream.index for stream in self.container.streams.audio}
        found: dict[int, tuple[av.VideoFrame, av.VideoCodecContext]] = {}
        held = 0
        stamps: dict[int, list[tuple[int | None, int | None]]] = {index: [] for index in waiting}
        videos = {stream.index: stream for stream in self.container.streams.video}
        # A pipe may be live, so it is measured only if it must be.
        unmeasured = {
            stream.index
            for stream in self.container.streams.video
            if stream.index in waiting and (not stream.frames if self.seekable else not stated_rate(stream))
        }

        def examine(index: int, packet: av.Packet | None) -> None:
            search = waiting[index]
            search.add(packet)
            if search.frame is not None:
                found[index] = search.frame, search.decoder
                del waiting[index]

        def wants_more() -> bool:
            if waiting or firsts:
                return self.seekable or held <= _HEAD_BYTES
            # An output tries each audio track on its muxer with a real packet.
            lacks_audio = self.seekable and not audio <= self.first_packets.keys()
            return (bool(unmeasured) or lacks_audio) and held <= _HEAD_BYTES // 4

        while wants_more() and (packet := self._queue.read()) is not None:
            index = packet.stream_index
            held += weight(packet)
            if held <= _HEAD_BYTES or not self.seekable:
                self._queue.waiting.append(packet)
            if packet.size:
                self.first_packets.setdefault(index, packet)
                firsts.discard(index)
            if index in unmeasured and packet.size:
                stamps[index].append((packet.pts, packet.dts))
                is_confirmed = not self.seekable and confirms_header_rate(videos[index], stamps[index])
                if is_confirmed or len(stamps[index]) == STAMPS_TO_MEASURE:
                    unmeasured.remove(index)
            if index in waiting and packet.size:
                examine(index, packet)
        for index in list(waiting):
            examine(index, None)
        if not found:
            raise FileError(self._why_no_video())
        if self.seekable and held > _HEAD_BYTES:
            self._queue.waiting.clear()
            self.demuxer.rewind()
        streams = self.container.streams.video
        return [
            describe_video(stream, *found[stream.index], _first_times(stamps[stream.index]), not self.seekable)
            for stream in streams
            if stream.index in found
        ]

    def _why_no_video(self) -> str:
        streams = [stream for stream in self.container.streams.video if not is_cover(stream)]
        if not streams:
            return (
                "the input has no video, only cover art" if self.container.streams.video else "the input has no video"
            )
        if not streams[0].cctx:
            return f"there is no decoder for the input's video ({streams[0].name or 'an unknown codec'})"
        if not self.seekable and "mov" in self.container.format.name:
            return "this MP4 or MOV file has its index at the end, so it cannot come through a pipe; give its name"
        causes = [*logs.messages(self.demuxer.opening_log()), "the track is empty or damaged"]
        return f"no frame of the input can be decoded ({causes[0]})"


def _first_times(stamps: list[tuple[int | None, int | None]]) -> list[int]:
    """A time for each packet, from their pts and dts. MPEG needs a stamp only every 0.7 s, and the rest lie between."""
    shown = [pts for pts, _ in stamps if pts is not None]
    if len(shown) == len(stamps):
        return shown
    known = {place: dts for place, (_, dts) in enumerate(stamps) if dts is not None}
    if len(known) < 2:
        return []
    places = range(min(known), max(known) + 1)
    return [round(time) for time in np.interp(places, list(known), list(known.values()))]
