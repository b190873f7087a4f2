"""The source or the target of a stage, as the CPU executor addresses it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.core.formats import SAMPLE_BYTES, PixelFormat
from cudascale.plan.layout import Layout, Plane, Samples, group_planes
from cudascale.plan.steps import SLOTS

NO_RING = -1


class Fold(NamedTuple):
    """Components that are never stored: those of a plane of the source, scaled, offset and perhaps premultiplied."""

    format: PixelFormat
    plane: Plane  # its members are the components themselves
    levels: NDArray[np.float32]  # vectors of gains and of offsets, for the plane and then for `alpha_plane`
    alpha_plane: Samples | None = None
    alpha_channel: int | None = None


class Surface(NamedTuple):
    """The memory that a stage reads or writes. Row `y` of component `i` is kept in row `y & rings[i]`."""

    format: PixelFormat
    layout: Layout
    rings: Sequence[int] = (NO_RING,) * SLOTS
    may_hold_nan: bool = False
    folds: Sequence[Fold] = ()

    @property
    def size(self) -> int:
        return SAMPLE_BYTES[self.format.sample]

    def planes(self, components: Sequence[int]) -> tuple[Plane, ...]:
        return group_planes(self.layout, components, self.format)

    def is_folded(self, component: int) -> bool:
        return any(component in fold.plane.members for fold in self.folds)

    def is_compact(self, component: int) -> bool:
        """Whether its samples run forwards, close enough together to be moved as vectors."""
        return 0 < self.layout.components[component].pixel_stride <= 4 * self.size


def moved(samples: Samples, column: int, row: int = 0) -> Samples:
    return samples._replace(offset=samples.offset + column * samples.pixel_stride + row * samples.pitch)
