"""One HTTP download on fsspec's session, which carries on from where it was if the connection drops.

fsspec's own files hide the status and the headers, and so cannot tell a range from a whole file, nor one version of a
file from the next. No error of aiohttp's is chained or quoted, since they hold the URL.
"""

import os
import re
import time
from collections.abc import Awaitable, Callable
from functools import cache
from http.client import responses
from typing import Any

import aiohttp
import fsspec
import yarl
from fsspec.asyn import sync

from cudascale.video.report import FileError

RETRY_SECONDS = 0.1, 0.4, 1.5
"""The waits between attempts that bring no new byte."""
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=30)
_PASSING_STATUSES = 408, 429, 500, 502, 503, 504
_WHOLE, _PARTIAL, _BEYOND_THE_END = 200, 206, 416
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_PIECE_BYTES = 1 << 20


class _Failure(Exception):
    """Why an attempt has failed, in words that are safe to show."""

    def __init__(self, reason: str, may_pass: bool) -> None:
        super().__init__(reason)
        self.may_pass = may_pass


class Download:
    """The bytes of a URL from `start` to `end`, or to the file's end if the server sends no ranges.

    It raises FileError unless they all come, and all from the version of the file that `like` had.
    """

    def __init__(self, url: str, start: int, end: int, like: "Download | None" = None) -> None:
        self._url = url
        self._position = start
        self._end: int | None = end
        self._response: Any = None
        self._response_position = 0
        self._response_end: int | None = None
        self._peeked = b""
        self._is_first = like is None
        self.is_range = True
        self.size: int | None = like.size if like else None
        """Of the whole file, if the server tells it."""
        self.version: str | None = like.version if like else None
        self._retry(self._connect)

    def read(self, count: int) -> bytes:
        """What has arrived, up to `count` bytes. It is empty only at the end."""
        if self._peeked:
            data = self._peeked[:count]
            self._peeked = self._peeked[count:]
            return data
        return self._retry(lambda: self._read(count))

    def read_all(self) -> bytes:
        return b"".join(iter(lambda: self.read(_PIECE_BYTES), b""))

    def peek(self, count: int) -> bytes:
        """The next `count` bytes, or all that are left, which `read` will give again."""
        while len(self._peeked) < count and (data := self._retry(lambda: self._read(count))):
            self._peeked += data
        return self._peeked[:count]

    def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            _client(os.getpid()).loop.call_soon_threadsafe(response.close)

    def _retry[T](self, attempt: Callable[[], T]) -> T:
        waits = iter(RETRY_SECONDS)
        while True:
            try:
                return attempt()
            except _Failure as failure:
                self.close()
                reason = str(failure)
                # A stream of no length may be live, and would then begin again with other bytes.
                can_resume = self._is_first or self.size is not None
                wait = next(waits, None) if failure.may_pass and can_resume else None
            if wait is None:
                raise FileError(f"the input cannot be fetched: {reason}")
            time.sleep(wait)

    def _read(self, count: int) -> bytes:
        while self._end is None or self._position < self._end:
            if self._response is None:
                self._connect()
            # A server without ranges starts again from the first byte.
            surplus = self._position - self._response_position
            wanted = count if self._end is None else min(count, self._end - self._position)
            data: bytes = _run(self._response.content.read, min(surplus, _PIECE_BYTES) or wanted)
            self._response_position += len(data)
            if data and not surplus:
                self._position += len(data)
                return data
            if not data and self._end is None:
                break
            if not data and self._response_position == self._response_end:
                self.close()  # A server may send less of a range than was asked for.
            elif not data:
                raise _Failure("the connection was closed early", may_pass=True)
        return b""

    def _connect(self) -> None:
        assert self._end is not None
        self._response = response = _run(_get, self._url, self._position, self._end)
        if response.status == _PARTIAL:
            found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if not found or not int(found[1]) <= self._position <= int(found[2]):
                raise _Failure("the server sent another range than was asked for", may_pass=False)
            self._response_position = int(found[1])
            self._response_end = int(found[2]) + 1
            size: int | None = int(found[3])
        elif response.status in (_WHOLE, _BEYOND_THE_END):
            self._response_position = 0
            self._response_end = None
            is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"
            size = None if is_compressed else response.content_length
            if response.status == _BEYOND_THE_END:  # The file is empty, or has shrunk.
                size = 0
        else:
            answer = f"{response.status} {responses.get(response.status, '')}".strip()
            raise _Failure(f"the server answered {answer}", may_pass=response.status in _PASSING_STATUSES)
        version = response.headers.get("ETag") or response.headers.get("Last-Modified")
        if self._is_first:
            self._is_first = False
            self.is_range = response.status == _PARTIAL
            self.size = size
            self.version = version
            self._end = min(self._end, size) if self.is_range and size else size
        elif (size, version) != (self.size, self.version):
            raise _Failure("it has changed on the server since it was opened", may_pass=False)


@cache
def _client(process: int) -> Any:
    """fsspec's file system, with the user's settings for it. A forked child needs its own.

    The parent's stays in the cache there, since freeing it would break the connections that the parent still uses.
    """
    return fsspec.filesystem("http")


async def _get(url: str, start: int, end: int) -> Any:
    client = _client(os.getpid())
    settings = {"timeout": _TIMEOUT, **client.kwargs}
    settings["headers"] = {
        **settings.get("headers", {}),
        "Range": f"bytes={start}-{end - 1}",
        "Accept-Encoding": "identity",
    }
    # A signature holds only for the URL exactly as it is written, so one that is fit to be sent is not escaped again.
    is_escaped = re.fullmatch(r"[!-~]+", url) is not None
    session = await client.set_session()
    return await session.get(yarl.URL(url, encoded=is_escaped), **settings)


def _run(call: Callable[..., Awaitable[Any]], *args: object) -> Any:
    try:
        return sync(_client(os.getpid()).loop, call, *args)
    except Exception as error:
        raise _describe(error) from None


def _describe(error: Exception) -> _Failure:
    if isinstance(error, aiohttp.ClientSSLError):
        why = getattr(getattr(error, "certificate_error", None), "verify_message", "the handshake failed")
        return _Failure(f"there is no secure connection to the server ({why})", may_pass=False)
    if isinstance(error, TimeoutError):
        return _Failure("the server does not answer in time", may_pass=True)
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        why = os.strerror(number) if number > 0 else error.os_error.strerror or "its name is unknown"
        return _Failure(f"the server cannot be reached ({why})", may_pass=True)
    if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError):
        return _Failure("the connection was closed early", may_pass=True)
    if isinstance(error, aiohttp.TooManyRedirects):
        return _Failure("the server redirects it in a circle", may_pass=False)
    if isinstance(error, aiohttp.RedirectClientError):
        return _Failure("the server redirects it to something that is no web address", may_pass=False)
    if isinstance(error, ValueError):
        return _Failure("the URL is malformed; a password's special characters must be %-escaped", may_pass=False)
    return _Failure(f"the server's answer makes no sense ({type(error).__name__})", may_pass=False)
