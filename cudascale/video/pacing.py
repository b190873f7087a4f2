"""Puts pictures on an output's clock, which may be coarser or more regular than the input's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain

import numpy as np

from cudascale.video.codecs import Encoder
from cudascale.video.containers import Container
from cudascale.video.diagnostics import Notes
from cudascale.video.report import FileError
from cudascale.video.timed_frame import TimedFrame

# Many inputs keep whole milliseconds, so an even frame can seem this many seconds early or late.
_ROUNDING = 0.00101
# Half a tick, and a little more so that the error of a float cannot decide a tie.
_HALF = 0.500001
_MULTIPLES = range(1, 6)
_FINEST_RATE = Fraction(1000)
_FASTEST_FILLED_RATE = 240


@dataclass(frozen=True)
class Grid:
    """The clock of an output that counts frames, and stores no times."""

    rate: Fraction
    longest_hold: int
    """For how many ticks one stored frame can stay on screen. A picture that stays longer is repeated."""
    starts_at_zero: bool
    """Whether a late first picture must be shown from the start, to stay in step with the sound."""
    first: float | None = None
    """When the first picture is shown, in seconds. Ticks are counted from it, so even frames fall on them."""

    @property
    def is_filled(self) -> bool:
        """Whether every tick has a frame."""
        return self.longest_hold == 1


def choose_grid(
    rate: Fraction, encoder: Encoder, container: Container, times: Sequence[float] | None = None
) -> Grid | None:
    """The grid for frames at about `rate`, or None where the output stores times.

    `times` are the frames' own, in seconds and in order. Without them the frames are taken to be even.
    """
    subject = f"{encoder.codec} in {container.label}"
    if container.tick and rate * container.tick > 1:
        raise FileError(f"{subject} cannot time {float(rate):g} frames a second; write an .mp4 file")
    longest_hold = 1 if encoder.frame_rates else container.longest_hold
    if longest_hold is None:
        return None
    offsets = np.subtract(times, times[0]) if times else np.zeros(1)
    if len(offsets) > 1 and np.all(np.round(np.diff(offsets) * float(rate)) == 2):
        rate /= 2  # Some files state their rate in fields.
    for candidate in _candidate_rates(rate, encoder, is_filled=longest_hold == 1):
        ticks = np.floor(offsets * float(candidate) + _HALF)
        is_exact = np.abs(ticks / float(candidate) - offsets).max() <= _ROUNDING
        # A finer grid costs whole frames where it is filled, and next to nothing elsewhere.
        if np.all(np.diff(ticks) > 0) and (is_exact or longest_hold == 1):
            return Grid(candidate, longest_hold, not container.is_bare, times[0] if times else None)
    raise FileError(f"{subject} has no frame rate that is high enough for these frames; write H.264 to an .mp4 file")


def _candidate_rates(rate: Fraction, encoder: Encoder, is_filled: bool) -> list[Fraction]:
    """Whole multiples come first, because they keep even frames even."""
    if encoder.frame_rates:
        enough = [each for each in encoder.frame_rates if each >= rate * Fraction(9999, 10000)]
        return sorted(enough, key=lambda each: abs(each / rate - round(each / rate)) > 0.0001)
    rate = rate.limit_denominator(max(encoder.most_ticks // math.ceil(rate), 1001))
    if is_filled:
        return [rate * each for each in range(1, max(_FASTEST_FILLED_RATE // rate, 1) + 1)]
    rates = [*(rate * each for each in _MULTIPLES), _FINEST_RATE]
    return [each for each in rates if each <= _FINEST_RATE and each.numerator <= encoder.most_ticks]


class Pacer:
    """Gives one segment's pictures their ticks on a grid. A tick depends on the time alone, not on the segment."""

    def __init__(self, grid: Grid, time_base: Fraction, is_first_segment: bool, notes: Notes) -> None:
        self._grid, self._time_base, self._notes = grid, time_base, notes
        self._rate = float(grid.rate)
        self._first = grid.first
        self._needs_lead_in = is_first_segment and grid.starts_at_zero

    def place[Pixels](self, frame: TimedFrame[Pixels]) -> Iterator[TimedFrame[Pixels]]:
        """The picture and its repeats, timed in ticks of the grid."""
        start = self._tick(frame.pts)
        end = self._tick(frame.pts + frame.duration)
        if end == start and not frame.is_last:
            raise FileError(
                f"two frames near {self._seconds(frame.pts):.2f} s fall on one tick of this output's "
                f"{self._rate:g} a second; write H.264 to an .mp4 file"
            )
        end = max(end, start + 1)
        hold = self._grid.longest_hold
        lead_in = range(0, start if self._needs_lead_in else 0, hold)
        self._needs_lead_in = False
        if lead_in:
            self._notes.add("repeated the first frame from the start, as this output's picture cannot start late")
        if end - start > hold:
            self._notes.add(f"repeated frames to keep a steady {self._rate:g} a second")
        for tick in chain(lead_in, range(start, end, hold)):
            until = min(tick + hold, start if tick < start else end)
            captions = frame.captions if tick == start else b""
            is_last = frame.is_last and until == end
            yield replace(frame, pts=tick, duration=until - tick, captions=captions, is_last=is_last)
        if self._is_moved(frame.pts):
            self._notes.add(f"moved uneven frames by up to {500 / self._rate:.0f} ms, to {self._rate:g} a second")

    def _seconds(self, pts: int) -> float:
        return float(pts * self._time_base)

    def _ticks_from_first(self, pts: int) -> float:
        if self._first is None:
            self._first = self._seconds(pts)
        return (self._seconds(pts) - self._first) * self._rate

    def _tick(self, pts: int) -> int:
        from_first = math.floor(self._ticks_from_first(pts) + _HALF)
        assert self._first is not None
        return from_first + (max(round(self._first * self._rate), 0) if self._grid.starts_at_zero else 0)

    def _is_moved(self, pts: int) -> bool:
        ticks = self._ticks_from_first(pts)
        return abs(ticks - round(ticks)) / self._rate > _ROUNDING
