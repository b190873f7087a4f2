"""An input's bytes, for checks that read them beside the demuxer."""

import errno
import io
import os
from collections.abc import Callable
from typing import BinaryIO

_BLOCK_BYTES = 1 << 16


class InputFile(io.FileIO):
    """A file for a demuxer to read."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """A damaged index can point anywhere. The demuxer gets over an error code, but not an exception."""
        try:
            return super().seek(offset, whence)
        except OSError as error:
            return -(error.errno or errno.EINVAL)


class FileBytes:
    """A file that can be read anywhere. `opened` is its status from before the demuxer began."""

    def __init__(self, descriptor: int, opened: os.stat_result | None) -> None:
        self._descriptor = descriptor
        self._opened = opened or os.fstat(descriptor)
        self._block = b""
        self._block_start = 0
        self.length = self._opened.st_size
        self.has_ended = True

    def read(self, position: int, count: int) -> bytes:
        """Small reads are served from a block, since each system call hands the GIL to another thread."""
        offset = position - self._block_start
        if offset < 0 or offset + count > len(self._block):
            self._block = os.pread(self._descriptor, max(count, _BLOCK_BYTES), position)
            self._block_start = position
            offset = 0
        return self._block[offset : offset + count]

    def change(self) -> str | None:
        """What has happened to the file since it was opened, as a verb."""
        now = os.fstat(self._descriptor)
        if now.st_size != self._opened.st_size:
            return "grew" if now.st_size > self._opened.st_size else "shrank"
        return "was rewritten" if now.st_mtime_ns != self._opened.st_mtime_ns else None


class PipeBytes:
    """What has come through a pipe, kept until it has been checked. The demuxer reads from `tap`."""

    def __init__(self, pipe: BinaryIO) -> None:
        self.tap = Tap(pipe, self._receive)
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

    def _receive(self, data: bytes) -> None:
        self._kept += data
        self.length += len(data)
        self.has_ended = not data
        if self._check:
            needed = max(self.length - self._check(), 0)
            del self._kept[: max(len(self._kept) - needed, 0)]


class Tap:
    """A pipe that shows a listener whatever is read from it."""

    def __init__(self, pipe: BinaryIO, listener: Callable[[bytes], None]) -> None:
        self._pipe = pipe
        self._listener = listener
        self.name = pipe.name

    def read(self, count: int) -> bytes:
        data = self._pipe.read(count)
        self._listener(data)
        return data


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
