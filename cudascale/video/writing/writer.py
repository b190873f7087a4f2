"""`Writer`: a video file from the caller's own pictures, made by the same output half as a rescaled file's."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from types import TracebackType
from typing import Self, SupportsFloat, Unpack

from cudascale.core.device import CPU, Device
from cudascale.core.errors import Error, InvalidTypeError, InvalidValueError, refuse_unknown_options
from cudascale.core.tags import UNTAGGED
from cudascale.memory import devices
from cudascale.plan.keywords import LayoutName, Numbers, TorchDevice
from cudascale.plan.options import parse_option
from cudascale.video.encode.frame_clock import FrameClock, parse_rate
from cudascale.video.files import PathLike, file_name
from cudascale.video.formats.containers import find_container
from cudascale.video.io.input import SourceLike
from cudascale.video.io.target import Target
from cudascale.video.model.keywords import OutputOptions
from cudascale.video.options import parse_file_options, parse_sizes
from cudascale.video.report import DamagedFileError, FileError, Report, Status
from cudascale.video.run import EXPECTED_ERRORS, explain
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import Cancelled
from cudascale.video.transform.pictures import pictures_in
from cudascale.video.writing.original import OpenVideo, Original
from cudascale.video.writing.recording import Recording

_USUAL_RGB = UNTAGGED.tagged(transfer="bt709", primaries="bt709")
_NO_SOURCE = "<frames>"


class Writer:
    """A video file that is written picture by picture. It appears when it is closed, whole or not at all.

    `fps` is the frame rate. `like` is an open video or any source, which gives the rate too, and whose sound,
    subtitles, chapters and tags are cut to the span that is written. docs/writing.md has the rest.
    """

    def __init__(
        self,
        target: PathLike,
        *,
        fps: SupportsFloat | str | None = None,
        like: OpenVideo | SourceLike | None = None,
        size: str | None = None,
        layout: LayoutName | None = None,
        device: str | TorchDevice = "auto",
        **options: Unpack[OutputOptions],
    ) -> None:
        self._started = time.perf_counter()
        refuse_unknown_options(options, OutputOptions.__annotations__)
        spec = parse_file_options(**options)
        parsed_size = None if size is None else parse_sizes([size], spec.picture)[size]
        name = file_name("target", target)
        if fps is None and like is None:
            raise InvalidTypeError("a Writer needs a frame rate; give fps=, or like= and the video to take it from")
        rate = None if fps is None else parse_rate(fps)
        self._layout = parse_option("layout", layout)
        self._device = Device(device)
        devices.executing_device(self._device, CPU)  # This refuses a GPU that cannot be used.
        self._overwrite = spec.overwrite
        self.report: Report | None = None
        """What became of the file, once the writer is closed or has failed."""
        self._recording: Recording | None = None
        self._source_name = _NO_SOURCE
        self._target_name = name

        # Pictures are converted on the caller's thread and device, so the runtime only serves the encoder.
        self._runtime = runtime = Runtime(CPU)
        self._release = weakref.finalize(self, _release, runtime, os.getpid())
        with self._failing_whole():
            self._original = None
            if like is not None:
                self._original = runtime.resources.enter_context(closing(Original(like, runtime.tasks)))
                self._source_name = self._original.input.name
            self._target = Target(name, self._original.input if self._original else None, has_receipt=False)
            self._spec = spec.output_spec(name, parsed_size, is_rung=False, is_pipe=self._target.is_stream)
            find_container(self._spec.container)
            self._target.check(self._original.input if self._original else _NO_SOURCE)
            self._target.remove_leftover()
            if self._target.exists and not spec.overwrite:
                raise FileError(f"{name} exists; pass overwrite=True to replace it")
        self._clock = _clock(rate, self._original)
        self._array_color = self._original.rgb_color if self._original else _USUAL_RGB

    def write(self, data: object, times: Numbers | None = None, *, layout: LayoutName | None = None) -> None:
        """Adds a picture, a batch or a list: arrays of RGB, RGBA or gray, `Frame`s or PyAV frames, on any device.

        `times` are in seconds, one for each picture. Without them, each follows the last at the frame rate. The
        caller may change `data` as soon as this returns. Any error ends the writer, and leaves no file.
        """
        self._refuse_if_ended()
        with self._failing_whole():
            self._runtime.tasks.check()
            axes = parse_option("layout", layout) or self._layout
            pictures = list(pictures_in(data, axes, self._array_color))
            for picture, pts in zip(pictures, self._clock.stamp(times, len(pictures))):
                if self._recording is None:
                    self._recording = Recording(
                        picture, self._clock, self._spec, self._target, self._original, self._runtime
                    )
                self._recording.add(picture, pts, self._device)

    def close(self) -> None:
        """Finishes the file and gives it its name. Raises DamagedFileError after that if `like` is damaged."""
        if self.report and self.report.status != "failed":
            return
        self._refuse_if_ended()
        with self._failing_whole():
            if self._recording is None:
                raise FileError("no frame was written, so there is no file")
            report = self._recording.finish(self._report("done"), self._overwrite)
        self._release()
        self.report = replace(report, seconds=time.perf_counter() - self._started)
        if report.status == "damaged":
            raise DamagedFileError(report.notes[0], self.report)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        elif self.report is None:
            self._fail(error)

    def _refuse_if_ended(self) -> None:
        if self.report and self.report.status == "failed":
            raise FileError(f"the writer has failed, and left no file ({self.report.notes[0]})", self.report)
        if self.report:
            raise InvalidValueError("the writer is closed")

    @contextmanager
    def _failing_whole(self) -> Iterator[None]:
        """Any error removes the unfinished file. One from the encoder's thread is raised in the caller's."""
        try:
            try:
                yield
            except Cancelled:
                raise self._runtime.tasks.error or FileError("cancelled") from None
        except BaseException as error:
            report = self._fail(error)
            if isinstance(error, FileError):
                error.report = report
            if isinstance(error, EXPECTED_ERRORS) and not isinstance(error, Error):
                raise FileError(report.notes[0], report) from error
            raise

    def _fail(self, error: BaseException) -> Report:
        self._release()
        cause = explain(error) if isinstance(error, EXPECTED_ERRORS) else f"stopped by {type(error).__name__}"
        self.report = replace(self._report("failed"), notes=(cause,))
        return self.report

    def _report(self, status: Status) -> Report:
        return Report(self._source_name, self._target_name, status, seconds=time.perf_counter() - self._started)


def _clock(rate: Fraction | None, original: Original | None) -> FrameClock:
    if original is None:
        assert rate is not None
        return FrameClock(rate, None, Fraction(0))
    return FrameClock(rate or original.video.rate, original.video.time_base, original.first_time)


def _release(runtime: Runtime, owner: int) -> None:
    """Stops the thread and removes an unfinished file, which a forked child must leave to its parent."""
    if os.getpid() == owner:
        runtime.tasks.stop()
        runtime.resources.close()
