"""The encoders that we know, and the choice of one that keeps the most of a picture."""

from dataclasses import dataclass, field
from typing import NamedTuple

import av

from cudascale import formats
from cudascale.errors import InvalidValueError
from cudascale.formats import PixelFormat
from cudascale.video.containers import Container
from cudascale.video.options import CODEC_FAMILIES, PRESETS
from cudascale.video.probe import Video
from cudascale.video.report import FileError


@dataclass(frozen=True)
class Encoder:
    name: str
    codec: str
    quality: tuple[str, int, int] | None = None
    """The option that --crf sets, its default and its maximum. The defaults give about the same quality."""
    speed: tuple[str, tuple[object, ...]] | None = None
    """The option that --preset sets, and its value for each of PRESETS."""
    options: dict[str, str] = field(default_factory=dict)
    parameters: str | None = None
    """The option that takes the library's own parameters."""
    fixed_keyframes: dict[str, str] = field(default_factory=dict)
    """Parameters, or else options, that stop it placing keyframes by the picture."""
    hdr10: tuple[str, str] | None = None
    """The parameters for the mastering display and the content light level."""
    only_formats: tuple[str, ...] | None = None
    """For an encoder that lists formats which it or players cannot really take."""
    sides: tuple[int, int] = (1, 32768)
    takes_odd_sizes: bool = False
    can_join: bool = True
    """Whether separately encoded segments make one stream."""
    bytes_per_pixel: int = 30
    """Working memory, as measured at the default preset with six threads."""

    @property
    def copies_frames(self) -> bool:
        """Whether it has finished with a frame when `encode` returns. FFmpeg's own may keep it for a thread."""
        return self.quality is not None

    @property
    def keeps_captions(self) -> bool:
        return self.codec in ("h264", "hevc")

    def formats(self) -> list[PixelFormat]:
        listed = [each.name for each in av.Codec(self.name, "w").video_formats or ()] or ["yuv420p"]
        known = map(formats.lookup, filter(formats.is_known, self.only_formats or listed))
        return list(dict.fromkeys(known))


def _nvenc(codec: str, quality: int, maximum: int, *extra_formats: str) -> Encoder:
    """One session at a time, because consumer cards allow only a few."""
    speeds = tuple(f"p{number}" for number in (1, 2, 3, 4, 5, 6, 7, 7, 7, 7))
    formats = ("yuv420p", "p010", *extra_formats)
    options = {"rc": "vbr", "forced-idr": "1"}
    return Encoder(
        f"{codec}_nvenc",
        codec,
        ("cq", quality, maximum),
        ("preset", speeds),
        options,
        only_formats=formats,
        can_join=False,
    )


_X265_FORMATS = tuple(
    f"{base}{depth}" for base in ("yuv420p", "yuv422p", "yuv444p", "gbrp", "gray") for depth in ("", 10, 12)
)
_ENCODERS = (
    Encoder(
        "libx264",
        "h264",
        ("crf", 20, 51),
        ("preset", PRESETS),
        parameters="x264-params",
        fixed_keyframes={"scenecut": "0"},
        hdr10=("mastering-display", "cll"),
        sides=(1, 16384),
        bytes_per_pixel=220,
    ),
    Encoder(
        "libx265",
        "hevc",
        ("crf", 20, 51),
        ("preset", PRESETS),
        {"forced-idr": "1"},
        parameters="x265-params",
        fixed_keyframes={"scenecut": "0", "open-gop": "0"},
        hdr10=("master-display", "max-cll"),
        only_formats=_X265_FORMATS,
        sides=(16, 16384),
        bytes_per_pixel=330,
    ),
    Encoder(
        "libsvtav1",
        "av1",
        ("crf", 24, 63),
        ("preset", (12, 11, 10, 9, 8, 7, 6, 4, 2, 0)),
        parameters="svtav1-params",
        fixed_keyframes={"scd": "0"},
        hdr10=("mastering-display", "content-light"),
        sides=(4, 8704),
        takes_odd_sizes=True,
        bytes_per_pixel=500,
    ),
    Encoder(
        "libvpx-vp9",
        "vp9",
        ("crf", 26, 63),
        ("cpu-used", (5, 5, 5, 4, 3, 2, 1, 1, 0, 0)),
        {"row-mt": "1"},
        fixed_keyframes={"keyint_min": "250"},
        only_formats=("yuv420p", "yuva420p", "yuv422p", "yuv440p", "yuv444p"),
        sides=(1, 16384),
        takes_odd_sizes=True,
        bytes_per_pixel=170,
    ),
    Encoder("prores_ks", "prores", options={"vendor": "apl0"}),
    Encoder("ffv1", "ffv1", options={"g": "1", "slicecrc": "1"}, takes_odd_sizes=True),
    _nvenc("h264", 22, 51, "yuv444p"),
    _nvenc("hevc", 24, 51, "yuv444p", "yuv444p16"),
    _nvenc("av1", 28, 63),
)
_BY_NAME = {encoder.name: encoder for encoder in _ENCODERS} | {
    each.codec: each for each in _ENCODERS[: len(CODEC_FAMILIES)]
}
_BY_NAME |= {
    alias: _BY_NAME[name] for alias, name in (("h265", "hevc"), ("x265", "hevc"), ("x264", "h264"), ("avc", "h264"))
}


def find_encoder(name: str) -> Encoder:
    if known := _BY_NAME.get(name.lower()):
        return known
    try:
        codec = av.Codec(name.lower(), "w")
    except ValueError:
        codec = None
    if codec is None or codec.type != "video":
        raise InvalidValueError(
            f"unknown codec {name!r}; use one of {', '.join(CODEC_FAMILIES)}, or an encoder such as h264_nvenc"
        )
    return _BY_NAME.get(codec.name) or Encoder(codec.name, codec.canonical_name, can_join=False)


class Loss(NamedTuple):
    """What a choice would lose, the gravest first, so that the smaller of two is the better."""

    alpha: bool
    bits: int
    chroma: bool
    hdr10: bool
    captions: bool


class Choice(NamedTuple):
    encoder: Encoder
    format: PixelFormat
    loss: Loss


def rank_choices(
    video: Video, container: Container, codec: str | None, format: str | None, keeps_hdr10: bool
) -> list[Choice]:
    """The ways to encode a stream, best first: by what they lose, then the source's codec, then the most playable."""
    asked = formats.lookup(format) if format else None
    # Hardly anything decodes 10-bit H.264 in hardware, and nearly everything decodes 10-bit HEVC.
    is_deep = (asked or video.format).depth > 8
    names = sorted(container.video, key=lambda name: (name != video.codec, is_deep and name != "hevc"))
    choices = []
    for encoder in map(find_encoder, [codec] if codec else names):
        carries_alpha = encoder.codec in container.alpha or encoder.codec not in CODEC_FAMILIES
        usable = [each for each in encoder.formats() if carries_alpha or not each.has_alpha]
        if chosen := _stored_like(asked, usable) if asked else _nearest_format(video, encoder, usable):
            loses_hdr10 = keeps_hdr10 and not (encoder.hdr10 or encoder.codec == video.codec)
            loses_captions = video.has_captions and not encoder.keeps_captions
            choices.append(Choice(encoder, chosen, Loss(*_picture_loss(video, chosen), loses_hdr10, loses_captions)))
    if not choices:
        subject = f"{codec} in {container.label} cannot" if codec else f"no codec for {container.label} can"
        raise FileError(f"{subject} take {format or 'any pixel format of ours'}; try --codec ffv1 in a .mkv file")

    def cost(choice: Choice) -> Loss:
        # ProRes 4444 decodes to 12 bits whatever it was made from, which is no reason to leave ProRes.
        return choice.loss._replace(bits=0) if choice.encoder.codec == video.codec == "prores" else choice.loss

    return sorted(choices, key=cost)


def _picture_loss(video: Video, target: PixelFormat) -> tuple[bool, int, bool]:
    source = video.format
    is_coarser = source.family == "yuv" and any(new > old for old, new in zip(source.subsampling, target.subsampling))
    loses_color = target.family == "gray" and source.family != "gray"
    return video.has_alpha and not target.has_alpha, max(source.depth - target.depth, 0), is_coarser or loses_color


def _stored_like(asked: PixelFormat, usable: list[PixelFormat]) -> PixelFormat | None:
    """A file does not record whether it was made from nv12 or yuv420p, so either serves for the other."""

    def essence(each: PixelFormat) -> tuple[object, ...]:
        return each.family, each.depth, each.subsampling, each.has_alpha

    return asked if asked in usable else next((each for each in usable if essence(each) == essence(asked)), None)


def _nearest_format(video: Video, encoder: Encoder, usable: list[PixelFormat]) -> PixelFormat | None:
    """RGB and gray become 4:2:0, which plays anywhere, except in codecs for editing and archives."""
    family, subsampling = video.format.family, video.format.subsampling
    if family != "yuv" and encoder.codec in ("h264", "hevc", "av1", "vp9"):
        family, subsampling = "yuv", (2, 2)

    def distance(each: PixelFormat) -> tuple[object, ...]:
        chroma = sum(abs(new - old) for old, new in zip(subsampling, each.subsampling))
        return _picture_loss(video, each), each.family != family, each.has_alpha != video.has_alpha, chroma, each.depth

    return min(usable, key=distance, default=None)
