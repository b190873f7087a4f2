"""An encoder's settings for one output stream, and the encoder of one segment."""

import difflib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import av
from av.codec.context import Flags
from av.video.frame import PictureType

from cudascale.formats import PixelFormat
from cudascale.tags import UNSPECIFIED, Color
from cudascale.video import logs
from cudascale.video.bitstream import with_captions
from cudascale.video.codecs import Encoder
from cudascale.video.options import PRESETS, FileOptions
from cudascale.video.pictures import Findings, Picture
from cudascale.video.probe import CODEC_TAGS, Hdr10
from cudascale.video.report import FileError

KEYFRAME_INTERVAL = 250
# Settings that describe the stream as a whole, which a fresh encoder at a join would break.
_WHOLE_STREAM = re.compile(r"\b(g|keyint|maxrate|bufsize|pass|stats|intra-refresh|zones|qpfile)\b|vbv-|pass[12]")
_PRORES_PROFILES = {"apco": "proxy", "apcs": "lt", "apcn": "standard", "apch": "hq", "ap4h": "4444", "ap4x": "4444xq"}
_MEMORY_BY_PRESET = dict.fromkeys(PRESETS[:3], 0.7) | dict.fromkeys(PRESETS[3:5], 1.0)
_GENEROUS_BITS_PER_PIXEL = 0.3


@dataclass(frozen=True)
class Encoding:
    """Every segment's encoder is set up from this, so they all write the same stream header."""

    encoder: Encoder
    format: PixelFormat
    width: int
    height: int
    color: Color
    hdr10: Hdr10
    sample_aspect: Fraction
    time_base: Fraction
    rate: Fraction
    source_tag: str
    has_global_header: bool
    aligns_keyframes: bool
    asked: FileOptions

    @property
    def can_join(self) -> bool:
        return self.encoder.can_join and not _WHOLE_STREAM.search(str(self.asked.encoder_options))

    @property
    def bytes_per_pixel(self) -> float:
        """Slower presets look further ahead, and hold every frame that they look at."""
        preset = (self.asked.preset or "fast").lower()
        return self.encoder.bytes_per_pixel * (_MEMORY_BY_PRESET.get(preset, 1.5) if self.encoder.speed else 1)

    def open(self, threads: int, context: av.VideoCodecContext | None = None) -> av.VideoCodecContext:
        is_trial, made = context is not None, context or av.CodecContext.create(self.encoder.name, "w")
        assert isinstance(made, av.VideoCodecContext)
        context = made
        context.width, context.height, context.pix_fmt = self.width, self.height, self.format.av_name
        context.time_base, context.sample_aspect_ratio = self.time_base, self.sample_aspect
        context.framerate = min(self.rate, Fraction(240)) if self.encoder.codec == "av1" else self.rate
        for tag, name in CODEC_TAGS.items():
            setattr(context, name, UNSPECIFIED[tag] if (code := getattr(self.color, tag)) is None else code)
        context.flags |= Flags.frame_duration | (Flags.global_header if self.has_global_header else 0)
        context.thread_type, context.thread_count = "AUTO", threads
        context.options = dict(self._options(threads, context))
        # The first opening is a trial, and only settings that are not ours can go wrong in ways that need the log.
        listens = is_trial and (self.asked.encoder_options or not self.encoder.can_join)
        listener: AbstractContextManager[logs.Log] = logs.capture() if listens else nullcontext([])
        with listener as log:
            try:
                context.open()
            except av.FFmpegError as error:
                raise FileError(self._why_it_fails(logs.reason(error, log))) from None
        for complaint in logs.messages(log, av.logging.WARNING):
            if re.match("Error parsing option|Unknown option|Invalid value|Error setting", complaint):
                raise FileError(f"{self.encoder.name} does not take one of its parameters ({complaint})")
        return context

    def _why_it_fails(self, reason: str) -> str:
        name = self.encoder.name
        if name.endswith("_nvenc"):
            return (
                f"{name} cannot start ({reason}); it needs a GPU with an NVENC engine for this codec and format, "
                f"and the A100, H100 and H200 have none; use --codec {self.encoder.codec}"
            )
        given = [f"preset {self.asked.preset}"] * bool(self.asked.preset)
        given += [f"{key}={value}" for key, value in self.asked.encoder_options.items()]
        settings = f" with {', '.join(given)}" if given else ""
        return f"{name} cannot encode {self.width}x{self.height} {self.format.name}{settings} ({reason})"

    def _options(self, threads: int, context: av.VideoCodecContext) -> dict[str, str]:
        encoder, given = self.encoder, {key: str(value) for key, value in self.asked.encoder_options.items()}
        names = _option_names(encoder.name) if given or not encoder.speed else frozenset()
        for key in sorted(given.keys() - names):
            near = difflib.get_close_matches(key, names, 3)
            raise FileError(
                f"{encoder.name} has no option {key!r}" + f"; did you mean {' or '.join(near)}?" * bool(near)
            )
        options = {"g": str(KEYFRAME_INTERVAL)} if encoder.quality else {}
        options |= encoder.options | self._quality(names, given) | self._speed(names)
        parameters = self._hdr10() | (encoder.fixed_keyframes if self.aligns_keyframes else {})
        if encoder.name == "libx265":
            # Its banner names the thread count, which would make the segments' headers differ.
            parameters |= {"log-level": "none", "info": "0", "pools": str(threads)}
            context.thread_count = 0
            if self.width <= 48:  # Its vector code for the tree writes past the end of rows this short.
                parameters["cutree"] = "0"
        elif encoder.name == "libsvtav1":
            parameters |= {"lp": str(min(threads.bit_length(), 6))}
        elif encoder.name == "prores_ks":
            is_444, same = self.format.subsampling == (1, 1), _PRORES_PROFILES.get(self.source_tag, "")
            options["profile"] = same if same and same.startswith("4444") == is_444 else "4444" if is_444 else "hq"
        elif encoder.name == "ffv1" and min(self.width, self.height) >= 16 and not self.format.is_float:
            options["level"] = "3"
        if not encoder.parameters:
            return options | parameters | given
        joined = [f"{key}={value}" for key, value in parameters.items()] + [given.pop(encoder.parameters, "")]
        return options | given | {encoder.parameters: ":".join(filter(None, joined))}

    def _quality(self, names: frozenset[str], given: dict[str, str]) -> dict[str, str]:
        crf, bitrate, name = self.asked.crf, self.asked.bitrate, self.encoder.name
        if bitrate:
            if self.encoder.codec in ("prores", "ffv1"):
                raise FileError(f"{name} has no bitrate to set; leave out --bitrate, or use --codec h264")
            return {"b": str(bitrate)}
        if self.encoder.quality:
            option, default, maximum = self.encoder.quality
            if crf is not None and crf > maximum:
                raise FileError(f"crf is {crf:g}; {name} takes 0 to {maximum}")
            return (
                {}
                if crf is None and given.keys() & {"b", "qp"}
                else {option: f"{default if crf is None else crf:g}", "b": "0"}
            )
        if crf is not None and "crf" not in names:
            raise FileError(f"{name} has no crf to set; leave out --crf, or use --codec h264")
        generous = min(round(_GENEROUS_BITS_PER_PIXEL * self.width * self.height * self.rate) + 10**5, 2**31 - 1)
        return {"b": str(generous)} if crf is None else {"crf": f"{crf:g}"}

    def _speed(self, names: frozenset[str]) -> dict[str, str]:
        preset = self.asked.preset
        if self.encoder.speed:
            option, values = self.encoder.speed
            preset = (preset or "fast").lower()
            return {option: str(dict(zip(PRESETS, values)).get(preset, preset))}
        if preset and self.asked.codec and "preset" not in names:
            raise FileError(f"{self.encoder.name} has no presets; leave out --preset")
        return {"preset": preset} if preset and "preset" in names else {}

    def _hdr10(self) -> dict[str, str]:
        if not self.encoder.hdr10:
            return {}
        parameters = {}
        if display := self.hdr10.display:
            numbers = [round(value * unit) for value, unit in zip(display, [50000] * 8 + [10000] * 2)]
            values = [f"{float(value):.6f}" for value in display] if self.encoder.codec == "av1" else numbers
            parameters[self.encoder.hdr10[0]] = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
        if light := self.hdr10.light:
            parameters[self.encoder.hdr10[1]] = "{},{}".format(*light)
        return parameters


@cache
def _option_names(encoder: str) -> frozenset[str]:
    supported = av.CodecContext.create(encoder, "w").supported_options
    return frozenset(option.name for option in (*supported.generic, *supported.private))


class SegmentEncoder:
    """Gives each packet its picture's duration and captions, which encoders do not pass on."""

    def __init__(self, encoding: Encoding, threads: int, header: bytes | None, findings: Findings) -> None:
        self._encoding, self._findings = encoding, findings
        self._context = encoding.open(threads)
        if self._context.extradata != header:
            raise FileError(f"{encoding.encoder.name} wrote different headers for one stream; try --jobs 1")
        self._inside: dict[int | None, tuple[int, bytes]] = {}
        self._last_pts: int | None = None
        self._lone_pts: int | None = None

    def encode(self, frame: av.VideoFrame, picture: Picture, time_base: Fraction) -> list[av.Packet]:
        scale = 1 if time_base is self._encoding.time_base else time_base / self._encoding.time_base
        pts = picture.pts if scale == 1 else round(picture.pts * scale)
        frame.pts = self._last_pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        frame.duration = picture.duration if scale == 1 else max(round(picture.duration * scale), 1)
        self._inside[frame.pts] = frame.duration, picture.captions
        # MP4 takes a track's length from decoding times, which miss an uneven ending unless the last frame is a key.
        usual = 1 / float(self._encoding.rate * self._encoding.time_base) if picture.is_last else 0
        if usual and any(abs(duration - usual) > usual / 2 for duration, _ in self._inside.values()):
            frame.pict_type, self._lone_pts = PictureType.I, frame.pts
        return list(map(self._complete, self._context.encode(frame)))

    def finish(self) -> Iterator[av.Packet]:
        # Two frames cannot have been reordered, and given so few, x265 leaves their decoding times unset.
        is_tiny = self._context.frame_num <= 2
        for packet in self._context.encode_lazy(None):
            if is_tiny or (packet.pts == self._lone_pts and packet.is_keyframe):
                packet.dts = packet.pts
            yield self._complete(packet)

    def _complete(self, packet: av.Packet) -> av.Packet:
        packet.duration, captions = self._inside.pop(packet.pts, (packet.duration, b""))
        encoder = self._encoding.encoder
        if captions and encoder.keeps_captions:
            return with_captions(packet, encoder.codec, captions)
        if captions:
            self._findings.notes[f"left out closed captions, which {encoder.name} cannot carry"] = None
        return packet
