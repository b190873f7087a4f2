"""Plans one video stream of one output: its encoder, pixel format, size, colour and clock."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

from av.stream import Disposition

from cudascale.core.errors import InvalidValueError
from cudascale.core.filters import Filter, filter_name
from cudascale.core.hdr import Hdr10
from cudascale.plan.keywords import Fit
from cudascale.video.formats.codecs import Encoder
from cudascale.video.formats.containers import Container
from cudascale.video.model.info import MediaInfo, VideoInfo
from cudascale.video.model.sizes import Size
from cudascale.video.model.spec import OutputSpec, PictureSpec, ScaleCuda
from cudascale.video.plan.choice import EncoderChoice, rank_choices
from cudascale.video.plan.coloring import differs_from_untagged, output_color
from cudascale.video.plan.encoder_settings import EncoderSettings
from cudascale.video.plan.grid import Grid, choose_grid
from cudascale.video.plan.scale_cuda import resolve_scale_cuda
from cudascale.video.plan.tags import video_tags
from cudascale.video.plan.track_plan import forced_flag_notes
from cudascale.video.report import FileError

# Side data of the stream that still holds after scaling. PyAV can only pass all of a stream's on, or none.
LASTING_SIDE_DATA = {
    "spherical": "360-degree projection",
    "stereo_3d": "stereo layout",
    "icc_profile": "ICC profile",
    "ambient_viewing_environment": "ambient viewing data",
}
_HDR10_SIDE_DATA = ("mastering_display_metadata", "content_light_level")
_STALE_SIDE_DATA = ("frame_cropping", "dovi_conf", "hevc_conf")
_FINEST_USUAL_TICK = Fraction(1, 60000)
# Bitstreams give each term of the pixel shape 16 bits.
_LARGEST_ASPECT_TERM = 65535


class OutputGeometry(NamedTuple):
    """The size of an output's picture, and how the input's is brought to it."""

    width: int
    height: int
    fit: Fit
    sample_aspect: Fraction
    filter: Filter


@dataclass(frozen=True, kw_only=True)
class VideoPlan:
    """What one video stream of the input becomes in one output."""

    source: VideoInfo
    container: Container
    picture: PictureSpec
    geometry: OutputGeometry
    settings: EncoderSettings
    rate: Fraction
    """Frames a second after deinterlacing, and before any grid."""
    grid: Grid | None
    """None where the output stores times."""
    tags: Mapping[str, str]
    disposition: int
    passes_side_data: bool
    """Whether the input stream's side data is handed to the muxer."""
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.settings.encoder.name} in {self.container.label}"

    @property
    def is_tone_mapped(self) -> bool:
        return self.source.color.is_hdr and not self.settings.color.is_hdr

    @property
    def can_join(self) -> bool:
        """Whether it can be encoded in segments. They can share a grid only if they all know where it starts."""
        return self.settings.can_join and (self.grid is None or self.grid.first is not None)

    @property
    def lasting_side_data(self) -> list[str]:
        """The kinds that a player should still find, apart from a stereo layout that a tag carries."""
        kinds = [kind for kind in LASTING_SIDE_DATA if kind in self.source.side_data]
        if self.container.has_stereo_tag and "stereo_mode" in self.tags:
            return [kind for kind in kinds if kind != "stereo_3d"]
        return kinds

    def with_frame_times(self, times: Sequence[float]) -> Self:
        """The plan with its grid, if it has one, chosen again for the frames' real times in seconds."""
        if self.grid is None:
            return self
        settings = self.settings
        grid = choose_grid(self.rate, settings.encoder, self.container, times)
        time_base, rate = _clock(self.source, self.rate, grid, settings.encoder)
        if time_base != settings.time_base:
            settings = replace(settings, time_base=time_base, rate=rate)
        return replace(self, grid=grid, settings=settings)

    def describe(self) -> list[str]:
        source = self.source
        settings = self.settings
        clock = f"time base {settings.time_base}"
        if self.grid:
            clock = f"on a {'filled' if self.grid.is_filled else 'sparse'} grid of {self.grid.rate} a second"
        return [
            f"video track {source.index} ({source.codec}): encode with {settings.describe()}",
            f"  {source.width}x{source.height} {source.format} -> "
            f"{settings.width}x{settings.height} {settings.format.name}, "
            f"{self.geometry.fit}, {filter_name(self.geometry.filter)}",
            f"  {settings.color}",
            f"  {settings.rate} frames a second, {clock}",
        ]


def plan_video(info: MediaInfo, video: VideoInfo, container: Container, spec: OutputSpec) -> VideoPlan:
    picture = spec.picture
    keeps_hdr10 = any(video.hdr10) and not (picture.sdr and video.color.is_hdr)
    choices = rank_choices(video, container, spec.encode.codec, picture, keeps_hdr10)
    choice, geometry = _first_that_fits(choices, video, container, spec)
    color = output_color(video, choice, container, (geometry.width, geometry.height), picture)
    is_tone_mapped = video.color.is_hdr and not color.is_hdr

    doubles_rate = video.is_interlaced and spec.deinterlace == "field"
    rate = 2 * video.rate if doubles_rate else video.rate
    grid = choose_grid(rate, choice.encoder, container)
    time_base, encoder_rate = _clock(video, rate, grid, choice.encoder)
    settings = EncoderSettings(
        encoder=choice.encoder,
        format=choice.format,
        width=geometry.width,
        height=geometry.height,
        color=color,
        hdr10=Hdr10() if is_tone_mapped else video.hdr10,
        sample_aspect=_storable(geometry.sample_aspect),
        time_base=time_base,
        rate=encoder_rate,
        source_tag=video.header.codec_tag,
        has_global_header=container.has_global_header,
        aligns_keyframes=spec.is_rung,
        may_reorder=container.can_reorder,
        field_order=_field_order(video, spec.deinterlace),
        asked=spec.encode,
    )
    plan = VideoPlan(
        source=video,
        container=container,
        picture=picture,
        geometry=geometry,
        settings=settings,
        rate=rate,
        grid=grid,
        tags=video_tags(info, video, container, spec.tracks, doubles_rate),
        disposition=video.disposition & ~Disposition.multilayer.value,
        passes_side_data=choice.encoder.codec == video.codec and not is_tone_mapped and _has_valid_side_data(video),
    )
    notes = [*_picture_notes(plan, choice), *_field_notes(plan, spec.deinterlace), *_metadata_notes(plan)]
    return replace(plan, notes=tuple(notes))


def _first_that_fits(
    choices: list[EncoderChoice], video: VideoInfo, container: Container, spec: OutputSpec
) -> tuple[EncoderChoice, OutputGeometry]:
    for choice in choices:
        if spec.picture.scale_cuda:
            geometry = _scale_cuda_geometry(choice, video, container, spec.picture, spec.picture.scale_cuda)
        else:
            geometry = _geometry(choice, video, spec.picture, spec.size)
        least, most = choice.encoder.sides
        if least <= geometry.width <= most and least <= geometry.height <= most:
            return choice, geometry
    raise FileError(
        f"{choice.encoder.name} takes sides from {least} to {most}, not {geometry.width}x{geometry.height}; "
        "use another size, or --codec ffv1 in a .mkv file"
    )


def _geometry(choice: EncoderChoice, video: VideoInfo, picture: PictureSpec, size: Size | None) -> OutputGeometry:
    shown = video.shown_size(picture.scale.crop)
    if size:
        with suppress(InvalidValueError):  # Whole chroma samples play most widely, unless a side is given.
            sides_and_fit = size.resolve(*shown, picture.scale.fit, choice.format.subsampling)
            return OutputGeometry(*sides_and_fit, Fraction(1), picture.scale.filter)
    size = size or Size(factor=Fraction(1))
    return OutputGeometry(
        *size.resolve(*shown, picture.scale.fit, choice.size_multiple), Fraction(1), picture.scale.filter
    )


def _scale_cuda_geometry(
    choice: EncoderChoice, video: VideoInfo, container: Container, picture: PictureSpec, scale_cuda: ScaleCuda
) -> OutputGeometry:
    """FFmpeg turns a frame upright before its filters see it, and leaves the shape of its pixels as it is."""
    shown = video.shown_size(picture.scale.crop)
    shape = video.sample_aspect
    is_turned = video.rotate % 180 != 0
    stored = (shown[0], shown[1] / shape) if is_turned else (shown[0] / shape, shown[1])
    width, height = (max(round(side), 1) for side in stored)
    width, height, aspect, curve = resolve_scale_cuda(scale_cuda, width, height, 1 / shape if is_turned else shape)
    Size(width, height).resolve(*shown, "stretch", choice.size_multiple)  # Refuses sides that the encoder cannot take.
    is_stated = choice.encoder.states_pixel_shape or container.states_pixel_shape
    if not is_stated and abs(aspect - 1) * width >= 1:
        raise FileError(
            f"{choice.encoder.codec} in {container.label} would lose the pixel shape of {aspect}; "
            "add reset_sar=1, or use --codec h264 or an .mp4 file"
        )
    return OutputGeometry(width, height, "stretch", aspect, curve)


def _storable(aspect: Fraction) -> Fraction:
    if aspect < 1:
        return aspect.limit_denominator(_LARGEST_ASPECT_TERM)
    return 1 / (1 / aspect).limit_denominator(_LARGEST_ASPECT_TERM)


def _clock(video: VideoInfo, rate: Fraction, grid: Grid | None, encoder: Encoder) -> tuple[Fraction, Fraction]:
    """The encoder's time base and frame rate."""
    if grid:
        return 1 / grid.rate, grid.rate if grid.is_filled else rate
    return video.time_base if video.time_base.denominator <= encoder.most_ticks else _FINEST_USUAL_TICK, rate


def _field_order(video: VideoInfo, deinterlace: str) -> str | None:
    """Of the result. Turning a picture upside down swaps its fields, and on its side it has none."""
    if deinterlace != "off" or video.field_order is None or video.rotate % 180:
        return None
    return {"tff": "bff", "bff": "tff"}[video.field_order] if video.rotate else video.field_order


def _has_valid_side_data(video: VideoInfo) -> bool:
    """Whether some is worth passing on, and none would be wrong after scaling."""
    kinds = video.side_data.keys()
    return not kinds.isdisjoint([*LASTING_SIDE_DATA, *_HDR10_SIDE_DATA]) and kinds.isdisjoint(_STALE_SIDE_DATA)


def _picture_notes(plan: VideoPlan, choice: EncoderChoice) -> Iterator[str]:
    asked_format = plan.picture.scale.format
    settings = plan.settings
    container = plan.container
    if plan.geometry.fit == "pad":
        yield f"added bars to fit {settings.width}x{settings.height}"
    if choice.loss.alpha:
        yield "flattened transparency" + ("" if asked_format else f", which {plan.label} cannot hold")
    if (choice.loss.bits or choice.loss.chroma) and not asked_format:
        yield f"{plan.source.pixel_format.name} became {settings.format.name}, the nearest that {plan.label} takes"
    if plan.is_tone_mapped:
        yield "tone-mapped HDR to SDR" + ("" if plan.picture.sdr else ", because 8 bits are too few for HDR")
    crf = settings.asked.crf
    quality = settings.encoder.quality
    if crf is not None and quality and quality.nearest(crf) != crf:
        yield f"crf {crf:g} became {quality.nearest(crf):g}, the nearest that {settings.encoder.name} takes"
    size = settings.width, settings.height
    if container.is_raw and differs_from_untagged(settings.color, settings.format.family, size):
        yield f"{container.label} does not record all colour tags, which are {settings.color}"
    if not container.states_rate:
        yield f"{container.label} does not record the frame rate"


def _field_notes(plan: VideoPlan, deinterlace: str) -> Iterator[str]:
    settings = plan.settings
    if not (plan.source.is_interlaced and deinterlace == "off") or settings.codes_fields:
        return
    if settings.field_order is None:
        yield "left out the interlaced flag, because the rotation turns the fields' rows into columns"
        return
    cause = plan.label
    if settings.encoder.field_flags is not None:
        cause = f"{settings.encoder.name}, unless the height divides by {settings.encoder.field_rows},"
    if not plan.container.states_field_order:
        yield f"left out the interlaced flag, which {cause} cannot record"
    elif not plan.container.is_raw:
        yield f"only the container says that the result is interlaced, as {cause} cannot flag its frames"


def _metadata_notes(plan: VideoPlan) -> Iterator[str]:
    """Whether side data that is passed on survives is only known from reading it back, which `Rendition` does."""
    video = plan.source
    container = plan.container
    has_hdr10_in_container = plan.passes_side_data and container.holds_side_data
    if any(plan.settings.hdr10) and not (plan.settings.encoder.hdr10 or has_hdr10_in_container):
        yield f"left out HDR10 metadata, which {plan.label} cannot be given"
    if not plan.passes_side_data:
        yield from (f"left out the {LASTING_SIDE_DATA[kind]}" for kind in plan.lasting_side_data)
    if video.disposition != plan.disposition:
        yield "left out the second view of a spatial video"
    if "timecode" in plan.tags and not container.holds_timecode:
        yield "left out the timecode"
    if video.tilt and not container.holds_side_data:
        yield "left out a rotation that is not a right angle"
    yield from forced_flag_notes(video.index, video.disposition, container)
