"""`probe`: what a video file holds, from its headers."""

from contextlib import closing

from cudascale.video.demux.source import Source
from cudascale.video.io.input import Input, SourceLike
from cudascale.video.model.info import MediaInfo
from cudascale.video.report import FileError
from cudascale.video.runtime.tasks import TaskGroup


def probe(source: SourceLike) -> MediaInfo:
    """Describes a video: its duration, each video stream's size, rate, codec and colour, and its other tracks.

    `source` is a path, a URL, bytes or a binary file. Only its headers and first packets are read, so damage further on
    goes unnoticed. Raises FileError if it holds no video that can be read.
    """
    input = Input.of(source)
    try:
        with closing(Source(input, TaskGroup())) as opened:
            return opened.info
    except FileError as error:
        raise FileError(f"{input.name}: {error}") from None
