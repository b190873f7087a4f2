"""A writer's pipeline: pictures are converted on the caller's thread, and encoded and muxed on another."""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction

from cudascale.core.device import Device
from cudascale.core.errors import InvalidValueError
from cudascale.memory import arrays, devices
from cudascale.memory.frame import Frame, FrameView
from cudascale.video.encode.frame_clock import FrameClock, with_durations
from cudascale.video.encode.frames import encoder_framer, encoder_pool
from cudascale.video.encode.sinks import Encoded, EncoderSink, Scaled
from cudascale.video.io.target import Target
from cudascale.video.model.info import MediaInfo, VideoInfo
from cudascale.video.model.spec import OutputSpec
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.mux.cutter import Item, TrackCutter
from cudascale.video.mux.output import Output
from cudascale.video.mux.trials import MuxerTrials
from cudascale.video.plan.output_plan import plan_output
from cudascale.video.report import Report
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import Channel
from cudascale.video.transform.pictures import Picture
from cudascale.video.transform.scaling import EncoderFrames
from cudascale.video.writing.original import Original

# The queue takes a whole batch of the usual kind, so that one is encoded while the caller makes the next.
_QUEUE_BYTES = 128 << 20
_MOST_FRAMES_QUEUED = 64


class Recording:
    """An open output, planned from its first picture, and the thread that encodes it.

    The thread knows nothing of the `Writer`, so one that is dropped can be collected, and then stops it.
    """

    def __init__(
        self,
        first: Picture,
        clock: FrameClock,
        spec: OutputSpec,
        target: Target,
        original: Original | None,
        runtime: Runtime,
    ) -> None:
        """`clock` has timed the first picture. `runtime` removes the file when it ends, unless that is finished."""
        self._shape = first.shape
        self._clock = clock
        self._spec = spec
        self._original = original
        self._runtime = runtime
        video = VideoInfo.of_frames(first.frame.width, first.frame.height, first.format, clock.rate, first.frame.color)
        video = replace(video, tick=clock.time_base, time_base=clock.time_base)
        info, source = MediaInfo(videos=(video,)), None
        if original:
            info, source = original.info_with(video, clock.start), original.source
        plan = plan_output(info, spec, MuxerTrials(source))
        self._output = Output(plan, target, source)
        runtime.resources.callback(self._output.abandon)
        self._output.open()
        (self._plan,) = plan.videos
        self._cutter = TrackCutter(plan, clock.start)
        self._has_tracks = any(track.is_kept and track.source.type != "attachment" for track in plan.tracks)

        self._framer = encoder_framer(self._plan)
        self._destinations: dict[Device, EncoderFrames] = {}
        self._count = 0
        settings = self._plan.settings
        frame_bytes = 2 * settings.width * settings.height * settings.format.dtype.itemsize
        self._queue = Channel[Scaled](runtime.tasks, min(max(_QUEUE_BYTES // frame_bytes, 2), _MOST_FRAMES_QUEUED))
        self._thread = runtime.tasks.start(self._work)

    def add(self, picture: Picture, pts: int, wanted: Device) -> None:
        """Returns once the picture has been read. It waits while the encoder is far behind."""
        if picture.shape != self._shape:
            raise InvalidValueError(f"frame {self._count} is {picture.shape}, but the first was {self._shape}")
        frame = picture.frame.to(devices.executing_device(wanted, picture.frame.device))
        if peak := self._plan.source.color.peak:  # Only a stream's first frame may carry it.
            frame = Frame.wrap(frame.planes, frame.pixel_format, frame.color.tagged(peak=peak), frame.borrowed)
        device = frame.device
        if device not in self._destinations:
            self._destinations[device] = EncoderFrames(self._framer, encoder_pool(self._plan, device, 1))
        timed = TimedFrame[FrameView](frame, pts, 0, Fraction(1), index=self._count)
        # The kernel runs on the current stream of the picture's library, and the download must follow it there.
        with arrays.working_on(arrays.meta_of(frame.planes[0]).library, device):
            (scaled,) = self._destinations[device].scale([timed])
        self._queue.put(scaled, 1)
        self._count += 1

    def finish(self, report: Report, overwrite: bool) -> Report:
        """Waits for the encoder, gives the file its name, and fills in the report."""
        self._queue.close()
        self._thread.join()
        self._runtime.tasks.check()
        self._output.target.commit(overwrite)
        report = replace(self._output.describe(report), device="+".join(sorted(self._destinations)))
        if self._original is None:
            return self._output.concluded(report, [], [])
        return self._output.concluded(report, self._original.source.damage, self._original.notes)

    def _work(self) -> None:
        runtime, clock, (rendition,) = self._runtime, self._clock, self._output.renditions
        with runtime.machine.working():
            threads = runtime.encoder_threads(1)
            sink = EncoderSink(0, self._plan, rendition.header.extradata, rendition.notes, threads, runtime.tasks)
            length = Fraction(0)
            for frame in with_durations(self._queue, clock.rate, clock.time_base):
                length = (frame.pts + frame.duration) * clock.time_base
                self._read_tracks(length, is_end=frame.is_last)
                for encoded in sink.write([frame]):
                    self._cutter.add(encoded)
                    self._mux(self._cutter.release(length))
            self._cutter.add(sink.close())
            self._mux(self._cutter.finish(length))
            if self._original and self._spec.tracks.keeps_metadata:
                self._output.add_chapters(self._original.chapters(clock.start, clock.start + length))
            self._output.finish()

    def _read_tracks(self, length: Fraction, is_end: bool) -> None:
        if self._original and self._has_tracks:
            for packet in self._original.packets_until(self._clock.start + length, is_end):
                self._cutter.add(packet)

    def _mux(self, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Encoded):
                self._output.write_video(item.stream, item.packets)
            else:
                self._output.write_other(item, is_shared=False)
