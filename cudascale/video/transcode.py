"""A frame's way from one file to others."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

import av

from cudascale.video.decode.decoder import DecoderPool
from cudascale.video.decode.frames import decode
from cudascale.video.decode.scheduler import StreamWork, in_order
from cudascale.video.decode.segment import Segment
from cudascale.video.demux.source import Source
from cudascale.video.encode.frames import encoder_framer, encoder_pool
from cudascale.video.encode.setup import KEYFRAME_INTERVAL
from cudascale.video.encode.sinks import Encoded, EncoderSink, encode
from cudascale.video.model.diagnostics import Diagnostics, Notes
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.spec import DecodeSpec
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.mux.output import Output
from cudascale.video.mux.rendition import Rendition
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.transform.deinterlace import Deinterlacer
from cudascale.video.transform.scaling import EncoderFrames, batch_size, note_changes, scale, to_device

_SEGMENT_BYTES = 48 << 20


def transcode(
    source: Source, outputs: list[Output], spec: DecodeSpec, runtime: Runtime, diagnostics: Diagnostics
) -> None:
    """Demuxes `source` once, and writes all of `outputs`, which are open."""
    mode = spec.deinterlace

    def process(ladder: _Ladder, segment: Segment) -> Iterator[Encoded]:
        # On the segment's first thread: decode and deinterlace.
        deinterlace = Deinterlacer(mode, runtime.decoder_threads(ladder.jobs_beside(segment)), diagnostics.notes)
        decoded = decode(segment, ladder.decoders, ladder.jobs_beside(segment), diagnostics, deinterlace.wants)
        progressive = _note_flags(deinterlace(decoded), segment.video, mode, diagnostics.notes)
        # On its second: scale for every output.
        batches = segment.hand_off(progressive, ladder.batch_size)
        on_device = to_device(batches, segment.video, runtime, spec.source_tags)
        scaled = scale(note_changes(on_device, segment.video, diagnostics.notes), ladder.destinations(), runtime)
        # On its third: encode for every output.
        return encode(chain.from_iterable(segment.hand_off(scaled)), ladder.sinks(segment))

    works = []
    for number in range(len(source.videos)):
        ladder = _Ladder([output.renditions[number] for output in outputs], source, spec.jobs, runtime)
        works.append(ladder.work(partial(process, ladder)))

    # One thread demuxes and cuts the video into segments. This one muxes their packets among the other streams'.
    for item in in_order(source, works, runtime, with_other_streams=True):
        if isinstance(item, Encoded):
            with runtime.machine.burst():
                outputs[item.output].write_video(item.stream, item.packets)
        else:
            for output in outputs:
                output.write_other(item, is_shared=output is not outputs[-1])
    for output in outputs:
        output.finish()


def _is_cheap_join(times: list[int]) -> bool:
    """A join costs a keyframe, so it is made where the encoder would soon have placed one of its own."""
    return -len(times) % KEYFRAME_INTERVAL <= KEYFRAME_INTERVAL // 10 or len(times) >= 3 * KEYFRAME_INTERVAL


class _Ladder:
    """One video stream's renditions, one for each output, and how they share the machine."""

    def __init__(self, renditions: list[Rendition], source: Source, jobs: int | None, runtime: Runtime) -> None:
        self._renditions = renditions
        self._runtime = runtime
        self._video = video = renditions[0].plan.source
        self._settings = [rendition.plan.settings for rendition in renditions]
        self._framers = [encoder_framer(rendition.plan) for rendition in renditions]
        self._luma_bytes = [each.width * each.height * each.format.dtype.itemsize for each in self._settings]
        self.batch_size = batch_size(max(video.frame_bytes, 2 * sum(self._luma_bytes)))
        self.decoders = runtime.resources.enter_context(closing(DecoderPool(video, runtime, source)))
        can_join = all(rendition.plan.can_join for rendition in renditions)
        self._jobs = (jobs or self._usual_jobs(source)) if can_join else 1
        # A cut is a keyframe, so a ladder's rungs are cut in the same places however many jobs make them.
        self._is_cut = self._jobs > 1 or (can_join and source.seekable and self._settings[0].aligns_keyframes)

    def work(self, process: "partial[Iterator[Encoded]]") -> StreamWork[Encoded]:
        should_cut = _is_cheap_join if self._is_cut else None
        return StreamWork(self._video, self._jobs, should_cut, process, lambda each: each.size, _SEGMENT_BYTES)

    def jobs_beside(self, segment: Segment) -> int:
        return 1 if segment.is_alone else self._jobs

    def destinations(self) -> list[EncoderFrames]:
        pools = (encoder_pool(each.plan, self._runtime.device, self.batch_size) for each in self._renditions)
        return [EncoderFrames(framer, pool) for framer, pool in zip(self._framers, pools)]

    def sinks(self, segment: Segment) -> list[EncoderSink]:
        """The rungs divide the threads by their sizes."""
        work = self.jobs_beside(segment) * sum(self._luma_bytes)
        sinks = []
        for output, (rendition, size) in enumerate(zip(self._renditions, self._luma_bytes)):
            threads = self._runtime.encoder_threads(work / size)
            header, is_first = rendition.header.extradata, segment.start is None
            sinks.append(EncoderSink(output, rendition.plan, header, rendition.notes, threads, segment.tasks, is_first))
        return sinks

    def _usual_jobs(self, source: Source) -> int:
        if source.may_be_live:  # Cutting would hold its pictures back.
            return 1
        segments = math.ceil(source.seconds * self._video.rate / KEYFRAME_INTERVAL) if source.seconds else math.inf
        memory = sum(size * each.bytes_per_pixel for size, each in zip(self._luma_bytes, self._settings))
        return self._runtime.count_jobs(segments, self._video.frame_bytes, self._video.suits_nvdec, memory)


def _note_flags(
    frames: Iterable[TimedFrame[av.VideoFrame]], video: VideoInfo, mode: str, notes: Notes
) -> Iterator[TimedFrame[av.VideoFrame]]:
    """Outputs are set up from the stream's header and first frame, and miss what only later frames say."""
    for frame in frames:
        if frame.pixels.key_frame and "stereo_3d" not in video.side_data and "STEREO3D" in frame.pixels.side_data:
            notes.add("left out the stereo layout")
        if mode == "off" and not video.is_interlaced and frame.pixels.interlaced_frame:
            notes.add("left out the interlaced flag, because the video starts progressive")
        yield frame
