"""The chunk headers of formats that hold one stream and little else."""

import re
import struct

from cudascale.video.demux.damage.chunks.walk import REACH, Chunk, ChunkReader, Read


class Ivf(ChunkReader):
    """IVF: a file header, and then frames that each follow 12 bytes of size and timestamp."""

    signature = b"DKIF"

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head.startswith(self.signature):
            return Chunk(int.from_bytes(head[6:8], "little"), starts_recording=True)
        return Chunk(12 + int.from_bytes(head[:4], "little")) if any(head[:12]) else None


class Y4m(ChunkReader):
    """Lines of text, each followed by a picture."""

    signature = b"YUV4MPEG2"

    def __init__(self, picture_bytes: int) -> None:
        super().__init__()
        self._picture_bytes = picture_bytes

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        line = read(256).partition(b"\n")[0]
        if line.startswith(self.signature):
            return Chunk(len(line) + 1, starts_recording=True)
        return Chunk(len(line) + 1 + self._picture_bytes) if line and b"FRAME".startswith(line[:5]) else None


class Dv(ChunkReader):
    """DIF sequences, each of which begins with a header block."""

    signature = rb"\x1f\x07\0[\x3f\xbf]"
    _SEQUENCE_BYTES = 150 * 80
    _SECTION_MASK, _HEADER_SECTION = 0xF0, 0x10

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        is_header = head[0] & self._SECTION_MASK == self._HEADER_SECTION and not head[2]
        return Chunk(self._SEQUENCE_BYTES) if is_header else None


class Gif(ChunkReader):
    """Blocks, each followed by a chain of sub-blocks that an empty one ends."""

    signature = rb"GIF8[79]a"
    _EXTENSION, _IMAGE, _TRAILER = b"!,;"
    _HAS_PALETTE, _PALETTE_BITS = 0x80, 0x07

    def __init__(self) -> None:
        super().__init__()
        self._is_in_chain = False

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if self._is_in_chain:
            self._is_in_chain = self.must_close = head[0] > 0
            return Chunk(1 + head[0])
        if head.startswith(b"GIF8"):
            self.is_closed = False
            return Chunk(13 + self._palette_bytes(head[10]), starts_recording=True)
        if self.is_closed or head[0] not in (self._EXTENSION, self._IMAGE, self._TRAILER):
            self.must_close = True
            return None
        if head[0] == self._TRAILER:
            self.is_closed = True
            return Chunk(1)
        self._is_in_chain = self.must_close = True
        return Chunk(2 if head[0] == self._EXTENSION else 11 + self._palette_bytes(head[9]))

    def _palette_bytes(self, flags: int) -> int:
        return 6 << (flags & self._PALETTE_BITS) if flags & self._HAS_PALETTE else 0


class Png(ChunkReader):
    """PNG and APNG: a signature, and then chunks that each state their length, up to the closing IEND."""

    signature = b"\x89PNG"
    must_close = True

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head.startswith(self.signature):
            self.is_closed = False
            return Chunk(8, starts_recording=True)
        length, kind = struct.unpack_from(">I4s", head)
        if self.is_closed or not kind.isalpha():
            return None
        self.is_closed = kind == b"IEND"
        return Chunk(12 + length)


class Jpeg(ChunkReader):
    """Raw MJPEG: segments, and scans that run up to the next marker. Cameras may pad between pictures."""

    signature = rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]"
    _MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Restart markers are part of a scan.
    _FIRST_MARKER, _START, _END, _SCAN, _FILL = 0xC0, 0xD8, 0xD9, 0xDA, 0xFF
    _FRAME_HEADERS = 0xC0, 0xC1, 0xC2
    _ZERO_RUN = bytes(256)
    # A flat picture can be coded as nothing but zeros, two bits for each 8x8 block of up to four components.
    _PIXELS_PER_ZERO = 64

    def __init__(self) -> None:
        super().__init__()
        self._is_in_scan = False
        self._most_zeros: int | None = None
        self._zeros = 0

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if self.is_closed and not re.match(self.signature, head):
            return self._up_to(re.search(self.signature, data := read(REACH)), data)
        if self._is_in_scan and not self._MARKER.match(head):
            return self._scan(read(REACH))
        marker = head[1]
        if head[0] != self._FILL or marker < self._FIRST_MARKER:
            return None
        self._is_in_scan = marker == self._SCAN
        self.is_closed = marker == self._END
        if marker == self._FILL:
            return Chunk(1)
        if marker in (self._START, self._END):
            self._most_zeros = None
            return Chunk(2)
        if marker in self._FRAME_HEADERS:
            height, width = struct.unpack_from(">HH", head, 5)
            self._most_zeros = width * height // self._PIXELS_PER_ZERO + len(self._ZERO_RUN)
        self._zeros = 0
        return Chunk(2 + int.from_bytes(head[2:4]))

    def _scan(self, data: bytes) -> Chunk | None:
        """Zeros decode without an error, so only the length of a run tells that it is a hole."""
        if data.startswith(self._ZERO_RUN):
            run = len(data) - len(data.lstrip(b"\0"))
            self._zeros += run
            return None if self._most_zeros and self._zeros > self._most_zeros else Chunk(run)
        self._zeros = 0
        stretch = self._up_to(self._MARKER.search(data), data)
        run_at = data.find(self._ZERO_RUN, 0, stretch.length)
        return stretch if run_at < 0 else Chunk(run_at)

    @staticmethod
    def _up_to(found: re.Match[bytes] | None, data: bytes) -> Chunk:
        if found:
            return Chunk(found.start())
        # The next chunk overlaps, for a marker that lies across the two.
        return Chunk(REACH - 3 if len(data) == REACH else len(data))


class AnnexB(ChunkReader):
    """Raw H.264 or HEVC. Its units do not give their lengths, but some runs of bytes are forbidden in them."""

    signature = rb"\x00\x00\x01"
    _FORBIDDEN = re.compile(rb"\x00\x00(?:\x02|\x00[\x02-\xff]|\x01[\x80-\xff])")

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        data = read(REACH)
        if found := self._FORBIDDEN.search(data):
            self.must_close = True
            return Chunk(found.start()) if found.start() else None
        if len(data) == REACH:
            return Chunk(REACH - 3)  # The next one overlaps, for a run that lies across the two.
        filled = len(data.rstrip(b"\0"))
        return Chunk(filled) if filled else None
