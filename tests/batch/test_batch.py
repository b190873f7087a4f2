"""Many files in one process."""

import json
import threading
from pathlib import Path

import pytest

import cudascale
from cudascale.batch import workers
from cudascale.memory import devices
from tests.shell import files, shape, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")


def test_a_folder_is_mirrored_at_every_size(device):
    for name in "a.mp4", "day2/b.MOV", "day2/c.mkv":
        write_clip(f"in/{name}")
    seen = []
    reports = cudascale.scale_files(
        Path("in"),
        "out/{name}-{size}.mp4",
        size=["90p", "36p"],
        device=device,
        progress=lambda progress: seen.append((threading.current_thread(), *progress)),
    )
    expected = [f"out/{name}-{size}.mp4" for name in ("a", "day2/b", "day2/c") for size in ("90p", "36p")]
    assert [report.target for report in reports] == expected
    assert [shape(target) for target in expected] == [(12, 160, 90), (12, 64, 36)] * 3
    assert len(files("out")) == 6 and all(report.device.startswith(device) for report in reports)
    threads, frames, fractions = zip(*seen)
    assert set(threads) == {threading.current_thread()}
    assert (frames[-1], fractions[-1]) == (36, 1) and list(fractions) == sorted(fractions)


def test_a_bad_file_does_not_stop_the_rest_and_the_run_resumes(command):
    write_clip("in/a.mp4")
    write_clip("in/c.mp4")
    Path("in/b.mp4").write_text("not a video")

    def statuses(outcome):
        return {report["source"]: report["status"] for report in map(json.loads, outcome.out.splitlines())}

    first = command("in -o in/small -s 50% --json")
    assert (first.status, statuses(first)) == (1, {"in/a.mp4": "done", "in/b.mp4": "failed", "in/c.mp4": "done"})
    assert len(first.lines) == 4 and first.lines[-1].startswith("2 done, 1 failed in")

    write_clip("in/b.mp4")
    second = command("in -o in/small -s 50% --json --skip-existing")
    assert (second.status, statuses(second)) == (0, {"in/a.mp4": "skipped", "in/b.mp4": "done", "in/c.mp4": "skipped"})
    assert files("in/small") == ["a.mp4", "b.mp4", "c.mp4"]


def test_an_exception_in_a_callback_stops_the_run_and_leaves_only_whole_files():
    for name in "abcdef":
        write_clip(f"in/{name}.mp4")

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cudascale.scale_files("in", "out", size="50%", jobs=2, on_report=stop)
    assert 1 <= len(files("out")) <= 3
    assert {shape(f"out/{name}") for name in files("out")} == {(12, 160, 90)}


def test_every_gpu_works_at_once_and_a_crash_costs_one_file(monkeypatch):
    together = threading.Barrier(3, timeout=30)

    def rescale(source, outputs, spec, **_):
        together.wait()
        if source == "5":
            raise RuntimeError("a surprise")
        return [cudascale.Report(source, outputs[0][0], "done", device=spec.decode.device)]

    monkeypatch.setattr(workers, "rescale", rescale)
    monkeypatch.setattr(devices, "resolve", lambda _: "cuda:0")
    monkeypatch.setattr(devices, "gpu_count", lambda: 3)
    *good, bad = cudascale.scale_files(list("012345"), "out/", size="50%", jobs=3)
    assert [report.device for report in good[:3]] == ["cuda:0", "cuda:1", "cuda:2"]
    assert (bad.status, bad.notes) == ("failed", ("RuntimeError: a surprise",))


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (3, {"size": "50%"}, "must be paths"),
        ("in.mp4", {"size": 720}, "expected text"),
        ("in.mp4", {"sise": "50%"}, "unknown option 'sise'"),
        ("in.mp4", {"size": "50%", "scale_cuda": "64:64"}, "give only one"),
        ("a\0.mp4", {"size": "50%"}, "NUL"),
    ],
)
def test_a_request_that_cannot_start_raises(sources, options, message):
    with pytest.raises(cudascale.Error, match=message):
        cudascale.scale_files(sources, "out/", **options)


def test_no_inputs_give_no_reports():
    assert cudascale.scale_files([], "out/", size="50%") == []
