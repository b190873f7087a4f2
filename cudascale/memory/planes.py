"""Checks a frame's planes against its format, and lays them out in one block of memory."""

from collections.abc import Buffer, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudascale.core.errors import InvalidTypeError, InvalidValueError, one_line, quote
from cudascale.core.formats import SAMPLE_BYTES, PixelFormat, plane_strides, row_bytes
from cudascale.core.geometry import check_size
from cudascale.core.integers import round_up
from cudascale.memory import arrays
from cudascale.memory.arrays import Array, Shape
from cudascale.plan.values import as_int

# The pitches, in bytes, that vector loads, textures and video engines all accept.
HOST_ALIGNMENT = 64
GPU_ALIGNMENT = 256


class BlockLayout(NamedTuple):
    """Where each plane of one picture lies in a block of memory, in bytes."""

    offsets: list[int]
    pitches: list[int]
    nbytes: int


def aligned_layout(pixel_format: PixelFormat, width: int, height: int, alignment: int = HOST_ALIGNMENT) -> BlockLayout:
    """Planes one after another, with every row starting on a multiple of `alignment`."""
    shapes = pixel_format.plane_shapes(width, height)
    return _one_after_another(shapes, [round_up(row_bytes(shape, pixel_format.sample), alignment) for shape in shapes])


def _one_after_another(shapes: Sequence[Shape], pitches: list[int]) -> BlockLayout:
    offsets = []
    end = 0
    for shape, pitch in zip(shapes, pitches, strict=True):
        offsets.append(end)
        end += shape[0] * pitch
    return BlockLayout(offsets, pitches, end)


def as_block(buffer: object) -> Array:
    """`buffer` as a contiguous array."""
    if isinstance(buffer, Buffer) and not hasattr(buffer, "__dlpack__"):
        buffer = np.asarray(memoryview(buffer))
    block = arrays.adopt(buffer)
    if not (block.is_contiguous() if arrays.library_of(block) is arrays.TORCH else block.flags.c_contiguous):
        raise InvalidValueError("the buffer must be contiguous; pass the whole block, with offsets and pitches")
    return block


def planes_in_block(
    block: Array, pixel_format: PixelFormat, width: int, height: int, offsets: Any, pitches: Any
) -> list[Array]:
    """Views of `block` at a caller's offsets and pitches, which are checked. None packs them tightly."""
    sample = pixel_format.sample
    size = SAMPLE_BYTES[sample]
    shapes = pixel_format.plane_shapes(width, height)
    rows = [row_bytes(shape, sample) for shape in shapes]
    if pitches is None:
        pitches = rows
    else:
        pitches = _per_plane("pitches", [pitches] * len(shapes) if np.ndim(pitches) == 0 else pitches, len(shapes))
    if offsets is None:
        offsets = _one_after_another(shapes, pitches).offsets
    else:
        offsets = _per_plane("offsets", offsets, len(shapes))
    address = arrays.address_of(block)
    planes = []
    for index, (shape, offset, pitch, row) in enumerate(zip(shapes, offsets, pitches, rows, strict=True)):
        if pitch < row:
            raise InvalidValueError(f"plane {index} has rows of {row} bytes, so its pitch cannot be {quote(pitch)}")
        if (address + offset) % size or pitch % size:
            raise InvalidValueError(f"plane {index}'s address and pitch must be multiples of its {size}-byte samples")
        end = offset + (shape[0] - 1) * pitch + row
        if offset < 0 or end > block.nbytes:
            reach = f"starts at byte {quote(offset)}" if offset < 0 else f"ends at byte {quote(end)}"
            raise InvalidValueError(
                f"plane {index} of {width}x{height} {pixel_format.name} {reach},"
                f" but the buffer has {block.nbytes} bytes"
            )
        planes.append(
            arrays.LIBRARIES[type(block)].view(block, offset, shape, plane_strides(shape, pitch, sample), sample)
        )
    return planes


def _per_plane(name: str, values: Any, count: int) -> list[int]:
    flat = np.ravel(values).tolist()
    if len(flat) != count:
        raise InvalidValueError(f"{name} needs a value for each of the {count} plane(s), not {len(flat)}")
    return [as_int(name, value) for value in flat]


def check_planes(planes: list[Array], pixel_format: PixelFormat) -> list[Array]:
    """The planes if they fit the format, with any single-channel (H, W, 1) as (H, W)."""
    name, models = pixel_format.name, pixel_format.plane_axes
    if len(planes) != len(models):
        raise InvalidValueError(
            f"{name} has {len(models)} plane(s), not {len(planes)}; Frame.from_buffer takes one raw block"
        )
    metas = [arrays.meta_of(plane) for plane in planes]
    for index, meta in enumerate(metas):
        if meta.sample != pixel_format.sample:
            raise InvalidTypeError(
                f"plane {index} is {one_line(meta.sample)}, but {name} is stored as {pixel_format.sample}"
            )
        arrays.check_samples(meta, f"plane {index}")
    if len(places := {meta.device for meta in metas}) > 1:
        raise InvalidValueError(f"the planes are on {' and '.join(sorted(places))}; move them to one device")
    given = [meta.shape for meta in metas]
    wanted = None
    squeezed = [
        s[:-1] if len(model) == 2 < len(s) and s[-1] == 1 else s for s, model in zip(given, models, strict=True)
    ]
    for shapes in squeezed, given:
        batch_axes = len(shapes[0]) - len(models[0])
        if batch_axes in (0, 1):
            height, width = shapes[0][batch_axes : batch_axes + 2]
            check_size(width, height)
            wanted = [shapes[0][:batch_axes] + shape for shape in pixel_format.plane_shapes(width, height)]
            if shapes == wanted:
                return [
                    plane if plane.ndim == len(shape) else plane[..., 0]
                    for plane, shape in zip(planes, shapes, strict=True)
                ]
    example = wanted or f"{list(pixel_format.plane_shapes(1920, 1080))} at 1920x1080"
    raise InvalidValueError(f"planes of shapes {one_line(given)} are not {name}; expected {example}")
