"""Demuxes once, and decodes, scales and encodes every video stream for every output."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import cycle
from typing import NamedTuple

import av

from cudascale.frame import Frame
from cudascale.video import machine
from cudascale.video.binding import Binder
from cudascale.video.canvas import Canvas
from cudascale.video.decoder import Decoders
from cudascale.video.encode import FEWEST_THREADS, KEYFRAME_INTERVAL, SegmentEncoder
from cudascale.video.options import FileOptions
from cudascale.video.output import Output
from cudascale.video.pacing import Pacer
from cudascale.video.pictures import Findings, Picture, Pictures
from cudascale.video.rendition import Rendition
from cudascale.video.segments import Lane, Segment, in_order
from cudascale.video.source import Source
from cudascale.video.startup import use_device
from cudascale.video.threads import Crew, burst

# Pictures pass between threads in groups, because for small ones waking a thread costs more than the work.
_GROUP_BYTES, _MOST_IN_GROUP = 16 << 20, 8
# One group is being scaled, one waits and one is being encoded.
_CANVASES = 3
_SEGMENT_BYTES = 48 << 20

type Scaled = tuple[list[Picture], list[list[av.VideoFrame]]]


class Encoded(NamedTuple):
    output: Output
    stream: int
    packets: list[av.Packet]


def transcode(
    source: Source, outputs: list[Output], options: FileOptions, device: str, crew: Crew, findings: Findings
) -> None:
    """Writes all of `outputs`, which are open."""
    works = [_VideoWork(number, outputs, options, device, crew, findings) for number in range(len(source.videos))]
    try:
        # A pipe may be live, and reading ahead would hold its pictures back.
        for item in in_order(source.packets(), [work.lane(source) for work in works], crew, source.seekable):
            if isinstance(item, Encoded):
                with burst():
                    item.output.write_video(item.stream, item.packets)
            else:
                for output in outputs:
                    output.write_other(item, is_shared=output is not outputs[-1])
    finally:
        for work in works:
            work.decoders.close()
    for output in outputs:
        output.finish()


def _is_cheap_join(first_index: int, times: list[int]) -> bool:
    """A join costs a keyframe, so it is made where the encoder would soon have placed one of its own."""
    return -len(times) % KEYFRAME_INTERVAL <= KEYFRAME_INTERVAL // 10 or len(times) >= 3 * KEYFRAME_INTERVAL


class _VideoWork:
    """The work on one video stream. Each segment is decoded, scaled and encoded on three threads."""

    def __init__(
        self, number: int, outputs: list[Output], options: FileOptions, device: str, crew: Crew, findings: Findings
    ) -> None:
        self._outputs, self._options, self._device, self._crew, self._findings = (
            outputs,
            options,
            device,
            crew,
            findings,
        )
        self._renditions = [output.renditions[number] for output in outputs]
        self._video = self._renditions[0].video
        self.decoders = Decoders(self._video, device)
        self._encodings = [rendition.encoding for rendition in self._renditions]
        self._plane_bytes = [each.width * each.height * each.format.dtype.itemsize for each in self._encodings]
        largest = max(self._video.frame_bytes, 2 * sum(self._plane_bytes))
        self._group_size = min(max(_GROUP_BYTES // largest, 1), _MOST_IN_GROUP)
        self._jobs = 1

    def lane(self, source: Source) -> Lane[Encoded]:
        can_join = all(rendition.can_join for rendition in self._renditions)
        if not can_join:
            self._jobs = 1
        elif self._options.jobs:
            self._jobs = self._options.jobs
        else:
            # A pipe of unknown length may be live, and cutting would hold its pictures back.
            frames = source.seconds * self._video.rate if source.seconds else 10**9 * source.seekable
            memory = sum(size * each.bytes_per_pixel for size, each in zip(self._plane_bytes, self._encodings))
            self._jobs = machine.count_jobs(self._video, self._device, math.ceil(frames / KEYFRAME_INTERVAL), memory, 0)
        # A cut is a keyframe, so a ladder's rungs are cut in the same places however many jobs make them.
        is_ladder = self._encodings[0].aligns_keyframes and can_join and source.seekable
        should_cut = _is_cheap_join if self._jobs > 1 or is_ladder else None
        return Lane(
            self._video,
            self._jobs,
            should_cut,
            self._work,
            lambda each: sum(p.size for p in each.packets),
            _SEGMENT_BYTES,
        )

    def _work(self, segment: Segment) -> Iterator[Encoded | None]:
        yield from self._transcode(segment)
        machine.return_freed_memory()

    def _transcode(self, segment: Segment) -> Iterator[Encoded | None]:
        jobs = 1 if segment.is_alone else self._jobs
        pictures = Pictures(
            segment, self.decoders, machine.decoder_threads(jobs), self._options.deinterlace, self._findings
        )
        scaled = self._crew.ahead(self._scale(self._crew.ahead(self._grouped(pictures))))
        # The rungs of a ladder divide the threads by their sizes.
        threads = (machine.encoder_threads(jobs * sum(self._plane_bytes) / size) for size in self._plane_bytes)
        encoders = [
            SegmentEncoder(each.encoding, max(count, FEWEST_THREADS), each.header.extradata, each.notes)
            for each, count in zip(self._renditions, threads)
        ]
        pacers = [
            Pacer(each.grid, self._video.time_base, segment.start is None, each.notes) if each.grid else None
            for each in self._renditions
        ]
        index = self._video.index
        for item in scaled:
            if item is None:
                yield None
                continue
            group, results = item
            for output, rendition, encoder, pacer, frames in zip(
                self._outputs, self._renditions, encoders, pacers, results
            ):
                packets: list[av.Packet] = []
                for count, (frame, picture, time_base) in enumerate(self._timed(rendition, pacer, frames, group)):
                    self._crew.check()
                    if count and count % _MOST_IN_GROUP == 0:  # Repeats must not pile up in memory.
                        yield Encoded(output, index, packets)
                        packets = []
                    packets += encoder.encode(frame, picture, time_base)
                yield Encoded(output, index, packets)
        for output, encoder in zip(self._outputs, encoders):
            packets = []
            for packet in encoder.finish():
                self._crew.check()
                packets.append(packet)
            yield Encoded(output, index, packets)

    def _timed(
        self, rendition: Rendition, pacer: Pacer | None, frames: list[av.VideoFrame], group: list[Picture]
    ) -> Iterator[tuple[av.VideoFrame, Picture, Fraction]]:
        """Each frame to be encoded, with its times and their time base."""
        time_base, container = self._video.time_base, rendition.container
        for frame, picture in zip(frames, group):
            if pacer:
                yield from ((frame, placed, rendition.encoding.time_base) for placed in pacer.place(picture))
                continue
            if container.tick and not picture.is_last and picture.duration * time_base < container.tick:
                rendition.notes[f"moved frames apart that are closer than {container.label}'s clock can tell"] = None
            yield frame, picture, time_base

    def _grouped(self, pictures: Iterable[Picture | None]) -> Iterator[list[Picture] | None]:
        group: list[Picture] = []
        for picture in pictures:
            if picture:
                group.append(picture)
            if group and (picture is None or len(group) == self._group_size):
                yield group
                group = []
            if picture is None:
                yield None
        if group:
            yield group

    def _scale(self, groups: Iterator[list[Picture] | None]) -> Iterator[Scaled | None]:
        use_device(self._device)
        bind = Binder(self._video, self._device)
        turns = cycle([dict[int, Canvas]() for _ in range(_CANVASES)])
        for group in groups:
            if group is None:
                yield None
                continue
            frames = [bind(picture.frame) for picture in group]
            for frame in frames:
                self._note_changes(frame)
            self._note_flags(group[0].frame)
            canvases, results = next(turns), []
            for number, rendition in enumerate(self._renditions):
                if number not in canvases or not rendition.encoding.encoder.copies_frames:
                    canvases[number] = Canvas(rendition.encoding, self._device, self._group_size)
                scalers = (
                    rendition.framer.scaler(frame.width, frame.height, picture.sample_aspect)
                    for frame, picture in zip(frames, group)
                )
                results.append(canvases[number].draw(list(zip(scalers, frames))))
            # The decoded frames have served, and a GPU's decoder is waiting to use them again.
            yield [picture._replace(frame=frame) for picture, frame in zip(group, results[0])], results

    def _note_flags(self, frame: av.VideoFrame) -> None:
        """Outputs are set up from the stream's header and first frame, and miss what only other frames say."""
        if "stereo_3d" not in self._video.side_data and "STEREO3D" in frame.side_data:
            self._findings.notes["left out the stereo layout"] = None
        if self._options.deinterlace == "off" and frame.interlaced_frame and not self._video.is_interlaced:
            self._findings.notes["left out the interlaced flag, because the video starts progressive"] = None

    def _note_changes(self, frame: Frame) -> None:
        first, now = self._video.format, frame.pixel_format
        if (frame.width, frame.height) != (self._video.width, self._video.height):
            self._findings.notes["the picture changes size, and is fitted into the first"] = None
        if now.subsampling != first.subsampling or (now.depth > 8) != (first.depth > 8):
            self._findings.notes["the picture changes pixel format, and is converted to the first"] = None
