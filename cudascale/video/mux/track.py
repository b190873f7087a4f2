"""Carries a stream that is not scaled into one output: as a copy, as cover art or as transcoded subtitles."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Stream

from cudascale.video.formats.pyav_gaps import add_stream_like, clone_decoder
from cudascale.video.model.diagnostics import Notes
from cudascale.video.mux.cues import SequentialCues
from cudascale.video.plan.track_plan import TrackPlan

# The file extension and media type of an image, where they are not its codec's name.
_IMAGE_TYPES = {"mjpeg": ("jpg", "jpeg")}


def set_stream_tags(stream: Stream, tags: Mapping[str, str]) -> None:
    """A stream that is made from a template starts with the template's tags."""
    stream.metadata.clear()
    stream.metadata.update(tags)


class Track:
    """A stream of the source on its way into an output. Unless a subclass says otherwise, it is copied as it is."""

    def __init__(self, stream: Stream, plan: TrackPlan) -> None:
        self.stream = stream
        self.plan = plan
        self.label = plan.source.label
        self.notes = Notes()
        """What turns up during the work."""

    def add(self, muxer: OutputContainer) -> Stream:
        added = self._add(muxer)
        set_stream_tags(added, self.plan.tags)
        added.disposition = self.stream.disposition
        return added

    def _add(self, muxer: OutputContainer) -> Stream:
        if self.stream.cctx or self.stream.type == "attachment":
            return muxer.add_stream_from_template(self.stream, opaque=True)
        return add_stream_like(muxer, self.stream)

    def trial_packets(self) -> Iterator[av.Packet]:
        """For a muxer to try after `add`, since some only refuse a track at a packet. This uses the track up."""
        return iter(())

    def opening_packets(self) -> Iterator[av.Packet]:
        """Those to write straight after the file's header."""
        return iter(())

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """The packets to write. None ends the stream."""
        if packet is not None and not packet.is_discard:
            yield packet


class StreamCover(Track):
    """Cover art as MP4 keeps it: a stream of one packet."""

    def __init__(self, stream: Stream, plan: TrackPlan, picture: bytes) -> None:
        super().__init__(stream, plan)
        self._picture = picture

    def opening_packets(self) -> Iterator[av.Packet]:
        packet = av.Packet(self._picture)
        packet.pts = packet.dts = 0
        packet.is_keyframe = True
        yield packet


class AttachedCover(Track):
    """Cover art as Matroska keeps it: an attached file."""

    def __init__(self, stream: Stream, plan: TrackPlan, picture: bytes) -> None:
        super().__init__(stream, plan)
        self._picture = picture

    def add(self, muxer: OutputContainer) -> Stream:
        codec = self.plan.source.name or ""
        extension, subtype = _IMAGE_TYPES.get(codec, (codec, codec))
        added = muxer.add_attachment(f"cover.{extension}", f"image/{subtype}", self._picture)
        added.metadata.update(self.plan.tags)
        return added


class TranscodedSubtitles(Track):
    """Text subtitles in a format that the container does not hold, rewritten in one that it does."""

    def __init__(self, stream: Stream, plan: TrackPlan, may_overlap: bool) -> None:
        super().__init__(stream, plan)
        self._decoder = clone_decoder(stream)
        self._encoder: Any = None
        self._cues = None if may_overlap else SequentialCues()

    def _add(self, muxer: OutputContainer) -> Stream:
        assert self.plan.encoder is not None
        self._decoder.open(strict=False)
        added = muxer.add_stream(self.plan.encoder, time_base=Fraction(1, 1000))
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
