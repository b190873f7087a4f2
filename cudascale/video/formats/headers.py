"""Carries a video stream's header from PyAV's demuxer to any number of decoders."""

from dataclasses import fields
from typing import Any

import av
from av.codec.hwaccel import HWAccel

from cudascale.core.geometry import MAX_PIXELS
from cudascale.video.formats.packets import exact
from cudascale.video.model.info import CodecHeader

NVDEC_CODECS = ("h264", "hevc", "vp9", "av1")


def read_header(context: av.VideoCodecContext) -> CodecHeader:
    values: dict[str, Any] = {field.name: getattr(context, field.name) for field in fields(CodecHeader)}
    values.update({name: exact(value) for name, value in values.items() if isinstance(value, av.AVRational)})
    return CodecHeader(**values)


def new_decoder(name: str, header: CodecHeader, hardware: HWAccel | None = None) -> av.VideoCodecContext:
    """A decoder, not yet open, that knows what the container knows."""
    context = av.CodecContext.create(name, "r", hardware)
    assert isinstance(context, av.VideoCodecContext)
    for field, value in vars(header).items():
        if value is not None:
            setattr(context, field, value)
    context.options = {"max_pixels": str(MAX_PIXELS)}
    return context


def software_decoder_name(stream: av.VideoStream) -> str:
    """FFmpeg's own VP8 and VP9 decoders drop transparency without a word."""
    if "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE")):
        return {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(stream.name, stream.name)
    return stream.name
