"""Filter tables and look-up tables on the GPU, shared by every program that needs the same."""

import threading
from functools import cache
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from cudascale.cache import ByteCache
from cudascale.color import dither_thresholds
from cudascale.cuda import runtime
from cudascale.cuda.bands import Role, make_band
from cudascale.cuda.runtime import Constant
from cudascale.cuda.variant import CUBIC_SHIFT, Variant
from cudascale.filters import Axis
from cudascale.steps import LUT_SHIFT

_CACHE_BYTES = 32 << 20
_OPERAND_BYTES = 512  # a 16x16 block of 16-bit weights


class AxisTables:
    """An axis's table, with its band unless `role.terms` is 0. Nothing is uploaded until `fill` is called."""

    def __init__(self, axis: Axis, role: Role, device: int) -> None:
        self.axis, self._role, self._device = axis, role, device
        table = axis.table()
        self._taps = table.weights.shape[1]
        self._parts: list[np.ndarray] = [table.weights, table.offsets]
        self.band = make_band(axis, table, role.vertical) if role.terms else None
        self._operand_bytes = 0
        if self.band:
            self._parts.append(self.band.windows)
            self._operand_bytes = len(self.band.windows) * self.band.steps * role.terms * _OPERAND_BYTES
        self.nbytes = sum(part.nbytes for part in self._parts) + self._operand_bytes + 2048
        self._addresses, self._lock = list[int](), threading.Lock()

    def fill(self, record: Any) -> None:
        """Sets this axis's fields of an `Input` struct."""
        with self._lock:
            weights, offsets, *banded = self._addresses = self._addresses or self._upload()
        axis, params = self.axis, record.params
        band = (banded[1], banded[0], self.band.steps, self.band.reversed) if self.band else ()
        if self._role.vertical:
            record.weights_y, record.offsets_y, record.filter_size_y = weights, offsets, self._taps
            params.src_height, record.picture_y, record.band_y = axis.size, (axis.before, axis.count), band
        else:
            params.weights, params.offsets, params.filter_size = weights, offsets, self._taps
            params.src_width, record.picture_x, record.band_x = axis.size, (axis.before, axis.count), band

    def _upload(self) -> list[int]:
        axis, role, band = self.axis, self._role, self.band
        blocks = [part.tobytes() + bytes(-part.nbytes % 128) for part in self._parts]
        starts = [0, *accumulate(map(len, blocks))]

        def pack(address: int) -> None:
            assert band
            numbers = self._taps, axis.outputs, axis.size, band.steps, band.reversed, role.along_rows, not role.vertical
            kernel = runtime.kernel(Variant("pack", (("TERMS", role.terms),)), self._device)
            kernel(
                (len(band.windows) * band.steps,), (32, 4), (*(address + start for start in starts), *map(int, numbers))
            )

        self._memory = Constant(self._device, b"".join(blocks), self._operand_bytes, pack if band else None)
        self._parts = []
        return [self._memory.address + start for start in starts]


axis_tables = ByteCache(AxisTables, _CACHE_BYTES)

_look_ups: WeakValueDictionary[tuple[int, int], "LookUp"] = WeakValueDictionary()


class LookUp(Constant):
    def __init__(self, device: int, table: np.ndarray) -> None:
        super().__init__(device, _cubics(table))
        self._table = table  # so that its id, which is our key, is not used again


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
