"""The little that we read from and write into compressed video: entry points and captions."""

import re
from collections.abc import Iterator

import av

_START_CODE = re.compile(b"\0\0\1")
_START_CODE_LOOKALIKE = re.compile(b"\0\0(?=[\0-\3])")
_MPEG2_PICTURE = re.compile(b"\0\0\1\0(..)", re.DOTALL)
_HEVC_WITHOUT_LEADING = 18, 20  # BLA_N_LP and IDR_N_LP
_SELF_CONTAINED = ("prores", "dnxhd", "dvvideo", "v210", "ffv1")
_MOST_PARAMETER_SETS = 64
_H264_IDR, _H264_SEI, _H264_SEQUENCE, _HEVC_SEI = 5, 6, 7, 39
_RECOVERY_POINT, _REGISTERED_DATA = 6, 4
_MOST_CAPTION_BYTES = 31 * 3


class EntryPoints:
    """Finds the packets from which a new decoder gives the same frames as one that started at the beginning.

    A container's keyframe flag is not enough: intra refresh sets it on pictures that are still incomplete, an MP4
    without a sync table sets it on everything, and parameter sets may have been sent only once.
    """

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec, self._extradata = codec, extradata or b""
        self._later_parameters: set[bytes] = set()
        self.possible = codec in ("h264", "hevc", "vp9", "av1", "mpeg2video", *_SELF_CONTAINED)
        """False once no later packet can be one."""
        self.is_closed = True
        """Whether the latest entry point is known to have no pictures that are shown before it."""
        self.sequence = b""
        """H.264's latest sequence parameters."""

    def is_entry(self, packet: av.Packet) -> bool:
        """Must see every packet, in order."""
        if packet.pts is None or packet.has_sidedata("new_extradata"):
            self.possible = False
        if not self.possible:
            return False
        is_key = packet.is_keyframe and not packet.is_corrupt and not packet.is_discard
        data = memoryview(packet)
        if self._codec in ("h264", "hevc"):
            return self._is_nal_entry(data) and is_key
        if not is_key or self._codec in _SELF_CONTAINED:
            return is_key
        if self._codec == "mpeg2video":
            # A picture header starts with ten bits that give its place in the GOP's display order.
            header = _MPEG2_PICTURE.search(data)
            self.is_closed = header is not None and int.from_bytes(header[1]) >> 6 == 0
            return b"\0\0\1\xb3" in bytes(data[:64])
        if self._codec == "vp9":  # Profile 3 has one more bit before "show existing" and "not a key".
            return not data[0] & (0b0110 if data[0] & 0x30 == 0x30 else 0b1100)
        return _is_av1_entry(data)

    def _is_nal_entry(self, data: memoryview) -> bool:
        parameters, is_entry = set(), False
        for _, kind, unit in _leading_units(data, self._codec, self._length_size()):
            if kind in ((7, 8) if self._codec == "h264" else (32, 33, 34)):
                parameters.add(content := bytes(unit).rstrip(b"\0"))
                self.sequence = content if kind == _H264_SEQUENCE else self.sequence
            elif self._codec == "hevc":
                is_entry = 16 <= kind <= 21
                self.is_closed = kind in _HEVC_WITHOUT_LEADING
            else:
                self.is_closed = kind == _H264_IDR
                is_entry |= kind == _H264_IDR or (kind == _H264_SEI and _recovers_at_once(bytes(unit)))
        self._later_parameters.update(unit for unit in parameters if unit not in self._extradata)
        self.possible = len(self._later_parameters) <= _MOST_PARAMETER_SETS
        return is_entry and self._later_parameters <= parameters

    def _length_size(self) -> int:
        """How many bytes give each unit's length, as an MP4-style header says; 0 for start codes."""
        position = 4 if self._codec == "h264" else 21
        is_prefixed = len(self._extradata) > position and self._extradata[0] == 1
        return (self._extradata[position] & 3) + 1 if is_prefixed else 0


def _leading_units(data: memoryview, codec: str, length_size: int) -> Iterator[tuple[int, int, memoryview]]:
    """The position, type and bytes of each NAL unit, up to and including the first slice."""
    end = 0
    while True:
        if length_size:
            start = end + length_size
            end = start + int.from_bytes(data[end:start])
        else:
            start = code.end() if (code := _START_CODE.search(data, end)) else len(data)
        if start >= len(data):
            return
        kind = data[start] & 31 if codec == "h264" else data[start] >> 1 & 63
        if 1 <= kind <= _H264_IDR if codec == "h264" else kind < 32:
            yield start, kind, data[start:]
            return
        if not length_size:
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
    *_, (position, _, _) = _leading_units(data, codec, 0)
    result = av.Packet(b"".join([data[:position], units, data[position:]]))
    for name in "pts", "dts", "duration", "time_base", "is_keyframe":
        setattr(result, name, getattr(packet, name))
    return result


def is_hidden_frame(codec: str, packet: av.Packet) -> bool:
    """VP8 and VP9 may send a frame that is never shown as a packet of its own, with a neighbour's time."""
    if codec not in ("vp8", "vp9"):
        return False
    data = memoryview(packet)
    if codec == "vp8":
        return not data[0] & 0x10  # show_frame, RFC 6386 section 9.1
    is_superframe = data[-1] & 0xE0 == 0xC0
    flags = data[0] << 1 if data[0] & 0x30 == 0x30 else data[0]  # Profile 3 has one more reserved bit.
    return not is_superframe and not flags & 0b1010  # show_existing_frame and show_frame
