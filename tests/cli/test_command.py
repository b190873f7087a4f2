"""The command's options, messages and exit statuses."""

import json
import re
from pathlib import Path
from typing import get_args

import av
import numpy as np
import pytest

from cudascale import Frame
from cudascale.cli.command import command as definition
from cudascale.core.filters import FILTERS
from cudascale.core.geometry import FITS
from cudascale.memory import devices
from cudascale.video.model.keywords import CodecFamily, Deinterlace, Droppable, FileOptions
from tests.shell import ROOT, clip_bytes, files, pictures, shape, write_clip
from tests.video.media import clip, inspect

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(autouse=True)
def _clip(in_scratch):
    write_clip("in.mp4")


def test_one_line_says_what_ran_where(command, device):
    status, out, (line,) = command(f"in.mp4 -o new/out.mp4 -s 90p --device {device}")
    assert (status, out, shape("new/out.mp4")) == (0, "", (12, 160, 90))
    assert re.fullmatch(
        rf"in.mp4 -> new/out.mp4: 160x90 yuv420p, 12 frames in .* s; decoder .+, scaler {device}.*, encoder libx264",
        line,
    )


def test_a_ladder_gives_a_json_report_for_each_size(command):
    status, out, lines = command("in.mp4 -o {name}-{size}.mkv -s 50% -s -2:36 --json -q")
    reports = [json.loads(line) for line in out.splitlines()]
    assert (status, lines) == (0, [])
    assert [(r["target"], r["status"], r["frames"], r["width"], r["height"]) for r in reports] == [
        ("in-50%.mkv", "done", 12, 160, 90),
        ("in--2:36.mkv", "done", 12, 64, 36),
    ]
    assert shape("in--2:36.mkv") == (12, 64, 36)


def test_bars_take_their_colour_and_are_mentioned(command):
    status, _, (line,) = command("in.mp4 -o out.mp4 -s 64x64 --background '#c02040'")
    assert status == 0 and "bars" in line
    assert np.abs(pictures("out.mp4")[0, :8].astype(int) - (0xC0, 0x20, 0x40)).max() <= 4


@pytest.mark.parametrize("crop", ["20,10,64,32", "64x32+20+10"])
def test_crop_and_the_encoder_options_arrive(command, crop):
    assert command(f"in.mp4 -o out.mp4 --crop {crop} --encoder-option qp=0 --drop audio,metadata").status == 0
    with av.open("in.mp4") as before, av.open("out.mp4") as after:
        luma = next(before.decode(video=0)).to_ndarray()[10:42, 20:84]
        assert np.array_equal(next(after.decode(video=0)).to_ndarray()[:32], luma)
        assert not after.streams.audio


def test_scale_cuda_keeps_the_shape_with_non_square_pixels(command):
    assert command("in.mp4 -o out.mp4 --scale-cuda w=iw/4:h=90:interp_algo=lanczos").status == 0
    with av.open("out.mp4") as result:
        assert (shape("out.mp4"), float(result.streams.video[0].sample_aspect_ratio)) == ((12, 80, 90), 2)


def test_a_dry_run_writes_nothing(command):
    status, _, (line,) = command("in.mp4 -o new/out.mp4 -s 50% --dry-run")
    assert status == 0 and "160x90" in line and "dry run" in line
    assert not Path("new").exists()


def test_a_quoted_tilde_is_the_home_folder(command, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert "-> /home/someone/in.mkv" in command("in.mp4 -o ~/{name}.mkv -s 50% --dry-run").lines[0]


def test_an_existing_output_is_kept_unless_asked(command):
    Path("out.mp4").write_text("precious")
    status, _, (line,) = command("in.mp4 -o out.mp4 -s 50%")
    assert status == 1 and "-y" in line
    assert command("in.mp4 -o out.mp4 -s 50% --skip-existing").status == 1
    assert Path("out.mp4").read_text() == "precious"
    assert command("in.mp4 -o out.mp4 -s 50% -y").status == 0
    assert shape("out.mp4") == (12, 160, 90)


def test_damage_is_status_3_even_when_quiet(command):
    whole = clip_bytes("matroska")
    Path("cut.mkv").write_bytes(whole[: len(whole) * 9 // 10])
    status, _, (line,) = command("cut.mkv -o out.mp4 -s 50% -q")
    assert status == 3 and "DAMAGED" in line
    assert 0 < shape("out.mp4")[0] < 12


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("in.mp4 -s 50%", 2, "needs an output"),
        ("-o out.mp4 -s 50%", 2, "needs an input"),
        ("in.mp4 -o out.mp4", 2, "needs a size"),
        ("in.mp4 -o out.mp4 -s huge", 2, "'huge' is not a size"),
        ("in.mp4 -o out.mp4 --sise 50%", 2, "--size"),
        ("in.mp4 -o out.mp4 -s 50% --filter sharp", 2, "lanczos"),
        ("in.mp4 -o out.mp4 -s 50% --device tpu", 2, "cuda:N"),
        ("in.mp4 -o out.mp4 -s 50% --crop 64:32:0:0", 2, "LEFT,TOP,WIDTH,HEIGHT"),
        ("in.mp4 -o out.mp4 -s 50% --background 300", 2, "not a colour"),
        ("in.mp4 -o out.mp4 -s 50% --encoder-option tune", 2, "KEY=VALUE"),
        ("in.mp4 -o out.mp4 -s 50% --jobs 0", 2, "jobs is 0"),
        ("in.mp4 -o out.mp4 -s 50% --scale-cuda 64:64", 2, "leave out -s"),
        ("in.mp4 -o out.mp4 --scale-cuda 64x64", 2, "1280:-2"),
        ("in.mp4 -o - -s 50% --json", 2, "standard output"),
        ("in.mp4 -o out.mp4 -s 50% --encoder-option g=5 --encoder-option g=9", 2, "g is given 2 times"),
        ("in.mp4 -oa.mp4 --output=b.mp4 -s 50%", 2, "--output is given 2 times"),
        ("in.mp4 --doctor", 2, "take no files"),
        ("in.mp4 -o out.mp4 -s 161x90", 1, "162x90"),
        ("in.mp4 -o in.mp4 -s 50% -y", 1, "input"),
        ("gone.mp4 -o {size}.mp4 -s 50% -s 25% -q", 1, "gone.mp4"),
        ("in.mp4 -o out.mp4 -s 50% --device cuda:99", 1, "cuda:99"),
    ],
)
def test_a_mistake_gets_one_line(command, line, status, message):
    outcome = command(line)
    assert (outcome.status, outcome.out, len(outcome.lines)) == (status, "", 1)
    assert outcome.lines[0].startswith("cudascale: ") and message in outcome.lines[0]
    assert files() == ["in.mp4"] and Path("in.mp4").read_bytes() == clip_bytes("mp4")


def test_only_flags_and_lists_may_be_repeated(command):
    names = {option.opts[-1] for option in definition.params[1:] if not option.is_flag}
    for name in names - {"--size", "--drop", "--encoder-option", "--source-tag"}:
        status, _, (line,) = command(f"in.mp4 {name} 1 {name} 1")
        assert status == 2 and f"{name} is given 2 times" in line
    lists = "--drop audio --drop metadata --encoder-option g=5 --encoder-option bf=0"
    assert command(f"in.mp4 -o {{size}}.mp4 -s 50% -s 36p -qq {lists}").status == 0


def test_a_gpu_that_would_sit_idle_is_mentioned(command, monkeypatch):
    monkeypatch.setattr(devices, "driver_version", lambda: 13000)
    monkeypatch.setattr(devices, "cuda_problem", lambda: "CuPy is not installed; run: pip")
    status, _, lines = command("in.mp4 -o out.mp4 -s 50%")
    assert (status, lines[0]) == (0, "cudascale: using the CPU: CuPy is not installed; run: pip")


def test_every_keyword_is_an_option():
    assert set(FileOptions.__annotations__) <= {option.name for option in definition.params}


@pytest.mark.parametrize("option", ["-s", "--crf", "--crop", "--jobs", "--encoder-option", "--drop", "--scale-cuda"])
def test_a_long_value_is_not_repeated_whole(command, option):
    status, _, (line,) = command(f"in.mp4 -o out.mp4 --sdr {option} {'z' * 5000}")
    assert status == 2 and len(line) < 300


@pytest.mark.parametrize("line", ["- -o out.mp4", "in.mp4 -o -"])
def test_a_terminal_is_neither_input_nor_output(command, monkeypatch, line):
    monkeypatch.setattr("os.isatty", lambda _: True)
    status, out, (said,) = command(f"{line} -s 50%")
    assert (status, out) == (2, "") and "terminal" in said


def test_the_help_and_the_manual_name_every_option_and_choice(command):
    shown, manual = command("--help").out, (ROOT / "docs/command-line.md").read_text()
    for name in *FILTERS, *FITS, *get_args(CodecFamily), *get_args(Deinterlace), *get_args(Droppable):
        assert name in shown and f"`{name}`" in manual
    assert {option for option in re.findall(r"--[a-z-]+\b", shown) if option not in manual} <= {"--help"}


def test_source_tags_take_the_place_of_the_inputs_own(command):
    clip("wrong.mp4", colorspace=1, color_range=1)
    clip("right.mp4", colorspace=6, color_range=2)
    options = "-s 50% --codec ffv1 --format gbrp --device cpu"
    assert command(f"right.mp4 -o expected.mkv {options}").status == 0
    assert command(f"wrong.mp4 -o untouched.mkv {options}").status == 0
    assert command(f"wrong.mp4 -o found.mkv --source-tag matrix=bt601 --source-tag range=full {options}").status == 0
    results = (inspect(f"{name}.mkv").frames[0] for name in ("expected", "untouched", "found"))
    expected, untouched, found = (Frame.from_av(each).planes[0][..., :3] for each in results)
    assert np.array_equal(found, expected) and not np.array_equal(found, untouched)

    assert command("wrong.mp4 -o yuv.mp4 -s 50% --source-tag matrix=bt601").status == 0
    assert inspect("yuv.mp4").frames[0].colorspace in (5, 6)
