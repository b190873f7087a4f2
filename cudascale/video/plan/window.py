"""Describes the part of an input that lies between two times, as if it were the whole."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from cudascale.video.model.info import Chapter, MediaInfo, VideoInfo

_TIMECODE = re.compile(r"(\d{1,2}):(\d\d):(\d\d)([:;.])(\d{1,3})")
_MINUTES_IN_DAY = 24 * 60


def first_frame_time(info: MediaInfo, video: VideoInfo) -> Fraction:
    """In seconds on the timeline."""
    return Fraction(0) if video.start is None else video.start - info.origin


def cut_info(info: MediaInfo, start: Fraction, end: Fraction | None = None) -> MediaInfo:
    """`start` and `end` are seconds on the timeline. The result's timeline is zero at `start`."""
    main = info.videos[0]
    skipped = round((start - first_frame_time(info, main)) * main.rate)

    def moved(tags: Mapping[str, str]) -> dict[str, str]:
        return {
            key: _later_timecode(value, skipped, main.rate) if key.lower() == "timecode" else value
            for key, value in tags.items()
        }

    origin = info.origin + start
    chapters = (_within(chapter, origin, None if end is None else info.origin + end) for chapter in info.chapters)
    return replace(
        info,
        videos=tuple(replace(video, tags=moved(video.tags)) for video in info.videos),
        tracks=tuple(replace(track, tags=moved(track.tags)) for track in info.tracks),
        chapters=tuple(chapter for chapter in chapters if chapter),
        tags=moved(info.tags),
        duration=None if end is None else float(end - start),
        origin=origin,
    )


def _within(chapter: Chapter, start: Fraction, end: Fraction | None) -> Chapter | None:
    """`start` and `end` are on the container's clock, as the chapter is."""
    first = round(start / chapter.time_base)
    last = math.inf if end is None else round(end / chapter.time_base)
    if chapter.start >= last or (chapter.start < first and chapter.end <= first):
        return None
    return replace(chapter, start=max(chapter.start, first), end=int(min(chapter.end, last)))


def _later_timecode(timecode: str, frames: int, rate: Fraction) -> str:
    if not frames or not (match := _TIMECODE.fullmatch(timecode)):
        return timecode
    hours, minutes, seconds, separator, frame = match.groups()
    per_second = max(round(rate), 1)
    # Drop-frame timecode skips this many numbers at the start of each minute, apart from every tenth.
    dropped = 0 if separator == ":" else per_second // 15

    def frames_before(minute: int) -> int:
        return minute * 60 * per_second - dropped * (minute - minute // 10)

    count = frames_before(60 * int(hours) + int(minutes)) + int(seconds) * per_second + int(frame) + frames
    tens, rest = divmod(count % frames_before(_MINUTES_IN_DAY), frames_before(10))
    minute = max(rest - dropped, 0) // frames_before(1)
    second, number = divmod(rest - frames_before(minute), per_second)
    hour, minute = divmod(10 * tens + minute, 60)
    return f"{hour:02}:{minute:02}:{second:02}{separator}{number:02}"
