"""Writes a few frames as an output would and reads them again, because muxers accept more than they can describe."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import av
import numpy as np
from av.container import OutputContainer
from av.video.stream import VideoStream

from cudascale.core.errors import Error
from cudascale.memory.frame import Frame
from cudascale.video.encode.setup import FEWEST_THREADS, open_encoder
from cudascale.video.formats.containers import Container
from cudascale.video.formats.headers import software_decoder_name
from cudascale.video.plan.encoder_settings import EncoderSettings
from cudascale.video.runtime import logs

_FRAMES = 3
_QUARTERS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (230, 230, 230)]], np.uint8)
# Lossy coding stays well within this many codes. Swapped planes and an upturned picture do not.
_TOLERANCE = 80
_UNSPECIFIED = 2


@dataclass(frozen=True)
class Readback:
    """What a player finds in the trial file."""

    fault: str | None
    side_data: dict[str, bytes] = field(default_factory=dict)
    has_vexu_box: bool = False
    """FFmpeg 9.0 lets this box of MP4 unset the stereo layout, and the muxer cannot write the layout without it."""


def read_back(
    settings: EncoderSettings, container: Container, add: Callable[[OutputContainer], VideoStream]
) -> Readback:
    """`add` adds the output's stream to a file."""
    try:
        sent = av.VideoFrame.from_ndarray(_QUARTERS, "rgb24").reformat(16, 16, interpolation="POINT")
        sent = sent.reformat(settings.width, settings.height, settings.format.av_name)
        written = _write(sent, settings, container, add)
        with av.open(written, "r") as file:
            if not file.streams.video or not (stream := file.streams.video[0]).cctx:
                return Readback("no player would find it")
            side_data = {str(kind): data for kind, data in stream.cctx.coded_side_data.items()}
            name = software_decoder_name(stream)
            decoder = stream.cctx if name == stream.name else av.CodecContext.create(name, "r")
            assert isinstance(decoder, av.VideoCodecContext)
            frames = [frame for packet in file.demux(stream) for frame in decoder.decode(packet)]
        return Readback(_fault(frames, sent, settings), side_data, b"vexu" in written.getvalue())
    except (av.FFmpegError, Error) as error:
        return Readback(f"it cannot be read back: {logs.reason(error)}")


def _write(
    frame: av.VideoFrame, settings: EncoderSettings, container: Container, add: Callable[[OutputContainer], VideoStream]
) -> io.BytesIO:
    data = io.BytesIO()
    encoder = open_encoder(settings, FEWEST_THREADS)
    duration = max(round(1 / (settings.rate * settings.time_base)), 1)
    with av.open(data, "w", container.muxer, None, container.muxer_options) as file:
        stream = add(file)
        packets = []
        for index in range(_FRAMES):
            frame.pts, frame.duration = index * duration, duration
            packets += encoder.encode(frame)
        for packet in packets + encoder.encode(None):
            packet.stream, packet.duration = stream, duration
            file.mux_one(packet)
    data.seek(0)
    return data


def _fault(frames: list[av.VideoFrame], sent: av.VideoFrame, settings: EncoderSettings) -> str | None:
    if len(frames) != _FRAMES:
        return "its frames cannot be read back"
    found, wanted = Frame.from_av(frames[0]), settings.format
    stored = found.pixel_format
    if (found.width, found.height) != (settings.width, settings.height):
        return f"it would be read as {found.width}x{found.height}"
    is_alike = (stored.family, stored.subsampling) == (wanted.family, wanted.subsampling)
    if not is_alike or stored.depth < wanted.depth or (wanted.has_alpha and not stored.has_alpha):
        return f"{wanted.name} would be read as {stored.name}"
    color = found.color.assumed(stored.family, found.width, found.height)
    for tag in ("matrix", "range") if stored.family == "yuv" else ():
        if color.name(tag) != settings.color.name(tag):
            return f"its {tag} would be read as {color.name(tag)}"
    if np.abs(_quarters(frames[0]) - _quarters(sent)).max() > _TOLERANCE:
        return "it would be read with the wrong colours"
    return None


def _quarters(frame: av.VideoFrame) -> np.ndarray:
    """The mean colour of each, whatever the frame's tags."""
    frame.colorspace = frame.color_trc = frame.color_primaries = _UNSPECIFIED
    small = frame.reformat(16, 16, "rgb24", interpolation="AREA").to_ndarray()
    return np.asarray(small.reshape(2, 8, 2, 8, 3).mean(axis=(1, 3)))
