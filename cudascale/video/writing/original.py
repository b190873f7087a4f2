"""The video that a writer's result is to be like: it lends its rate, colours, other tracks and metadata."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Protocol, runtime_checkable

import av

from cudascale.core import formats
from cudascale.core.tags import UNTAGGED, Color
from cudascale.plan.recipe import TaggedFormat, result_color
from cudascale.video.demux.source import Source
from cudascale.video.io.input import Input, SourceLike
from cudascale.video.model.info import Chapter, MediaInfo, VideoInfo
from cudascale.video.plan.tags import chapters_from_origin
from cudascale.video.plan.window import cut_info, first_frame_time
from cudascale.video.runtime.tasks import TaskGroup

# Seconds. A file stores its tracks no further than this from the pictures that they go with.
_INTERLEAVING = 10


@runtime_checkable
class OpenVideo(Protocol):
    """A reader from `cudascale.open`."""

    @property
    def input(self) -> Input: ...

    @property
    def video(self) -> VideoInfo: ...


class Original:
    """A writer's `like`, opened for the writer alone. Times are in seconds on its timeline, as a reader gives them."""

    def __init__(self, like: OpenVideo | SourceLike, tasks: TaskGroup) -> None:
        given = like.input if isinstance(like, OpenVideo) else Input.of(like)
        self.input = given
        self.source = Source(given, tasks, as_template=True)
        self.video = like.video if isinstance(like, OpenVideo) else self.source.videos[0]
        self._info = replace(self.source.info, videos=(self.video,))
        self.first_time = first_frame_time(self._info, self.video)
        self._paced = {self.video.index, *(track.index for track in self._info.tracks if track.type == "audio")}
        """The streams whose times tell how far the file has been read."""
        self._packets: Iterator[av.Packet] | None = None
        self._position = 0.0

    def close(self) -> None:
        self.source.close()

    @property
    def rgb_color(self) -> Color:
        """The transfer curve and primaries of the RGB that a reader makes of it."""
        video = self.video
        stored = TaggedFormat(
            video.pixel_format, video.color.assumed(video.pixel_format.family, video.width, video.height)
        )
        rgb = result_color(stored, formats.lookup("rgb24"), UNTAGGED, True)
        return Color(transfer=rgb.transfer, primaries=rgb.primaries)

    @property
    def notes(self) -> list[str]:
        notes = [f"left out video track {each.index}" for each in self.source.videos if each.index != self.video.index]
        if self.video.has_captions:
            notes.append("left out closed captions, which are part of the original's pictures")
        return [*notes, *self.source.repairs()]

    def info_with(self, frames: VideoInfo, start: Fraction) -> MediaInfo:
        """The file from `start` on, with `frames` in place of its video. Chapters wait until the end is known."""
        info = cut_info(self._info, start)
        (video,) = info.videos
        frames = replace(
            frames, index=video.index, tags=video.tags, disposition=video.disposition, side_data=video.side_data
        )
        if frames.color.is_hdr and frames.color.transfer == video.color.transfer:
            frames = replace(frames, hdr10=video.hdr10, color=frames.color.filled_from(Color(peak=video.color.peak)))
        return replace(info, videos=(frames,), chapters=())

    def chapters(self, start: Fraction, end: Fraction) -> tuple[Chapter, ...]:
        """On the result's clock."""
        return chapters_from_origin(cut_info(self._info, start, end))

    def packets_until(self, time: Fraction, is_end: bool = False) -> Iterator[av.Packet]:
        """Reads on to about `time`, or for the end so far that no track has anything left from before it.

        It never seeks. A subtitle may begin any time before a span, and a clock that restarts moves all that follows.
        """
        if self._packets is None:
            self._packets = self.source.packets()
        limit = float(time + _INTERLEAVING if is_end else time)
        while self._position <= limit and (packet := next(self._packets, None)) is not None:
            if packet.stream_index in self._paced and packet.pts is not None:
                self._position = packet.pts * float(packet.time_base)
            yield packet
