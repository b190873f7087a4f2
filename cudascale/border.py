"""`fill_border`: overwrites the rim of an array in place."""

from typing import Any

import numpy as np

from cudascale import arrays
from cudascale.errors import InvalidValueError, choose
from cudascale.operands import Axes
from cudascale.options import LAYOUTS, Rgb, numbers, parse_background, whole


def fill_border(array: Any, border: Any, value: Any = 0, *, layout: str | None = None) -> Any:
    """Fills the outer `border` of `array`, one number or (top, right, bottom, left), and returns the array.

    `value` is a number, one for each channel, a colour such as "#3060c0", or "replicate" to repeat the pixels just
    inside the border.
    """
    adopted = arrays.adopt(array, writable=True)
    meta = arrays.meta_of(adopted)
    axes = Axes.of(meta, None if layout is None else choose("layout", layout, LAYOUTS))
    top, right, bottom, left = (whole("border", side) for side in (numbers("border", border, (1, 4)) * 4)[:4])
    height, width, channels = axes.h[0], axes.w[0], axes.c[0]
    given = parse_background(value, "value")
    if isinstance(given, Rgb):
        given = given.levels(channels, np.iinfo(meta.sample).max if "int" in meta.sample else 1)
    fill = None if given == "replicate" else given
    inside = min(height - top - bottom, width - left - right)
    if min(top, right, bottom, left) < 0 or inside < 0 or (inside == 0 and fill is None):
        raise InvalidValueError(f"border {border} is negative or too wide for a picture of {width}x{height}")
    if fill and len(fill) not in (1, channels):
        raise InvalidValueError(f"value has {len(fill)} numbers for {channels} channel(s); give one, or one each")
    if fill and "int" in meta.sample:
        if not 0 <= min(fill) <= max(fill) <= np.iinfo(meta.sample).max:
            raise InvalidValueError(f"value {value} does not fit {meta.sample}")
        fill = tuple(map(round, fill))
    if not meta.writable:
        raise InvalidValueError("the array is read-only; pass memory that can be written")

    arrays.begin_write(adopted)
    with arrays.working_on(meta.kind, meta.device):
        names = axes.names + "".join(name for name in "nc" if name not in axes.names)
        pixels = meta.kind.native(adopted)[(..., *[None] * (4 - len(axes.names)))]
        rows = pixels.transpose([names.index(name) for name in "hwnc"])
        for lines, first, last in (rows, top, height - bottom), (rows.swapaxes(0, 1), left, width - right):
            for rim, edge in (lines[:first], first), (lines[last:], last - 1):
                if fill is None:
                    rim[...] = lines[edge]
                else:
                    for channel, level in enumerate(fill):
                        rim[..., channel if len(fill) > 1 else slice(None)] = level
    return array
