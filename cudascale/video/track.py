"""What one stream that is not scaled becomes in one output: a copy, cover art or converted text."""

import io
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.stream import AttachmentStream, Stream

from cudascale.video.cues import SequentialCues
from cudascale.video.options import FileOptions
from cudascale.video.tags import set_stream_tags, stream_tags


def codec_name(stream: Stream) -> str | None:
    return stream.cctx.codec.canonical_name if stream.cctx else stream.name


def describe(stream: Stream) -> str:
    if isinstance(stream, AttachmentStream):
        return f"the attachment {stream.name}"
    name = f"{stream.type} track {stream.index}"
    codec = codec_name(stream) or stream.metadata.get("handler_name")
    return f"{name} ({codec})" if codec else name


def new_decoder(stream: Stream) -> Any:
    """Each output of a ladder needs a decoder of its own, and a template is the one way to copy all its settings."""
    with av.open(io.BytesIO(), "w", "null") as holder:
        copy: Any = holder.add_stream_from_template(stream, opaque=True)
    copy.cctx.pkt_timebase = stream.time_base
    return copy.cctx


class Track:
    """A stream of the source on its way into an output. Unless a subclass says otherwise, it is copied as it is."""

    def __init__(self, stream: Stream, options: FileOptions, encoder: str | None = None) -> None:
        self.source = stream
        self.encoder = encoder
        """None for a copy."""
        self.notes: dict[str, None] = {}
        """What turns up during the work."""
        self._tags = stream_tags(stream, options, is_copied=encoder is None)

    def add(self, output: OutputContainer) -> Stream:
        added = self._add(output)
        set_stream_tags(added, self._tags)
        added.disposition = self.source.disposition
        return added

    def _add(self, output: OutputContainer) -> Stream:
        if self.source.cctx or self.source.type == "attachment":
            return output.add_stream_from_template(self.source, opaque=True)
        return self._add_without_template(output)

    def _add_without_template(self, output: OutputContainer) -> Stream:
        """PyAV's templates need a decoder. A filter that does nothing copies a stream's parameters without one."""
        added = output.add_data_stream()
        av.BitStreamFilterContext("null", self.source, added)
        added.time_base = self.source.time_base
        return added

    def trial_packets(self) -> Iterator[av.Packet]:
        """For a muxer to try after `add`, since some only refuse a track at a packet. This uses the track up."""
        return iter(())

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """The packets to write. None ends the stream."""
        if packet is not None and not packet.is_discard:
            yield packet


class Cover(Track):
    """Cover art. Matroska keeps it as an attachment, and MP4 as a stream of one packet."""

    def __init__(self, stream: Stream, options: FileOptions, picture: bytes) -> None:
        super().__init__(stream, options)
        self.picture = picture

    def add(self, output: OutputContainer) -> Stream:
        if output.format.name != "matroska":
            return super().add(output)
        kind = {"mjpeg": "jpeg"}.get(self.source.name or "", self.source.name)
        added = output.add_attachment(f"cover.{kind}".replace("jpeg", "jpg"), f"image/{kind}", self.picture)
        added.metadata.update(self._tags)
        return added


class ConvertedText(Track):
    """Text subtitles in a format that the container does not hold, rewritten in one that it does."""

    def __init__(self, stream: Stream, options: FileOptions, encoder: str) -> None:
        super().__init__(stream, options, encoder)
        self._decoder = new_decoder(stream)
        self._encoder: Any = None
        self._cues = SequentialCues() if encoder == "mov_text" else None

    def _add(self, output: OutputContainer) -> Stream:
        assert self.encoder is not None
        self._decoder.open(strict=False)
        added = output.add_stream(self.encoder, time_base=Fraction(1, 1000))
        self._encoder = added.cctx
        self._encoder.subtitle_header = self._decoder.subtitle_header
        return added

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        if packet is None:
            yield from self._cues.until(math.inf) if self._cues else ()
        elif not packet.is_discard and (lines := self._decoder.decode2(packet)) and len(lines):
            converted = self._encoder.encode_subtitle(lines)
            converted.pts = converted.dts = round(lines.pts / 1000)
            converted.time_base = Fraction(1, 1000)
            yield from self._cues.add(converted) if self._cues else [converted]
