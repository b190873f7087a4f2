"""The entry points for rescaling one input."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Unpack

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.video.io.input import Input, SourceLike
from cudascale.video.io.target import Target
from cudascale.video.io.urls import is_url, name_of
from cudascale.video.model.keywords import FileOptions
from cudascale.video.model.sizes import Size
from cudascale.video.model.spec import FileSpec
from cudascale.video.options import parse_file_options, parse_sizes
from cudascale.video.report import DamagedFileError, FileError, ProgressCallback, Report
from cudascale.video.runtime.runtime import Runtime

type PathLike = str | os.PathLike[str]

_PROGRESS_SECONDS = 0.05


def rescale(
    source: SourceLike,
    outputs: Sequence[tuple[PathLike, Size | None]],
    spec: FileSpec,
    *,
    progress: ProgressCallback | None = None,
    cancel: threading.Event | None = None,
) -> list[Report]:
    """Decodes `source` once and writes each (target, size) of `outputs`, with a report for each.

    Failures, and stopping because `cancel` was set, come back as reports. `progress` is called on
    the calling thread. An exception raised there, KeyboardInterrupt included, stops the work,
    removes the unfinished files and propagates. Calls on several threads share the machine.
    """
    started = time.perf_counter()
    input = Input.of(source)
    wanted = {Target(file_name("target", target), input): size for target, size in outputs}
    reports = {target: report for target in wanted if (report := _settle_early(input, target, list(wanted), spec))}
    if remaining := {target: size for target, size in wanted.items() if target not in reports}:
        with Runtime(spec.decode.device) as runtime:
            from cudascale.video.run import Run  # PyAV loads while CUDA starts.

            is_rung = len(wanted) > 1  # Even if the other rungs already exist.
            specs = {
                target: spec.output_spec(target.name, size, is_rung=is_rung, is_pipe=target.is_stream)
                for target, size in remaining.items()
            }
            run = Run(input, specs, spec, runtime, started)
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
        raise InvalidTypeError(f"{role} is {quote(path)}; expected a file's name")
    name = os.fsdecode(path)
    if not name:
        raise InvalidValueError(f"{role} is '', which no file can be called")
    refuse_nul(role, name)
    refuse_url(role, name)
    return name


def refuse_nul(role: str, name: str) -> None:
    if "\0" in name:
        raise InvalidValueError(f"{role} {quote(name_of(name))} holds a NUL character, which no file's name can")


def refuse_url(role: str, name: str) -> None:
    if is_url(name):
        raise InvalidValueError(f"{role} is the URL {quote(name_of(name))}; expected the name of a local file")


def _settle_early(source: Input, target: Target, targets: list[Target], spec: FileSpec) -> Report | None:
    """The report for an output that is skipped or refused before any work starts."""
    try:
        target.check(source)
        if any(target.is_same_as(other) for other in targets[: targets.index(target)]):
            raise FileError("two sizes would be written to this one name; put {size} in it")
        if not spec.dry_run:
            target.remove_leftover()
        if target.exists and spec.skip_existing:
            _check_complete(source, target, spec)
            return Report(source.name, target.name, "skipped", notes=("the output exists",))
        if target.exists and not spec.overwrite:
            raise FileError("the output exists; replace it with -y (--overwrite), or pass over it with --skip-existing")
    except FileError as error:
        return Report(source.name, target.name, "failed", notes=(str(error),))
    return None


def _check_complete(source: Input, target: Target, spec: FileSpec) -> None:
    """Passing over a short result would say that all is well, and the input might then be deleted."""
    if target.is_up_to_date:
        return
    from cudascale.video.existing import find_fault  # PyAV loads only when it is needed.

    if fault := find_fault(source, target.name, spec):
        raise FileError(f"{fault}; replace it with -y (--overwrite)")


def scale_file(
    source: SourceLike,
    target: PathLike,
    *,
    size: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[FileOptions],
) -> Report:
    """Rescales one video file, keeping everything but its pixels. `options` are the command's.

    `source` is a path, a URL, bytes or a binary file.
    Raises FileError on failure, and DamagedFileError after writing what a damaged input holds.
    """
    spec = parse_file_options(**options)
    parsed_size = None if size is None else parse_sizes([size], spec.picture)[size]
    (report,) = rescale(source, [(target, parsed_size)], spec, progress=progress)
    if report.status in ("failed", "damaged"):
        error = FileError if report.status == "failed" else DamagedFileError
        raise error(report.notes[0], report)
    return report
