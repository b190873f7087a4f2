"""Plans a request for the shapes and strides of one source, and settles what its result must be."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudascale.backends.protocol import Part
from cudascale.core.errors import InvalidTypeError, InvalidValueError
from cudascale.core.formats import PixelFormat, array_format
from cudascale.core.tags import UNTAGGED, Color
from cudascale.memory import arrays
from cudascale.memory.arrays import TORCH, Shape
from cudascale.memory.operands import Axes, Extent, Operand, frame_axes, frame_layout
from cudascale.plan.options import ScaleSpec, TensorSpec
from cudascale.plan.plan import PictureInfo, make_plan
from cudascale.plan.values import Rgb

_TENSOR_FAMILIES = {1: "gray", 3: "rgb", 4: "rgb"}  # by the number of channels
_MOST_CHANNELS = 4  # that one plan takes


class CallPlan(NamedTuple):
    """What an executor is to do for a call, and the result that it writes."""

    parts: Sequence[Part]
    target: Operand
    batch: int | None  # None for a source without a batch axis


def plan_call(spec: ScaleSpec, source: Operand, color: Color, out: Operand | None) -> CallPlan:
    """`color` holds a frame's tags. Without `out`, the target describes a dense result to allocate."""
    if source.format and spec.layout:
        raise InvalidValueError("layout applies to arrays; a frame's format already says how it is stored")
    if not source.format and (spec.format or any(spec.color)):
        raise InvalidValueError("format and colour tags apply to frames; wrap the array, as in Frame([array], 'rgb24')")
    axes = frame_axes(source)[0] if source.format else Axes.of(source.metas[0], spec.layout)
    if isinstance(spec, TensorSpec):
        return _plan_tensor(spec, source, axes, color, out)
    if source.format:
        return _plan_frame(spec, source, axes, PictureInfo(source.format, axes.w.length, axes.h.length, color), out)
    return _plan_array(spec, source, axes, out)


def _plan_frame(spec: ScaleSpec, source: Operand, axes: Axes, picture: PictureInfo, out: Operand | None) -> CallPlan:
    plan = make_plan(picture, spec.format or picture.format, spec)
    result = plan.result
    batch_axis = () if axes.batch is None else (axes.batch,)
    shapes = [batch_axis + shape for shape in result.format.plane_shapes(result.width, result.height)]
    target = _target(spec, source, out, result.format, shapes, result.format.sample)
    return CallPlan([Part(plan, frame_layout(source), frame_layout(target))], target, axes.batch)


def _plan_array(spec: ScaleSpec, source: Operand, axes: Axes, out: Operand | None) -> CallPlan:
    sample = source.metas[0].sample
    channels = axes.c.length
    size = spec.framing.place(axes.w.length, axes.h.length, spec.crop, (1, 1)).size
    target = _target(spec, source, out, None, [axes.shape(*size)], sample)
    background = spec.conversion.background or (0.0,)
    if isinstance(background, Rgb):
        background = background.levels(channels, array_format("array", sample, 1, False).peak)
        spec = replace(spec, background=background)
    if len(background) not in (1, channels):
        raise InvalidValueError(
            f"background has {len(background)} values for {channels} channel(s); give one, or one each"
        )
    reads, writes = axes, Axes.named(target.metas[0], axes.names)
    # In linear light, the last of two or four channels is taken for alpha.
    channels_are_alike = len(background) == 1 and not (spec.linear and channels in (2, 4))
    if channels_are_alike and reads.is_a_batch_of_planes and writes.is_a_batch_of_planes:
        reads, writes = reads.as_batch_of_planes(), writes.as_batch_of_planes()
        channels = 1
    together = 1 if spec.linear and channels > _MOST_CHANNELS else _MOST_CHANNELS
    parts = []
    for first in range(0, channels, together):
        group = range(first, min(first + together, channels))
        if len(background) > 1:
            spec = replace(spec, background=background[first : group.stop])
        before, after = (array_format("array", sample, len(group), side.interleaved) for side in (reads, writes))
        plan = make_plan(PictureInfo(before, axes.w.length, axes.h.length), after, spec)
        parts.append(Part(plan, reads.layout(group), writes.layout(group)))
    return CallPlan(parts, target, axes.batch)


def _plan_tensor(spec: TensorSpec, source: Operand, axes: Axes, color: Color, out: Operand | None) -> CallPlan:
    if spec.dtype == "bfloat16" and (out or source).metas[0].library is not TORCH:
        raise InvalidTypeError("only torch has bfloat16; pass torch tensors, or use dtype='float16'")
    channels = axes.c.length
    if source.format:
        picture = PictureInfo(source.format, axes.w.length, axes.h.length, color)
        layout = frame_layout(source)
    elif channels in _TENSOR_FAMILIES:
        pixel_format = array_format(_TENSOR_FAMILIES[channels], source.metas[0].sample, channels, axes.interleaved)
        picture = PictureInfo(pixel_format, axes.w.length, axes.h.length, UNTAGGED)
        layout = axes.layout(range(channels))
    else:
        raise InvalidValueError(f"to_tensor takes 1, 3 or 4 channels (gray, RGB or RGBA), not {channels}")
    plan = make_plan(picture, array_format("rgb", spec.dtype, 3, spec.order == "hwc"), spec)
    names = spec.order if axes.batch is None else f"n{spec.order}"
    shape = axes._replace(names=names, c=Extent(3, 0)).shape(plan.result.width, plan.result.height)
    target = _target(spec, source, out, None, [shape], spec.dtype)
    order = range(3) if spec.channels == "rgb" else range(2, -1, -1)
    return CallPlan([Part(plan, layout, Axes.named(target.metas[0], names).layout(order))], target, axes.batch)


def _target(
    spec: ScaleSpec,
    source: Operand,
    out: Operand | None,
    pixel_format: PixelFormat | None,
    shapes: list[Shape],
    sample: str,
) -> Operand:
    """`out` if it can hold a result of these shapes, and without one a dense result beside the source."""
    device = source.metas[0].device
    wanted = Operand.dense(pixel_format, shapes, sample, source.metas[0].library, device)
    if out is None:
        return wanted
    if str(out) != str(wanted):
        advice = "" if spec.width or spec.height else "; pass width and height"
        raise InvalidValueError(f"out is {out}, but the result is {wanted}{advice}")
    for meta in out.metas:
        if meta.device != device:
            raise InvalidValueError(f"out is on {meta.device}, but the source is on {device}; put them on one device")
        if not meta.writable:
            raise InvalidValueError("out is read-only; pass memory that can be written")
        if meta.is_broadcast:
            raise InvalidValueError("out is broadcast, so its pixels share memory; pass an array of its own")
        arrays.check_samples(meta._replace(sample=sample.replace("bfloat", "float")), "out")
    return out
