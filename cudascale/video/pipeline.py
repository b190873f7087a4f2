"""Demuxes once, and decodes, scales and encodes every video stream for every output."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import av

from cudascale.video import machine
from cudascale.video.encode import KEYFRAME_INTERVAL, SegmentEncoder
from cudascale.video.options import FileOptions
from cudascale.video.output import Output
from cudascale.video.pictures import Findings, Picture, Pictures
from cudascale.video.probe import Video
from cudascale.video.rendition import Rendition
from cudascale.video.segments import Lane, Segment, in_order
from cudascale.video.source import Source
from cudascale.video.startup import use_device
from cudascale.video.threads import Crew

_FRAMES_AHEAD = 2

type Scaled = tuple[Picture, list[av.VideoFrame]]


class Encoded(NamedTuple):
    output: Output
    stream: int
    packet: av.Packet


def transcode(
    source: Source, outputs: list[Output], options: FileOptions, device: str, crew: Crew, findings: Findings
) -> None:
    """Writes all of `outputs`, which are open."""
    lanes = [
        _VideoWork(
            video, {output: output.renditions[number] for output in outputs}, options, device, crew, findings
        ).lane(source)
        for number, video in enumerate(source.videos)
    ]
    for item in in_order(source.packets(), lanes, crew):
        if isinstance(item, Encoded):
            item.output.write_video(item.stream, item.packet)
        else:
            for output in outputs:
                output.write_other(item)
    for output in outputs:
        output.finish()


def _is_cheap_join(first_index: int, times: list[int]) -> bool:
    """A join costs a keyframe, so it is made where the encoder would soon have placed one of its own."""
    return -len(times) % KEYFRAME_INTERVAL <= KEYFRAME_INTERVAL // 10 or len(times) >= 3 * KEYFRAME_INTERVAL


class _VideoWork:
    """Each segment is decoded, scaled and encoded on three threads, a few frames apart."""

    def __init__(
        self,
        video: Video,
        renditions: dict[Output, Rendition],
        options: FileOptions,
        device: str,
        crew: Crew,
        findings: Findings,
    ) -> None:
        self._video, self._renditions, self._options = video, renditions, options
        self._device, self._crew, self._findings = device, crew, findings
        self._encodings = [rendition.encoding for rendition in renditions.values()]

    def lane(self, source: Source) -> Lane[Encoded]:
        if not all(encoding.can_join for encoding in self._encodings):
            self._jobs = 1
        elif self._options.jobs:
            self._jobs = self._options.jobs
        else:
            # A pipe of unknown length may be live, and cutting would hold its pictures back.
            frames = source.seconds * self._video.rate if source.seconds else 10**9 * source.seekable
            memory = sum(
                each.width * each.height * each.encoder.bytes_per_pixel * each.format.dtype.itemsize
                for each in self._encodings
            )
            segments = math.ceil(frames / KEYFRAME_INTERVAL)
            self._jobs = machine.count_jobs(self._video, self._device, segments, memory)
        return Lane(
            self._video,
            self._jobs,
            _is_cheap_join if self._jobs > 1 else None,
            self._work,
            lambda each: each.packet.size,
        )

    def _work(self, segment: Segment) -> Iterator[Encoded | None]:
        threads = machine.threads(1 if segment.is_alone else self._jobs)
        pictures = Pictures(segment, self._device, threads.decoder, self._options.deinterlace, self._findings)
        decoded = self._crew.ahead(pictures, lambda _: 1, _FRAMES_AHEAD)
        scaled = self._crew.ahead(self._scale(decoded), lambda _: 1, _FRAMES_AHEAD)
        encoders = {
            output: SegmentEncoder(rendition.encoding, threads.encoder, rendition.extradata, self._findings)
            for output, rendition in self._renditions.items()
        }
        index, time_base = self._video.index, self._video.time_base
        for item in scaled:
            if item is None:
                yield None
                continue
            picture, frames = item
            for (output, encoder), frame in zip(encoders.items(), frames):
                yield from (Encoded(output, index, packet) for packet in encoder.encode(frame, picture, time_base))
        for output, encoder in encoders.items():
            yield from (Encoded(output, index, packet) for packet in encoder.finish())

    def _scale(self, pictures: Iterator[Picture | None]) -> Iterator[Scaled | None]:
        use_device(self._device)
        video = self._video
        for picture in pictures:
            if picture is None:
                yield None
                continue
            frame = video.frame(picture.frame).to(self._device)
            if (frame.width, frame.height) != (video.width, video.height):
                self._findings.notes["the picture changes size, and is fitted into the first"] = None
            scalers = [
                each.framer.scaler(frame.width, frame.height, picture.sample_aspect)
                for each in self._renditions.values()
            ]
            results = [scaler(frame).to("cpu").to_av() for scaler in scalers]
            yield picture._replace(frame=results[0]), results
