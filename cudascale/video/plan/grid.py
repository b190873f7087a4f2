"""Chooses the clock of an output that counts frames, which may be coarser or more regular than the input's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cudascale.video.formats.codecs import Encoder
from cudascale.video.formats.containers import Container
from cudascale.video.report import FileError

# Many inputs keep whole milliseconds, so an even frame can seem this many seconds early or late.
TIME_ROUNDING = 0.00101
# Half a tick, and a little more so that the error of a float cannot decide a tie.
HALF_TICK = 0.500001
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
        ticks = np.floor(offsets * float(candidate) + HALF_TICK)
        is_exact = np.abs(ticks / float(candidate) - offsets).max() <= TIME_ROUNDING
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
