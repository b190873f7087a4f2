"""--doctor, --warm-up and the compilers' caches, seen from outside."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cudascale import DeviceError
from cudascale.backends.cuda import runtime
from cudascale.backends.cuda.select.variant import Variant
from cudascale.memory import devices
from tests.shell import COMMAND, run_process, shape, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")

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


def pretend_to_have(monkeypatch, nvrtc, *capabilities):
    """A CUDA 12 driver, and a CuPy that finds this NVRTC and GPUs of these compute capabilities."""
    cuda = SimpleNamespace(
        nvrtc=SimpleNamespace(getVersion=lambda: nvrtc),
        runtime=SimpleNamespace(getDeviceCount=lambda: len(capabilities)),
        Device=lambda number: SimpleNamespace(compute_capability=capabilities[number]),
    )
    monkeypatch.setattr(devices, "driver_version", lambda: 12080)
    monkeypatch.setattr(devices, "cuda_extra", lambda: "cuda12")
    monkeypatch.setattr(devices, "find_spec", lambda _: True)
    monkeypatch.setattr(devices, "load_cupy", lambda: SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(devices, "cuda_problem", devices.cuda_problem.__wrapped__)


@pytest.mark.parametrize(
    ("nvrtc", "capabilities", "needed"),
    [
        ((12, 1), ["86"], "12.4"),
        ((12, 3), ["90"], "12.4"),
        ((12, 6), ["100"], "12.8"),
        ((12, 6), ["89", "120"], "12.8"),
        ((12, 8), ["103"], "12.9"),
    ],
)
def test_an_nvrtc_that_is_too_old_is_named_and_never_used(monkeypatch, nvrtc, capabilities, needed):
    pretend_to_have(monkeypatch, nvrtc, *capabilities)
    words = f"NVRTC 12.{nvrtc[1]} is too old.*pip install 'cuda-toolkit.*>={needed},<13'"
    assert devices.resolve("auto") == "cpu"
    with pytest.raises(DeviceError, match=words):
        devices.resolve("cuda")
    with pytest.raises(DeviceError, match=words):  # as for an array that is on the GPU already
        runtime.kernel(Variant("pack", ()), len(capabilities) - 1)


def test_the_doctor_and_the_command_say_that_nvrtc_is_too_old(command, monkeypatch):
    pretend_to_have(monkeypatch, (12, 1), "86")
    outcome = command("--doctor")
    assert outcome.status == 1 and "NVRTC 12.1 is too old" in findings(outcome)["GPU"]
    write_clip("in.mp4")
    outcome = command("in.mp4 -o out.mp4 -s 50%")
    assert outcome.status == 0 and "using the CPU: NVRTC 12.1 is too old" in "".join(outcome.lines)


@pytest.mark.parametrize(
    ("nvrtc", "capability"), [((12, 4), "61"), ((12, 4), "90"), ((12, 8), "120"), ((13, 0), "103")]
)
def test_an_nvrtc_that_is_new_enough(monkeypatch, nvrtc, capability):
    pretend_to_have(monkeypatch, nvrtc, capability)
    assert devices.cuda_problem() is None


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
