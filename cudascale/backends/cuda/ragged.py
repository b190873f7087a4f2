"""One launch for a list of arrays that differ in size or crop, but give results of one size.

Planning each would take longer than scaling it. So one item is planned as a model, and the rest only get an `Input`
struct each, put together with NumPy from their addresses and from tables that are looked up by length.
"""

import copy
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cudascale.backends.cuda import runtime, streams
from cudascale.backends.cuda.params import INPUT, Input
from cudascale.backends.cuda.program import Launch
from cudascale.backends.cuda.select.launch_plan import LaunchPlan
from cudascale.backends.cuda.select.tiling import Footprint
from cudascale.backends.cuda.tables import AxisTables
from cudascale.memory.devices import load_cupy
from cudascale.plan.layout import Layout
from cudascale.plan.plan import Plan

_TABLE_BYTES = 64 << 20
# The columns of `_TableCache.demands`. The first three are a `Footprint`, and the last is how far `fit` moves the crop.
_RATIO, _K_STEPS, _OVERLAP_K_STEPS, _MOVE = range(4)


class Items(NamedTuple):
    """The arrays of a list, by columns: each field has an element for each array."""

    addresses: np.ndarray
    pitches: np.ndarray
    channel_strides: np.ndarray
    origins: tuple[np.ndarray, np.ndarray]  # the first column and row that its crop touches
    keys: tuple[Sequence[Hashable], Sequence[Hashable]]  # equal where the horizontal, or vertical, tables are
    plan: Callable[[int], Plan]


def _fields(*axes: AxisTables) -> np.ndarray:
    """The words of an `Input` struct in which only these axes' fields are set, ready to be or-ed with the rest."""
    record = Input()
    for axis in axes:
        axis.fill(record)
    return np.frombuffer(record, np.uint64)


class _TableCache:
    """The tables met so far along one axis, with their fields and demands as rows that NumPy can pick from."""

    def __init__(self) -> None:
        self.places: dict[Hashable, int] = {}
        self.tables: list[AxisTables] = []
        self.fields = np.empty((0, INPUT.itemsize // 8), np.uint64)
        self.demands = np.empty((0, 4))
        self.nbytes = 0

    def find(self, keys: Sequence[Hashable], make: Callable[[int], tuple[AxisTables, int]]) -> np.ndarray:
        """The row of each key. `make` is given the index of an item whose key is new."""
        places = list(map(self.places.get, keys))
        if None in places:
            missing = {key: item for item, key in enumerate(keys) if key not in self.places}
            made, moves = zip(*map(make, missing.values()), strict=True)
            fields = np.array([_fields(each) for each in made])
            demands = [
                (abs(each.axis.ratio), each.band.k_steps, each.band.overlap_k_steps, move)
                for each, move in zip(made, moves, strict=True)
            ]
            self.fields = np.concatenate([self.fields, fields])
            self.demands = np.concatenate([self.demands, demands])
            self.places |= {key: place for place, key in enumerate(missing, len(self.tables))}
            self.tables += made
            self.nbytes += sum(each.nbytes for each in made)
            places = list(map(self.places.get, keys))
        return np.array(places)


class RaggedProgram:
    """The launches and tables for lists of arrays that are laid out like one model."""

    def __init__(self, model: Plan, source: Layout, target: Layout, device: int, constant_bars: bool) -> None:
        model = model._replace(stages=(*model.stages[:-1], model.stages[-1]._replace(constant_bars=constant_bars)))
        self._model = LaunchPlan(
            model, source._replace(batch=target.batch), target, runtime.limits(device), device, any_ratio=True
        )
        self._tables = _TableCache(), _TableCache()
        self._launches: dict[tuple[float, ...], tuple[Launch, np.ndarray]] = {}
        self._spare: list[Any] = []  # pinned memory for a call that is being captured
        self._lock = threading.Lock()

    def bind(self, items: Items) -> streams.Enqueue | None:
        """A program for these items; None if one of them is beyond the tensor-core kernel."""
        if not self._model.terms:
            return None
        with self._lock:
            if sum(cache.nbytes for cache in self._tables) > _TABLE_BYTES:
                self._tables = _TableCache(), _TableCache()
            across, down = caches = self._tables
            known = len(across.tables) + len(down.tables)
            x, y = (caches[i].find(items.keys[i], partial(self._make, items, i)) for i in (0, 1))
            if len(across.tables) + len(down.tables) > known:
                runtime.finish_uploads(self._model.device)
            widest = across.demands[x].max(axis=0).tolist()
            ratio = math.ceil(4 * widest[_RATIO]) / 4  # Rounding up to quarters lets lists share a launch.
            launch, common = self._launch(ratio, int(widest[_K_STEPS]), int(down.demands[y, _OVERLAP_K_STEPS].max()))
        if launch.choice.variant.kernel != "tensor-core":
            return None
        # The three arrays set different fields of the struct and hold zeros elsewhere, so or-ing them joins them.
        inputs = ((across.fields[x] | down.fields[y])[:, None] | common).view(INPUT)[..., 0]
        inputs["params"]["src_left"] = (items.origins[0] + across.demands[x, _MOVE])[:, None]
        inputs["params"]["src_top"] = (items.origins[1] + down.demands[y, _MOVE])[:, None]
        for p, route in enumerate(self._model.routes):
            memory = route.sources[0].memory
            for index, plane in enumerate(memory.planes):
                planes = inputs["planes"][:, p, index]
                planes["data"] = items.addresses + memory.components[plane.members[0]] * items.channel_strides
                planes["strides"]["pitch"] = items.pitches
        return lambda _, target, stream, capturing: (self._run(launch, inputs, target[0], stream, capturing), caches)

    def _make(self, items: Items, vertical: int, item: int) -> tuple[AxisTables, int]:
        read = items.plan(item).stages[-1].passes[0].inputs[0]
        return self._model.table_for(read, vertical), (read.left, read.top)[vertical] - items.origins[vertical][item]

    def _launch(self, ratio: float, k_steps: int, overlap_k_steps: int) -> tuple[Launch, np.ndarray]:
        """A launch with room for these demands, and each of its passes' inputs without the model's tables."""
        found = self._launches.get((ratio, k_steps, overlap_k_steps))
        if found is None:
            choice = copy.copy(self._model)
            choice.retile(Footprint(ratio, k_steps, overlap_k_steps))
            launch = Launch(choice)
            pairs = zip(launch.block.struct.passes, (route.sources[0] for route in choice.routes), strict=True)
            # Exclusive-or with the model's own table fields sets just those fields to zero.
            common = np.array([np.frombuffer(one.inputs[0], np.uint64) ^ _fields(own.x, own.y) for one, own in pairs])
            found = self._launches[ratio, k_steps, overlap_k_steps] = launch, common
        return found

    def _run(self, launch: Launch, inputs: np.ndarray, target: int, stream: Any, capturing: bool) -> object:
        cuda = load_cupy().cuda
        choice = launch.choice
        for p, out in enumerate(route.target for route in choice.routes):
            inputs["params"]["dst"][:, p, : len(out.planes)] = [target + plane.samples.offset for plane in out.planes]
        # Pinned memory cannot be allocated while a graph is being captured, so the warming call sets some aside.
        staged = self._spare.pop() if capturing and self._spare else cuda.alloc_pinned_memory(inputs.nbytes)
        if not (capturing or self._spare):
            self._spare.append(cuda.alloc_pinned_memory(inputs.nbytes))
        np.frombuffer(staged, np.uint8, inputs.nbytes)[:] = inputs.view(np.uint8).ravel()
        with runtime.scratch(inputs.nbytes, stream, capturing) as address:
            cuda.runtime.memcpyAsync(address, staged.ptr, inputs.nbytes, cuda.runtime.memcpyHostToDevice, stream.ptr)
            launch.run_ragged(address, stream)
        if not capturing:
            streams.keep_until_done(staged, stream.ptr, choice.device)
        return staged, launch
