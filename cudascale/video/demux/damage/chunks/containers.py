"""Containers' chunk headers: just enough of each to find the next chunk, and to tell a finished file."""

import io
import re
import struct
import zlib
from uuid import UUID

from cudascale.video.demux.damage.chunks.walk import Chunk, ChunkReader, Read

_FOURCC = re.compile(rb"[ -~\xa9]{4}")


class Mp4(ChunkReader):
    """Boxes. Only a fragmented file depends on them."""

    signature = rb"\A"
    has_full_index = True

    def __init__(self) -> None:
        super().__init__()
        self.is_closed = True

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        length, kind = struct.unpack_from(">I4s", head)
        header = 8
        if length == 1:
            length, header = int.from_bytes(head[8:16]), 16
        if kind == b"mdat" and not length:  # It runs to the end of the file.
            self.is_closed = True
        if length < header or not _FOURCC.match(kind):
            return None
        if kind == b"moof" or (kind == b"moov" and re.search(rb"(?s)mvex.{4}(trex|mehd)", read(length))):
            self.is_closed = False
        elif kind == b"mfra":
            self.is_closed = True
        return Chunk(length, header if kind in (b"moof", b"traf") else 0, starts_recording=kind == b"ftyp")


class Matroska(ChunkReader):
    """EBML elements: an ID and a size, each of which says how long it is by its leading zeros."""

    signature = b"\x1a\x45\xdf\xa3"
    _SEGMENT, _TRACK_NUMBER = 0x18538067, 0xD7
    _PARENTS = _SEGMENT, 0x1654AE6B, 0xAE, 0x1F43B675, 0xA0  # also Tracks, TrackEntry, Cluster and BlockGroup
    _BLOCKS = 0xA1, 0xA3
    _LACING = 0b110

    def __init__(self) -> None:
        super().__init__()
        self._segment_end = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head.startswith(self.signature):
            self.is_closed = False
        elif self.is_closed and position >= self._segment_end:
            return None
        id_bytes = 9 - head[0].bit_length()
        size, header = self._number(head, id_bytes)
        if id_bytes > 4 or not head[id_bytes]:
            return None
        element = int.from_bytes(head[:id_bytes])
        if element in self._PARENTS:
            if size == (1 << 7 * (header - id_bytes)) - 1:  # A live recording leaves the size open.
                return Chunk(header)
            if element == self._SEGMENT:
                self.is_closed = size > 0
                self._segment_end = position + header + size
            return Chunk(header + size, header)
        if element == self._TRACK_NUMBER:
            self.tracks.add(int.from_bytes(head[header : header + size]))
        if element in self._BLOCKS and size > 4:
            track, timestamp_at = self._number(head, header)
            flags, laces = head[timestamp_at + 2 : timestamp_at + 4]
            packets = laces + 1 if flags & self._LACING else 1
            return Chunk(header + size, track=track, packets=packets, payload=header)
        return Chunk(header + size, starts_recording=head.startswith(self.signature))

    @staticmethod
    def _number(head: bytes, start: int) -> tuple[int, int]:
        """Its value, and where it ends."""
        count = 9 - head[start].bit_length()
        return int.from_bytes(head[start : start + count]) & (1 << 7 * count) - 1, start + count


class Avi(ChunkReader):
    """RIFF chunks. A file of more than a gigabyte has several RIFFs."""

    signature = rb"\ARIFF"
    _OPEN_SIZES = 0, 2**32 - 1  # of a recording that was never finished, or was written to a pipe

    def __init__(self) -> None:
        super().__init__()
        self._riff_end = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        kind, size, form = struct.unpack_from("<4sI4s", head)
        if kind == b"RIFF":
            self._riff_end = 0 if size in self._OPEN_SIZES else position + 8 + size
        elif self.is_closed or not _FOURCC.match(kind):
            return None
        # Some writers miscount a list's size by a few bytes, so the chunks inside are not held to it.
        is_list = kind == b"RIFF" or (kind == b"LIST" and form in (b"movi", b"rec "))
        length = 12 if is_list else 8 + size + size % 2
        self.must_close = self._riff_end > 0
        self.is_closed = self.must_close and position + length >= self._riff_end - 8
        return Chunk(length, starts_recording=kind == b"RIFF" and form == b"AVI ")


class Flv(ChunkReader):
    """Tags, each followed by its own length. The metadata tag may give the length of the file."""

    signature = b"FLV\x01"
    follows_new_headers = True
    _AUDIO, _VIDEO, _METADATA = 8, 9, 18
    _TYPE_MASK = 0xDF  # without the bit for encryption

    def __init__(self) -> None:
        super().__init__()
        self._start = 0
        self._declared_length = 0.0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head.startswith(self.signature):
            self._start = position
            return Chunk(int.from_bytes(head[5:9]) + 4, starts_recording=True)
        kind, length = head[0] & self._TYPE_MASK, 11 + int.from_bytes(head[1:4]) + 4
        if kind not in (self._AUDIO, self._VIDEO, self._METADATA) or head[8:11] not in (b"\0\0\0", b"\x81\x81\x81"):
            return None
        if kind == self._METADATA and (found := re.search(rb"(?s)\x08filesize\0(.{8})", read(length))):
            (self._declared_length,) = struct.unpack(">d", found[1])
        self.is_closed = position + length - self._start == self._declared_length
        return Chunk(length)


class Ogg(ChunkReader):
    """Numbered pages. The demuxer drops one whose checksum is wrong."""

    signature = b"OggS"
    must_close = True
    _FIRST_PAGE, _LAST_PAGE = 2, 4
    _MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

    def __init__(self) -> None:
        super().__init__()
        self._next_pages: dict[int, int] = {}

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        magic, flags, serial, number, checksum, segments = struct.unpack_from("<4sxB8xII4sB", head)
        if magic != self.signature:
            return None
        starts_recording = self.is_closed and bool(flags & self._FIRST_PAGE)
        self.is_closed = False
        length = 27 + segments + sum(read(27 + segments)[27:])
        if len(page := read(length)) < length:
            return Chunk(length)
        # A relayed broadcast goes from its header pages straight to the present, so the count begins after those.
        is_in_order = flags & self._FIRST_PAGE or number == self._next_pages.get(serial, number)
        if not is_in_order or checksum != self._checksum(page):
            return None
        if int.from_bytes(head[6:14], "little") or serial in self._next_pages:
            self._next_pages[serial] = number + 1
        self.is_closed = bool(flags & self._LAST_PAGE)
        return Chunk(length, starts_recording=starts_recording)

    def _checksum(self, page: bytes) -> bytes:
        """Ogg's CRC is zlib's with the bits in the other order, and without its inversions."""
        mirrored = (page[:22] + bytes(4) + page[26:]).translate(self._MIRRORED)
        return (zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4).translate(self._MIRRORED)


class Asf(ChunkReader):
    """Objects, of which one holds packets of a fixed length."""

    _HEADER = UUID("75b22630-668e-11cf-a6d9-00aa0062ce6c").bytes_le
    _DATA = UUID("75b22636-668e-11cf-a6d9-00aa0062ce6c").bytes_le
    _FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
    _SIMPLE_INDEX = UUID("33000890-e5b1-11cf-89f4-00a0c90349cb").bytes_le
    _INDEX = UUID("d6e229d3-35da-11d1-9034-00a0c90349be").bytes_le
    _BROADCAST = 1
    _HAS_SEVERAL_PAYLOADS, _PAYLOAD_COUNT, _STREAM_NUMBER = 1, 0x3F, 0x7F
    signature = re.escape(_HEADER)

    def __init__(self) -> None:
        super().__init__()
        self._is_broadcast = False
        self._packet_length = 0
        self._is_in_data = False
        self._data_end = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        guid, length = struct.unpack_from("<16sQ", head)
        if guid == self._HEADER:
            self.is_closed = self._is_in_data = False
            return Chunk(length, 30, starts_recording=True)
        if guid == self._FILE_PROPERTIES:
            self._is_broadcast = bool(int.from_bytes(read(92)[88:], "little") & self._BROADCAST)
            self._packet_length = int.from_bytes(read(96)[92:], "little")
        elif guid == self._DATA:
            self._is_in_data = True
            self.is_closed = not self._is_broadcast and length > 50
            self._data_end = position + length
            return Chunk(length, 50) if self.is_closed else Chunk(50)
        elif guid in (self._SIMPLE_INDEX, self._INDEX):
            self.is_closed = True
        elif self._is_in_data:
            return None if self.is_closed and position >= self._data_end else self._packet(read(self._packet_length))
        return Chunk(length)

    def _packet(self, data: bytes) -> Chunk | None:
        """Follows the payloads inside, each a piece of a frame. Two bits of a flags byte give each field's width."""
        if len(data) < self._packet_length:
            return Chunk(self._packet_length)
        packet = io.BytesIO(data)
        if data[:1] >= b"\x80":  # Error correction data comes first.
            packet.seek(1 + (data[0] & 0x0F))

        def field(width: int) -> int:
            return int.from_bytes(packet.read((0, 1, 2, 4)[width & 3]), "little")

        lengths, properties = field(1), field(1)
        _length, _sequence, _padding = field(lengths >> 5), field(lengths >> 1), field(lengths >> 3)
        packet.seek(6, io.SEEK_CUR)  # its time and duration
        payloads = field(1) if lengths & self._HAS_SEVERAL_PAYLOADS else 1
        for _ in range(payloads & self._PAYLOAD_COUNT):
            if not field(1) & self._STREAM_NUMBER:
                return None
            _frame, _offset = field(properties >> 4), field(properties >> 2)
            packet.seek(field(properties), io.SEEK_CUR)  # what each piece repeats about its frame
            packet.seek(field(payloads >> 6), io.SEEK_CUR)
        return Chunk(len(data)) if packet.tell() <= len(data) else None


class Mxf(ChunkReader):
    """Key, length and value."""

    _PARTITION = bytes.fromhex("060e2b34020501010d01020101")
    _HEADER, _FOOTER = _PARTITION + b"\2", _PARTITION + b"\4"
    _LONG_FORM = 0x80
    signature = re.escape(_HEADER)

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        length_bytes = head[16] - self._LONG_FORM if head[16] & self._LONG_FORM else 0
        if head[:4] != self._PARTITION[:4] or length_bytes > 8:
            return None
        if head.startswith((self._HEADER, self._FOOTER)):
            self.is_closed = head.startswith(self._FOOTER)
        size = int.from_bytes(head[17 : 17 + length_bytes]) if length_bytes else head[16]
        return Chunk(17 + length_bytes + size, starts_recording=head.startswith(self._HEADER))


class ProgramStream(ChunkReader):
    """MPEG's packs and PES packets."""

    signature = rb"\x00\x00\x01\xba"
    _END, _PACK = 0xB9, 0xBA
    _VCD_SECTOR = 2324
    _CD_SYNC = b"\0" + b"\xff" * 10 + b"\0"

    def __init__(self) -> None:
        super().__init__()
        self._pack_at = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head[:3] != b"\0\0\1" or head[3] < self._END:
            return self._padding(head, position, read)
        self.is_closed = head[3] == self._END
        if head[3] == self._END:
            return Chunk(4)
        if head[3] != self._PACK:
            return Chunk(6 + int.from_bytes(head[4:6]))
        self._pack_at = position
        is_mpeg2 = head[4] >> 6 == 1
        return Chunk(14 + (head[13] & 7) if is_mpeg2 else 12)

    def _padding(self, head: bytes, position: int, read: Read) -> Chunk | None:
        """A Video CD fills the end of a sector with zeros, and whole sectors too. A raw CD image is not followed."""
        if self._CD_SYNC in head:
            self.is_closed = True
            return None
        if stuffing := re.match(rb"\x00+(?=\x00\x00\x01\xba)", head):
            return Chunk(stuffing.end())
        is_at_sector = (position - self._pack_at) % self._VCD_SECTOR == 0
        return Chunk(self._VCD_SECTOR) if is_at_sector and not any(read(self._VCD_SECTOR)) else None


class RealMedia(ChunkReader):
    """Chunks, of which DATA holds a counted run of packets."""

    signature = rb"\.RMF"

    def __init__(self) -> None:
        super().__init__()
        self._packets_left = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if self._packets_left:
            version, length = struct.unpack_from(">HH", head)
            if version > 1 or length < 12:
                return None
            self._packets_left -= 1
            self.is_closed = not self._packets_left
            return Chunk(length)
        kind, length, packets = struct.unpack_from(">4sI2xI", head)
        if kind == b"DATA":
            self._packets_left = packets
            self.is_closed = not packets  # A live stream does not count them, and is not followed.
            return Chunk(18)
        return Chunk(length) if _FOURCC.match(kind) and not self.is_closed else None


class Swf(ChunkReader):
    """Tags, of which an empty one ends the file. A compressed file is not followed."""

    signature = rb"\AFWS"
    must_close = True
    _LONG_FORM = 0x3F

    def __init__(self) -> None:
        super().__init__()
        self._declared_end = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head.startswith(b"FWS") and (self.is_closed or not position):
            self.is_closed = False
            self._declared_end = position + int.from_bytes(head[4:8], "little")
            rectangle_bits = 5 + 4 * (head[8] >> 3)
            return Chunk(12 + (rectangle_bits + 7) // 8, starts_recording=True)
        if self.is_closed:
            return None
        tag, long_size = struct.unpack_from("<HI", head)
        if not tag:
            # A file that was written to a pipe declares a length that is made up.
            self.is_closed = position + 2 == self._declared_end or len(read(3)) == 2
            return Chunk(2) if self.is_closed else None
        size = tag & self._LONG_FORM
        return Chunk(6 + long_size if size == self._LONG_FORM else 2 + size)
