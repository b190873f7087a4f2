"""Tags and chapters: which are still true after scaling, and which a container would lose."""

import re
from datetime import UTC, datetime

from av.container import OutputContainer
from av.stream import Stream

from cudascale.video.containers import Container
from cudascale.video.creation_time import quicktime_seconds
from cudascale.video.options import FileOptions
from cudascale.video.packets import exact
from cudascale.video.recording_date import recording_date
from cudascale.video.source import Source

# These describe the old file or its old video stream, and the muxer writes its own.
_STALE_IN_FILE = re.compile(
    "major_brand|minor_version|compatible_brands|encoder|duration|timecode|gapless_playback|itunsmpb", re.I
)
_STALE_IN_STREAM = re.compile(
    r"(encoder|vendor_id|rotate|alpha_mode|duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?", re.I
)
_MP4_TAGS = (
    *("title", "artist", "album_artist", "composer", "album", "date", "comment", "genre", "copyright", "grouping"),
    *(
        "lyrics",
        "description",
        "synopsis",
        "show",
        "episode_id",
        "network",
        "keywords",
        "episode_sort",
        "season_number",
    ),
    *("media_type", "hd_video", "compilation", "track", "disc", "creation_time", "location"),
)
_MOV_TAGS = (
    *("title", "artist", "album", "date", "comment", "genre", "copyright", "make", "model", "location", "keywords"),
    "creation_time",
)
_SERVICE_TAGS = {"service_name": "Service01", "service_provider": "FFmpeg"}
# Some languages have two codes, and QuickTime's list has only one of each.
_MOV_LANGUAGES = {
    "deu": "ger",
    "fre": "fra",
    "nld": "dut",
    "ell": "gre",
    "isl": "ice",
    "zho": "chi",
    "fas": "per",
    "sqi": "alb",
    "rum": "ron",
    "cze": "ces",
    "slo": "slk",
    "mkd": "mac",
    "hye": "arm",
    "kat": "geo",
    "bod": "tib",
    "mya": "bur",
    "msa": "may",
    "cym": "wel",
    "eus": "baq",
}


def set_stream_tags(stream: Stream, tags: dict[str, str]) -> None:
    stream.metadata.clear()
    stream.metadata.update(tags)
    if stream.container.format.name == "mov" and (language := _MOV_LANGUAGES.get(tags.get("language", ""))):
        stream.metadata["language"] = language


def stream_tags(stream: Stream, options: FileOptions, is_copied: bool) -> dict[str, str]:
    """Dropping metadata keeps what a player needs to choose a track or load a font."""
    tags = {key: value for key, value in stream.metadata.items() if is_copied or not _STALE_IN_STREAM.fullmatch(key)}
    if "metadata" in options.drop:
        return {
            key: value
            for key, value in tags.items()
            if key.lower() in ("language", "filename", "mimetype", "stereo_mode")
        }
    if "name" in tags:  # What MP4 calls a track's title.
        tags.setdefault("title", tags.pop("name"))
    return tags


def video_tags(video: Stream, options: FileOptions, doubles_rate: bool) -> dict[str, str]:
    """The muxer builds a timecode track from a tag on the video, wherever in the source the timecode was."""
    tags = {key: value for key, value in stream_tags(video, options, False).items() if key.lower() != "timecode"}
    source = video.container
    places = (video.metadata, source.metadata, *(stream.metadata for stream in source.streams.data))
    timecode = next((value for place in places for key, value in place.items() if key.lower() == "timecode"), None)
    if timecode and "metadata" not in options.drop:
        frames = re.fullmatch(r"(.*\D)(\d{1,3})", timecode)
        tags["timecode"] = f"{frames[1]}{2 * int(frames[2]):02}" if frames and doubles_rate else timecode
    return tags


def _programmes(source: Source) -> list[dict[str, str]]:
    """The tags of each. A capture of one channel still lists its neighbours, but without tracks."""
    return [each.metadata for each in source.container.programs if each.streams]


def _service_tags(source: Source) -> dict[str, str]:
    """A broadcast's channel and broadcaster, unless they are only what FFmpeg writes for want of any."""
    tags = programmes[0] if len(programmes := _programmes(source)) == 1 else {}
    return {key: tags[key] for key, filler in _SERVICE_TAGS.items() if tags.get(key, "") not in ("", filler)}


class FileTags:
    def __init__(
        self, source: Source, container: Container, options: FileOptions, has_cover: bool, is_stream: bool
    ) -> None:
        keeps = "metadata" not in options.drop
        given = _service_tags(source) | source.container.metadata if keeps else {}
        xmp = given.pop("xmp", "") if "mov" in source.container.format.name else ""
        # Matroska writes names in capitals, and the other muxers only know them in lower case.
        standard = _MOV_TAGS if container.muxer == "mov" else _MP4_TAGS
        self._tags = {
            key.lower() if key.lower() in standard else key: value
            for key, value in given.items()
            if not _STALE_IN_FILE.fullmatch(key)
        }
        if "creation_time" in self._tags:  # An MP4 with custom tags has it twice.
            self._tags["creation_time"] = self._tags["creation_time"].partition(";")[0]
        if keeps and (recorded := recording_date(source)):
            self._add_recording_date(recorded)
        self._chapters = source.container.chapters() if keeps else []
        for chapter in self._chapters:
            shift = round(source.origin / exact(chapter["time_base"]))
            chapter["start"], chapter["end"] = max(chapter["start"] - shift, 0), max(chapter["end"] - shift, 0)

        # FFmpeg repeats a tag that has a language under a longer name.
        custom = [key for key in self._tags if re.sub("-[a-z]{3}$", "", key) not in standard]
        self.needs_custom = container.is_quicktime and bool(custom) and not has_cover
        self.late_creation_time = None
        """For `write_creation_time`, where the muxer must not be told."""
        if self.needs_custom and not is_stream and (seconds := quicktime_seconds(self._tags.get("creation_time", ""))):
            self.late_creation_time = seconds
            del self._tags["creation_time"]
        self.xmp = xmp if container.muxer == "mp4" and not is_stream else ""
        """For `append_xmp`, since the muxer does not write it."""
        self.notes = []
        if xmp and not self.xmp:
            self.notes.append("left out the XMP metadata, which only an .mp4 file keeps")
        if (count := len(_programmes(source))) > 1:
            self.notes.append(f"merged the tracks of {count} programmes into one")
        if container.is_quicktime and custom and has_cover:
            self.notes.append(f"left out tags that MP4 cannot hold beside cover art: {', '.join(custom)}")
        if not (container.is_quicktime or container.is_matroska):
            if unsure := [key for key in self._tags if container.muxer != "mpegts" or key not in _SERVICE_TAGS]:
                self.notes.append(f"{container.label} may not hold these tags: {', '.join(unsure)}")
            if self._chapters:
                self.notes.append(f"left out chapters, which {container.label} cannot hold")

    def _add_recording_date(self, recorded: datetime) -> None:
        """A creation time that the file has already may be when a tape was captured, and then both are kept."""
        text = recorded.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self._tags.setdefault("creation_time", text) != text:
            self._tags["date_recorded"] = text

    def add(self, output: OutputContainer) -> None:
        output.metadata.update(self._tags)
        output.set_chapters(self._chapters)
