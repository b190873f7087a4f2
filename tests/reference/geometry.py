"""Where each output sample sits in the source, in exact arithmetic. Pairs are (x, y)."""

import math
from fractions import Fraction

import numpy as np

from .resampling import HALF, axis_matrix

# How far through its block of pixel centres a chroma sample sits, across and down.
SITES = {
    "left": (0, HALF),
    "center": (HALF, HALF),
    "topleft": (0, 0),
    "top": (HALF, 0),
    "bottomleft": (0, 1),
    "bottom": (HALF, 1),
}


def _rounded(value, multiple=1):
    return max(1, math.floor(value / multiple + HALF)) * multiple


def _first_centre(step, site):
    return HALF + (step - 1) * site


class Geometry:
    """A crop of the source, turned and scaled to `picture`, at `offset` in an output of `box`."""

    def __init__(
        self,
        source,
        subsampling=(1, 1),
        *,
        width=None,
        height=None,
        fit="stretch",
        crop=None,
        rotate=0,
        flip=None,
        sample_aspect=1,
        filter="bicubic",
        edge="replicate",
    ):
        self.filter, self.edge = filter, edge
        crop = [Fraction(value) for value in crop or (0, 0, *source)]
        self.start, self.extent = crop[:2], crop[2:]
        # For each output axis: the source axis it runs along, and whether it runs backwards.
        self.along = (1, 0) if rotate in (90, 270) else (0, 1)
        self.backwards = (
            (rotate in (90, 180)) != (flip == "horizontal"),
            (rotate in (180, 270)) != (flip == "vertical"),
        )
        pixel = (Fraction(sample_aspect), 1)
        shown = [self.extent[axis] * pixel[axis] for axis in self.along]
        asked = (width, height)
        zooms = [side / length for side, length in zip(asked, shown, strict=True) if side]
        exact = [length * min(zooms, default=1) for length in shown]
        self.picture, self.offset = [_rounded(length) for length in exact], [0, 0]
        self.box = list(asked) if len(zooms) == 2 and fit != "inside" else list(self.picture)
        if fit != "pad":
            self.picture = self.box
        for axis, step in enumerate(subsampling):
            if self.picture[axis] < self.box[axis]:
                self.picture[axis] = min(_rounded(exact[axis], step), self.box[axis])
                self.offset[axis] = (self.box[axis] - self.picture[axis]) // 2 // step * step
        if fit == "crop" and len(zooms) == 2:
            for zoom, axis in zip(zooms, self.along, strict=True):
                kept = self.extent[axis] * zoom / max(zooms)
                self.start[axis] += (self.extent[axis] - kept) / 2
                self.extent[axis] = kept

    def resample(self, plane, steps=(1, 1), site="center", out_steps=(1, 1), out_site="center"):
        """Filters a plane with one sample every `steps` pixels onto a grid of the picture."""
        matrices = []
        for out_axis, axis in enumerate(self.along):
            step, out_step = steps[axis], out_steps[out_axis]
            start, extent, length = self.start[axis], self.extent[axis], self.picture[out_axis]
            origin = _first_centre(step, SITES[site][axis])
            positions = []
            for pixel in range(0, length, out_step):
                share = (pixel + _first_centre(out_step, SITES[out_site][out_axis])) / length
                at = start + extent * (1 - share if self.backwards[out_axis] else share)
                positions.append((at - origin) / step + HALF)
            size = plane.shape[1 - axis]
            touched = math.floor(start / step), min(math.ceil((start + extent) / step), size)
            stride = extent / length * out_step / step
            matrices.append(axis_matrix(positions, stride, size, *touched, self.filter, self.edge))
        across, down = matrices
        return down @ (plane if self.along == (0, 1) else plane.T) @ across.T

    def add_bars(self, plane, value, steps=(1, 1)):
        """The picture's plane within the box. A value of None replicates its edges."""
        margins = []
        for axis in (1, 0):
            before = self.offset[axis] // steps[axis]
            total = -(-self.box[axis] // steps[axis])
            margins.append((before, total - before - plane.shape[1 - axis]))
        if value is None:
            return np.pad(plane, margins, mode="edge")
        return np.pad(plane, margins, constant_values=value)
