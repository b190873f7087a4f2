"""The options of `scale` and `to_tensor`, checked one by one before any picture is seen."""

import inspect
import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from cudascale import devices, formats
from cudascale.errors import InvalidTypeError, InvalidValueError, choose
from cudascale.filters import EDGES, FILTERS, Filter
from cudascale.formats import PixelFormat
from cudascale.geometry import FITS, FLIPS, MAX_OVERHANG, MAX_SIDE, MIN_CROP, ROTATIONS, Crop, Framing, check_size
from cudascale.tags import Color, Tag

LAYOUTS = ("hw", "hwc", "nhwc", "chw", "nchw", "nhw")
TENSOR_TYPES = ("float32", "float16", "bfloat16", "uint8")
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


class TensorOptions(NamedTuple):
    """What `to_tensor` makes. `mean` and `std` are in the order of its channels."""

    sample: str
    order: str
    channels: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Conversion(NamedTuple):
    """The options that decide the value of a pixel, as opposed to its position."""

    format: PixelFormat | None = None
    color: Color = Color()
    background: tuple[float, ...] | Rgb | None = (0.0,)  # None replicates the edge
    linear: bool = False
    dither: bool = True
    tensor: TensorOptions | None = None


class Options(NamedTuple):
    framing: Framing
    crop: Crop | None
    filter: Filter
    edge: str
    conversion: Conversion
    layout: str | None
    device: str


def parse_options(
    *,
    width: int | None = None,
    height: int | None = None,
    filter: str | Filter = "bicubic",
    fit: str = "stretch",
    crop: Any = None,
    background: Any = 0,
    edge: str = "replicate",
    rotate: int = 0,
    flip: str | None = None,
    sample_aspect: Any = 1,
    layout: str | None = None,
    format: str | None = None,
    matrix: Tag = None,
    range: Tag = None,
    chroma_location: Tag = None,
    transfer: Tag = None,
    primaries: Tag = None,
    linear: bool = False,
    dither: bool = True,
    device: str = "auto",
    **unknown: object,
) -> Options:
    for name in unknown:
        known = list(inspect.signature(parse_options).parameters)[:-1]
        near = ["width", "height"] if name in ("size", "shape", "dsize") else get_close_matches(name, known)
        raise InvalidTypeError(f"unknown option {name!r}; try {', '.join(near or known)}")
    width, height = (
        None if side is None else whole(name, side) for name, side in (("width", width), ("height", height))
    )
    if width is not None or height is not None:
        check_size(1 if width is None else width, 1 if height is None else height)
    if (angle := whole("rotate", rotate) % 360) not in ROTATIONS:
        raise InvalidValueError(f"rotate must be 0, 90, 180 or 270 degrees clockwise, not {rotate!r}")
    (aspect,) = numbers("sample_aspect", sample_aspect, (1,))
    if not 1 / MAX_SIDE <= aspect <= MAX_SIDE:
        raise InvalidValueError(f"sample_aspect must be a pixel's width over its height, not {sample_aspect!r}")
    pixel_format = None if format is None else formats.lookup(format)
    if format and formats.implies_full_range(format):
        range = range or "full"
    color = Color().tagged(
        matrix=matrix, range=range, chroma_location=chroma_location, transfer=transfer, primaries=primaries
    )
    flip = None if flip is None else choose("flip", flip, FLIPS)
    fill = parse_background(background)
    return Options(
        Framing(width, height, choose("fit", fit, FITS), angle, flip, aspect),
        None if crop is None else parse_crop(crop),
        filter if isinstance(filter, Filter) else FILTERS[choose("filter", filter, FILTERS)],
        choose("edge", edge, EDGES),
        Conversion(
            pixel_format, color, None if fill == "replicate" else fill, _flag("linear", linear), _flag("dither", dither)
        ),
        None if layout is None else choose("layout", layout, LAYOUTS),
        devices.parse(device),
    )


def parse_tensor_options(
    *,
    dtype: Any = "float32",
    order: str = "chw",
    channels: str = "rgb",
    mean: Any = None,
    std: Any = None,
    **options: Any,
) -> Options:
    # NumPy's scalar types have a name; its dtypes and torch's print theirs.
    sample = choose("dtype", getattr(dtype, "__name__", str(dtype)).removeprefix("torch."), TENSOR_TYPES)
    mean = (numbers("mean", 0 if mean is None else mean, (1, 3)) * 3)[:3]
    std = (numbers("std", 1 if std is None else std, (1, 3)) * 3)[:3]
    if 0 in std:
        raise InvalidValueError(f"std is a divisor, so {std} may not hold a zero")
    if sample == "uint8" and (mean, std) != ((0, 0, 0), (1, 1, 1)):
        raise InvalidValueError("uint8 cannot hold normalised values; leave out mean and std, or use a float dtype")
    parsed = parse_options(**options)
    if parsed.conversion.format:
        raise InvalidValueError("a tensor is always RGB, so it takes no format; use dtype, order and channels")
    tensor = TensorOptions(
        sample, choose("order", order, ("chw", "hwc")), choose("channels", channels, ("rgb", "bgr")), mean, std
    )
    return parsed._replace(conversion=parsed.conversion._replace(tensor=tensor))


def parse_crop(crop: Any) -> Crop:
    left, top, width, height = numbers("crop", crop, (4,))
    width += min(left, 0)
    height += min(top, 0)
    if min(left, top) < -MAX_OVERHANG or min(width, height) < MIN_CROP:
        raise InvalidValueError(f"crop {crop} is empty or starts outside the picture; it is (left, top, width, height)")
    return max(left, 0), max(top, 0), width, height


def as_rows(tuples: Sequence[Sequence[float]], length: int, code: str) -> np.ndarray:
    """Tuples of numbers as an array of the type `code`, several times as quickly as `np.array` makes it."""
    packed = struct.pack(f"{len(tuples) * length}{code}", *chain.from_iterable(tuples))
    return np.frombuffer(packed, code).reshape(-1, length)


def parse_crops(crops: Any) -> np.ndarray:
    """A row for each crop of a list; NaN where there is none."""
    crops = crops.tolist() if hasattr(crops, "tolist") else crops
    with suppress(TypeError, struct.error):  # Checking hundreds one by one would outlast scaling them.
        rows = as_rows(crops, 4, "d")
        if {*map(len, crops)} == {4} and np.isfinite(rows).all() and (rows >= (0, 0, MIN_CROP, MIN_CROP)).all():
            return rows
    return np.array([(np.nan,) * 4 if crop is None else parse_crop(crop) for crop in crops]).reshape(-1, 4)


def parse_background(value: object, name: str = "background") -> tuple[float, ...] | Rgb | Literal["replicate"]:
    """Numbers in the picture's own units, a colour written as text, or "replicate". Takes its own results too."""
    if isinstance(value, Rgb):
        return value
    if not isinstance(value, str):
        return numbers(name, value, None)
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
        f"{name} {value!r} is not a colour; write 0 to 255, R,G,B, '#rrggbb', black, gray, white or replicate"
    )


def plain(value: Any) -> Any:
    """Lists and arrays as nested tuples of Python numbers: a value that cannot change, and that can be a key."""
    if type(value) in (int, float, str):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return plain(value.tolist()) if hasattr(value, "tolist") and not isinstance(value, type) else value


def _flat(value: Any) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(map(_flat, value))) if isinstance(value, tuple) else (value,)


def whole(name: str, value: Any) -> int:
    number = plain(value)
    if type(number) is bool or not (isinstance(number, int | float) and number % 1 == 0):
        raise InvalidTypeError(f"{name} must be a whole number, not {value!r}")
    return int(number)


def numbers(name: str, value: Any, counts: tuple[int, ...] | None) -> tuple[float, ...]:
    """A number or a sequence of them, as finite floats."""
    try:
        result = tuple(map(float, _flat(plain(value))))
    except (TypeError, ValueError, OverflowError):
        raise InvalidTypeError(f"{name} must be made of numbers, not {value!r}") from None
    if not result or (counts and len(result) not in counts):
        raise InvalidValueError(f"{name} needs {' or '.join(map(str, counts or ('some',)))} numbers, not {value!r}")
    if not all(map(math.isfinite, result)):
        raise InvalidValueError(f"{name} must be finite, not {value!r}")
    return result


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InvalidTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
