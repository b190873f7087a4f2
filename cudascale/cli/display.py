"""What the command shows: the progress bar, a line for each output, the totals and the exit status."""

import json
import logging
import re
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Self

from cudascale.video.report import Progress, Report

if TYPE_CHECKING:
    import rich.progress

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Exit(IntEnum):
    """The command's exit statuses."""

    DONE = 0
    FAILED = 1
    USAGE = 2
    DAMAGED = 3
    INTERRUPTED = 130


def say(line: str) -> None:
    """Writes one line to standard error. Names stay as they are, but for characters that would steer a terminal."""
    line = _CONTROL.sub(lambda control: repr(control[0])[1:-1], line)
    # A closed terminal or pipe is no reason to lose the work.
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def complain(message: object) -> None:
    say(f"cudascale: {message}")


class _OneLine(logging.Handler):
    """A log handler that prints each record as one of our messages."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())


def take_over_stderr() -> None:
    """Makes warnings look like our other messages, and lets names that are not UTF-8 go out as they came in."""
    sys.stderr.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    logging.getLogger("cudascale").addHandler(_OneLine())
    # Dask logs a traceback when it loses its scheduler, which the reports say in a line.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    warnings.showwarning = lambda message, *_: complain(message)


def _verdict(report: Report) -> str:
    """Only a dry run knows the size of an output that it skipped."""
    return "planned" if report.status == "skipped" and report.width else report.status


def describe(report: Report) -> str:
    """The report in one line."""
    route = f"{report.source} -> {report.target}" if report.target else report.source
    parts = []
    if report.width:
        picture = f"{report.width}x{report.height} {report.format}"
        if report.frames:
            noun = "frame" if report.frames == 1 else "frames"
            picture += f", {report.frames} {noun} in {report.seconds:.1f} s"
        parts = [picture, f"decoder {report.decoder}, scaler {report.device}, encoder {report.encoder}"]
    prefix = "cudascale: " if report.status == "failed" else ""
    flag = {"damaged": "DAMAGED: ", "skipped": "skipped: "}.get(_verdict(report), "")
    return f"{prefix}{route}: {flag}{'; '.join([*parts, *report.notes])}"


class Display:
    """The view of a run as it goes. The progress bar appears only on a terminal."""

    def __init__(self, quiet: bool, as_json: bool) -> None:
        self._quiet = quiet
        self._as_json = as_json
        self._statuses: Counter[str] = Counter()
        self._last_failure: object = None
        self._started = time.monotonic()
        self._bar = None if quiet or not sys.stderr.isatty() else _make_bar()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def show_progress(self, progress: Progress) -> None:
        if self._bar:
            fps = progress.frames / (time.monotonic() - self._started)
            total = None if progress.fraction is None else 1
            self._bar.update(
                self._bar.task_ids[0], total=total, completed=progress.fraction, frames=progress.frames, fps=fps
            )

    def show_report(self, report: Report) -> None:
        self._statuses[_verdict(report)] += 1
        if self._as_json:
            # A name that is not UTF-8 comes out as JSON's own \udcXX escapes.
            line = json.dumps(report.to_dict(), ensure_ascii=False).encode(errors="backslashreplace")
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()
        if report.status == "failed":
            # The outputs of a ladder may fail for one cause, which is said once.
            if (failure := (report.source, report.notes)) != self._last_failure:
                say(describe(report))
            self._last_failure = failure
        elif report.status == "damaged" or not self._quiet:
            say(describe(report))

    def conclude(self) -> Exit:
        if self._statuses.total() > 1 and not self._quiet:
            totals = ", ".join(f"{count} {status}" for status, count in self._statuses.most_common())
            say(f"{totals} in {time.monotonic() - self._started:.1f} s")
        if self._statuses["failed"]:
            return Exit.FAILED
        return Exit.DAMAGED if self._statuses["damaged"] else Exit.DONE


def _make_bar() -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.fields[frames]} frames, {task.fields[fps]:.0f} fps",
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=None, frames=0, fps=0)
    return bar
