"""What each container can hold, where its muxer cannot be trusted to say."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

from cudascale.core import formats
from cudascale.core.errors import InvalidValueError, quote
from cudascale.video.formats.quicktime_tags import MOV_LANGUAGES, MOV_TAGS, MP4_TAGS


@dataclass(frozen=True)
class AudioStorage:
    """How a container stores audio, which decides what a copy needs in order to play right."""

    untimed: tuple[str, ...] = ()
    """Beginnings of the names of codecs that it stores end to end, without timestamps, so that a gap would close up."""
    starts_at_zero: bool = False
    """It cannot say that the audio starts before or after the file does."""
    hides_lead_in: bool = False
    """It can hold packets before time zero, which prime the decoder and are not heard."""
    has_edit_list: bool = False
    """It can hide any length of audio at the start, and not only the lead-in that the codec's header states."""
    ends_by_duration: bool = False
    """Lossless audio ends where its last packet's duration says, whatever samples that packet is marked to skip."""
    has_track_header: bool = True
    """One header states the sample rate for the whole track. In a broadcast, each packet states its own."""
    needs_named_channels: bool = False
    """It refuses PCM whose channels are only counted, as they are in AVI and Matroska."""
    holds_avi_codecs: bool = False
    """It wraps any audio that AVI holds, such as WMA and ADPCM, though PyAV's templates refuse those."""

    def keeps_gaps(self, codec: str) -> bool:
        return not codec.startswith(self.untimed)


@dataclass(frozen=True)
class Container:
    """A kind of file that video can be written to."""

    muxer: str
    label: str
    video: tuple[str, ...]
    """Codecs that players expect in it, the most widely playable first."""
    audio: tuple[str, ...] = ("aac", "libmp3lame", "mp2", "pcm_s16le")
    """Encoders for audio that cannot be copied. A lossless one is for lossless audio only."""
    subtitles: str | None = None
    """The encoder for text subtitles that cannot be copied."""
    only: tuple[str, ...] | None = None
    """The audio and subtitle codecs that can be copied, for a muxer that takes anything."""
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
    states_range: bool = False
    states_siting: bool = False
    holds_side_data: bool = False
    """Whether it records a stream's HDR10 metadata and display matrix."""
    holds_side_alpha: bool = False
    """Whether it keeps the transparency that travels beside the packets of VP8 and VP9."""
    has_stereo_tag: bool = False
    """Whether the tag `stereo_mode` sets a stream's stereo layout."""

    audio_storage: AudioStorage = AudioStorage()
    allows_equal_dts: bool = False
    """Whether two packets of a track that is not video may have the same decoding time."""
    overlaps_subtitles: bool = True
    """Whether a subtitle may start before the last one has ended."""
    holds_forced_flag: bool = True
    holds_attachments: bool = False
    """Whether it holds attached files, and so fonts and cover art of any kind."""
    cover_codecs: tuple[str, ...] = ()
    """Those in which it holds cover art as a stream."""

    holds_chapters: bool = False
    holds_timecode: bool = False
    holds_xmp: bool = False
    standard_tags: tuple[str, ...] = MP4_TAGS
    """Those that the muxer knows by their names in lower case."""
    sure_tags: tuple[str, ...] | None = ()
    """The only ones that it is known to keep. None if it keeps any."""
    language_codes: dict[str, str] = field(default_factory=dict)
    """For languages that it knows only by their other code."""

    file_flags: str = ""
    """More `movflags` for a file that the muxer can go back in."""
    pipe_flags: str = ""
    """More `movflags` for a pipe."""
    relay_options: dict[str, str] = field(default_factory=dict)
    """More options for a pipe that is fed from a pipe, so that the muxer passes each frame on."""
    custom_tags_flag: str | None = None
    """The one of `movflags` without which it drops tags that are not standard. It costs the cover art."""
    alternative: str | None = ".mkv"
    """The kind of file to suggest for a video codec that it cannot hold."""
    extension: str | None = None
    """For a file that is asked for by its muxer's name, if that name will not do."""

    @property
    def is_raw(self) -> bool:
        return self.pixel_formats is not None

    @property
    def has_global_header(self) -> bool:
        import av  # Options are checked against this table before CUDA starts, and PyAV loads while it does.

        return bool(av.ContainerFormat(self.muxer, "w").flags & av.format.Flags.global_header.value)

    def is_read_by(self, demuxer: str) -> bool:
        return self.muxer in demuxer.split(",")

    def lists_video(self, codec: str) -> bool:
        return codec in self.video + (self.other_video or ())

    def options(self, is_pipe: bool, has_custom_tags: bool) -> dict[str, str]:
        """For the muxer of a real output."""
        flags = self.pipe_flags if is_pipe else self.file_flags
        if has_custom_tags and self.custom_tags_flag:
            flags += self.custom_tags_flag
        if not flags:
            return dict(self.muxer_options)
        return self.muxer_options | {"movflags": self.muxer_options["movflags"] + flags}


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
_QUICKTIME_AUDIO = AudioStorage(
    untimed=("pcm_", "adpcm_"), hides_lead_in=True, has_edit_list=True, ends_by_duration=True
)
_UNTIMED_AUDIO = AudioStorage(untimed=("",), starts_at_zero=True)  # Every codec's name begins with "".
_BROADCAST_AUDIO = AudioStorage(has_track_header=False)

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
    holds_side_data=True,
    audio_storage=replace(_QUICKTIME_AUDIO, needs_named_channels=True),
    overlaps_subtitles=False,
    cover_codecs=("mjpeg", "png", "bmp"),
    holds_chapters=True,
    holds_timecode=True,
    holds_xmp=True,
    sure_tags=None,
    file_flags="+faststart",
    pipe_flags="+frag_keyframe+empty_moov+delay_moov+default_base_moof",
    relay_options={"frag_duration": "1"},
    custom_tags_flag="+use_metadata_tags",
)
_MOV = replace(
    _MP4,
    muxer="mov",
    label="MOV",
    video=("h264", "hevc", "prores"),
    audio=("alac", "pcm_s24le", "aac"),
    never=(*_NOT_IN_QUICKTIME, "wmav1", "wmav2", "wmapro", "wavpack", "tta", "aac_latm"),
    states_field_order=True,
    audio_storage=_QUICKTIME_AUDIO,
    holds_forced_flag=False,
    cover_codecs=(),
    holds_xmp=False,
    standard_tags=MOV_TAGS,
    language_codes=MOV_LANGUAGES,
)
_MATROSKA = Container(
    "matroska",
    "Matroska",
    _ANY_VIDEO,
    ("flac", "aac"),
    "ass",
    never=("aac_latm",),
    relay_options={"cluster_size_limit": "0"},
    tick=_MILLISECOND,
    states_color=True,
    states_field_order=True,
    states_range=True,
    states_siting=True,
    holds_side_data=True,
    holds_side_alpha=True,
    has_stereo_tag=True,
    audio_storage=AudioStorage(hides_lead_in=True, holds_avi_codecs=True),
    allows_equal_dts=True,
    holds_attachments=True,
    holds_chapters=True,
    holds_timecode=True,
    sure_tags=None,
    alternative=None,
    extension="mkv",
)
_WEBM = replace(
    _MATROSKA,
    muxer="webm",
    label="WebM",
    video=("vp9", "av1"),
    audio=("libopus",),
    subtitles="webvtt",
    never=(),
    states_field_order=False,
    audio_storage=AudioStorage(hides_lead_in=True),
    holds_attachments=False,
    extension=None,
)
_MPEG_TS = Container(
    "mpegts",
    "MPEG-TS",
    ("h264", "hevc"),
    ("aac",),
    only=_BROADCAST,
    other_video=("mpeg2video", "mpeg4"),
    muxer_options={"max_delay": "700000"},
    audio_storage=_BROADCAST_AUDIO,
    sure_tags=("service_name", "service_provider"),
    extension="ts",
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
_AVI = Container(
    "avi",
    "AVI",
    ("h264", "ffv1"),
    never=_MISTIMED_IN_AVI,
    longest_hold=60000,
    can_reorder=False,
    audio_storage=_UNTIMED_AUDIO,
)


def _program_stream(muxer: str) -> Container:
    """It stamps only the first frame in each pack, and players count on from there."""
    return Container(
        muxer,
        "MPEG-PS",
        ("h264",),
        other_video=("mpeg1video", "mpeg2video"),
        longest_hold=1,
        audio_storage=_BROADCAST_AUDIO,
    )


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
    "3gp": Container("3gp", "3GP", ("h264",), audio_storage=_QUICKTIME_AUDIO),
    "3g2": Container("3g2", "3G2", ("h264",), audio_storage=_QUICKTIME_AUDIO),
    "f4v": Container("f4v", "F4V", ("h264",), audio_storage=_QUICKTIME_AUDIO),
    "ipod m4a m4b": Container("ipod", "iPod MP4", ("h264",), audio_storage=_QUICKTIME_AUDIO),
    "ismv isma": Container(
        "ismv", "Smooth Streaming MP4", ("h264",), longest_hold=1, can_reorder=False, audio_storage=_UNTIMED_AUDIO
    ),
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
# What marks a file in a folder as video. More kinds can be read than written.
INPUT_EXTENSIONS = frozenset(
    """.264 .265 .3g2 .3gp .3gpp .asf .avi .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m1v .m2t .m2ts .m2v .m4v .mkv
    .mod .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogm .ogv .qt .rm .rmvb .tod .ts .vob .webm .wmv .wtv .y4m""".split()
)


def extension_for(name: str) -> str:
    """The extension, with its dot, of a file in the container that `find_container` knows by `name`."""
    container = find_container(name)
    word = name.lower().removeprefix(".")
    return f".{container.extension}" if word == container.muxer and container.extension else f".{word}"


def find_container(name: str) -> Container:
    """By an extension, with or without its dot, or by FFmpeg's name for the muxer."""
    word = name.lower().removeprefix(".")
    if container := CONTAINERS.get(word):
        return container
    asked = (
        f"{quote(word)} is not a container that video can be written to"
        if word
        else "the output's name has no extension"
    )
    raise InvalidValueError(f"{asked}; end it in .mp4, .mov, .mkv, .webm or .ts, or give --container")
