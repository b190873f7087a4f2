"""Reads URLs through fsspec, fetching only the bytes that are asked for."""

from importlib.util import find_spec

from cudascale.video.io.handles import Handle
from cudascale.video.io.remote.blocks import BlockHandle
from cudascale.video.io.remote.stores import StoredFile
from cudascale.video.report import FileError


def open_remote(url: str, owner: object) -> Handle:
    """Handles with the same `owner` share what has been fetched, for as long as it lives."""
    is_web = url.lower().startswith(("http://", "https://"))
    for package in ("fsspec", "aiohttp") if is_web else ("fsspec",):
        if find_spec(package) is None:
            raise FileError(f"reading a URL needs {package}; install it with: pip install 'cudascale[remote]'")
    if not is_web:
        return BlockHandle(StoredFile(url), owner)
    from cudascale.video.io.remote.web import open_web

    return open_web(url, owner)
