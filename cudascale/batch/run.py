"""Hands jobs to workers as places come free, and gathers their reports."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Unpack, cast

from cudascale.batch.jobs import Job, plan_jobs
from cudascale.batch.workers import Workers, cluster_workers, local_workers
from cudascale.core.errors import Error, InvalidTypeError
from cudascale.video.files import PathLike, refuse_nul, refuse_url
from cudascale.video.io.target import Target
from cudascale.video.io.urls import scrub
from cudascale.video.model.keywords import FileOptions
from cudascale.video.model.spec import FileSpec
from cudascale.video.options import parse_file_options, parse_sizes
from cudascale.video.report import Progress, ProgressCallback, Report

type ReportCallback = Callable[[Report], object]
type _Event = Progress | Future[list[Report]]


def scale_files(
    sources: PathLike | Iterable[PathLike],
    template: PathLike,
    *,
    size: str | Sequence[str] | None = None,
    dask: object = None,
    progress: ProgressCallback | None = None,
    on_report: ReportCallback | None = None,
    **options: Unpack[FileOptions],
) -> list[Report]:
    """Rescales files, folders and URLs to one size or several, and returns a report for each output, in input order.

    `template` is a folder, or a name with {name} and {size} in it. `dask` is a scheduler's address or a client.
    `options` are the command's. A bad file does not stop the others: only a request that cannot start raises.
    `progress` covers the whole run, and `on_report` gets each report as it is ready; both run on the calling thread.
    """
    spec = parse_file_options(**options)
    sizes = parse_sizes(_as_list(size), spec.picture)
    try:
        paths = [os.fsdecode(path) for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
        template = os.fsdecode(template)
    except TypeError as error:
        raise InvalidTypeError(f"sources and template must be paths or URLs: {error}") from None
    for path in *paths, template:
        refuse_nul("the path", path)
    refuse_url("the output", template)

    planned, passed_over = plan_jobs(paths, template, sizes, spec)
    on_report = on_report or _ignore
    with local_workers(planned, spec) if dask is None else cluster_workers(planned, spec, dask) as workers:
        for report in passed_over:
            on_report(report)
        return _run(planned, workers, progress or _ignore, on_report) + passed_over


def _as_list(size: str | Sequence[str] | None) -> list[str]:
    if size is None:
        return []
    return list(size) if isinstance(size, list | tuple) else [cast(str, size)]  # The parser refuses other types.


def _ignore(_: object) -> None:
    pass


def _run(planned: list[Job], workers: Workers, progress: ProgressCallback, on_report: ReportCallback) -> list[Report]:
    events: SimpleQueue[tuple[int, _Event]] = SimpleQueue()
    waiting = iter(enumerate(planned))
    slots: dict[int, FileSpec] = {}
    results: dict[int, list[Report]] = {}
    tally = _Tally(len(planned))

    def post(index: int, event: _Event) -> None:
        events.put((index, event))

    def start_next(slot: FileSpec) -> None:
        if following := next(waiting, None):
            index, job = following
            slots[index] = slot
            workers.submit(job, slot, partial(post, index)).add_done_callback(partial(post, index))

    for slot in workers.slots:
        start_next(slot)
    while slots:
        index, event = events.get()
        if isinstance(event, Future):
            results[index] = _reports(planned[index], event)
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
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {scrub(str(error))}"
    else:
        return future.result()
    for target, _ in job.outputs:
        Target(target).remove_leftover()
    return [Report(job.name, target, "failed", notes=(cause,)) for target, _ in job.outputs]


class _Tally:
    """The progress of a whole batch, in which each input counts alike."""

    def __init__(self, count: int) -> None:
        self._latest = [Progress(0, 0.0)] * count
        self._frames = 0
        self._inputs = 0.0

    def update(self, index: int, now: Progress) -> Progress:
        before = self._latest[index]
        self._latest[index] = now
        if len(self._latest) == 1:
            return now
        self._frames += now.frames - before.frames
        self._inputs += (now.fraction or 0) - (before.fraction or 0)
        return Progress(self._frames, min(1.0, round(self._inputs / len(self._latest), 9)))
