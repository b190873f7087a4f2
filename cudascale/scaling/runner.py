"""`Runner`: from the caller's arrays and frames to a bound plan, and from that to its backend."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cudascale.backends.protocol import Addresses, Call, Pinned, Program, backend_for
from cudascale.core.device import Device
from cudascale.core.errors import InvalidTypeError, InvalidValueError
from cudascale.core.formats import implies_full_range
from cudascale.core.geometry import Crop
from cudascale.core.tags import UNTAGGED, Color
from cudascale.memory import arrays, devices
from cudascale.memory.arrays import LIBRARIES, TORCH, Array
from cudascale.memory.frame import Frame, FrameView, planes_of
from cudascale.memory.operands import Operand
from cudascale.plan.options import ScaleSpec
from cudascale.scaling.bound_plan import BoundPlan

_PLANS_KEPT = 32
_STAGING_BYTES = 64 << 20  # how much of a batch visits another device at once

# The source's key and tags, the key of `out`, and the crop.
type _PlanKey = tuple[Hashable, Color | None, Hashable | None, Crop | None]


@dataclass(slots=True)
class BoundCall(Call):
    """A call with the plan that it runs."""

    plan: BoundPlan


class Runner:
    """Runs one spec on any source, and keeps the plans of the shapes that it has met. Threads may share it."""

    def __init__(self, spec: ScaleSpec) -> None:
        self.spec = spec
        self.pinned: Pinned = {}
        self._plans: dict[_PlanKey, BoundPlan] = {}

    def plan_for(self, given: object, crop: Crop | None) -> BoundPlan:
        """The plan of a call on this source, without `out`."""
        source, _, key = _adopt(given)
        return self._plan((key, source.color if isinstance(source, FrameView) else None, None, crop))

    def prepare(self, given: object, out: Any, crop: Crop | None) -> BoundCall:
        """Checks a call, and allocates its result unless there is an `out`. No sample is written yet."""
        source, addresses, key = _adopt(given)
        if isinstance(source, FrameView):
            color, borrowed = source.color, source.borrowed
        else:
            color, borrowed = None, source is not given
        if out is None:
            plan = self._plan((key, color, None, crop))
            result, result_addresses = plan.allocate()
            return BoundCall(source, addresses, result, result_addresses, plan.library, borrowed, plan)
        result, result_addresses, result_key = _adopt(out, writable=True)
        plan = self._plan((key, color, result_key, crop))
        plan.refuse_overlap(addresses, result_addresses)
        if result is not out and _is_av(out):
            _refuse_limited_range_in_yuvj(out.format.name, plan.color)
        borrowed = borrowed or (result.borrowed if isinstance(result, FrameView) else result is not out)
        if plan.writes_torch:
            for plane in planes_of(result):
                arrays.begin_write(plane)
            # torch's allocator is told only of calls on torch's stream.
            borrowed = borrowed or plan.library is not TORCH
        return BoundCall(source, addresses, result, result_addresses, plan.library, borrowed, plan)

    def run(self, call: BoundCall, stream: object) -> None:
        plan = call.plan
        if plan.is_staged:
            self._run_staged(call, stream)
        else:
            plan.program.run(call, stream, self.pinned)
        if plan.target.format:
            call.result.retag(plan.color)

    def run_all(self, calls: Sequence[BoundCall], stream: object) -> None:
        """Gives each backend all of its calls at once, so that it can share them out."""
        _refuse_overlaps(calls)
        by_device: dict[Device, list[tuple[Program, Call]]] = {}
        for call in calls:
            if call.plan.is_staged:
                self._run_staged(call, stream)
            else:
                by_device.setdefault(call.plan.device, []).append((call.plan.program, call))
        for device, work in by_device.items():
            backend_for(device).run_all(work, stream, self.pinned)
        for call in calls:
            if call.plan.target.format:
                call.result.retag(call.plan.color)

    def _plan(self, key: _PlanKey) -> BoundPlan:
        plan = self._plans.get(key)
        if plan is None:
            source, color, out, crop = key
            spec = self.spec if crop == self.spec.crop else replace(self.spec, crop=crop)
            target = None if out is None else Operand.from_key(out)
            plan = self._plans[key] = BoundPlan(spec, Operand.from_key(source), color or UNTAGGED, target)
            for oldest in list(self._plans)[:-_PLANS_KEPT]:  # Each of these steps is atomic, so threads need no lock.
                self._plans.pop(oldest, None)
        return plan

    def _run_staged(self, call: BoundCall, stream: object) -> None:
        """Sends the data to the device that was asked for, a bounded part of a batch at a time, and fetches it back."""
        source, result = call.source, call.result
        batch = call.plan.batch
        device = devices.resolve(self.spec.device)  # "cuda" is whichever GPU is current now.
        if not planes_of(source) or not planes_of(result):
            raise InvalidValueError(f"a view without planes cannot be sent to {device}; scale it where it is")
        pieces: list[tuple[Array, Array]] = [(source, result)]
        if batch is not None:
            nbytes = sum(plane.nbytes for plane in (*planes_of(source), *planes_of(result)))
            count = max(_STAGING_BYTES * batch // max(nbytes, 1), 1)
            pieces = [(_items(source, i, count), _items(result, i, count)) for i in range(0, batch, count)]
        for piece, target in pieces:
            planes = [arrays.move(plane, device, wait=False) for plane in planes_of(piece)]  # Fetching back waits.
            moved = Frame.wrap(planes, piece.pixel_format, piece.color) if isinstance(piece, Frame) else planes[0]
            there = self.prepare(moved, None, call.plan.spec.crop)
            self.run(there, stream)
            if stream is not None:  # The copy back is on the current stream.
                backend_for(device).wait(there.library, stream)
            for mine, theirs in zip(planes_of(target), planes_of(there.result), strict=True):
                arrays.copy(mine, theirs)


def hand_back(call: BoundCall, source: Any, out: Any, stream: object) -> Any:
    """The result of a call that has been run, as the kind of thing that the caller passed."""
    if not (isinstance(call.result, Frame) and _is_av(source if out is None else out)):
        return call.result if out is None else out
    from cudascale.memory import pyav

    backend_for(call.plan.source_device).wait(call.library, stream)  # FFmpeg never waits for our streams.
    frame = call.result.to_av() if out is None else out
    pyav.write_tags(frame, call.plan.color)
    if _is_av(source):
        pyav.copy_timing(frame, source)
    return frame


def _items(batch: Array, first: int, count: int) -> Array:
    return batch[first : first + count]


def _refuse_limited_range_in_yuvj(format_name: str, color: Color) -> None:
    if implies_full_range(format_name) and color.name("range") != "full":
        raise InvalidValueError(f"out is {format_name}, which is full range; pass range='full'")


def _refuse_overlaps(calls: Sequence[BoundCall]) -> None:
    """Each call has checked its own result. This checks that none would overwrite another call's source."""
    written = [
        each
        for call in calls
        if call.plan.is_given_out
        for each in zip(call.result_addresses, call.plan.target.metas, strict=True)
    ]
    if not written:
        return
    addresses = [address for call in calls for address in call.source_addresses]
    metas = [meta for call in calls for meta in call.plan.source.metas]
    starts = np.array(addresses)
    spans = arrays.ByteSpan(*np.array([meta.span for meta in metas]).T)
    for address, meta in written:
        for i in np.flatnonzero(arrays.spans_meet(starts, spans, address, meta.span)):
            if metas[i].device == meta.device and arrays.overlap(addresses[i], metas[i], address, meta):
                raise InvalidValueError("an out overlaps another item's source; give each result its own memory")


def _adopt(value: Any, *, writable: bool = False) -> tuple[FrameView | Array, Addresses, Hashable]:
    """`value` as a frame or as an array of a library that we know, with its addresses and its key."""
    if isinstance(value, FrameView):
        return value, value.addresses, value.key
    library = LIBRARIES.get(type(value))
    if library is not None:
        address, key = library.probe(value)
        return value, (address,), key
    if not _is_av(value):
        return _adopt(arrays.adopt(value, writable=writable))
    from cudascale.memory import pyav

    if writable and not pyav.is_shared(value):
        raise InvalidTypeError(f"cannot write {value.format.name} frames; give out one of cudascale's formats")
    return _adopt(Frame.from_av(value))


def _is_av(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("av"), "VideoFrame", ()))
