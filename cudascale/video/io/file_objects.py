"""Reads a user's binary file object, which is never closed here and may be shared by many handles."""

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cudascale.video.io.handles import DiskHandle, Handle, PipeHandle, leave_open
from cudascale.video.report import FileError


class _Locks:
    """A lock for each file object that is being read, since a seek and its read must not be parted."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._users: dict[int, tuple[threading.Lock, int]] = {}

    @contextmanager
    def hold(self, file: object) -> Iterator[None]:
        key = id(file)
        with self._guard:
            lock, users = self._users.get(key) or (threading.Lock(), 0)
            self._users[key] = lock, users + 1
        try:
            with lock:
                yield
        finally:
            with self._guard:
                _, users = self._users.pop(key)
                if users > 1:
                    self._users[key] = lock, users - 1

    def forget_other_threads(self) -> None:
        self._guard = threading.Lock()
        self._users = {}


_LOCKS = _Locks()
os.register_at_fork(after_in_child=_LOCKS.forget_other_threads)


class _SharedHandle(Handle):
    """A file object that can only be read at its one position."""

    def __init__(self, name: str, file: Any) -> None:
        self._file = file
        with self._borrowed():
            file.seek(0, os.SEEK_END)
            size = file.tell()
        super().__init__(name, size)

    def read_at(self, position: int, count: int) -> bytes:
        missing = min(count, self.size - position)
        parts = []
        with self._borrowed():
            if missing > 0:
                self._file.seek(position)
            while missing > 0:
                if not (part := _read(self._file, missing)):
                    raise FileError("the file object ends before the size that it gave")
                parts.append(part)
                missing -= len(part)
        return b"".join(parts)

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        with _LOCKS.hold(self._file), _as_file_error():
            yield


def open_file_object(name: str, file: Any) -> Handle:
    """The whole of a seekable file, wherever it stands, or the rest of one that is not seekable."""
    with _as_file_error():
        if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
            return PipeHandle(name, partial(_read_pipe, file), leave_open)
        if _is_plain_file(file) and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.flush()
            status = os.fstat(file.fileno())
            return DiskHandle(name, file, status, status.st_size, leave_open)
    return _SharedHandle(name, file)


def _is_plain_file(file: Any) -> bool:
    """Whether its bytes are its descriptor's. Those of a subclass or a wrapper, such as GzipFile, may not be."""
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return type(raw) is io.FileIO


def _read_pipe(file: Any, count: int) -> bytes:
    with _as_file_error():
        # A buffered `read` would wait until it had all that was asked for.
        return bytes(file.read1(count)) if isinstance(file, io.BufferedReader) else _read(file, count)


def _read(file: Any, count: int) -> bytes:
    data = file.read(count)
    if data is None:
        raise FileError("the file object does not wait for data; give a blocking one")
    if isinstance(data, str):
        raise FileError("the file object gives text; open it with 'rb'")
    return bytes(data)


@contextmanager
def _as_file_error() -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        raise FileError(f"the file object cannot be read: {str(error) or type(error).__name__}") from error
