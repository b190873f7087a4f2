"""An extended attribute on each result that says which input it was made from.

It lets a later run recognise a result without opening it. It is not among the file's bytes, so a file system without
extended attributes has none and most copies lose it. `cudascale.video.existing` then looks inside the files.
"""

import hashlib
import os
import stat
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

_ATTRIBUTE = "user.cudascale.source"


@dataclass(frozen=True)
class Receipt:
    """An input, as digests, so that a result gives away nothing about it."""

    path: str
    """Of its path from the result's folder, which stays the same when both are moved together."""
    version: str
    """Of its size and modification time."""

    @classmethod
    def for_source(cls, source: str, result: str | Path) -> Self | None:
        """The receipt that `result` would get if it were made now. None unless `source` is a regular file."""
        with suppress(OSError):
            if source != "-" and stat.S_ISREG((status := os.stat(source)).st_mode):
                path = os.path.relpath(os.path.realpath(source), os.path.dirname(os.path.realpath(result)))
                return cls(digest(path), _version(status))
        return None

    @classmethod
    def read(cls, result: str | Path) -> Self | None:
        """None if there is none, or if the file has been written to since, which leaves its attributes in place."""
        with suppress(OSError, ValueError, AttributeError):  # Python has extended attributes on Linux only.
            path, version, own_version = os.getxattr(result, _ATTRIBUTE).decode().split()
            if own_version == _version(os.stat(result)):
                return cls(path, version)
        return None

    def write(self, descriptor: int) -> None:
        """Onto a finished result."""
        with suppress(OSError, AttributeError):
            os.setxattr(descriptor, _ATTRIBUTE, " ".join([*astuple(self), _version(os.fstat(descriptor))]).encode())


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _version(status: os.stat_result) -> str:
    return digest(f"{status.st_size} {status.st_mtime_ns}")
