"""Stand-ins for setters and copies that PyAV lacks. Each uses a muxer or a filter that does nothing."""

import io
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Stream
from av.video.stream import VideoStream


def _null_muxer() -> OutputContainer:
    return av.open(io.BytesIO(), "w", "null")


def detached_video_stream(encoder: str, rate: Fraction, time_base: Fraction) -> VideoStream:
    """A stream in no real file. Only a stream can be a template, so an encoder needs one to pass on its parameters."""
    stream = _null_muxer().add_stream(encoder, rate, time_base=time_base)
    assert isinstance(stream, VideoStream)
    return stream


def edited_template(model: VideoStream, parameters: Mapping[str, object]) -> VideoStream:
    """A template with the side data of `model`, which has no setter, and with other codec parameters."""
    muxer = _null_muxer()
    template = muxer.add_stream_from_template(model, opaque=True)
    for name, value in parameters.items():
        setattr(template.cctx, name, value)
    muxer.start_encoding()  # This copies the codec context into the stream's parameters.
    return template


def clone_decoder(stream: Stream) -> Any:
    """Another decoder for a stream. A template is the one way to copy all the settings of its own."""
    with _null_muxer() as muxer:
        copy: Any = muxer.add_stream_from_template(stream, opaque=True)
    copy.cctx.pkt_timebase = stream.time_base
    return copy.cctx


def add_stream_like(muxer: OutputContainer, model: Stream) -> Stream:
    """Adds a stream that PyAV's templates refuse, as they do one without a decoder. A filter copies its parameters."""
    added = muxer.add_data_stream()
    av.BitStreamFilterContext("null", model, added)
    added.time_base = model.time_base
    return added


class PacketCloner:
    """A stand-in for `av_packet_clone`: it makes another packet that shares the data of the first."""

    def __init__(self) -> None:
        self._filter = av.BitStreamFilterContext("null")

    def clone(self, packet: av.Packet) -> av.Packet:
        clone = self._filter.filter(packet)[0]
        clone.time_base = packet.time_base
        return clone
