"""Files in the stores that fsspec knows, such as S3. Their own clients find credentials and retry."""

from collections.abc import Callable
from typing import Any

from cudascale.video.io.urls import file_name_in, scrub
from cudascale.video.report import FileError

# What the stores call the facts that change when a file is replaced.
_VERSION_KEYS = "ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created"


class StoredFile:
    """A `RemoteFile` at any URL but a web server's."""

    def __init__(self, url: str) -> None:
        from fsspec.core import url_to_fs

        self._url = url
        self._store, self._path = self._ask(url_to_fs, url)
        self.name = file_name_in(url)
        self.size, self.version = self._look()

    def fetch(self, start: int, end: int) -> bytes:
        data = bytes(self._ask(self._store.cat_file, self._path, start=start, end=end))
        if len(data) != end - start:
            raise FileError(f"the input cannot be fetched: {len(data):,} bytes came where {end - start:,} were due")
        return data

    def has_changed(self) -> bool:
        return self._look() != (self.size, self.version)

    def close(self) -> None:
        """The connections are the store's."""

    def _look(self) -> tuple[int, object]:
        self._ask(self._store.invalidate_cache, self._path)
        facts = self._ask(self._store.info, self._path)
        if facts.get("type") == "directory":
            raise FileError("the input is a folder; name a file in it")
        if facts.get("size") is None:
            raise FileError("the input cannot be fetched: its store does not tell its size")
        return int(facts["size"]), tuple(str(facts.get(key)) for key in _VERSION_KEYS)

    def _ask(self, call: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        """The store's error is not chained, since it may quote the URL."""
        try:
            return call(*args, **kwargs)
        except FileNotFoundError:
            reason = "there is no such file"
        except Exception as error:
            reason = scrub(str(error), self._url) or type(error).__name__
        raise FileError(f"the input cannot be fetched: {reason}")
