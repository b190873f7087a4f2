"""Threads, queues, leases and the division of the machine, without any video."""

import itertools
import os
import subprocess
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import av
import pytest

import cudascale
from cudascale.core import formats
from cudascale.core.device import Device
from cudascale.core.tags import Color
from cudascale.memory import devices
from cudascale.video.decode.scheduler import read_ahead
from cudascale.video.decode.segment import Segment
from cudascale.video.runtime import machine
from cudascale.video.runtime.machine import MACHINE, Machine
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import TaskGroup
from cudascale.video.transform.frame_pool import FramePool
from tests.video.media import clip, frames, threads_end


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.setattr(devices, "cpu_count", lambda: 64)
    with Runtime(Device("cpu"), Machine()) as runtime:
        yield runtime


def test_the_end_of_a_run_passes_stages_that_know_nothing_of_it(runtime):
    segment = Segment(None, runtime.tasks, None, 1 << 20)
    pairs = (sum(pair) for pair in itertools.batched(segment.packets(), 2))
    doubled = (2 * number for batch in segment.hand_off(pairs, 100) for number in batch)
    results = itertools.chain.from_iterable(segment.hand_off(doubled))
    runtime.tasks.start(lambda: segment.collect(results, lambda _: 1))
    segment.add_run([1, 2, 3], is_last=False)
    assert list(segment.results_of_run()) == [6] and not segment.is_drained
    segment.add_run([4, 5], is_last=True)
    assert list(segment.results_of_run()) == [14, 10] and segment.is_drained


@pytest.mark.parametrize("recycle", [True, False])
def test_a_buffer_is_lent_again_only_once_its_lease_has_ended(recycle):
    pool = FramePool(formats.lookup("yuv420p"), (16, 16), Color(), "cpu", 2, recycle)
    first = pool.lease()
    buffer = first.buffer
    second = pool.lease()
    assert second.buffer is not buffer
    del first
    assert (pool.lease().buffer is buffer) == recycle


def test_packets_are_read_ahead_in_order_and_only_up_to_a_limit():
    made, is_full = [], threading.Event()

    def endless():
        while True:
            made.append(av.Packet(1 << 20))
            if len(made) == 8:
                is_full.set()
            yield made[-1]

    tasks = TaskGroup()
    packets = read_ahead(endless(), tasks, 8 << 20)
    assert is_full.wait(30)
    assert list(itertools.islice(packets, 20)) == made[:20]
    tasks.stop()
    assert len(made) <= 28 and threads_end()


def test_no_burst_waits_for_one_that_is_stuck(monkeypatch):
    monkeypatch.setattr(machine, "_LONGEST_BURST_SECONDS", 3600)
    shared = Machine()
    with shared.burst():
        shared._burst_started -= 3601
        other = threading.Thread(target=shared.burst()(lambda: None), daemon=True)
        other.start()
        other.join(30)
        assert not other.is_alive()


def test_calls_divide_the_cores(runtime):
    with runtime.machine.working(), runtime.machine.working():
        assert runtime.cores == 32


def test_a_paused_reader_takes_nothing_from_other_calls(tmp_path):
    source = clip(tmp_path / "in.mp4", frames(20))
    readers = [cudascale.read(source, batch=1, device="cpu") for _ in range(4)]
    for reader in readers:
        next(reader)
    assert MACHINE.calls == 1
    assert [len(list(reader)) for reader in readers] == [19] * 4


def test_the_library_leaves_the_environment_and_the_heap_alone(tmp_path):
    script = """
import os, sys
before = dict(os.environ)
import cudascale
from cudascale.video.runtime.machine import MACHINE
cudascale.scale_file(sys.argv[1], sys.argv[2], device="cpu")
list(cudascale.read(sys.argv[1], device="cpu"))
assert dict(os.environ) == before and MACHINE.after_segment is None"""
    plain = {name: value for name, value in os.environ.items() if name != "SVT_LOG"}
    subprocess.run(
        [sys.executable, "-c", script, clip(tmp_path / "in.mp4"), tmp_path / "out.mp4"], env=plain, check=True
    )


def test_fewer_segments_run_where_memory_is_short(runtime):
    assert runtime.count_jobs(100, 10**5, True, encoder_bytes=10**6) == 32
    assert runtime.count_jobs(3, 10**5, True, encoder_bytes=10**6) == 3
    assert runtime.count_jobs(100, 10**5, True, encoder_bytes=10**9) == 2
    assert runtime.count_jobs(100, 10**8, True, encoder_bytes=10**6) == 1


@pytest.mark.parametrize(("free_gigabytes", "jobs"), [(80, 8), (1, 3), (0.1, 1)])
def test_fewer_decoders_run_on_a_small_gpu(runtime, monkeypatch, free_gigabytes, jobs):
    card = nullcontext(SimpleNamespace(mem_info=(free_gigabytes * 10**9, 80 * 10**9)))
    monkeypatch.setattr(devices, "load_cupy", lambda: SimpleNamespace(cuda=SimpleNamespace(Device=lambda _: card)))
    monkeypatch.setattr(Runtime, "device", Device("cuda:0"))
    assert runtime.count_jobs(100, 3840 * 2160 * 3 // 2, True) == jobs
