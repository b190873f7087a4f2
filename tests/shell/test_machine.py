"""--doctor, --warm-up and the compilers' caches, seen from outside."""

import sys
from pathlib import Path

from cudascale import devices
from tests.shell.support import COMMAND, run_process, shape, write_clip

SCALE = """
import numpy, cudascale
assert (cudascale.scale(numpy.full((64, 64), 77, "u1"), width=32, device="{}") == 77).all()
"""


def findings(outcome):
    return dict(line.split(maxsplit=1) for line in outcome.out.splitlines())


def test_the_doctor_proves_that_the_machine_works(command, device):
    outcome = command("--doctor")
    found = findings(outcome)
    assert (outcome.status, outcome.lines) == (0, [])
    assert found[devices.resolve(device)] == "scaled a frame correctly" and "libx264" in found["Encoders"]
    assert device == "cpu" or "h264" in found["NVDEC"]


def test_the_doctor_prints_the_command_that_installs_cupy(command, monkeypatch):
    monkeypatch.setattr(devices, "driver_version", lambda: 12080)
    monkeypatch.setattr(devices, "cuda_extra", lambda: "cuda12")
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    monkeypatch.setattr(devices, "cuda_problem", devices.cuda_problem.__wrapped__)
    outcome = command("--doctor")
    assert outcome.status == 1 and findings(outcome)["Driver"] == "supports CUDA 12.8"
    assert f"{sys.executable} -m pip install cupy-cuda12x" in findings(outcome)["GPU"]


def cache_entries():
    return {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*") if path.is_file()}


def test_after_a_warm_up_nothing_is_compiled_but_what_was_damaged(device):
    def succeed(*arguments):
        caches = dict.fromkeys(["CUPY_CACHE_DIR", "NUMBA_CACHE_DIR"], Path("cache").absolute())
        done = run_process(*COMMAND, *arguments, "--device", device, **caches)
        assert done.returncode == 0, done.stderr

    succeed("--warm-up")
    warmed = cache_entries()
    write_clip("in.mp4", frames=2, width=1920, height=1080)
    succeed("in.mp4", "-o", "first.mp4", "-s", "360p")
    assert warmed and cache_entries() == warmed

    for path in warmed:
        path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    damaged = cache_entries()
    succeed("in.mp4", "-o", "second.mp4", "-s", "360p")
    assert cache_entries() != damaged and shape("second.mp4") == (2, 640, 360)
    assert Path("first.mp4").read_bytes() == Path("second.mp4").read_bytes()


def test_a_home_that_cannot_be_written_still_works(device):
    # Not even root can make a folder inside a file.
    Path("file").touch()
    nowhere = Path("file/home").absolute()
    variables = {"HOME": nowhere, "XDG_CACHE_HOME": None, "CUPY_CACHE_DIR": None, "NUMBA_CACHE_DIR": nowhere}
    done = run_process(sys.executable, "-c", SCALE.format(device), **variables)
    assert (done.returncode, done.stderr) == (0, b"")
