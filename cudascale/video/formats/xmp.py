"""Adds XMP metadata to a finished MP4 file, where Adobe's programs and cameras put it."""

import os
from typing import BinaryIO
from uuid import UUID

_XMP_BOX = b"uuid" + UUID("be7acfcb-97a9-42e8-9c71-999491e3afac").bytes


def append_xmp(file: BinaryIO, xmp: str) -> None:
    """A box at the very end moves nothing that the index points to."""
    box = _XMP_BOX + xmp.encode(errors="surrogateescape")
    file.seek(0, os.SEEK_END)
    file.write((4 + len(box)).to_bytes(4) + box)
