"""The file object that FFmpeg's demuxer reads."""

import os
from collections.abc import Callable

from cudascale.video.io.handles import Handle
from cudascale.video.report import FileError

LONGEST_READ = 1 << 18
_SHORTEST_READ = 1 << 15


class Feed:
    """A handle as FFmpeg sees it. `listener` is shown whatever is read.

    FFmpeg always asks for a full buffer. It gets little after a seek and more as it reads on, so that headers and
    single frames cost few bytes, and a whole file few calls.
    """

    def __init__(self, handle: Handle, listener: Callable[[bytes], None] | None = None) -> None:
        self.name = handle.name
        self.tell = handle.tell
        self.seekable = handle.seekable
        self._handle = handle
        self._listener = listener
        self._read_since_seek = 0
        self._failure: BaseException | None = None

    def run[**P, T](self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Makes a call into FFmpeg, and raises what a read raised during it. FFmpeg took that for the file's end."""
        try:
            result = call(*args, **kwargs)
        except Exception:
            if self._failure is None:
                raise
        if (failure := self._failure) is None:
            return result
        # Every later call fails too, or the file would seem to end here. But Ctrl-C must be raised only once.
        if not isinstance(failure, Exception):
            self._failure = FileError("an earlier read was interrupted")
        raise failure

    def read(self, count: int) -> bytes:
        if self._failure is not None:
            return b""
        try:
            data = self._handle.read(min(count, max(self._read_since_seek // 2, _SHORTEST_READ)))
            self._read_since_seek += len(data)
            if self._listener:
                self._listener(data)
        except BaseException as error:
            self._failure = error
            return b""
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._read_since_seek = 0
        return self._handle.seek(offset, whence)
