"""Trial muxing: finds out what a muxer makes of a stream by writing it to a file in memory."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import av
from av.container import OutputContainer

from cudascale.video.demux.source import Source
from cudascale.video.formats.containers import Container
from cudascale.video.mux.audio.convert import TranscodedAudio
from cudascale.video.mux.audio.copy import CopiedAudio
from cudascale.video.mux.track import AttachedCover, StreamCover, Track, TranscodedSubtitles
from cudascale.video.plan.track_plan import TrackPlan
from cudascale.video.runtime import logs


def make_track(plan: TrackPlan, container: Container, source: Source | None) -> Track:
    """What carries out the plan of a track that is kept, in a trial or in the real file."""
    assert source is not None, "a plan that keeps tracks needs their source"
    stream = source.container.streams[plan.source.index]
    first = source.first_packets.get(stream.index)
    if plan.source.is_cover:
        kind = AttachedCover if container.holds_attachments else StreamCover
        return kind(stream, plan, bytes(first or b""))
    if plan.source.type == "audio" and plan.encoder:
        return TranscodedAudio(stream, plan, container.audio_storage, first)
    if plan.source.type == "audio" and plan.source.has_decoder:
        return CopiedAudio(stream, plan, container.audio_storage, first)
    if plan.encoder:
        return TranscodedSubtitles(stream, plan, container.overlaps_subtitles)
    return Track(stream, plan)


class MuxerTrials:
    """The planner's `Trials`, answered by FFmpeg with the streams of `source`. A plan without tracks needs none."""

    def __init__(self, source: Source | None = None) -> None:
        self._source = source

    def stays_in_step(self, container: Container, track: TrackPlan) -> bool:
        copy = make_track(track, container, self._source)
        return not isinstance(copy, CopiedAudio) or copy.stays_in_step

    def muxer_takes(self, container: Container, track: TrackPlan) -> bool:
        """Some muxers refuse a track only at its first packet, and MP4 only when the file ends."""
        with _scratch_file(container) as trial:
            try:
                made = make_track(track, container, self._source)
                stream = made.add(trial)
                trial.start_encoding()
                if packets := list(made.trial_packets()):
                    for packet in packets:
                        packet.stream = stream
                    trial.mux(packets)
                    trial.close()
                    return _has_usable_header(trial)
            except (av.FFmpegError, ValueError):
                return False
        return True


def muxer_refusal(container: Container, add: Callable[[OutputContainer], object]) -> str | None:
    """Why the muxer will not take the streams that `add` adds; None if it will."""
    with _scratch_file(container) as trial:
        try:
            add(trial)
            if container.is_bare and [stream.type for stream in trial.streams] != ["video"]:
                return "it holds one video stream and nothing else"
            trial.start_encoding()
        except (av.FFmpegError, ValueError) as error:
            return logs.reason(error)
    return None


@contextmanager
def _scratch_file(container: Container) -> Iterator[OutputContainer]:
    trial = av.open(io.BytesIO(), "w", container.muxer, None, container.muxer_options)
    try:
        yield trial
    finally:
        with suppress(av.FFmpegError):  # A file with no packets need not end well.
            trial.close()


def _has_usable_header(trial: OutputContainer) -> bool:
    """Some muxers take a track and leave out what its decoder needs, such as the channel map of Opus in MPEG-TS."""
    try:
        result = av.open(io.BytesIO(trial.file.file.getvalue()))
    except av.FFmpegError:  # So short a file is not always recognised, which is no fault of the track.
        return True
    with result:
        try:
            for stream in result.streams.audio:
                if stream.cctx:
                    stream.cctx.open()
        except av.FFmpegError:
            return False
    return True
