"""Every frame is there, at its own time, in step with the sound."""

import av
import numpy as np
import pytest

import cudascale
from tests.video.media import add_sound, beep_time, clip, frames, inspect, remux

UNEVEN = [0, 40, 50, 300, 340, 900]


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "h264"), (".mkv", "hevc"), (".webm", "av1"), (".webm", "vp9"), (".mov", "prores")]
)
def test_uneven_times_and_a_long_last_frame_are_kept(tmp_path, halve, suffix, codec):
    found = halve(clip(tmp_path / "in.mkv", times=UNEVEN, last=1100), suffix, codec=codec)
    assert found.times == pytest.approx(np.array(UNEVEN) / 1000)
    assert found.seconds == pytest.approx(2, abs=0.002)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".ts"])
@pytest.mark.parametrize(("video_start", "sound_start"), [(300, 0), (0, 0.1), (5000, 5)])
def test_sound_stays_in_step(tmp_path, halve, suffix, video_start, sound_start):
    times = [video_start + 40 * index for index in range(12)]
    beep = video_start / 1000 + 0.2
    source = clip(
        tmp_path / "in.mkv", frames(12), lambda out: add_sound(out, 0.7, "flac", sound_start, beep), times=times
    )
    found = halve(source, suffix)
    assert beep_time(found) == pytest.approx(found.times[5], abs=0.002)
    assert suffix == ".ts" or min(found.times[0], found.sound[0].time) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_what_an_edit_list_hides_stays_hidden(tmp_path, halve, suffix, device):
    times = [40 * index - 200 for index in range(15)]
    source = clip(tmp_path / "in.mp4", frames(15), lambda out: add_sound(out, 0.6, "aac", -0.2, 0.2), times=times)
    found = halve(source, suffix, device=device)
    assert len(found.frames) == 10
    assert beep_time(found) == pytest.approx(found.times[5], abs=0.002)
    assert found.sound[0].time == pytest.approx(found.times[0], abs=0.025)


@pytest.mark.parametrize("codec", ["flac", "eac3"])
def test_sound_that_avi_would_mistime_is_converted(tmp_path, halve, codec):
    found = halve(clip(tmp_path / "in.mkv", frames(50), lambda out: add_sound(out, 2, codec, beep=1.5)), ".avi")
    assert "converted audio" in found.notes and beep_time(found) == pytest.approx(1.5, abs=0.05)


def test_a_clock_that_wraps(tmp_path, halve):
    start = 2**33 // 90 - 300
    source = clip(tmp_path / "in.ts", frames(20), times=[start + 40 * index for index in range(20)])
    assert halve(source, ".mp4").times == pytest.approx(np.arange(20) / 25)


def test_joined_recordings_play_one_after_the_other(tmp_path, halve):
    part = clip(tmp_path / "part.ts", frames(25), lambda output: add_sound(output, 0.96, "mp2")).read_bytes()
    (source := tmp_path / "in.ts").write_bytes(part * 2)
    found = halve(source, ".mkv")
    assert np.diff(found.times) == pytest.approx([0.04] * 49, abs=0.002)
    assert found.sound[-1].time - found.sound[len(found.sound) // 2 - 1].time == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("suffix", [".h264", ".avi"])
def test_missing_times_follow_the_frame_rate(tmp_path, halve, suffix):
    found = halve(clip(tmp_path / f"in{suffix}", frames(12)), ".mp4")
    assert np.diff(found.times) == pytest.approx([0.04] * 11)


def test_frames_with_one_time_are_both_kept(tmp_path, halve):
    def repeat(packet):
        packet.pts = packet.dts = 80 if packet.pts == 120 else packet.pts
        return [packet]

    source = remux(clip(tmp_path / "a.mkv", codec="ffv1"), tmp_path / "in.mkv", repeat)
    assert halve(source, ".mp4").times == pytest.approx([0, 0.04, 0.08, 0.12, 0.16, 0.2])


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_capture_may_begin_between_keyframes(tmp_path, halve, codec):
    whole = clip(tmp_path / "whole.ts", frames(40), codec=codec, options={"g": "10", "sc_threshold": "0", "bf": "0"})
    (source := tmp_path / "in.ts").write_bytes(whole.read_bytes()[inspect(whole).packets[4].pos - 50 :])
    found = halve(source, ".mp4")
    assert (found.report.status, len(found.frames)) == ("done", 30)
    assert "before the first keyframe" in found.notes


def test_an_empty_packet_does_not_end_the_video(tmp_path, halve):
    def pad(packet):
        empty = av.Packet()
        empty.pts = empty.dts = packet.pts + 1
        empty.time_base = packet.time_base
        return [packet, empty]

    source = remux(clip(tmp_path / "a.mkv", codec="ffv1"), tmp_path / "in.nut", pad)
    assert cudascale.scale_file(source, tmp_path / "out.mkv", device="cpu").frames == 6


@pytest.mark.parametrize("suffix", [".ts", ".m2ts", ".avi"])
def test_gaps_between_frames_are_no_damage(tmp_path, halve, suffix):
    times = [0, 1, 2, 30, 31, 90] if suffix == ".avi" else UNEVEN
    found = halve(clip(tmp_path / f"in{suffix}", codec="mpeg4", times=times), ".mkv")
    assert (found.report.status, len(found.frames)) == ("done", 6)


def test_a_streams_segments_joined_end_to_end_are_no_damage(tmp_path, halve):
    parts = [
        clip(tmp_path / "part.ts", frames(25), times=range(start, start + 1000, 40)).read_bytes()
        for start in (1000, 2000, 3000)
    ]
    (source := tmp_path / "in.ts").write_bytes(b"".join(parts))
    assert halve(source, ".mkv").times == pytest.approx(np.arange(75) / 25)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_x265_times_a_clip_shorter_than_its_delay(tmp_path, halve, suffix, count):
    found = halve(clip(tmp_path / "in.mkv", frames(count)), suffix, "640x480", codec="hevc")
    assert np.subtract(found.times, found.times[0]) == pytest.approx(np.arange(count) / 25)
    assert all(0 <= packet.pts - packet.dts < 0.2 / packet.time_base for packet in found.packets if packet.dts)
