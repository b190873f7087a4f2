"""Tells a broadcast's audio codecs apart, because a PID can change codec while its stream keeps the old name."""

import errno

import av
from av.stream import Stream

# For each codec, a mask of a packet's first four bytes and the value under it.
_SYNC_WORDS = {
    "aac": (0xFFF60000, 0xFFF00000),
    "mp3": (0xFFE60000, 0xFFE20000),
    "mp2": (0xFFE60000, 0xFFE40000),
    "mp1": (0xFFE60000, 0xFFE60000),
    "ac3": (0xFFFF0000, 0x0B770000),
    "aac_latm": (0xFFE00000, 0x56E00000),
    "dts": (0xFFFFFFFF, 0x7FFE8001),
}
_LAST_AC3_VERSION = 10
# The packets of other codecs that belong in a track all the same. A broadcast declares all MPEG audio layers alike.
_KIN = {"eac3": ("ac3",), "mp1": ("mp2", "mp3"), "mp2": ("mp1", "mp3"), "mp3": ("mp1", "mp2")}


def codec_of_packet(packet: av.Packet) -> str | None:
    """The codec whose sync word it begins with."""
    head = bytes(memoryview(packet)[:6]).ljust(6, b"\0")
    word = int.from_bytes(head[:4])
    codec = next((name for name, (mask, sync) in _SYNC_WORDS.items() if word & mask == sync), None)
    return "eac3" if codec == "ac3" and head[5] >> 3 > _LAST_AC3_VERSION else codec


class CodecWatch:
    """A check of each packet of one audio track against the codec that the track was declared with."""

    def __init__(self, stream: Stream) -> None:
        assert stream.cctx is not None
        declared = stream.cctx.codec.canonical_name
        self._own = declared, *_KIN.get(declared, ())
        is_broadcast = stream.container.format.name == "mpegts"
        self._has_sync_word = declared in _SYNC_WORDS or declared in _KIN
        self._is_watched = is_broadcast and (self._has_sync_word or declared == "opus")
        self._has_seen_sync = False

    def other_codec(self, packet: av.Packet) -> str | None:
        """None if the packet is in the track's codec. Raises if it is in another, and of no use."""
        if not self._is_watched:
            return None
        codec = codec_of_packet(packet)
        if not self._has_sync_word:  # No valid packet of Opus begins with a sync word, apart from LATM's.
            return None if codec == "aac_latm" else codec
        if codec is None and self._has_seen_sync:  # A capture may begin with part of a packet.
            raise unusable_packet()
        self._has_seen_sync |= codec is not None
        if codec is None or codec in self._own:
            return None
        if not packet.duration:  # The demuxer could not parse it, so its time is a guess.
            raise unusable_packet()
        return codec


def unusable_packet() -> av.FFmpegError:
    """The error for which an output counts a packet as damage."""
    return av.InvalidDataError(errno.EINVAL, "the packet is not in its track's codec")
