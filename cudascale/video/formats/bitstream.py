"""The little that we read from and write into compressed streams: entry points, captions and durations."""

import re
from collections.abc import Iterator
from fractions import Fraction

import av

from cudascale.video.formats.packets import has_guessed_time
from cudascale.video.model.info import VideoInfo

_START_CODE = re.compile(b"\0\0\1")
_START_CODE_LOOKALIKE = re.compile(b"\0\0(?=[\0-\3])")
_MPEG2_PICTURE = re.compile(b"\0\0\1\0(..)", re.DOTALL)
_MPEG4_LAYER = re.compile(b"\0\0\1[\x20-\x2f]")
_HEVC_WITHOUT_LEADING = 18, 20  # BLA_N_LP and IDR_N_LP
# In these a keyframe needs nothing that came before it, but for the stream's header.
_SELF_CONTAINED = (
    *("prores", "dnxhd", "dvvideo", "v210", "ffv1", "mjpeg", "huffyuv", "ffvhuff", "utvideo", "jpeg2000"),
    *("vp8", "theora", "flv1", "h263", "wmv1", "wmv2", "msmpeg4v2", "msmpeg4v3"),
)
_MOST_PARAMETER_SETS = 64
_H264_IDR, _H264_SEI, _H264_SEQUENCE, _HEVC_SEI = 5, 6, 7, 39
_RECOVERY_POINT, _REGISTERED_DATA = 6, 4
_MOST_CAPTION_BYTES = 31 * 3
AAC_RATES = 96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350


class EntryPoints:
    """Finds the packets from which a new decoder gives the same frames as one that started at the beginning.

    A container's keyframe flag is not enough: intra refresh sets it on pictures that are still incomplete, an MP4
    without a sync table sets it on everything, and parameter sets may have been sent only once.
    """

    def __init__(self, video: VideoInfo, extradata: bytes | None = None) -> None:
        """`extradata` takes the place of the stream's own, for packets that begin after it has changed."""
        self.extradata = extradata or video.header.extradata
        """The codec's header, which a packet may replace."""
        self.possible = video.codec in ("h264", "hevc", "vp9", "av1", "mpeg2video", "mpeg4", *_SELF_CONTAINED)
        """False once no later packet can be one."""
        self.sequence = b""
        """H.264's latest sequence parameters."""
        self.has_guessed_times = False
        self._codec = video.codec
        self._later_parameters: set[bytes] = set()
        self._is_closed = True
        """Whether the latest entry point is known to have no pictures that are shown before it."""
        self._may_reorder = video.header.reorder_depth > 0
        self._has_reordered_times = False
        self._previous_time: int | None = None

    @property
    def has_true_times(self) -> bool:
        """Whether each packet has its own frame's time, rather than a guess or its place in the decoding order."""
        return not self._may_reorder or (self._has_reordered_times and not self.has_guessed_times)

    def see_time(self, packet: av.Packet) -> None:
        if packet.pts is not None and self._previous_time is not None and packet.pts < self._previous_time:
            self._has_reordered_times = True
        self._previous_time = packet.pts
        self.has_guessed_times |= has_guessed_time(packet)

    def is_entry(self, packet: av.Packet) -> bool:
        """Must see every packet, in order and at its settled time."""
        self.see_time(packet)
        return self.judge(packet)

    def judge(self, packet: av.Packet) -> bool:
        """`is_entry` for a packet whose time has been seen already."""
        if packet.has_sidedata("new_extradata"):
            self.extradata = bytes(packet.get_sidedata("new_extradata"))
            self._later_parameters.clear()
        # Only true times tell which pictures an open GOP shows before its keyframe.
        return self.possible and self._is_entry(packet) and (self._is_closed or self.has_true_times)

    def _is_entry(self, packet: av.Packet) -> bool:
        is_key = packet.is_keyframe and not packet.is_corrupt and not packet.is_discard
        data = memoryview(packet)
        if self._codec in ("h264", "hevc"):
            return self._is_nal_entry(data) and is_key
        if not is_key or self._codec in _SELF_CONTAINED:
            return is_key
        if self._codec == "mpeg4":
            # The decoder works around the faults of some encoders, which name themselves beside the stream's header.
            self._is_closed = False
            return bool(self.extradata) or _MPEG4_LAYER.search(data[:256]) is not None
        if self._codec == "mpeg2video":
            # A picture header starts with ten bits that give its place in the GOP's display order.
            header = _MPEG2_PICTURE.search(data)
            self._is_closed = header is not None and int.from_bytes(header[1]) >> 6 == 0
            return b"\0\0\1\xb3" in bytes(data[:64])
        if self._codec == "vp9":  # Profile 3 has one more bit before "show existing" and "not a key".
            return not data[0] & (0b0110 if data[0] & 0x30 == 0x30 else 0b1100)
        return _is_av1_entry(data)

    def _is_nal_entry(self, data: memoryview) -> bool:
        parameters, is_entry = set(), False
        for _, kind, unit in leading_units(data, self._codec, length_size(self._codec, self.extradata)):
            if kind in ((7, 8) if self._codec == "h264" else (32, 33, 34)):
                parameters.add(content := bytes(unit).rstrip(b"\0"))
                self.sequence = content if kind == _H264_SEQUENCE else self.sequence
            elif self._codec == "hevc":
                is_entry = 16 <= kind <= 21
                self._is_closed = kind in _HEVC_WITHOUT_LEADING
            else:
                self._is_closed = kind == _H264_IDR
                is_entry |= kind == _H264_IDR or (kind == _H264_SEI and _recovers_at_once(bytes(unit)))
        self._later_parameters.update(unit for unit in parameters if unit not in (self.extradata or b""))
        self.possible = len(self._later_parameters) <= _MOST_PARAMETER_SETS
        return is_entry and self._later_parameters <= parameters


def length_size(codec: str, extradata: bytes | None) -> int:
    """How many bytes give each NAL unit's length, as an MP4-style header says; 0 for start codes."""
    position = 4 if codec == "h264" else 21
    if extradata and len(extradata) > position and extradata[0] == 1:
        return (extradata[position] & 3) + 1
    return 0


def leading_units(data: memoryview, codec: str, prefix_bytes: int) -> Iterator[tuple[int, int, memoryview]]:
    """The position, type and bytes of each NAL unit, up to and including the first slice."""
    end = 0
    while True:
        if prefix_bytes:
            start = end + prefix_bytes
            end = start + int.from_bytes(data[end:start])
        else:
            start = code.end() if (code := _START_CODE.search(data, end)) else len(data)
        if start >= len(data):
            return
        kind = data[start] & 31 if codec == "h264" else data[start] >> 1 & 63
        if 1 <= kind <= _H264_IDR if codec == "h264" else kind < 32:
            yield start, kind, data[start:]
            return
        if not prefix_bytes:
            end = code.start() if (code := _START_CODE.search(data, start)) else len(data)
        yield start, kind, data[start:end]


def _recovers_at_once(unit: bytes) -> bool:
    """Whether an H.264 SEI unit holds a recovery point whose count of frames is zero."""
    data, position = unit.replace(b"\0\0\3", b"\0\0"), 1
    while position + 2 < len(data) and 255 not in data[position : position + 2]:
        if data[position] == _RECOVERY_POINT:
            return data[position + 2] >= 0x80
        position += 2 + data[position + 1]
    return False


def _is_av1_entry(data: memoryview) -> bool:
    """Whether a temporal unit holds a sequence header and then a keyframe that is shown."""
    position, has_header = 0, False
    while position < len(data) and data[position] & 2:
        kind, size = data[position] >> 3 & 15, 0
        position += 2 if data[position] & 4 else 1
        for index, byte in enumerate(data[position : position + 8]):
            size |= (byte & 127) << 7 * index
            position += 1
            if byte < 128:
                break
        if kind in (3, 6):
            return has_header and position < len(data) and data[position] >> 4 == 1
        has_header |= kind == 1
        position += size
    return False


def with_captions(packet: av.Packet, codec: str, captions: bytes) -> av.Packet:
    """An H.264 or HEVC encoder's packet with ATSC A/53 captions before its first slice.

    PyAV cannot attach them to a frame, and this way they need nothing from the encoder.
    """
    units = b""
    for start in range(0, len(captions), _MOST_CAPTION_BYTES):
        part = captions[start : start + _MOST_CAPTION_BYTES]
        payload = b"\xb5\x00\x31GA94\x03" + bytes([0x40 | len(part) // 3, 0xFF]) + part + b"\xff"
        message = _START_CODE_LOOKALIKE.sub(b"\0\0\3", bytes([_REGISTERED_DATA, len(payload)]) + payload + b"\x80")
        units += bytes([_H264_SEI] if codec == "h264" else [_HEVC_SEI << 1, 1]) + message + b"\0\0\1"
    data = memoryview(packet)
    *_, (position, _, _) = leading_units(data, codec, 0)
    result = av.Packet(b"".join([data[:position], units, data[position:]]))
    for name in "pts", "dts", "duration", "time_base", "is_keyframe":
        setattr(result, name, getattr(packet, name))
    return result


def adts_duration(data: memoryview) -> Fraction | None:
    """In seconds. None unless `data` is exactly one frame of AAC with its ADTS header."""
    if len(data) < 7 or data[0] != 0xFF or data[1] & 0xF6 != 0xF0:
        return None
    rate_index, length, blocks = data[2] >> 2 & 15, int.from_bytes(data[3:6]) >> 5 & 0x1FFF, (data[6] & 3) + 1
    if length != len(data) or rate_index >= len(AAC_RATES):
        return None
    return Fraction(1024 * blocks, AAC_RATES[rate_index])
