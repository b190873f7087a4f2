"""Settles the time of every packet as it is demuxed, for all streams together. Nothing later repairs a time.

The settled timeline starts at zero. No two frames of a stream share a time, and audio times never go back. A packet
that is in line passes at once, and one that is not is judged by the packets after it:

- if they carry on as before, it is a stray, and it alone is moved;
- if they follow it forward, there is a gap, which is kept;
- if they follow it back, the clock has restarted, and every stream is moved on by the same amount.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import islice, pairwise

import av
from av.container import InputContainer

from cudascale.video.clock import LOOK_AHEAD, AudioClock, Stamp, StreamClock, VideoClock
from cudascale.video.info import VideoInfo
from cudascale.video.packets import exact, weight

# A broadcast's clock wraps and is spliced, so there a leap forward of more seconds than this is a restart too.
_LONGEST_BROADCAST_GAP = 60
# One stream that steps back alone by fewer seconds than this overlaps itself, and stays in step with the others.
_LONGEST_OVERLAP = 0.5
_MOST_BYTES_AHEAD = 64 << 20
# Streams are interleaved only roughly, so the others may reach a restart this many packets later.
_RESTART_REACH = 256
_LIVE_LOOK_AHEAD = 2
_MOST_LEADING = 8
# A subtitle is stored within this many seconds of the pictures that it goes with.
_FARTHEST_CUE = 5


class Timeline:
    """The packets of one input, in file order, at settled times. Video is in its `VideoInfo.time_base`."""

    def __init__(
        self,
        container: InputContainer,
        videos: list[VideoInfo],
        packets: Iterator[av.Packet],
        is_live: bool,
        origin: Fraction | None = None,
    ) -> None:
        """`origin` is the source's time that becomes zero, for `packets` that do not begin at the file's start."""
        self._packets = packets
        self._is_live = is_live
        self._is_broadcast = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._is_fragmented = is_fragmented(container)
        is_stated = container.duration_estimation_method == "stream"
        self._stated_end = container.duration / av.time_base if container.duration and is_stated else math.inf
        self._videos = {video.index: video for video in videos}
        self._clocks: dict[int, StreamClock] = {video.index: _video_clock(video) for video in videos}
        for audio in container.streams.audio:
            self._clocks[audio.index] = AudioClock(f"audio track {audio.index}", exact(audio.time_base))
        self._queue: deque[tuple[av.Packet, StreamClock | None]] = deque()
        self._queued_bytes = 0
        self._was_key: dict[int, bool] = {}
        self._previous: dict[StreamClock, int] = {}
        self._last_cues: dict[int, int] = {}
        self._strays: dict[str, list[float]] = {}
        self._restarts: list[float] = []
        self.origin = self._find_origin(container) if origin is None else origin
        self._newest_offset = -self.origin
        for clock in self._clocks.values():
            clock.set_offset(self._newest_offset)

    def packets(self, see: Callable[[av.Packet], None], on_restart: Callable[[int], None]) -> Iterator[av.Packet]:
        """`see` gets each packet before it is changed, and `on_restart` each stream whose clock restarts there."""
        while self._queue or self._read():
            packet, clock = self._queue.popleft()
            self._queued_bytes -= weight(packet)
            see(packet)
            if clock is None:
                self._move_along(packet)
            else:
                if packet.is_discard:  # The demuxer hides the first fragment after a restart.
                    packet = _shown(packet)
                shift = clock.shift
                self._settle(packet, clock)
                if clock.shift != shift:
                    on_restart(packet.stream_index)
            yield packet

    @property
    def seconds(self) -> float:
        """How far the stream that is furthest on has got."""
        return float(max((clock.end * clock.time_base for clock in self._clocks.values()), default=0))

    def repairs(self) -> list[str]:
        notes = []
        for name, times in self._strays.items():
            if len(times) == 1:
                notes.append(f"moved a stray timestamp of {name} into line at {times[0]:.2f} s")
            else:
                notes.append(f"moved {len(times)} stray timestamps of {name} into line, from {times[0]:.2f} s on")
        if len(self._restarts) == 1:
            notes.append(f"the clock restarts at {self._restarts[0]:.2f} s, and what follows was joined on there")
        elif self._restarts:
            count, first = len(self._restarts), self._restarts[0]
            notes.append(f"the clock restarts {count} times from {first:.2f} s on, and the parts were joined up")
        return notes

    def _read(self) -> bool:
        packet = next(self._packets, None)
        if packet is None:
            return False
        index = packet.stream_index
        clock, video = self._clocks.get(index), self._videos.get(index)
        # An edit list's hidden packets and a codec's hidden frames take no time.
        is_hidden = packet.is_discard and not (clock and self._is_fragmented and index in self._was_key)
        if not packet.size or is_hidden or (video and _is_hidden_frame(video.codec, packet)):
            clock = None
        if clock:
            # Some files flag every packet as a keyframe, so only one after an ordinary frame is believed.
            starts_gop = packet.is_keyframe and not self._was_key.get(index)
            self._was_key[index] = packet.is_keyframe
            clock.waiting.append(_video_stamp(packet, video, starts_gop) if video else _audio_stamp(packet))
        self._queue.append((packet, clock))
        self._queued_bytes += weight(packet)
        return True

    def _waiting(self, clock: StreamClock, count: int) -> list[Stamp]:
        while len(clock.waiting) < count and self._queued_bytes < _MOST_BYTES_AHEAD and self._read():
            pass
        return list(islice(clock.waiting, count))

    def _later(self, clock: StreamClock, count: int) -> list[int]:
        return [stamp.ticks + clock.shift for stamp in self._waiting(clock, count) if stamp.ticks is not None]

    def _settle(self, packet: av.Packet, clock: StreamClock) -> None:
        stamp, video = clock.waiting.popleft(), self._videos.get(packet.stream_index)
        if clock.latest is None and stamp.ticks is not None:
            clock.set_offset(self._nearest_offset(stamp.ticks * clock.time_base))
        ticks = stamp.ticks
        if ticks is None and stamp.decoding_ticks is not None:
            # AVI and raw streams give decoding times only. The decoder's order will say which frame has which.
            ticks = stamp.decoding_ticks
            has_own_times = video is not None and video.has_display_times
            if clock.is_behind(ticks + clock.shift, stamp) and (has_own_times or self._later(clock, 4)):
                ticks = None
        if ticks is None:
            is_among_stamps = video is not None and (video.has_display_times or stamp.decoding_ticks is not None)
            time = clock.free_time(self._later(clock, LOOK_AHEAD if is_among_stamps else 0))
        else:
            time = ticks + clock.shift
            if not (
                self._cannot_wait(clock, time, stamp) or clock.is_in_line(time, stamp, partial(self._later, clock))
            ):
                time = self._judge(clock, ticks, stamp, video)
        clock.take(time, stamp)
        self._previous[clock] = time
        packet.pts = time
        if video:
            packet.dts, packet.duration, packet.time_base = None, stamp.duration, video.time_base
        else:
            packet.dts = time

    def _cannot_wait(self, clock: StreamClock, time: int, stamp: Stamp) -> bool:
        """A live input is not held back for a time that is only a little off."""
        if not self._is_live or clock.latest is None or clock.is_behind(time, stamp):
            return False
        return time - clock.end <= max(_LONGEST_OVERLAP / clock.time_base, clock.reorder_reach)

    def _judge(self, clock: StreamClock, ticks: int, stamp: Stamp, video: VideoInfo | None) -> int:
        """The time for a packet that is not in line."""
        time = ticks + clock.shift
        later = self._later(clock, _LIVE_LOOK_AHEAD)
        is_plain_gap = not clock.is_behind(time, stamp) and max(later, default=time) > time
        if not (self._is_live and video and is_plain_gap):
            later = self._later(clock, LOOK_AHEAD)
        # Near the end too few packets follow to give a stray away, but the file may say how long it is.
        is_past_the_end = time * clock.time_base > self._stated_end + 1 and max(later, default=0) < time
        if not (clock.is_stray(time, stamp, later) or (is_past_the_end and self._ends_near_stated_end(clock))):
            self._follow_restart(clock, ticks, stamp)
            time = ticks + clock.shift
            if not clock.is_behind(time, stamp):
                return time
            later = self._later(clock, LOOK_AHEAD)
        is_second_field = video is not None and video.is_interlaced and time == self._previous[clock]
        time = clock.free_time(later)
        if not is_second_field:
            self._note_stray(clock.name, time * clock.time_base)
        return time

    def _ends_near_stated_end(self, clock: StreamClock) -> bool:
        return not self._restarts and clock.end * clock.time_base <= self._stated_end + 1

    def _note_stray(self, name: str, seconds: Fraction) -> None:
        self._strays.setdefault(name, []).append(max(float(seconds), 0))

    def _follow_restart(self, clock: StreamClock, ticks: int, stamp: Stamp) -> None:
        """Changes the clock's offset if the stamp belongs to a run that another stream has begun, or begins one."""
        time = ticks + clock.shift
        is_behind = clock.is_behind(time, stamp)
        if not is_behind and time - clock.end <= max(_LONGEST_OVERLAP / clock.time_base, clock.reorder_reach):
            return
        seconds, end, now = ticks * clock.time_base, clock.end * clock.time_base, self.seconds
        # A stream that falls silent while the others go on has a gap, however long.
        is_leap = self._is_broadcast and seconds + clock.offset > now + _LONGEST_BROADCAST_GAP
        offsets = {other.offset for other in self._clocks.values()} | {self._newest_offset}
        if is_behind or is_leap:
            offsets.discard(clock.offset)
        possible = [
            offset
            for offset in offsets
            if end - _LONGEST_OVERLAP <= seconds + offset <= now + _LONGEST_BROADCAST_GAP or offset == clock.offset
        ]
        if possible:
            nearest = min(possible, key=lambda offset: abs(seconds + offset - now))
            if nearest != clock.offset:
                clock.set_offset(nearest)
        else:
            self._begin_run(clock, ticks)

    def _begin_run(self, clock: StreamClock, ticks: int) -> None:
        """Moves on by the least that lets no stream overlap itself."""
        first = _first_shown(clock, [ticks + clock.shift, *self._later(clock, _MOST_LEADING)]) - clock.shift
        needs = [(clock.end - first) * clock.time_base]
        others = [other for other in self._clocks.values() if other is not clock and other.latest is not None]
        needs += [need for other in others if (need := self._offset_at_restart(other)) is not None]
        if others and len(needs) == 1 and abs(needs[0] - clock.offset) < _LONGEST_OVERLAP:
            return
        self._newest_offset = max(needs)
        clock.set_offset(self._newest_offset)
        self._restarts.append(float(first * clock.time_base + clock.offset))

    def _offset_at_restart(self, clock: StreamClock) -> Fraction | None:
        """The offset that would continue this stream after its own restart, if one is coming."""
        assert clock.latest is not None
        stamps = self._waiting(clock, LOOK_AHEAD if self._is_live else _RESTART_REACH)
        stamps = [stamp for stamp in stamps if stamp.ticks is not None]
        times = [(stamp.ticks or 0) + clock.shift for stamp in stamps]
        longest_gap = _LONGEST_BROADCAST_GAP / clock.time_base if self._is_broadcast else math.inf
        latest, end = clock.latest, clock.end
        for place, (time, stamp) in enumerate(zip(times, stamps)):
            # Two stamps in a row must agree, or the first is a stray.
            pair = times[place : place + 2]
            if time < latest - (0 if stamp.starts_gop else clock.reorder_reach) or time > latest + longest_gap:
                if max(pair) < latest + clock.reorder_reach / 2 or min(pair) > latest + longest_gap:
                    first = _first_shown(clock, times[place:])
                    return (end - first + clock.shift) * clock.time_base
            elif time > latest and not latest < pair[-1] < time - clock.reorder_reach:
                latest, end = time, time + (stamp.duration or round(clock.step))
        return None

    def _nearest_offset(self, seconds: Fraction) -> Fraction:
        """Of the runs under way, the one that puts this stamp nearest to where the streams are."""
        if not self._restarts:
            return self._newest_offset
        now = self.seconds
        offsets = [clock.offset for clock in self._clocks.values() if clock.latest is not None]
        return min(offsets, key=lambda offset: abs(seconds + offset - now))

    def _move_along(self, packet: av.Packet) -> None:
        """Subtitles, data and hidden packets cannot show a restart, and follow the streams that can."""
        index = packet.stream_index
        if video := self._videos.get(index):
            packet.rescale_ts(av.AVRational(video.time_base.numerator, video.time_base.denominator))
        ticks = packet.dts if packet.pts is None else packet.pts
        if ticks is None:
            return
        if clock := self._clocks.get(index):
            shift = clock.shift
        else:
            time_base = exact(packet.time_base)
            shift = round(self._nearest_offset(ticks * time_base) / time_base)
            if packet.stream and packet.stream.type == "subtitle" and packet.size:
                shift = self._cue_time(index, ticks, shift, time_base) - ticks
        packet.pts = None if packet.pts is None else packet.pts + shift
        packet.dts = None if packet.dts is None else packet.dts + shift

    def _cue_time(self, index: int, ticks: int, shift: int, time_base: Fraction) -> int:
        """A subtitle that is far out of order with its neighbours is shown at the time of its place in the file."""
        time = ticks + shift
        now = round(self.seconds / time_base)
        last = self._last_cues.get(index, 0)
        far = round(_FARTHEST_CUE / time_base)
        is_stray = time < last - far
        if time > now + far and not self._is_live and (following := self._next_cue(index)) is not None:
            is_stray = last <= following + shift < time - far and now - far <= following + shift
            now = min(now, following + shift)
        if is_stray:
            time = max(now, last)
            self._note_stray(f"subtitle track {index}", time * time_base)
        self._last_cues[index] = time
        return time

    def _next_cue(self, index: int) -> int | None:
        queued = next((packet for packet, _ in self._queue if packet.stream_index == index), None)
        while queued is None and self._queued_bytes < _MOST_BYTES_AHEAD and self._read():
            packet, _ = self._queue[-1]
            queued = packet if packet.stream_index == index else None
        return None if queued is None else queued.pts

    def _find_origin(self, container: InputContainer) -> Fraction:
        """The demuxer takes the start from each stream's first stamp, so that one is checked here."""
        starts = {
            stream.index: stream.start_time * exact(stream.time_base)
            for stream in container.streams
            if stream.index in self._clocks and stream.start_time is not None
        }
        moves = {}
        for index in starts:
            others = [start for other, start in starts.items() if other != index]
            starts[index] += self._supply_first_stamps(self._clocks[index])
            if move := self._mend_first_stamps(self._clocks[index], others):
                moves[index] = move
                starts[index] += move
        if moves:
            origin = min(starts.values())
            for index in moves:
                self._note_stray(self._clocks[index].name, starts[index] - origin)
            return origin
        firsts = [video.start for video in self._videos.values() if video.start is not None]
        firsts += [starts[index] for index in starts if index in self._videos]
        if container.start_time is not None:
            firsts.append(Fraction(container.start_time, av.time_base))
        return min(firsts, default=Fraction(0))

    def _supply_first_stamps(self, clock: StreamClock) -> Fraction:
        """Matroska's demuxer drops times before zero. Returns by how many seconds this moves the stream's start."""
        if not isinstance(clock, VideoClock) or [stamp.ticks for stamp in self._waiting(clock, 1)] != [None]:
            return Fraction(0)
        stamps = self._waiting(clock, LOOK_AHEAD)
        known = [stamp.ticks for stamp in stamps if stamp.ticks is not None]
        if not known or stamps[0].decoding_ticks is not None:
            return Fraction(0)
        missing = [place for place, stamp in enumerate(stamps) if stamp.ticks is None]
        for before, place in enumerate(reversed(missing), 1):
            clock.waiting[place] = stamps[place]._replace(ticks=min(known) - round(before * clock.step))
        return -round(len(missing) * clock.step) * clock.time_base

    def _mend_first_stamps(self, clock: StreamClock, others: list[Fraction]) -> Fraction:
        """Moves stray first stamps to just before the rest, and returns by how many seconds."""
        is_video = isinstance(clock, VideoClock)
        stamps = self._waiting(clock, 1 + _LIVE_LOOK_AHEAD if self._is_live else LOOK_AHEAD)
        times = [stamp.ticks for stamp in stamps if stamp.ticks is not None]
        if len(times) < max(len(stamps), 3):
            return Fraction(0)
        longest_step = 5 * clock.step if is_video else _LONGEST_OVERLAP / clock.time_base
        steps = [after - before for before, after in pairwise(times)]
        leaps = [place for place, step in enumerate(steps) if not -4 * clock.step <= step <= longest_step]
        if not leaps or leaps[0] > (0 if is_video else len(steps) - 2):
            return Fraction(0)
        count = leaps[0] + 1
        if any(abs(step + steps[leaps[0]]) < abs(steps[leaps[0]]) / 2 for step in steps):
            return Fraction(0)  # The times come back, so the strays are not the first ones.
        rest = min(times[count : count + 8])
        leap = (rest - times[count - 1]) * clock.time_base
        is_nearer = not others or abs(rest * clock.time_base - min(others)) < abs(
            times[0] * clock.time_base - min(others)
        )
        # A first picture may well be held for long, as a title is.
        may_be_held = is_video and times[0] >= 0 and not (self._is_broadcast and leap > _LONGEST_BROADCAST_GAP)
        if not is_nearer or (leap > 0 and may_be_held):
            return Fraction(0)
        step = round(clock.step) if is_video else stamps[count - 1].duration or times[count + 1] - times[count]
        move = rest - step - times[count - 1]
        for place in range(count):
            clock.waiting[place] = stamps[place]._replace(ticks=times[place] + move)
        return move * clock.time_base


def _first_shown(clock: StreamClock, times: list[int]) -> int:
    """An open GOP shows a few pictures before its keyframe."""
    earliest = times[0] - clock.reorder_reach
    return min(time for time in times[: _MOST_LEADING + 1] if time >= earliest)


def is_fragmented(container: InputContainer) -> bool:
    return "mov" in container.format.name and not any(stream.frames for stream in container.streams.video)


def _shown(packet: av.Packet) -> av.Packet:
    """PyAV cannot clear the discard flag, but a new packet lacks it."""
    copy = av.Packet(bytes(packet))
    copy.stream = packet.stream
    for name in "pts", "dts", "duration", "time_base", "is_keyframe":
        setattr(copy, name, getattr(packet, name))
    for side_data in packet.iter_sidedata():
        copy.set_sidedata(side_data)
    return copy


def _audio_stamp(packet: av.Packet) -> Stamp:
    return Stamp(packet.dts if packet.pts is None else packet.pts, max(packet.duration or 0, 0))


def _video_stamp(packet: av.Packet, video: VideoInfo, starts_gop: bool) -> Stamp:
    pts, dts, scale = packet.pts, packet.dts, video.subdivision
    duration = max(packet.duration or 0, 0) * scale
    return Stamp(None if pts is None else pts * scale, duration, starts_gop, None if dts is None else dts * scale)


def _video_clock(video: VideoInfo) -> VideoClock:
    step = max(float(1 / (video.rate * video.time_base)), 1)
    return VideoClock(
        f"video track {video.index}", video.time_base, step, video.header.reorder_depth, video.can_reorder
    )


def _is_hidden_frame(codec: str, packet: av.Packet) -> bool:
    """VP8 and VP9 may send a frame that is never shown as a packet of its own, with a neighbour's time."""
    if codec not in ("vp8", "vp9"):
        return False
    data = memoryview(packet)
    if codec == "vp8":
        return not data[0] & 0x10  # show_frame, RFC 6386 section 9.1
    is_superframe = data[-1] & 0xE0 == 0xC0
    flags = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]  # Profile 3 has one more reserved bit.
    return not is_superframe and not flags & 0b1010  # show_existing_frame and show_frame
