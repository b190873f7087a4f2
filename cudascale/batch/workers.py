"""Where jobs run: on threads of this process, or on a Dask cluster. Both are `concurrent.futures` executors."""

import itertools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from cudascale.batch.jobs import PIPE, Job
from cudascale.core.errors import Error, InvalidValueError
from cudascale.memory import devices
from cudascale.video.files import rescale
from cudascale.video.options import FileOptions
from cudascale.video.report import Progress, ProgressCallback, Report

# Enough to keep every NVDEC engine of the largest card busy while some files open and close.
_FILES_PER_DEVICE = 12
# The scheduler does the queueing; this only keeps a vast folder from being sent all at once.
_FILES_IN_CLUSTER = 4096
_CONNECT_SECONDS = 10
GET_DASK = f"run: {sys.executable} -m pip install distributed"

logger = logging.getLogger(__name__)


class Workers(NamedTuple):
    slots: list[FileOptions]
    """One for each job that may be under way at once: the options for whichever job takes that place."""
    submit: Callable[[Job, FileOptions, ProgressCallback], Future[list[Report]]]


@contextmanager
def local_workers(jobs: list[Job], options: FileOptions) -> Iterator[Workers]:
    """Threads that share the GPUs. Leaving early stops their work and waits for them to clean up."""
    names = _share_devices(options.device) if len(jobs) > 1 else [options.device]
    usual = max(len(names), min(devices.cpu_count(), _FILES_PER_DEVICE * len(names)))
    count = max(1, min(len(jobs), options.jobs or usual))
    segments = options.jobs and options.jobs // count
    slots = [replace(options, device=name, jobs=segments) for name in itertools.islice(itertools.cycle(names), count)]
    cancel = threading.Event()
    with ThreadPoolExecutor(count, "cudascale-file") as executor:

        def submit(job: Job, options: FileOptions, progress: ProgressCallback) -> Future[list[Report]]:
            return executor.submit(rescale, job.source, job.outputs, options, progress=progress, cancel=cancel)

        try:
            yield Workers(slots, submit)
        finally:
            cancel.set()


def _share_devices(device: str) -> list[str]:
    # Resolving first makes a missing GPU one error rather than one for each file.
    if devices.resolve(device) == "cpu" or device.lower() not in ("auto", "cuda"):
        return [device]
    return [f"cuda:{index}" for index in range(devices.gpu_count())]


@contextmanager
def cluster_workers(jobs: list[Job], options: FileOptions, cluster: Any) -> Iterator[Workers]:
    """The workers of a Dask scheduler, given by its address or as a `distributed.Client`."""
    if any(PIPE in (job.source, *dict(job.outputs)) for job in jobs):
        raise InvalidValueError("a cluster cannot use standard input or output; name files on shared storage")
    with ExitStack() as stack:
        client = cluster if hasattr(cluster, "get_executor") else stack.enter_context(_connect(cluster))
        if not client.nthreads():
            logger.warning("the Dask scheduler has no workers yet; waiting for one")
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)

        def submit(job: Job, options: FileOptions, progress: ProgressCallback) -> Future[list[Report]]:
            if client.status != "running":
                lost: Future[list[Report]] = Future()
                lost.cancel()
                return lost
            # Dask repeats a job whose worker died, perhaps just after it had put the output in place.
            if not options.overwrite and not any(os.path.lexists(target) for target, _ in job.outputs):
                options = replace(options, skip_existing=True)
            return executor.submit(rescale_on_worker, job, options, os.getcwd())

        yield Workers([options] * min(len(jobs), _FILES_IN_CLUSTER), submit)


def _connect(address: Any) -> Any:
    if not isinstance(address, str) or not address.strip():
        raise InvalidValueError(f"dask is {address!r}; expected a scheduler's address, such as tcp://HOST:8786")
    try:
        from distributed import Client
    except ImportError:
        raise Error(f"Dask is not installed; {GET_DASK}") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, AssertionError):
        raise InvalidValueError(f"dask is {address!r}; expected an address such as tcp://HOST:8786") from None
    except (OSError, RuntimeError, TypeError) as error:
        raise Error(f"cannot reach a Dask scheduler at {address} ({error}); check that it is running") from None


def rescale_on_worker(job: Job, options: FileOptions, folder: str) -> list[Report]:
    """Runs a job whose paths are relative to the client's `folder`, and stops if the client gives it up."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    cancel = threading.Event()

    def watch(_: Progress) -> None:
        if task.state == "cancelled":
            cancel.set()

    outputs = [(os.path.join(folder, target), size) for target, size in job.outputs]
    reports = rescale(os.path.join(folder, job.source), outputs, options, progress=watch, cancel=cancel)
    return [replace(report, source=job.source, target=target) for report, (target, _) in zip(reports, job.outputs)]
