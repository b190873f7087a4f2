"""What a video is read from: a path, bytes, a file object or a URL."""

import io
import os
import stat
from contextlib import suppress
from typing import Protocol

from cudascale.core.errors import InvalidTypeError
from cudascale.video.io.file_objects import open_file_object
from cudascale.video.io.handles import DiskHandle, Handle, MemoryHandle, PipeHandle
from cudascale.video.report import FileError
from cudascale.video.runtime import logs

STANDARD_INPUT = "-"


class Readable(Protocol):
    """A binary file object."""

    def read(self, count: int, /) -> bytes | None: ...


type SourceLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Readable


class Input:
    """A video's source, which can be opened any number of times and holds nothing open in between."""

    def __init__(self, name: str) -> None:
        self.name = name
        """For reports and errors."""
        self._version: object = None
        self._is_spent = False

    @staticmethod
    def of(source: "SourceLike | Input") -> "Input":
        """Checks the argument, and opens nothing."""
        if isinstance(source, Input):
            return source
        if isinstance(source, str | os.PathLike):
            return _Path(os.fsdecode(source))
        if isinstance(source, bytes | bytearray | memoryview):
            return _Bytes(bytes(source))  # This copies only what could change under a reader.
        if isinstance(source, io.TextIOBase):
            raise InvalidTypeError("source is a text file; open it with 'rb'")
        if callable(getattr(source, "read", None)):
            return _FileObject(source)
        raise InvalidTypeError(f"source is {type(source).__name__}; expected a path, a URL, bytes or a binary file")

    def open(self) -> Handle:
        """A new handle. Raises FileError if the input is not what it was when it was first opened."""
        if self._is_spent:
            raise FileError("the input is a pipe, which can be read only once")
        handle = self._open()
        if not handle.seekable():
            self._is_spent = True
            return handle
        if self._version is None:
            self._version = handle.version()
        has_changed = handle.version() != self._version
        if has_changed or not handle.size:
            handle.close()
            raise FileError("the input has changed since it was opened" if has_changed else "the input is empty")
        return handle

    def __repr__(self) -> str:
        return f"Input({self.name!r})"

    def _open(self) -> Handle:
        raise NotImplementedError


class _Path(Input):
    """A file by its name, or standard input."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._path = name
        if name and name != STANDARD_INPUT and not os.path.isabs(name):
            with suppress(OSError):  # It stays the same file if the program moves to another folder.
                self._path = os.path.join(os.getcwd(), name)

    def _open(self) -> Handle:
        is_named = self._path != STANDARD_INPUT
        try:
            file = io.FileIO(self._path if is_named else 0, closefd=is_named)
        except (OSError, ValueError) as error:
            raise FileError(f"the input cannot be opened: {logs.reason(error)}") from None
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return DiskHandle(self.name, file, status, status.st_size, file.close)
        if file.isatty():
            file.close()
            raise FileError("a terminal is no video; pipe one in")
        if stat.S_ISBLK(status.st_mode):
            return DiskHandle(self.name, file, status, file.seek(0, os.SEEK_END), file.close)
        return PipeHandle(self.name, file.read, file.close)


class _Bytes(Input):
    """A whole file in memory."""

    def __init__(self, data: bytes) -> None:
        super().__init__("<bytes>")
        self._data = data

    def _open(self) -> Handle:
        return MemoryHandle(self.name, self._data)


class _FileObject(Input):
    """A file that the user has opened."""

    def __init__(self, file: Readable) -> None:
        name = getattr(file, "name", None)
        super().__init__(name if isinstance(name, str) and name else "<file object>")
        self._file = file

    def _open(self) -> Handle:
        return open_file_object(self.name, self._file)
