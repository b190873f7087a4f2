"""One video stream at one size: its codec, pixel format, scalers and stream header."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import av
from av.container import OutputContainer
from av.video.stream import VideoStream

from cudascale.errors import InvalidValueError
from cudascale.video import tags
from cudascale.video.choice import Choice, rank_choices
from cudascale.video.coloring import differs_from_untagged, output_color
from cudascale.video.containers import Container
from cudascale.video.diagnostics import Notes
from cudascale.video.encode import FEWEST_THREADS, FIELD_ORDERS, Encoding
from cudascale.video.framing import Framer, shown_size
from cudascale.video.headers import CODEC_TAGS
from cudascale.video.info import Hdr10, VideoInfo
from cudascale.video.options import FileOptions
from cudascale.video.pacing import choose_grid
from cudascale.video.readback import read_back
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
# FFmpeg's AVStereo3D begins with the layout and the flag that swaps the eyes.
_STEREO_LAYOUT = slice(8)
_FINEST_USUAL_TICK = Fraction(1, 60000)


class Geometry(NamedTuple):
    width: int
    height: int
    fit: str
    pixel_shape: Fraction
    filter: object


class Header(NamedTuple):
    """What the encoder says of its stream."""

    template: VideoStream
    extradata: bytes | None
    codec_tag: str | None
    """None leaves it to the muxer."""


class Rendition:
    """The plan for one video stream in one output. Making it checks that the stream can be written."""

    def __init__(
        self,
        video: VideoInfo,
        stream: VideoStream,
        container: Container,
        size: Size | None,
        options: FileOptions,
        in_ladder: bool,
    ) -> None:
        self.video, self.container, self._options = video, container, options
        self._stream = stream
        self.notes = Notes()
        """The work adds to them."""
        self._scale_cuda = parse_scale_cuda(options.scale_cuda) if options.scale_cuda is not None else None
        self._format = options.format or (self._scale_cuda.format if self._scale_cuda else None)
        keeps_hdr10 = any(video.hdr10) and not (options.sdr and video.color.is_hdr)

        choices = rank_choices(video, container, options.codec, self._format, keeps_hdr10)
        choice, (width, height, fit, aspect, curve) = self._first_that_fits(choices, size)
        color = output_color(video, choice, container, (width, height), self._format, options.sdr)
        self._is_tone_mapped = video.color.is_hdr and not color.is_hdr
        doubles = video.is_interlaced and options.deinterlace == "field"
        self._rate = video.rate * (2 if doubles else 1)
        self.grid = choose_grid(self._rate, choice.encoder, container)
        time_base, rate = self._clock(choice.encoder.most_ticks)
        self.encoding = Encoding(
            encoder=choice.encoder,
            format=choice.format,
            width=width,
            height=height,
            color=color,
            hdr10=Hdr10() if self._is_tone_mapped else video.hdr10,
            sample_aspect=aspect.limit_denominator(65535) if aspect < 1 else 1 / (1 / aspect).limit_denominator(65535),
            time_base=time_base,
            rate=rate,
            source_tag=video.header.codec_tag,
            has_global_header=container.has_global_header,
            aligns_keyframes=in_ladder,
            may_reorder=container.can_reorder,
            field_order=_field_order(video, options),
            asked=options,
        )
        scaling = {tag: getattr(color, tag) for tag in CODEC_TAGS}
        scaling |= {"width": width, "height": height, "fit": fit, "filter": curve, "format": choice.format.name}
        scaling |= {"background": options.background, "linear": options.linear}
        self.framer = Framer(video, options.crop, scaling, options.fit.replace("inside", "pad"), aspect)
        self._tags = tags.video_tags(stream, options, doubles)
        self._disposition = stream.disposition & ~av.stream.Disposition.multilayer
        self._passes_side_data = (
            choice.encoder.codec == video.codec
            and not self._is_tone_mapped
            and bool(video.side_data.keys() & {*_LASTING, *_HDR10})
            and video.side_data.keys().isdisjoint(_STALE)
        )
        self.header = self._make_header()
        self._note_picture(choice, fit)
        self._note_fields()
        self._note_metadata(self._check_readable())

    @property
    def can_join(self) -> bool:
        """Segments can share a grid only if they all know where it starts."""
        return self.encoding.can_join and (self.grid is None or self.grid.first is not None)

    def fit_grid(self, times: Sequence[float]) -> None:
        """Chooses the grid again, for the frames' real times in seconds. The output must not be open yet."""
        self.grid = choose_grid(self._rate, self.encoding.encoder, self.container, times)
        time_base, rate = self._clock(self.encoding.encoder.most_ticks)
        if time_base != self.encoding.time_base:
            self.encoding = replace(self.encoding, time_base=time_base, rate=rate)
            self.header = self._make_header()

    def add(self, output: OutputContainer) -> VideoStream:
        stream = output.add_stream_from_template(self.header.template, opaque=True)
        stream.time_base = self.encoding.time_base
        tags.set_stream_tags(stream, self._tags)
        stream.disposition = self._disposition
        stream.cctx.framerate = self.encoding.rate
        if self.header.codec_tag:
            stream.cctx.codec_tag = self.header.codec_tag
        if self.video.tilt or "display_matrix" in self.header.template.cctx.coded_side_data:
            stream.set_display_matrix(self.video.tilt or _UPRIGHT)
        return stream

    def _first_that_fits(self, choices: list[Choice], size: Size | None) -> tuple[Choice, Geometry]:
        for choice in choices:
            geometry = self._geometry(choice, size)
            least, most = choice.encoder.sides
            if least <= geometry.width <= most and least <= geometry.height <= most:
                return choice, geometry
        raise FileError(
            f"{choice.encoder.name} takes sides from {least} to {most}, not {geometry.width}x{geometry.height}; "
            "use another size, or --codec ffv1 in a .mkv file"
        )

    def _geometry(self, choice: Choice, size: Size | None) -> Geometry:
        video, options = self.video, self._options
        shown, usual = shown_size(video, options.crop), choice.format.subsampling
        needed = (1, 1) if choice.encoder.takes_odd_sizes else usual
        if not self._scale_cuda:
            if size:
                with suppress(InvalidValueError):  # Whole chroma samples play most widely, unless a side is given.
                    return Geometry(*size.resolve(*shown, options.fit, usual), Fraction(1), options.filter)
            size = size or Size(factor=Fraction(1))
            return Geometry(*size.resolve(*shown, options.fit, needed), Fraction(1), options.filter)
        # FFmpeg turns a frame upright before its filters see it, and leaves its pixels as they are.
        turned, shape = video.rotate % 180, video.sample_aspect
        stored = (shown[0], shown[1] / shape) if turned else (shown[0] / shape, shown[1])
        width, height = (max(round(side), 1) for side in stored)
        width, height, aspect, curve = self._scale_cuda.resolve(width, height, 1 / shape if turned else shape)
        Size(width, height).resolve(*shown, "stretch", needed)
        is_stated = choice.encoder.states_pixel_shape or self.container.states_pixel_shape
        if not is_stated and abs(aspect - 1) * width >= 1:
            raise FileError(
                f"{choice.encoder.codec} in {self.container.label} would lose the pixel shape of {aspect}; "
                "add reset_sar=1, or use --codec h264 or an .mp4 file"
            )
        return Geometry(width, height, "stretch", aspect, curve)

    def _clock(self, most_ticks: int) -> tuple[Fraction, Fraction]:
        """The encoder's time base and frame rate."""
        if self.grid:
            return 1 / self.grid.rate, self.grid.rate if self.grid.is_filled else self._rate
        time_base = self.video.time_base
        return time_base if time_base.denominator <= most_ticks else _FINEST_USUAL_TICK, self._rate

    def _make_header(self) -> Header:
        """Tries the encoder in the container, and keeps what it says of its stream without keeping it open."""
        encoding, container, encoder = self.encoding, self.container, self.encoding.encoder
        if container.other_video is not None and encoder.codec not in container.video + container.other_video:
            raise self._cannot_hold("no player would find it")
        holder = av.open(io.BytesIO(), "w", "null")
        stream = holder.add_stream(encoder.name, encoding.rate, time_base=encoding.time_base)
        assert isinstance(stream, VideoStream)
        context = encoding.open(FEWEST_THREADS, stream.cctx)
        if context.reorder_depth > 0 and not container.can_reorder:
            raise self._cannot_hold("it may have B-frames, which would be shown late")
        keeper = av.open(io.BytesIO(), "w", "null")
        template = keeper.add_stream_from_template(self._stream if self._passes_side_data else stream, opaque=True)
        for name in _HEADER_FIELDS:
            setattr(template.cctx, name, getattr(context, name))
        template.cctx.field_order, template.cctx.bit_rate = FIELD_ORDERS[encoding.field_order], context.bit_rate or 0
        keeper.start_encoding()
        own_tag = context.codec_tag if encoder.sets_codec_tag else None
        return Header(template, context.extradata, container.codec_tags.get(encoder.codec, own_tag))

    def _check_readable(self) -> dict[str, bytes]:
        """Refuses a stream that players could not use. Returns the lasting side data that they would find."""
        if refusal := self.container.refusal(self.add):
            raise self._cannot_hold(refusal)
        is_usual = self.encoding.encoder.codec in self.container.video + (self.container.other_video or ())
        has_lasting = self._passes_side_data and not self.video.side_data.keys().isdisjoint(_LASTING)
        if is_usual and not has_lasting:
            return {}
        found = read_back(self.encoding, self.container, self.add)
        if found.fault and not is_usual:
            raise self._cannot_hold(found.fault)
        return found.side_data

    def _cannot_hold(self, reason: str) -> FileError:
        codec, usual = self.encoding.encoder.codec, self.container.video[0]
        if usual == codec:
            advice = "write an .mp4 or .mkv file"
        else:
            advice = f"use --codec {usual}" + ("" if self.container.is_matroska else ", or a .mkv file")
        return FileError(f"{self.container.label} cannot hold {codec} video ({reason}); {advice}")

    def _note(self, note: str) -> None:
        self.notes.add(note)

    @property
    def _label(self) -> str:
        return f"{self.encoding.encoder.name} in {self.container.label}"

    def _note_picture(self, choice: Choice, fit: str) -> None:
        encoding, container, note = self.encoding, self.container, self._note
        if fit == "pad":
            note(f"added bars to fit {encoding.width}x{encoding.height}")
        if choice.loss.alpha:
            note("flattened transparency" + ("" if self._format else f", which {self._label} cannot hold"))
        if (choice.loss.bits or choice.loss.chroma) and not self._format:
            note(f"{self.video.format.name} became {encoding.format.name}, the nearest that {self._label} takes")
        if self._is_tone_mapped:
            note("tone-mapped HDR to SDR" + ("" if self._options.sdr else ", because 8 bits are too few for HDR"))
        crf, quality = self._options.crf, encoding.encoder.quality
        if crf is not None and quality and quality.nearest(crf) != crf:
            note(f"crf {crf:g} became {quality.nearest(crf):g}, the nearest that {encoding.encoder.name} takes")
        size = encoding.width, encoding.height
        if container.is_raw and differs_from_untagged(encoding.color, encoding.format.family, size):
            note(f"{container.label} does not record all colour tags, which are {encoding.color}")
        if not container.states_rate:
            note(f"{container.label} does not record the frame rate")

    def _note_fields(self) -> None:
        encoding = self.encoding
        if not (self.video.is_interlaced and self._options.deinterlace == "off") or encoding.codes_fields:
            return
        if encoding.field_order is None:
            self._note("left out the interlaced flag, because the rotation turns the fields' rows into columns")
            return
        cause = self._label
        if encoding.encoder.field_flags is not None:
            cause = f"{encoding.encoder.name}, unless the height divides by {encoding.encoder.field_rows},"
        if not self.container.states_field_order:
            self._note(f"left out the interlaced flag, which {cause} cannot record")
        elif not self.container.is_raw:
            self._note(f"only the container says that the result is interlaced, as {cause} cannot flag its frames")

    def _note_metadata(self, read_back: dict[str, bytes]) -> None:
        video, container, note = self.video, self.container, self._note
        is_rich = container.is_quicktime or container.is_matroska
        if any(self.encoding.hdr10) and not (self.encoding.encoder.hdr10 or (self._passes_side_data and is_rich)):
            note(f"left out HDR10 metadata, which {self._label} cannot be given")
        for kind, name in _LASTING.items():
            by_tag = kind == "stereo_3d" and container.is_matroska and "stereo_mode" in self._tags
            if kind not in video.side_data or by_tag:
                continue
            if kind not in read_back:
                note(f"left out the {name}")
            elif kind == "stereo_3d" and read_back[kind][_STEREO_LAYOUT] != video.side_data[kind][_STEREO_LAYOUT]:
                note(f"FFmpeg cannot read the {name} back from this {container.label} file; a .mkv file would keep it")
        if self._stream.disposition != self._disposition:
            note("left out the second view of a spatial video")
        if "timecode" in self._tags and not is_rich:
            note("left out the timecode")
        if video.tilt and not is_rich:
            note("left out a rotation that is not a right angle")


def _field_order(video: VideoInfo, options: FileOptions) -> str | None:
    """Of the result. Turning a picture upside down swaps its fields, and on its side it has none."""
    if options.deinterlace != "off" or video.field_order is None or video.rotate % 180:
        return None
    return {"tff": "bff", "bff": "tff"}[video.field_order] if video.rotate else video.field_order
