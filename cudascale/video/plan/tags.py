"""Tags and chapters: which are still true after scaling, and which a container would lose."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from cudascale.video.formats.containers import Container
from cudascale.video.formats.creation_time import quicktime_seconds
from cudascale.video.model.info import Chapter, MediaInfo, VideoInfo
from cudascale.video.model.spec import OutputSpec, TrackSpec

# These describe the old file or its old video stream, and the muxer writes its own.
_STALE_IN_FILE = re.compile(
    "major_brand|minor_version|compatible_brands|encoder|duration|timecode|gapless_playback|itunsmpb", re.I
)
_STALE_IN_STREAM = re.compile(
    r"(encoder|vendor_id|rotate|alpha_mode|duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?", re.I
)
# A player needs these to choose a track or load a font, so they stay when metadata is dropped.
_ESSENTIAL = ("language", "filename", "mimetype", "stereo_mode")
# What FFmpeg writes for a broadcast that names no channel or broadcaster.
_SERVICE_FILLERS = {"service_name": "Service01", "service_provider": "FFmpeg"}


@dataclass(frozen=True, kw_only=True)
class TagPlan:
    """The metadata of one output file as a whole."""

    values: Mapping[str, str]
    chapters: tuple[Chapter, ...]
    """On the output's clock."""
    needs_custom: bool
    """Whether the muxer must be told to write tags that are not standard."""
    late_creation_time: int | None
    """For `write_creation_time`, where the muxer must not be told."""
    xmp: str
    """For `append_xmp`, since the muxer does not write it."""
    notes: tuple[str, ...]

    def describe(self) -> list[str]:
        names = list(self.values)
        if self.late_creation_time:
            names.append("creation_time")
        if self.xmp:
            names.append("XMP")
        lines = [f"tags: {', '.join(names)}"] if names else []
        if self.chapters:
            lines.append(f"chapters: {len(self.chapters)}")
        return lines


def stream_tags(given: Mapping[str, str], container: Container, spec: TrackSpec, is_copied: bool) -> dict[str, str]:
    tags = {key: value for key, value in given.items() if is_copied or not _STALE_IN_STREAM.fullmatch(key)}
    if not spec.keeps_metadata:
        tags = {key: value for key, value in tags.items() if key.lower() in _ESSENTIAL}
    if "name" in tags:  # What MP4 calls a track's title.
        tags.setdefault("title", tags.pop("name"))
    if language := container.language_codes.get(tags.get("language", "")):
        tags["language"] = language
    return tags


def video_tags(
    info: MediaInfo, video: VideoInfo, container: Container, spec: TrackSpec, doubles_rate: bool
) -> dict[str, str]:
    """The muxer builds a timecode track from a tag on the video, wherever in the source the timecode was."""
    own = stream_tags(video.tags, container, spec, is_copied=False)
    tags = {key: value for key, value in own.items() if key.lower() != "timecode"}
    places = (video.tags, info.tags, *(track.tags for track in info.tracks if track.type == "data"))
    timecode = next((value for place in places for key, value in place.items() if key.lower() == "timecode"), None)
    if timecode and spec.keeps_metadata:
        frames = re.fullmatch(r"(.*\D)(\d{1,3})", timecode)
        tags["timecode"] = f"{frames[1]}{2 * int(frames[2]):02}" if frames and doubles_rate else timecode
    return tags


def plan_tags(info: MediaInfo, container: Container, spec: OutputSpec, has_cover: bool) -> TagPlan:
    keeps = spec.tracks.keeps_metadata
    tags = _file_tags(info, container) if keeps else {}
    chapters = chapters_from_origin(info) if keeps else ()
    xmp = info.xmp if keeps else ""
    holds_xmp = container.holds_xmp and not spec.is_pipe

    # FFmpeg repeats a tag that has a language under a longer name.
    custom = [key for key in tags if re.sub("-[a-z]{3}$", "", key) not in container.standard_tags]
    wants_custom = container.custom_tags_flag is not None and bool(custom)
    needs_custom = wants_custom and not has_cover
    late_creation_time = None
    if needs_custom and not spec.is_pipe and (late_creation_time := quicktime_seconds(tags.get("creation_time", ""))):
        del tags["creation_time"]

    notes = []
    if xmp and not holds_xmp:
        notes.append("left out the XMP metadata, which only an .mp4 file keeps")
    if len(info.programmes) > 1:
        notes.append(f"merged the tracks of {len(info.programmes)} programmes into one")
    if wants_custom and has_cover:
        notes.append(f"left out tags that MP4 cannot hold beside cover art: {', '.join(custom)}")
    if container.sure_tags is not None and (unsure := [key for key in tags if key not in container.sure_tags]):
        notes.append(f"{container.label} may not hold these tags: {', '.join(unsure)}")
    if chapters and not container.holds_chapters:
        notes.append(f"left out chapters, which {container.label} cannot hold")
    return TagPlan(
        values=tags,
        chapters=chapters,
        needs_custom=needs_custom,
        late_creation_time=late_creation_time,
        xmp=xmp if holds_xmp else "",
        notes=tuple(notes),
    )


def _file_tags(info: MediaInfo, container: Container) -> dict[str, str]:
    # Matroska writes names in capitals, and the other muxers only know them in lower case.
    tags = {
        key.lower() if key.lower() in container.standard_tags else key: value
        for key, value in {**_service_tags(info), **info.tags}.items()
        if not _STALE_IN_FILE.fullmatch(key)
    }
    if "creation_time" in tags:  # An MP4 with custom tags has it twice.
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    if info.recorded:
        _add_recording_date(tags, info.recorded)
    return tags


def _service_tags(info: MediaInfo) -> dict[str, str]:
    """A broadcast's channel and broadcaster, if it names them."""
    tags = info.programmes[0] if len(info.programmes) == 1 else {}
    return {key: tags[key] for key, filler in _SERVICE_FILLERS.items() if tags.get(key, "") not in ("", filler)}


def _add_recording_date(tags: dict[str, str], recorded: datetime) -> None:
    """A creation time that the file has already may be when a tape was captured, and then both are kept."""
    text = recorded.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if tags.setdefault("creation_time", text) != text:
        tags["date_recorded"] = text


def chapters_from_origin(info: MediaInfo) -> tuple[Chapter, ...]:
    """On the timeline, which is the output's clock."""
    return tuple(_from_origin(chapter, info) for chapter in info.chapters)


def _from_origin(chapter: Chapter, info: MediaInfo) -> Chapter:
    shift = round(info.origin / chapter.time_base)
    return replace(chapter, start=max(chapter.start - shift, 0), end=max(chapter.end - shift, 0))
