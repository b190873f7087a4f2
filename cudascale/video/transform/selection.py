"""Which frames `read` delivers."""

import math
import operator
from collections.abc import Iterable
from numbers import Real

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote

# Containers round times to the millisecond, so a frame this little after a moment counts as being on time for it.
_SLACK = 0.00051
_MOST_FPS = 1000


class Selection:
    """A choice of frames: those from `start` up to `end`, the one on screen `fps` times a second, or `indices`."""

    def __init__(
        self, start: float | None, end: float | None, fps: float | None, indices: Iterable[int] | None
    ) -> None:
        for name, value in ("start", start), ("end", end), ("fps", fps):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise InvalidValueError(f"{name} is {quote(value)}; expected a number, zero or more")
        self.start = float(start or 0)
        self.end = math.inf if end is None else float(end)
        self.fps = None if fps is None else float(fps)
        if self.end <= self.start:
            raise InvalidValueError(f"end is {quote(end)}, which is not after start, {self.start:g}")
        if self.fps is not None and not 0 < self.fps <= _MOST_FPS:
            raise InvalidValueError(f"fps is {quote(fps)}; expected a number above 0 and up to {_MOST_FPS}")
        self.indices = None if indices is None else _check_indices(indices)
        if indices is not None and (start, end, fps) != (None, None, None):
            raise InvalidValueError("indices name the frames themselves; leave out start, end and fps")
        self._wanted = set(self.indices or ())
        self._last_index = max(self._wanted, default=-1)

    def count(self, index: int, time: float, until: float) -> int:
        """How many times to deliver the frame that is on screen from `time` to `until`."""
        if self.indices is not None:
            return 1 if index in self._wanted else 0
        if self.fps is None:
            return 1 if self.start <= time + _SLACK and not self.is_over(index, time) else 0
        first, last = (max(min(moment - _SLACK, self.end - _SLACK) - self.start, 0) for moment in (time, until))
        return math.ceil(last * self.fps) - math.ceil(first * self.fps)

    def is_over(self, index: int, time: float) -> bool:
        return time + _SLACK >= self.end if self.indices is None else index > self._last_index

    def needed(self, first_index: int, times: list[float], until: float) -> int:
        """How many of a run of frames must be decoded to reach the last one that is wanted."""
        for position in reversed(range(len(times))):
            if self.count(first_index + position, times[position], until):
                return position + 1
            until = times[position]
        return 0


def _check_indices(indices: Iterable[int]) -> list[int]:
    try:
        numbers = list(map(operator.index, indices))
    except TypeError:
        raise InvalidTypeError(f"indices is {quote(indices)}; expected whole numbers") from None
    if min(numbers, default=0) < 0:
        raise InvalidValueError(
            f"index {quote(min(numbers))} is negative; frames count from 0, and their number is not known in advance"
        )
    return numbers
