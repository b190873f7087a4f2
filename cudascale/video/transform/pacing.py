"""The retiming transform: puts pictures on the grid of an output that counts frames."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain

from cudascale.video.model.diagnostics import Notes
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.plan.grid import HALF_TICK, TIME_ROUNDING, Grid
from cudascale.video.report import FileError


class Pacer:
    """A transform that gives one segment's pictures their ticks on a grid. A tick depends on the time alone."""

    def __init__(self, grid: Grid, time_base: Fraction, is_first_segment: bool, notes: Notes) -> None:
        self._grid = grid
        self._time_base = time_base
        self._notes = notes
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
        from_first = math.floor(self._ticks_from_first(pts) + HALF_TICK)
        assert self._first is not None
        return from_first + (max(round(self._first * self._rate), 0) if self._grid.starts_at_zero else 0)

    def _is_moved(self, pts: int) -> bool:
        ticks = self._ticks_from_first(pts)
        return abs(ticks - round(ticks)) / self._rate > TIME_ROUNDING
