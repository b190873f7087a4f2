"""What is asked of a run and of each of its outputs. These values are frozen, picklable and already checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import get_args

from cudascale.core.device import AUTO, Device
from cudascale.core.filters import Filter
from cudascale.core.formats import PixelFormat
from cudascale.core.tags import UNTAGGED, Color
from cudascale.plan.options import ScaleSpec
from cudascale.video.model.keywords import CodecFamily, Deinterlace, Preset
from cudascale.video.model.sizes import Size

CODEC_FAMILIES: tuple[str, ...] = get_args(CodecFamily)
PRESETS: tuple[str, ...] = get_args(Preset)


@dataclass(frozen=True)
class ScaleCuda:
    """The option string of FFmpeg's scale_cuda filter, parsed."""

    size_options: Mapping[str, str]
    """The options that decide the size, which FFmpeg's software `scale` filter shares."""
    filter: Filter
    enlarging_filter: Filter
    """For a size at which neither side shrinks."""
    format: PixelFormat | None


@dataclass(frozen=True, kw_only=True)
class PictureSpec:
    """How the picture is scaled, apart from its size."""

    scale: ScaleSpec = ScaleSpec(fit="pad")  # noqa: RUF009
    """Its crop is on the picture as shown. Its size, and what it leaves open of format and colour, are planned."""
    format_name: str | None = None
    """How `scale.format` was spelt, for messages."""
    sdr: bool = False
    scale_cuda: ScaleCuda | None = None
    """It takes the place of a size, and of the fit and filter of `scale`."""


@dataclass(frozen=True, kw_only=True)
class EncodeSpec:
    """How the video is encoded. What is None is chosen to suit the input and the container."""

    codec: str | None = None
    crf: float | None = None
    bitrate: int | None = None
    """Bits a second."""
    preset: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    """The encoder's own, by FFmpeg's names."""


@dataclass(frozen=True, kw_only=True)
class TrackSpec:
    """What is kept beside the video."""

    drop: frozenset[str] = frozenset()
    """Some of "audio", "subtitles", "attachments" and "metadata"."""

    @property
    def keeps_metadata(self) -> bool:
        return "metadata" not in self.drop


@dataclass(frozen=True, kw_only=True)
class OutputSpec:
    """The request for one output file."""

    container: str
    """An extension, or FFmpeg's name for a muxer."""
    size: Size | None = None
    """None keeps the size at which the input is shown."""
    picture: PictureSpec = PictureSpec()
    encode: EncodeSpec = field(default_factory=EncodeSpec)
    tracks: TrackSpec = TrackSpec()
    deinterlace: Deinterlace = "field"
    """The outputs of one run share their frames, so they must agree on this."""
    is_rung: bool = False
    """Whether it is one of a ladder's outputs, which all have their keyframes in the same places."""
    is_pipe: bool = False
    """Whether the muxer cannot go back in what it has written."""


@dataclass(frozen=True, kw_only=True)
class DecodeSpec:
    """How an input becomes frames."""

    deinterlace: Deinterlace = "field"
    source_tags: Color = UNTAGGED
    """Colour tags that override the input's own."""
    device: Device = AUTO
    jobs: int | None = None
    """How many segments, or in a batch how many files, are worked on at once. None takes a share of the machine."""


@dataclass(frozen=True, kw_only=True)
class FileSpec:
    """The whole request for rescaling files, apart from their names and sizes."""

    decode: DecodeSpec = DecodeSpec()
    picture: PictureSpec = PictureSpec()
    encode: EncodeSpec = field(default_factory=EncodeSpec)
    tracks: TrackSpec = TrackSpec()
    container: str | None = None
    """None goes by the output's extension, and gives standard output Matroska."""
    overwrite: bool = False
    skip_existing: bool = False
    dry_run: bool = False

    def output_spec(self, target: str, size: Size | None, *, is_rung: bool, is_pipe: bool) -> OutputSpec:
        return OutputSpec(
            container=self.container or ("matroska" if target == "-" else PurePath(target).suffix),
            size=size,
            picture=self.picture,
            encode=self.encode,
            tracks=self.tracks,
            deinterlace=self.decode.deinterlace,
            is_rung=is_rung,
            is_pipe=is_pipe,
        )
