"""What a video is read from: a path, bytes, a file object or a URL."""

import io
import os
import pickle
import stat
from contextlib import closing, suppress
from functools import partial
from typing import Protocol

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.video.io.handles import DiskHandle, Handle, MemoryHandle, PipeHandle
from cudascale.video.io.terminal import refuse_terminal_input
from cudascale.video.io.urls import is_url, local_path, name_of
from cudascale.video.report import FileError

STANDARD_INPUT = "-"
_COPY_BYTES = 2**20


class Readable(Protocol):
    """A binary file object."""

    def read(self, count: int, /) -> bytes | None: ...


type SourceLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Readable


class Input:
    """A video's source, which can be opened any number of times and holds nothing open in between."""

    def __init__(self, name: str) -> None:
        self.name = name
        """For reports and errors. It holds no credentials."""
        self.path: str | None = None
        """Of an input that is a file on this machine and was given by its name."""
        self._version: object = None
        self._is_spent = False

    @staticmethod
    def of(source: "SourceLike | Input") -> "Input":
        """Checks the argument, and opens nothing."""
        if isinstance(source, Input):
            return source
        if isinstance(source, str | os.PathLike):
            return _by_name(os.fsdecode(source))
        if isinstance(source, bytes | bytearray | memoryview):
            return _Bytes("<bytes>", bytes(source))  # This copies only what could change under a reader.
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

    def local_file(self) -> str | int | None:
        """The path or descriptor of the file on this machine that the bytes come from, for `os.stat`."""
        return self.path

    def refuse_if_replaced(self) -> None:
        """Raises FileError if the file has been deleted, or another has taken its name, since it was first opened."""

    def detached(self) -> "Input":
        """The same video, whatever the user does next with the object that gave it. Call its `release` when done."""
        return self

    def release(self) -> None:
        """Frees what `detached` has taken."""

    def __repr__(self) -> str:
        return f"Input({self.name!r})"

    def _open(self) -> Handle:
        raise NotImplementedError


def _by_name(text: str) -> Input:
    if not text:
        raise InvalidValueError("source is '', which no file can be called")
    path = local_path(text) if is_url(text) else text
    if "\0" in (path or text):
        raise InvalidValueError(f"source {quote(name_of(text))} holds a NUL character, which no file's name can")
    return _Url(text) if path is None else _Path(name_of(text), path)


class _Path(Input):
    """A file on this machine, or standard input."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name)
        self._first_status: os.stat_result | None = None
        if path != STANDARD_INPUT:
            with suppress(OSError):  # It stays the same file if the program moves to another folder.
                path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            self.path = path

    def local_file(self) -> str | int:
        return self.path or 0

    def refuse_if_replaced(self) -> None:
        with suppress(OSError):
            if self._first_status is None or os.path.samestat(self._first_status, os.stat(self.local_file())):
                return
        self.open().close()  # Some network file systems renumber a file that is still the same, so this decides.

    def _open(self) -> Handle:
        try:
            file = io.FileIO(self.local_file(), closefd=self.path is not None)
        except OSError as error:
            raise FileError(f"the input cannot be opened: {error.strerror}") from None
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            self._first_status = self._first_status or status
            return DiskHandle(self.name, file, status, status.st_size, file.close)
        try:
            refuse_terminal_input(file.fileno())
        except FileError:
            file.close()
            raise
        if stat.S_ISBLK(status.st_mode):
            return DiskHandle(self.name, file, status, file.seek(0, os.SEEK_END), file.close)
        return PipeHandle(self.name, file.read, file.close)


class _Url(Input):
    """A file that fsspec can fetch."""

    def __init__(self, url: str) -> None:
        super().__init__(name_of(url))
        self._url = url

    def _open(self) -> Handle:
        from cudascale.video.io.remote import open_remote  # Only a URL should pay for importing it.

        return open_remote(self._url, self)


class _Bytes(Input):
    """A whole file in memory."""

    def __init__(self, name: str, data: bytes) -> None:
        super().__init__(name)
        self._data = data

    def _open(self) -> Handle:
        return MemoryHandle(self.name, self._data)


class _Duplicate(Input):
    """A file on disk that the user has opened, through a descriptor that stays open until `release`."""

    def __init__(self, handle: DiskHandle) -> None:
        super().__init__(handle.name)
        self._handle = handle.duplicate()

    def release(self) -> None:
        self._handle.close()

    def _open(self) -> Handle:
        return self._handle.duplicate()


class _FileObject(Input):
    """A file that the user has opened."""

    def __init__(self, file: Readable) -> None:
        name = getattr(file, "name", None)
        super().__init__(name_of(name) if isinstance(name, str) and name else "<file object>")
        self._file = file
        self._process = os.getpid()

    def local_file(self) -> int | None:
        from cudascale.video.io.file_objects import descriptor_behind

        return descriptor_behind(self._file)

    def detached(self) -> Input:
        try:
            with closing(self._open()) as handle:
                if isinstance(handle, DiskHandle):
                    return _Duplicate(handle)
                return _Bytes(self.name, b"".join(iter(partial(handle.read, _COPY_BYTES), b"")))
        except (FileError, OSError) as error:
            raise FileError(f"{self.name}: {error}") from None

    def __getstate__(self) -> dict[str, object]:
        try:
            pickle.dumps(self._file)  # Its error would otherwise be raised later, where it cannot be explained.
        except (TypeError, AttributeError, pickle.PicklingError):
            raise InvalidTypeError(f"the open file {self.name} cannot be pickled; give a path or bytes") from None
        return vars(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        """An unpickled file object is this process's own."""
        vars(self).update(state, _process=os.getpid())

    def _open(self) -> Handle:
        from cudascale.video.io.file_objects import open_file_object  # It imports tarfile and zipfile.

        return open_file_object(self.name, self._file, is_inherited=os.getpid() != self._process)
