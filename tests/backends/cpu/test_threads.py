"""How work is shared out never changes a bit."""

import io
import multiprocessing
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudascale
from cudascale.backends.cpu import program, threads
from cudascale.backends.cpu.lower import bands
from cudascale.memory import devices
from tests.arrays import frame_of, noise, noise_picture


def use_threads(monkeypatch, count):
    """However small the picture."""
    monkeypatch.setattr(devices, "cpu_count", lambda: count)
    monkeypatch.setattr(program, "_TASK", 1)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("p010", {"height": 150, "format": "yuv420p"}),
        ("rgb24", {"width": 99, "height": 70, "rotate": 90, "fit": "pad"}),
        ("nv12", {}),
        ("yuva420p", {"height": 333, "filter": "lanczos", "edge": "mirror"}),
        ("yuva420p", {"height": 700, "flip": "vertical"}),
        ("rgba", {"width": 60, "height": 200, "fit": "pad", "crop": (3, 170.5, 60, 150)}),
        ("rgba", {"width": 130, "rotate": 270, "filter": "nearest"}),
        ("rgba", {"format": "rgb24"}),
        ("nv12", {"height": 210, "linear": True, "rotate": 180}),
    ],
)
def test_a_frame_in_bands_and_parts_is_the_frame_in_one_piece(monkeypatch, source, options):
    frame = frame_of(noise_picture(source, 71, 401))
    monkeypatch.setattr(bands, "_BAND_BYTES", 1 << 40)
    whole = cudascale.Scaler(**options)(frame)
    monkeypatch.setattr(bands, "_BAND_BYTES", 1)
    for count in 1, 2, 7, 100:
        use_threads(monkeypatch, count)
        out = cudascale.Frame([~plane for plane in whole.planes], whole.format)
        cudascale.Scaler(**options)(frame, out=out)
        assert all(map(np.array_equal, out.planes, whole.planes)), f"on {count} threads"


def test_batches_and_lists_are_shared_out_whole(monkeypatch):
    batch, scaler = noise((5, 40, 70, 3)), cudascale.Scaler(width=33)
    alone = [scaler(image) for image in batch]
    use_threads(monkeypatch, 3)
    assert np.array_equal(scaler(batch), alone)
    assert np.array_equal(scaler(list(batch)), alone)


def test_threads_that_share_a_scaler_do_not_share_scratch():
    images, scaler = noise((8, 300, 400, 3)), cudascale.Scaler(width=333)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(scaler, images)), scaler(images))


def test_the_picture_between_two_stages_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(devices, "cpu_count", lambda: 1)
    frame, scaler = cudascale.Frame([noise((2000, 500, 4))], "rgba"), cudascale.Scaler(width=250)
    out = scaler(frame)
    scaler(frame, out=out)
    with ThreadPoolExecutor(1) as new_thread:
        tracemalloc.start()
        new_thread.submit(scaler, frame, out=out).result()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 0 < peak < frame.planes[0].size * 4 / 5


def test_an_interrupt_waits_for_the_other_threads_and_drops_the_rest():
    started, done = threading.Event(), []

    def task():
        if threading.current_thread() is caller:
            assert started.wait(10)
            raise KeyboardInterrupt
        started.set()
        threading.Event().wait(0.05)
        done.append(1)

    caller = threading.current_thread()
    with pytest.raises(KeyboardInterrupt):
        threads.spread([task] * 100, 2)
    assert 1 <= len(done) < 99


def scale_on_two_threads(image, expected):
    meeting = threading.Barrier(2, timeout=10)
    threads.spread([meeting.wait] * 2, 2)
    assert np.array_equal(cudascale.scale(image, width=50), expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own(monkeypatch):
    use_threads(monkeypatch, 2)
    image = noise((90, 120))
    arguments = image, cudascale.scale(image, width=50)
    scale_on_two_threads(*arguments)
    child = multiprocessing.get_context("fork").Process(target=scale_on_two_threads, args=arguments, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def count_cores_when_pinned(core):
    os.sched_setaffinity(0, {core})
    assert devices.cpu_count() == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pinned_child_counts_its_own_cores():
    assert 1 <= devices.cpu_count() <= len(os.sched_getaffinity(0))
    core = min(os.sched_getaffinity(0))
    child = multiprocessing.get_context("fork").Process(target=count_cores_when_pinned, args=[core], daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "files",
    [
        {"/sys/fs/cgroup/cpu.max": "250000 100000"},
        {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "250000", "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_quota_limits_the_cores(files):
    devices.cpu_count.__wrapped__()  # Its imports need the real files.
    with pytest.MonkeyPatch.context() as machine:
        machine.setattr(os, "cpu_count", lambda: 64)
        machine.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        machine.setattr(os.path, "exists", files.__contains__)
        machine.setattr("builtins.open", lambda name: io.StringIO(files[name]))
        count = devices.cpu_count.__wrapped__()
    assert count == 3
