"""The decisions about an output, made from hand-made descriptions with no file and no pixels."""

import pickle
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import pytest

from cudascale.core import formats
from cudascale.core.tags import Color
from cudascale.video.demux.source import Source
from cudascale.video.io.target import Target
from cudascale.video.model.info import Chapter, MediaInfo, TrackInfo, VideoInfo
from cudascale.video.model.sizes import parse_size
from cudascale.video.model.spec import EncodeSpec, OutputSpec, TrackSpec
from cudascale.video.mux.output import Output
from cudascale.video.plan.output_plan import plan_output
from cudascale.video.report import FileError
from cudascale.video.runtime.tasks import TaskGroup
from tests.shell import write_clip


class Refusing:
    """Trials in which the muxer takes everything but copies of these codecs."""

    def __init__(self, *codecs):
        self.codecs = codecs

    def muxer_takes(self, container, track):
        return track.action == "transcode" or track.source.codec not in self.codecs

    def stays_in_step(self, container, track):
        return True


def video(width=1920, height=1080, format="yuv420p", **changes):
    return replace(VideoInfo.of_frames(width, height, formats.lookup(format), Fraction(25)), **changes)


FILM = MediaInfo(
    videos=(video(codec="hevc", format="yuv420p10", color=Color().tagged(transfer="pq", primaries="bt2020")),),
    tracks=(
        TrackInfo(index=1, type="audio", codec="ac3", sample_rate=48000, channels=6),
        TrackInfo(index=2, type="audio", codec="truehd", sample_rate=48000, channels=8, is_lossless=True),
        TrackInfo(index=3, type="subtitle", codec="subrip", is_text=True),
        TrackInfo(index=4, type="attachment", codec=None, name="font.ttf", has_decoder=False),
    ),
    chapters=(Chapter(id=1, start=1000, end=9000, time_base=Fraction(1, 1000)),),
    tags={"TITLE": "Film", "ENCODER": "stale"},
    container="matroska,webm",
    origin=Fraction(1),
)
BROADCAST = MediaInfo(
    videos=(video(720, 576, codec="mpeg2video", sample_aspect=Fraction(64, 45), field_order="tff"),),
    tracks=(TrackInfo(index=1, type="data", codec="epg", name="epg", has_decoder=False),),
    programmes=({"service_name": "One", "service_provider": "FFmpeg"},),
    container="mpegts",
)
CASES = {
    "film_to_mp4": (
        FILM,
        OutputSpec(container="mp4", size=parse_size("720p"), tracks=TrackSpec(drop=frozenset({"attachments"}))),
    ),
    "rung": (
        FILM,
        OutputSpec(container="ts", encode=EncodeSpec(codec="h264", bitrate=800_000), is_rung=True, is_pipe=True),
    ),
    "broadcast_to_avi": (BROADCAST, OutputSpec(container=".avi", size=parse_size("640x480"))),
}
GOLDEN = {
    "film_to_mp4": """\
MP4 file
video track 0 (hevc): encode with libx265
  1920x1080 yuv420p10 -> 1280x720 yuv420p10, stretch, bicubic
  matrix=bt709, range=limited, transfer=pq, primaries=bt2020
  25 frames a second, time base 1/25
audio track 1 (ac3): copy
audio track 2 (truehd): transcode with alac
subtitle track 3 (subrip): transcode with mov_text
the attachment font.ttf: leave out
tags: title
chapters: 1
note: converted audio track 2 (truehd) to alac
note: converted subtitle track 3 (subrip) to mov_text""",
    "rung": """\
MPEG-TS to a pipe
video track 0 (hevc): encode with libx264, bitrate 800000, aligned keyframes
  1920x1080 yuv420p10 -> 1920x1080 yuv420p10, stretch, bicubic
  matrix=bt709, range=limited, transfer=pq, primaries=bt2020
  25 frames a second, time base 1/25
audio track 1 (ac3): copy
audio track 2 (truehd): transcode with aac
subtitle track 3 (subrip): refuse
  MPEG-TS cannot hold subtitle track 3 (subrip); leave it out with --drop subtitles
the attachment font.ttf: refuse
  MPEG-TS cannot hold the attachment font.ttf; write a .mkv file, or leave it out with --drop attachments
tags: title
chapters: 1
note: converted audio track 2 (truehd) to aac
note: MPEG-TS may not hold these tags: title
note: left out chapters, which MPEG-TS cannot hold""",
    "broadcast_to_avi": """\
AVI file
video track 0 (mpeg2video): encode with libx264
  720x576 yuv420p -> 640x480 yuv420p, pad, bicubic
  matrix=bt601, range=limited
  50 frames a second, on a sparse grid of 50 a second
data track 1 (epg): leave out
tags: service_name
note: added bars to fit 640x480
note: left out data track 1 (epg)
note: AVI may not hold these tags: service_name""",
}


@pytest.mark.parametrize("case", CASES)
def test_a_plan_describes_its_decisions_and_survives_pickling(case):
    plan = plan_output(*CASES[case], Refusing("truehd", "subrip"))
    assert plan.describe() == GOLDEN[case]
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_chapters_start_from_the_origin():
    (chapter,) = plan_output(FILM, OutputSpec(container="mkv"), Refusing()).tags.chapters
    assert (chapter.start, chapter.end) == (0, 8000)


def test_a_grid_follows_the_real_frame_times():
    plan = plan_output(MediaInfo(videos=(video(),)), OutputSpec(container="avi"), Refusing())
    (fitted,) = plan.with_frame_times({0: [0, 0.04, 0.06, 0.12]}).videos
    assert (plan.videos[0].settings.time_base, fitted.settings.time_base) == (Fraction(1, 25), Fraction(1, 50))


def test_a_refused_track_stops_the_output_before_it_is_opened(tmp_path):
    info = MediaInfo(videos=(video(64, 48),), tracks=FILM.tracks[3:])
    plan = plan_output(info, OutputSpec(container="mp4"), Refusing())
    with pytest.raises(FileError, match=r"MP4 cannot hold the attachment font\.ttf"):
        Output(plan, Target(str(tmp_path / "out.mp4")))
    assert not list(tmp_path.iterdir())


def test_the_description_of_a_real_file_can_be_pickled(tmp_path):
    write_clip(original := tmp_path / "in.mp4")
    with closing(Source(str(original), TaskGroup())) as source:
        assert pickle.loads(pickle.dumps(source.info)) == source.info
