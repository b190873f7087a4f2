"""The constant arrays that kernels read, shared among programs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.cache import ByteCache
from cudascale.color import dither_thresholds
from cudascale.cpu.driver import TILE
from cudascale.cpu.vectors import LANES, VECTOR_BYTES
from cudascale.filters import Axis


class Weights(NamedTuple):
    """An axis's table, with its last row repeated up to a whole number of vectors."""

    weights: NDArray[np.float32]
    offsets: NDArray[np.int32]

    @property
    def taps(self) -> int:
        return self.weights.shape[1]

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self.offsets.nbytes + 1024  # the objects weigh more than the smallest tables


def padded(array: np.ndarray, multiple: int = LANES) -> np.ndarray:
    return array.take(np.arange(len(array) + -len(array) % multiple), axis=0, mode="clip")


def _weights(axis: Axis) -> Weights:
    table = axis.table()
    # Nothing checks the kernels' loads.
    assert 0 <= table.offsets.min() <= table.offsets.max() <= axis.size - table.weights.shape[1]
    return Weights(padded(table.weights, 4), padded(table.offsets, 4))


weights = ByteCache(_weights, 32 << 20)


def aligned(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes that start on a cache line."""
    raw = np.zeros(size + VECTOR_BYTES, np.uint8)
    return raw[-raw.ctypes.data % VECTOR_BYTES :][:size]


class Dither(NamedTuple):
    """Where in the target a job's first sample is stored, and whether its vectors run along the rows there."""

    column: int
    row: int
    transposed: bool


@lru_cache(512)
def bias(offset: float, dither: Dither | None = None) -> NDArray[np.float32]:
    """What to add to 16 neighbouring vectors of a tile."""
    table = aligned(LANES * VECTOR_BYTES).view(np.float32).reshape(LANES, LANES)
    table[:] = offset
    if dither:
        thresholds = np.roll(dither_thresholds(), (-dither.row, -dither.column), (0, 1))
        table += thresholds if dither.transposed else thresholds.T
    return table


@lru_cache(256)
def interleaving(tiles: tuple[int | None, ...], size: int) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The `order` and `owned` of the storing kernels, from the tile of each channel of a pixel; None is a gap."""
    order = np.add.outer(np.arange(TILE) * VECTOR_BYTES, [tile or 0 for tile in tiles]).astype(np.int32)
    return order, np.tile(np.repeat(np.array([tile is not None for tile in tiles], np.uint8), size), TILE)
