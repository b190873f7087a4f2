"""One stream's timestamps: which are in line, which are strays, and where a stray belongs.

Times here are whole ticks of the stream's time base. `later` always holds the times of the stream's next packets, in
file order, as they would be if the clock did not jump.
"""

import statistics
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

LOOK_AHEAD = 64
"""Packets. This covers a deep B-frame pyramid, and the audio frames that share one MPEG-TS timestamp."""
_MOST_B_FRAMES = 16
_FEWEST_GAPS_OF_A_GRID = 4
# A step this much longer than the usual one has room for another frame.
_HOLE = 1.5

type LaterTimes = Callable[[int], list[int]]
"""Returns the times of up to this many later packets."""


class Stamp(NamedTuple):
    """What a packet says of its own time."""

    ticks: int | None
    duration: int = 0
    starts_gop: bool = False
    decoding_ticks: int | None = None


class StreamClock:
    """The settled times of one audio or video stream, and the stamps that wait to be settled."""

    def __init__(self, name: str, time_base: Fraction, step: float) -> None:
        self.name = name
        self.time_base = time_base
        self._half_second = float(1 / (2 * time_base))
        self.step = step
        """The distance expected from one packet to the next."""
        self.waiting: deque[Stamp] = deque()
        self.offset = Fraction(0)
        """Seconds that are added to each stamp. It changes when the source's clock restarts."""
        self.shift = 0
        """`offset` in ticks."""
        self.latest: int | None = None
        self.end = 0
        """When the packet at `latest` ends."""

    def set_offset(self, offset: Fraction) -> None:
        self.offset = offset
        self.shift = round(offset / self.time_base)

    @property
    def reorder_reach(self) -> float:
        """How far a healthy stamp can lie before the one in front of it."""
        return 0

    @property
    def longest_jitter(self) -> float:
        """A stamp that is further than this from where it was expected is a jump."""
        return max(self._half_second, self.reorder_reach)

    def is_in_line(self, time: int, stamp: Stamp, look_ahead: LaterTimes) -> bool:
        """The quick test that a healthy packet passes."""
        raise NotImplementedError

    def is_behind(self, time: int, stamp: Stamp) -> bool:
        """Whether this time has already gone by."""
        raise NotImplementedError

    def is_stray(self, time: int, stamp: Stamp, later: list[int]) -> bool:
        """Whether the packets that follow carry on as if this one had been in line."""
        raise NotImplementedError

    def free_time(self, later: list[int]) -> int:
        """Where a packet belongs that has no usable stamp."""
        raise NotImplementedError

    def take(self, time: int, stamp: Stamp) -> None:
        """Records a settled time."""
        raise NotImplementedError

    def _comes_back(self, time: int, stamp: Stamp, later: list[int]) -> bool:
        """After a step back, strays end with a leap of the same size. A restarted clock catches up step by step."""
        assert self.latest is not None
        is_back = [not self.is_behind(following, Stamp(following)) for following in later]
        if all(is_back[:2]) and later and not stamp.starts_gop:
            return True
        highest = time
        for place, following in enumerate(later):
            if all(is_back[place : place + 2]):  # One alone may be a stray of the new run.
                return following - highest >= 0.75 * (self.latest - self.reorder_reach / 4 - time)
            if not is_back[place]:
                highest = max(highest, following)
        return False

    def _before_restart(self, later: list[int], floor: float) -> list[int]:
        """Leaves out single times up to `floor`, which are strays, and ends at two in a row."""
        kept = []
        was_below = False
        for time in later:
            is_below = time <= floor
            if is_below and was_below:
                break
            if not is_below:
                kept.append(time)
            was_below = is_below
        return kept


class AudioClock(StreamClock):
    """Audio packets follow one another without a gap, and mostly say how long they are."""

    def __init__(self, name: str, time_base: Fraction) -> None:
        super().__init__(name, time_base, 0)

    def is_in_line(self, time: int, stamp: Stamp, look_ahead: LaterTimes) -> bool:
        return self.latest is None or (time >= self.latest and self._is_near(time, self.end))

    def is_behind(self, time: int, stamp: Stamp) -> bool:
        return self.latest is not None and time < self.latest

    def is_stray(self, time: int, stamp: Stamp, later: list[int]) -> bool:
        assert self.latest is not None
        if self.is_behind(time, stamp):
            return self._comes_back(time, stamp, later) or self._returns_to_line(time, stamp, later)
        is_overtaken = any(following < time for following in self._before_restart(later, self.latest))
        return is_overtaken or self._returns_to_line(time, stamp, later)

    def free_time(self, later: list[int]) -> int:
        if self.latest is None:
            return self.shift
        # Where packets overlap, those that the rest has not caught up with must not push it along.
        return min([self.end, *(time for time in later if time >= self.latest)][:2])

    def take(self, time: int, stamp: Stamp) -> None:
        if stamp.duration:
            self.step = stamp.duration
        elif self.latest is not None and time > self.latest:
            self.step = min(time - self.latest, 2 * self.step or time - self.latest)
        self.latest = time
        self.end = time + round(self.step)

    def _is_near(self, time: int, expected: float) -> bool:
        return abs(time - expected) <= self.step / 2 + 1

    def _returns_to_line(self, time: int, stamp: Stamp, later: list[int]) -> bool:
        """One wrong MPEG-TS timestamp moves a run of frames, which may be longer than the error is large."""
        times = [time, *later]
        step = stamp.duration or self.step
        for count, (before, after) in enumerate(pairwise(times), 1):
            if not self._is_near(after, before + step):
                is_out_of_order = after <= before or self.is_behind(time, stamp)
                return is_out_of_order and self._is_near(after, self.end + before + step - time) and count > 1
        return False


class VideoClock(StreamClock):
    """Video packets come in decoding order, so their times may go back and forth, and need not be evenly spaced."""

    def __init__(self, name: str, time_base: Fraction, step: float, reorder_depth: int, can_reorder: bool) -> None:
        super().__init__(name, time_base, step)
        self._depth = reorder_depth
        """How many frames may be decoded before one and shown after it. Headers understate it, so it can grow."""
        self._can_reorder = can_reorder
        self._recent: list[int] = []
        """The highest settled times, in order."""
        self._before_gop: float = float("-inf")
        # Matroska and FLV round times to the millisecond.
        self._tolerance = max(step / 8, float(Fraction(11, 10000) / time_base))

    @property
    def reorder_reach(self) -> float:
        return self._most_overtaken * self.step if self._depth else 0

    @property
    def _most_overtaken(self) -> int:
        """How many later packets may be shown before one. Each level of a B-frame pyramid doubles that."""
        return max(_MOST_B_FRAMES, 2 ** min(self._depth, 5)) if self._can_reorder else 0

    @property
    def _floor(self) -> float:
        """The time after which the next packet must be shown, if the stream reorders no more than it has so far."""
        if len(self._recent) <= self._depth:
            return self._before_gop
        return max(self._recent[-1 - self._depth], self._before_gop)

    def is_in_line(self, time: int, stamp: Stamp, look_ahead: LaterTimes) -> bool:
        """On the frame rate's grid, in a free place, with the places that it skips filled by the next packets."""
        latest = self.latest
        if latest is None:
            return True
        steps = round((time - latest) / self.step)
        if abs(time - latest - steps * self.step) > self._tolerance:
            return False
        if steps < 1:
            is_free = time > self._floor and not self._is_taken(time, self._tolerance)
            return is_free and steps >= -self._most_overtaken and not stamp.starts_gop
        if self._depth:  # A frame that moves on while a place behind it is still empty may belong there.
            before = self._recent[-2 - self._depth :]
            if latest - before[0] > (len(before) - 0.5) * self.step:
                return False
        if steps == 1:
            return True
        if steps > self._most_overtaken + 1:
            return False
        skipped = look_ahead(steps - 1)
        return len(skipped) == steps - 1 and latest < min(skipped) and max(skipped) < time - self._tolerance

    def is_behind(self, time: int, stamp: Stamp) -> bool:
        if self.latest is None or time > self.latest:
            return False
        shown_after = len(self._recent) - bisect_left(self._recent, time)
        is_too_deep = shown_after > (_MOST_B_FRAMES if self._can_reorder else 0)
        return stamp.starts_gop or is_too_deep or time <= self._before_gop or self._is_taken(time, 0)

    def is_stray(self, time: int, stamp: Stamp, later: list[int]) -> bool:
        assert self.latest is not None
        if self.is_behind(time, stamp):
            return self._comes_back(time, stamp, later)
        later = self._before_restart(later, self._floor)
        overtaken = sum(following < time for following in later)
        may_be_reordered = self._depth or time - self.latest <= (_MOST_B_FRAMES + 1) * self.step
        if overtaken > (self._most_overtaken if may_be_reordered else 0):
            return True
        return self._has_left_a_hole(time, later) and self._is_impossible(time, later)

    def free_time(self, later: list[int]) -> int:
        """The first hole that a frame in this place of the decoding order could fill, or else the widest gap."""
        if self.latest is None:
            return self.shift
        floor = self._floor
        free = [time for time in later if time > floor and not self._is_taken(time, 0)]
        gaps = self._gaps(self._before_restart(later, floor) or free[:1])[: self._places]
        if len(gaps) < self._places and all(end - start < _HOLE * self.step for start, end in gaps):
            return max([self.latest, *(end for _, end in gaps)]) + round(self.step)
        holes = [(start, end) for start, end in gaps if end - start >= _HOLE * self.step]
        start, end = holes[0] if holes else max(gaps, key=lambda gap: gap[1] - gap[0])
        # Packets that are behind as well will need room in the same gap.
        sharing = 1 + (later.index(free[0]) if free else 0)
        time = start + max(round(min(self.step, (end - start) / (sharing + 1))), 1)
        return self.latest + 1 if self._is_taken(time, 0) else time

    def take(self, time: int, stamp: Stamp) -> None:
        recent = self._recent
        if self.latest is None or time > self.latest:
            if stamp.starts_gop and self.latest is not None:
                self._before_gop = self.latest
            self.latest = time
            self.end = time + (stamp.duration or round(self.step))
            recent.append(time)
        else:
            self._depth = max(self._depth, min(len(recent) - bisect_left(recent, time), _MOST_B_FRAMES))
            insort(recent, time)
        if len(recent) > 2 * _MOST_B_FRAMES:
            del recent[0]

    @property
    def _places(self) -> int:
        """In how many gaps after the floor the next packet could be shown."""
        return self._depth + self._most_overtaken + 1 if self._depth else 1

    def _is_taken(self, time: int, tolerance: float) -> bool:
        place = bisect_left(self._recent, time - tolerance)
        return place < len(self._recent) and self._recent[place] <= time + tolerance

    def _gaps(self, later: list[int]) -> list[tuple[int, int]]:
        """Between neighbours in display order, from the floor on."""
        floor = self._floor
        return list(pairwise(sorted({time for time in self._recent if time >= floor}.union(later))))

    def _has_left_a_hole(self, time: int, later: list[int]) -> bool:
        """Whether the other frames are evenly spaced, with a hole where this one was and no room where it is."""
        # The last times that were looked at still lack the B-frames between them.
        gaps = self._gaps(later)[: LOOK_AHEAD - _MOST_B_FRAMES - 8]
        # Near the end of the stream, the frames just before must show what is even.
        settled = [time for time in self._recent if time <= self._floor][-8:]
        evidence = gaps if len(gaps) > 2 * _FEWEST_GAPS_OF_A_GRID else [*pairwise(settled), *gaps]
        if not gaps or len(evidence) < _FEWEST_GAPS_OF_A_GRID:
            return False
        step = statistics.median_low(end - start for start, end in evidence)
        uneven = [(start, end) for start, end in evidence if abs(end - start - step) > self._tolerance]
        if len(uneven) > 1 + len(evidence) // 8 or step < 4 * self._tolerance:
            return False
        has_hole = any(abs(end - start - 2 * step) <= self._tolerance for start, end in gaps[: self._places])
        fills_a_gap = any(start < time < end and end - start >= _HOLE * step for start, end in uneven)
        comes_next = gaps[-1][1] < time <= gaps[-1][1] + 2 * step + self._tolerance
        return has_hole and not fills_a_gap and not comes_next

    def _is_impossible(self, time: int, later: list[int]) -> bool:
        """Whether another frame has this time, none is anywhere near it, or it needs deeper reordering."""
        nearest = min(abs(time - other) for other in (*self._recent, *later))
        if nearest == 0 or nearest > (self._most_overtaken + 1) * self.step:
            return True
        decoded = list(self._recent)
        for each in time, *later:
            if each <= time and len(decoded) - bisect_left(decoded, each) > self._depth:
                return True
            insort(decoded, each)
        return False
