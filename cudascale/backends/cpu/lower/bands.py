"""Runs two stages a band at a time, so that the picture between them is a ring of a few rows that stays in cache."""

from collections.abc import Sequence

import numpy as np

from cudascale.backends.cpu.jit.vectors import LANES, VECTOR_BYTES
from cudascale.backends.cpu.lower import sources
from cudascale.backends.cpu.lower.surfaces import NO_RING, Fold, Surface
from cudascale.core.integers import ceil_div, round_up
from cudascale.plan.layout import Layout, Samples
from cudascale.plan.plan import Pass, PictureInfo

# A band is worth its bookkeeping only if it takes about this much of the picture between the stages.
_BAND_BYTES = 128 << 10


def share(height: int, first: int, last: int, count: int) -> tuple[int, int]:
    """The rows of bands `first` up to `last`, when `height` rows are cut into `count` bands of whole strips."""
    strips = ceil_div(height, LANES)
    return min(strips * first // count * LANES, height), min(strips * last // count * LANES, height)


class Bands:
    """The division of `passes` into bands: the rows of `between` that each reads, and the rings that hold them.

    The rings lie in scratch from `start` to `end`.
    `windows[height][i]` covers band `order[i]` for the components of that height. Neither of its ends ever moves up.
    """

    def __init__(
        self, between: PictureInfo, passes: Sequence[Pass], may_hold_nan: bool, folds: Sequence[Fold], start: int
    ) -> None:
        pixel_format = between.format
        sizes = [
            pixel_format.component_size(i, between.width, between.height) for i in range(len(pixel_format.components))
        ]
        inputs = [read for one in passes for read in one.inputs]
        strips = min(ceil_div(read.y.outputs, LANES) for read in inputs)
        self.count = min(strips, 1 + sum(4 * width * height for width, height in sizes) // _BAND_BYTES)
        self.order = range(self.count)[:: -1 if inputs[0].y.ratio < 0 else 1]
        self.surface = Surface(pixel_format, Layout(1, ()), may_hold_nan=may_hold_nan, folds=folds)
        ends: dict[int, list[np.ndarray]] = {}
        for read in inputs:
            weights, offsets = sources.down_table(read, self.surface)
            tops = [share(read.y.outputs, band, band, self.count)[0] for band in range(self.count)]
            first, last = (
                extreme.reduceat(offsets, tops)[self.order] + read.top for extreme in (np.minimum, np.maximum)
            )
            ends.setdefault(sizes[read.components[0]][1], []).extend((first, last + weights.shape[1]))
        self.windows = {height: _windows(np.array(rows)) for height, rows in ends.items()}
        components, rings = [], []
        self.end = start
        for component, (width, height) in enumerate(sizes):
            windows = () if self.surface.is_folded(component) else self.windows.get(height, ())
            held = max((bottom - top for top, bottom in windows), default=1)
            rows = min(1 << (held - 1).bit_length(), height)
            # An odd number of cache lines, so that rows use all of the cache's sets.
            pitch = (ceil_div(width, LANES) | 1) * VECTOR_BYTES
            components.append(Samples(0, self.end, 4, pitch, 0))
            rings.append(NO_RING if rows == height else rows - 1)
            self.end += rows * pitch
        self.surface = self.surface._replace(layout=Layout(1, tuple(components)), rings=rings)


def _windows(ends: np.ndarray) -> list[tuple[int, int]]:
    """Whole strips around the rows that each band reads."""
    tops = np.minimum.accumulate(ends.min(axis=0)[::-1])[::-1] // LANES * LANES
    bottoms = np.maximum.accumulate(ends.max(axis=0))
    return [(top, round_up(bottom, LANES)) for top, bottom in zip(tops.tolist(), bottoms.tolist())]
