"""Filter tables and look-up tables on the GPU, shared by every program that needs the same."""

import threading
from functools import cache
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from cudascale.backends.cuda import runtime
from cudascale.backends.cuda.runtime import Constant
from cudascale.backends.cuda.select.bands import Role, make_band
from cudascale.backends.cuda.select.tiling import OPERAND_BYTES
from cudascale.backends.cuda.select.variant import CUBIC_SHIFT, pack_variant
from cudascale.core.cache import ByteCache
from cudascale.core.color import dither_thresholds
from cudascale.core.filters import Axis
from cudascale.plan.steps import LUT_SHIFT

_CACHE_BYTES = 32 << 20
_OVERHEAD_BYTES = 2048  # is added to each entry's size, so that the cache also bounds the number of tiny tables
_ALIGNMENT = 128  # bytes, of each part of an upload


class AxisTables:
    """An axis's table, with its band unless `role.terms` is 0. Nothing is uploaded until `fill` is called."""

    def __init__(self, axis: Axis, role: Role, device: int) -> None:
        self.axis = axis
        self._role = role
        self._device = device
        table = axis.table()
        self._taps = table.weights.shape[1]
        self._parts: list[np.ndarray] = [table.weights, table.offsets]
        self.band = make_band(axis, table, role.vertical) if role.terms else None
        self._operand_bytes = 0
        if self.band:
            self._parts.append(self.band.windows)
            self._operand_bytes = len(self.band.windows) * self.band.k_steps * role.terms * OPERAND_BYTES
        self.nbytes = sum(part.nbytes for part in self._parts) + self._operand_bytes + _OVERHEAD_BYTES
        self._memory: Constant | None = None
        self._addresses: list[int] = []
        self._lock = threading.Lock()

    def fill(self, record: Any) -> None:
        """Sets this axis's fields of an `Input` struct."""
        with self._lock:
            if not self._addresses:
                self._addresses = self._upload()
        weights, offsets, *band_addresses = self._addresses
        band: tuple[int, ...] = ()
        if self.band:
            windows, operands = band_addresses
            band = (operands, windows, self.band.k_steps, self.band.reversed)
        axis = self.axis
        params = record.params
        if self._role.vertical:
            record.weights_y = weights
            record.offsets_y = offsets
            record.filter_size_y = self._taps
            params.src_height = axis.size
            record.picture_y = (axis.before, axis.count)
            record.band_y = band
        else:
            params.weights = weights
            params.offsets = offsets
            params.filter_size = self._taps
            params.src_width = axis.size
            record.picture_x = (axis.before, axis.count)
            record.band_x = band

    def _upload(self) -> list[int]:
        """The addresses of the weights and offsets, and then of the windows and operands if there is a band."""
        axis = self.axis
        role = self._role
        band = self.band
        blocks = [part.tobytes() + bytes(-part.nbytes % _ALIGNMENT) for part in self._parts]
        starts = [0, *accumulate(map(len, blocks))]

        def pack(address: int) -> None:
            assert band
            sizes = self._taps, axis.outputs, axis.size, band.k_steps
            flags = band.reversed, role.along_rows, not role.vertical
            arguments = (*(address + start for start in starts), *map(int, sizes + flags))
            kernel = runtime.kernel(pack_variant(role.terms), self._device)
            kernel((len(band.windows) * band.k_steps,), (32, 4), arguments)

        self._memory = Constant(self._device, b"".join(blocks), self._operand_bytes, pack if band else None)
        self._parts = []
        return [self._memory.address + start for start in starts]


axis_tables = ByteCache(AxisTables, _CACHE_BYTES)

_look_ups: WeakValueDictionary[tuple[int, int], "LookUp"] = WeakValueDictionary()


class LookUp(Constant):
    """A curve's look-up table on one GPU, as piecewise cubics."""

    def __init__(self, device: int, table: np.ndarray) -> None:
        super().__init__(device, _cubics(table))
        self._table = table  # The cache is keyed by the table's id, which must not pass to another array.


def _cubics(table: np.ndarray) -> np.ndarray:
    """The same curve in a thirtieth of the entries, so that a warp's scattered look-ups hit few cache lines.

    Each cubic goes through four knots. Its variable is the distance into the run, in units of the octave's start.
    """
    run = 1 << (CUBIC_SHIFT - LUT_SHIFT)
    through = np.array([0, run // 4, 3 * run // 4, run])
    knots = table[np.minimum(np.arange(0, len(table), run)[:, None] + through, len(table) - 1)].astype(np.float64)
    to_coefficients = np.linalg.inv(np.vander(through * 2.0 ** (LUT_SHIFT - 23), increasing=True))
    coefficients = (knots - knots[:, :1]) @ to_coefficients.T
    coefficients[:, 0] = knots[:, 0]
    return coefficients.astype(np.float32)


def look_up(table: np.ndarray, device: int) -> Constant:
    return _look_ups.get((id(table), device)) or _look_ups.setdefault((id(table), device), LookUp(device, table))


@cache
def dither(device: int) -> Constant:
    return Constant(device, dither_thresholds())
