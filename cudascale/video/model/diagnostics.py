"""What turns up during the work, for the report."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


class Notes:
    """Sentences for a report, each once, in the order of their first mention. Any thread may add to them."""

    def __init__(self, notes: Iterable[str] = ()) -> None:
        self._notes = dict.fromkeys(notes)

    def add(self, note: str) -> None:
        self._notes[note] = None

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._notes))


@dataclass
class Diagnostics:
    """What the segments of one input came across. Their threads only add to it."""

    decoders: set[str] = field(default_factory=set)
    notes: Notes = field(default_factory=Notes)
    broken_frames: dict[tuple[int, int], float] = field(default_factory=dict)
    """The time in seconds of each damaged or missing frame, by stream and timestamp."""

    def damage(self, before: float = math.inf) -> list[str]:
        times = sorted(time for time in list(self.broken_frames.values()) if time < before)
        if not times:
            return []
        if len(times) == 1:
            return [f"the picture is broken or missing near {times[0]:.2f} s"]
        return [f"the picture is broken or missing in {len(times)} places from {times[0]:.2f} s to {times[-1]:.2f} s"]
