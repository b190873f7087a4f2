"""A table as the tensor-core kernel sees it: tiles of 16 outputs, each over a window of whole 16-sample K-steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.core.filters import Axis, Table


class Role(NamedTuple):
    """What a band is packed for. See cuda_src/pack.cu."""

    vertical: bool
    along_rows: bool  # whether its outputs lie side by side in the result
    terms: int


class Band(NamedTuple):
    """The windows of source samples that the tiles along one axis read."""

    windows: NDArray[np.int32]  # for each tile, the Window of cuda_src/params.cuh
    k_steps: int  # the most in any tile
    overlap_k_steps: int = 0  # the most that neighbouring tiles have in common
    reversed: bool = False  # whether windows count rows from the bottom up


def make_band(axis: Axis, table: Table, vertical: bool) -> Band:
    taps = table.weights.shape[1]
    descending = axis.ratio < 0
    # Counted from the far end, a mirrored axis advances like any other.
    offsets = axis.size - taps - table.offsets if descending else table.offsets
    tiles = np.arange(0, len(offsets), 16)
    # Mirrored edges can make offsets go backwards, so windows are widened until they only go forwards.
    low = np.minimum.accumulate(np.minimum.reduceat(offsets, tiles)[::-1])[::-1]
    high = np.maximum.accumulate(np.maximum.reduceat(offsets, tiles)) + taps
    windows = np.empty((len(tiles), 3), np.int32)
    start, end, operand = windows.T
    if vertical:
        # Rows are fetched once, so all windows lie on one grid of chunks and leave no gaps. Starting a chunk where a
        # typical window starts saves a K-step in every tile at whole ratios.
        phase = int(low[len(low) // 2]) % 16
        start[:] = ((low - phase) & -16) + phase
        end[:] = ((high + (15 - phase)) & -16) + phase
        np.minimum(start[1:], end[:-1], out=start[1:])
        k_steps = int((end - start).max()) // 16
        overlap = int((end[:-1] - start[1:]).max(initial=0)) // 16
    else:
        if descending:
            low, high = axis.size - high, axis.size - low
            offsets = table.offsets
        start[:] = low & -4  # A lane reads four pixels at once.
        k_steps = (int((high - start).max()) + 15) // 16
        overlap = 0
        end[:] = start + 16 * k_steps
    operand[:] = _equal_tiles(table.weights, offsets, start, axis.ratio * (1 if vertical else 4)) * k_steps
    return Band(windows, k_steps, overlap, vertical and descending)


def _equal_tiles(
    weights: NDArray[np.float32], offsets: NDArray[np.int32], starts: NDArray[np.int32], advance: float
) -> NDArray:
    """For each tile, a tile with the same weights. A simple ratio then needs few operands, and they stay in cache.

    From tile to tile, windows move by `advance` units of their alignment. Tiles repeat once that adds up to an integer.
    """
    equal = np.arange(len(starts))
    whole = len(offsets) // 16
    period = next((n for n in range(1, min(whole // 2, 16)) if abs(n * advance - round(n * advance)) < 1e-9), 0)
    if period:
        model = (equal[:whole] - whole // 2) % period + whole // 2
        taps = weights[: 16 * whole].reshape(whole, -1)
        firsts = offsets[: 16 * whole].reshape(whole, 16) - starts[:whole, None]
        same = (np.abs(taps - taps[model]).max(axis=1) < 1e-9) & (firsts == firsts[model]).all(axis=1)
        equal[:whole][same] = model[same]
    return equal
