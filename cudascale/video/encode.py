"""An encoder's settings for one output stream, and the encoder of one segment."""

import difflib
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import av
from av.codec.context import Flags
from av.filter import Graph
from av.video.frame import PictureType

from cudascale.formats import PixelFormat
from cudascale.tags import UNSPECIFIED, Color
from cudascale.video import logs
from cudascale.video.bitstream import with_captions
from cudascale.video.codecs import Encoder, Setup
from cudascale.video.diagnostics import Notes
from cudascale.video.headers import CODEC_TAGS
from cudascale.video.info import Hdr10
from cudascale.video.options import PRESETS, FileOptions
from cudascale.video.report import FileError
from cudascale.video.timed_frame import TimedFrame

KEYFRAME_INTERVAL = 250
# MPEG-4's header says whether more than one thread wrote the stream, so trials and segments all use several.
FEWEST_THREADS = 2
# Settings that describe the stream as a whole, which a fresh encoder at a join would break.
_WHOLE_STREAM = re.compile(r"\b(g|keyint|maxrate|bufsize|pass|stats|intra-refresh|zones|qpfile)\b|vbv-|pass[12]")
_MEMORY_BY_PRESET = dict.fromkeys(PRESETS[:3], 0.7) | dict.fromkeys(PRESETS[3:5], 1.0)
_GENEROUS_BITS_PER_PIXEL = 0.3
# No encoder reorders more frames than this.
_LONGEST_REORDERING = 32
# FFmpeg's AVFieldOrder.
FIELD_ORDERS = {None: 1, "tff": 2, "bff": 3}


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
    may_reorder: bool
    field_order: str | None
    """Either "tff" or "bff" if the result stays interlaced."""
    asked: FileOptions

    @property
    def codes_fields(self) -> bool:
        """Whether the bitstream says that it is interlaced."""
        if self.field_order is None or self.encoder.field_flags is None:
            return False
        return self.format.subsampling[1] == 1 or self.height % self.encoder.field_rows == 0

    @property
    def can_join(self) -> bool:
        return self.encoder.can_join and not _WHOLE_STREAM.search(str(self.asked.encoder_options))

    @property
    def bytes_per_pixel(self) -> float:
        """Slower presets look further ahead, and hold every frame that they look at."""
        preset = (self.asked.preset or "fast").lower()
        return self.encoder.bytes_per_pixel * (_MEMORY_BY_PRESET.get(preset, 1.5) if self.encoder.speed else 1)

    def open(self, threads: int, context: av.VideoCodecContext | None = None) -> av.VideoCodecContext:
        for name, value in self.encoder.environment.items():
            os.environ.setdefault(name, value)
        is_trial, made = context is not None, context or av.CodecContext.create(self.encoder.name, "w")
        assert isinstance(made, av.VideoCodecContext)
        context = made
        context.width, context.height, context.pix_fmt = self.width, self.height, self.format.av_name
        context.time_base, context.sample_aspect_ratio = self.time_base, self.sample_aspect
        context.framerate = min(self.rate, Fraction(self.encoder.fastest_stated_rate or self.rate))
        context.field_order = FIELD_ORDERS[self.field_order]
        for tag, name in CODEC_TAGS.items():
            setattr(context, name, UNSPECIFIED[tag] if (code := getattr(self.color, tag)) is None else code)
        context.flags |= Flags.frame_duration | (Flags.global_header if self.has_global_header else 0)
        if self.encoder.needs_low_delay and not self.may_reorder:
            context.flags |= Flags.low_delay
        context.thread_type = "AUTO"
        context.thread_count = 0 if self.encoder.has_own_threads else threads
        context.options = dict(self._options(threads))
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
        if self.encoder.needs:
            return f"{name} cannot start ({reason}); it needs {self.encoder.needs}; use --codec {self.encoder.codec}"
        given = [f"preset {self.asked.preset}"] if self.asked.preset else []
        given += [f"{key}={value}" for key, value in self.asked.encoder_options.items()]
        settings = f" with {', '.join(given)}" if given else ""
        return f"{name} cannot encode {self.width}x{self.height} {self.format.name}{settings} ({reason})"

    def _options(self, threads: int) -> dict[str, str]:
        encoder, given = self.encoder, {key: str(value) for key, value in self.asked.encoder_options.items()}
        names = _option_names(encoder.name) if given or not encoder.speed else frozenset()
        if unknown := sorted(given.keys() - names):
            near = difflib.get_close_matches(unknown[0], names, 3)
            hint = f"; did you mean {' or '.join(near)}?" if near else ""
            raise FileError(f"{encoder.name} has no option {unknown[0]!r}{hint}")
        options = {"g": str(KEYFRAME_INTERVAL)} if encoder.quality else {}
        options |= encoder.options | self._quality(names, given) | self._speed(names)
        if self.codes_fields and encoder.field_flags:
            own = given.get("flags", "")
            given["flags"] = encoder.field_flags + (own if own[:1] in "+-" else f"+{own}")
        parameters = self._hdr10() | ({} if self.may_reorder else encoder.in_order)
        if self.aligns_keyframes and encoder.fixed_keyframes:
            interval = (options | given).get("g", str(KEYFRAME_INTERVAL))
            options["g"] = interval
            parameters |= {key: value.format(g=interval) for key, value in encoder.fixed_keyframes.items()}
        if encoder.tune:
            parameters |= encoder.tune(Setup(self.width, self.height, self.format, self.source_tag, threads))
        if not encoder.parameters:
            return options | parameters | given
        joined = [f"{key}={value}" for key, value in parameters.items()] + [given.pop(encoder.parameters, "")]
        return options | given | {encoder.parameters: ":".join(filter(None, joined))}

    def _quality(self, names: frozenset[str], given: dict[str, str]) -> dict[str, str]:
        crf, bitrate, name = self.asked.crf, self.asked.bitrate, self.encoder.name
        if bitrate:
            if not self.encoder.has_bitrate:
                raise FileError(f"{name} has no bitrate to set; leave out --bitrate, or use --codec h264")
            return {"b": str(bitrate)}
        if quality := self.encoder.quality:
            if crf is not None and crf > quality.most:
                raise FileError(f"crf is {crf:g}; {name} takes 0 to {quality.most}")
            if crf is None and given.keys() & {"b", "qp"}:
                return {}
            return {quality.option: f"{quality.default if crf is None else quality.nearest(crf):g}", "b": "0"}
        if crf is not None and "crf" not in names:
            raise FileError(f"{name} has no crf to set; leave out --crf, or use --codec h264")
        # With a crf this is a ceiling, which would otherwise be a very low one.
        generous = min(round(_GENEROUS_BITS_PER_PIXEL * self.width * self.height * self.rate) + 10**5, 2**31 - 1)
        return {"b": str(generous)} | ({} if crf is None else {"crf": f"{crf:g}"})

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
            values = [f"{float(value):.6f}" for value in display] if self.encoder.hdr10_in_floats else numbers
            parameters[self.encoder.hdr10[0]] = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
        if light := self.hdr10.light:
            parameters[self.encoder.hdr10[1]] = "{},{}".format(*light)
        return parameters


@cache
def _option_names(encoder: str) -> frozenset[str]:
    supported = av.CodecContext.create(encoder, "w").supported_options
    return frozenset(option.name for option in (*supported.generic, *supported.private))


class SegmentEncoder:
    """The encoder of one segment. It gives each packet its picture's duration and captions, which encoders drop."""

    def __init__(self, encoding: Encoding, threads: int, header: bytes | None, notes: Notes) -> None:
        self._encoding, self._notes = encoding, notes
        self._context = encoding.open(threads)
        if self._context.extradata != header:
            raise FileError(f"{encoding.encoder.name} wrote different headers for one stream; try --jobs 1")
        self._field_marker = _field_marker(encoding) if encoding.codes_fields else None
        self._inside: dict[int | None, tuple[int, bytes]] = {}
        self._recent_durations = deque[int](maxlen=_LONGEST_REORDERING)
        self._last_pts: int | None = None
        self._lone_pts: int | None = None

    def encode(self, timed: TimedFrame[av.VideoFrame], time_base: Fraction) -> list[av.Packet]:
        """The frame is timed in `time_base`."""
        frame = timed.pixels
        if self._field_marker:
            self._field_marker.vpush(frame)
            frame = self._field_marker.vpull()
            frame.time_base = self._encoding.time_base
        pts, end = timed.pts, timed.pts + timed.duration
        if time_base is not self._encoding.time_base:
            scale = time_base / self._encoding.time_base
            pts, end = round(pts * scale), round(end * scale)
        if self._last_pts is not None:
            pts = max(pts, self._last_pts + 1)  # Rounding can bring two frames to one tick.
        frame.pts = self._last_pts = pts
        frame.duration = max(end - pts, 1)
        self._inside[pts] = frame.duration, timed.captions
        self._recent_durations.append(frame.duration)
        # MP4 takes a track's length from decoding times, which miss an uneven ending unless the last frame is a key.
        if timed.is_last and self._ends_unevenly():
            frame.pict_type, self._lone_pts = PictureType.I, pts
        return list(map(self._complete, self._context.encode(frame)))

    def _ends_unevenly(self) -> bool:
        usual = 1 / float(self._encoding.rate * self._encoding.time_base)
        return any(abs(duration - usual) > usual / 2 for duration in self._recent_durations)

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
            self._notes.add(f"left out closed captions, which {encoder.name} cannot carry")
        return packet


def _field_marker(encoding: Encoding) -> Graph:
    """Encoders take the field order from each frame, where only a filter can set it. It copies no pixels."""
    graph, color = Graph(), encoding.color
    picture = f"video_size={encoding.width}x{encoding.height}:pix_fmt={encoding.format.av_name}:time_base=1/1"
    graph.link_nodes(
        graph.add("buffer", f"{picture}:colorspace={color.matrix}:range={color.range}"),
        graph.add("setfield", encoding.field_order),
        graph.add("buffersink"),
    ).configure()
    return graph
