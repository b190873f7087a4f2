"""Where an output goes. A file appears whole or not at all, and an input is never written to."""

import fcntl
import hashlib
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from cudascale.video.report import FileError


class Target:
    """The unfinished file has a name that follows from the target's, and is locked while it is written.

    So a run can tell one that a killed process left, which it removes, from one that another run is writing.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._path = Path(os.path.realpath(name))
        self.is_stream = name == "-" or _is_device_or_pipe(name) or _is_device_or_pipe(self._path)
        digest = hashlib.sha256(os.fsencode(self._path.name)).hexdigest()[:16]
        self._partial = self._path.parent / f".cudascale-{digest}.part"
        self._file: BinaryIO | None = None

    @property
    def exists(self) -> bool:
        return not self.is_stream and os.path.exists(self._path)

    def is_same_as(self, other: "Target") -> bool:
        return self._path == other._path

    def check(self, source: str) -> None:
        if self.name == "-" and os.isatty(1):
            raise FileError("standard output is a terminal; pipe it somewhere, or name a file")
        if self.name.endswith(os.sep) or (self.name != "-" and os.path.isdir(self._path)):
            raise FileError("the output is a folder; name a file in it")
        with suppress(OSError):
            written = os.stat(1 if self.name == "-" else self._path)
            if stat.S_ISREG(written.st_mode) and os.path.samestat(written, os.stat(0 if source == "-" else source)):
                raise FileError("the output is the input itself; give it another name")

    def remove_leftover(self) -> None:
        with suppress(OSError), open(os.open(self._partial, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as left:
            fcntl.flock(left, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._is_partial(left):
                self._partial.unlink()

    def open(self) -> BinaryIO:
        if self.is_stream:
            self._file = open(1 if self.name == "-" else self.name, "wb", buffering=0, closefd=self.name != "-")  # noqa: SIM115
            return self._file
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"the output's folder cannot be made: {error.strerror}") from None
        try:
            self._file = open(self._partial, "xb+", buffering=0)  # noqa: SIM115
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (FileExistsError, BlockingIOError):
            raise FileError("another run is writing this output") from None
        return self._file

    def reopen(self, *_: object) -> BinaryIO:
        """MP4's muxer reads the file back to move its index to the front."""
        return open(self._partial, "rb", buffering=0)

    def commit(self, overwrite: bool) -> None:
        if self.is_stream or self._file is None:
            return
        os.fsync(self._file.fileno())
        if not self._is_partial(self._file) or (self.exists and not overwrite):
            raise FileError("another run has written this output meanwhile")
        with suppress(OSError):
            shutil.copymode(self._path, self._partial)
        self._partial.replace(self._path)
        with suppress(OSError):  # Not every file system can flush a folder.
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def close(self) -> None:
        """Removes what has not been committed."""
        if self._file is not None:
            if not self.is_stream and self._is_partial(self._file):
                self._partial.unlink()
            self._file.close()
            self._file = None

    def _is_partial(self, file: BinaryIO) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), self._partial.lstat())
        except FileNotFoundError:
            return False


def _is_device_or_pipe(path: str | Path) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
