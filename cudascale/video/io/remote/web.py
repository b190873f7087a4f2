"""Files on web servers: by ranges where the server allows that, and otherwise from the start."""

import tempfile
from contextlib import closing

from cudascale.video.io.handles import Handle, PipeHandle
from cudascale.video.io.remote.blocks import BLOCK_BYTES, BlockHandle, has_first_block
from cudascale.video.io.remote.download import Download
from cudascale.video.io.urls import file_name_in
from cudascale.video.report import FileError

_PIECE_BYTES = 1 << 20


def open_web(url: str, owner: object) -> Handle:
    """One request tells the size, whether there are ranges, and the first bytes. A signed URL would refuse a HEAD."""
    download = Download(url, 0, 1 if has_first_block(owner) else BLOCK_BYTES)
    try:
        if download.is_range:
            with closing(download):
                start = download.read_all()
            return BlockHandle(_RangedFile(url, download), owner, start)
        if download.size is not None:
            return BlockHandle(_SpooledFile(url, download), owner)
        # With no length it may be live, and never end. But a plain MP4 is not, and may have its index last.
        start = download.peek(BLOCK_BYTES)
        if start[4:8] == b"ftyp" and b"mvex" not in start:
            return BlockHandle(_SpooledFile(url, download), owner)
        return PipeHandle(file_name_in(url), download.read, download.close)
    except BaseException:
        download.close()
        raise


class _RangedFile:
    """A `RemoteFile` on a server that sends any range."""

    def __init__(self, url: str, first: Download) -> None:
        assert first.size is not None
        self._url = url
        self._first = first
        self.name = file_name_in(url)
        self.size = first.size
        self.version: object = first.version

    def fetch(self, start: int, end: int) -> bytes:
        with closing(Download(self._url, start, end, like=self._first)) as download:
            return download.read_all()

    def has_changed(self) -> bool:
        """Each answer is checked as it comes."""
        return False

    def close(self) -> None:
        """Nothing stays open between two fetches."""


class _SpooledFile:
    """A `RemoteFile` that comes only from its start. What has come is kept in a nameless temporary file."""

    def __init__(self, url: str, download: Download) -> None:
        self._download = download
        self._spool = tempfile.SpooledTemporaryFile(_PIECE_BYTES)  # noqa: SIM115
        self._length = 0
        self.name = file_name_in(url)
        self.version: object = download.version
        while download.size is None and self._extend():
            pass
        self.size = self._length if download.size is None else download.size

    def fetch(self, start: int, end: int) -> bytes:
        while self._length < end and self._extend():
            pass
        self._spool.seek(start)
        return self._spool.read(end - start)

    def has_changed(self) -> bool:
        """Each answer is checked as it comes."""
        return False

    def close(self) -> None:
        self._download.close()
        self._spool.close()

    def _extend(self) -> bool:
        """False at the end of the file."""
        data = self._download.read(_PIECE_BYTES)
        try:
            self._spool.seek(self._length)
            self._spool.write(data)
            self._spool.flush()
        except OSError as error:
            reason = f"{error.strerror} in {tempfile.gettempdir()}"
            raise FileError(f"the server sends no ranges, and the input cannot be kept: {reason}") from None
        self._length += len(data)
        return bool(data)
