"""Times the frames that a caller hands to a writer."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from numbers import Real

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.video.model.timed_frame import TimedFrame

_FEWEST_TICKS = 10_000
_MOST_TICKS = 200_000
_SLOWEST_RATE = Fraction(1, 1000)
_FASTEST_RATE = 10_000
# 23.98 and 29.97 are this close to the rates that they stand for.
_NTSC_TOLERANCE = 0.0002
# Seconds. Frames that are timed in whole milliseconds are as good as even if their steps differ by no more.
_UNEVENNESS = Fraction(11, 10_000)
# Seconds. A longer step is a time in another unit, and is near the most that MP4 can store.
_LONGEST_STEP = 10_000


def parse_rate(fps: object) -> Fraction:
    """From a number, a ratio of any library, or text such as "30000/1001"."""
    if isinstance(fps, bool) or not (isinstance(fps, Real | str) or hasattr(fps, "denominator")):
        raise InvalidTypeError(f"fps is {quote(fps)}; expected a number")
    try:
        rate = Fraction(fps) if isinstance(fps, str) else Fraction(float(fps))  # type: ignore[arg-type]
    except (ValueError, ZeroDivisionError, OverflowError):
        rate = Fraction(0)
    if not _SLOWEST_RATE <= rate <= _FASTEST_RATE:
        raise InvalidValueError(f"fps is {quote(fps)}; expected {float(_SLOWEST_RATE)} to {_FASTEST_RATE}")
    ntsc = Fraction(1000 * round(rate * Fraction(1001, 1000)), 1001)
    is_ntsc = rate.denominator > 1 and abs(ntsc / rate - 1) < _NTSC_TOLERANCE
    return ntsc if is_ntsc else rate.limit_denominator(1001)


def _fine_time_base(rate: Fraction, source: Fraction | None) -> Fraction:
    """One that has room for uneven times, and holds those of `source`'s clock and of even frames exactly if it can."""
    ticks = rate.numerator
    if source:
        ticks = math.lcm(ticks, source.denominator)
        ticks = ticks if ticks <= _MOST_TICKS else source.denominator
    return Fraction(1, ticks * math.ceil(_FEWEST_TICKS / ticks))


class FrameClock:
    """Checks the caller's times, supplies those that are not given, and counts them in ticks from the first."""

    def __init__(self, rate: Fraction, source_time_base: Fraction | None, usual_start: Fraction) -> None:
        """`usual_start` is the time in seconds of a first frame that is given none."""
        self.rate = rate
        self.time_base = _fine_time_base(rate, source_time_base)
        self.start = usual_start
        """The first frame's time, in seconds."""
        self._last: Fraction | None = None

    def stamp(self, times: object, count: int) -> list[int]:
        given = [None] * count if times is None else _seconds(times, count)
        return [self._stamp(time) for time in given]

    def _stamp(self, time: Fraction | None) -> int:
        last = self._last
        if last is None:
            self._last = self.start = self.start if time is None else time
            return 0
        time = last + 1 / self.rate if time is None else time
        order = f"a frame at {float(time):.6f} s follows one at {float(last):.6f} s"
        if self._ticks(time) <= self._ticks(last):
            raise InvalidValueError(f"times must rise, but {order}")
        if time - last > _LONGEST_STEP:
            raise InvalidValueError(f"times are in seconds, but {order}")
        self._last = time
        return self._ticks(time)

    def _ticks(self, time: Fraction) -> int:
        return round((time - self.start) / self.time_base)


def _seconds(times: object, count: int) -> list[Fraction]:
    plain = times.tolist() if hasattr(times, "tolist") else times
    values = list(plain) if isinstance(plain, Iterable) and not isinstance(plain, str | bytes) else [plain]
    if len(values) != count:
        raise InvalidValueError(f"{len(values)} times were given for {count} frames; give one for each")
    seconds = []
    for value in values:
        if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
            raise InvalidTypeError(f"a time is {quote(value)}; expected seconds")
        if not math.isfinite(value):
            raise InvalidValueError(f"a time is {float(value)}; expected a finite number of seconds")
        seconds.append(Fraction(float(value)))
    return seconds


def with_durations[Pixels](
    frames: Iterable[TimedFrame[Pixels]], rate: Fraction, time_base: Fraction
) -> Iterator[TimedFrame[Pixels]]:
    """Each frame lasts until the next. The last keeps up the pace if that was even, or else lasts 1/`rate`."""
    held = None
    earlier = latest = 0
    for frame in frames:
        if held:
            earlier, latest = latest, frame.pts - held.pts
            yield replace(held, duration=latest)
        held = frame
    if held:
        usual = max(round(1 / (rate * time_base)), 1)
        slack = _UNEVENNESS / time_base
        has_own_pace = earlier and abs(latest - earlier) <= slack < abs(latest - usual)
        yield replace(held, duration=latest if has_own_pace else usual, is_last=True)
