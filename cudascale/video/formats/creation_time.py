"""Dates a finished MP4 or MOV file.

Given a date among custom tags, the muxer writes it both in the headers and as one more tag. Readers join the two into
text that is no longer a date, so the muxer is not told, and the headers are filled in afterwards.
"""

import os
from contextlib import suppress
from datetime import datetime

_SECONDS_FROM_1904_TO_1970 = 2_082_844_800
_PARENTS, _HEADERS = (b"moov", b"trak", b"mdia"), (b"mvhd", b"tkhd", b"mdhd")


def quicktime_seconds(text: str) -> int | None:
    """None for what a header cannot hold."""
    with suppress(ValueError, OverflowError):
        seconds = int(datetime.fromisoformat(text).timestamp()) + _SECONDS_FROM_1904_TO_1970
        return seconds if _SECONDS_FROM_1904_TO_1970 < seconds < 2**32 else None
    return None


def write_creation_time(descriptor: int, seconds: int, start: int, end: int) -> None:
    """Into the boxes between these bytes, of a file whose index comes before its data."""
    while start < end:
        head = os.pread(descriptor, 9, start)
        size, name = int.from_bytes(head[:4]), head[4:8]
        if size < 8:  # Only the data can be so large that it gives its size another way.
            return
        if name in _PARENTS:
            write_creation_time(descriptor, seconds, start + 8, start + size)
        elif name in _HEADERS:  # A version, flags, and then when it was made and when it was changed.
            os.pwrite(descriptor, seconds.to_bytes(8 if head[8] else 4) * 2, start + 12)
        start += size
