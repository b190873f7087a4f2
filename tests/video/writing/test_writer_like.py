"""What a `Writer` takes from the video that it is to be like."""

from fractions import Fraction
from functools import partial
from io import BytesIO

import av
import numpy as np
import pytest

import cudascale
from cudascale import Writer
from cudascale.video.model.info import MediaInfo, VideoInfo
from cudascale.video.plan.window import cut_info
from tests.video.media import add_text, add_video, clip, frames, inspect, picture, rgb, write
from tests.video.mux.test_audio import add_beeps, audio_packets, beeping, beeps_in


def span(path, like, start, end, **options):
    """Writes the frames from `start` to `end` seconds."""
    times = np.arange(round(25 * start), round(25 * end)) / 25
    with Writer(path, like=like, **options) as out:
        out.write([picture(0, 16, 16)] * len(times), times)
    found = inspect(path)
    found.notes = "; ".join(out.report.notes)
    return found


def sound_ends(path, found):
    if path.suffix == ".mp4":  # FFmpeg decodes the last packet of some codecs whole, whatever the track's length.
        with av.open(path) as file:
            audio = file.streams.audio[0]
            return float((audio.start_time + audio.duration) * audio.time_base)
    last = found.sound[-1]
    return last.time + last.samples / last.sample_rate - found.times[0]


@pytest.mark.parametrize(
    ("container", "codec", "suffix", "overrun"),
    [
        (".mp4", "aac", ".mp4", 0.001),
        (".mp4", "aac", ".mkv", 0.002),
        (".mp4", "aac", ".webm", 0.002),
        (".mp4", "aac", ".ts", 0.022),
        (".mkv", "libopus", ".mp4", 0.02),
        (".mkv", "libopus", ".webm", 0.002),
        (".mkv", "flac", ".mp4", 0.002),
        (".mov", "pcm_s24le", ".mov", 0.001),
        (".mkv", "pcm_s16le", ".mkv", 0.002),
        (".ts", "ac3", ".mkv", 0.002),
    ],
)
def test_sound_is_cut_to_the_span_and_stays_in_step(tmp_path, container, codec, suffix, overrun):
    source = beeping(tmp_path / f"in{container}", [0.5, 1.2, 1.8, 2.5], 3, codec)
    first = next(iter(cudascale.read(source, device="cpu"))).times[0]
    with Writer(path := tmp_path / f"out{suffix}", like=source) as out:
        out.write([picture(0, 16, 16)] * 25, first + np.arange(25, 50) / 25)
    found = inspect(path)
    assert beeps_in(path) == pytest.approx(np.array(beeps_in(source)[1:3]) - 1, abs=0.002)
    assert found.times[0] == 0 or suffix == ".ts"
    assert sound_ends(path, found) == pytest.approx(1, abs=overrun)
    assert found.sound[0].time - found.times[0] == pytest.approx(0, abs=0.001 if suffix in (".mp4", ".mov") else 0.045)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_whole_video_gets_the_very_same_sound(tmp_path, suffix):
    source = beeping(tmp_path / f"in{suffix}", [0.5], 1, "aac")
    with Writer(path := tmp_path / f"out{suffix}", like=source.read_bytes()) as out:
        out.write([picture()] * 25)
    assert audio_packets(path) == audio_packets(source) and beeps_in(path) == pytest.approx([0.5], abs=0.002)
    assert inspect(path).times == pytest.approx(inspect(source).times) and out.report.notes == ()


def test_a_span_far_into_the_file(tmp_path):
    sound = partial(add_beeps, beeps=[5, 25.5], seconds=27, codec="pcm_s16le", rate=8000)
    source = clip(tmp_path / "in.mkv", frames(27, 16, 16), sound, times=range(0, 27000, 1000), options={"g": "2"})
    span(path := tmp_path / "out.mov", source, 25, 26)
    assert beeps_in(path) == pytest.approx([0.5], abs=0.002)


def with_chapters(output):
    output.metadata["title"] = "Fête"
    names = enumerate(["one", "two", "three", "four"])
    output.set_chapters(
        [
            {"id": at + 1, "start": at, "end": at + 1, "time_base": Fraction(1), "metadata": {"title": name}}
            for at, name in names
        ]
    )


@pytest.fixture
def film(tmp_path):
    cues = (
        (100, 200, "before"),
        (1000, 1000, "across"),
        (2000, 200, "inside"),
        (2400, 1000, "late"),
        (3500, 99, "after"),
    )
    sound = partial(add_beeps, beeps=[2], seconds=4, codec="aac")
    timecode = lambda stream: stream.metadata.update(timecode="01:00:00:00")  # noqa: E731
    parts = sound, partial(add_text, cues=cues, language="fra"), with_chapters
    return clip(tmp_path / "in.mkv", frames(100, 16, 16), *parts, edit=timecode)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_subtitles_chapters_and_timecode_follow(tmp_path, film, suffix):
    found = span(tmp_path / f"out{suffix}", film, 1.6, 2.6)
    assert [cue for cue in found.cues if cue[2]] == [(0, 400, "across"), (400, 200, "inside"), (800, 200, "late")]
    chapters = [
        (each["metadata"]["title"], *(round(1000 * each[key] * each["time_base"]) for key in ("start", "end")))
        for each in found.chapters
    ]
    assert chapters == [("two", 0, 400), ("three", 400, 1000)]
    assert found.tags["title"] == "Fête" and found.streams[2].tags["language"] == "fra"
    assert {key.lower(): value for key, value in found.streams[0].tags.items()}["timecode"] == "01:00:01:15"
    assert found.seconds == pytest.approx(1, abs=0.025)


def test_what_is_not_wanted_or_cannot_be_held(tmp_path, film):
    found = span(tmp_path / "out.mkv", film, 1, 2, drop="audio,subtitles,metadata")
    assert [each.type for each in found.streams] == ["video"] and not found.chapters and "title" not in found.tags
    assert "left out chapters" in span(tmp_path / "out.ts", film, 1, 2, drop="subtitles").notes


def test_a_long_subtitle_is_cut_and_still_stored_beside_its_pictures(tmp_path):
    text = partial(add_text, cues=[(0, 40000, "title")])
    source = clip(tmp_path / "in.mkv", frames(40, 16, 16), text, times=range(0, 40000, 1000))
    with Writer(path := tmp_path / "out.mkv", like=source, preset="ultrafast") as out:
        out.write([picture(0, 16, 16)] * 30, range(30))
    assert inspect(path).cues == [(0, 30000, "title")]
    with av.open(path) as file:
        assert [packet.stream.type for packet in file.demux()].index("subtitle") <= 1


def test_a_span_past_the_end_of_the_sound(tmp_path):
    found = span(tmp_path / "out.mp4", beeping(tmp_path / "in.mp4", [0.5], 1, "aac"), 5, 6)
    assert len(found.frames) == 25 and not found.sound


@pytest.mark.parametrize(("matrix", "primaries"), [(1, 1), (6, 2), (9, 9)])
def test_a_round_trip_keeps_colours_and_times(tmp_path, device, matrix, primaries):
    times = [0, 33, 67, 150, 400, 433]
    source = clip(tmp_path / "in.mkv", times=times, colorspace=matrix, color_primaries=primaries)
    (before,) = cudascale.read(source, batch=6, device=device)
    with Writer(path := tmp_path / "out.mp4", like=source, layout="nchw", crf=5) as out:
        out.write(before.data, before.times)
    (after,) = cudascale.read(path, batch=6, device=device)
    assert float(abs(after.data - before.data).mean()) < 2 / 255
    assert float(abs(after.data - before.data)[..., 6::36, 8::48].max()) < 3 / 255
    assert after.times == pytest.approx(before.times, abs=1e-6) and inspect(path).header.color_primaries == primaries


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
@pytest.mark.parametrize("kind", ["path", "bytes", "file", "memory file"])
def test_a_reader_and_its_writer_share_one_source(tmp_path, device, kind, suffix):
    path = beeping(tmp_path / f"in{suffix}", [0.5, 1.2, 1.8, 2.5], 3, "aac")
    with path.open("rb") as file:
        source = {"path": path, "bytes": path.read_bytes(), "file": file, "memory file": BytesIO(path.read_bytes())}
        with (
            cudascale.open(source[kind], dtype="uint8", order="hwc", device=device) as video,
            Writer(result := tmp_path / "out.mp4", like=video, crf=5) as out,
        ):
            first = video[0].times[0]
            for batch in video.batches(8, start=first + 1, end=first + 2):
                out.write(batch.data, batch.times)
    found, wanted = inspect(result), inspect(path).frames[25:50]
    assert found.times == pytest.approx(np.arange(25) / 25) and out.report.notes == ()
    for written, original in zip(found.frames, wanted, strict=True):
        assert abs(rgb(written).astype(int) - rgb(original)).mean() < 3
    assert beeps_in(result) == pytest.approx(np.array(beeps_in(path)[1:3]) - 1, abs=0.002)


def test_an_open_video_names_its_track(tmp_path):
    parts = (partial(add_video, source=frames(), color_primaries=primaries) for primaries in (1, 9))
    with cudascale.open(write(tmp_path / "in.mkv", *parts), track=1) as video:
        found = span(tmp_path / "out.mp4", video, 0, 0.2)
    assert found.header.color_primaries == 9 and found.notes == "left out video track 0"
    assert rgb(found.frames[0]).shape == (16, 16, 3)


def test_the_original_is_never_replaced_and_its_damage_is_reported(tmp_path):
    source = beeping(tmp_path / "in.mkv", [0.5], 3, "pcm_s16le")
    with pytest.raises(cudascale.FileError, match="the input itself"):
        Writer(source, like=source, overwrite=True)
    with pytest.raises(cudascale.DamagedFileError, match="it ends at") as caught:
        span(path := tmp_path / "out.mkv", source.read_bytes()[:150_000], 0, 3)
    assert caught.value.report.frames == len(inspect(path).frames) == 75


def test_a_result_is_no_more_readable_than_its_original(tmp_path):
    (source := clip(tmp_path / "in.mp4")).chmod(0o600)
    span(path := tmp_path / "out.mp4", source, 0, 0.2)
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("rate", "timecode", "count", "expected"),
    [
        ("25", "23:59:59:24", 2, "00:00:00:01"),
        ("30000/1001", "00:00:59;29", 1, "00:01:00;02"),
        ("30000/1001", "00:01:00;02", 1798, "00:02:00;02"),
        ("30000/1001", "00:09:59;29", 1, "00:10:00;00"),
        ("60000/1001", "00:00:00;00", 215784, "01:00:00;00"),
    ],
)
def test_timecode_moves_on_with_the_start(rate, timecode, count, expected):
    video = VideoInfo.of_frames(16, 16, cudascale.Frame.empty("gray", 1, 1).pixel_format, Fraction(rate))
    info = cut_info(MediaInfo(videos=(video,), tags={"timecode": timecode}), count / Fraction(rate))
    assert info.tags["timecode"] == expected
