"""A plan bound to the layouts of its pictures, ready to run on any addresses."""

import ctypes
import struct
from collections.abc import Sequence
from functools import cache, partial

from cudascale.cpu import driver, jobs, threads
from cudascale.cpu.arithmetic import TILES_END
from cudascale.cpu.driver import Rows
from cudascale.cpu.jobs import Side
from cudascale.layout import Layout, scratch_layout
from cudascale.plan import Plan


class Program:
    def __init__(self, plan: Plan, source: Layout, target: Layout) -> None:
        self._batch = source.batch
        self._sources = 1 + max(samples.buffer for samples in source.components)
        first, last = plan.stages[0], plan.stages[-1]
        sides = [
            Side(first.source.format, _renumbered(source, 1)),
            Side(last.target.format, _renumbered(target, 1 + self._sources)),
        ]
        between = 0
        if first is not last:
            layout, between = scratch_layout(first.target)
            sides.insert(1, Side(first.target.format, _renumbered(layout, -1)))
        self._jobs, self._scratch = [], TILES_END
        for stage, reads, writes in zip(plan.stages, sides, sides[1:]):
            for one in stage.passes:
                if plan.is_copy:
                    self._jobs += jobs.copy_jobs(one, reads, writes)
                    continue
                box = jobs.whole_grid(one)
                if stage.constant_bars:
                    self._jobs += jobs.bar_jobs(stage, one, writes)
                    one, box = jobs.without_bars(one)
                job, size = jobs.filter_job(stage, one, box, reads, writes)
                self._jobs.append(job)
                self._scratch = max(self._scratch, size)
        self._between = between
        self._schedule = driver.pack([Rows(job, 0, job.height) for job in self._jobs])
        self._native = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)(
            driver.run().address
        )

    def __call__(self, source: Sequence[int], target: Sequence[int]) -> None:
        run_all([(self, source, target)])

    def _run(self, source: Sequence[int], target: Sequence[int], first: int, last: int) -> None:
        scratch = threads.scratch.reserve(self._scratch + self._between)
        buffers = (scratch + self._scratch, scratch, *source[: self._sources], *target)
        data = struct.pack(f"{len(buffers)}q", *buffers)
        self._native(
            self._schedule, struct.pack(f"{len(buffers)}q", scratch, scratch + self._scratch, *buffers[2:]), first, last
        )


def run_all(calls: Sequence[tuple[Program, Sequence[int], Sequence[int]]]) -> None:
    tasks = [
        partial(program._run, source, target, item, item + 1)
        for program, source, target in calls
        for item in range(program._batch)
    ]
    threads.spread(tasks, threads.cores())


def _renumbered(layout: Layout, first: int) -> Layout:
    first = 1 if first < 0 else first + 1
    return layout._replace(components=tuple(s._replace(buffer=s.buffer + first) for s in layout.components))
