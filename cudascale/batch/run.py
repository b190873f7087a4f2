"""Hands jobs to workers as places come free, and gathers their reports."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from cudascale.batch.jobs import Job, plan_jobs
from cudascale.batch.workers import Workers, cluster_workers, local_workers
from cudascale.core.errors import Error, InvalidTypeError, InvalidValueError
from cudascale.video.files import PathLike
from cudascale.video.io.target import Target
from cudascale.video.model.sizes import parse_size
from cudascale.video.options import FileOptions
from cudascale.video.report import Progress, ProgressCallback, Report

type ReportCallback = Callable[[Report], object]
type _Event = Progress | Future[list[Report]]


def scale_files(
    sources: PathLike | Iterable[PathLike],
    template: PathLike,
    *,
    size: str | Sequence[str] | None = None,
    dask: Any = None,
    progress: ProgressCallback | None = None,
    on_report: ReportCallback | None = None,
    **options: Any,
) -> list[Report]:
    """Rescales files and folders to one size or several, and returns a report for each output, in input order.

    `template` is a folder, or a name with {name} and {size} in it. `dask` is a scheduler's address or a client.
    `options` are the command's. A bad file does not stop the others: only a request that cannot start raises.
    `progress` covers the whole run, and `on_report` gets each report as it is ready; both run on the calling thread.
    """
    checked = FileOptions.from_keywords(options)
    sizes: list[Any] = list(size) if isinstance(size, list | tuple) else [] if size is None else [size]
    for text in sizes:
        parse_size(text)
    if sizes and checked.scale_cuda is not None:
        raise InvalidValueError("a size and scale_cuda both set the size; give only one")
    try:
        paths = [os.fsdecode(path) for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
        template = os.fsdecode(template)
    except TypeError as error:
        raise InvalidTypeError(f"sources and template must be paths: {error}") from None
    if any("\0" in path for path in (*paths, template)):
        raise InvalidValueError("a path holds a NUL character, which no file name can")

    jobs, passed_over = plan_jobs(paths, template, list(dict.fromkeys(sizes)) or [None], checked)
    on_report = on_report or _ignore
    with local_workers(jobs, checked) if dask is None else cluster_workers(jobs, checked, dask) as workers:
        for report in passed_over:
            on_report(report)
        return _run(jobs, workers, progress or _ignore, on_report) + passed_over


def _ignore(_: object) -> None:
    pass


def _run(jobs: list[Job], workers: Workers, progress: ProgressCallback, on_report: ReportCallback) -> list[Report]:
    events: SimpleQueue[tuple[int, _Event]] = SimpleQueue()
    waiting = iter(enumerate(jobs))
    slots: dict[int, FileOptions] = {}
    results: dict[int, list[Report]] = {}
    tally = _Tally(len(jobs))

    def post(index: int, event: _Event) -> None:
        events.put((index, event))

    def start_next(slot: FileOptions) -> None:
        if following := next(waiting, None):
            index, job = following
            slots[index] = slot
            workers.submit(job, slot, partial(post, index)).add_done_callback(partial(post, index))

    for slot in workers.slots:
        start_next(slot)
    while slots:
        index, event = events.get()
        if isinstance(event, Future):
            results[index] = _reports(jobs[index], event)
            for report in results[index]:
                on_report(report)
            start_next(slots.pop(index))
            event = Progress(max(report.frames for report in results[index]), 1.0)
        progress(tally.update(index, event))
    return [report for index in sorted(results) for report in results[index]]


def _reports(job: Job, future: Future[list[Report]]) -> list[Report]:
    """Whatever stopped a job, such as its worker dying every time, is that job's failure alone."""
    if future.cancelled():
        cause = "the cluster gave up on it; check that the scheduler is still running"
    elif error := future.exception():
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    else:
        return future.result()
    for target, _ in job.outputs:
        Target(target).remove_leftover()
    return [Report(job.source, target, "failed", notes=(cause,)) for target, _ in job.outputs]


class _Tally:
    """Adds up the jobs' progress, counting each input alike."""

    def __init__(self, count: int) -> None:
        self._latest = [Progress(0, 0.0)] * count
        self._frames = 0
        self._inputs = 0.0

    def update(self, index: int, now: Progress) -> Progress:
        before, self._latest[index] = self._latest[index], now
        if len(self._latest) == 1:
            return now
        self._frames += now.frames - before.frames
        self._inputs += (now.fraction or 0) - (before.fraction or 0)
        return Progress(self._frames, min(1.0, round(self._inputs / len(self._latest), 9)))
