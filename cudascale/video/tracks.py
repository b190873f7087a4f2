"""The streams that are not scaled: copied where the container holds them, converted where it does not."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.stream import AttachmentStream, Disposition, Stream

from cudascale.video.clock import exact
from cudascale.video.containers import Container
from cudascale.video.cues import SequentialCues
from cudascale.video.options import FileOptions
from cudascale.video.report import FileError
from cudascale.video.source import Source, is_adts, is_cover
from cudascale.video.tags import set_stream_tags, stream_tags

_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_BITS_PER_CHANNEL = {"aac": 96_000, "libopus": 80_000}
_ADTS_RATES = 96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350
_ADTS_LAYOUTS = "mono", "stereo", "3.0", "4.0", "5.0", "5.1", "7.1"
_AAC_LOW_COMPLEXITY = 1
_ROUNDING = Fraction(1, 1000)
_LOSSLESS = ("alac", "flac", "pcm_s24le")
_DROPPED_AS = {"audio": "audio", "subtitle": "subtitles", "attachment": "attachments"}
_HOMES = {"dvb_teletext": ".ts", "arib_caption": ".ts", "eia_608": ".mov"}
_BROADCAST_DATA = ("klv", "timed_id3", "smpte_2038")


def _named(layout: av.AudioLayout) -> av.AudioLayout:
    """The usual layout for channels that are only counted."""
    is_counted = layout.name == f"{layout.nb_channels} channels" and 0 < layout.nb_channels <= len(_LAYOUTS)
    return av.AudioLayout(_LAYOUTS[layout.nb_channels - 1]) if is_counted else layout


def _layout_for(source: av.AudioLayout, is_lossless: bool) -> av.AudioLayout:
    """Lossless sound keeps a rare layout. Other sound moves to a common one that has a place for its bass."""

    def speakers(layout: av.AudioLayout) -> list[str]:
        return sorted({"SL": "BL", "SR": "BR"}.get(each.name, each.name) for each in layout.channels)

    source, count = _named(source), source.nb_channels
    if not 0 < count <= len(_LAYOUTS):
        return source
    usual = av.AudioLayout(_LAYOUTS[count - 1])
    if count <= 2 or speakers(usual) == speakers(source):
        return usual
    return source if is_lossless else av.AudioLayout(_LAYOUTS[max(count, 6) - 1])


class Copied:
    def __init__(self, stream: Stream, options: FileOptions) -> None:
        self.source = stream
        self.notes: dict[str, None] = {}
        """What turns up during the work."""
        self._tags = stream_tags(stream, options, not isinstance(self, _Converted))

    def add(self, output: OutputContainer) -> Stream:
        added = self._add(output)
        set_stream_tags(added, self._tags)
        added.disposition = self.source.disposition
        return added

    def _add(self, output: OutputContainer) -> Stream:
        # Matroska holds any sound that AVI can, such as WMA and ADPCM, though a template refuses what is not listed.
        is_wrapped = (
            output.format.name == "matroska"
            and isinstance(self.source.cctx, av.AudioCodecContext)
            and self.source.cctx.name not in output.supported_codecs
        )
        if (self.source.cctx and not is_wrapped) or self.source.type == "attachment":
            added = output.add_stream_from_template(self.source, opaque=True)
            # A broadcast announces tracks that it may never send. Its packets describe themselves, so any rate will do.
            if isinstance(added.cctx, av.AudioCodecContext) and not added.cctx.sample_rate:
                added.cctx.sample_rate = 48000
            # AVI and Matroska only count their PCM channels, and MP4 must name them.
            if isinstance(added.cctx, av.AudioCodecContext) and output.format.name == "mp4":
                added.cctx.layout = _named(added.cctx.layout)
            return added
        # PyAV's templates need a decoder. A filter that does nothing copies a stream's parameters without one.
        added = output.add_data_stream()
        av.BitStreamFilterContext("null", self.source, added)
        added.time_base = self.source.time_base
        return added

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """None ends the stream."""
        if packet is not None:
            yield packet


class Unwrapped(Copied):
    """Broadcast AAC with its settings moved to the stream's header. Muxers only do that where they can seek back.

    The header holds for the whole track, so a stretch with other settings is encoded again with the first ones.
    """

    def __init__(self, stream: Stream, options: FileOptions, first: av.Packet) -> None:
        super().__init__(stream, options)
        self._filter, self._settings = av.BitStreamFilterContext("aac_adtstoasc", stream), None
        self._usual = _adts_settings(first)
        self._converter = ConvertedSound(stream, options, "aac")
        self._converted_from: Fraction | None = None
        with suppress(av.FFmpegError):
            self._settings = bytes(self._filter.filter(first)[0].get_sidedata("new_extradata"))

    def _add(self, output: OutputContainer) -> Stream:
        added: Any = super()._add(output)
        added.cctx.extradata = self._settings or None
        return added

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        settings = None if packet is None else _adts_settings(packet)
        self._usual = self._usual or settings
        is_unusual = settings not in (None, self._usual)
        if packet is not None and is_unusual and self._converted_from is None:
            self._start_converting()
            self._converted_from = _time(packet)
        if (start := self._converted_from) is not None:
            # The encoder adds a packet before the sound and may add one after it, where copied ones belong.
            end = math.inf if is_unusual or packet is None else _time(packet)
            self._converted_from = start if is_unusual else None
            converted = self._converter.convert(packet if is_unusual else None)
            yield from (each for each in converted if start - _ROUNDING <= _time(each) < end - _ROUNDING)
        if packet is not None and not is_unusual:
            yield from self._filter.filter(packet)

    def _start_converting(self) -> None:
        assert self._usual is not None
        profile, rate, layout = self._usual
        advice = "a .ts file would keep it as it is"
        if profile != _AAC_LOW_COMPLEXITY or rate >= len(_ADTS_RATES) or not layout:
            raise FileError(f"{_describe(self.source)} changes its channels or rate partway; {advice}")
        self.notes[f"converted part of {_describe(self.source)} to the channels and rate of its start; {advice}"] = None
        with av.open(io.BytesIO(), "w", "null") as holder:
            self._converter.start(holder, _ADTS_RATES[rate], av.AudioLayout(_ADTS_LAYOUTS[layout - 1]))


def _adts_settings(packet: av.Packet) -> tuple[int, int, int] | None:
    """The codes for the profile, rate and channels."""
    head = int.from_bytes(memoryview(packet)[:4])
    return (head >> 14 & 3, head >> 10 & 15, head >> 6 & 7) if head >> 20 == 0xFFF else None


def _time(packet: av.Packet) -> Fraction:
    return (packet.pts or 0) * exact(packet.time_base)


class Cover(Copied):
    """Written with the header. Matroska keeps cover art as an attachment, and MP4 as a stream of one packet."""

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


class _Converted(Copied):
    def __init__(self, stream: Stream, options: FileOptions, encoder: str) -> None:
        super().__init__(stream, options)
        self.encoder = encoder
        # Each output of a ladder needs a decoder of its own, and a template is the one way to copy all its settings.
        with av.open(io.BytesIO(), "w", "null") as holder:
            copy: Any = holder.add_stream_from_template(stream, opaque=True)
        self._decoder = copy.cctx
        self._decoder.pkt_timebase = stream.time_base
        self._encoder: Any = None


class ConvertedSound(_Converted):
    def _add(self, output: OutputContainer) -> Stream:
        codec, decoder = av.Codec(self.encoder, "w"), self._decoder
        rates = codec.audio_rates or [decoder.sample_rate]
        rate = min((rate for rate in rates if rate >= decoder.sample_rate), default=max(rates))
        return self.start(output, rate, _layout_for(decoder.layout, self.encoder in _LOSSLESS))

    def start(self, output: OutputContainer, rate: int, layout: av.AudioLayout) -> Stream:
        codec, decoder = av.Codec(self.encoder, "w"), self._decoder
        added: Any = output.add_stream(self.encoder, rate, layout=layout, time_base=Fraction(1, rate))
        self._encoder = added.cctx
        if self.encoder in _LOSSLESS:
            formats = sorted(codec.audio_formats or (), key=lambda each: each.bits)
            self._encoder.format = next((each for each in formats if each.bits >= decoder.format.bits), formats[-1])
        else:
            self._encoder.bit_rate = _BITS_PER_CHANNEL.get(self.encoder, 96_000) * layout.nb_channels
        self._shape: object = None
        self._resampler: av.AudioResampler | None = None
        return added

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """A broadcast changes its channels between programmes, so the resampler is renewed when they do."""
        for frame in self._decoder.decode(packet):
            if (shape := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._shape:
                yield from self._encode(None)
                self._shape = shape
                if frame.layout.nb_channels > (count := self._encoder.channels):
                    self.notes[f"mixed part of {_describe(self.source)} down to the {count} channels of its start"] = (
                        None
                    )
                self._resampler = av.AudioResampler(
                    self._encoder.format, self._encoder.layout, self._encoder.sample_rate
                )
            yield from self._encode(frame)
        if packet is None:
            yield from self._encode(None)
            self._decoder.flush_buffers()
            yield from self._encoder.encode(None)

    def _encode(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        for resampled in self._resampler.resample(frame) if self._resampler else ():
            if resampled.pts is not None:
                resampled.pts = round(resampled.pts * exact(resampled.time_base) * resampled.sample_rate)
            resampled.time_base = Fraction(1, resampled.sample_rate)
            yield from self._encoder.encode(resampled)


class ConvertedText(_Converted):
    def _add(self, output: OutputContainer) -> Stream:
        self._decoder.open(strict=False)
        self._cues = SequentialCues() if self.encoder == "mov_text" else None
        added = output.add_stream(self.encoder, time_base=Fraction(1, 1000))
        self._encoder = added.cctx
        self._encoder.subtitle_header = self._decoder.subtitle_header
        return added

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        if packet is not None and (lines := self._decoder.decode2(packet)) and len(lines):
            converted = self._encoder.encode_subtitle(lines)
            converted.pts = converted.dts = round(lines.pts / 1000)
            converted.time_base = Fraction(1, 1000)
            yield from self._cues.add(converted) if self._cues else [converted]
        if packet is None and self._cues:
            yield from self._cues.until(math.inf)


class Tracks:
    """Decides what becomes of each such stream, and refuses where sound, subtitles or fonts would be lost."""

    def __init__(self, source: Source, container: Container, options: FileOptions) -> None:
        self._source, self._container, self._options = source, container, options
        self._is_same_container = container.is_like(source.container.format.name)
        self.kept: dict[int, Copied] = {}
        self.presumed_empty: set[int] = set()
        self.notes: list[str] = []
        scaled = {video.index for video in source.videos}
        for stream in source.container.streams:
            dropped_as = "attachments" if is_cover(stream) else _DROPPED_AS.get(stream.type)
            if container.muxer == "mov" and stream.disposition & Disposition.forced and dropped_as not in options.drop:
                self._leave_out(f"the forced flag of track {stream.index}, which MOV cannot hold")
            if stream.index not in scaled and dropped_as not in options.drop and (track := self._plan(stream)):
                self.kept[stream.index] = track

    @property
    def has_cover(self) -> bool:
        return any(isinstance(track, Cover) for track in self.kept.values())

    def _plan(self, stream: Stream) -> Copied | None:
        container, header, first = self._container, stream.cctx, self._source.first_packets.get(stream.index)
        if is_cover(stream):
            cover = Cover(stream, self._options, bytes(first or b""))
            fits = container.muxer == "matroska" or (
                container.muxer == "mp4" and stream.name in ("mjpeg", "png", "bmp")
            )
            return (
                cover if cover.picture and fits else self._leave_out(f"cover art, which {container.label} cannot hold")
            )
        is_silent = getattr(header, "sample_rate", None) == 0
        if is_silent and container.only and self._can_copy(stream):
            return Copied(stream, self._options)
        if header and (stream.type == "video" or is_silent):
            self.presumed_empty.add(stream.index)
            return self._leave_out(f"{_describe(stream)}, which is empty")
        if stream.type not in _DROPPED_AS:
            return self._plan_data(stream)
        if self._can_copy(stream):
            return (
                Unwrapped(stream, self._options, first)
                if first and is_adts(stream) and container.has_global_header
                else Copied(stream, self._options)
            )
        for track in self._conversions(stream):
            if not container.refusal(track.add):
                self.notes.append(f"converted {_describe(stream)} to {av.Codec(track.encoder, 'w').canonical_name}")
                return track
        # No container takes a codec that FFmpeg does not know, such as a phone's second, spatial copy of its sound.
        is_spare = stream.type == "audio" and any(each.cctx for each in self._source.container.streams.audio)
        if not header and (is_spare or (stream.type == "subtitle" and not stream.name)):
            return self._leave_out(f"{_describe(stream)}, which FFmpeg cannot read")
        home = _HOMES.get(stream.name or "", ".mkv")
        advice = f"write a {home} file, or " * bool(stream.name or stream.type == "attachment")
        advice += f"leave it out with --drop {_DROPPED_AS[stream.type]}"
        channels = getattr(header, "channels", 0)
        many = f" in {channels} channels" * (channels > len(_LAYOUTS))
        raise FileError(f"{container.label} cannot hold {_describe(stream)}{many}; {advice}")

    def _can_copy(self, stream: Stream) -> bool:
        container = self._container
        if stream.type == "attachment":
            return container.muxer == "matroska"
        codec = stream.cctx.codec.canonical_name if stream.cctx else stream.name
        is_listed = codec not in container.never and codec in (container.only or (codec,))
        is_native = self._is_same_container and not container.only
        if not (codec and (is_listed or is_native)):
            return False
        silence = b""
        if isinstance(stream.cctx, av.AudioCodecContext) and codec.startswith("pcm_") and container.is_quicktime:
            silence = bytes(24 * stream.cctx.channels)
        return not container.refusal(Copied(stream, self._options).add, silence)

    def _conversions(self, stream: Stream) -> Iterator[_Converted]:
        if not stream.cctx:
            return
        codec = stream.cctx.codec
        if stream.type == "audio":
            for encoder in self._container.audio:
                if encoder not in _LOSSLESS or codec.lossless:
                    yield ConvertedSound(stream, self._options, encoder)
        elif codec.text_sub and self._container.text:
            yield ConvertedText(stream, self._options, self._container.text)

    def _plan_data(self, stream: Stream) -> Copied | None:
        """The muxer rebuilds timecode and chapter tracks. Others mean something in their own container only."""
        handler, source = stream.metadata.get("handler_name", ""), self._source.container
        is_telemetry = stream.name == "bin_data" and "GoPro" in handler
        is_chapters = (
            "mov" in source.format.name and stream.name == "bin_data" and source.chapters() and not is_telemetry
        )
        if "timecode" in stream.metadata or is_chapters or stream.disposition & Disposition.timed_thumbnails:
            return None
        if "metadata" in self._options.drop:
            return None
        track = Copied(stream, self._options)
        if (
            self._is_same_container
            and (is_telemetry or stream.name in _BROADCAST_DATA)
            and not self._container.refusal(track.add)
        ):
            return track
        return self._leave_out(_describe(stream))

    def _leave_out(self, what: str) -> Copied | None:
        self.notes.append(f"left out {what}")
        return None


def _describe(stream: Stream) -> str:
    if isinstance(stream, AttachmentStream):
        return f"the attachment {stream.name}"
    codec = stream.cctx.codec.canonical_name if stream.cctx else stream.name or stream.metadata.get("handler_name")
    return f"{stream.type} track {stream.index}" + f" ({codec})" * bool(codec)
