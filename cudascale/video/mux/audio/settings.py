"""The settings that a track's header fixes for all its packets, and an encoder whose packets fit that header."""

from fractions import Fraction
from typing import Any

import av

from cudascale.video.formats.bitstream import AAC_RATES

_ADTS_BYTES = 7
_AAC_LAYOUTS = "mono", "stereo", "3.0", "4.0", "5.0", "5.1", "7.1"
# Low complexity, and the two kinds of HE-AAC, whose core is low complexity at the rate and channels stated.
_AAC_OBJECT_TYPES = 2, 5, 29
# For codecs whose packets describe themselves, masks of the first 12 bytes: the sync word, its value, and the rate.
_MPEG_AUDIO = 0xFFE0 << 80, 0xFFE0 << 80, 0x001E0C << 72
_DOLBY = 0xFFFF << 80, 0x0B77 << 80, 0xC0 << 56
_DTS = 0xFFFFFFFF << 64, 0x7FFE8001 << 64, 0x3C << 24
_RATE_MASKS = {"mp1": _MPEG_AUDIO, "mp2": _MPEG_AUDIO, "mp3": _MPEG_AUDIO, "ac3": _DOLBY, "eac3": _DOLBY, "dts": _DTS}
# Packets from these encoders depend on no earlier ones and on no header, so they can stand among copied packets.
_SPLICEABLE = {"mp2": "mp2", "mp3": "libmp3lame", "ac3": "ac3", "eac3": "eac3"}
BLOCK_CODECS = ("pcm_", "adpcm_ms", "adpcm_ima_wav", "adpcm_ima_qt", "nellymoser")
"""Beginnings of the names of codecs whose packets hold any number of blocks of one size, which state no sample rate."""


def is_adts(packet: av.Packet) -> bool:
    """Whether this packet of AAC has the header that it gets in a broadcast."""
    return int.from_bytes(memoryview(packet)[:2]) & 0xFFF6 == 0xFFF0


def with_adts_header(data: bytes, settings: bytes) -> bytes:
    """A frame of AAC as it is broadcast. `settings` are the start of its AudioSpecificConfig."""
    config = int.from_bytes(settings)
    object_type, rate, channels = config >> 11, config >> 7 & 15, config >> 3 & 15
    fixed = 0xFFF1 << 12 | (object_type - 1) << 10 | rate << 6 | channels << 2
    variable = (len(data) + _ADTS_BYTES) << 13 | 0x7FF << 2  # The frame's length, and "the bitrate varies".
    return (fixed << 28 | variable).to_bytes(_ADTS_BYTES) + data


def packet_settings(codec: str, packet: av.Packet) -> bytes | None:
    """What a packet says of itself that must agree with the track's header. Only equality has a meaning."""
    if codec == "aac" and is_adts(packet):
        head = int.from_bytes(memoryview(packet)[:4])
        object_type, rate, channels = (head >> 14 & 3) + 1, head >> 10 & 15, head >> 6 & 7
        return (object_type << 11 | rate << 7 | channels << 3).to_bytes(2)  # As an AudioSpecificConfig begins.
    if codec in _RATE_MASKS:
        sync_mask, sync, rate_mask = _RATE_MASKS[codec]
        head = int.from_bytes(memoryview(packet)[:12])
        return (head & rate_mask).to_bytes(12) if head & sync_mask == sync else None
    return None


def header_settings(codec: str, extradata: bytes) -> bytes:
    """Encoders of AAC end the same settings in different ways."""
    return extradata[:2] if codec == "aac" else extradata


def matching_encoder(header: Any, rate: int, layout: av.AudioLayout, settings: bytes) -> Any | None:
    """An open encoder whose packets can stand among those of this track, if there is one."""
    codec, options = header.codec.canonical_name, {}
    if codec == "aac":
        config = int.from_bytes(settings)
        object_type, rate_code, channels = config >> 11, config >> 7 & 15, config >> 3 & 15
        if object_type not in _AAC_OBJECT_TYPES or rate_code >= len(AAC_RATES) or not 0 < channels <= 7:
            return None
        rate, layout = AAC_RATES[rate_code], av.AudioLayout(_AAC_LAYOUTS[channels - 1])
    elif codec == "mp3":
        options = {"reservoir": "0"}
    elif codec in ("adpcm_ms", "adpcm_ima_wav"):
        options = {"block_size": str(header.block_align)}
    elif codec not in _SPLICEABLE and not codec.startswith(BLOCK_CODECS):
        return None
    try:
        encoder: Any = av.CodecContext.create(_SPLICEABLE.get(codec, codec), "w")
        encoder.sample_rate, encoder.layout, encoder.time_base = rate, layout, Fraction(1, rate)
        encoder.format = encoder.codec.audio_formats[0]
        encoder.bit_rate = 96_000 * layout.nb_channels if codec == "aac" else header.bit_rate or 0
        encoder.options = options
        encoder.open()
    except (av.FFmpegError, ValueError):
        return None
    return encoder
