"""`fill_border`: overwrites the rim of an array in place."""

import numpy as np

from cudascale.core.errors import InvalidValueError, quote
from cudascale.memory import arrays
from cudascale.memory.operands import Axes
from cudascale.plan.keywords import LayoutName, Numbers
from cudascale.plan.options import parse_option
from cudascale.plan.values import Rgb, as_int, as_one_each, parse_background


def fill_border[Image](
    array: Image, border: Numbers, value: Numbers | str = 0, *, layout: LayoutName | None = None
) -> Image:
    """Fills the outer `border` of `array`, one number or (top, right, bottom, left), and returns the array.

    `value` is a number, one for each channel, a colour such as "#3060c0", or "replicate" to repeat the pixels just
    inside the border.
    """
    adopted = arrays.adopt(array, writable=True)
    meta = arrays.meta_of(adopted)
    axes = Axes.of(meta, parse_option("layout", layout))
    top, right, bottom, left = (as_int("border", side) for side in as_one_each("border", border, 4))
    width, height = axes.w.length, axes.h.length
    fill = _parse_fill(value, axes.c.length, meta.sample)
    inside = min(height - top - bottom, width - left - right)
    if min(top, right, bottom, left) < 0 or inside < 0 or (inside == 0 and fill is None):
        raise InvalidValueError(f"border {quote(border)} is negative or too wide for a picture of {width}x{height}")
    if not meta.writable:
        raise InvalidValueError("the array is read-only; pass memory that can be written")

    arrays.begin_write(adopted)
    with arrays.working_on(meta.library, meta.device):
        missing = "".join(name for name in "nc" if name not in axes.names)
        pixels = meta.library.native(adopted)[(..., *[None] * len(missing))]
        rows = pixels.transpose([(axes.names + missing).index(name) for name in "hwnc"])
        _fill_ends(rows, top, height - bottom, fill)
        _fill_ends(rows.swapaxes(0, 1), left, width - right, fill)
    return array


def _parse_fill(value: object, channels: int, sample: str) -> tuple[float, ...] | None:
    """One level, or one for each channel; None to replicate."""
    fill = parse_background(value, "value")
    if fill == "replicate":
        return None
    is_integer = "int" in sample
    peak = np.iinfo(sample).max if is_integer else 1
    if isinstance(fill, Rgb):
        fill = fill.levels(channels, peak)
    if len(fill) not in (1, channels):
        raise InvalidValueError(f"value has {len(fill)} numbers for {channels} channel(s); give one, or one each")
    if not is_integer:
        return fill
    if not 0 <= min(fill) <= max(fill) <= peak:
        raise InvalidValueError(f"value {quote(value)} does not fit {sample}")
    return tuple(map(round, fill))


def _fill_ends(lines: arrays.Array, first: int, end: int, fill: tuple[float, ...] | None) -> None:
    """Overwrites the rows or columns before `first` and from `end` on."""
    for rim, edge in (lines[:first], first), (lines[end:], end - 1):
        if fill is None:
            rim[...] = lines[edge]
        elif len(fill) == 1:
            rim[...] = fill[0]
        else:
            for channel, level in enumerate(fill):
                rim[..., channel] = level
