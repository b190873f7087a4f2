"""The entry points for rescaling one input."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from cudascale.core.errors import InvalidTypeError, InvalidValueError
from cudascale.video.io.target import Target
from cudascale.video.model.sizes import parse_size
from cudascale.video.model.spec import RunSpec
from cudascale.video.options import FileOptions
from cudascale.video.report import DamagedFileError, FileError, ProgressCallback, Report
from cudascale.video.runtime.runtime import Runtime

type PathLike = str | os.PathLike[str]

_PROGRESS_SECONDS = 0.05


def rescale(
    source: PathLike,
    outputs: Sequence[tuple[PathLike, str | None]],
    options: FileOptions,
    *,
    progress: ProgressCallback | None = None,
    cancel: threading.Event | None = None,
) -> list[Report]:
    """Decodes `source` once and writes each (target, size) of `outputs`, with a report for each.

    Failures, and stopping because `cancel` was set, come back as reports. `progress` is called on
    the calling thread. An exception raised there, KeyboardInterrupt included, stops the work,
    removes the unfinished files and propagates. Calls on several threads share the machine.
    """
    started, name = time.perf_counter(), file_name("source", source)
    wanted = {
        Target(file_name("target", target), name): None if size is None else parse_size(size)
        for target, size in outputs
    }
    if options.scale_cuda is not None and any(wanted.values()):
        raise InvalidValueError("scale_cuda sets the size itself; give it or a size, not both")
    reports = {target: report for target in wanted if (report := _settle_early(name, target, list(wanted), options))}
    if remaining := {target: size for target, size in wanted.items() if target not in reports}:
        with Runtime(options.device) as runtime:
            from cudascale.video.run import Run  # PyAV loads while CUDA starts.

            is_rung = len(wanted) > 1  # Even if the other rungs already exist.
            specs = {
                target: options.output_spec(target.name, size, is_rung=is_rung, is_pipe=target.is_stream)
                for target, size in remaining.items()
            }
            run_spec = RunSpec(jobs=options.jobs, overwrite=options.overwrite, dry_run=options.dry_run)
            run = Run(name, specs, run_spec, runtime, started)
            worker = runtime.tasks.start(run.work)
            while worker.is_alive() and not (runtime.tasks.error or (cancel and cancel.is_set())):
                worker.join(_PROGRESS_SECONDS)
                if progress:
                    progress(run.progress())
            runtime.tasks.stop()
            reports |= {target: run.conclude(target) for target in remaining}
    return [reports[target] for target in wanted]


def file_name(role: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"{role} is {path!r}; expected a file's name")
    if not (name := os.fsdecode(path)) or "\0" in name:
        raise InvalidValueError(f"{role} is {name!r}, which no file can be called")
    return name


def _settle_early(source: str, target: Target, targets: list[Target], options: FileOptions) -> Report | None:
    """The report for an output that is skipped or refused before any work starts."""
    try:
        target.check(source)
        if any(target.is_same_as(other) for other in targets[: targets.index(target)]):
            raise FileError("two sizes would be written to this one name; put {size} in it")
        if not options.dry_run:
            target.remove_leftover()
        if target.exists and options.skip_existing:
            _check_complete(source, target, options)
            return Report(source, target.name, "skipped", notes=("the output exists",))
        if target.exists and not options.overwrite:
            raise FileError("the output exists; replace it with -y (--overwrite), or pass over it with --skip-existing")
    except FileError as error:
        return Report(source, target.name, "failed", notes=(str(error),))
    return None


def _check_complete(source: str, target: Target, options: FileOptions) -> None:
    """Passing over a short result would say that all is well, and the input might then be deleted."""
    if target.is_up_to_date:
        return
    from cudascale.video.existing import find_fault  # PyAV loads only when it is needed.

    if fault := find_fault(source, target.name, options):
        raise FileError(f"{fault}; replace it with -y (--overwrite)")


def scale_file(
    source: PathLike,
    target: PathLike,
    *,
    size: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Report:
    """Rescales one video file, keeping everything but its pixels. `options` are the command's.

    Raises FileError on failure, and DamagedFileError after writing what a damaged input holds.
    """
    checked = FileOptions.from_keywords(options)
    (report,) = rescale(source, [(target, size)], checked, progress=progress)
    if report.status in ("failed", "damaged"):
        error = FileError if report.status == "failed" else DamagedFileError
        raise error(report.notes[0], report)
    return report
