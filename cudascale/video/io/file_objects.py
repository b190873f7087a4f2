"""Reads a user's binary file object, which is never closed here and may be shared by many handles."""

import io
import os
import stat
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from cudascale.video.io.handles import DiskHandle, Handle, PipeHandle, leave_open
from cudascale.video.io.urls import scrub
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
    """`size` bytes from `start` on, of a file object that can only be read at its one position."""

    def __init__(self, name: str, file: Any, start: int, size: int) -> None:
        super().__init__(name, size)
        self._file = file
        self._start = start

    def read_at(self, position: int, count: int) -> bytes:
        return _ask(self._read_fully, self._start + position, min(count, self.size - position))

    def _read_fully(self, position: int, missing: int) -> bytes:
        parts = []
        with _LOCKS.hold(self._file):
            if missing > 0:
                self._file.seek(position)
            while missing > 0:
                if not (part := _read(self._file, missing)):
                    raise FileError("the file object ends before the size that it gave")
                parts.append(part)
                missing -= len(part)
        return b"".join(parts)


def open_file_object(name: str, file: Any, is_inherited: bool) -> Handle:
    """The whole of a seekable file, wherever it stands, or the rest of one that is not seekable.

    `is_inherited` says that this process is a forked child of the one that was given the file.
    """
    return _ask(_open, name, file, is_inherited)


def descriptor_behind(file: Any) -> int | None:
    """Of the file on disk that holds the object's bytes, perhaps compressed or among others."""
    if isinstance(file, tempfile.SpooledTemporaryFile):  # Asking would move it to the disk, where it has no name.
        return None
    with suppress(OSError, ValueError, AttributeError):
        return int(_unwrap(file)[0].fileno())
    return None


def _open(name: str, file: Any, is_inherited: bool) -> Handle:
    if not _is_seekable(file):
        return PipeHandle(name, partial(_ask, _read_arrived, file), leave_open)
    file, start, size = _unwrap(file)
    if _is_plain_file(file) and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.flush()
        status = os.fstat(file.fileno())
        return DiskHandle(name, file, status, status.st_size if size is None else size, leave_open, start)
    if is_inherited and _shares_position_with_parent(file):
        raise FileError("a forked process cannot share this file object; open it there, or give a path or bytes")
    if size is None:
        with _LOCKS.hold(file):
            file.seek(0, os.SEEK_END)
            size = file.tell()
    return _SharedHandle(name, file, start, size)


def _is_seekable(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:  # A member of a tar file that is read as a stream raises this too.
        return hasattr(file, "seek") and not hasattr(file, "seekable")


def _unwrap(file: Any) -> tuple[Any, int, int | None]:
    """The file that holds the bytes, where they start in it, and how many they are unless they are all of it.

    The members of a tar file all move the archive's one position, so they can be read side by side only through it.
    """
    member: Any = file.raw if type(file) is tarfile.ExFileObject else None
    if member and len(member.map) == 1 and member.map[0][0]:  # It is stored in one piece, and not sparse.
        return member.fileobj, member.offset, member.size
    return (file.file if type(file) is tempfile._TemporaryFileWrapper else file), 0, None


def _is_plain_file(file: Any) -> bool:
    """Whether its bytes are its descriptor's. Those of a subclass or a wrapper, such as GzipFile, may not be."""
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return type(raw) is io.FileIO


def _shares_position_with_parent(file: Any) -> bool:
    return isinstance(file, zipfile.ZipExtFile | tempfile.SpooledTemporaryFile) or descriptor_behind(file) is not None


def _read_arrived(file: Any, count: int) -> bytes:
    """A buffered `read` would wait until it had all that was asked for."""
    if isinstance(file, io.BufferedIOBase):
        with suppress(io.UnsupportedOperation):
            return file.read1(count)
    return _read(file, count)


def _read(file: Any, count: int) -> bytes:
    data = file.read(count)
    if data is None:
        raise FileError("the file object does not wait for data; give a blocking one")
    if isinstance(data, str):
        raise FileError("the file object gives text; open it with 'rb'")
    return bytes(data)


def _ask[T](call: Callable[..., T], *args: object) -> T:
    """Makes whatever the user's object raises a FileError. It is not chained, since it may quote a signed URL."""
    try:
        return call(*args)
    except FileError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {scrub(str(error))}"
    raise FileError(f"the file object cannot be read ({reason})")
