"""What is asked of a run and of each of its outputs. These values are frozen, picklable and already checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cudascale.video.model.sizes import Size

CODEC_FAMILIES = ("h264", "hevc", "av1", "vp9", "prores", "ffv1")
PRESETS = ("ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow", "placebo")


@dataclass(frozen=True, kw_only=True)
class PictureSpec:
    """How the picture is scaled, apart from its size."""

    fit: str = "pad"
    filter: Any = "bicubic"
    crop: tuple[float, float, float, float] | None = None
    """Left, top, width and height on the picture as shown."""
    background: Any = 0
    format: str | None = None
    linear: bool = False
    sdr: bool = False
    scale_cuda: str | None = None
    """FFmpeg's option string. It takes the place of a size, `fit` and `filter`."""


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
    deinterlace: str = "field"
    """The outputs of one run share their frames, so they must agree on this."""
    is_rung: bool = False
    """Whether it is one of a ladder's outputs, which all have their keyframes in the same places."""
    is_pipe: bool = False
    """Whether the muxer cannot go back in what it has written."""


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """What is asked of one input's run as a whole."""

    jobs: int | None = None
    """Segments at once. None takes a share of the machine."""
    overwrite: bool = False
    dry_run: bool = False
