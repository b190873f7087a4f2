"""NUT's chunk headers. A frame's header can be read only with a table that the file's main header defines."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cudascale.video.demux.damage.chunks.walk import REACH, Chunk, ChunkReader, Read

_FILE_ID = b"nut/multimedia container\0"
_START_CODE = ord("N")
_MAIN_HEADER, _INDEX = bytes.fromhex("4e4d7a561f5f04ad"), bytes.fromhex("4e58dd672f23e64e")
_LONGEST_UNCHECKED = 4096  # A longer packet has a checksum for its header, and a longer frame elides nothing.
_CODED_PTS, _STREAM_ID, _SIZE_MSB, _CHECKSUM, _RESERVED = 8, 16, 32, 64, 128
_HEADER_INDEX, _MATCH_TIME, _CODED_FLAGS, _INVALID = 1024, 2048, 4096, 8192


class _FrameCode(NamedTuple):
    """What the first byte of a frame stands for."""

    flags: int
    size_multiplier: int
    size_lsb: int
    reserved: int
    header_index: int


class _Numbers:
    """A cursor over numbers that have seven bits in each byte."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self.position = position

    def next(self) -> int:
        """Raises IndexError at the end of the data."""
        value = 0
        for _ in range(10):
            byte = self._data[self.position]
            self.position += 1
            value = value << 7 | byte & 0x7F
            if byte < 0x80:
                break
        return value

    def take(self, count: int) -> list[int]:
        return [self.next() for _ in range(count)]


class Nut(ChunkReader):
    """Packets that begin with a start code, and frames."""

    signature = _FILE_ID

    def __init__(self) -> None:
        super().__init__()
        self._codes: list[_FrameCode] = []
        self._elided = [0]  # the lengths of the common beginnings that frames leave out

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        if head.startswith(_FILE_ID):
            self.is_closed = False
            return Chunk(len(_FILE_ID), starts_recording=True)
        if self.is_closed and head[0] != _START_CODE:
            return None
        try:
            return self._packet(head, read) if head[0] == _START_CODE else self._frame(head)
        except IndexError:
            return None

    def _packet(self, head: bytes, read: Read) -> Chunk:
        numbers = _Numbers(head, 8)
        size = numbers.next()
        start = numbers.position + (4 if size > _LONGEST_UNCHECKED else 0)
        if head.startswith(_MAIN_HEADER):
            self._read_main_header(_Numbers(read(REACH), start), start + size - 4)
        self.is_closed = head.startswith(_INDEX)
        return Chunk(start + size)

    def _read_main_header(self, numbers: _Numbers, end: int) -> None:
        if numbers.next() > 3:  # This version and later ones have a minor version.
            numbers.next()
        _streams, _max_distance, time_bases = numbers.take(3)
        numbers.take(2 * time_bases)
        self._codes = list(islice(_frame_codes(numbers), 255))
        self._codes.insert(_START_CODE, _FrameCode(_INVALID, 0, 0, 0, 0))
        self._elided = [0]
        for _ in range(numbers.next() if numbers.position < end else 0):
            self._elided.append(numbers.next())
            numbers.position += self._elided[-1]

    def _frame(self, head: bytes) -> Chunk | None:
        code, numbers = self._codes[head[0]], _Numbers(head, 1)
        flags = code.flags ^ numbers.next() if code.flags & _CODED_FLAGS else code.flags
        if flags & _INVALID:
            return None
        fields = _STREAM_ID, _CODED_PTS, _SIZE_MSB, _MATCH_TIME, _HEADER_INDEX, _RESERVED
        coded = {field: numbers.next() for field in fields if flags & field}
        numbers.take(coded.get(_RESERVED, code.reserved))
        size = code.size_lsb + code.size_multiplier * coded.get(_SIZE_MSB, 0)
        if size <= _LONGEST_UNCHECKED:
            size -= self._elided[coded.get(_HEADER_INDEX, code.header_index)]
        return Chunk(numbers.position + (4 if flags & _CHECKSUM else 0) + size)


def _frame_codes(numbers: _Numbers) -> Iterator[_FrameCode]:
    """The table comes in runs, each of which may leave out its last fields."""
    multiplier, header_index = 1, 0
    while True:
        flags = numbers.next()
        names = "pts", "multiplier", "stream", "size", "reserved", "count", "match_time", "header_index"
        given = dict(zip(names, numbers.take(numbers.next())))
        multiplier = given.get("multiplier", multiplier)
        header_index = given.get("header_index", header_index)
        size = given.get("size", 0)
        for step in range(given.get("count", multiplier - size)):
            yield _FrameCode(flags, multiplier, size + step, given.get("reserved", 0), header_index)
