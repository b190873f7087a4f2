"""Follows a source's clock through its restarts, so that all streams go on by the same amount.

Between two restarts lies a run, and a run's offset is the seconds that are added to its stamps.
"""

import math
from fractions import Fraction

import av
from av.container import InputContainer

from cudascale.video.demux.clock import LOOK_AHEAD, Stamp, StreamClock
from cudascale.video.demux.look_ahead import LookAhead

# One stream that steps back alone by fewer seconds than this overlaps itself, and stays in step with the others.
LONGEST_OVERLAP = 0.5
# A broadcast's clock wraps and is spliced, so there a leap forward of more seconds than this is a restart too.
_LONGEST_BROADCAST_GAP = 60
# FFmpeg takes a long step back in any container for a wrap, and turns it into a leap of weeks.
_LONGEST_GAP = 7 * 24 * 3600
# Streams are interleaved only roughly: the others may reach a restart this many packets later, or lag by these seconds.
_RESTART_REACH = 256
_LONGEST_LAG = 1.5
_MOST_LEADING_PICTURES = 8


def is_broadcast(container: InputContainer) -> bool:
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def longest_gap(container: InputContainer) -> int:
    """In seconds."""
    return _LONGEST_BROADCAST_GAP if is_broadcast(container) else _LONGEST_GAP


def first_shown(clock: StreamClock, times: list[int]) -> int:
    """The earliest of some packets that begin with a keyframe. An open GOP shows a few pictures before that."""
    earliest = times[0] - clock.reorder_reach
    return min(time for time in times[: _MOST_LEADING_PICTURES + 1] if time >= earliest)


class Runs:
    """Gives each stream's clock the offset of the run that its packets belong to."""

    def __init__(self, container: InputContainer, ahead: LookAhead, origin: Fraction, is_live: bool) -> None:
        self.restarts: list[float] = []
        """When each happens, in settled seconds."""
        self._ahead = ahead
        self._clocks = list(ahead.clocks.values())
        self._longest_gap = longest_gap(container)
        self._reach = LOOK_AHEAD if is_live else _RESTART_REACH
        self._newest_offset = -origin
        for clock in self._clocks:
            clock.set_offset(self._newest_offset)

    @property
    def seconds(self) -> float:
        """How far the stream that is furthest on has got."""
        return float(max(clock.end * clock.time_base for clock in self._clocks))

    def nearest_offset(self, seconds: Fraction) -> Fraction:
        """Of the runs under way, the one that puts this stamp nearest to where the streams are."""
        if not self.restarts:
            return self._newest_offset
        now = self.seconds
        offsets = [clock.offset for clock in self._clocks if clock.latest is not None]
        return min(offsets, key=lambda offset: abs(seconds + offset - now))

    def catch_up(self, clock: StreamClock, ticks: int) -> None:
        """Moves a stream to the run that the others are in, if it begins there or gets there with no step back."""
        if clock.offset is self._newest_offset:
            return
        seconds, now = ticks * clock.time_base, self.seconds
        if clock.latest is None:
            clock.set_offset(self.nearest_offset(seconds))
        elif abs(seconds + self._newest_offset - now) < _LONGEST_LAG < now - (seconds + clock.offset):
            clock.set_offset(self._newest_offset)

    def follow(self, clock: StreamClock, ticks: int, stamp: Stamp) -> None:
        """At a jump that lasts: joins a run that another stream has begun, begins one, or leaves the jump as it is."""
        time = ticks + clock.shift
        is_behind = clock.is_behind(time, stamp)
        if not is_behind and time - clock.end <= clock.longest_jitter:
            return
        seconds, end, now = ticks * clock.time_base, clock.end * clock.time_base, self.seconds
        possible = [
            offset
            for offset in (self._newest_offset, *(other.offset for other in self._clocks))
            if offset != clock.offset and end - LONGEST_OVERLAP <= seconds + offset <= now + _LONGEST_BROADCAST_GAP
        ]
        # A stream that falls silent while the others go on has a gap, however long.
        if not is_behind and seconds + clock.offset <= now + self._longest_gap:
            possible.append(clock.offset)
        if possible:
            clock.set_offset(min(possible, key=lambda offset: abs(seconds + offset - now)))
        else:
            self._begin_run(clock, ticks)

    def _begin_run(self, clock: StreamClock, ticks: int) -> None:
        """Moves on by the least that lets no stream overlap itself."""
        times = [ticks + clock.shift, *self._ahead.times(clock, _MOST_LEADING_PICTURES)]
        first = first_shown(clock, times) - clock.shift
        needs = [(clock.end - first) * clock.time_base]
        others = [other for other in self._clocks if other is not clock and other.latest is not None]
        needs += [need for other in others if (need := self._offset_at_restart(other)) is not None]
        if others and len(needs) == 1 and abs(needs[0] - clock.offset) < LONGEST_OVERLAP:
            return
        self._newest_offset = max(needs)
        clock.set_offset(self._newest_offset)
        self.restarts.append(float(first * clock.time_base + clock.offset))

    def _offset_at_restart(self, clock: StreamClock) -> Fraction | None:
        """The offset that would continue this stream after its own restart, if one is coming."""
        assert clock.latest is not None
        stamps = [stamp for stamp in self._ahead.stamps(clock, self._reach) if stamp.ticks is not None]
        times = self._ahead.times(clock, self._reach)
        gap = math.ceil(self._longest_gap / clock.time_base)
        latest, end = clock.latest, clock.end
        for place, (time, stamp) in enumerate(zip(times, stamps)):
            # Two stamps in a row must agree, or the first is a stray.
            pair = times[place : place + 2]
            if time < latest - (0 if stamp.starts_gop else clock.reorder_reach) or time > latest + gap:
                if max(pair) < latest + clock.reorder_reach / 2 or min(pair) > latest + gap:
                    return (end - first_shown(clock, times[place:]) + clock.shift) * clock.time_base
            elif time > latest and not latest < pair[-1] < time - clock.reorder_reach:
                latest = time
                end = time + (stamp.duration or round(clock.step))
        return None
