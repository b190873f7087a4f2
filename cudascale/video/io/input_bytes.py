"""An input's bytes, for checks that read them beside the demuxer."""

from collections.abc import Callable

from cudascale.video.io.handles import Handle

_BLOCK_BYTES = 1 << 16


class FileBytes:
    """A file that can be read anywhere."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._block = b""
        self._block_start = 0
        self.length = handle.size
        self.has_ended = True

    def read(self, position: int, count: int) -> bytes:
        """Small reads are served from a block, since each system call hands the GIL to another thread."""
        offset = position - self._block_start
        if offset < 0 or offset + count > len(self._block):
            self._block = self._handle.read_at(position, max(count, _BLOCK_BYTES))
            self._block_start = position
            offset = 0
        return self._block[offset : offset + count]


class PipeBytes:
    """What has come through a pipe, kept until it has been checked."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._check: Callable[[], int] | None = None
        self.length = 0
        self.has_ended = False

    def read(self, position: int, count: int) -> bytes:
        offset = position - (self.length - len(self._kept))
        return bytes(self._kept[offset : offset + count])

    def follow(self, check: Callable[[], int]) -> None:
        """`check` is called as bytes come, and returns the position of the first one that it still needs."""
        self._check = check

    def receive(self, data: bytes) -> None:
        self._kept += data
        self.length += len(data)
        self.has_ended = not data
        if self._check:
            needed = max(self.length - self._check(), 0)
            del self._kept[: max(len(self._kept) - needed, 0)]


type InputBytes = FileBytes | PipeBytes


class Tail:
    """An input from `position` on, for a second demuxer to read in order. A pipe ends with what has come so far."""

    def __init__(self, data: InputBytes, position: int) -> None:
        self._data = data
        self._position = position

    def read(self, count: int) -> bytes:
        data = self._data.read(self._position, count)
        self._position += len(data)
        return data
