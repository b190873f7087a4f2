"""Plans compiled for the CPU, ready to run on any addresses."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import partial

from cudascale.backends.cpu import threads
from cudascale.backends.cpu.jit.vectors import LANES
from cudascale.backends.cpu.kernels import driver
from cudascale.backends.cpu.kernels.driver import Region, Rows
from cudascale.backends.cpu.lower import folding, regions
from cudascale.backends.cpu.lower.arithmetic import TILES_END
from cudascale.backends.cpu.lower.bands import Bands, share
from cudascale.backends.cpu.lower.surfaces import Surface
from cudascale.backends.protocol import Addresses, Call, Chain, Part, Pinned, Program
from cudascale.core.device import CPU
from cudascale.core.filters import Axis
from cudascale.core.integers import ceil_div
from cudascale.memory import devices
from cudascale.memory.arrays import NUMPY
from cudascale.plan.layout import Layout
from cudascale.plan.plan import Pass, PictureInfo, Stage

# Work is counted in samples read and written. A task's worth takes a few times as long as waking a thread.
_TASK = 1 << 20


class CpuProgram:
    """Parts compiled for the CPU. Each is one launch, unless its stages cannot all be fused."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.launches: list[Launch | ChainedLaunches] = []
        self._shortcuts: set[str] = set()
        for chain in map(Chain.of, parts):
            launches = [Launch(link) for link in chain.links]
            self.launches.append(ChainedLaunches(launches, chain.buffer_bytes) if chain.buffer_bytes else launches[0])
            self._shortcuts.update(*(launch.shortcuts for launch in launches))

    def run(self, call: Call, stream: object, pinned: Pinned) -> None:
        for launch in self.launches:
            launch.run(call.source_addresses, call.result_addresses)

    def describe(self) -> str:
        return f"cpu, with {' and '.join(sorted(self._shortcuts))}" if self._shortcuts else "cpu"


class ChainedLaunches:
    """Launches in turn, with a buffer between each and the next."""

    def __init__(self, launches: Sequence["Launch"], buffer_bytes: Sequence[int]) -> None:
        self._launches = launches
        self._buffer_bytes = buffer_bytes

    def run(self, source: Addresses, target: Addresses) -> None:
        memory = [NUMPY.empty((size,), "uint8", CPU) for size in self._buffer_bytes]
        buffers = [[NUMPY.address(each)] for each in memory]
        for launch, read, written in zip(self._launches, [source, *buffers], [*buffers, target], strict=True):
            launch.run(read, written)


class Launch:
    """One of `Plan.fused_groups` as a schedule for the native loop.

    A call writes only to its target and its thread's scratch, so any number of threads may run one at once.
    """

    def __init__(self, part: Part) -> None:
        stages = part.plan.stages
        self.shortcuts: set[str] = set()
        self._batch = part.source.batch
        self._work = sum(_work(one) for stage in stages for one in stage.passes)
        # The kernels' list of buffers is scratch, then the source's, then the target's.
        self._sources = _buffer_count(part.source)
        self._targets = _buffer_count(part.target)
        self._pack = struct.Struct(f"{1 + self._sources + self._targets}Q").pack
        reads = _surface(stages[0].source, part.source, 1)
        writes = _surface(stages[-1].target, part.target, 1 + self._sources)
        self._scratch = self._columns = TILES_END
        self._bands: Bands | None = None
        self._first_regions: list[Region] = []
        if len(stages) > 1:
            first, last = stages
            pictures = [regions.without_bars(one) if last.constant_bars else one for one in last.passes]
            passes, folds = folding.fold(first, pictures, reads)
            if folds:
                self.shortcuts.add("folding")
            self._bands = Bands(first.target, pictures, reads.may_hold_nan, folds, TILES_END)
            self._scratch = self._columns = self._bands.end
            self._first_regions = list(self._make_regions(first._replace(passes=passes), reads, self._bands.surface))
            reads = self._bands.surface
        self._last_regions = list(self._make_regions(stages[-1], reads, writes))
        self._schedules = {(0, 1): driver.pack(list(self._rows(0, 1)))}
        self._native = driver.entry()

    def run(self, source: Addresses, target: Addresses) -> None:
        """Scales the pictures at these addresses, one for each buffer of the layouts."""
        if self._work * self._batch < 2 * _TASK:
            self._run(source, target, 0, self._batch)
        else:
            _spread([(self, source, target)])

    def _make_regions(self, stage: Stage, source: Surface, target: Surface) -> Iterator[Region]:
        for whole in stage.passes:
            for one, box in regions.divide(whole, stage.transposed, stage.constant_bars):
                # The repacking kernel cannot address the ring of rows that lies between two stages.
                repacked = None if self._bands else regions.repack_region(one, box, source, target)
                if repacked:
                    self.shortcuts.add("repacking")
                    yield repacked
                    continue
                filtered = regions.filter_region(one, box, source, target, self._columns)
                self._scratch = max(self._scratch, filtered.scratch_end)
                if filtered.is_mixed:
                    self.shortcuts.add("mixing")
                yield filtered.region

    def _rows(self, number: int, slices: int) -> Iterator[Rows]:
        """The work of slice `number` of a picture. Slices share nothing, and give the same bits as the whole."""
        bands = self._bands
        if not bands:
            # Regions take turns, so that chroma made from the same pixels as luma finds them still in cache.
            turns = max(max(region.height for region in self._last_regions) // (2 * LANES * slices), 1)
            for turn in range(number * turns, (number + 1) * turns):
                yield from (
                    Rows(region, *share(region.height, turn, turn + 1, slices * turns)) for region in self._last_regions
                )
            return
        made = dict.fromkeys(self._first_regions, 0)
        for index in range(bands.count * number // slices, bands.count * (number + 1) // slices):
            for region in self._first_regions:
                if windows := bands.windows.get(region.height):
                    top, bottom = windows[index]
                    yield Rows(region, max(top, made[region]), min(bottom, region.height))
                    made[region] = bottom
            band = bands.order[index]
            yield from (
                Rows(region, *share(region.height, band, band + 1, bands.count)) for region in self._last_regions
            )

    def _run(
        self, source: Addresses, target: Addresses, first: int, last: int, number: int = 0, slices: int = 1
    ) -> None:
        if (schedule := self._schedules.get((number, slices))) is None:
            schedule = self._schedules[number, slices] = driver.pack(list(self._rows(number, slices)))
        scratch = threads.scratch(self._scratch)
        self._native(
            schedule, self._pack(scratch.address, *source[: self._sources], *target[: self._targets]), first, last
        )


def run_together(work: Sequence[tuple[Program, Call]]) -> None:
    """Runs independent calls, sharing all of their pictures out over the threads."""
    launches = []
    for program, call in work:
        assert isinstance(program, CpuProgram)
        for launch in program.launches:
            if isinstance(launch, Launch):
                launches.append((launch, call.source_addresses, call.result_addresses))
            else:  # Each link of a chain must end before the next starts.
                launch.run(call.source_addresses, call.result_addresses)
    _spread(launches)


def _spread(calls: Sequence[tuple[Launch, Addresses, Addresses]]) -> None:
    """Runs each launch on its source and target, over as many threads as the work and the cores allow."""
    work = sum(launch._work * launch._batch for launch, _, _ in calls)
    count = 1 if work < 2 * _TASK else min(devices.cpu_count(), work // _TASK)
    tasks = []
    for launch, source, target in calls:
        # Whole pictures share out best. One is cut up only if it is more than a thread's share of everything.
        slices = ceil_div(launch._work * count, max(work, 1))
        together = max(_TASK // launch._work, 1)
        for first in range(0, launch._batch, together):
            last = min(first + together, launch._batch)
            tasks += [partial(launch._run, source, target, first, last, index, slices) for index in range(slices)]
    threads.spread(tasks, count)


def _buffer_count(layout: Layout) -> int:
    return 1 + max(samples.buffer for samples in layout.components)


def _work(one: Pass) -> int:
    """The samples that a pass reads and writes. Only those within reach of a tap count, since nearest skips most."""

    def reached(axis: Axis) -> int:
        return min(axis.size, math.ceil(2 * axis.filter.reach(abs(axis.ratio)) * axis.count))

    reads = sum(reached(read.x) * reached(read.y) * len(read.components) for read in one.inputs)
    return reads + one.inputs[0].x.outputs * one.inputs[0].y.outputs * len(one.components)


def _surface(picture: PictureInfo, layout: Layout, first_buffer: int) -> Surface:
    components = tuple(samples._replace(buffer=first_buffer + samples.buffer) for samples in layout.components)
    return Surface(picture.format, layout._replace(components=components), may_hold_nan=picture.format.is_float)
