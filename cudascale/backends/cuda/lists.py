"""Recognises a list of GPU arrays that can become one tensor batch in a single launch, and describes it by columns.

None from either function means that the list must go item by item, which is also where any fault in it is reported.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter, methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cudascale.backends.cuda.ragged import Items, RaggedProgram
from cudascale.backends.cuda.select.tiling import MAX_TENSOR_CORE_RATIO
from cudascale.backends.parts import plan_call
from cudascale.core import geometry
from cudascale.core.formats import SAMPLE_BYTES
from cudascale.core.tags import UNTAGGED
from cudascale.memory import arrays
from cudascale.memory.arrays import CUPY, LIBRARIES, TORCH, Array, ArrayLibrary, Meta
from cudascale.memory.operands import Axes, Extent, Operand
from cudascale.plan.layout import Layout
from cudascale.plan.options import TensorSpec
from cudascale.plan.plan import Plan, make_plan
from cudascale.plan.values import as_rows

if TYPE_CHECKING:
    from cudascale.backends.cuda.streams import Enqueue

_FEWEST_ITEMS = 4  # A shorter list is quicker item by item.

# An array's address, device, type, shape and strides. Mapping these is several times as quick as probing each array.
_GETTERS: dict[ArrayLibrary, list[Callable[[Any], Any]]] = {
    CUPY: [attrgetter(name) for name in ("data.ptr", "data.device_id", "dtype", "shape", "strides")],
    TORCH: [methodcaller("data_ptr"), *map(attrgetter, ("device", "dtype", "shape")), methodcaller("stride")],
}


class _Columns(NamedTuple):
    """The arrays of a list, with an element for each. Lengths and byte strides are by the name of the axis."""

    addresses: np.ndarray
    lengths: dict[str, np.ndarray]
    strides: dict[str, np.ndarray]


def batch_for(spec: TensorSpec, sources: Sequence[Array], out: Array | None) -> Array | None:
    """`out`, or a new batch, if the request gives every item one size and the items are arrays of one type."""
    if not (spec.width and spec.height) or spec.fit == "inside":
        return None
    first = arrays.meta_of(sources[0])
    if len(sources) < _FEWEST_ITEMS or len({*map(type, sources)}) > 1 or Axes.of(first, spec.layout).n.length != 1:
        return None
    lengths = {"c": 3, "h": spec.height, "w": spec.width}
    shape = (len(sources), *(lengths[name] for name in spec.order))
    if out is None and (spec.dtype != "bfloat16" or first.library is TORCH):
        out = first.library.empty(shape, spec.dtype, first.device)
    if out is None or not arrays.library_of(out) or tuple(out.shape) != shape or not arrays.meta_of(out).strides[0]:
        return None
    return out


def bind_list(spec: TensorSpec, sources: Sequence[Array], crops: np.ndarray, out: Array) -> "Enqueue | None":
    """A launch that fills `out` from single pictures, each with a row of `crops` (NaN for none)."""
    first = arrays.meta_of(sources[0])
    model = Axes.of(first, spec.layout)
    columns = _gather(sources, first, model)
    if columns is None or not _are_laid_out_like(model, columns, SAMPLE_BYTES[first.sample]):
        return None
    width, height = columns.lengths["w"], columns.lengths["h"]
    is_uncropped = np.isnan(crops[:, 0])
    if is_uncropped.any():
        crops = np.where(is_uncropped, [np.zeros_like(width), np.zeros_like(height), width, height], crops.T).T
    left, top, crop_width, crop_height = crops.T
    if not (
        geometry.is_within_limits(width, height).all()
        and geometry.is_crop_inside(left, top, crop_width, crop_height, width, height).all()
    ):
        return None
    crop_width = np.minimum(crop_width, width - left)
    crop_height = np.minimum(crop_height, height - top)
    assert spec.width and spec.height
    if max(crop_width.max(), crop_height.max()) > MAX_TENSOR_CORE_RATIO * min(spec.width, spec.height):
        return None
    out_address, out_key = arrays.probe(out)
    spans = arrays.span(list(columns.lengths.values()), list(columns.strides.values()), SAMPLE_BYTES[first.sample])
    if arrays.spans_meet(columns.addresses, spans, out_address, arrays.decode_key(out_key).span).any():
        return None

    program, model_plan = _program(spec, _stand_in(first, model), out_key)
    first_column, first_row = geometry.first_sample(left), geometry.first_sample(top)
    # An axis's table depends on where in a pixel the crop starts and on its length. The two are held as a complex
    # number, which is the quickest pair to make and to hash.
    x_keys = (left - first_column + 1j * crop_width).tolist()
    y_keys = (top - first_row + 1j * crop_height).tolist()
    if spec.fit != "stretch":  # Then each axis depends on both sides.
        x_keys = y_keys = list(zip(x_keys, y_keys, strict=True))

    def plan(item: int) -> Plan:
        crop = float(left[item]), float(top[item]), float(crop_width[item]), float(crop_height[item])
        source = model_plan.stages[0].source._replace(width=int(width[item]), height=int(height[item]))
        return make_plan(source, model_plan.result.format, replace(spec, crop=crop))

    pitches, channel_strides = columns.strides["h"], columns.strides["c"]
    origins = first_column, first_row
    return program.bind(Items(columns.addresses, pitches, channel_strides, origins, (x_keys, y_keys), plan))


def _gather(sources: Sequence[Array], first: Meta, model: Axes) -> _Columns | None:
    """None if the arrays differ in device, sample type or rank."""
    count = len(sources)
    getters = _GETTERS[LIBRARIES[type(sources[0])]]
    addresses, devices, dtypes, shapes, strides = (list(map(getter, sources)) for getter in getters)
    if devices.count(devices[0]) < count or dtypes.count(dtypes[0]) < count or len({*map(len, shapes)}) > 1:
        return None
    shape_rows, stride_rows = (as_rows(each, len(first.shape), "q") for each in (shapes, strides))
    if first.library is TORCH:  # It counts strides in samples.
        stride_rows = stride_rows * SAMPLE_BYTES[first.sample]
    columns = _Columns(np.array(addresses), dict(zip(model.names, shape_rows.T)), dict(zip(model.names, stride_rows.T)))
    if "c" not in model.names:
        columns.lengths["c"] = np.ones(count, int)
        columns.strides["c"] = np.zeros(count, int)
    return columns


def _are_laid_out_like(model: Axes, columns: _Columns, sample_bytes: int) -> bool:
    """Whether every array is one picture whose pixels are stored as the model's are, at whole samples."""
    lengths, strides = columns.lengths, columns.strides
    alike = (lengths["c"] == model.c.length) & (strides["w"] == model.w.stride)
    if model.interleaved:
        alike &= strides["c"] == model.c.stride
    if "n" in lengths:
        alike &= lengths["n"] == 1
    alike &= (columns.addresses | strides["h"] | strides["c"]) % sample_bytes == 0
    return bool(alike.all())


def _stand_in(meta: Meta, axes: Axes) -> Meta:
    """A small picture whose pixels are laid out like these, so that lists share a program whatever their sizes."""
    pitch = 16 * axes.w.stride
    found = {
        "n": Extent(1, 0),
        "h": Extent(16, pitch),
        "w": Extent(16, axes.w.stride),
        "c": axes.c if axes.interleaved else Extent(axes.c.length, 16 * pitch),
    }
    extents = [found[name] for name in axes.names]
    return meta._replace(shape=tuple(each.length for each in extents), strides=tuple(each.stride for each in extents))


@lru_cache(4)
def _program(spec: TensorSpec, source: Meta, out_key: Hashable) -> tuple[RaggedProgram, Plan]:
    """The program for lists like `source`, and the plan that it is modelled on."""
    batch = arrays.decode_key(out_key)
    if "n" in Axes.of(source, spec.layout).names:
        item = batch._replace(shape=(1, *batch.shape[1:]))
    else:
        item = batch._replace(shape=batch.shape[1:], strides=batch.strides[1:])
    (part,) = plan_call(replace(spec, crop=None), Operand(None, (source,)), UNTAGGED, Operand(None, (item,))).parts
    components = tuple(samples._replace(stride=batch.strides[0]) for samples in part.target.components)
    has_bars = spec.fit == "pad" and spec.background != "replicate"
    assert source.device.gpu is not None
    program = RaggedProgram(part.plan, part.source, Layout(batch.shape[0], components), source.device.gpu, has_bars)
    return program, part.plan
