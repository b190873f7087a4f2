"""The benchmarks' harness. Nothing is timed here."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.harness.clips import check_frames
from benchmarks.harness.row import Row
from benchmarks.harness.run import make_parser, run
from benchmarks.scaling.cases import Case
from benchmarks.scaling.check import is_right
from benchmarks.scaling.workload import Workload, planes_of
from tests.shell import write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.mark.parametrize("script", ["arrays", "files", "many_files", "reading", "accuracy", "scale_cuda_pixels"])
def test_every_script_tabulates_a_stored_run(script, monkeypatch, capsys):
    row = Row("a row", 2.0, "s", peers={"ffmpeg-cpu": 5.0}).leading_by(3)
    run(make_parser("stored", "").parse_args([]), lambda: {"files": [row]}, dict)
    assert json.loads(Path("build/stored.json").read_text())["rows"][0]["value"] == 2
    capsys.readouterr()
    monkeypatch.setattr("sys.argv", [script, "--report", "build/stored.json"])
    import_module(f"benchmarks.{script}").main()
    assert "| a row | 2 s | 5 | 2.5 | 3 times: **missed** |" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["yuv420p", "float32"])
def test_wrong_pixels_are_noticed(source):
    case = Case(source, (128, 72), (64, 36), "bicubic")
    work = Workload(case, "cpu", 2)
    work.run()
    assert is_right(case, work.source, work.out)
    planes_of(work.out)[0][0, 0, 0] += 2
    assert not is_right(case, work.source, work.out)


def test_a_missing_frame_is_noticed():
    write_clip("out.mp4", frames=12)
    check_frames("a peer", [Path("out.mp4")], 12)
    with pytest.raises(SystemExit, match="12 of 13"):
        check_frames("a peer", [Path("out.mp4")], 13)
