"""NumPy mirrors of the structs in cuda_src/params.cuh. Every compile asserts that they match."""

from functools import cache
from typing import Any

import numpy as np

POINTER = "u8"


def _struct(**fields: Any) -> np.dtype:
    return np.dtype([(name, np.dtype(kind)) for name, kind in fields.items()], align=True)


KERNEL_PARAMS = _struct(
    src_tex=(POINTER, 4),
    dst=(POINTER, 4),
    dst_width="i4",
    dst_height="i4",
    dst_pitch="i4",
    src_left="i4",
    src_top="i4",
    src_width="i4",
    src_height="i4",
    param="f4",
    mpeg_range="i4",
    src_depth="i4",
    src_storage_max="i4",
    weights=POINTER,
    offsets=POINTER,
    filter_size="i4",
)
STRIDES = _struct(step="i8", pitch="i8", item="i8")
SOURCE_PLANE = _struct(data=POINTER, texture_base=POINTER, strides=STRIDES)
BAND = _struct(operands=POINTER, windows=POINTER, steps="i4", reversed="i4")
INPUT = _struct(
    params=KERNEL_PARAMS,
    planes=(SOURCE_PLANE, 4),
    weights_y=POINTER,
    offsets_y=POINTER,
    filter_size_y="i4",
    band_x=BAND,
    band_y=BAND,
    picture_x=("i4", 2),
    picture_y=("i4", 2),
)
BUFFERS = _struct(rows="i4", row_pitch="i4", partial="i4", kept="i4", kept_mask="i4")


@cache
def pass_dtype(inputs: int, constants: int) -> np.dtype:
    return _struct(
        inputs=(INPUT, (inputs,)),
        buffers=(BUFFERS, (inputs,)),
        target=(STRIDES, 4),
        tables=(POINTER, 6),
        constants=("f4", (constants,)),
        low=("f4", 4),
        high=("f4", 4),
        background=("f4", 4),
        kind="i4",
        first_block="i4",
        blocks_x="i4",
        tile_width="i4",
        tile_height="i4",
        staging="i4",
    )


@cache
def launch_dtype(passes: int, inputs: int, constants: int) -> np.dtype:
    return _struct(
        passes=(pass_dtype(inputs, constants), (passes,)),
        items=POINTER,
        dither=POINTER,
        blocks_per_item="i4",
    )


def layout_checks(passes: int, inputs: int, constants: int) -> str:
    """Assertions, in the macros of params.cuh, of each struct's size and each field's offset and size."""
    structs = {
        "CUDAScaleKernelParams": KERNEL_PARAMS,
        "Strides": STRIDES,
        "SourcePlane": SOURCE_PLANE,
        "Band": BAND,
        "Input": INPUT,
        "Buffers": BUFFERS,
        "Pass": pass_dtype(inputs, constants),
        "Launch": launch_dtype(passes, inputs, constants),
    }
    checks = [f"CHECK_SIZE({name}, {dtype.itemsize})" for name, dtype in structs.items()]
    for name, dtype in structs.items():
        checks += (
            f"CHECK_FIELD({name}, {key}, {field[1]}, {field[0].itemsize})"
            for key, field in (dtype.fields or {}).items()
        )
    return " ".join(checks)


@cache
def offset_of(dtype: np.dtype, *path: str | int) -> int:
    """The byte offset of a nested field, with an index after each array's name."""
    if not path:
        return 0
    if isinstance(path[0], int):
        return path[0] * dtype.base.itemsize + offset_of(dtype.base, *path[1:])
    assert dtype.fields
    inner, offset = dtype.fields[path[0]][:2]
    return offset + offset_of(inner, *path[1:])
