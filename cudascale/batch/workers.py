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
from cudascale.core.device import CPU, Device, gpu_device
from cudascale.core.errors import Error, InvalidValueError, one_line, quote
from cudascale.memory import devices
from cudascale.video.files import rescale
from cudascale.video.io.urls import is_url
from cudascale.video.model.spec import FileSpec
from cudascale.video.report import Progress, ProgressCallback, Report

# Enough to keep every NVDEC engine of the largest card busy while some files open and close.
_FILES_PER_DEVICE = 12
# The scheduler does the queueing; this only keeps a vast folder from being sent all at once.
_FILES_IN_CLUSTER = 4096
_CONNECT_SECONDS = 10
GET_DASK = f"run: {sys.executable} -m pip install distributed"

logger = logging.getLogger(__name__)


class Workers(NamedTuple):
    """The places in which a batch runs, and the way to start a job in one."""

    slots: list[FileSpec]
    """One for each job that may be under way at once: the spec for whichever job takes that place."""
    submit: Callable[[Job, FileSpec, ProgressCallback], Future[list[Report]]]


@contextmanager
def local_workers(planned: list[Job], spec: FileSpec) -> Iterator[Workers]:
    """Threads that share the GPUs. Leaving early stops their work and waits for them to clean up."""
    if len(planned) > 1:
        shared = _share_devices(spec.decode.device)
        usual = max(len(shared), min(devices.cpu_count(), _FILES_PER_DEVICE * len(shared)))
    else:  # Finding the devices and counting the cores are slow, and the file's own run does both in the background.
        shared = [spec.decode.device]
        usual = 1
    count = max(1, min(len(planned), spec.decode.jobs or usual))
    # What `jobs` allows beyond one for each file goes to the files' segments.
    segments = spec.decode.jobs // count if spec.decode.jobs else None
    slots = [
        replace(spec, decode=replace(spec.decode, device=device, jobs=segments))
        for device in itertools.islice(itertools.cycle(shared), count)
    ]
    cancel = threading.Event()
    with ThreadPoolExecutor(count, "cudascale-file") as executor:

        def submit(job: Job, spec: FileSpec, progress: ProgressCallback) -> Future[list[Report]]:
            return executor.submit(rescale, job.source, job.outputs, spec, progress=progress, cancel=cancel)

        try:
            yield Workers(slots, submit)
        finally:
            cancel.set()


def _share_devices(device: Device) -> list[Device]:
    # Resolving first makes a missing GPU one error rather than one for each file.
    if devices.resolve(device) == CPU or device.gpu is not None:
        return [device]
    return [gpu_device(index) for index in range(devices.gpu_count())]


@contextmanager
def cluster_workers(planned: list[Job], spec: FileSpec, cluster: Any) -> Iterator[Workers]:
    """The workers of a Dask scheduler, given by its address or as a `distributed.Client`."""
    if any(PIPE in (job.source, *dict(job.outputs)) for job in planned):
        raise InvalidValueError("a cluster cannot use standard input or output; name files on shared storage")
    with ExitStack() as stack:
        client = cluster if hasattr(cluster, "get_executor") else stack.enter_context(_connect(cluster))
        if not client.nthreads():
            logger.warning("the Dask scheduler has no workers yet; waiting for one")
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)

        def submit(job: Job, spec: FileSpec, progress: ProgressCallback) -> Future[list[Report]]:
            if client.status != "running":
                lost: Future[list[Report]] = Future()
                lost.cancel()
                return lost
            # Dask repeats a job whose worker died, perhaps just after it had put the output in place.
            if not spec.overwrite and not any(os.path.lexists(target) for target, _ in job.outputs):
                spec = replace(spec, skip_existing=True)
            return executor.submit(rescale_on_worker, job, spec, os.getcwd())

        yield Workers([spec] * min(len(planned), _FILES_IN_CLUSTER), submit)


def _connect(address: Any) -> Any:
    if not isinstance(address, str) or not address.strip():
        raise InvalidValueError(f"dask is {quote(address)}; expected a scheduler's address, such as tcp://HOST:8786")
    try:
        from distributed import Client
    except ImportError:
        raise Error(f"Dask is not installed; {GET_DASK}") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, AssertionError):
        raise InvalidValueError(f"dask is {quote(address)}; expected an address such as tcp://HOST:8786") from None
    except (OSError, RuntimeError, TypeError) as error:
        raise Error(
            f"cannot reach a Dask scheduler at {one_line(address)} ({one_line(error, 200)}); check that it is running"
        ) from None


def rescale_on_worker(job: Job, spec: FileSpec, folder: str) -> list[Report]:
    """Runs a job whose paths are relative to the client's `folder`, and stops if the client gives it up."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    cancel = threading.Event()

    def watch(_: Progress) -> None:
        if task.state == "cancelled":
            cancel.set()

    outputs = [(os.path.join(folder, target), size) for target, size in job.outputs]
    source = job.source if is_url(job.source) else os.path.join(folder, job.source)
    reports = rescale(source, outputs, spec, progress=watch, cancel=cancel)
    return [replace(report, source=job.name, target=target) for report, (target, _) in zip(reports, job.outputs)]
