"""Keeps a result from being readable by anyone who cannot read its input, or the file that it replaces."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

OWNER_ONLY = 0o600
ANYONE = 0o666
_READ_BY_ALL = stat.S_IRGRP | stat.S_IROTH


@dataclass(frozen=True)
class Permissions:
    """A file's mode bits and group."""

    mode: int
    group: int

    @classmethod
    def of(cls, file: str | Path | int) -> Self | None:
        """None for what is missing or is not a regular file. A pipe's mode says nothing about what comes through it."""
        try:
            status = os.stat(file)
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        mode = status.st_mode & 0o777
        if not mode & stat.S_IROTH and _has_acl(file):
            # With an ACL, the group's bits are a limit on the users that it names, and grant the group nothing.
            mode &= ~stat.S_IRWXG
        return cls(mode, status.st_gid)

    @property
    def is_public(self) -> bool:
        return self.mode & _READ_BY_ALL == _READ_BY_ALL


def widen(descriptor: int, source: Permissions | None, replaced: Permissions | None) -> None:
    """Gives a file that was created OWNER_ONLY the mode that it replaces, or the usual one, within the source's."""
    mode = replaced.mode if replaced else ANYONE & ~_umask()
    if restricted := [each for each in (source, replaced) if each and not each.is_public]:
        group = restricted[0].group
        is_shared = all(each.group == group and each.mode & stat.S_IRGRP for each in restricted)
        mode &= ~stat.S_IRWXO
        # The group's bits would also admit the users of an ACL that the file has inherited from its folder.
        if not is_shared or _has_acl(descriptor) or not _set_group(descriptor, group):
            mode &= ~stat.S_IRWXG
    with suppress(OSError):  # FAT and some network file systems have no modes.
        os.fchmod(descriptor, mode)


def _set_group(descriptor: int, group: int) -> bool:
    """Fails for a user who is not in the group."""
    with suppress(OSError):
        os.fchown(descriptor, -1, group)
    return os.fstat(descriptor).st_gid == group


def _has_acl(file: str | Path | int) -> bool:
    with suppress(OSError, AttributeError):  # Python has extended attributes on Linux only.
        return "system.posix_acl_access" in os.listxattr(file)
    return False


def _umask() -> int:
    """`os.umask` reads the mask only by changing it, which would affect the files that other threads create."""
    with suppress(OSError):
        if match := re.search(rb"Umask:\s*([0-7]+)", Path("/proc/self/status").read_bytes()):
            return int(match[1], 8)
    return 0o077
