"""What each container can hold, where its muxer cannot be trusted to say."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer

from cudascale import formats
from cudascale.errors import InvalidValueError
from cudascale.video import logs


@dataclass(frozen=True)
class Container:
    """A kind of file that video can be written to."""

    muxer: str
    label: str
    video: tuple[str, ...]
    """Codecs that players expect in it, the most widely playable first."""
    audio: tuple[str, ...] = ("aac", "libmp3lame", "mp2", "pcm_s16le")
    """Encoders for sound that cannot be copied. A lossless one is for lossless sound only."""
    text: str | None = None
    """The encoder for text subtitles that cannot be copied."""
    only: tuple[str, ...] | None = None
    """The sound and subtitle codecs that can be copied, for a muxer that takes anything."""
    never: tuple[str, ...] = ()
    """Codecs that the muxer takes, but players do not, or only in a file that had them already."""
    other_video: tuple[str, ...] | None = None
    """The only further codecs that it holds. None allows any that can be read back."""
    pixel_formats: tuple[str, ...] | None = None
    """Those that it holds, if it is a file of raw pictures."""
    muxer_options: dict[str, str] = field(default_factory=dict)
    codec_tags: dict[str, str] = field(default_factory=dict)
    """For codecs that players want under another tag than the muxer's usual one."""
    tick: Fraction | None = None
    """The step of its clock in seconds, where that is fixed."""
    longest_hold: int | None = None
    """If it counts frames and stores no times: for how many ticks one frame can stay on screen."""
    can_reorder: bool = True
    """Whether it tells when a frame is shown from when it is decoded. If not, B-frames would make the picture late."""
    is_bare: bool = False
    """Whether it is one video stream and nothing else."""
    states_rate: bool = True
    states_color: bool = False
    """Whether it records the matrix, transfer curve and primaries."""
    states_field_order: bool = False
    states_pixel_shape: bool = False

    @property
    def is_raw(self) -> bool:
        return self.pixel_formats is not None

    @property
    def is_quicktime(self) -> bool:
        return self.muxer in ("mp4", "mov")

    @property
    def is_matroska(self) -> bool:
        return self.muxer in ("matroska", "webm")

    @property
    def has_global_header(self) -> bool:
        return bool(av.ContainerFormat(self.muxer, "w").flags & av.format.Flags.global_header.value)

    def is_like(self, demuxer: str) -> bool:
        return self.muxer in demuxer.split(",")

    def options(self, seekable: bool = True, custom_tags: bool = False) -> dict[str, str]:
        if not self.is_quicktime:
            return dict(self.muxer_options)
        flags = "+faststart" if seekable else "+frag_keyframe+empty_moov+delay_moov+default_base_moof"
        if custom_tags:
            flags += "+use_metadata_tags"
        return self.muxer_options | {"movflags": self.muxer_options["movflags"] + flags}

    @contextmanager
    def scratch(self) -> Iterator[OutputContainer]:
        """A file in memory, to find out what the muxer makes of a stream."""
        trial = av.open(io.BytesIO(), "w", self.muxer, None, self.muxer_options)
        try:
            yield trial
        finally:
            with suppress(av.FFmpegError):  # A file with no packets need not end well.
                trial.close()

    def refusal(self, add: Callable[[OutputContainer], object], sample: bytes = b"") -> str | None:
        """Why the muxer will not take the stream that `add` adds; None if it will.

        MP4 describes a track only at the end, and only if it has a packet, so a `sample` of one finds out more.
        """
        with self.scratch() as trial:
            try:
                add(trial)
                if self.is_bare and [stream.type for stream in trial.streams] != ["video"]:
                    return "it holds one video stream and nothing else"
                trial.start_encoding()
                if sample:
                    packet = av.Packet(sample)
                    packet.stream, packet.pts, packet.dts = trial.streams[0], 0, 0
                    trial.mux_one(packet)
                    trial.close()
            except (av.FFmpegError, ValueError) as error:
                return logs.reason(error)
        return None


_ANY_VIDEO = ("h264", "hevc", "av1", "vp9", "prores", "ffv1")
_NOT_IN_QUICKTIME = ("vorbis", "dvd_subtitle", "ttml")
_MISTIMED_IN_AVI = ("vorbis", "flac", "eac3", "dts")
_BROADCAST = (
    *("aac", "aac_latm", "ac3", "eac3", "ac4", "dts", "truehd", "mp2", "mp3", "opus", "s302m"),
    *("dvb_subtitle", "dvb_teletext", "arib_caption"),
)
# The muxer gives AAC and MPEG audio no stream type in these files, so players would not find them.
_BLU_RAY = (
    *("ac3", "eac3", "dts", "truehd", "pcm_bluray", "opus", "s302m"),
    *("hdmv_pgs_subtitle", "dvb_subtitle", "dvb_teletext", "arib_caption"),
)
_Y4M_FORMATS = (
    *(f"{base}{depth}" for base in ("yuv420p", "yuv422p", "yuv444p", "gray") for depth in ("", 10, 12, 16)),
    *("yuv411p", "yuva444p"),
)
_MILLISECOND = Fraction(1, 1000)

_MP4 = Container(
    "mp4",
    "MP4",
    _ANY_VIDEO[:4],
    ("alac", "flac", "aac"),
    "mov_text",
    never=_NOT_IN_QUICKTIME,
    # The boxes for stereo and 360-degree video count as unofficial.
    muxer_options={"movflags": "+write_colr", "strict": "unofficial"},
    codec_tags={"hevc": "hvc1"},
    states_color=True,
    states_pixel_shape=True,
)
_MOV = replace(
    _MP4,
    muxer="mov",
    label="MOV",
    video=("h264", "hevc", "prores"),
    audio=("alac", "pcm_s24le", "aac"),
    never=(*_NOT_IN_QUICKTIME, "wmav1", "wmav2", "wmapro", "wavpack", "tta", "aac_latm"),
    states_field_order=True,
)
_MATROSKA = Container(
    "matroska",
    "Matroska",
    _ANY_VIDEO,
    ("flac", "aac"),
    "ass",
    never=("aac_latm",),
    tick=_MILLISECOND,
    states_color=True,
    states_field_order=True,
)
_WEBM = Container("webm", "WebM", ("vp9", "av1"), ("libopus",), "webvtt", tick=_MILLISECOND, states_color=True)
_MPEG_TS = Container(
    "mpegts",
    "MPEG-TS",
    ("h264", "hevc"),
    ("aac",),
    only=_BROADCAST,
    other_video=("mpeg2video", "mpeg4"),
    muxer_options={"max_delay": "700000"},
)
_M2TS = replace(
    _MPEG_TS,
    label="M2TS",
    audio=("ac3",),
    only=_BLU_RAY,
    other_video=("mpeg2video",),
    muxer_options=_MPEG_TS.muxer_options | {"mpegts_m2ts_mode": "1"},
)
# The muxer fills a gap with empty chunks, up to this many.
_AVI = Container("avi", "AVI", ("h264", "ffv1"), never=_MISTIMED_IN_AVI, longest_hold=60000, can_reorder=False)


def _program_stream(muxer: str) -> Container:
    """It stamps only the first frame in each pack, and players count on from there."""
    return Container(muxer, "MPEG-PS", ("h264",), other_video=("mpeg1video", "mpeg2video"), longest_hold=1)


def _bare(muxer: str, label: str, codec: str) -> Container:
    return Container(muxer, label, (codec,), (), other_video=(), longest_hold=1, is_bare=True)


def _raw(label: str, *families: str) -> Container:
    names = tuple(name for name, each in formats.FORMATS.items() if each.family in families)
    return replace(_bare("rawvideo", label, "rawvideo"), pixel_formats=names, states_rate=False)


# By extension and by FFmpeg's name. MXF is missing because its muxer closes up uneven frame times and cuts all tracks
# to the shortest.
_TABLE = {
    "mp4 m4v": _MP4,
    "mov qt": _MOV,
    "matroska mkv mk3d": _MATROSKA,
    "webm": _WEBM,
    "mpegts ts m2t": _MPEG_TS,
    "m2ts mts": _M2TS,
    "avi": _AVI,
    "asf wmv wma": Container("asf", "ASF", ("h264",), tick=_MILLISECOND, can_reorder=False),
    "flv": Container("flv", "FLV", ("h264",), tick=_MILLISECOND),
    "nut": Container("nut", "NUT", ("h264", "ffv1")),
    "3gp": Container("3gp", "3GP", ("h264",)),
    "3g2": Container("3g2", "3G2", ("h264",)),
    "f4v": Container("f4v", "F4V", ("h264",)),
    "ipod m4a m4b": Container("ipod", "iPod MP4", ("h264",)),
    "ismv isma": Container("ismv", "Smooth Streaming MP4", ("h264",), longest_hold=1, can_reorder=False),
    # We make no palettes, so it is refused unless the video is gray and its own encoder is asked for.
    "gif": Container("gif", "gif", ("h264",), tick=Fraction(1, 100)),
    "wtv": Container("wtv", "WTV", ("h264",), can_reorder=False),
    "mpeg mpg": _program_stream("mpeg"),
    "vob": _program_stream("vob"),
    "dvd": _program_stream("dvd"),
    "svcd": _program_stream("svcd"),
    "vcd": _program_stream("vcd"),
    "ogv": Container("ogv", "Ogg", ("vp8",), ("libopus",), other_video=(), longest_hold=1),
    "ivf": replace(_bare("ivf", "IVF", "vp9"), video=("vp9", "av1"), other_video=("vp8",)),
    "h264 264": _bare("h264", "raw H.264", "h264"),
    "hevc h265 265": _bare("hevc", "raw HEVC", "hevc"),
    "obu": replace(_bare("obu", "raw AV1", "av1"), states_rate=False),
    "mpeg1video m1v": _bare("mpeg1video", "raw MPEG-1", "mpeg1video"),
    "mpeg2video m2v": _bare("mpeg2video", "raw MPEG-2", "mpeg2video"),
    "mjpeg mjpg": replace(_bare("mjpeg", "raw MJPEG", "mjpeg"), states_rate=False),
    "yuv4mpegpipe y4m": replace(
        _bare("yuv4mpegpipe", "Y4M", "rawvideo"),
        pixel_formats=_Y4M_FORMATS,
        muxer_options={"strict": "unofficial"},  # Above 8 bits.
        states_field_order=True,
        states_pixel_shape=True,
    ),
    "yuv": _raw("raw YUV", "yuv", "gray"),
    "rgb": _raw("raw RGB", "rgb"),
    "rawvideo": _raw("raw video", "yuv", "gray", "rgb"),
}
CONTAINERS = {word: container for words, container in _TABLE.items() for word in words.split()}


def choose_container(target: str, name: str | None) -> Container:
    """By `name` if there is one, or else by the target's extension. A pipe gets Matroska."""
    word = (name or ("matroska" if target == "-" else Path(target).suffix)).lower().removeprefix(".")
    if container := CONTAINERS.get(word):
        return container
    asked = (
        f"{word!r} is not a container that video can be written to" if word else "the output's name has no extension"
    )
    raise InvalidValueError(f"{asked}; end it in .mp4, .mov, .mkv, .webm or .ts, or give --container")
