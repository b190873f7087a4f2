"""Accounts for every byte of a container, as a run of chunks that each say how long they are.

A demuxer that meets a bad chunk looks for the next good one, or stops, and tells nobody. This one walk finds where,
whether the cause is a cut, a hole, garbage or a second file. A `ChunkReader` knows one container's header.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from cudascale.video.io.input_bytes import InputBytes

HEAD_BYTES = 64
REACH = 1 << 16
"""How far into a chunk a `ChunkReader` may read."""
MOST_PADDING = 4096  # A file may be filled up to a whole block, or end in a small tag.
_BLANK = bytes(16)

type Read = Callable[[int], bytes]


class Chunk(NamedTuple):
    """A box, element, tag, page or packet, as its container calls it."""

    length: int
    """With its header."""
    children: int = 0
    """Where the chunks inside it begin, if they are to be walked too."""
    starts_recording: bool = False
    track: int | None = None
    """The track that the demuxer must deliver `packets` of, with their position at `payload`."""
    packets: int = 0
    payload: int = 0


class ChunkReader:
    """How one container divides a file into chunks. An instance reads one file, in order."""

    signature = b""
    """A pattern for the first chunk. What comes before it is passed over, since a capture may begin anywhere."""
    must_close = False
    """Whether every finished file marks its end."""
    has_full_index = False
    """Whether a closed file lists all its packets, so that the lengths of its chunks do not matter."""
    follows_new_headers = False
    """Whether the demuxer takes up the header of a recording that is joined on."""

    def __init__(self) -> None:
        self.is_closed = False
        """Whether the chunks so far say that they are a whole file, so that what follows can only be a trailer."""
        self.tracks: set[int] = set()
        """The numbers of the tracks that the file declares, where chunks name theirs."""

    def chunk(self, head: bytes, position: int, read: Read) -> Chunk | None:
        """None if `head`, the bytes at `position`, begin no chunk. `read` gives more of them."""
        raise NotImplementedError


class ChunkWalk:
    """A walk through an input's chunks beside the demuxer, up to the first one that is wrong.

    `on_ignored_header` is given the position of each later recording that will be read by the first one's header.
    """

    def __init__(self, data: InputBytes, reader: ChunkReader, on_ignored_header: Callable[[int], None]) -> None:
        self._on_ignored_header = on_ignored_header
        self._data = data
        self._reader = reader
        self._position = 0
        self._parent_ends: list[int] = []
        self._is_over = False
        self._stray_at: int | None = None
        self._blank_before_stray = False
        self._last_recording = 0
        self._first: int | None = None
        self._promised_packets: Counter[int] = Counter()
        self._streams: dict[int, int] = {}  # by track
        self._unclaimed: dict[int, int] = {}  # the track of each payload, until that track's stream is known

    def advance(self, position: int) -> int:
        """Walks up to `position`, and returns the first byte that is still needed."""
        readable = self._data.length if self._data.has_ended else self._data.length - REACH
        while self._position < min(position, readable) and not self._is_over:
            if self._first is None:
                self._begin()
            else:
                self._step()
        return self._data.length if self._is_over else self._position - len(_BLANK)

    def claim(self, position: int, stream: int) -> None:
        """The demuxer has delivered a packet from here, which tells which stream a track has become."""
        if (track := self._unclaimed.pop(position, None)) is not None:
            self._streams[track] = stream

    def _begin(self) -> None:
        if found := re.search(self._reader.signature, self._data.read(0, REACH), re.DOTALL):
            self._position = self._first = found.start()
        else:
            self._is_over = True

    def _read(self, count: int) -> bytes:
        return self._data.read(self._position, min(count, REACH))

    def _step(self) -> None:
        start = self._position
        # The filling lets a header that is cut off be read as one that runs past the end.
        head = self._data.read(start, HEAD_BYTES).ljust(HEAD_BYTES, b"\x81")
        chunk = self._reader.chunk(head, start, self._read)
        if chunk is None or chunk.length <= 0 or (self._parent_ends and start + chunk.length > self._parent_ends[-1]):
            self._stray_at = start
            self._blank_before_stray = self._data.read(max(start - len(_BLANK), 0), 2 * len(_BLANK)) == 2 * _BLANK
            self._is_over = True
            return
        if chunk.starts_recording and start != self._first:
            self._last_recording = start
            if not self._reader.follows_new_headers:
                self._on_ignored_header(start)
        if chunk.track is not None:
            self._promised_packets[chunk.track] += chunk.packets
            if chunk.track not in self._streams:
                self._unclaimed[start + chunk.payload] = chunk.track
        if chunk.children:
            self._parent_ends.append(start + chunk.length)
        self._position += chunk.children or chunk.length
        while self._parent_ends and self._position >= self._parent_ends[-1]:
            self._parent_ends.pop()

    @property
    def is_whole(self) -> bool:
        """Whether the file itself says that it is complete."""
        is_inside = self._parent_ends or (self._position > self._data.length and not self._reader.has_full_index)
        return self._reader.is_closed and not is_inside

    @property
    def is_cut(self) -> bool:
        if self._first is None or not self._data.has_ended or self.is_whole:
            return False
        if max([self._position, *self._parent_ends]) > self._data.length:
            return True
        return self._stray_at is None and self._reader.must_close

    def garbled_at(self, last_packet: int) -> int | None:
        """Where the chunks break off, unless only a trailer or padding follows."""
        if self._stray_at is None or self.is_whole:
            return None
        is_short = self._data.length - self._stray_at < MOST_PADDING and last_packet < self._stray_at
        is_harmless = not (self._parent_ends or self._blank_before_stray or self._reader.must_close)
        return None if is_short and is_harmless else self._stray_at

    def unread_recording(self, last_packet: int) -> int | None:
        """Where a file that was joined on begins, if the demuxer delivered nothing of it."""
        return self._last_recording if self._last_recording > last_packet else None

    def lost_packets(self, delivered: Counter[int]) -> int:
        """A declared track that gave no packet at all is of a kind that the demuxer does not support."""
        lost = 0
        for track, count in self._promised_packets.items():
            if track in self._streams:
                lost += max(count - delivered[self._streams[track]], 0)
            elif track not in self._reader.tracks:
                lost += count
        return lost
