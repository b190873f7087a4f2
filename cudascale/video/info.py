"""What is known of an input once it has been opened. All of it is frozen and picklable, and none of it is PyAV's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from cudascale.formats import PixelFormat
from cudascale.tags import Color


class Hdr10(NamedTuple):
    """Static HDR metadata."""

    display: tuple[Fraction, ...] | None = None
    """The x and y of red, green, blue and white, then the least and most nits."""
    light: tuple[int, int] | None = None
    """The brightest pixel and the brightest frame, in nits."""

    @property
    def peak(self) -> float | None:
        return max((self.light and self.light[0]) or (self.display and float(self.display[-1])) or 0, 0) or None


@dataclass(frozen=True)
class CodecHeader:
    """What the container tells a decoder of a video stream. The fields have their names in FFmpeg's codec context."""

    extradata: bytes | None
    width: int
    height: int
    pix_fmt: str | None
    codec_tag: str
    bits_per_coded_sample: int
    bits_per_raw_sample: int
    pkt_timebase: Fraction
    sample_aspect_ratio: Fraction
    framerate: Fraction
    field_order: int
    reorder_depth: int
    colorspace: int
    color_range: int
    color_trc: int
    color_primaries: int
    chroma_sample_location: int


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """One video stream, from its header and its first frame."""

    index: int
    codec: str
    tags: Mapping[str, str]
    disposition: int
    """FFmpeg's AV_DISPOSITION flags."""

    width: int
    """As stored, like `height`."""
    height: int
    crop: tuple[int, int, int, int]
    """The left, top, width and height of what the container says to show."""
    sample_aspect: Fraction
    coded_aspect: Fraction
    """The pixel shape in the bitstream, which the container may override; 0 if it has none."""
    rotate: int
    """Clockwise degrees that turn the picture upright. `flip` comes after."""
    flip: str | None
    tilt: tuple[int, ...] | None
    """A display matrix that is no right angle, and so is left to the player."""
    field_order: Literal["tff", "bff"] | None
    """None if the first frame is progressive."""

    format: PixelFormat
    has_alpha: bool
    color: Color
    """The tags that hold for frames that have none of their own."""
    hdr10: Hdr10
    has_captions: bool
    side_data: Mapping[str, bytes]
    unregistered_sei: tuple[bytes, ...]

    rate: Fraction
    """Frames a second, as stated or else as measured."""
    tick: Fraction
    """The step of the container's clock, in seconds."""
    subdivision: int
    """The timeline counts in ticks this much finer than the container's, to leave room for fields and repairs."""
    time_base: Fraction
    """Of the timeline's packets and frames."""
    start: Fraction | None
    """The first frame's time on the container's clock. None in AVI and raw streams, which have no display times."""

    header: CodecHeader
    is_intra_only: bool
    can_reorder: bool
    software_decoder: str
    decoder_options: Mapping[str, str]
    suits_nvdec: bool

    @property
    def is_interlaced(self) -> bool:
        return self.field_order is not None

    @property
    def has_display_times(self) -> bool:
        return self.start is not None

    @property
    def frame_bytes(self) -> int:
        shapes = self.format.plane_shapes(self.width, self.height)
        return sum(map(math.prod, shapes)) * self.format.dtype.itemsize
