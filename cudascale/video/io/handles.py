"""Open inputs. Each handle has a position of its own, so that any number can read one input at once."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any

from cudascale.video.report import FileError

_LAST_POSITION = 2**62


class Handle:
    """An open input, as FFmpeg and the damage audit read it. A subclass says how to read at a position."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        """FFmpeg takes its extension as a hint at the container."""
        self.size = size
        """In bytes, when it was opened. A pipe has 0."""
        self._position = 0

    def read_at(self, position: int, count: int) -> bytes:
        """Gives fewer than `count` bytes only at the end, and leaves the handle's own position alone."""
        raise NotImplementedError

    def read(self, count: int) -> bytes:
        """Gives up to `count` bytes, and none only at the end."""
        data = self.read_at(self._position, count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """A damaged index can point anywhere. The demuxer gets over an error code, but not an exception."""
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if not 0 <= position <= _LAST_POSITION:
            return -errno.EINVAL
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def version(self) -> object:
        """Something that differs between two handles if the input has changed between their openings."""
        return self.size

    def change(self) -> str | None:
        """What has happened to the input since this handle was opened, as a verb."""
        return None

    def close(self) -> None:
        """Frees what the handle itself has opened."""


class MemoryHandle(Handle):
    """Bytes in memory."""

    def __init__(self, name: str, data: bytes) -> None:
        super().__init__(name, len(data))
        self._data = data

    def read_at(self, position: int, count: int) -> bytes:
        return self._data[position : position + count]


class DiskHandle(Handle):
    """`size` bytes of a file on disk, from `start` on. The position that a fork shares is never used."""

    def __init__(
        self, name: str, file: Any, status: os.stat_result, size: int, close: Callable[[], object], start: int = 0
    ) -> None:
        super().__init__(name, size)
        self._file = file
        self._opened = status
        self._close = close
        self._start = start

    def read_at(self, position: int, count: int) -> bytes:
        count = min(count, self.size - position)
        return os.pread(self._descriptor(), count, self._start + position) if count > 0 else b""

    def version(self) -> object:
        return self.size, self._opened.st_mtime_ns

    def change(self) -> str | None:
        now = os.fstat(self._descriptor())
        if now.st_size != self._opened.st_size:
            return "grew" if now.st_size > self._opened.st_size else "shrank"
        return "was rewritten" if now.st_mtime_ns != self._opened.st_mtime_ns else None

    def close(self) -> None:
        self._close()

    def duplicate(self) -> "DiskHandle":
        """A handle on the same bytes, which stays open when this one's file is closed."""
        file = io.FileIO(os.dup(self._descriptor()))
        return DiskHandle(self.name, file, self._opened, self.size, file.close, self._start)

    def _descriptor(self) -> int:
        """Asked for each time, since the number of a file that has been closed is soon another file's."""
        if self._file.closed:
            raise FileError("the file object has been closed")
        return int(self._file.fileno())


class PipeHandle(Handle):
    """An input that can be read only once, in order. `read` gives what has arrived without waiting for more."""

    def __init__(self, name: str, read: Callable[[int], bytes], close: Callable[[], object]) -> None:
        super().__init__(name, 0)
        self._read = read
        self._close = close

    def read_at(self, position: int, count: int) -> bytes:
        raise FileError("a pipe can only be read in order")

    def read(self, count: int) -> bytes:
        data = self._read(count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return -errno.ESPIPE

    def seekable(self) -> bool:
        return False

    def close(self) -> None:
        self._close()


def leave_open() -> None:
    """Stands for `close` where the file is the user's."""
