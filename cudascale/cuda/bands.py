"""A table as the tensor-core kernel sees it: tiles of 16 outputs, each over a window of whole 16-sample steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.filters import Axis, Table


class Role(NamedTuple):
    """What a band is packed for. See cuda_src/pack.cu."""

    vertical: bool
    along_rows: bool  # its outputs lie side by side in the result
    terms: int


class Band(NamedTuple):
    windows: NDArray[np.int32]  # for each tile, the Window of cuda_src/params.cuh
    steps: int  # the most in any tile
    shared_steps: int = 0  # the most that neighbouring tiles have in common
    reversed: bool = False


def make_band(axis: Axis, table: Table, vertical: bool) -> Band:
    taps, descending = table.weights.shape[1], axis.step < 0
    # Counted from the far end, a mirrored axis advances like any other.
    offsets = axis.size - taps - table.offsets if descending else table.offsets
    tiles = np.arange(0, len(offsets), 16)
    # Windows never retreat, though mirrored edges can make offsets do so.
    low = np.minimum.accumulate(np.minimum.reduceat(offsets, tiles)[::-1])[::-1]
    high = np.maximum.accumulate(np.maximum.reduceat(offsets, tiles)) + taps
    windows = np.empty((len(tiles), 3), np.int32)
    start, end, operand = windows.T
    if vertical:
        # Rows are fetched once, so all windows lie on one grid of chunks and leave no gaps. Starting a chunk where a
        # typical window starts saves a step in every tile at whole ratios.
        phase = int(low[len(low) // 2]) % 16
        start[:], end[:] = ((low - phase) & -16) + phase, ((high + (15 - phase)) & -16) + phase
        np.minimum(start[1:], end[:-1], out=start[1:])
        steps, shared = int((end - start).max()) // 16, int((end[:-1] - start[1:]).max(initial=0)) // 16
    else:
        if descending:
            low, high, offsets = axis.size - high, axis.size - low, table.offsets
        start[:] = low & -4  # A lane reads four pixels at once.
        steps, shared = (int((high - start).max()) + 15) // 16, 0
        end[:] = start + 16 * steps
    operand[:] = _twins(table.weights, offsets, start, axis.step * (1 if vertical else 4)) * steps
    return Band(windows, steps, shared, vertical and descending)


def _twins(
    weights: NDArray[np.float32], offsets: NDArray[np.int32], starts: NDArray[np.int32], advance: float
) -> NDArray:
    """For each tile, one with the same operands. Sharing them keeps a simple ratio's few in the nearest cache.

    Windows move on by `advance` units of their alignment from tile to tile, so tiles repeat when that adds up whole.
    """
    twins, whole = np.arange(len(starts)), len(offsets) // 16
    period = next((n for n in range(1, min(whole // 2, 16)) if abs(n * advance - round(n * advance)) < 1e-9), 0)
    if period:
        model = (twins[:whole] - whole // 2) % period + whole // 2
        taps, firsts = (
            weights[: 16 * whole].reshape(whole, -1),
            offsets[: 16 * whole].reshape(whole, 16) - starts[:whole, None],
        )
        same = (np.abs(taps - taps[model]).max(axis=1) < 1e-9) & (firsts == firsts[model]).all(axis=1)
        twins[:whole][same] = model[same]
    return twins
