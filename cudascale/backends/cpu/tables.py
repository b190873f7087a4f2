"""The constant arrays that kernels read, laid out for them and shared among programs."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.backends.cpu.jit.vectors import LANES, VECTOR_BYTES
from cudascale.backends.cpu.kernels.driver import TILE
from cudascale.core.cache import ByteCache
from cudascale.core.color import dither_thresholds
from cudascale.core.filters import Axis, Table


class _Entry(NamedTuple):
    """A cached table, which can tell the cache its size."""

    value: Any

    @property
    def nbytes(self) -> int:
        arrays = self.value if isinstance(self.value, tuple) else (self.value,)
        return sum(getattr(array, "nbytes", 0) for array in arrays) + 1024  # small tables weigh less than their objects


_cache = ByteCache(lambda make, *key: _Entry(make(*key)), 32 << 20)


def _shared[**Key, Value](make: Callable[Key, Value]) -> Callable[Key, Value]:
    def get(*key: Hashable) -> Value:
        return _cache(make, *key).value

    return get  # type: ignore[return-value]


def _padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """Repeats the last entry."""
    missing = -len(array) % multiple
    return np.concatenate([array, *[array[-1:]] * missing]) if missing else array


def aligned(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes that start on a cache line."""
    raw = np.zeros(size + VECTOR_BYTES, np.uint8)
    return raw[-raw.ctypes.data % VECTOR_BYTES :][:size]


@_shared
def table(axis: Axis) -> Table:
    weights, offsets = axis.table()
    assert 0 <= offsets.min() <= offsets.max() <= axis.size - weights.shape[1], "no kernel checks its loads"
    return Table(weights, offsets)


def span(axis: Axis, group: int) -> int:
    """At most how many samples the windows of `group` neighbouring outputs cover."""
    return table(axis).weights.shape[1] + math.ceil((group - 1) * abs(axis.ratio))


@_shared
def grouped(axis: Axis, group: int) -> Table:
    """Gives each `group` outputs one window, so that its samples are loaded once. Weights are [group][tap][output]."""
    weights, offsets = (_padded(array, group) for array in table(axis))
    outputs, taps = weights.shape
    first = reduce(np.minimum, (offsets[member::group] for member in range(group))).repeat(group)
    width = taps + int((offsets - first).max())
    first = np.minimum(first, axis.size - width)
    shared = np.zeros((outputs, width), np.float32)
    shared.ravel()[np.add.outer(np.arange(taps), np.arange(0, shared.size, width) + offsets - first)] = weights.T
    return Table(_interleaved(shared, group), first)


def _interleaved(weights: NDArray[np.float32], group: int) -> NDArray[np.float32]:
    return weights.reshape(len(weights) // group, group, -1).transpose(0, 2, 1).copy()


@_shared
def in_quads(axis: Axis, is_shared: bool, is_picked: bool) -> Table:
    """Weights as [quad][tap][4], and offsets in bytes. If `is_picked`, only the columns that are used are there."""
    if is_shared:
        weights, offsets = grouped(axis, 4)
        return Table(weights, offsets * VECTOR_BYTES)
    weights, offsets = table(axis)
    offsets = np.arange(axis.outputs, dtype=np.int32) if is_picked else offsets
    return Table(_interleaved(_padded(weights, 4), 4), _padded(offsets, 4) * VECTOR_BYTES)


def is_unchanged(axis: Axis) -> bool:
    """Whether each output is the source sample of the same number."""
    if axis.ratio != 1 or axis.outputs != axis.size:
        return False
    weights, offsets = table(axis)
    return weights.shape[1] == 1 and np.array_equal(offsets, np.arange(axis.size))


@_shared
def halving(axis: Axis) -> NDArray[np.float32] | None:
    """If each output `i` reads only samples `2i` and `2i + 1`, their weights as [vector][2][lane]."""
    if axis.ratio != 2 or axis.outputs != (axis.size + 1) // 2 or table(axis).weights.shape[1] != 2:
        return None
    weights, offsets = table(axis)
    late = 2 * np.arange(axis.outputs) - offsets  # 1 where an odd size has pushed the last window back
    if late[:-1].any() or late[-1] not in (0, 1) or late[-1] * weights[-1, 0]:
        return None
    weights = weights.copy()
    weights[-1] = np.roll(weights[-1], late[-1])
    return _interleaved(_padded(weights, 4 * LANES), LANES)


@_shared
def side_by_side(width: int, step: int, channels: tuple[int, ...]) -> NDArray[np.int32]:
    """The `places` of a row's samples in memory order, which give each channel `width` columns in turn.

    Pixels are `step` samples apart, or mirrored if that is negative. Samples of no channel go to one spare column.
    """
    places = np.full(abs(step) * (width - 1) + channels[-1] + 1, len(channels) * width, np.int32)
    for index, channel in enumerate(channels):
        places[channel :: abs(step)] = np.arange(index * width, (index + 1) * width)[:: -1 if step < 0 else 1]
    return places * VECTOR_BYTES


@_shared
def gathered(axis: Axis, is_picked: bool, step: int, starts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """`positions` and `places` for channels that start at these bytes of pixels `step` bytes apart.

    The last pixel is repeated whole to fill a vector, because a fold looks for a lane's alpha beside it.
    """
    pixels = table(axis).offsets.astype(np.int64) if is_picked else np.arange(axis.size, dtype=np.int64)
    used = _padded(np.arange(len(pixels)), LANES // math.gcd(LANES, len(starts)))
    places = np.add.outer(used, np.arange(len(starts)) * len(pixels)) * VECTOR_BYTES
    return np.add.outer(pixels[used] * step, starts).ravel(), places.astype(np.int32).ravel()


class Dither(NamedTuple):
    """Where in the target a region's first sample is stored, and how its vectors lie there."""

    column: int
    row: int
    transposed: bool
    in_rows: bool


class Bias(NamedTuple):
    """An offset plus dither.

    For vector `i` of the strip at row `y`, it is in `values` at byte `(y & 15) * pitch + (i & 15) * 64`.
    """

    values: NDArray[np.float32] | int = 0
    pitch: int = 0


@_shared
def bias(offset: float, dither: Dither | None) -> Bias:
    rows = LANES if dither and dither.in_rows else 1
    values = aligned(rows * LANES * VECTOR_BYTES).view(np.float32).reshape(rows, LANES, LANES)
    values[:] = offset
    if dither:
        thresholds = np.roll(dither_thresholds(), (-dither.row, -dither.column), (0, 1))
        values += thresholds[:, None] if dither.in_rows else thresholds if dither.transposed else thresholds.T
    return Bias(values, values.strides[0] if rows > 1 else 0)


@lru_cache(256)
def interleaving(tiles: tuple[int | None, ...], size: int) -> tuple[NDArray[np.int32], NDArray[np.uint8] | int]:
    """The `order` and `owned` of the storing kernels, from the tile of each channel of a pixel; None is a gap."""
    order = np.add.outer(np.arange(TILE) * VECTOR_BYTES, [tile or 0 for tile in tiles]).astype(np.int32)
    owned = np.tile(np.repeat(np.array([tile is not None for tile in tiles], np.uint8), size), TILE)
    return order, owned if None in tiles else 0
