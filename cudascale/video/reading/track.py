"""One video stream of an input, and the open files that its reader borrows while it works."""

import os
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from cudascale.core.errors import InvalidValueError
from cudascale.video.decode.cursor import Cursor
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.demux.index.frame_index import FrameIndex
from cudascale.video.demux.index.scan import Scan
from cudascale.video.demux.index.seeker import Seeker
from cudascale.video.demux.source import Source
from cudascale.video.io.input import Input
from cudascale.video.model.info import MediaInfo, VideoInfo
from cudascale.video.model.spec import DecodeSpec
from cudascale.video.report import FileError
from cudascale.video.runtime.machine import MACHINE
from cudascale.video.runtime.tasks import TaskGroup

_owners = count()


class _Spaces(NamedTuple):
    """One reader's keys in the machine's parking lot."""

    unread: object
    """The source that it was opened with, until something reads from it."""
    scan: object
    cursor: object


class OpenFiles:
    """Opens an input whenever that is needed, and parks what it has opened for the next call."""

    def __init__(self, input: Input, video: VideoInfo, demuxer_options: dict[str, str]) -> None:
        self._input = input
        self.video = video
        self._demuxer_options = demuxer_options
        owner = os.getpid(), next(_owners)
        self._spaces = _Spaces(*((owner, name) for name in _Spaces._fields))
        self._pipe: Source | None = None
        weakref.finalize(self, MACHINE.parking.clear, *self._spaces)

    def __reduce__(self) -> tuple[object, ...]:
        if self._pipe:
            raise TypeError("a reader on a pipe cannot be pickled")
        return OpenFiles, (self._input, self.video, self._demuxer_options)

    def keep(self, unread: Source) -> None:
        if unread.seekable:
            MACHINE.parking.park(self._spaces.unread, unread)
        else:  # It could not be opened again.
            self._pipe = unread

    def source(self) -> Source:
        """At the start of the input, and the caller's to close."""
        pipe, self._pipe = self._pipe, None
        return pipe or MACHINE.parking.take(self._spaces.unread) or Source(self._input, TaskGroup())

    def take_cursor(self) -> Cursor:
        cursor: Cursor | None = MACHINE.parking.take(self._spaces.cursor)
        if cursor:
            return cursor
        unread = MACHINE.parking.take(self._spaces.unread)
        demuxer = unread.demuxer if unread else Demuxer(self._input, self._demuxer_options)
        return Cursor(self.video, Seeker(demuxer, self.video))

    def park_cursor(self, cursor: Cursor) -> None:
        MACHINE.parking.park(self._spaces.cursor, cursor)

    @contextmanager
    def seeker(self) -> Iterator[Seeker]:
        with MACHINE.parking.lend(self._spaces.cursor, self.take_cursor) as cursor:
            yield cursor.seeker

    def scan(self) -> AbstractContextManager[Scan]:
        return MACHINE.parking.lend(self._spaces.scan, lambda: Scan(self.source(), self.video))

    def close(self) -> None:
        MACHINE.parking.clear(*self._spaces)
        if self._pipe:
            self._pipe.close()


class VideoTrack:
    """A video stream that is being read. It is plain data, but for what `files` has parked."""

    def __init__(self, input: Input, number: int, decode: DecodeSpec) -> None:
        source = Source(input, TaskGroup())
        if number >= len(source.videos):
            source.close()
            streams = "1 video stream" if len(source.videos) == 1 else f"{len(source.videos)} video streams"
            raise InvalidValueError(f"track is {number}, but {input.name} has {streams}")
        self.input = input
        self.info: MediaInfo = source.info
        self.video = self.info.retagged(decode.source_tags).videos[number]
        self.origin: Fraction = source.origin
        self.is_seekable = source.seekable
        self.files = OpenFiles(input, self.video, source.demuxer.options_for_seeking)
        self._index = FrameIndex(self.video, self.origin, self.files, "mov" in source.container.format.name)
        # A stream that starts progressive keeps its rate, since its length must be known without decoding it.
        is_split = decode.deinterlace == "field" and self.video.is_interlaced
        self.fields = 2 if is_split else 1
        """How many of the reader's frames each of the file's gives."""
        self.deinterlace = "frame" if decode.deinterlace == "field" and not is_split else decode.deinterlace
        self.files.keep(source)

    def avoid_nvdec(self) -> None:
        self.video = self.files.video = replace(self.video, suits_nvdec=False)

    @property
    def index(self) -> FrameIndex:
        if not self.is_seekable:
            raise FileError("the input is a pipe, which offers batches only")
        return self._index
