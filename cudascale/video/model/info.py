"""What is known of an input once it has been opened. All of it is frozen and picklable, and none of it is PyAV's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from fractions import Fraction
from typing import Literal, Self

from cudascale.core.formats import PixelFormat
from cudascale.core.geometry import Crop
from cudascale.core.hdr import Hdr10
from cudascale.core.tags import Color
from cudascale.video.report import FileError


@dataclass(frozen=True)
class CodecHeader:
    """What the container tells a decoder of a video stream. The fields have their names in FFmpeg's codec context."""

    extradata: bytes | None = field(repr=False)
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

    pixel_format: PixelFormat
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

    @classmethod
    def of_frames(
        cls, width: int, height: int, format: PixelFormat, rate: Fraction, color: Color | None = None, index: int = 0
    ) -> Self:
        """A stream that comes from no file: upright, progressive frames with square pixels, timed at 1/`rate`."""
        time_base = 1 / rate
        header = CodecHeader(
            extradata=None, width=width, height=height, pix_fmt=format.av_name, codec_tag="", bits_per_coded_sample=0,
            bits_per_raw_sample=0, pkt_timebase=time_base, sample_aspect_ratio=Fraction(1), framerate=rate,
            field_order=0, reorder_depth=0, colorspace=2, color_range=0, color_trc=2, color_primaries=2,
            chroma_sample_location=0,
        )  # fmt: skip
        return cls(
            index=index, codec="rawvideo", tags={}, disposition=0,
            width=width, height=height, crop=(0, 0, width, height), sample_aspect=Fraction(1), coded_aspect=Fraction(1),
            rotate=0, flip=None, tilt=None, field_order=None,
            pixel_format=format, has_alpha=format.has_alpha, color=color or Color(), hdr10=Hdr10(), has_captions=False,
            side_data={}, unregistered_sei=(),
            rate=rate, tick=time_base, subdivision=1, time_base=time_base, start=Fraction(0),
            header=header, is_intra_only=True, can_reorder=False,
            software_decoder="rawvideo", decoder_options={}, suits_nvdec=False,
        )  # fmt: skip

    def __repr__(self) -> str:
        facts = [f"{self.codec} {self.width}x{self.height} {self.pixel_format.name}", f"{self.fps:.5g} fps"]
        if self.sample_aspect != 1:
            facts.append(f"sample_aspect={self.sample_aspect}")
        for name in "rotate", "flip", "field_order":
            if value := getattr(self, name):
                facts.append(f"{name}={value}")
        if tags := str(self.color):
            facts.append(tags)
        return f"VideoInfo(track {self.index}: {', '.join(facts)})"

    @property
    def format(self) -> str:
        return self.pixel_format.name

    @property
    def fps(self) -> float:
        """`rate` is the same number, exactly."""
        return float(self.rate)

    @property
    def matrix(self) -> str | None:
        """None where the file does not say, like the other colour tags."""
        return self.color.name("matrix")

    @property
    def range(self) -> str | None:
        return self.color.name("range")

    @property
    def transfer(self) -> str | None:
        return self.color.name("transfer")

    @property
    def primaries(self) -> str | None:
        return self.color.name("primaries")

    @property
    def chroma_location(self) -> str | None:
        return self.color.name("chroma_location")

    @property
    def is_interlaced(self) -> bool:
        return self.field_order is not None

    @property
    def has_display_times(self) -> bool:
        return self.start is not None

    @property
    def frame_bytes(self) -> int:
        shapes = self.pixel_format.plane_shapes(self.width, self.height)
        return sum(map(math.prod, shapes)) * self.pixel_format.dtype.itemsize

    def shown_size(self, crop: Crop | None = None) -> tuple[Fraction, Fraction]:
        """After container crop, pixel shape and rotation, and then `crop`."""
        _, _, stored_width, stored_height = self.crop
        width = stored_width * self.sample_aspect
        height = Fraction(stored_height)
        if self.rotate % 180:
            width, height = height, width
        if crop is None:
            return width, height
        left, top, crop_width, crop_height = crop
        # The shown size need not be whole, so a crop may reach to where it rounds to.
        if left + crop_width >= width + 1 or top + crop_height >= height + 1 or left >= width or top >= height:
            numbers = ",".join(f"{number:g}" for number in crop)
            raise FileError(f"crop {numbers} reaches outside the {float(width):g}x{float(height):g} picture")
        return min(Fraction(crop_width), width - Fraction(left)), min(Fraction(crop_height), height - Fraction(top))


@dataclass(frozen=True, kw_only=True)
class TrackInfo:
    """One stream that is not scaled: audio, subtitles, data, an attachment, cover art or video with no picture."""

    index: int
    type: str
    """FFmpeg's word: "audio", "subtitle", "data", "attachment", "video" or "unknown"."""
    codec: str | None
    """None for an attachment, and for a codec that FFmpeg does not know."""
    name: str | None = None
    """An attachment's file name. For other tracks, the name of the decoder, or of the codec if it has none."""
    tags: Mapping[str, str] = field(default_factory=dict)
    disposition: int = 0
    """FFmpeg's AV_DISPOSITION flags."""
    has_decoder: bool = True
    has_packet: bool = True
    """Whether one came while the input was probed."""
    sample_rate: int | None = None
    """Of audio that has a decoder, like `channels`. It is 0 for a track that is announced but sends nothing."""
    channels: int | None = None
    is_lossless: bool = False
    is_text: bool = False
    """Whether it is subtitles that are text, and not pictures."""
    is_cover: bool = False
    is_telemetry: bool = False
    """Whether it holds a GoPro's sensor readings."""
    lists_chapters: bool = False
    """Whether it is the track in which a QuickTime file keeps its chapters."""

    def __repr__(self) -> str:
        facts = [self.label]
        if self.sample_rate:
            facts.append(f"{self.sample_rate} Hz, channels={self.channels}")
        if language := self.tags.get("language"):
            facts.append(f"language={language!r}")
        if self.is_cover:
            facts.append("cover art")
        return f"TrackInfo({', '.join(facts)})"

    @property
    def label(self) -> str:
        """What messages call it."""
        if self.type == "attachment":
            return f"the attachment {self.name}"
        codec = self.codec or self.tags.get("handler_name")
        return f"{self.type} track {self.index} ({codec})" if codec else f"{self.type} track {self.index}"


@dataclass(frozen=True, kw_only=True)
class Chapter:
    """A named span of a file."""

    id: int
    start: int
    """In `time_base` on the container's clock, like `end`."""
    end: int
    time_base: Fraction
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class MediaInfo:
    """A whole input: its streams and its metadata."""

    videos: tuple[VideoInfo, ...]
    """The streams that have a moving picture."""
    tracks: tuple[TrackInfo, ...] = ()
    """All the other streams."""
    chapters: tuple[Chapter, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    xmp: str = ""
    """The XMP packet of an MP4 or MOV file."""
    recorded: datetime | None = None
    """When a camcorder says that it recorded the first picture."""
    programmes: tuple[Mapping[str, str], ...] = ()
    """The tags of each programme of a broadcast that has tracks."""
    container: str = ""
    """FFmpeg's name for the demuxer, such as "matroska,webm"."""
    duration: float | None = None
    """In seconds, if the file states it."""
    origin: Fraction = Fraction(0)
    """The time on the container's clock, in seconds, that is zero on the timeline."""

    def __repr__(self) -> str:
        length = "unknown duration" if self.duration is None else f"{self.duration:.3f} s"
        chapters = f", {len(self.chapters)} chapters" if self.chapters else ""
        return f"MediaInfo({self.container!r}, {length}, videos={self.videos}, tracks={self.tracks}{chapters})"

    def retagged(self, tags: Color) -> Self:
        """With `tags` in place of each video stream's own."""
        return replace(self, videos=tuple(replace(each, color=tags.filled_from(each.color)) for each in self.videos))
