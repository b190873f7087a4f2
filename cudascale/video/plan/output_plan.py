"""Decides everything about one output file, from what is known of the input and what is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from cudascale.video.formats.containers import Container, find_container
from cudascale.video.model.info import MediaInfo
from cudascale.video.model.spec import OutputSpec
from cudascale.video.plan.tags import TagPlan, plan_tags
from cudascale.video.plan.track_plan import TrackPlan, Trials, plan_tracks
from cudascale.video.plan.video_plan import VideoPlan, plan_video


@dataclass(frozen=True, kw_only=True)
class OutputPlan:
    """What one output file will hold. It is plain data, which `Output` checks against FFmpeg and then carries out."""

    container: Container
    is_pipe: bool
    videos: tuple[VideoPlan, ...]
    tracks: tuple[TrackPlan, ...]
    tags: TagPlan

    @property
    def notes(self) -> tuple[str, ...]:
        """What the output will change or leave out."""
        of_videos = [note for video in self.videos for note in video.notes]
        of_tracks = [note for track in self.tracks for note in track.notes]
        return *of_videos, *of_tracks, *self.tags.notes

    @property
    def counts_frames(self) -> bool:
        """Whether a video stream stores no times, and so gains from `with_frame_times`."""
        return any(video.grid for video in self.videos)

    def with_frame_times(self, times: Mapping[int, Sequence[float]]) -> Self:
        """The plan with its grids fitted to when each stream's frames are really shown, in seconds."""
        videos = (video.with_frame_times(times.get(video.source.index, ())) for video in self.videos)
        return replace(self, videos=tuple(videos))

    def describe(self) -> str:
        """The decisions as text, one to a line."""
        lines = [f"{self.container.label} {'to a pipe' if self.is_pipe else 'file'}"]
        lines += [line for video in self.videos for line in video.describe()]
        lines += [track.describe() for track in self.tracks]
        lines += self.tags.describe()
        lines += [f"note: {note}" for note in self.notes]
        return "\n".join(lines)


def plan_output(info: MediaInfo, spec: OutputSpec, trials: Trials) -> OutputPlan:
    """Opens no file and no encoder. Only `trials` may ask a muxer, and only about the input's other tracks."""
    container = find_container(spec.container)
    videos = tuple(plan_video(info, video, container, spec) for video in info.videos)
    tracks = plan_tracks(info, container, spec.tracks, trials)
    has_cover = any(track.source.is_cover and track.is_kept for track in tracks)
    tags = plan_tags(info, container, spec, has_cover)
    return OutputPlan(container=container, is_pipe=spec.is_pipe, videos=videos, tracks=tracks, tags=tags)
