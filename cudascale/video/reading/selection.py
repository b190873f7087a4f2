"""Which frames of a stretch of time are delivered."""

import math
from dataclasses import dataclass
from typing import Self, SupportsFloat

from cudascale.core.errors import InvalidValueError, quote
from cudascale.video.reading.arguments import as_number

# Containers round times to the millisecond, so a frame this little after a moment counts as being on time for it.
SLACK = 0.00051
_MOST_FPS = 1000


@dataclass(frozen=True)
class Selection:
    """Every frame that begins from `start` up to `end`, or the one on screen `fps` times a second."""

    start: float = 0
    end: float = math.inf
    fps: float | None = None

    @classmethod
    def parse(cls, start: SupportsFloat | None, end: SupportsFloat | None, fps: SupportsFloat | None) -> Self:
        for name, value in ("start", start), ("end", end), ("fps", fps):
            number = as_number(value)
            if value is not None and (number is None or number < 0):
                raise InvalidValueError(f"{name} is {quote(value)}; expected a number, zero or more")
        parsed = cls(float(start or 0), math.inf if end is None else float(end), None if fps is None else float(fps))
        if parsed.end <= parsed.start:
            raise InvalidValueError(f"end is {quote(end)}, which is not after start, {parsed.start:g}")
        if parsed.fps is not None and not 0 < parsed.fps <= _MOST_FPS:
            raise InvalidValueError(f"fps is {quote(fps)}; expected a number above 0 and up to {_MOST_FPS}")
        return parsed

    def repeats(self, time: float, until: float) -> int:
        """How many times to deliver the frame that is on screen from `time` to `until`."""
        if self.fps is None:
            return int(self.start <= time + SLACK and not self.is_over(time))
        return self._moments_before(until, self.fps) - self._moments_before(time, self.fps)

    def is_over(self, time: float) -> bool:
        return time + SLACK >= self.end

    def _moments_before(self, time: float, fps: float) -> int:
        return math.ceil(max(min(time, self.end) - SLACK - self.start, 0) * fps)
