"""Copies audio, and mends only the stretches that the container would play wrong."""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Stream

from cudascale.video.formats.channel_layouts import is_mixable, is_only_counted, usual_layout
from cudascale.video.formats.containers import AudioStorage
from cudascale.video.formats.pyav_gaps import add_stream_like
from cudascale.video.mux.audio.continuity import start_of
from cudascale.video.mux.audio.convert import AudioTranscoder, announced_rate, first_frame
from cudascale.video.mux.audio.fill import GapFiller
from cudascale.video.mux.audio.settings import (
    header_settings,
    is_adts,
    matching_encoder,
    packet_settings,
    with_adts_header,
)
from cudascale.video.mux.audio.sync_words import CodecWatch, unusable_packet
from cudascale.video.mux.track import Track
from cudascale.video.plan.track_plan import TrackPlan
from cudascale.video.report import FileError

_ROUNDING = 0.001  # Seconds, in the coarsest clock of a common container.
_PCM_SAMPLE_BYTES = 24  # A whole number of samples at any depth.
# Codecs whose packets may hold several frames, which muxers refuse, and the seconds in one frame.
_BUNDLED = {"amr_nb": 0.02, "amr_wb": 0.02}


class CopiedAudio(Track):
    """Audio in a codec that FFmpeg knows, copied packet for packet wherever that plays right.

    A track's header holds from start to end, so a stretch with another codec, rate or other settings is encoded again
    with the first ones. A container without timestamps gets silence in the gaps.
    """

    def __init__(self, stream: Stream, plan: TrackPlan, storage: AudioStorage, first: av.Packet | None) -> None:
        super().__init__(stream, plan)
        self._storage = storage
        self._first = first
        assert isinstance(stream.cctx, av.AudioCodecContext)
        self._header = stream.cctx
        self._codec: str = self._header.codec.canonical_name
        self._extradata: bytes = self._header.extradata or b""
        # A broadcast announces tracks that it may never send. Its packets describe themselves, so any rate will do.
        self._rate: int = self._header.sample_rate or 48000
        self._layout: av.AudioLayout = self._header.layout
        if frame := first_frame(stream, first):
            self._rate = frame.sample_rate
            if frame.layout.nb_channels != self._layout.nb_channels:
                self._layout = frame.layout

        self._usual = self._settings_in(first) if first else None
        """The settings that the output's header states."""
        self._adts_to_asc = None
        """Moves the settings of broadcast AAC to the header. Muxers only do that where they can seek back."""
        if self._codec == "aac" and not self._extradata and first and storage.has_track_header:
            self._adts_to_asc = av.BitStreamFilterContext("aac_adtstoasc", stream)
            with suppress(av.FFmpegError):
                converted = self._adts_to_asc.filter(av.Packet(bytes(first)))[0]
                self._extradata = bytes(converted.get_sidedata("new_extradata"))

        self._watch = CodecWatch(stream)
        self._has_begun = False
        self._has_other_header = False
        self._transcoder: AudioTranscoder | None = None
        """Set during a stretch that is encoded again."""
        self._transcoded_from = 0.0
        self._adts_settings = b""
        """Set if each packet that is encoded again needs a header, because the track has none."""
        self._filler = None
        if not storage.keeps_gaps(self._codec) and (encoder := self._matching_encoder()):
            self._filler = GapFiller(self.label, encoder, 0 if storage.starts_at_zero else None)

    @property
    def stays_in_step(self) -> bool:
        """Whether it would, even across a gap."""
        return self._filler is not None or self._storage.keeps_gaps(self._codec)

    def _add(self, muxer: OutputContainer) -> Stream:
        if self._storage.holds_avi_codecs and self._header.name not in muxer.supported_codecs:
            return add_stream_like(muxer, self.stream)
        added: Any = super()._add(muxer)
        added.cctx.sample_rate = self._rate
        added.cctx.extradata = self._extradata or None
        needs_names = self._storage.needs_named_channels and is_only_counted(self._layout)
        added.cctx.layout = usual_layout(self._layout) if needs_names else self._layout
        return added

    def trial_packets(self) -> Iterator[av.Packet]:
        data = bytes(self._first or b"")
        if self._codec.startswith("pcm_") and not data:
            data = bytes(_PCM_SAMPLE_BYTES * self._layout.nb_channels)
        packet = av.Packet(data)
        packet.pts = packet.dts = 0
        packet.time_base = self.stream.time_base
        # A capture may begin with part of a packet, which says nothing about the rest.
        if data and not (self._codec == "aac" and not self._header.extradata and not is_adts(packet)):
            yield from self.convert(packet)
            yield from self.convert(None)

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        for ready in self._end_stretch(math.inf) if packet is None else self._with_usual_settings(packet):
            yield from self._filler.add(ready) if self._filler else [ready]
        if packet is None and self._filler:
            yield from self._filler.finish()
            for note in self._filler.notes:
                self.notes.add(note)

    def _with_usual_settings(self, packet: av.Packet) -> Iterator[av.Packet]:
        other_codec = self._watch.other_codec(packet)
        if other_codec or self._has_other_settings(packet):
            if self._transcoder is None:
                self._begin_stretch(start_of(packet) or 0, other_codec)
            yield from self._transcode(packet, math.inf)
        elif not self._is_hidden(packet):
            yield from self._end_stretch(start_of(packet) or 0)
            yield from self._repacked(packet)

    def _is_hidden(self, packet: av.Packet) -> bool:
        """An edit list hides some audio. Only what leads up to the very start can be hidden again."""
        self._has_begun = self._has_begun or not packet.is_discard
        is_lead_in = not self._has_begun and (packet.pts or 0) < 0
        return packet.is_discard and not (is_lead_in and self._storage.hides_lead_in)

    def _settings_in(self, packet: av.Packet) -> bytes | None:
        return packet_settings(self._codec, packet) if self._storage.has_track_header else None

    def _has_other_settings(self, packet: av.Packet) -> bool:
        """A packet may state its own settings, or come with a new header that holds until the next."""
        if settings := self._settings_in(packet):
            self._usual = self._usual or settings
            return settings != self._usual
        if self._extradata and packet.has_sidedata("new_extradata"):
            new = header_settings(self._codec, bytes(packet.get_sidedata("new_extradata")))
            self._has_other_header = new != header_settings(self._codec, self._extradata)
        elif self._storage.has_track_header and not self._extradata and (rate := announced_rate(packet)):
            self._has_other_header = rate != self._rate
        return self._has_other_header

    def _matching_encoder(self) -> Any | None:
        layout = self._layout if is_mixable(self._layout) else usual_layout(self._layout)
        stated = self._usual or (packet_settings(self._codec, self._first) if self._first else None)
        return matching_encoder(self._header, self._rate, layout, self._extradata[:2] or stated or b"")

    def _begin_stretch(self, start: float, other_codec: str | None) -> None:
        if not (encoder := self._matching_encoder()):
            if other_codec:
                self.notes.add(f"left out the part of {self.label} that is in {other_codec}")
                raise unusable_packet()
            home = ".ts file would keep it as it is" if self._usual else "container of another kind would convert it"
            raise FileError(f"{self.label} changes its channels or rate partway, and cannot be copied; a {home}")
        if other_codec:
            self.notes.add(f"converted the part of {self.label} that is in {other_codec} to {self._codec}")
        else:
            advice = "; a .ts file would keep it as it is" if self._usual else ""
            self.notes.add(f"converted part of {self.label} to the channels and rate of its start{advice}")
        if self._codec == "aac" and not self._extradata:
            self._adts_settings = bytes(encoder.extradata)[:2]
        self._transcoder = AudioTranscoder(self, encoder, keeps_gaps=True)
        self._transcoded_from = start

    def _end_stretch(self, end: float) -> Iterator[av.Packet]:
        if self._transcoder:
            yield from self._transcode(None, end)
            self._transcoder = None

    def _transcode(self, packet: av.Packet | None, end: float) -> Iterator[av.Packet]:
        """The encoder adds a packet before the audio and may add one after it, where copied ones belong."""
        assert self._transcoder is not None
        for transcoded in self._transcoder.convert(packet):
            if not self._transcoded_from - _ROUNDING <= (start_of(transcoded) or 0) < end - _ROUNDING:
                continue
            if self._adts_settings:
                data = with_adts_header(bytes(transcoded), self._adts_settings)
                yield _timed_like(transcoded, data, 0, transcoded.duration)
            else:
                yield transcoded

    def _repacked(self, packet: av.Packet) -> Iterator[av.Packet]:
        """The same audio, in packets of the form that muxers take."""
        if self._adts_to_asc:
            yield from self._adts_to_asc.filter(packet)
        elif self._codec in _BUNDLED:
            parser = av.CodecContext.create(self._header.name, "r")
            ticks = round(_BUNDLED[self._codec] / float(packet.time_base))
            for number, frame in enumerate(parser.parse(bytes(packet)) + parser.parse(None)):
                yield _timed_like(packet, bytes(frame), number * ticks, ticks)
        elif self._extradata and packet.has_sidedata("new_extradata"):
            # It means the same as the track's header, which some muxers would overwrite or repeat.
            yield _timed_like(packet, bytes(packet), 0, packet.duration)
        else:
            if self._storage.ends_by_duration and self._header.codec.lossless:
                self._cut_duration(packet)
            yield packet

    def _cut_duration(self, packet: av.Packet) -> None:
        """An edit list may end within a packet."""
        if packet.duration and packet.has_sidedata("skip_samples"):
            _, at_end = struct.unpack_from("<2I", bytes(packet.get_sidedata("skip_samples")))
            packet.duration = max(packet.duration - round(at_end / self._rate / float(packet.time_base)), 1)


def _timed_like(model: av.Packet, data: bytes, delay: int, duration: int | None) -> av.Packet:
    packet = av.Packet(data)
    packet.pts = packet.dts = None if model.pts is None else model.pts + delay
    packet.duration = duration
    packet.time_base = model.time_base
    packet.is_keyframe = True
    return packet
