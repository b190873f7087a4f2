"""Checks the indices, times and sizes that a reader is asked for."""

import math
import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import SupportsFloat, SupportsIndex

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.plan.values import as_int, freeze

type Frames = SupportsIndex | slice | Iterable[SupportsIndex]
type Times = SupportsFloat | Iterable[SupportsFloat]


def as_batch_size(size: int) -> int:
    if as_int("batch", size) < 1:
        raise InvalidValueError(f"batch is {quote(size)}; expected 1 or more")
    return int(size)


def as_index(value: object) -> int:
    index = freeze(value)
    if isinstance(index, bool):
        advice = "for a mask, give np.flatnonzero(mask)"
    elif isinstance(index, tuple):
        advice = "give a flat list, and reshape the batch's data"
    elif isinstance(index, SupportsIndex):
        return operator.index(index)
    else:
        advice = "use at for a time"
    raise InvalidTypeError(f"a frame's index is {quote(value)}; expected a whole number; {advice}")


def as_indices(frames: object) -> list[int]:
    return [as_index(each) for each in _as_list(frames)]


def as_number(value: object) -> float | None:
    """Any library's scalar as a float. None if it is no number, or is not finite."""
    number = freeze(value)
    with suppress(OverflowError):
        if isinstance(number, SupportsFloat) and math.isfinite(number):
            return float(number)
    return None


def as_times(times: object) -> list[float]:
    return [_as_time(each) for each in _as_list(times)]


def _as_time(value: object) -> float:
    seconds = as_number(value)
    if seconds is None:
        raise InvalidValueError(f"a time is {quote(value)}; expected seconds, as a number")
    return seconds


def _as_list(values: object) -> list[object]:
    """Arrays of any library, and single values, are lists too."""
    given = values.tolist() if hasattr(values, "tolist") else values
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
