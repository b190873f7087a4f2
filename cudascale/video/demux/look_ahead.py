"""Packets that have been demuxed but not yet timed, so that each can be judged by the ones after it."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

import av
from av.container import InputContainer

from cudascale.video.demux.clock import AudioClock, Stamp, StreamClock, VideoClock
from cudascale.video.formats.bitstream import adts_duration
from cudascale.video.formats.packets import exact, weight
from cudascale.video.formats.pictures import is_hidden_frame
from cudascale.video.model.info import VideoInfo

_MOST_BYTES_AHEAD = 64 << 20
# The programmes of a multiplex run side by side, so one that starts this many seconds apart has a clock of its own.
_LONGEST_PROGRAMME_DELAY = 10


def is_fragmented(container: InputContainer) -> bool:
    return "mov" in container.format.name and not any(stream.frames for stream in container.streams.video)


class LookAhead:
    """A queue of packets in file order, and a clock for each audio and video stream with the stamps in the queue."""

    def __init__(self, container: InputContainer, videos: list[VideoInfo], packets: Iterator[av.Packet]) -> None:
        self.videos = {video.index: video for video in videos}
        self.clocks: dict[int, StreamClock] = {video.index: _video_clock(video) for video in videos}
        for audio in container.streams.audio:
            self.clocks[audio.index] = AudioClock(f"audio track {audio.index}", exact(audio.time_base))
        self.programme_shifts = _programme_shifts(container, videos[0].index)
        """The ticks that bring a stream of another programme onto the first video's clock."""
        self._packets = packets
        self._is_fragmented = is_fragmented(container)
        self._queue: deque[tuple[av.Packet, StreamClock | None]] = deque()
        self._bytes = 0
        self._was_key: dict[int, bool] = {}
        self._adts_ends: dict[int, int | None] = {}

    def __iter__(self) -> Iterator[tuple[av.Packet, StreamClock | None]]:
        """A packet that takes time comes with its clock, whose first waiting stamp is the packet's."""
        while self._queue or self._read():
            packet, clock = self._queue.popleft()
            self._bytes -= weight(packet)
            yield packet, clock

    def stamps(self, clock: StreamClock, count: int) -> list[Stamp]:
        """Of the stream's next packets: `count` of them, unless the input or the memory for it ends first."""
        while len(clock.waiting) < count and self._read():
            pass
        return list(islice(clock.waiting, count))

    def times(self, clock: StreamClock, count: int) -> list[int]:
        """Those of the next `count` stamps that have a time, as they would be settled if the clock did not jump."""
        return [stamp.ticks + clock.shift for stamp in self.stamps(clock, count) if stamp.ticks is not None]

    def next_packet(self, index: int) -> av.Packet | None:
        found = next((packet for packet, _ in self._queue if packet.stream_index == index), None)
        while found is None and self._read():
            packet, _ = self._queue[-1]
            found = packet if packet.stream_index == index else None
        return found

    def _read(self) -> bool:
        packet = next(self._packets, None) if self._bytes < _MOST_BYTES_AHEAD else None
        if packet is None:
            return False
        index = packet.stream_index
        if shift := self.programme_shifts.get(index):
            move(packet, shift)
        clock, video = self.clocks.get(index), self.videos.get(index)
        # An edit list's hidden packets and a codec's hidden frames take no time. The MP4 demuxer also hides the first
        # fragment after a restart, but that one is meant to be shown.
        is_hidden = packet.is_discard and not (self._is_fragmented and index in self._was_key)
        if not packet.size or is_hidden or (video and is_hidden_frame(video.codec, packet)):
            clock = None
        if clock:
            # Some files flag every packet as a keyframe, so only one after an ordinary frame is believed.
            starts_gop = packet.is_keyframe and not self._was_key.get(index)
            self._was_key[index] = packet.is_keyframe
            clock.waiting.append(_video_stamp(packet, video, starts_gop) if video else self._audio_stamp(packet))
        self._queue.append((packet, clock))
        self._bytes += weight(packet)
        return True

    def _audio_stamp(self, packet: av.Packet) -> Stamp:
        ticks = packet.dts if packet.pts is None else packet.pts
        duration = max(packet.duration or 0, 0)
        # Where an AC-3 track changes to AAC, the demuxer gives no durations, and times only a PES packet's first frame.
        if not duration and (seconds := adts_duration(memoryview(packet))):
            duration = round(seconds / exact(packet.time_base))
            ticks = self._adts_ends.get(packet.stream_index) if ticks is None else ticks
            self._adts_ends[packet.stream_index] = None if ticks is None else ticks + duration
        return Stamp(ticks, duration)


def move(packet: av.Packet, ticks: int) -> None:
    packet.pts = None if packet.pts is None else packet.pts + ticks
    packet.dts = None if packet.dts is None else packet.dts + ticks


def _programme_shifts(container: InputContainer, main_video: int) -> dict[int, int]:
    main = container.streams[main_video]
    if main.start_time is None:
        return {}
    shifts: dict[int, int] = {}
    for programme in container.programs:
        starts = [each.start_time * exact(each.time_base) for each in programme.streams if each.start_time is not None]
        delay: Fraction = min(starts, default=Fraction(0)) - main.start_time * exact(main.time_base)
        has_main = any(each.index == main_video for each in programme.streams)
        if starts and not has_main and abs(delay) > _LONGEST_PROGRAMME_DELAY:
            shifts |= {each.index: -round(delay / exact(each.time_base)) for each in programme.streams}
    return shifts


def _video_stamp(packet: av.Packet, video: VideoInfo, starts_gop: bool) -> Stamp:
    pts, dts, scale = packet.pts, packet.dts, video.subdivision
    duration = max(packet.duration or 0, 0) * scale
    return Stamp(None if pts is None else pts * scale, duration, starts_gop, None if dts is None else dts * scale)


def _video_clock(video: VideoInfo) -> VideoClock:
    step = max(float(1 / (video.rate * video.time_base)), 1)
    name = f"video track {video.index}"
    return VideoClock(name, video.time_base, step, video.header.reorder_depth, video.can_reorder)
