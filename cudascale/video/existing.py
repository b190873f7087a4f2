"""Looks inside an output that exists and has no receipt for its input: is it complete, and is it a result at all?"""

import math
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import av
import numpy as np

from cudascale.core.errors import Error
from cudascale.video.demux.source import Source
from cudascale.video.formats.headers import new_decoder
from cudascale.video.io.input import Input
from cudascale.video.io.receipt import Receipt
from cudascale.video.model.spec import FileSpec
from cudascale.video.reading.reader import read
from cudascale.video.runtime.tasks import TaskGroup

# PyAV raises ValueError for sound whose format changes partway.
_UNREADABLE = Error, OSError, ValueError, av.FFmpegError
# In frames. Deinterlacing moves the last picture by half of one.
_LENGTH_TOLERANCE = 0.75
_THUMBNAIL_WIDTH = 48
# The mean difference between two thumbnails, of a full scale of 1. Encoding at the usual qualities stays well below.
_PICTURE_TOLERANCE = 0.02
_SOUND_RATE = 8000
_SOUND_SECONDS = 30
_SPECTRUM_BANDS = 200
# The distance between two spectra, as a share of the larger.
_SOUND_TOLERANCE = 0.2
# A difference this faint is inaudible, and encoders differ in what they make of silence.
_SILENCE = 1e-3


def find_fault(source: Input, result: str, spec: FileSpec) -> str | None:
    """Why `result` is not all that can be made from `source`; None if it is."""
    try:
        result_seconds, _ = _picture_span(result)
        if (local_file := source.local_file()) is not None and not os.path.isfile(local_file):
            return None  # A pipe can be read only once.
        may_have_changed = source.path is not None and _may_have_changed(source.path, result)
        if not may_have_changed and _ends_with_source(source, result_seconds):
            return None
        frames = _count_packets(result)
    except _UNREADABLE:
        return "the output exists, but is not a video that can be read"
    # An input that cannot be read has no more to give.
    with suppress(*_UNREADABLE):
        if _has_more_frames(source, frames, spec.decode.deinterlace):
            return f"the output exists, but is shorter than the input: it has only {frames} frames"
    return None


def looks_made_from(source: str, result: str, spec: FileSpec) -> bool:
    """Whether `result` is a copy of `source` that we could have written, so that replacing it loses nothing."""
    try:
        seconds, _ = _picture_span(result)
        return (
            _has_our_headers(source, result)
            and _ends_with_source(source, seconds)
            and _has_same_pictures(source, result, seconds, spec)
            and all(_is_among(spectrum, _spectra(source)) for spectrum in _spectra(result))
        )
    except _UNREADABLE:
        return False


def _may_have_changed(source: str, result: str) -> bool:
    """Whether `source` may differ from what `result` was made from. A hole that was filled leaves the ends alike."""
    if receipt := Receipt.read(result):
        return receipt != Receipt.for_source(source, result)
    # Copying tools restore a file's old modification time, but cannot set the time of its last status change.
    status = os.stat(source)
    return max(status.st_mtime_ns, status.st_ctime_ns) > os.stat(result).st_mtime_ns


def _open(name: Input | str) -> closing[Source]:
    return closing(Source(name, TaskGroup()))


def _picture_span(name: Input | str) -> tuple[float, float]:
    """Seconds from the first picture to the last, or NaN, and seconds a frame. Only the file's ends are read.

    The duration in the header will not do, because a file that is cut off still has it.
    """
    with _open(name) as file:
        video = file.videos[0]
        container = file.container
        stream = container.streams[video.index]
        frame_seconds = float(1 / video.rate)
        if video.start is None:
            return math.nan, frame_seconds
        with suppress(av.FFmpegError):
            # Some demuxers land after the time that they are given, so this aims a little before the end.
            goal = video.start + max((file.seconds or 0) - 2, 0)
            container.seek(int(goal / video.tick), stream=stream)
            shown = (packet for packet in container.demux(stream) if _is_shown(packet))
            last = max((packet.pts for packet in shown if packet.pts is not None), default=math.nan)
            return float(last * video.tick - video.start), frame_seconds
        return math.nan, frame_seconds


def _ends_with_source(source: Input | str, result_seconds: float) -> bool:
    try:
        seconds, frame_seconds = _picture_span(source)
    except _UNREADABLE:
        return False
    return abs(seconds - result_seconds) <= _LENGTH_TOLERANCE * frame_seconds


def _is_shown(packet: av.Packet) -> bool:
    return packet.size > 0 and not (packet.is_discard or packet.is_corrupt)


def _count_packets(name: Input | str) -> int:
    with _open(name) as file:
        return sum(1 for packet in file.packets() if packet.stream_index == file.videos[0].index and _is_shown(packet))


def _has_more_frames(source: Input, count: int, deinterlace: str) -> bool:
    """Only decoding tells, since a damaged file may have packets that give no picture. Counting them comes first."""
    with _open(source) as file:
        video = file.videos[0]
        splits_fields = deinterlace == "field"
        most_per_packet = 2 if splits_fields and video.is_interlaced else 1
        if _count_packets(source) * most_per_packet <= count:
            return False
        found = 0
        for frame in _decode(file):
            if not frame.is_corrupt:
                found += 2 if splits_fields and frame.interlaced_frame else 1
            if found > count:
                return True
    return False


def _decode(file: Source) -> Iterator[av.VideoFrame]:
    video = file.videos[0]
    decoder = new_decoder(video.software_decoder, video.header)
    for packet in file.packets():
        if packet.stream_index == video.index:
            with suppress(av.FFmpegError):
                yield from decoder.decode(packet)
    with suppress(av.FFmpegError):
        yield from decoder.decode(None)


def _has_our_headers(source: str, result: str) -> bool:
    """FFmpeg's muxer signs our files. Unlike its command and most editors, we name no encoder on the video stream."""
    with _open(source) as original, _open(result) as file:
        video = file.videos[0]
        container = file.container
        muxer = next((value for key, value in container.metadata.items() if key.lower() == "encoder"), "")
        return (
            (muxer.startswith("Lavf") or container.format.name == "mpegts")  # MPEG-TS has no such tag.
            and "encoder" not in map(str.lower, video.tags)
            and len(container.streams.subtitles) <= len(original.container.streams.subtitles)
            # A larger picture may be the master that the input was made from.
            and video.width * video.height <= original.videos[0].width * original.videos[0].height
        )


def _has_same_pictures(source: str, result: str, seconds: float, spec: FileSpec) -> bool:
    scale = spec.picture.scale
    fit = "stretch" if scale.fit == "inside" else scale.fit
    framing = {"fit": fit, "crop": scale.crop, "background": scale.background}
    with _open(result) as file:
        # Shrinking both averages out what the filter and the encoder did to the finest detail.
        width = max(min(_THUMBNAIL_WIDTH, file.videos[0].width // 4), 1)
    for offset in 0, seconds / 2, seconds * 0.9:
        found = _thumbnails(result, offset, width=width)
        if found is None:
            return False
        # Either file may round the time to the next frame, so the closest pair counts.
        expected = _thumbnails(source, offset, width=found.shape[3], height=found.shape[2], **framing)
        if expected is None or np.abs(found[:, None] - expected).mean(axis=(2, 3, 4)).min() > _PICTURE_TOLERANCE:
            return False
    return True


def _thumbnails(name: str, offset: float, **framing: Any) -> np.ndarray | None:
    """Up to three frames, from `offset` seconds after the first."""
    with _open(name) as file:
        video = file.videos[0]
        start = max(float((video.start or 0) - file.origin - 1 / video.rate) + offset, 0)
    with closing(read(name, batch=3, start=start, device="cpu", jobs=1, **framing)) as batches:
        return next((batch.data for batch in batches), None)


def _spectra(name: str) -> Iterator[np.ndarray]:
    """Of the beginning of each audio track. A spectrum survives a change of codec and a small shift in time."""
    with _open(name) as file:
        tracks = [stream.index for stream in file.container.streams.audio]
    for index in tracks:
        samples = np.zeros(_SOUND_RATE * _SOUND_SECONDS, np.float32)
        with _open(name) as file:
            decoded = np.fromiter(islice(_mono_samples(file, index), len(samples)), np.float32)
        samples[: len(decoded)] = decoded
        power = np.abs(np.fft.rfft(samples)[1:]) ** 2 / len(samples)
        yield np.sqrt(power.reshape(_SPECTRUM_BANDS, -1).mean(axis=1))


def _mono_samples(file: Source, index: int) -> Iterator[float]:
    decoder = file.container.streams[index].cctx
    if not isinstance(decoder, av.AudioCodecContext):
        raise Error("there is no decoder for this sound")
    resampler = av.AudioResampler("flt", "mono", _SOUND_RATE)
    for packet in file.packets():
        if packet.stream_index == index:
            for frame in decoder.decode(packet):
                for mono in resampler.resample(frame):
                    yield from mono.to_ndarray()[0].tolist()


def _is_among(spectrum: np.ndarray, others: Iterator[np.ndarray]) -> bool:
    size = np.linalg.norm
    return any(
        size(spectrum - other) <= _SOUND_TOLERANCE * max(size(spectrum), size(other)) + _SILENCE for other in others
    )
