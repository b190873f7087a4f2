"""Filter tables and look-up tables on the GPU, shared by every program that needs the same."""

import threading
from functools import cache
from weakref import WeakValueDictionary

import numpy as np

from cudascale.cache import ByteCache
from cudascale.color import dither_thresholds
from cudascale.cuda import runtime
from cudascale.cuda.bands import Role, make_band
from cudascale.cuda.params import INPUT
from cudascale.cuda.runtime import Constant
from cudascale.cuda.variant import CUBIC_SHIFT, Variant
from cudascale.filters import Axis
from cudascale.steps import LUT_SHIFT

_CACHE_BYTES = 32 << 20
_OPERAND_BYTES = 512  # a 16x16 block of 16-bit weights


class AxisTables:
    """An axis's table, with its band unless `role.terms` is 0. Nothing is uploaded until `fields` is called."""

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
        self._fields, self._lock = b"", threading.Lock()

    def fields(self) -> bytes:
        """An `Input` struct in which this axis's fields are set and all others are zero, ready to be or-ed in."""
        if not self._fields:
            with self._lock:
                self._fields = self._fields or self._upload()
        return self._fields

    def _upload(self) -> bytes:
        axis, role, band = self.axis, self._role, self.band
        blocks = [part.tobytes() + bytes(-part.nbytes % 128) for part in self._parts]
        starts = [sum(map(len, blocks[:i])) for i in range(len(blocks) + 1)]

        def pack(address: int) -> None:
            assert band
            numbers = self._taps, axis.outputs, axis.size, band.steps, band.reversed, role.along_rows, not role.vertical
            kernel = runtime.kernel(Variant("pack", (("TERMS", role.terms),)), self._device)
            kernel(
                (len(band.windows) * band.steps,), (32, 4), (*(address + start for start in starts), *map(int, numbers))
            )

        self._memory = Constant(self._device, b"".join(blocks), self._operand_bytes, pack if band else None)
        self._parts = []
        weights, offsets, *banded = (self._memory.address + start for start in starts)
        record = np.zeros((), INPUT)
        params, suffix = record["params"], "_y" if role.vertical else ""
        holder = record if role.vertical else params
        holder[f"weights{suffix}"], holder[f"offsets{suffix}"], holder[f"filter_size{suffix}"] = (
            weights,
            offsets,
            self._taps,
        )
        params["src_height" if role.vertical else "src_width"] = axis.size
        record[f"picture{suffix or '_x'}"] = axis.before, axis.count
        if band:
            record[f"band{suffix or '_x'}"] = banded[1], banded[0], band.steps, band.reversed
        return record.tobytes()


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
