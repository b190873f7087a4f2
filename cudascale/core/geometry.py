"""Sizes, crops, fitting and orientation: which part of the source lands where in the result."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from cudascale.core.errors import InvalidValueError, quote
from cudascale.core.filters import Axis, Filter
from cudascale.core.integers import ceil_div

MAX_SIDE = 32768
MAX_PIXELS = 2**28

FITS = ("stretch", "inside", "pad", "crop")
FLIPS = ("horizontal", "vertical")
# Clockwise degrees: whether the result's x and y axes run against the source axis that each follows.
ROTATIONS = {0: (False, False), 90: (True, False), 180: (True, True), 270: (False, True)}

# A crop computed in floating point may overshoot a pixel boundary by this much without touching the next pixel.
SLACK = 1e-7
# A box that was clamped to the picture in float32 can still overhang it by rounding, which is 0.002 pixel a step on
# the longest side. Up to this many pixels are trimmed off rather than refused.
MAX_OVERHANG = 0.01
MIN_CROP = 1e-3  # pixels
# Two shapes that differ by fewer pixels than this are one shape, rounded. Everyone writes 16:9 as 854x480.
ROUNDING_PIXELS = 2

Crop = tuple[float, float, float, float]


# The next three functions take numbers, or NumPy arrays of them, so that a long list is held to the same rules at once.


def is_within_limits(width: Any, height: Any) -> Any:
    return (width >= 1) & (height >= 1) & (width <= MAX_SIDE) & (height <= MAX_SIDE) & (width * height <= MAX_PIXELS)


def is_crop_inside(left: Any, top: Any, crop_width: Any, crop_height: Any, width: Any, height: Any) -> Any:
    """Whether a crop starts inside the picture, and overhangs it by no more than rounding explains."""
    starts_inside = (width - left >= MIN_CROP - SLACK) & (height - top >= MIN_CROP - SLACK)
    return starts_inside & (left + crop_width - width <= MAX_OVERHANG) & (top + crop_height - height <= MAX_OVERHANG)


def first_sample(start: Any, factor: int = 1) -> Any:
    """The first sample that a crop from `start` touches, where each covers `factor` pixels. It is a whole float."""
    return (start + SLACK) // factor


def check_size(width: int, height: int) -> None:
    if is_within_limits(width, height):
        return
    size = f"{quote(int(width))}x{quote(int(height))}"
    if width < 1 or height < 1:
        raise InvalidValueError(f"a picture of {size} is empty; both sides must be at least 1")
    raise InvalidValueError(f"{size} is too large; the limit is {MAX_SIDE:,} a side and {MAX_PIXELS:,} pixels a frame")


class SampleGrid(NamedTuple):
    """Where a component's samples sit along one axis, in pixels: sample `j` is at `factor * j + site`."""

    factor: int = 1
    site: float = 0.5


class Span(NamedTuple):
    """How one source axis maps onto the result's axis that follows it."""

    start: float  # the crop, in source pixels
    length: float
    size: int  # of the result, bars included
    offset: int  # where the picture starts in the result
    extent: int  # and how long it is
    reverse: bool = False

    @property
    def has_bars(self) -> bool:
        return self.extent < self.size

    def axis(self, source: SampleGrid, target: SampleGrid, chosen: Filter, edge: str) -> tuple[int, Axis]:
        """The first source sample that the crop touches, and the table that applies from there."""
        first = int(first_sample(self.start, source.factor))
        last = max(math.ceil((self.start + self.length - SLACK) / source.factor), first + 1)
        ratio = self.length / self.extent
        position = (self.extent - target.site if self.reverse else target.site) * ratio
        start = (self.start - first * source.factor + position - source.site) / source.factor
        sample_ratio = ratio * target.factor / source.factor * (-1 if self.reverse else 1)
        before = self.offset // target.factor
        count = ceil_div(self.extent, target.factor)
        after = ceil_div(self.size, target.factor) - before - count
        return first, Axis(chosen, edge, last - first, count, start, sample_ratio, before, after)


class Placement(NamedTuple):
    """A span for each source axis. When `transposed`, source x runs down the result."""

    x: Span
    y: Span
    transposed: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return (self.y.size, self.x.size) if self.transposed else (self.x.size, self.y.size)

    @classmethod
    def unchanged(cls, width: int, height: int) -> "Placement":
        return cls(Span(0, width, width, 0, width), Span(0, height, height, 0, height))


class Framing(NamedTuple):
    """The options that decide geometry, already checked one by one."""

    width: int | None = None
    height: int | None = None
    fit: str = "stretch"
    rotate: int = 0
    flip: str | None = None
    sample_aspect: float = 1

    def place(self, width: float, height: float, crop: Crop | None, subsampling: tuple[int, int]) -> Placement:
        """Lays a source of this size, or its crop, into the result."""
        left, top, crop_width, crop_height = _trimmed(crop, width, height) if crop else (0, 0, width, height)
        transposed = self.rotate in (90, 270)
        order = -1 if transposed else 1
        # From here on, pairs are in the order of the result's axes.
        starts, lengths = (left, top)[::order], (crop_width, crop_height)[::order]
        shown = (crop_width * self.sample_aspect, crop_height)[::order]
        box = self._box(*shown)
        zooms = box[0] / shown[0], box[1] / shown[1]
        spans = []
        for i in 0, 1:
            start, length = starts[i], lengths[i]
            size = extent = box[i]
            offset = 0
            if self.fit == "crop" and self.width and self.height and zooms[i] < zooms[1 - i] * (1 - 1e-12):
                length *= zooms[i] / zooms[1 - i]
                start += (lengths[i] - length) / 2
            elif self.fit in ("inside", "pad") and self.width and self.height:
                extent = round_side(shown[i] * min(zooms))
                if self.fit == "inside":
                    size = extent
                elif extent < size:  # Bars end on whole chroma samples, so that none mixes bar and picture.
                    extent = min(round_side(shown[i] * min(zooms), subsampling[i]), size)
                    offset = (size - extent) // 2 // subsampling[i] * subsampling[i]
            spans.append(
                Span(start, length, size, offset, extent, ROTATIONS[self.rotate][i] != (self.flip == FLIPS[i]))
            )
        check_size(spans[0].size, spans[1].size)
        x, y = spans[::order]
        return Placement(x, y, transposed)

    def _box(self, width: float, height: float) -> tuple[int, int]:
        if self.width:
            return self.width, self.height or round_side(height * self.width / width)
        if self.height:
            return round_side(width * self.height / height), self.height
        return round_side(width), round_side(height)


def _trimmed(crop: Crop, width: float, height: float) -> Crop:
    """The crop without what rounding left hanging over the right and bottom edges."""
    left, top, crop_width, crop_height = crop
    if not is_crop_inside(left, top, crop_width, crop_height, width, height):
        raise InvalidValueError(
            f"crop {quote(crop)} reaches outside the {width}x{height} picture; it is (left, top, width, height)"
        )
    return left, top, min(crop_width, width - left), min(crop_height, height - top)


def round_side(length: float | Fraction, multiple: int = 1) -> int:
    """The nearest multiple. Halves round up, as in FFmpeg, and nothing rounds to zero."""
    return max(math.floor(length / multiple + 0.5 + 1e-9), 1) * multiple
