"""Decodes audio and encodes it again, at one rate and layout and with every sample at its own time."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Stream

from cudascale.video.formats.channel_layouts import is_mixable, is_only_counted, layout_for, mixable
from cudascale.video.formats.codecs import LOSSLESS_AUDIO_ENCODERS
from cudascale.video.formats.containers import AudioStorage
from cudascale.video.formats.pyav_gaps import clone_decoder
from cudascale.video.mux.audio.continuity import Continuity, Piece, start_of
from cudascale.video.mux.audio.settings import BLOCK_CODECS
from cudascale.video.mux.audio.sync_words import CodecWatch
from cudascale.video.mux.track import Track
from cudascale.video.plan.track_plan import TrackPlan
from cudascale.video.report import FileError

_BITS_PER_CHANNEL = {"aac": 96_000, "libopus": 80_000}
# Seconds. Where the container has timestamps, a longer gap stays a gap between two stretches of silence.
_LONGEST_NEEDLESS_FILL = 10
# Seconds. A longer gap would make a file out of all proportion to its source.
_LONGEST_FILL = 3600
_CHANGES_SAMPLE_RATE = 4  # The flag in FFmpeg's `param_change` side data.


def silent_frame(format: av.AudioFormat, layout: av.AudioLayout, rate: int, samples: int) -> av.AudioFrame:
    frame = av.AudioFrame(format, layout, samples)
    frame.sample_rate = rate
    for plane in frame.planes:
        plane.update((b"\x80" if format.name.startswith("u8") else b"\0") * plane.buffer_size)
    return frame


def check_fill(label: str, seconds: float) -> None:
    if seconds > _LONGEST_FILL:
        raise FileError(f"{label} has a gap of {seconds:.0f} s, too long to fill; write a .mkv file")


def first_frame(stream: Stream, first: av.Packet | None) -> av.AudioFrame | None:
    """Tells the rate and layout at the start. The stream's header may have those after an early change instead."""
    if first is not None:
        with suppress(av.FFmpegError):
            return next(iter(clone_decoder(stream).decode(av.Packet(bytes(first)))), None)
    return None


def announced_rate(packet: av.Packet) -> int | None:
    """FLV announces a new sample rate beside the packet, where the decoders of PCM and ADPCM do not look."""
    if packet.has_sidedata("param_change") and len(change := bytes(packet.get_sidedata("param_change"))) >= 8:
        flags, rate = struct.unpack_from("<2I", change)
        if flags & _CHANGES_SAMPLE_RATE:
            return int(rate)
    return None


class AudioTranscoder:
    """A decoder joined to an encoder, which gets one unbroken run of samples in its own rate and layout."""

    def __init__(self, track: Track, encoder: Any, keeps_gaps: bool, start: float | None = None) -> None:
        """Without a `start` in seconds, the result starts where the audio does."""
        self._label = track.label
        self._notes = track.notes
        self._time_base = track.stream.time_base
        self._encoder = encoder
        self._keeps_gaps = keeps_gaps
        self._decoder = clone_decoder(track.stream)
        self._watch = CodecWatch(track.stream)
        self._other_decoders: dict[str, Any] = {}
        """For the codecs that a broadcast changes to. None of them holds frames back."""
        self._announced_rate: int | None = None
        self._continuity = Continuity[av.AudioFrame](start)
        self._resampler: av.AudioResampler | None = None
        self._shape: tuple[str, str, int] | None = None
        """The sample format, layout and rate that the resampler takes."""
        self._position = None if start is None else round(start * encoder.sample_rate)
        """The time of the encoder's next sample, in samples."""

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """Packets that an edit list hides belong here too: they prime the decoder, which gives no frame for them."""
        if packet is not None:
            self._announced_rate = announced_rate(packet) or self._announced_rate
        for frame in self._decoder_for(packet).decode(packet):
            if self._announced_rate and self._decoder.name.startswith((*BLOCK_CODECS, "adpcm_swf")):
                frame.sample_rate = self._announced_rate
            yield from self.add(frame)
        if packet is None:
            for piece, correction in self._continuity.finish():
                yield from self._place(piece, correction)
            yield from self._encode(None)
            yield from self._encoder.encode(None)
            for note in self._continuity.notes(self._label):
                self._notes.add(note)

    def add(self, frame: av.AudioFrame) -> Iterator[av.Packet]:
        start = None if frame.pts is None else frame.pts * float(self._time_base)
        piece = Piece(mixable(frame), start, frame.samples / frame.sample_rate, 1 / frame.sample_rate)
        for released, correction in self._continuity.add(piece):
            yield from self._place(released, correction)

    def _decoder_for(self, packet: av.Packet | None) -> Any:
        if packet is None or not (codec := self._watch.other_codec(packet)):
            return self._decoder
        if codec not in self._other_decoders:
            self._other_decoders[codec] = av.CodecContext.create(codec, "r")
        return self._other_decoders[codec]

    def _place(self, piece: Piece[av.AudioFrame], correction: int) -> Iterator[av.Packet]:
        frame = piece.item
        if self._position is None:
            self._position = round((piece.start or 0) * self._encoder.sample_rate)
        if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._shape:
            yield from self._encode(None)
            self._note_change(frame)
            self._shape = shape
            self._resampler = av.AudioResampler(self._encoder.format, self._encoder.layout, self._encoder.sample_rate)
        if correction > 0:
            yield from self._fill(frame, correction)
        if -correction < frame.samples:
            yield from self._encode(_without_start(frame, -correction) if correction < 0 else frame)

    def _note_change(self, frame: av.AudioFrame) -> None:
        count, rate = self._encoder.channels, self._encoder.sample_rate
        if frame.layout.nb_channels > count:
            self._notes.add(f"mixed part of {self._label} down to the {count} channels of its start")
        if self._shape and frame.sample_rate not in (self._shape[2], rate):
            self._notes.add(f"resampled part of {self._label} from {frame.sample_rate} Hz to {rate} Hz")

    def _fill(self, like: av.AudioFrame, samples: int) -> Iterator[av.Packet]:
        assert self._position is not None
        rate = like.sample_rate
        if self._keeps_gaps and samples > _LONGEST_NEEDLESS_FILL * rate:
            yield from self._fill(like, rate)
            self._position += round((samples / rate - 2) * self._encoder.sample_rate)
            samples = rate
        check_fill(self._label, samples / rate)
        for done in range(0, samples, rate):
            yield from self._encode(silent_frame(like.format, like.layout, rate, min(rate, samples - done)))

    def _encode(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        """None empties the resampler."""
        if frame is not None:
            frame.pts = None
        for resampled in self._resampler.resample(frame) if self._resampler else ():
            assert self._position is not None
            resampled.pts, resampled.time_base = self._position, Fraction(1, resampled.sample_rate)
            self._position += resampled.samples
            yield from self._encoder.encode(resampled)


def _without_start(frame: av.AudioFrame, samples: int) -> av.AudioFrame:
    values = samples if frame.format.is_planar else samples * frame.layout.nb_channels
    rest = av.AudioFrame.from_ndarray(frame.to_ndarray()[:, values:].copy(), frame.format.name, frame.layout)
    rest.sample_rate = frame.sample_rate
    return rest


class TranscodedAudio(Track):
    """Audio that the container cannot hold or would play wrong, encoded again in a codec that suits it."""

    def __init__(self, stream: Stream, plan: TrackPlan, storage: AudioStorage, first: av.Packet | None) -> None:
        super().__init__(stream, plan)
        assert plan.encoder is not None
        self._codec = av.Codec(plan.encoder, "w")
        self._storage = storage
        assert isinstance(stream.cctx, av.AudioCodecContext)
        self._start = first_frame(stream, first) or stream.cctx
        """Has the sample format, layout and rate with which the source starts."""
        self._format = self._start.format or av.AudioFormat("s16")
        self._transcoder: AudioTranscoder | None = None
        given = self._start.layout
        self._layout = layout_for(given, plan.encoder in LOSSLESS_AUDIO_ENCODERS)
        if self._layout.name != given.name and not (is_mixable(given) or is_only_counted(given)):
            self.notes.add(f"relabelled the channels of {self.label}, {given.name}, as {self._layout.name}")

    def _add(self, muxer: OutputContainer) -> Stream:
        codec, start = self._codec, self._start
        rates = codec.audio_rates or [start.sample_rate]
        rate = min((rate for rate in rates if rate >= start.sample_rate), default=max(rates))
        added: Any = muxer.add_stream(codec.name, rate, layout=self._layout, time_base=Fraction(1, rate))
        if codec.name in LOSSLESS_AUDIO_ENCODERS:
            formats = sorted(codec.audio_formats or (), key=lambda each: each.bits)
            added.cctx.format = next((each for each in formats if each.bits >= self._format.bits), formats[-1])
        else:
            added.cctx.bit_rate = _BITS_PER_CHANNEL.get(codec.name, 96_000) * self._layout.nb_channels
        keeps_gaps = self._storage.keeps_gaps(codec.canonical_name)
        self._transcoder = AudioTranscoder(self, added.cctx, keeps_gaps, 0 if self._storage.starts_at_zero else None)
        return added

    def trial_packets(self) -> Iterator[av.Packet]:
        assert self._transcoder is not None
        start = self._start
        yield from self._transcoder.add(silent_frame(self._format, start.layout, start.sample_rate, 1024))
        yield from self._transcoder.convert(None)

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        assert self._transcoder is not None
        for converted in self._transcoder.convert(packet):
            # The encoder's lead-in would delay all the audio of a container that cannot start it early.
            if not (self._storage.starts_at_zero and (start_of(converted) or 0) < 0):
                yield converted
