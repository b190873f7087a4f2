"""What each container can hold, where its muxer cannot be trusted to say."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
from av.container import OutputContainer

from cudascale.errors import InvalidValueError
from cudascale.video import logs


@dataclass(frozen=True)
class Container:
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
    alpha: tuple[str, ...] = ()
    """Video codecs whose transparency it keeps."""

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
        if self.is_quicktime:
            layout = "+faststart" if seekable else "+frag_keyframe+empty_moov+delay_moov+default_base_moof"
            # The boxes for stereo and 360-degree video count as unofficial.
            return {"movflags": layout + "+write_colr" + "+use_metadata_tags" * custom_tags, "strict": "unofficial"}
        return {"max_delay": "700000"} if self.muxer == "mpegts" else {}

    @contextmanager
    def scratch(self) -> Iterator[OutputContainer]:
        """A file in memory, to find out what the muxer makes of a stream."""
        trial = av.open(io.BytesIO(), "w", self.muxer)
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
_KNOWN = (
    Container("mp4", "MP4", _ANY_VIDEO[:4], ("alac", "flac", "aac"), "mov_text", never=_NOT_IN_QUICKTIME),
    Container(
        "mov",
        "MOV",
        ("h264", "hevc", "prores"),
        ("alac", "pcm_s24le", "aac"),
        "mov_text",
        never=(*_NOT_IN_QUICKTIME, "wmav1", "wmav2", "wmapro", "wavpack", "tta", "aac_latm"),
        alpha=("prores",),
    ),
    Container("matroska", "Matroska", _ANY_VIDEO, ("flac", "aac"), "ass", never=("aac_latm",), alpha=_ANY_VIDEO[3:]),
    Container("webm", "WebM", ("vp9", "av1"), ("libopus",), "webvtt", alpha=("vp9",)),
    Container("mpegts", "MPEG-TS", ("h264", "hevc"), ("aac",), only=_BROADCAST),
)
_ALIASES = {"mkv": "matroska", "mk3d": "matroska", "m4v": "mp4", "qt": "mov"} | dict.fromkeys(
    ("ts", "m2ts", "mts"), "mpegts"
)


@lru_cache(16)
def _find(word: str) -> Container | None:
    word = _ALIASES.get(word, word)
    if word.startswith("mxf"):  # Its muxer closes up uneven frame times and cuts all tracks to the shortest, silently.
        return None
    for container in _KNOWN:
        if container.muxer == word:
            return container
    for muxer in sorted(av.formats_available, key=lambda muxer: (muxer != word, muxer)):
        if (found := av.ContainerFormat(muxer).output) and (muxer == word or word in found.extensions):
            # Some write several files, or to somewhere else. Others are for sound, with a picture only as cover art.
            if not found.no_file and av.open(io.BytesIO(), "w", muxer).default_video_codec not in ("none", "png"):
                # Others would write FFV1 too, where no player finds it.
                archival = ("ffv1",) * (muxer in ("avi", "nut"))
                never = _MISTIMED_IN_AVI if muxer == "avi" else ()
                return Container(muxer, muxer, ("h264", *archival), never=never, alpha=archival)
            break
    return None


def choose_container(target: str, name: str | None) -> Container:
    """By `name` if there is one, or else by the target's extension. A pipe gets Matroska."""
    word = (name or Path(target).suffix or "matroska" * (target == "-")).lower().removeprefix(".")
    if container := _find(word):
        return container
    asked = (
        f"{word!r} is not a container that video can be written to" if word else "the output's name has no extension"
    )
    raise InvalidValueError(f"{asked}; end it in .mp4, .mov, .mkv, .webm or .ts, or give --container")
