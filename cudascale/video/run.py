"""One input's run, from opening it to a report for each output."""

import time
from contextlib import closing
from dataclasses import replace

import av

from cudascale.core.device import CPU
from cudascale.core.errors import Error
from cudascale.video.demux.source import Source
from cudascale.video.io.input import Input
from cudascale.video.io.target import Target
from cudascale.video.model.diagnostics import Diagnostics, Notes
from cudascale.video.model.spec import FileSpec, OutputSpec
from cudascale.video.mux.output import Output
from cudascale.video.mux.trials import MuxerTrials
from cudascale.video.plan.output_plan import plan_output
from cudascale.video.report import FileError, Progress, Report
from cudascale.video.runtime import logs
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import TaskGroup
from cudascale.video.transcode import transcode

EXPECTED_ERRORS = Error, OSError, MemoryError, av.FFmpegError


class Run:
    """One input's run. `work` has a thread of its own, since a pipe can block it. The caller watches and concludes."""

    def __init__(
        self, source: Input, wanted: dict[Target, OutputSpec], spec: FileSpec, runtime: Runtime, started: float
    ) -> None:
        self._input = source
        self._wanted = wanted
        self._spec = spec
        self._runtime = runtime
        self._started = started
        self._source: Source | None = None
        self._outputs: dict[Target, Output] = {}
        self._refusals: dict[Target, str] = {}
        self._diagnostics = Diagnostics()
        self._is_complete = False
        self._frame_times: dict[int, list[float]] | None = None

    def work(self) -> None:
        runtime = self._runtime
        with runtime.machine.working():
            source = Source(self._input, runtime.tasks, as_template=True)
            self._source = runtime.resources.enter_context(closing(source))
            for target, spec in self._wanted.items():
                try:
                    self._outputs[target] = self._open_output(source, target, spec)
                except EXPECTED_ERRORS as error:
                    self._refusals[target] = explain(error)
            if self._outputs and not self._spec.dry_run:
                outputs = list(self._outputs.values())
                transcode(source, outputs, self._spec.decode, runtime, self._diagnostics)
            self._is_complete = True

    def _open_output(self, source: Source, target: Target, spec: OutputSpec) -> Output:
        plan = plan_output(source.info.retagged(self._spec.decode.source_tags), spec, MuxerTrials(source))
        output = Output(plan, target, source)
        # An output that counts frames needs all their times to choose its rate. Only a file can be read twice, and
        # that is slow, so it waits until the output has passed its checks.
        if plan.counts_frames and source.seekable:
            if self._frame_times is None:
                self._frame_times = _read_frame_times(self._input, self._runtime.tasks)
            output = Output(plan.with_frame_times(self._frame_times), target, source)
        self._runtime.resources.callback(output.abandon)
        self._runtime.use_device()  # A device that cannot be used must not leave a file behind.
        self._runtime.tasks.check()
        if not self._spec.dry_run:
            output.open()
        return output

    def progress(self) -> Progress:
        output = max(list(self._outputs.values()), key=lambda each: each.frames, default=None)
        if output is None or self._source is None or not self._source.seconds:
            return Progress(output.frames if output else 0, 1.0 if self._is_complete else None)
        return Progress(
            output.frames, 1.0 if self._is_complete else min(output.seconds_written / self._source.seconds, 1.0)
        )

    def conclude(self, target: Target) -> Report:
        """Gives a finished file its name. The threads have stopped."""
        error = self._runtime.tasks.error
        if error is not None and not isinstance(error, EXPECTED_ERRORS):
            raise error
        failure = self._refusals.get(target)
        if not failure and error:
            failure = explain(error)
        elif not failure and not self._is_complete:
            failure = "cancelled"
        report = Report(self._input.name, target.name, "failed")
        if not failure:
            try:
                report = self._deliver(self._outputs[target], report)
            except EXPECTED_ERRORS as late:
                failure = explain(late)
        return replace(
            report, seconds=time.perf_counter() - self._started, notes=(failure,) if failure else report.notes
        )

    def _deliver(self, output: Output, report: Report) -> Report:
        assert self._source is not None
        video = output.plan.videos[0].source
        device = self._runtime.device
        expected = "nvdec" if device != CPU and video.suits_nvdec else video.software_decoder
        decoder = "+".join(sorted(self._diagnostics.decoders)) or expected
        report = replace(output.describe(report), decoder=decoder, device=device)
        notes = [*self._source.repairs(), *self._diagnostics.notes]
        if self._spec.dry_run:
            return replace(report, status="skipped", notes=("dry run", *Notes([*output.notes, *notes])))
        if not output.frames:
            raise FileError("no frame of the input can be decoded")
        output.target.commit(self._spec.overwrite)
        return output.concluded(report, self._source.damage + self._diagnostics.damage(), notes)


def _read_frame_times(input: Input, tasks: TaskGroup) -> dict[int, list[float]]:
    """When each video stream's frames are shown, in seconds and in order. Nothing is decoded."""
    with closing(Source(input, tasks)) as source:
        stamps: dict[int, set[int]] = {video.index: set() for video in source.videos}
        for packet in source.packets():
            if packet.stream_index in stamps and packet.pts is not None and not packet.is_discard:
                stamps[packet.stream_index].add(packet.pts)
        times = {}
        for video in source.videos:
            ordered = sorted(stamps[video.index])
            if video.is_interlaced:  # Its frames are even, and its packets may be single fields.
                del ordered[1:]
            times[video.index] = [float(stamp * video.time_base) for stamp in ordered]
        return times


def explain(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; try --jobs 1"
    assert isinstance(error, Exception)
    return (
        f"{'encoding failed' if isinstance(error, av.FFmpegError) else 'cannot write the output'}: {logs.reason(error)}"
    )
