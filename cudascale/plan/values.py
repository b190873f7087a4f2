"""Reads the values that callers give for options: numbers, flags, crops and colours."""

import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.core.geometry import MAX_OVERHANG, MIN_CROP, Crop

_COLOR_NAMES = {"black": "#000000", "gray": "#808080", "grey": "#808080", "white": "#ffffff"}


@dataclass(frozen=True)
class Rgb:
    """An opaque colour that was written as text. It is in 8-bit codes, whatever the depth of the picture."""

    red: int
    green: int
    blue: int

    def levels(self, channels: int, peak: float) -> tuple[float, ...]:
        """The colour for pixels whose full scale is `peak`: one number for each channel, or one for all of them."""
        red, green, blue = (code * peak / 255 for code in (self.red, self.green, self.blue))
        if channels == 4:
            return red, green, blue, peak
        if red == green == blue:
            return (red,)
        if channels != 3:
            raise InvalidValueError(
                f"the colour {self.red},{self.green},{self.blue} needs 3 or 4 channels, not {channels}; "
                "give a gray, or a number for each channel"
            )
        return red, green, blue


Background = tuple[float, ...] | Rgb | Literal["replicate"]


def freeze(value: object) -> Any:
    """Lists and arrays as nested tuples of Python numbers: a value that cannot change, and that can be a key."""
    if type(value) in (int, float, str):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(freeze, value))
    return freeze(value.tolist()) if hasattr(value, "tolist") and not isinstance(value, type) else value


def _flatten(value: object) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(map(_flatten, value))) if isinstance(value, tuple) else (value,)


def as_int(name: str, value: object) -> int:
    number = freeze(value)
    if type(number) is bool or not (isinstance(number, int | float) and number % 1 == 0):
        raise InvalidTypeError(f"{name} must be a whole number, not {quote(value)}")
    return int(number)


def as_floats(name: str, value: object, counts: tuple[int, ...] | None) -> tuple[float, ...]:
    """A number or a sequence of them, as finite floats. `counts` says how many are allowed; None allows any."""
    try:
        result = tuple(map(float, _flatten(freeze(value))))
    except (TypeError, ValueError, OverflowError):
        raise InvalidTypeError(f"{name} must be made of numbers, not {quote(value)}") from None
    if not result or (counts and len(result) not in counts):
        wanted = " or ".join(map(str, counts)) if counts else "some"
        raise InvalidValueError(f"{name} needs {wanted} numbers, not {quote(value)}")
    if not all(map(math.isfinite, result)):
        raise InvalidValueError(f"{name} must be finite, not {quote(value)}")
    return result


def as_one_each(name: str, value: object, count: int) -> tuple[float, ...]:
    """`count` numbers, from that many or from one that serves for all."""
    given = as_floats(name, value, (1, count))
    return given if len(given) == count else given * count


def as_bool(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InvalidTypeError(f"{name} must be True or False, not {quote(value)}")
    return bool(value)


def as_rows(tuples: Sequence[Sequence[float]], length: int, code: str) -> np.ndarray:
    """Tuples of numbers as an array of the type `code`, several times as quickly as `np.array` makes it."""
    packed = struct.pack(f"{len(tuples) * length}{code}", *chain.from_iterable(tuples))
    return np.frombuffer(packed, code).reshape(-1, length)


def parse_crop(crop: object) -> Crop:
    left, top, width, height = as_floats("crop", crop, (4,))
    width += min(left, 0)
    height += min(top, 0)
    if min(left, top) < -MAX_OVERHANG or min(width, height) < MIN_CROP:
        raise InvalidValueError(
            f"crop {quote(crop)} is empty or starts outside the picture; it is (left, top, width, height)"
        )
    return max(left, 0), max(top, 0), width, height


def is_list_of_crops(crop: object) -> bool:
    if isinstance(crop, list | tuple):
        return any(each is None or isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in crop)
    return getattr(crop, "ndim", 0) == 2


def parse_crops(crops: Any) -> np.ndarray:
    """A row for each crop of a list; NaN where there is none."""
    crops = crops.tolist() if hasattr(crops, "tolist") else crops
    with suppress(TypeError, struct.error):  # Checking hundreds one by one would take longer than scaling them.
        rows = as_rows(crops, 4, "d")
        if {*map(len, crops)} == {4} and np.isfinite(rows).all() and (rows >= (0, 0, MIN_CROP, MIN_CROP)).all():
            return rows
    return np.array([(np.nan,) * 4 if crop is None else parse_crop(crop) for crop in crops]).reshape(-1, 4)


def parse_background(value: object, name: str = "background") -> Background:
    """Numbers in the picture's own units, a colour written as text, or "replicate". Takes its own results too."""
    if isinstance(value, Rgb):
        return value
    if not isinstance(value, str):
        return as_floats(name, value, None)
    text = value.strip().lower()
    if text == "replicate":
        return "replicate"
    if match := re.fullmatch("(?:#|0x)?([0-9a-f]{6})", _COLOR_NAMES.get(text, text)):
        return Rgb(*bytes.fromhex(match[1]))
    if re.fullmatch(r"[0-9]{1,3}((\s*,\s*[0-9]{1,3}){2})?", text):
        codes = [int(code) for code in text.split(",")]
        if max(codes) <= 255:
            return Rgb(*codes) if len(codes) == 3 else Rgb(codes[0], codes[0], codes[0])
    raise InvalidValueError(
        f"{name} {quote(value)} is not a colour; write 0 to 255, R,G,B, '#rrggbb', black, gray, white or replicate"
    )
