"""What became of each output, and the errors that carry such a report."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from cudascale.core.errors import Error

type Status = Literal["done", "skipped", "damaged", "failed"]


@dataclass(frozen=True)
class Report:
    """One output. Fields that a skipped or failed output never reached are None or zero.

    A dry run reports what it would write, as "skipped" with the note "dry run".
    """

    source: str
    target: str
    status: Status
    width: int | None = None
    height: int | None = None
    format: str | None = None
    frames: int = 0
    seconds: float = 0.0
    """The time that the work took."""
    decoder: str | None = None
    device: str | None = None
    encoder: str | None = None
    notes: tuple[str, ...] = ()
    """What changed or was left out. The first note of a failed or damaged output is the cause."""

    def to_dict(self) -> dict[str, Any]:
        """The report in JSON's types."""
        return {**asdict(self), "notes": list(self.notes)}


class Progress(NamedTuple):
    """How far one input has got."""

    frames: int
    fraction: float | None
    """From 0 to 1, or None where the input's length is unknown."""


type ProgressCallback = Callable[[Progress], object]


def describe_damage(subject: str, damage: Iterable[str]) -> str:
    return f"{subject} is damaged: {'; '.join(damage)}"


class FileError(Error):
    """A file cannot be read or written. `report` is set when `scale_file` raises it."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class DamagedFileError(FileError):
    """The input is damaged or cut off. Everything that could be read has been delivered."""
