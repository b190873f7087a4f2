"""Pixel formats: where each component of a picture is stored, under FFmpeg's names."""

import difflib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, SupportsIndex

import numpy as np

from cudascale.core.errors import InvalidValueError, one_line, quote
from cudascale.core.integers import ceil_div

SAMPLE_BYTES = {"uint8": 1, "uint16": 2, "float16": 2, "bfloat16": 2, "float32": 4}


class Component(NamedTuple):
    """One kind of sample, found at `planes[plane][:, first::every, channel]`."""

    plane: int
    channel: int = 0
    subsampled: bool = False
    first: int = 0
    every: int = 1


@dataclass(frozen=True, eq=False)
class PixelFormat:
    """How a picture is stored. Each format exists once, so they compare by identity."""

    name: str
    family: str  # "gray", "yuv", "rgb", or "array" for channels with no meaning
    components: tuple[Component, ...]  # Y, U, V or R, G, B; then alpha or padding
    depth: int = 8  # significant bits of a sample
    sample: str = "uint8"
    shift: int = 0  # unused bits below the significant ones
    subsampling: tuple[int, int] = (1, 1)
    has_alpha: bool = False
    is_array: bool = False

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """A named format is pickled as its name, so that it comes back as the same object."""
        if FORMATS.get(self.name) is self:
            return lookup, (self.name,)
        return super().__reduce_ex__(protocol)

    @property
    def av_name(self) -> str:
        return f"{self.name}le" if self.depth > 8 else self.name

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.sample)

    @property
    def is_float(self) -> bool:
        return "float" in self.sample

    @property
    def peak(self) -> int:
        """The value of full scale, before any shift."""
        return 1 if self.is_float else 2**self.depth - 1

    @property
    def storage_max(self) -> int:
        """Full scale as stored. For integers it is also the mask of the bits that count."""
        return self.peak << self.shift

    @cached_property
    def plane_axes(self) -> tuple[str, ...]:
        """The axes of each plane: "hw", or "hwc" where channels are interleaved."""
        return tuple("hwc"[: len(shape)] for shape in self.plane_shapes(4, 4))

    def factors(self, component: int) -> tuple[int, int]:
        """How many pixels across and down share one sample of a component."""
        return self.subsampling if self.components[component].subsampled else (1, 1)

    def component_size(self, component: int, width: int, height: int) -> tuple[int, int]:
        across, down = self.factors(component)
        return ceil_div(width, across), ceil_div(height, down)

    def plane_shapes(self, width: int, height: int) -> tuple[tuple[int, ...], ...]:
        """The shape of each plane: (H, W), or (H, W, C) where channels are interleaved."""
        shapes: dict[int, tuple[int, int, int]] = {}
        for index, component in enumerate(self.components):
            if width % component.every:
                raise InvalidValueError(f"{self.name} stores pixels in pairs, so the width must be even, not {width}")
            columns, rows = self.component_size(index, width, height)
            channels = max(component.channel + 1, shapes.get(component.plane, (0, 0, 0))[2])
            shapes[component.plane] = rows, columns * component.every, channels
        return tuple(shape if shape[2] > 1 else shape[:2] for _, shape in sorted(shapes.items()))


def _deep(base: PixelFormat, name: str, depth: int, *, msb: bool = False) -> PixelFormat:
    return replace(base, name=name, depth=depth, sample="uint16", shift=16 - depth if msb else 0)


def _depths(base: PixelFormat, *, msb: bool = False) -> Iterator[PixelFormat]:
    yield base
    yield from (_deep(base, f"{base.name}{depth}", depth) for depth in (10, 12, 16))
    if msb:
        yield from (_deep(base, f"{base.name}{depth}msb", depth, msb=True) for depth in (10, 12))


def _yuv(name: str, subsampling: tuple[int, int], *components: Component) -> PixelFormat:
    return PixelFormat(name, "yuv", components, subsampling=subsampling, has_alpha=len(components) == 4)


def _packed_rgb(name: str, order: str) -> PixelFormat:
    components = tuple(Component(0, order.index(letter)) for letter in "rgba0" if letter in order)
    return PixelFormat(name, "rgb", components, has_alpha="a" in order)


def _all_formats() -> Iterator[PixelFormat]:
    luma, alpha = Component(0), Component(3)
    planar = luma, Component(1, 0, True), Component(2, 0, True)
    first, second = Component(1, 0, True), Component(1, 1, True)
    yield from _depths(PixelFormat("gray", "gray", (luma,)))
    for digits, factors, two_plane, prefix in (
        ("420", (2, 2), "nv12", "p0"),
        ("422", (2, 1), "nv16", "p2"),
        ("444", (1, 1), "nv24", "p4"),
    ):
        yield from _depths(_yuv(f"yuv{digits}p", factors, *planar), msb=digits == "444")
        yield from _depths(_yuv(f"yuva{digits}p", factors, *planar, alpha))
        yield (base := _yuv(two_plane, factors, luma, first, second))
        yield from (_deep(base, f"{prefix}{depth}", depth, msb=True) for depth in (10, 12, 16))
    for digits, factors in ("411", (4, 1)), ("410", (4, 4)), ("440", (1, 2)):
        yield _yuv(f"yuv{digits}p", factors, *planar)
    yield _yuv("nv21", (2, 2), luma, second, first)
    for name, y in ("yuyv422", 0), ("uyvy422", 1):
        yield _yuv(name, (2, 1), Component(0, y), Component(0, 1 - y, True, 0, 2), Component(0, 1 - y, True, 1, 2))
    yield from (_packed_rgb(f"{order}24", order) for order in ("rgb", "bgr"))
    yield from (_packed_rgb(order, order) for order in ("rgba", "bgra", "argb", "abgr", "rgb0", "bgr0"))
    yield from (_deep(_packed_rgb(order, order), f"{order}{16 * len(order)}", 16) for order in ("rgb", "rgba"))
    gbr = Component(2), Component(0), Component(1)
    for base in PixelFormat("gbrp", "rgb", gbr), PixelFormat("gbrap", "rgb", (*gbr, alpha), has_alpha=True):
        yield from _depths(base, msb=not base.has_alpha)
        yield from (replace(base, name=f"{base.name}f{bits}", depth=bits, sample=f"float{bits}") for bits in (16, 32))


FORMATS = {pixel_format.name: pixel_format for pixel_format in _all_formats()}
_SPELLINGS = FORMATS | {pixel_format.av_name: pixel_format for pixel_format in FORMATS.values()}
_SPELLINGS |= {f"yuvj{digits}p": FORMATS[f"yuv{digits}p"] for digits in ("411", "420", "422", "440", "444")}
_SPELLINGS["gray8"] = FORMATS["gray"]


def is_known(name: str) -> bool:
    return name in _SPELLINGS


def lookup(name: str) -> PixelFormat:
    """The format that FFmpeg calls `name`, with or without `le`."""
    if isinstance(name, str) and is_known(name.lower()):
        return _SPELLINGS[name.lower()]
    near = difflib.get_close_matches(one_line(name).lower() if isinstance(name, str) else "", FORMATS) or [
        "yuv420p",
        "nv12",
        "rgb24",
    ]
    raise InvalidValueError(f"unknown pixel format {quote(name)}; use an FFmpeg name such as {', '.join(near)}")


def implies_full_range(name: str) -> bool:
    return name.lower().startswith("yuvj")


@cache
def array_format(family: str, sample: str, channels: int, interleaved: bool) -> PixelFormat:
    """The format of a plain array, whose channels lie side by side or apart in memory."""
    components = tuple(Component(0, index) if interleaved else Component(index) for index in range(channels))
    has_alpha = family == "rgb" and channels == 4
    return PixelFormat(
        f"{channels} x {sample}",
        family,
        components,
        8 * SAMPLE_BYTES[sample],
        sample,
        has_alpha=has_alpha,
        is_array=True,
    )


def row_bytes(shape: tuple[int, ...], sample: str) -> int:
    return math.prod(shape[1:]) * SAMPLE_BYTES[sample]


def plane_strides(shape: tuple[int, ...], pitch: int, sample: str) -> tuple[int, ...]:
    """The byte strides of a plane whose rows are dense and `pitch` apart."""
    size = SAMPLE_BYTES[sample]
    return (pitch, size) if len(shape) == 2 else (pitch, shape[2] * size, size)
