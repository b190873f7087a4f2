"""A table as the tensor-core kernel sees it: tiles of 16 outputs, each over a window of whole 16-sample steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.filters import Table


class Role(NamedTuple):
    """What a band is packed for. See cuda_src/pack.cu."""

    vertical: bool
    along_rows: bool  # its outputs lie side by side in the result
    terms: int


class Band(NamedTuple):
    windows: NDArray[np.int32]  # for each tile, its first sample and its number of steps
    steps: int  # the most in any tile
    shared_steps: int = 0  # the most that neighbouring tiles have in common
    reversed: bool = False


def make_band(table: Table, size: int, vertical: bool, descending: bool) -> Band:
    taps = table.weights.shape[1]
    # Counted from the far end, a mirrored axis advances like any other.
    offsets = size - taps - table.offsets if descending else table.offsets
    tiles = np.arange(0, len(offsets), 16)
    # Windows never retreat, though mirrored edges can make offsets do so.
    low = np.minimum.accumulate(np.minimum.reduceat(offsets, tiles)[::-1])[::-1]
    high = np.maximum.accumulate(np.maximum.reduceat(offsets, tiles)) + taps
    windows = np.empty((len(tiles), 2), np.int32)
    if not vertical:
        if descending:
            low, high = size - high, size - low
        windows[:, 0] = low & -4  # A lane reads four pixels at once.
        windows[:, 1] = steps = (int((high - windows[:, 0]).max()) + 15) // 16
        return Band(windows, steps)
    # Rows are fetched once, so all windows lie on one grid of chunks and leave no gaps. Starting a chunk where a
    # typical window starts saves a step in every tile at whole ratios.
    phase = int(low[len(low) // 2]) % 16
    first, end = (low - phase) >> 4, (high - phase + 15) >> 4
    first[1:] = np.minimum(first[1:], end[:-1])
    windows[:, 0], windows[:, 1] = 16 * first + phase, end - first
    return Band(windows, int(windows[:, 1].max()), int((end[:-1] - first[1:]).max(initial=0)), descending)
