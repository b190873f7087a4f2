"""What a packet of compressed video holds: a frame that is shown or not, a field, a picture that none refers to."""

from collections.abc import Iterator

import av

from cudascale.video.formats.bitstream import leading_units, length_size

_H264_SPS, _H264_PPS = 7, 8
_H264_SLICES = range(1, 6)
_HEVC_VPS, _HEVC_SPS, _HEVC_PPS = 32, 33, 34
# The even types up to this one are sub-layer non-reference pictures (H.265 table 7-1).
_HEVC_LAST_NON_REFERENCE = 14
# The profiles whose SPS states a chroma format (H.264 section 7.3.2.1.1).
_H264_HIGH_PROFILES = frozenset({100, 110, 122, 244, 44, 83, 86, 118, 128, 138, 139, 134, 135})
_HEVC_RECORD_BYTES = 22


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


def has_parameter_sets(codec: str, extradata: bytes | None, packet: av.Packet) -> bool:
    kinds = {"h264": (_H264_SPS, _H264_PPS), "hevc": (_HEVC_VPS, _HEVC_SPS, _HEVC_PPS)}.get(codec)
    if kinds is None:
        return False
    return any(kind in kinds for _, kind, _ in leading_units(memoryview(packet), codec, length_size(codec, extradata)))


class References:
    """Tells which H.264 and HEVC packets a decoder can do without. It must see each keyframe."""

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec = codec
        self._length_size = length_size(codec, extradata)
        self._top_layer: int | None = None
        if codec == "hevc":
            for unit in _header_units(codec, extradata or b""):
                self._see_hevc(unit)

    def is_disposable(self, packet: av.Packet) -> bool:
        """Whether no other picture refers to this one, and the packet holds nothing else that lasts."""
        if self._codec not in ("h264", "hevc"):
            return False
        has_parameters = False
        for _, kind, unit in leading_units(memoryview(packet), self._codec, self._length_size):
            if self._codec == "h264":
                has_parameters |= kind in (_H264_SPS, _H264_PPS)
                if kind in _H264_SLICES:
                    return not has_parameters and not unit[0] & 0x60  # nal_ref_idc
            elif kind < _HEVC_VPS:
                # A higher temporal layer may still refer to a non-reference picture of a lower one.
                is_top = len(unit) > 1 and (unit[1] & 7) - 1 == self._top_layer
                return not has_parameters and is_top and kind <= _HEVC_LAST_NON_REFERENCE and kind % 2 == 0
            else:
                has_parameters |= kind <= _HEVC_PPS
                self._see_hevc(unit)
        return False

    def _see_hevc(self, unit: memoryview) -> None:
        if len(unit) > 2 and unit[0] >> 1 & 63 == _HEVC_SPS:
            self._top_layer = max(unit[2] >> 1 & 7, self._top_layer or 0)  # sps_max_sub_layers_minus1


class FieldPairs:
    """Finds the H.264 packets that hold only the second field of a frame, as camcorders and broadcasts send them."""

    def __init__(self, extradata: bytes | None) -> None:
        self._length_size = length_size("h264", extradata)
        self._frame_num_bits: int | None = None
        """None while the stream has no field pictures."""
        self._unpaired: tuple[int, int] | None = None
        """The frame number and parity of a field that waits for its partner."""
        for unit in _header_units("h264", extradata or b""):
            if len(unit) and unit[0] & 31 == _H264_SPS:
                self._frame_num_bits = _field_frame_num_bits(unit)

    def is_second_field(self, packet: av.Packet) -> bool:
        """Must see every packet, in order."""
        if self._frame_num_bits is None and not packet.is_keyframe:
            return False
        field = None
        for _, kind, unit in leading_units(memoryview(packet), "h264", self._length_size):
            if kind == _H264_SPS:
                self._frame_num_bits = _field_frame_num_bits(unit)
            elif kind in _H264_SLICES and self._frame_num_bits is not None:
                field = _field_of_slice(unit, self._frame_num_bits)
        is_second = field is not None and self._unpaired == (field[0], 1 - field[1])
        self._unpaired = None if is_second else field
        return is_second


class _Bits:
    """Reads a NAL unit's payload. Past its end there are only ones, so that damaged data cannot make it loop."""

    def __init__(self, unit: memoryview, most_bytes: int) -> None:
        payload = bytes(unit[1:most_bytes]).replace(b"\0\0\3", b"\0\0")
        self._bits = f"{int.from_bytes(b'\1' + payload):b}"[1:]
        self._position = 0

    def read(self, count: int) -> int:
        bits = self._bits[self._position : self._position + count].ljust(count, "1")
        self._position += count
        return int(bits or "0", 2)

    def golomb(self) -> int:
        zeros = 0
        while not self.read(1):
            zeros += 1
        return (1 << zeros) - 1 + self.read(zeros)

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -code // 2


def _field_frame_num_bits(sps: memoryview) -> int | None:
    """How many bits a slice has for its frame number, if the SPS allows field pictures (H.264 section 7.3.2.1.1)."""
    bits = _Bits(sps, 1024)
    profile = bits.read(8)
    bits.read(16)  # constraints and level
    bits.golomb()  # seq_parameter_set_id
    if profile in _H264_HIGH_PROFILES:
        chroma_format = bits.golomb()
        if chroma_format == 3:
            bits.read(1)  # separate_colour_plane_flag
        bits.golomb()  # luma depth
        bits.golomb()  # chroma depth
        bits.read(1)  # qpprime_y_zero_transform_bypass_flag
        if bits.read(1):
            for number in range(12 if chroma_format == 3 else 8):
                if bits.read(1):
                    _skip_scaling_list(bits, 16 if number < 6 else 64)
    frame_num_bits = bits.golomb() + 4
    order_type = bits.golomb()
    if order_type == 0:
        bits.golomb()  # log2_max_pic_order_cnt_lsb_minus4
    elif order_type == 1:
        bits.read(1)
        bits.golomb()
        bits.golomb()
        for _ in range(min(bits.golomb(), 255)):
            bits.golomb()
    bits.golomb()  # max_num_ref_frames
    bits.read(1)  # gaps_in_frame_num_value_allowed_flag
    bits.golomb()  # width
    bits.golomb()  # height
    is_frames_only = bits.read(1)
    return None if is_frames_only or frame_num_bits > 16 else frame_num_bits


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        scale = (scale + bits.signed_golomb()) % 256
        if scale == 0:  # The last value is repeated to the end.
            return


def _field_of_slice(unit: memoryview, frame_num_bits: int) -> tuple[int, int] | None:
    """The frame number and bottom_field_flag of a field's slice, or None for a frame's (H.264 section 7.3.3)."""
    bits = _Bits(unit, 24)
    bits.golomb()  # first_mb_in_slice
    bits.golomb()  # slice_type
    bits.golomb()  # pic_parameter_set_id
    frame_num = bits.read(frame_num_bits)
    return (frame_num, bits.read(1)) if bits.read(1) else None


def _header_units(codec: str, extradata: bytes) -> Iterator[memoryview]:
    """The parameter sets in a stream's header. Of an avcC record, only the sequence parameter sets."""
    data = memoryview(extradata)
    if not length_size(codec, extradata):
        yield from (unit for _, _, unit in leading_units(data, codec, 0))
        return
    position = 5 if codec == "h264" else _HEVC_RECORD_BYTES + 1
    for _ in range(1 if codec == "h264" else int.from_bytes(data[position - 1 : position])):
        if codec == "h264":
            count = int.from_bytes(data[position : position + 1]) & 31
            position += 1
        else:
            count = int.from_bytes(data[position + 1 : position + 3])
            position += 3
        for _ in range(count):
            end = position + 2 + int.from_bytes(data[position : position + 2])
            if end > len(data):
                return
            yield data[position + 2 : end]
            position = end
