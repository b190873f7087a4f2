"""Reads what a caller hands to a writer, arrays and frames of any kind, as single `Frame`s. No pixels are copied."""

from collections.abc import Iterator
from typing import NamedTuple

import av

from cudascale.core import formats
from cudascale.core.errors import InvalidValueError
from cudascale.core.formats import PixelFormat
from cudascale.core.tags import Color
from cudascale.memory import arrays
from cudascale.memory.arrays import TORCH, Array
from cudascale.memory.frame import Frame
from cudascale.memory.operands import Axes

# The names of formats, by the number of channels and then the sample type. Floats are always taken plane by plane.
_PACKED = {3: {"uint8": "rgb24", "uint16": "rgb48"}, 4: {"uint8": "rgba", "uint16": "rgba64"}}
_PLANAR = {
    1: {"uint8": "gray", "uint16": "gray16", "float16": "gbrpf16", "float32": "gbrpf32"},
    3: {"uint8": "gbrp", "uint16": "gbrp16", "float16": "gbrpf16", "float32": "gbrpf32"},
    4: {"uint8": "gbrap", "uint16": "gbrap16", "float16": "gbrapf16", "float32": "gbrapf32"},
}
# For each number of planes, the channel that each holds. No gray format has floats, so their one channel is all three.
_PLANE_CHANNELS = {1: (0,), 3: (1, 2, 0), 4: (1, 2, 0, 3)}


class Picture(NamedTuple):
    """One picture that is to be written."""

    frame: Frame
    format: PixelFormat
    """The one to plan for. Floats say nothing of their precision, and count as 8 bits, which play anywhere."""

    @property
    def shape(self) -> str:
        """What all pictures of one video have in common, in words."""
        channels = "gray" if self.format.family == "gray" else "colour"
        return f"{self.frame.width}x{self.frame.height} {channels}{' with alpha' if self.format.has_alpha else ''}"


def pictures_in(data: object, layout: str | None, array_color: Color) -> Iterator[Picture]:
    """`layout` names the axes of arrays, and `array_color` has their transfer curve and primaries."""
    if isinstance(data, list | tuple):
        for item in data:
            yield from pictures_in(item, layout, array_color)
        return
    if isinstance(data, av.VideoFrame):
        data = Frame.from_av(data)
    whole = Picture(data, data.pixel_format) if isinstance(data, Frame) else _from_array(data, layout, array_color)
    if whole.frame.batch is None:
        yield whole
    else:
        yield from (Picture(whole.frame[index], whole.format) for index in range(whole.frame.batch))


def _from_array(data: object, layout: str | None, color: Color) -> Picture:
    array = arrays.adopt(data)
    meta = arrays.meta_of(array)
    if meta.sample in ("float64", "bfloat16"):
        array = array.detach().float() if meta.library is TORCH else array.astype("float32")
        meta = arrays.meta_of(array)
    axes = Axes.of(meta, layout)
    channels = axes.c.length
    if channels not in _PLANAR:
        raise InvalidValueError(
            f"read as {axes.names}, shape {meta.shape} has {channels} channels; "
            "a video takes 1 (gray), 3 (RGB) or 4 (RGBA)"
        )
    if axes.names.endswith("c") and (packed := _PACKED.get(channels, {}).get(meta.sample)):
        pixel_format, planes = formats.lookup(packed), [array]
    else:
        pixel_format = formats.lookup(_PLANAR[channels][meta.sample])
        wanted = _PLANE_CHANNELS[len(pixel_format.components)]
        planes = [_channel(array, axes.names, min(channel, channels - 1)) for channel in wanted]
    planned = formats.lookup(_PLANAR[channels]["uint8"]) if pixel_format.is_float else pixel_format
    frame = Frame.wrap([arrays.adopt(plane) for plane in planes], pixel_format, color, borrowed=array is not data)
    return Picture(frame, planned)


def _channel(array: Array, names: str, channel: int) -> Array:
    return array[tuple(channel if name == "c" else slice(None) for name in names)]
