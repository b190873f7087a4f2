"""The CPU's sections. Threads are limited by running in processes that may use one core, or two."""

import os
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator

from benchmarks.harness.row import Row, geometric_mean_row
from benchmarks.harness.timing import Call, elapsed, fresh_process
from benchmarks.scaling.cases import CPU_HEADLINE, UHD, Case, draw_cases
from benchmarks.scaling.check import is_right
from benchmarks.scaling.cpu_peers import PEERS
from benchmarks.scaling.workload import Workload

ROUNDS = 5
SWSCALES_KINDS = ("frame", "to rgb", "conversion")


def medians(calls: dict[str, Call], clock: Callable[[], float] = time.perf_counter) -> dict[str, float]:
    """The calls take turns, so that a busy moment falls on all alike. The first round warms up."""
    rounds = [{name: elapsed(call, clock=clock) for name, call in calls.items()} for _ in range(ROUNDS + 1)]
    return {name: statistics.median(taken[name] for taken in rounds[1:]) for name in calls}


def beside_peers(case: Case, peers: list[str]) -> Row:
    """A frame a call, and everyone allocates their results, because not every peer can write into a given one."""
    work = Workload(case, "cpu")
    count = min(work.count, 500)
    frames = [work.source[index : index + 1] for index in range(count)]

    def ours() -> None:
        for frame in frames:
            work.scaler(frame)

    row = Row(case.name, 0, "ms", is_right(case, frames[-1], work.scaler(frames[-1])))
    calls = {"ours": ours}
    for peer in peers:
        if (call := row.attempt(peer, PEERS[peer], case, count)) and row.attempt(peer, elapsed, call):
            calls[peer] = call
    # On one core, the process's own CPU time is the wall-clock time less what other programs took.
    row.peers = {name: taken / count / 1000 for name, taken in medians(calls, time.process_time).items()}
    row.value = row.peers.pop("ours")
    return row


def one_thread(settings: Namespace) -> Iterator[Row]:
    cases = CPU_HEADLINE + draw_cases(settings.seed, settings.count // 3, SWSCALES_KINDS, UHD)
    peers, leads = [peer for peer in PEERS if peer in settings.peers], []
    with fresh_process(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))}) as process:
        for case in (case for case in cases if settings.only in case.name):
            row = process.submit(beside_peers, case, peers).result()
            leads.append(row.peers["swscale"] / row.value if "swscale" in row.peers else None)
            yield row.judged("never below swscale", leads[-1] and leads[-1] >= 1)
    yield from geometric_mean_row("Against swscale", leads, 2)


def batch_time(case: Case) -> tuple[float, bool]:
    work = Workload(case, "cpu", 16)
    return medians({"ours": work.run})["ours"] / work.count / 1000, is_right(case, work.source, work.out)


def two_threads(settings: Namespace) -> Iterator[Row]:
    # However hyperthreads are numbered, the first and the last belong to different cores if any do.
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    with (
        fresh_process(os.sched_setaffinity, 0, {last}) as one,
        fresh_process(os.sched_setaffinity, 0, {first, last}) as two,
    ):
        for case in (case for case in CPU_HEADLINE[::2] if settings.only in case.name):
            (alone, _), (together, right) = (process.submit(batch_time, case).result() for process in (one, two))
            row = Row(f"{case.name}, 16 a call", together, "ms", right, peers={"one thread": alone})
            yield row.judged("1.7 times one thread", alone / together >= 1.7)


def importing(settings: Namespace) -> Iterator[Row]:
    for statement in ("import cudascale", "from cudascale import scale"):
        script = f"import numpy, time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        times = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(ROUNDS)]
        yield Row(f"`{statement}`, after NumPy", statistics.median(times) * 1000, "ms").at_most(50)


SECTIONS = {"one-thread": one_thread, "two-threads": two_threads, "import": importing}
