"""Plans the streams that are not scaled: copied where the container holds them, transcoded where it does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from av.stream import Disposition

from cudascale.video.formats.channel_layouts import MOST_CHANNELS
from cudascale.video.formats.codecs import LOSSLESS_AUDIO_ENCODERS, codec_of
from cudascale.video.formats.containers import Container
from cudascale.video.model.info import MediaInfo, TrackInfo
from cudascale.video.model.spec import TrackSpec
from cudascale.video.plan.tags import stream_tags

_DROPPED_AS = {"audio": "audio", "subtitle": "subtitles", "attachment": "attachments"}
# For subtitles that Matroska does not hold, the kind of file that does.
_HOMES = {"dvb_teletext": ".ts", "arib_caption": ".ts", "eia_608": ".mov"}
_BROADCAST_DATA = ("klv", "timed_id3", "smpte_2038")


@dataclass(frozen=True)
class TrackPlan:
    """What becomes of one stream that is not scaled."""

    source: TrackInfo
    action: Literal["copy", "transcode", "leave out", "refuse"]
    encoder: str | None = None
    """For a transcode."""
    tags: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    refusal: str | None = None
    """Why the output cannot be written with this track. `Output` raises it, unless the video has a graver fault."""
    is_presumed_empty: bool = False
    """Whether it is left out only because it had no packets at the start. One that comes later is an error."""

    @property
    def is_kept(self) -> bool:
        return self.action in ("copy", "transcode")

    def describe(self) -> str:
        if self.encoder:
            return f"{self.source.label}: transcode with {self.encoder}"
        if self.refusal:
            return f"{self.source.label}: refuse\n  {self.refusal}"
        return f"{self.source.label}: {self.action}"


class Trials(Protocol):
    """The questions about a track that only FFmpeg can answer, by trying."""

    def muxer_takes(self, container: Container, track: TrackPlan) -> bool:
        """Whether the muxer writes the track so that it can be decoded again."""

    def stays_in_step(self, container: Container, track: TrackPlan) -> bool:
        """Whether a copy of this audio would keep its timing across a gap."""


def plan_tracks(info: MediaInfo, container: Container, spec: TrackSpec, trials: Trials) -> tuple[TrackPlan, ...]:
    planner = _TrackPlanner(info, container, spec, trials)
    return tuple(map(planner.plan, info.tracks))


def forced_flag_notes(index: int, disposition: int, container: Container) -> tuple[str, ...]:
    if disposition & Disposition.forced and not container.holds_forced_flag:
        return (f"left out the forced flag of track {index}, which {container.label} cannot hold",)
    return ()


class _TrackPlanner:
    """The rules for one output's tracks. Audio, subtitles and fonts are refused rather than lost."""

    def __init__(self, info: MediaInfo, container: Container, spec: TrackSpec, trials: Trials) -> None:
        self._info = info
        self._container = container
        self._spec = spec
        self._trials = trials
        self._is_same_container = container.is_read_by(info.container)

    def plan(self, track: TrackInfo) -> TrackPlan:
        dropped_as = "attachments" if track.is_cover else _DROPPED_AS.get(track.type)
        if dropped_as in self._spec.drop:
            return TrackPlan(track, "leave out")
        plan = self._plan_cover(track) if track.is_cover else self._plan_stream(track)
        return replace(plan, notes=forced_flag_notes(track.index, track.disposition, self._container) + plan.notes)

    def _plan_cover(self, track: TrackInfo) -> TrackPlan:
        container = self._container
        if track.has_packet and (container.holds_attachments or track.name in container.cover_codecs):
            return self._copy(track)
        return _leave_out(track, f"cover art, which {container.label} cannot hold")

    def _plan_stream(self, track: TrackInfo) -> TrackPlan:
        is_silent = track.sample_rate == 0
        if is_silent and self._container.only and self._can_copy(track):
            return self._copy(track)
        if track.has_decoder and (track.type == "video" or is_silent):
            return replace(_leave_out(track, f"{track.label}, which is empty"), is_presumed_empty=True)
        if track.type not in _DROPPED_AS:
            return self._plan_data(track)
        if self._can_copy(track):
            return self._copy(track)
        for encoder in self._encoders(track):
            if self._is_taken(plan := self._transcode(track, encoder)):
                return plan
        # No container takes a codec that FFmpeg does not know, such as a phone's second, spatial copy of its audio.
        has_usable_audio = any(each.type == "audio" and each.has_decoder for each in self._info.tracks)
        is_spare = track.type == "audio" and has_usable_audio
        if not track.has_decoder and (is_spare or (track.type == "subtitle" and not track.name)):
            return _leave_out(track, f"{track.label}, which FFmpeg cannot read")
        return TrackPlan(track, "refuse", refusal=self._why_refused(track))

    def _plan_data(self, track: TrackInfo) -> TrackPlan:
        """The muxer rebuilds timecode and chapter tracks. Others mean something in their own container only."""
        is_rebuilt = "timecode" in track.tags or track.lists_chapters
        if is_rebuilt or track.disposition & Disposition.timed_thumbnails or not self._spec.keeps_metadata:
            return TrackPlan(track, "leave out")
        is_known = track.is_telemetry or track.name in _BROADCAST_DATA
        if self._is_same_container and is_known and self._is_taken(plan := self._copy(track)):
            return plan
        return _leave_out(track, track.label)

    def _copy(self, track: TrackInfo) -> TrackPlan:
        return TrackPlan(track, "copy", tags=stream_tags(track.tags, self._container, self._spec, is_copied=True))

    def _transcode(self, track: TrackInfo, encoder: str) -> TrackPlan:
        tags = stream_tags(track.tags, self._container, self._spec, is_copied=False)
        return TrackPlan(track, "transcode", encoder, tags, (f"converted {track.label} to {codec_of(encoder)}",))

    def _can_copy(self, track: TrackInfo) -> bool:
        container = self._container
        if track.type == "attachment":
            return container.holds_attachments
        is_listed = track.codec not in container.never and (not container.only or track.codec in container.only)
        is_native = self._is_same_container and not container.only
        if not (track.codec and (is_listed or is_native)):
            return False
        plan = self._copy(track)
        # Audio from a container of the same kind has no gaps that this one cannot hold.
        if track.type == "audio" and not is_native and not self._trials.stays_in_step(container, plan):
            return False
        return self._is_taken(plan)

    def _encoders(self, track: TrackInfo) -> list[str]:
        """Those that might do for a transcode, best first."""
        container = self._container
        if track.type == "audio" and track.has_decoder:
            return [each for each in container.audio if track.is_lossless or each not in LOSSLESS_AUDIO_ENCODERS]
        return [container.subtitles] if track.is_text and container.subtitles else []

    def _is_taken(self, plan: TrackPlan) -> bool:
        return not self._container.is_bare and self._trials.muxer_takes(self._container, plan)

    def _why_refused(self, track: TrackInfo) -> str:
        what = track.label
        if track.channels and track.channels > MOST_CHANNELS:
            what += f" in {track.channels} channels"
        advice = f"leave it out with --drop {_DROPPED_AS[track.type]}"
        if track.name or track.type == "attachment":
            advice = f"write a {_HOMES.get(track.name or '', '.mkv')} file, or {advice}"
        return f"{self._container.label} cannot hold {what}; {advice}"


def _leave_out(track: TrackInfo, what: str) -> TrackPlan:
    return TrackPlan(track, "leave out", notes=(f"left out {what}",))
