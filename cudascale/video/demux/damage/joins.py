"""Compares the headers of joined recordings. Most demuxers read them all by the first one's header."""

from collections.abc import Callable
from contextlib import suppress

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from cudascale.core.geometry import MAX_PIXELS
from cudascale.video.io.input_bytes import InputBytes, Tail

type Track = dict[str, object]
"""What a header says of one track, by the words that a report uses."""

# The part of an audio codec's private data that decoding depends on, where the rest holds tags, lengths or bitrates.
_DECODER_SETUP: dict[str, Callable[[bytes], bytes]] = {
    "aac": lambda data: data[:2],  # object type, sample rate and channel configuration
    "alac": lambda data: data[12:22],  # frame length, depth and the entropy coder's parameters
    "flac": lambda data: b"",  # Each frame describes itself.
    "opus": lambda data: data[16:],  # gain and channel mapping
    "vorbis": lambda data: data.rpartition(b"\x05vorbis")[2],  # the codebooks
}


class JoinedHeaders:
    """A check of each later header in an input against the first, which `container` was opened by."""

    def __init__(self, container: InputContainer, data: InputBytes) -> None:
        self._data = data
        self._format = container.format.name.partition(",")[0]
        self._first = _tracks(container)
        self.conflict: str | None = None
        """The first difference that matters, as a finding."""

    def compare(self, position: int) -> None:
        """A header that cannot be opened is left to the other checks."""
        if self.conflict:
            return
        limits = {"max_pixels": str(MAX_PIXELS)}
        with (
            suppress(av.FFmpegError),
            av.open(Tail(self._data, position), "r", self._format, limits, {"protocol_whitelist": "none"}) as later,
        ):
            if difference := _difference(self._first, _tracks(later)):
                self.conflict = (
                    f"a recording with {difference} is joined on at byte {position:,}, and comes out wrong; "
                    "split the file there"
                )


def _tracks(container: InputContainer) -> list[Track]:
    streams = *container.streams.video, *container.streams.audio, *container.streams.subtitles
    return [_describe(stream) for stream in streams if not stream.disposition & Disposition.attached_pic]


def _describe(stream: Stream) -> Track:
    track: Track = {"set of tracks": (stream.type, stream.id), f"{stream.type} codec": stream.name}
    if isinstance(header := stream.cctx, av.AudioCodecContext):
        track["sample rate"] = header.sample_rate
        track["number of channels"] = header.layout.nb_channels
        track["audio codec setup"] = _DECODER_SETUP.get(header.codec.canonical_name, bytes)(header.extradata or b"")
    track[f"{stream.type} timescale"] = stream.time_base
    return track


def _difference(first: list[Track], later: list[Track]) -> str | None:
    if len(first) != len(later):
        return "another set of tracks"
    for ours, theirs in zip(first, later):
        for name, value in ours.items():
            if theirs.get(name) != value:
                return f"another {name}"
    return None
