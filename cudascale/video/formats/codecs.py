"""The encoders that we know, and their quirks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

import av

from cudascale.core import formats
from cudascale.core.errors import InvalidValueError, quote
from cudascale.core.formats import PixelFormat
from cudascale.video.model.spec import CODEC_FAMILIES, PRESETS

LOSSLESS_AUDIO_ENCODERS = ("alac", "flac", "pcm_s24le")
_ANY_SITING = ("left", "center", "topleft", "top", "bottomleft", "bottom")
_PRORES_PROFILES = {"apco": "proxy", "apcs": "lt", "apcn": "standard", "apch": "hq", "ap4h": "4444", "ap4x": "4444xq"}


class Quality(NamedTuple):
    """The option that --crf sets. The encoders' defaults give about the same quality."""

    option: str
    default: int
    most: int
    least: int = 0
    """Some encoders take 0 to mean that the option was not given."""
    is_whole: bool = False

    def nearest(self, crf: float) -> float:
        return max(round(crf) if self.is_whole else crf, self.least)


class StreamShape(NamedTuple):
    """What an encoder's settings may depend on."""

    width: int
    height: int
    format: PixelFormat
    source_tag: str
    threads: int


@dataclass(frozen=True)
class Encoder:
    """One of FFmpeg's encoders and its quirks. The defaults are the safe ones for an encoder that we do not know."""

    name: str
    codec: str
    quality: Quality | None = None
    speed: tuple[str, tuple[object, ...]] | None = None
    """The option that --preset sets, and its value for each of PRESETS."""
    options: dict[str, str] = field(default_factory=dict)
    parameters: str | None = None
    """The option that takes the library's own parameters."""
    tune: Callable[[StreamShape], dict[str, str]] | None = None
    """Gives the parameters, or else options, that depend on the stream."""
    has_own_threads: bool = False
    """Whether `tune` sets all its threads, so that FFmpeg must leave their number open."""
    chooses_thread_type: bool = False
    """Whether its options choose between frame and slice threads, as `tune=zerolatency` does, if FFmpeg does not."""
    needs: str | None = None
    """The hardware without which it cannot start."""
    fixed_keyframes: dict[str, str] = field(default_factory=dict)
    """Parameters, or else options, that stop it placing keyframes by the picture. {g} is the keyframe interval."""
    in_order: dict[str, str] = field(default_factory=dict)
    """Parameters, or else options, that stop it reordering frames."""
    needs_low_delay: bool = False
    """Whether decoders hold a frame back even without reordering, unless the stream is marked as low delay."""
    hdr10: tuple[str, str] | None = None
    """The parameters for the mastering display and the content light level."""
    hdr10_in_floats: bool = False
    """Whether the mastering display is in plain numbers, and not in H.265's units."""
    only_formats: tuple[str, ...] | None = None
    """For an encoder that lists formats which it or players cannot really take."""
    sides: tuple[int, int] = (1, 32768)
    takes_odd_sizes: bool = False
    can_join: bool = True
    """Whether separately encoded segments make one stream."""
    bytes_per_pixel: int = 30
    """Working memory, as measured at the default preset with six threads."""
    has_bitrate: bool = True
    frame_rates: tuple[Fraction, ...] = ()
    """The only ones that it takes, if it counts frames and ignores their times."""
    most_ticks: int = 2**31 - 1
    """The largest denominator of its time base."""
    fastest_stated_rate: int | None = None
    """It refuses to be told of more frames a second, though it encodes them."""
    states_color: bool = False
    """Whether its bitstream records the matrix, and usually the transfer curve and primaries."""
    matrix: str | None = None
    """The only one that its decoders know."""
    range: Literal["limited", "full", "container's"] | None = "limited"
    """The only one that it can have. None if its bitstream records either, and "container's" if it leaves that open."""
    sitings: tuple[str, ...] = ()
    """The chroma locations that its bitstream records for 4:2:0."""
    usual_siting: str = "left"
    states_pixel_shape: bool = False
    field_flags: str | None = None
    """The flags that make it record fields and their order. None if it cannot."""
    field_rows: int = 1
    """It codes 4:2:0 fields only if the height divides by this."""
    has_side_alpha: bool = False
    """Whether transparency travels beside its packets, where only Matroska keeps it."""
    sets_codec_tag: bool = False
    """Whether the container's tag for the codec must be the encoder's, which says how the pictures are laid out."""
    is_for_delivery: bool = False
    """Whether RGB and gray should become 4:2:0, which plays anywhere."""
    plays_deep: bool = False
    """Whether most hardware decodes it at 10 bits."""
    decodes_deeper: bool = False
    """Whether it decodes to more bits than it was made from, which is then no reason to leave the codec."""
    keeps_captions: bool = False
    copies_frames: bool = False
    """Whether it has finished with a frame when `encode` returns. FFmpeg's own may keep it for a thread."""
    environment: dict[str, str] = field(default_factory=dict)
    """Variables that are set, unless they are already, when it is first opened. It has no other way to take them."""

    def formats(self) -> list[PixelFormat]:
        listed = [each.name for each in av.Codec(self.name, "w").video_formats or ()] or ["yuv420p"]
        known = map(formats.lookup, filter(formats.is_known, self.only_formats or listed))
        return list(dict.fromkeys(known))


def _tune_x265(stream: StreamShape) -> dict[str, str]:
    # Its banner names the thread count, which would make the segments' headers differ.
    parameters = {"log-level": "none", "info": "0", "pools": str(stream.threads)}
    if stream.width <= 48:  # Its vector code for the tree writes past the end of rows this short.
        parameters["cutree"] = "0"
    return parameters


def _tune_svt_av1(stream: StreamShape) -> dict[str, str]:
    return {"lp": str(min(stream.threads.bit_length(), 6))}


def _tune_prores(stream: StreamShape) -> dict[str, str]:
    """The source's profile, if it suits the pixel format."""
    is_444 = stream.format.subsampling == (1, 1)
    same = _PRORES_PROFILES.get(stream.source_tag)
    if same and same.startswith("4444") == is_444:
        return {"profile": same}
    return {"profile": "4444" if is_444 else "hq"}


def _tune_ffv1(stream: StreamShape) -> dict[str, str]:
    return {"level": "3"} if min(stream.width, stream.height) >= 16 and not stream.format.is_float else {}


def _nvenc(software: Encoder, default: int, most: int, *extra_formats: str) -> Encoder:
    """One session at a time, because consumer cards allow only a few."""
    return replace(
        _like(software, f"{software.codec}_nvenc"),
        quality=Quality("cq", default, most, least=1),
        copies_frames=True,
        speed=("preset", tuple(f"p{number}" for number in (1, 2, 3, 4, 5, 6, 7, 7, 7, 7))),
        options={"rc": "vbr", "forced-idr": "1"},
        needs="a GPU with an NVENC engine for this codec and format, and the A100, H100 and H200 have none",
        fixed_keyframes={"no-scenecut": "1"},
        only_formats=("yuv420p", "p010", *extra_formats),
    )


def _like(known: Encoder, name: str) -> Encoder:
    """Another encoder for the same codec, which shares only what the bitstream decides."""
    return Encoder(
        name,
        known.codec,
        in_order={"bf": "0"},
        can_join=False,
        has_bitrate=known.has_bitrate,
        frame_rates=known.frame_rates,
        most_ticks=known.most_ticks,
        states_color=known.states_color,
        matrix=known.matrix,
        range=known.range,
        usual_siting=known.usual_siting,
        states_pixel_shape=known.states_pixel_shape,
        sets_codec_tag=known.sets_codec_tag,
        is_for_delivery=known.is_for_delivery,
        keeps_captions=known.keeps_captions,
    )


def _mpeg(name: str, codec: str | None = None) -> Encoder:
    """One of FFmpeg's encoders from the time of MPEG-1 to MPEG-4."""
    return Encoder(name, codec or name, fixed_keyframes={"sc_threshold": "1000000000"}, can_join=False)


_MPEG_RATES = tuple(map(Fraction, ("24000/1001", "24", "25", "30000/1001", "30", "50", "60000/1001", "60")))
_X265_FORMATS = tuple(
    f"{base}{depth}" for base in ("yuv420p", "yuv422p", "yuv444p", "gbrp", "gray") for depth in ("", 10, 12)
)
_X264 = Encoder(
    "libx264",
    "h264",
    Quality("crf", 20, 51),
    ("preset", PRESETS),
    parameters="x264-params",
    chooses_thread_type=True,
    fixed_keyframes={"scenecut": "0"},
    in_order={"bframes": "0"},
    hdr10=("mastering-display", "cll"),
    sides=(1, 16384),
    bytes_per_pixel=220,
    states_color=True,
    range=None,
    sitings=_ANY_SITING,
    states_pixel_shape=True,
    field_flags="+ildct+ilme",
    field_rows=4,
    is_for_delivery=True,
    keeps_captions=True,
    copies_frames=True,
)
_X265 = Encoder(
    "libx265",
    "hevc",
    Quality("crf", 20, 51),
    ("preset", PRESETS),
    {"forced-idr": "1"},
    parameters="x265-params",
    tune=_tune_x265,
    has_own_threads=True,
    plays_deep=True,
    fixed_keyframes={"scenecut": "0", "open-gop": "0"},
    in_order={"bframes": "0"},
    hdr10=("master-display", "max-cll"),
    only_formats=_X265_FORMATS,
    sides=(16, 16384),
    bytes_per_pixel=330,
    states_color=True,
    range=None,
    sitings=_ANY_SITING,
    states_pixel_shape=True,
    is_for_delivery=True,
    keeps_captions=True,
    copies_frames=True,
)
_SVT_AV1 = Encoder(
    "libsvtav1",
    "av1",
    Quality("crf", 24, 63, least=1, is_whole=True),
    ("preset", (12, 11, 10, 9, 8, 7, 6, 4, 2, 0)),
    parameters="svtav1-params",
    tune=_tune_svt_av1,
    hdr10_in_floats=True,
    fixed_keyframes={"scd": "0"},
    hdr10=("mastering-display", "content-light"),
    sides=(4, 8704),
    takes_odd_sizes=True,
    bytes_per_pixel=500,
    fastest_stated_rate=240,
    states_color=True,
    range=None,
    sitings=("topleft",),
    is_for_delivery=True,
    copies_frames=True,
    environment={"SVT_LOG": "0"},  # It writes a banner straight to standard error.
)
_VP9 = Encoder(
    "libvpx-vp9",
    "vp9",
    Quality("crf", 26, 63, is_whole=True),
    ("cpu-used", (5, 5, 5, 4, 3, 2, 1, 1, 0, 0)),
    {"row-mt": "1"},
    fixed_keyframes={"keyint_min": "{g}"},
    only_formats=("yuv420p", "yuva420p", "yuv422p", "yuv440p", "yuv444p"),
    sides=(1, 16384),
    takes_odd_sizes=True,
    bytes_per_pixel=170,
    states_color=True,
    range=None,
    has_side_alpha=True,
    is_for_delivery=True,
    copies_frames=True,
)
_PRORES = Encoder(
    "prores_ks",
    "prores",
    options={"vendor": "apl0"},
    tune=_tune_prores,
    decodes_deeper=True,
    has_bitrate=False,
    states_color=True,
    field_flags="+ildct",
    sets_codec_tag=True,
)
_FFV1 = Encoder(
    "ffv1",
    "ffv1",
    options={"g": "1", "slicecrc": "1"},
    tune=_tune_ffv1,
    takes_odd_sizes=True,
    has_bitrate=False,
    range="container's",
    field_flags="",
)
# The first for each codec is the one that the codec's name stands for.
_ENCODERS = (
    *(_X264, _X265, _SVT_AV1, _VP9, _PRORES, _FFV1),
    replace(_X264, name="libx264rgb"),
    _nvenc(_X264, 22, 51, "yuv444p"),
    _nvenc(_X265, 24, 51, "yuv444p", "yuv444p16"),
    _nvenc(_SVT_AV1, 28, 63),
    replace(_mpeg("mpeg1video"), frame_rates=_MPEG_RATES, usual_siting="center"),
    replace(
        _mpeg("mpeg2video"),
        needs_low_delay=True,
        frame_rates=_MPEG_RATES,
        states_color=True,
        states_pixel_shape=True,
        field_flags="+ildct+ilme",
    ),
    replace(_mpeg("mpeg4"), most_ticks=65535, states_pixel_shape=True, field_flags="+ildct+ilme"),
    *map(_mpeg, ("msmpeg4v2", "wmv1", "wmv2", "h263", "h263p")),
    _mpeg("msmpeg4", "msmpeg4v3"),
    _mpeg("flv", "flv1"),
    Encoder("mjpeg", "mjpeg", can_join=False, matrix="bt601", range="full", usual_siting="center"),
    Encoder(
        "libvpx",
        "vp8",
        options={"auto-alt-ref": "0"},  # It cannot have both these hidden frames and transparency.
        fixed_keyframes={"keyint_min": "{g}"},
        can_join=False,
        matrix="bt601",
        has_side_alpha=True,
    ),
    Encoder("dnxhd", "dnxhd", can_join=False, matrix="bt709", field_flags="+ildct"),
    Encoder("utvideo", "utvideo", can_join=False, has_bitrate=False, sets_codec_tag=True),
    Encoder(
        "rawvideo",
        "rawvideo",
        only_formats=tuple(formats.FORMATS),
        takes_odd_sizes=True,
        can_join=False,  # Segments would gain nothing, and their results are too large to wait in memory.
        has_bitrate=False,
        range="container's",
        sets_codec_tag=True,
    ),
)
_BY_CODEC = {encoder.codec: encoder for encoder in reversed(_ENCODERS)}
_ALIASES = {"h265": _X265, "x265": _X265, "x264": _X264, "avc": _X264}
_BY_NAME = _BY_CODEC | _ALIASES | {encoder.name: encoder for encoder in _ENCODERS}


def find_encoder(name: str) -> Encoder:
    if known := _BY_NAME.get(name.lower()):
        return known
    try:
        codec = av.Codec(name.lower(), "w")
    except ValueError:
        codec = None
    # wrapped_avframe passes pointers between FFmpeg's own parts, and vnull writes nothing.
    if codec is None or codec.type != "video" or codec.name in ("wrapped_avframe", "vnull"):
        raise InvalidValueError(
            f"unknown codec {quote(name)}; use one of {', '.join(CODEC_FAMILIES)}, or an encoder such as h264_nvenc"
        )
    if relative := _BY_CODEC.get(codec.canonical_name):
        return _like(relative, codec.name)
    has_bitrate = codec.lossy and not codec.intra_only
    return Encoder(codec.name, codec.canonical_name, can_join=False, has_bitrate=has_bitrate)


def codec_of(encoder: str) -> str:
    """The codec that any of FFmpeg's encoders writes, such as "opus" for "libopus"."""
    return av.Codec(encoder, "w").canonical_name
