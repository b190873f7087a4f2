"""One video stream at one size: its codec, pixel format, scalers and stream header."""

import io
from contextlib import suppress
from fractions import Fraction

import av
from av.container import OutputContainer
from av.video.stream import VideoStream

from cudascale import formats, recipe
from cudascale.errors import InvalidValueError
from cudascale.tags import Color
from cudascale.video import tags
from cudascale.video.codecs import Choice, rank_choices
from cudascale.video.containers import Container
from cudascale.video.encode import Encoding
from cudascale.video.framing import Framer, shown_size
from cudascale.video.options import FileOptions
from cudascale.video.probe import CODEC_TAGS, Hdr10, Video
from cudascale.video.report import FileError
from cudascale.video.scale_cuda import parse_scale_cuda
from cudascale.video.sizes import Size

# Side data of the stream that still holds after scaling. PyAV can only pass all of a stream's on, or none.
_LASTING = {
    "spherical": "360-degree projection",
    "stereo_3d": "stereo layout",
    "icc_profile": "ICC profile",
    "ambient_viewing_environment": "ambient viewing data",
}
_HDR10 = ("mastering_display_metadata", "content_light_level")
_STALE = ("frame_cropping", "dovi_conf", "hevc_conf")
_HEADER_FIELDS = (
    *("width", "height", "pix_fmt", "extradata", "profile", "level", "framerate", "sample_aspect_ratio", "field_order"),
    *("reorder_depth", "bits_per_raw_sample", *CODEC_TAGS.values()),
)
_UPRIGHT = (1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_PROGRESSIVE = 1


class Rendition:
    def __init__(
        self, video: Video, container: Container, size: Size | None, options: FileOptions, in_ladder: bool
    ) -> None:
        self.video, self._container, self._options = video, container, options
        self.notes: list[str] = []
        self._scale_cuda = parse_scale_cuda(options.scale_cuda) if options.scale_cuda is not None else None
        self._format = options.format or (self._scale_cuda.format if self._scale_cuda else None)
        self._is_tone_mapped = options.sdr and video.color.is_hdr
        keeps_hdr10 = any(video.hdr10) and not self._is_tone_mapped

        choices = rank_choices(video, container, options.codec, self._format, keeps_hdr10)
        choice, (width, height, fit, aspect, curve) = self._first_that_fits(choices, size)
        color = self._color(choice, width, height)
        self._is_tone_mapped = video.color.is_hdr and not color.is_hdr
        doubles = video.is_interlaced and options.deinterlace == "field"
        rate = video.rate * (2 if doubles else 1)
        self.encoding = Encoding(
            encoder=choice.encoder,
            format=choice.format,
            width=width,
            height=height,
            color=color,
            hdr10=Hdr10() if self._is_tone_mapped else video.hdr10,
            sample_aspect=aspect.limit_denominator(65535) if aspect < 1 else 1 / (1 / aspect).limit_denominator(65535),
            time_base=self._time_base(choice, rate),
            rate=rate,
            source_tag=video.header.codec_tag,
            has_global_header=container.has_global_header,
            aligns_keyframes=in_ladder,
            asked=options,
        )
        scaling = {tag: getattr(color, tag) for tag in CODEC_TAGS}
        scaling |= {"width": width, "height": height, "fit": fit, "filter": curve, "format": choice.format.name}
        scaling |= {"background": options.background, "linear": options.linear}
        self.framer = Framer(video, options.crop, scaling, options.fit.replace("inside", "pad"), aspect)
        self._tags = tags.video_tags(video, options, doubles)
        self._disposition = video.stream.disposition & ~av.stream.Disposition.multilayer
        self._make_header()
        self._note_changes(choice, fit)

    def add(self, output: OutputContainer) -> VideoStream:
        stream = output.add_stream_from_template(self._header, opaque=True)
        stream.time_base = self.encoding.time_base
        tags.set_stream_tags(stream, self._tags)
        stream.disposition = self._disposition
        stream.cctx.framerate = self.encoding.rate
        if self.encoding.encoder.codec == "prores":
            stream.cctx.codec_tag = self._codec_tag
        if self.encoding.encoder.codec == "hevc" and self._container.is_quicktime:
            stream.cctx.codec_tag = "hvc1"
        if self.video.tilt or "display_matrix" in self._header.cctx.coded_side_data:
            stream.set_display_matrix(self.video.tilt or _UPRIGHT)
        return stream

    def _first_that_fits(
        self, choices: list[Choice], size: Size | None
    ) -> tuple[Choice, tuple[int, int, str, Fraction, object]]:
        for choice in choices:
            geometry = self._geometry(choice, size)
            least, most = choice.encoder.sides
            if least <= min(geometry[:2]) and max(geometry[:2]) <= most:
                return choice, geometry
        raise FileError(
            f"{choice.encoder.name} takes sides from {least} to {most}, not {geometry[0]}x{geometry[1]}; "
            "use another size, or --codec ffv1 in a .mkv file"
        )

    def _geometry(self, choice: Choice, size: Size | None) -> tuple[int, int, str, Fraction, object]:
        """The result's width, height, fit, pixel shape and filter."""
        video, options = self.video, self._options
        shown, usual = shown_size(video, options.crop), choice.format.subsampling
        needed = (1, 1) if choice.encoder.takes_odd_sizes else usual
        if not self._scale_cuda:
            if size:
                with suppress(InvalidValueError):  # Whole chroma samples play most widely, unless a side is given.
                    return *size.resolve(*shown, options.fit, usual), Fraction(1), options.filter
            return *(size or Size(factor=Fraction(1))).resolve(*shown, options.fit, needed), Fraction(1), options.filter
        # FFmpeg turns a frame upright before its filters see it, and leaves its pixels as they are.
        turned, shape = video.rotate % 180, video.sample_aspect
        stored = (shown[0], shown[1] / shape) if turned else (shown[0] / shape, shown[1])
        width, height = (max(round(side), 1) for side in stored)
        width, height, aspect, curve = self._scale_cuda.resolve(width, height, 1 / shape if turned else shape)
        Size(width, height).resolve(*shown, "stretch", needed)
        in_bitstream = choice.encoder.codec in ("h264", "hevc", "mpeg2video", "mpeg4")
        if not (in_bitstream or self._container.is_quicktime) and abs(aspect - 1) * width >= 1:
            raise FileError(
                f"{choice.encoder.codec} in {self._container.label} would lose the pixel shape of {aspect}; "
                "add reset_sar=1, or use --codec h264 or an .mp4 file"
            )
        return width, height, "stretch", aspect, curve

    def _color(self, choice: Choice, width: int, height: int) -> Color:
        video, codec, target = self.video, choice.encoder.codec, choice.format
        asked = Color().tagged(transfer="bt709" if self._is_tone_mapped else None)
        if target.family == "yuv":
            # ProRes cannot say that it is full range, FFV1 leaves that to Matroska, and JPEG is nothing else.
            if codec == "prores" or (codec == "ffv1" and not self._container.is_matroska):
                asked = asked.tagged(range="limited")
            elif codec == "mjpeg" or formats.implies_full_range(self._format or ""):
                asked = asked.tagged(range="full")
            if target.subsampling != (1, 1) and not self._can_record_siting(codec, target.subsampling):
                asked = asked.tagged(chroma_location="center" if codec == "mjpeg" else "left")
        source = video.color.assumed(video.format.family, video.width, video.height)
        result = recipe.result_color(recipe.Encoding(video.format, source), target, asked, False)
        return result.assumed(target.family, width, height)

    def _can_record_siting(self, codec: str, subsampling: tuple[int, int]) -> bool:
        """Where it cannot, chroma is moved to where players will assume it is."""
        if subsampling == (2, 2) and codec in ("h264", "hevc", "av1"):
            return codec != "av1" or self.video.color.name("chroma_location") == "topleft"
        return codec == "ffv1" and self._container.is_matroska

    def _time_base(self, choice: Choice, rate: Fraction) -> Fraction:
        """AVI and the older codecs count frames rather than time."""
        if self._container.muxer in ("avi", "yuv4mpegpipe") or choice.encoder.codec in (
            "mpeg1video",
            "mpeg2video",
        ):
            return 1 / rate
        return (
            max(self.video.time_base, Fraction(1, 60000)) if choice.encoder.codec == "mpeg4" else self.video.time_base
        )

    def _make_header(self) -> None:
        """Tries the encoder in the container, and keeps what it says of its stream without keeping it open."""
        video, encoding, label = self.video, self.encoding, self._container.label
        is_whole = encoding.encoder.codec == video.codec and not self._is_tone_mapped
        self._passes_side_data = (
            is_whole
            and bool(video.side_data.keys() & {*_LASTING, *_HDR10})
            and video.side_data.keys().isdisjoint(_STALE)
        )
        holder = av.open(io.BytesIO(), "w", "null")

        def add(trial: OutputContainer) -> None:
            stream = trial.add_stream(encoding.encoder.name, encoding.rate, time_base=encoding.time_base)
            assert isinstance(stream, VideoStream)
            context = encoding.open(1, stream.cctx)
            self.extradata, self._codec_tag = context.extradata, context.codec_tag
            self._header = holder.add_stream_from_template(
                video.stream if self._passes_side_data else stream, opaque=True
            )
            for name in _HEADER_FIELDS:
                setattr(self._header.cctx, name, getattr(context, name))
            self._header.cctx.field_order, self._header.cctx.bit_rate = _PROGRESSIVE, context.bit_rate or 0

        refusal = self._container.refusal(add)
        if self._container.muxer == "mpegts" and encoding.encoder.codec not in ("h264", "hevc", "mpeg2video", "mpeg4"):
            refusal = "no player would find it"
        if refusal:
            usual = self._container.video[0]
            advice = (
                "write an .mp4 or .mkv file"
                if usual == encoding.encoder.codec
                else f"use --codec {usual}, or a .mkv file"
            )
            raise FileError(f"{label} cannot hold {encoding.encoder.codec} video ({refusal}); {advice}")
        holder.start_encoding()

    def _note_changes(self, choice: Choice, fit: str) -> None:
        video, encoding, note = self.video, self.encoding, self.notes.append
        limit = f"{encoding.encoder.name} in {self._container.label}"
        if fit == "pad":
            note(f"added bars to fit {encoding.width}x{encoding.height}")
        if choice.loss.alpha:
            note("flattened transparency" + f", which {limit} cannot hold" * (not self._format))
        if (choice.loss.bits or choice.loss.chroma) and not self._format:
            note(f"{video.format.name} became {encoding.format.name}, the nearest that {limit} takes")
        if self._is_tone_mapped:
            note("tone-mapped HDR to SDR")
        has_side_data = self._passes_side_data and (self._container.is_quicktime or self._container.is_matroska)
        if any(encoding.hdr10) and not (encoding.encoder.hdr10 or has_side_data):
            note(f"left out HDR10 metadata, which {limit} cannot be given")
        for kind, name in _LASTING.items():
            by_tag = kind == "stereo_3d" and self._container.is_matroska and "stereo_mode" in self._tags
            if kind in video.side_data and not (has_side_data or by_tag):
                note(f"left out the {name}")
        if video.stream.disposition != self._disposition:
            note("left out the second view of a spatial video")
        if "timecode" in self._tags and not (self._container.is_quicktime or self._container.is_matroska):
            note("left out the timecode")
        if video.tilt and not (self._container.is_quicktime or self._container.is_matroska):
            note("left out a rotation that is not a right angle")
