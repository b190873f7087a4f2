"""Spoiled files and odd options, seeded. CUDASCALE_FUZZ_FILES=800 and CUDASCALE_FUZZ_OPTIONS=2000 make long runs."""

import os
import random
import threading
from collections import Counter
from contextlib import suppress

import pytest

import cudascale
from cudascale.video.files import rescale
from cudascale.video.model.sizes import parse_size
from cudascale.video.options import parse_file_options
from tests.video.media import add_sound, add_text, clip, filtered, frames

SUFFIXES = ".mp4", ".mov", ".mkv", ".webm", ".ts"
HANG_SECONDS = 60


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, short = tmp_path_factory.mktemp("originals"), {"options": {"g": "10"}}
    interlaced = {"codec": "mpeg2video", "options": {"flags": "+ildct+ilme", "bf": "2"}}
    return [
        clip(folder / "h264.mp4", frames(30), add_sound, muxing={"movflags": "faststart"}, **short),
        clip(folder / "h264.ts", frames(330), lambda output: add_sound(output, 3), **short),
        clip(folder / "hevc.mkv", frames(30), add_sound, add_text, codec="libx265", **short),
        clip(folder / "vp9.webm", frames(30), lambda output: add_sound(output, codec="libopus"), codec="libvpx-vp9"),
        clip(folder / "av1.mp4", frames(30), codec="libsvtav1", **short),
        clip(folder / "mpeg2.ts", filtered(frames(20), "setfield=tff"), add_sound, **interlaced),
        clip(folder / "prores.mov", frames(5, format="yuv422p10le"), add_sound, codec="prores_ks"),
        clip(folder / "mpeg4.avi", frames(30), lambda output: add_sound(output, codec="mp2"), codec="mpeg4"),
    ]


def spoil(data, dice):
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 3, 20])):
        # Headers are at the ends, and are where a wrong byte does the most.
        at = dice.choice(
            [dice.randrange(len(data)), dice.randrange(min(len(data), 900)), -dice.randint(1, min(len(data), 900))]
        )
        length = dice.choice([1, 1, 1, 4, 200])
        data[at : at + length or None] = dice.choice([dice.randbytes(length), bytes(length), b"\xff" * length])
    return data[: dice.randrange(len(data))] if dice.random() < 0.3 else data


def test_a_spoiled_file_gives_a_report(tmp_path, originals):
    count = int(os.environ.get("CUDASCALE_FUZZ_FILES", "24"))
    statuses = Counter(status_of_spoiled(folder_for(tmp_path, seed), originals, seed) for seed in range(count))
    assert statuses["done"] + statuses["damaged"] >= count / 2
    assert statuses["damaged"] + statuses["failed"] >= count / 4


def folder_for(tmp_path, seed):
    print(f"seed {seed}")  # A failure shows the last.
    folder = tmp_path / str(seed)
    folder.mkdir()
    return folder


def status_of_spoiled(tmp_path, originals, seed):
    dice, original = random.Random(seed), originals[seed % len(originals)]
    (source := tmp_path / original.name).write_bytes(spoil(original.read_bytes(), dice))
    target, hung = tmp_path / f"out{dice.choice(SUFFIXES)}", threading.Event()
    (timer := threading.Timer(HANG_SECONDS, hung.set)).start()
    try:
        (report,) = rescale(
            source,
            [(target, parse_size("32x24"))],
            parse_file_options(device="cpu", jobs=2, preset="ultrafast"),
            cancel=hung,
        )
    finally:
        timer.cancel()
    assert not hung.is_set()
    assert set(tmp_path.iterdir()) == ({source} if report.status == "failed" else {source, target})
    assert report.status == "done" or report.notes
    with suppress(cudascale.Error):
        list(cudascale.read(source, width=8, height=8, device="cpu", start=dice.choice([None, 0.5]), jobs=2))
    return report.status


VALUES = {
    "size": ["50%", "24p", "33x21", "1x1", "x2", "200%", "40000x", None],
    "codec": ["h264", "hevc", "av1", "vp9", "prores", "ffv1", "mpeg4", "mjpeg", "png", "gif", "libvpx", "aac", ""],
    "container": ["mp4", "mov", "mkv", "webm", "ts", "avi", "flv", "nut", "gif", "ogg", "wav", "null", "rtp", ""],
    "format": ["yuv420p10", "nv12", "gray", "rgb24", "yuva420p", "yuvj422p", "gbrpf32", "uyvy422", "p010le"],
    "fit": ["pad", "crop", "inside", "stretch"],
    "crop": [(0, 0, 1, 1), (0.5, 0.5, 63, 47), (63.9, 0, 1, 48), (0, 0, 64.9, 48), "1,2,3,4"],
    "background": [255, (1, 2, 3), "replicate", 300, None],
    "crf": [0, 20.5, 63, float("nan"), "20"],
    "bitrate": ["1k", "2G", "1e6", 50000],
    "preset": ["ultrafast", "13", "p4", ""],
    "encoder_options": [
        {"g": 0},
        {"threads": "x"},
        {"video_size": "8x8"},
        {"pixel_format": "gray"},
        {"flags": "+pass2"},
    ],
    "scale_cuda": ["32:24", "w=iw/3:h=-2", "-1:-1:format=yuv444p", "1:32000", ""],
    "linear": [True],
    "sdr": [True],
}


def test_any_mix_of_options_works_or_gets_a_message(tmp_path, originals):
    count = int(os.environ.get("CUDASCALE_FUZZ_OPTIONS", "24"))
    accepted = sum(is_accepted(folder_for(tmp_path, seed), originals[6], seed) for seed in range(count))
    assert count / 4 <= accepted <= count * 7 / 8


def is_accepted(folder, source, seed):
    dice = random.Random(seed)
    options = {name: dice.choice(VALUES[name]) for name in dice.sample(sorted(VALUES), dice.randint(1, 4))}
    try:
        assert cudascale.scale_file(source, folder / "out.mkv", device="cpu", **options).frames == 5
    except cudascale.Error as error:
        assert "\n" not in str(error) and not os.listdir(folder)
        return False
    return True
