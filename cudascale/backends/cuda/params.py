"""Mirrors of the structs in cuda_src/params.cuh. Every compile asserts that they match.

They are ctypes structures because those are filled twenty times as fast as NumPy records; NumPy derives its dtypes
from them.
"""

from ctypes import Structure, c_float, c_int, c_int64, c_uint64, sizeof
from functools import cache
from typing import Any, NamedTuple

import numpy as np

Pointer = c_uint64


def _struct(name: str, **fields: Any) -> Any:
    return type(name, (Structure,), {"_fields_": list(fields.items())})


CUDAScaleKernelParams = _struct(
    "CUDAScaleKernelParams",
    src_tex=c_uint64 * 4,
    dst=Pointer * 4,
    dst_width=c_int,
    dst_height=c_int,
    dst_pitch=c_int,
    src_left=c_int,
    src_top=c_int,
    src_width=c_int,
    src_height=c_int,
    param=c_float,
    mpeg_range=c_int,
    src_depth=c_int,
    src_storage_max=c_int,
    weights=Pointer,
    offsets=Pointer,
    filter_size=c_int,
)
Strides = _struct("Strides", pixel=c_int64, pitch=c_int64, item=c_int64)
SourcePlane = _struct("SourcePlane", data=Pointer, texture_base=Pointer, strides=Strides)
Band = _struct("Band", operands=Pointer, windows=Pointer, k_steps=c_int, reversed=c_int)
Input = _struct(
    "Input",
    params=CUDAScaleKernelParams,
    planes=SourcePlane * 4,
    weights_y=Pointer,
    offsets_y=Pointer,
    filter_size_y=c_int,
    band_x=Band,
    band_y=Band,
    picture_x=c_int * 2,
    picture_y=c_int * 2,
)
Buffers = _struct("Buffers", rows=c_int, row_pitch=c_int, partial=c_int, kept=c_int, kept_size=c_int)

INPUT = np.dtype(Input)


class SizedStructs(NamedTuple):
    """The mirrors whose sizes depend on the variant."""

    one_pass: Any
    launch: Any


@cache
def sized_structs(passes: int, inputs: int, constants: int) -> SizedStructs:
    """`Pass` and `Launch` for these values of the macros of the same names."""
    pass_struct = _struct(
        "Pass",
        inputs=Input * inputs,
        buffers=Buffers * inputs,
        target=Strides * 4,
        tables=Pointer * 6,
        constants=c_float * constants,
        low=c_float * 4,
        high=c_float * 4,
        background=c_float * 4,
        type_index=c_int,
        blocks_x=c_int,
        tile_width=c_int,
        tile_height=c_int * 2,
        first_block=c_int * 2,
        staging=c_int,
    )
    launch_struct = _struct(
        "Launch",
        passes=pass_struct * passes,
        items=Pointer,
        dither=Pointer,
        blocks_per_item=c_int * 2,
        first_late_item=c_int,
    )
    return SizedStructs(pass_struct, launch_struct)


def layout_checks(passes: int, inputs: int, constants: int) -> str:
    """Assertions, in the macros of params.cuh, of each struct's size and each field's offset and size."""
    checks = []
    for struct in (
        CUDAScaleKernelParams,
        Strides,
        SourcePlane,
        Band,
        Input,
        Buffers,
        *sized_structs(passes, inputs, constants),
    ):
        checks.append(f"CHECK_SIZE({struct.__name__}, {sizeof(struct)})")
        for name, ctype in struct._fields_:
            checks.append(f"CHECK_FIELD({struct.__name__}, {name}, {getattr(struct, name).offset}, {sizeof(ctype)})")
    return " ".join(checks)
