"""The entry points for rescaling one input."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from cudascale.video.options import FileOptions
from cudascale.video.report import DamagedFileError, FileError, ProgressCallback, Report

type PathLike = str | os.PathLike[str]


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
    raise NotImplementedError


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
