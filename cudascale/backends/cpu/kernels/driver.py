"""The native loop that runs regions, and the records that describe them.

A region covers a rectangle of one grid in strips. For each strip it runs its strip instructions, and then its tile
instructions on each TILE vectors in turn. Where a region filters across, a strip is 16 rows and each vector is one of
its columns. Elsewhere a strip is one row, and each vector is 16 of its pixels.

An instruction calls a kernel as `kernel(scratch, picture, y, x, count, *settings)`: the addresses of the thread's
scratch and of the instruction's own samples, the strip's first row, and the tile's first vector and length.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from cudascale.backends.cpu.jit.compiling import Kernel, kernel
from cudascale.backends.cpu.jit.vectors import I64, VECTOR_BYTES, Builder, at, int64_at, least, operation, read, write
from cudascale.plan.layout import Samples

TILE = 64
TILE_BYTES = TILE * VECTOR_BYTES

_COMMON, _SETTINGS, _HEADER = 5, 14, 4
_INSTRUCTION = struct.Struct(f"{_HEADER + _SETTINGS}q")
_INSTRUCTION_BYTES = _INSTRUCTION.size
_SCRATCH = Samples(0, 0, 0, 0, 0)


class Code:
    """A list of instructions, and the tables that they point to."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._tables: list[np.ndarray] = []

    def add(self, function: Kernel, picture: Samples = _SCRATCH, /, **settings: int | float | np.ndarray) -> None:
        """An array arrives as its address, and a float as the bits of a float32."""
        words = [0] * _SETTINGS
        for index, name in enumerate(function.parameters[_COMMON:]):
            value = settings[name]
            if isinstance(value, np.ndarray):
                self._tables.append(value)
                value = address(value)
            elif isinstance(value, float):
                value = int(np.float32(value).view(np.int32))
            words[index] = value
        self.data += _INSTRUCTION.pack(function.address, picture.buffer, picture.offset, picture.stride, *words)


class Region:
    """A rectangle with its instructions: `height` rows in strips of `strip_rows`, each `length` vectors long."""

    def __init__(self, length: int, height: int, strip_rows: int, strip: Code, tile: Code) -> None:
        self.height = height
        self._code = strip, tile  # They own the tables that the instructions point to.
        self._instructions = np.frombuffer(strip.data + tile.data, np.int64)
        start = address(self._instructions)
        self.record = start, start + len(strip.data), start + self._instructions.nbytes, length, strip_rows


class Rows(NamedTuple):
    """Part of a region. `top` is a multiple of 16, and so is `bottom` unless it is the region's height."""

    region: Region
    top: int
    bottom: int


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def pack(schedule: Sequence[Rows]) -> bytes:
    """The form in which `entry` takes a schedule. It stays valid for as long as the regions live."""
    words = [word for region, top, bottom in schedule for word in (*region.record, top, bottom)]
    return struct.pack(f"{1 + len(words)}q", len(schedule), *words)


@operation(types.void)
def _execute(b: Builder, instruction: ir.Value, buffers: ir.Value, item: ir.Value, *position: ir.Value) -> None:
    """Every kernel is passed all the settings. No 64-bit calling convention minds if it declares fewer."""
    words = [read(b, at(b, instruction, index, 8), I64) for index in range(_HEADER + _SETTINGS)]
    function, buffer, offset, stride, *settings = words
    picture = at(b, b.add(read(b, at(b, buffers, buffer, 8), I64), offset), item, stride)
    arguments = [read(b, buffers, I64), picture, *position, *settings]
    b.call(b.inttoptr(function, ir.FunctionType(ir.VoidType(), [I64] * len(arguments)).as_pointer()), arguments)


@kernel
def locate() -> Callable[..., None]:
    """Leaves the address of row `y` in word `index` of scratch, for a kernel that needs more pictures than its own."""
    keep = operation(types.void)(write)

    def run(scratch: int, picture: int, y: int, _x: int, _count: int, pitch: int, index: int) -> None:
        keep(scratch + 8 * index, picture + y * pitch)

    return run


@cache
def entry() -> Callable[[bytes, bytes, int, int], None]:
    """Runs a packed schedule on a range of a batch's items, given the packed addresses of scratch and the buffers.

    ctypes releases the GIL for the call.
    """
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)(_drive().address)


@kernel
def _drive() -> Callable[..., None]:
    def run_schedule(schedule: int, buffers: int, first_item: int, last_item: int) -> None:
        for item in range(first_item, last_item):
            for index in range(int64_at(schedule, 0)):
                rows = schedule + 8 + 56 * index
                start, middle, end, length = int64_at(rows, 0), int64_at(rows, 1), int64_at(rows, 2), int64_at(rows, 3)
                for y in range(int64_at(rows, 5), int64_at(rows, 6), int64_at(rows, 4)):
                    for instruction in range(start, middle, _INSTRUCTION_BYTES):
                        _execute(instruction, buffers, item, y, 0, length)
                    for x in range(0, length, TILE):
                        for instruction in range(middle, end, _INSTRUCTION_BYTES):
                            _execute(instruction, buffers, item, y, x, least(TILE, length - x))

    return run_schedule
