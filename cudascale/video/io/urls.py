"""Tells URLs from file names, and keeps their credentials out of every text that a user or a log may see."""

import os
import re
from urllib.parse import unquote

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
_URL = re.compile(rf"(?:[a-z]+::)*{_SCHEME}")  # fsspec chains file systems, as in simplecache::s3://bucket/in.mp4
_URL_IN_TEXT = re.compile(rf"{_SCHEME}[^\s'\"<>]+")
_WEB_URL_AS_PATH = re.compile(r"(?:^|/)(?:https?|ftp):/", re.IGNORECASE)  # pathlib leaves one slash of the two.
# A user and password end at the host's last @. If what looks like a port is no number, it is the start of a password
# with an unescaped /, ? or # in it, which ends at a later @.
_USER = re.compile(r"(?<=:/)(/?)(?:[^/?#@:\[]*:(?!:|\d*(?:[/?#]|$))[^@]*@(?:[^/?#]*@)?|[^/?#]*@)")
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_SHORTEST_SECRET = 4


def is_url(text: str) -> bool:
    """`a:b.mp4` and `pipe:1` are file names, and so is `a://b.mp4` if there is such a file."""
    return _URL.match(text) is not None and not os.path.lexists(text)


def name_of(text: str) -> str:
    """A file's name as it is, and a URL without its user, password, query and fragment."""
    if (_URL.match(text) or _WEB_URL_AS_PATH.search(text)) and not os.path.lexists(text):
        return _without_credentials(text)
    return text


def local_path(url: str) -> str | None:
    """What a file:// URL names. People type these with and without escapes."""
    if not (found := re.match(r"file://(?:localhost)?(/.*)", url, re.IGNORECASE | re.DOTALL)):
        return None
    return found[1] if os.path.lexists(found[1]) else unquote(found[1], errors="surrogateescape")


def file_name_in(url: str) -> str:
    """The last part of a URL's path. It is safe as the name of a file in any folder."""
    first = next(part for part in re.split(rf"::(?={_SCHEME})", _without_credentials(url)) if "://" in part)
    last = unquote(first.rstrip("/").rpartition("/")[2])
    return re.sub(r"[/\0]", "_", last).lstrip(".") or "video"


def scrub(text: str, url: str = "") -> str:
    """Another library's message without the credentials of any URL in it, nor any piece of those of `url`."""
    text = _URL_IN_TEXT.sub(lambda found: _without_credentials(found[0]), text.replace(url, name_of(url)))
    hidden = [found[0] for found in _USER.finditer(url)] + _QUERY.findall(url)
    pieces = {form for part in hidden for piece in re.split(r"[/:@?#&=]", part) for form in (piece, unquote(piece))}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET:
            text = text.replace(piece, "...")
    return " ".join(text.split())


def _without_credentials(url: str) -> str:
    return _QUERY.sub("", _USER.sub(r"\1", url))
