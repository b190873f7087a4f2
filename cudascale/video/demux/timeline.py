"""Settles the time of every packet as it is demuxed, for all streams together. Nothing later repairs a time.

The settled timeline starts at zero. No two frames of a stream share a time, and audio times never go back. A packet
that is in line passes at once, and one that is not is judged by the packets after it:

- if they carry on as before, it is a stray, and it alone is moved;
- if they follow it for a while and then leap back by as much, the fragment or cluster had a stray stamp, and is moved;
- if they follow it forward, there is a gap, which is kept;
- if they follow it back, the clock has restarted, and every stream is moved on by the same amount.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import pairwise

import av
import numpy as np
from av.container import InputContainer

from cudascale.video.demux.clock import LOOK_AHEAD, Stamp, StreamClock
from cudascale.video.demux.look_ahead import LookAhead, move
from cudascale.video.demux.origin import find_origin
from cudascale.video.demux.restarts import Runs, first_shown
from cudascale.video.formats.packets import exact, mark_time_as_guessed, plain_copy
from cudascale.video.formats.pictures import is_hidden_frame
from cudascale.video.model.info import VideoInfo

_LIVE_LOOK_AHEAD = 2
# The longest fragment or cluster, in packets of one stream, that is put back if its stamp is a stray.
_LONGEST_FRAGMENT = 2000
_MOST_B_FRAMES = 16
# In ticks a frame. With fewer, a time that is rounded to a tick could look like a stray.
_COARSEST_GRID = 16
# A subtitle is stored within this many seconds of the pictures that it goes with.
_FARTHEST_CUE = 5


def _ignore(_: object) -> None:
    pass


def is_regular(packets: list[av.Packet], video: VideoInfo) -> bool:
    """Whether a group's frames fill the frame rate's grid, reordered no more than the header allows.

    A `Timeline` would move none of them, and for small pictures it takes a third as long as decoding does.
    """
    if any(each.is_discard or not each.size or is_hidden_frame(video.codec, each) for each in packets):
        return False
    times = [each.pts for each in packets if each.pts is not None]
    step = float(1 / (video.rate * video.tick))
    if not times or len(times) != len(packets) or step < _COARSEST_GRID:
        return False
    in_frames = (np.array(times) - min(times)) / step
    shown = np.rint(in_frames)
    decoded = np.arange(len(times))
    is_on_grid = np.abs(in_frames - shown).max() * step <= 1 and np.array_equal(np.sort(shown), decoded)
    depth = video.header.reorder_depth if video.can_reorder else 0
    return bool(is_on_grid and (decoded - shown).max() <= depth and (shown - decoded).max() <= _MOST_B_FRAMES // 2)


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
        self._is_live = is_live
        # An MP4 file's length is the sum of its decoding times, which can end long before an uneven video does.
        is_stated = container.duration_estimation_method == "stream" and "mov" not in container.format.name
        self._stated_end = container.duration / av.time_base if container.duration and is_stated else math.inf
        self._ahead = LookAhead(container, videos, packets)
        self._previous: dict[StreamClock, int] = {}
        self._last_cues: dict[int, int] = {}
        self._strays: dict[str, list[float]] = {}
        if origin is None:
            origin, mended = find_origin(container, self._ahead, is_live)
            for name, seconds in mended.items():
                self._note_stray(name, seconds)
        self.origin = origin
        self._runs = Runs(container, self._ahead, origin, is_live)

    def packets(
        self, see: Callable[[av.Packet], None] = _ignore, on_restart: Callable[[int], None] = _ignore
    ) -> Iterator[av.Packet]:
        """`see` gets each packet before it is timed, and `on_restart` each stream whose clock restarts there."""
        for packet, clock in self._ahead:
            see(packet)
            if clock is None:
                self._move_along(packet)
            else:
                if packet.is_discard:
                    packet = plain_copy(packet)
                shift = clock.shift
                self._settle(packet, clock)
                if clock.shift != shift:
                    on_restart(packet.stream_index)
            yield packet

    @property
    def seconds(self) -> float:
        """How far the stream that is furthest on has got."""
        return self._runs.seconds

    def repairs(self) -> list[str]:
        notes = []
        for name, times in self._strays.items():
            if len(times) == 1:
                notes.append(f"moved a stray timestamp of {name} into line at {times[0]:.2f} s")
            else:
                notes.append(f"moved {len(times)} stray timestamps of {name} into line, from {times[0]:.2f} s on")
        restarts = self._runs.restarts
        if len(restarts) == 1:
            notes.append(f"the clock restarts at {restarts[0]:.2f} s, and what follows was joined on there")
        elif restarts:
            notes.append(f"the clock restarts {len(restarts)} times from {restarts[0]:.2f} s on, and was joined up")
        return notes

    def _settle(self, packet: av.Packet, clock: StreamClock) -> None:
        stamp = clock.waiting.popleft()
        video = self._ahead.videos.get(packet.stream_index)
        ticks = self._implied_ticks(clock, stamp, video) if video and stamp.ticks is None else stamp.ticks
        if ticks is None:
            is_among_stamps = video is not None and video.has_display_times
            time = clock.free_time(self._ahead.times(clock, LOOK_AHEAD if is_among_stamps else 0))
            if is_among_stamps:
                mark_time_as_guessed(packet)
        else:
            self._runs.catch_up(clock, ticks)
            time = ticks + clock.shift
            later = partial(self._ahead.times, clock)
            if not (self._cannot_wait(clock, time, stamp) or clock.is_in_line(time, stamp, later)):
                time = self._judge(packet, clock, ticks, stamp)
        clock.take(time, stamp)
        self._previous[clock] = time
        packet.pts = time
        if video:
            packet.dts = None
            packet.duration = stamp.duration
            packet.time_base = video.time_base
        else:
            packet.dts = time

    def _implied_ticks(self, clock: StreamClock, stamp: Stamp, video: VideoInfo) -> int | None:
        """For a picture with no presentation time."""
        if stamp.decoding_ticks is None:
            return None
        if not (video.has_display_times and video.header.reorder_depth):
            # AVI and raw streams give decoding times only. The decoder's order will say which frame has which.
            return stamp.decoding_ticks
        # In MPEG-PS an I- or P-picture is shown when the next one is decoded. Only a B-picture is shown at once.
        for following in self._ahead.stamps(clock, _MOST_B_FRAMES + 1):
            if following.decoding_ticks is None or following.decoding_ticks <= stamp.decoding_ticks:
                break
            if following.ticks != following.decoding_ticks:
                return following.decoding_ticks
        return None

    def _cannot_wait(self, clock: StreamClock, time: int, stamp: Stamp) -> bool:
        """A live input is not held back for a time that is only a little off."""
        if not self._is_live or clock.latest is None or clock.is_behind(time, stamp):
            return False
        return time - clock.end <= clock.longest_jitter

    def _judge(self, packet: av.Packet, clock: StreamClock, ticks: int, stamp: Stamp) -> int:
        """The time for a packet that is not in line."""
        time = ticks + clock.shift
        video = self._ahead.videos.get(packet.stream_index)
        later = self._ahead.times(clock, _LIVE_LOOK_AHEAD)
        is_plain_gap = not clock.is_behind(time, stamp) and max(later, default=time) > time
        if not (self._is_live and video and is_plain_gap):
            later = self._ahead.times(clock, LOOK_AHEAD)
        if not (clock.is_stray(time, stamp, later) or self._is_past_the_end(clock, time, later)):
            if error := self._mend_fragment(clock, time, stamp):
                return time - error
            self._runs.follow(clock, ticks, stamp)
            time = ticks + clock.shift
            if not clock.is_behind(time, stamp):
                return time
            later = self._ahead.times(clock, LOOK_AHEAD)
        is_second_field = video is not None and video.is_interlaced and time == self._previous[clock]
        time = clock.free_time(later)
        if not is_second_field:
            self._note_stray(clock.name, time * clock.time_base)
        return time

    def _is_past_the_end(self, clock: StreamClock, time: int, later: list[int]) -> bool:
        """Near the end too few packets follow to give a stray away, but the file may say how long it is."""
        limit = (self._stated_end + 1) / clock.time_base
        return not self._runs.restarts and clock.end <= limit < time and max(later, default=0) < time

    def _mend_fragment(self, clock: StreamClock, time: int, stamp: Stamp) -> int:
        """Moves the rest of a fragment or cluster whose common stamp is a stray. Returns the error in ticks, or 0."""
        if self._is_live or not (clock.is_behind(time, stamp) or time - clock.end > clock.longest_jitter):
            return 0
        stamps = self._ahead.stamps(clock, _LONGEST_FRAGMENT)
        times = [time, *self._ahead.times(clock, _LONGEST_FRAGMENT)]
        error = first_shown(clock, times) - clock.end
        if len(times) <= len(stamps) or abs(error) <= clock.longest_jitter or (error > 0) != (time > clock.end):
            return 0
        for count, (before, after) in enumerate(pairwise(times)):
            if abs(after - before + error) > min(clock.reorder_reach / 2 + 2 * clock.step, abs(error) / 3):
                continue
            # What follows must carry on where the moved packets end.
            overlap = max(times[: count + 1]) - error - first_shown(clock, times[count + 1 :])
            if not -2 * clock.step <= overlap < 0:
                continue
            # B-frames of uneven video step back too, but only a few in a row.
            overtaken = sum(later < before for later in times[count + 1 : count + LOOK_AHEAD])
            if error > 0 and clock.reorder_reach and overtaken <= _MOST_B_FRAMES:
                continue
            for place in range(count):
                clock.waiting[place] = stamps[place]._replace(ticks=times[place + 1] - clock.shift - error)
            self._note_stray(clock.name, (time - error) * clock.time_base)
            return error
        return 0

    def _note_stray(self, name: str, seconds: Fraction) -> None:
        self._strays.setdefault(name, []).append(max(float(seconds), 0))

    def _move_along(self, packet: av.Packet) -> None:
        """Subtitles, data and hidden packets cannot show a restart, and follow the streams that can."""
        index = packet.stream_index
        if video := self._ahead.videos.get(index):
            packet.rescale_ts(av.AVRational(video.time_base.numerator, video.time_base.denominator))
        ticks = packet.dts if packet.pts is None else packet.pts
        if ticks is None:
            return
        if clock := self._ahead.clocks.get(index):
            move(packet, clock.shift)
            return
        time_base = exact(packet.time_base)
        shift = round(self._runs.nearest_offset(ticks * time_base) / time_base)
        if packet.stream and packet.stream.type == "subtitle" and packet.size:
            shift = self._cue_time(index, ticks, shift, time_base) - ticks
        move(packet, shift)

    def _cue_time(self, index: int, ticks: int, shift: int, time_base: Fraction) -> int:
        """A subtitle that is far out of order with its neighbours is shown at the time of its place in the file."""
        time = ticks + shift
        now = round(self.seconds / time_base)
        last = self._last_cues.get(index, 0)
        far = round(_FARTHEST_CUE / time_base)
        is_stray = time < last - far
        following = self._ahead.next_packet(index) if time > now + far and not self._is_live else None
        if following is not None and following.pts is not None:
            is_stray = max(last, now - far) <= following.pts + shift < time - far
            now = min(now, following.pts + shift)
        if is_stray:
            time = max(now, last)
            self._note_stray(f"subtitle track {index}", time * time_base)
        self._last_cues[index] = time
        return time
