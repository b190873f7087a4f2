"""Joined recordings are damage if their headers differ in what the demuxer goes on using."""

import os

import pytest

from tests.video.demux.test_damage import FRAGMENTED, audit
from tests.video.media import add_sound, clip, frames

MUXING = {".mp4": FRAGMENTED, ".mkv": {"live": "1"}}


def recording(path, count=10, codec="mpeg4", sound="aac", layout="mono", muxing=None, **tags):
    parts = [lambda output: add_sound(output, count / 25, sound, layout=layout, **tags)] if sound else []
    return clip(path, frames(count), *parts, codec=codec, muxing=MUXING[path.suffix] | (muxing or {})).read_bytes()


@pytest.mark.parametrize(
    ("suffix", "change", "cause"),
    [
        (".mp4", {"muxing": {"video_track_timescale": "90000"}}, "video timescale"),
        (".mp4", {"layout": "stereo"}, "number of channels"),
        (".mkv", {"codec": "ffv1"}, "video codec"),
        (".mkv", {"sound": "mp2"}, "audio codec"),
        (".mkv", {"sound": None}, "set of tracks"),
    ],
)
def test_a_second_header_that_differs_is_named(tmp_path, suffix, change, cause):
    first, second = recording(tmp_path / f"a{suffix}"), recording(tmp_path / f"b{suffix}", **change)
    os.mkfifo(pipe := tmp_path / "pipe")
    for path in tmp_path / f"in{suffix}", pipe:
        assert f"another {cause} is joined on at byte {2 * len(first):,}" in audit(path, 2 * first + second)


@pytest.mark.parametrize("suffix", MUXING)
@pytest.mark.parametrize("sound", ["aac", "flac", "alac", "libopus"])
def test_lengths_and_tags_may_differ(tmp_path, suffix, sound):
    first = recording(tmp_path / f"a{suffix}", sound=sound)
    second = recording(tmp_path / f"b{suffix}", 20, sound=sound, title="later")
    assert not audit(tmp_path / f"in{suffix}", first + second)
