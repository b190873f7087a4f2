"""Where an output goes. A file appears whole or not at all, and an input is never written to."""

import fcntl
import os
import stat
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from cudascale.video.io.input import Input
from cudascale.video.io.permissions import ANYONE, OWNER_ONLY, Permissions, widen
from cudascale.video.io.receipt import Receipt, digest
from cudascale.video.io.terminal import refuse_terminal_output
from cudascale.video.report import FileError

# A lock file cannot tell whether a process on another host is alive. One that has not written for this long is not.
_ABANDONED_SECONDS = 600


class Target:
    """An output's file, from before it is created until it has its name. `source` is the input that it is made from.

    The unfinished file has a name that follows from the target's, and is locked while it is written. So a run can tell
    one that a killed process left, which it removes, from one that another run is writing.
    """

    def __init__(self, name: str, source: Input | str | None = None, *, has_receipt: bool = True) -> None:
        """A result that is not the whole of `source`, rescaled, must not have a receipt for it."""
        self.name = name
        self._path = Path(os.path.realpath(name))
        self.is_stream = name == "-" or is_device_or_pipe(name) or is_device_or_pipe(self._path)
        self._partial = self._path.parent / f".cudascale-{digest(self._path.name)}.part"
        self._lock_file = self._partial.with_suffix(".lock")
        self._locks = ExitStack()
        self._file: BinaryIO | None = None
        self._is_private = False
        # Both are taken before the input is read, so that a change during the run shows as one afterwards.
        input = None if source is None else Input.of(source)
        local_file = input.local_file() if input else None
        self._receipt = Receipt.for_source(input.path, self._path) if has_receipt and input and input.path else None
        self._source_permissions = None if local_file is None else Permissions.of(local_file)

    @property
    def exists(self) -> bool:
        return not self.is_stream and os.path.exists(self._path)

    @property
    def is_up_to_date(self) -> bool:
        """Whether its receipt shows that it was made from the input as that is now."""
        return self._receipt is not None and Receipt.read(self._path) == self._receipt

    def is_same_as(self, other: "Target") -> bool:
        return self._path == other._path

    def check(self, source: Input | str) -> None:
        if self.name == "-":
            refuse_terminal_output()
        if self.name.endswith(os.sep) or (self.name != "-" and os.path.isdir(self._path)):
            raise FileError("the output is a folder; name a file in it")
        if (local_file := Input.of(source).local_file()) is None:
            return
        with suppress(OSError):
            written = os.stat(1 if self.name == "-" else self._path)
            if stat.S_ISREG(written.st_mode) and os.path.samestat(written, os.stat(local_file)):
                raise FileError("the output is the input itself; give it another name")

    def remove_leftover(self) -> None:
        flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(self._partial, flags), "wb") as left, self._locks:
            if time.time() - os.fstat(left.fileno()).st_mtime > _ABANDONED_SECONDS:
                self._lock_file.unlink(missing_ok=True)
            self._lock(left)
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
        # Whoever opens a file keeps it open whatever its mode becomes, so it must be private from the start.
        source = self._source_permissions
        self._is_private = self.exists or (source is not None and not source.is_public)
        mode = OWNER_ONLY if self._is_private else ANYONE
        try:
            self._file = open(os.open(self._partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "rb+", buffering=0)  # noqa: SIM115
            self._lock_file.unlink(missing_ok=True)  # Any that is there has outlived its unfinished file.
            self._lock(self._file)
        except (FileExistsError, BlockingIOError, TimeoutError):
            raise FileError(f"another run is writing this output; if none is, delete {self._partial}") from None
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
        if self._receipt:
            self._receipt.write(self._file.fileno())
        if self._is_private:
            widen(self._file.fileno(), self._source_permissions, Permissions.of(self._path))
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
            self._locks.close()

    def _lock(self, file: BinaryIO) -> None:
        """Raises BlockingIOError or TimeoutError if a living run has the lock."""
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            # Some cluster file systems have no flock. A lock file names its process, so a dead one's is taken over.
            from filelock import SoftFileLock

            # The wait gives it a second attempt, after the one that removes a dead process's file.
            self._locks.enter_context(SoftFileLock(self._lock_file, timeout=0.2, thread_local=False))

    def _is_partial(self, file: BinaryIO) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), self._partial.lstat())
        except FileNotFoundError:
            return False


def is_device_or_pipe(path: str | Path) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
