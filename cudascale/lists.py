"""Recognises a list of GPU arrays that can become one tensor batch in a single launch, and describes it by columns."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from cudascale import arrays
from cudascale.arrays import CUPY, KINDS, TORCH, Kind, Meta
from cudascale.cuda.ragged import Items, RaggedProgram
from cudascale.cuda.tiling import MAX_BANDED_STEP
from cudascale.formats import SAMPLE_BYTES
from cudascale.geometry import MAX_OVERHANG, MAX_PIXELS, MAX_SIDE, MIN_CROP, SLACK
from cudascale.job import Job
from cudascale.layout import Layout
from cudascale.operands import Axes, Operand
from cudascale.options import Options, as_rows
from cudascale.plan import Plan, make_plan
from cudascale.tags import Color

# An array's address, device, type, shape and strides. Mapping these is several times as quick as probing each array.
_GETTERS: dict[Kind, list[Callable[[Any], Any]]] = {
    CUPY: [attrgetter(name) for name in ("data.ptr", "data.device_id", "dtype", "shape", "strides")],
    TORCH: [methodcaller("data_ptr"), *map(attrgetter, ("device", "dtype", "shape")), methodcaller("stride")],
}


def bind_list(options: Options, sources: Sequence[Any], crops: np.ndarray, out: Any) -> Callable[..., object] | None:
    """A program that fills `out` from single pictures, each with a row of `crops` (NaN for none).

    None means that the list must go item by item, which is also where any fault in it is reported.
    """
    kind, count, framing = KINDS[type(sources[0])], len(sources), options.framing
    addresses, devices, dtypes, shapes, strides = (list(map(getter, sources)) for getter in _GETTERS[kind])
    first, (out_address, out_key) = arrays.meta_of(sources[0]), arrays.probe(out)
    if devices.count(devices[0]) < count or dtypes.count(dtypes[0]) < count or len({*map(len, shapes)}) > 1:
        return None
    size, model = SAMPLE_BYTES[first.sample], Axes.of(first, options.layout)
    address = np.array(addresses)
    shape, stride = (as_rows(each, len(first.shape), "q") for each in (shapes, strides))
    stride = stride * size if kind is TORCH else stride
    axes = {name: (shape[:, i], stride[:, i]) for i, name in enumerate(model.names)}
    (width, step), (height, pitch) = axes["w"], axes["h"]
    channels, apart = axes.get("c", (np.ones(count, int), np.zeros(count, int)))

    whole = np.isnan(crops[:, 0])
    left, top, across, down = (
        np.where(whole, [0 * width, 0 * width, width, height], crops.T) if whole.any() else crops.T
    )
    reach, (low, high) = (shape - 1) * stride, arrays.spell_out(out_key).span
    assert framing.width
    assert framing.height
    fine = (channels == model.c[0]) & (step == model.w[1]) & ((apart == model.c[1]) | (not model.interleaved))
    fine &= axes["n"][0] == 1 if "n" in axes else True
    fine &= (shape.min(axis=1) > 0) & (np.maximum(width, height) <= MAX_SIDE) & (width * height <= MAX_PIXELS)
    fine &= (address | pitch | apart) % size == 0
    fine &= np.maximum(left + across - width, top + down - height) <= MAX_OVERHANG
    across, down = np.minimum(across, width - left), np.minimum(down, height - top)
    fine &= np.minimum(across, down) >= MIN_CROP
    fine &= np.maximum(across, down) <= MAX_BANDED_STEP * min(framing.width, framing.height)
    below, above = address + np.minimum(reach, 0).sum(axis=1), address + np.maximum(reach, 0).sum(axis=1) + size
    if not (fine & ((above <= out_address + low) | (below >= out_address + high))).all():
        return None
    program, job = _program(options, _stand_in(first, model), out_key)
    picture = job.parts[0].plan.stages[0].source
    columns, rows = np.floor(left + SLACK), np.floor(top + SLACK)
    # A complex number is the quickest pair to make and to hash.
    x, y = (left - columns + 1j * across).tolist(), (top - rows + 1j * down).tolist()

    def plan(item: int) -> Plan:
        crop = float(left[item]), float(top[item]), float(across[item]), float(down[item])
        source = picture._replace(width=int(width[item]), height=int(height[item]))
        return make_plan(source, job.parts[0].plan.result.format, options._replace(crop=crop))

    if framing.fit != "stretch":  # Then each axis depends on both sides.
        x = y = list(zip(x, y, strict=True))
    return program.bind(Items(address, pitch, apart, (columns, rows), (x, y), plan))


def _stand_in(meta: Meta, axes: Axes) -> Meta:
    """A small picture whose pixels are laid out like these, so that lists share a program whatever their sizes."""
    pitch = 16 * axes.w[1]
    found = {
        "n": (1, 0),
        "h": (16, pitch),
        "w": (16, axes.w[1]),
        "c": axes.c if axes.interleaved else (axes.c[0], 16 * pitch),
    }
    shape, strides = zip(*(found[name] for name in axes.names), strict=True)
    return meta._replace(shape=shape, strides=strides)


@lru_cache(4)
def _program(options: Options, source: Meta, out_key: Hashable) -> tuple[RaggedProgram, Job]:
    batch = arrays.spell_out(out_key)
    lead = (1,) * ("n" in Axes.of(source, options.layout).names)
    item = batch._replace(shape=lead + batch.shape[1:], strides=batch.strides[1 - len(lead) :])
    job = Job(options._replace(crop=None), Operand(None, (source,)), Color(), Operand(None, (item,)))
    plan, reads, writes = job.parts[0]
    writes = Layout(batch.shape[0], tuple(samples._replace(stride=batch.strides[0]) for samples in writes.components))
    bars = options.framing.fit == "pad" and options.conversion.background is not None
    return RaggedProgram(plan, reads, writes, job.home, bars), job
