"""A plan bound to the layouts of its pictures, ready to run on any addresses."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import partial

from cudascale.cpu import driver, folding, jobs, threads
from cudascale.cpu.arithmetic import TILES_END
from cudascale.cpu.bands import Bands, share
from cudascale.cpu.driver import Job, Rows
from cudascale.cpu.sides import Side
from cudascale.cpu.vectors import LANES
from cudascale.filters import Axis
from cudascale.layout import Layout
from cudascale.plan import Pass, Picture, Plan, Stage

# Work is counted in samples read and written. A task's worth takes a few times as long as waking a thread.
_TASK = 1 << 20

Addresses = Sequence[int]


class Program:
    """A call writes only to its target and its thread's scratch, so any number of threads may run one at once."""

    def __init__(self, plan: Plan, source: Layout, target: Layout) -> None:
        first, last = plan.stages[0], plan.stages[-1]
        self._batch = source.batch
        self._work = sum(_work(one) for stage in plan.stages for one in stage.passes)
        # The kernels' list of buffers is scratch, then the source's, then the target's.
        self._sources, self._targets = (1 + max(one.buffer for one in side.components) for side in (source, target))
        self._pack = struct.Struct(f"{1 + self._sources + self._targets}Q").pack
        reads, writes = _side(first.source, source, 1), _side(last.target, target, 1 + self._sources)
        self._scratch = self._columns = TILES_END
        self._bands: Bands | None = None
        self._first_jobs: list[Job] = []
        if first is not last:
            pictures = [next(jobs.divide(one, last.transposed, last.constant_bars))[0] for one in last.passes]
            passes, folds = folding.fold(first, pictures, reads)
            self._bands = Bands(first.target, pictures, reads.may_hold_nan, folds, TILES_END)
            self._scratch = self._columns = self._bands.end
            self._first_jobs = list(self._make_jobs(first._replace(passes=passes), reads, self._bands.side))
            reads = self._bands.side
        self._last_jobs = list(self._make_jobs(last, reads, writes))
        self._schedules = {(0, 1): driver.pack(list(self._rows(0, 1)))}
        self._native = driver.entry()

    def __call__(self, source: Addresses, target: Addresses) -> None:
        """Scales the pictures at these addresses, one for each buffer of the layouts."""
        if self._work * self._batch < 2 * _TASK:
            self._run(source, target, 0, self._batch)
        else:
            run_all([(self, source, target)])

    def _make_jobs(self, stage: Stage, source: Side, target: Side) -> Iterator[Job]:
        for whole in stage.passes:
            for one, box in jobs.divide(whole, stage.transposed, stage.constant_bars):
                if self._bands or not (job := jobs.repack_job(one, box, source, target)):  # It knows of no rings.
                    job, end = jobs.filter_job(one, box, source, target, self._columns)
                    self._scratch = max(self._scratch, end)
                yield job

    def _rows(self, part: int, parts: int) -> Iterator[Rows]:
        """The work of one of `parts` parts of a picture. Parts share nothing, and give the same bits as the whole."""
        if not (bands := self._bands):
            # Jobs take turns, so that chroma made from the same pixels as luma finds them still in cache.
            turns = max(max(job.height for job in self._last_jobs) // (2 * LANES * parts), 1)
            for turn in range(part * turns, (part + 1) * turns):
                yield from (Rows(job, *share(job.height, turn, turn + 1, parts * turns)) for job in self._last_jobs)
            return
        made = dict.fromkeys(self._first_jobs, 0)
        for index in range(bands.count * part // parts, bands.count * (part + 1) // parts):
            for job in self._first_jobs:
                if windows := bands.windows.get(job.height):
                    top, bottom = windows[index]
                    yield Rows(job, max(top, made[job]), min(bottom, job.height))
                    made[job] = bottom
            band = bands.order[index]
            yield from (Rows(job, *share(job.height, band, band + 1, bands.count)) for job in self._last_jobs)

    def _run(self, source: Addresses, target: Addresses, first: int, last: int, part: int = 0, parts: int = 1) -> None:
        if (schedule := self._schedules.get((part, parts))) is None:
            schedule = self._schedules[part, parts] = driver.pack(list(self._rows(part, parts)))
        scratch = threads.scratch(self._scratch)
        self._native(
            schedule, self._pack(scratch.address, *source[: self._sources], *target[: self._targets]), first, last
        )


def run_all(calls: Sequence[tuple[Program, Addresses, Addresses]]) -> None:
    """Runs each program on its source and target, over as many threads as the work and the cores allow."""
    work = sum(program._work * program._batch for program, _, _ in calls)
    count = 1 if work < 2 * _TASK else min(threads.cores(), work // _TASK)
    tasks = []
    for program, source, target in calls:
        # Whole pictures share out best. One is cut up only if it is more than a thread's share of everything.
        parts, together = -(-program._work * count // max(work, 1)), max(_TASK // program._work, 1)
        for first in range(0, program._batch, together):
            last = min(first + together, program._batch)
            tasks += [partial(program._run, source, target, first, last, part, parts) for part in range(parts)]
    threads.spread(tasks, count)


def _work(one: Pass) -> int:
    """Nearest skips most of a picture that it shrinks, so no more samples count than the taps could reach."""

    def reached(axis: Axis) -> int:
        return min(axis.size, math.ceil(2 * axis.filter.reach(abs(axis.step)) * axis.count))

    reads = sum(reached(read.x) * reached(read.y) * len(read.components) for read in one.inputs)
    return reads + one.inputs[0].x.outputs * one.inputs[0].y.outputs * len(one.components)


def _side(picture: Picture, layout: Layout, first_buffer: int) -> Side:
    components = tuple(samples._replace(buffer=first_buffer + samples.buffer) for samples in layout.components)
    return Side(picture.format, layout._replace(components=components), may_hold_nan=picture.format.is_float)
