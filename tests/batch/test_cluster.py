"""Dask, on a real cluster of processes on this machine's loopback address."""

import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cudascale
from cudascale.batch import workers
from tests.shell import files, shape, wait_until, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")

distributed = pytest.importorskip("distributed")

SLOW = {"size": "180p", "preset": "slow"}


@pytest.fixture
def client(tmp_path_factory):
    scratch = str(tmp_path_factory.mktemp("dask"))
    private = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, local_directory=scratch, **private) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_survives_a_killed_worker_a_bad_file_and_an_interruption(client, command):
    """One test, because a cluster takes seconds to start."""
    write_clip("in/a.mp4", frames=250)
    (worker,) = client.run(os.getpid).values()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cudascale.scale_files, "in", "out", dask=client, **SLOW)
        wait_until(lambda: files("out"))
        os.kill(worker, signal.SIGKILL)
        assert "a.mp4" not in files("out")
        (report,) = running.result(timeout=120)
    assert (report.source, report.target, report.status) == ("in/a.mp4", "out/a.mp4", "done")
    assert files("out") == ["a.mp4"] and shape("out/a.mp4") == (250, 320, 180)

    write_clip("more/b.mp4")
    Path("more/bad.mp4").write_text("not a video")
    outcome = command(f"more -o out -s 50% --json --dask {client.scheduler.address}")
    reports = {report["target"]: report["status"] for report in map(json.loads, outcome.out.splitlines())}
    assert (outcome.status, reports) == (1, {"out/b.mp4": "done", "out/bad.mp4": "failed"})

    def interrupt(_):
        wait_until(lambda: files("stopped"))
        raise KeyboardInterrupt

    # The worker takes the missing file first, and its report is our cue.
    with pytest.raises(KeyboardInterrupt):
        cudascale.scale_files(["gone.mp4", "in"], "stopped", dask=client, on_report=interrupt, **SLOW)
    wait_until(lambda: files("stopped") in ([], ["a.mp4"]))
    assert files("stopped") == []


def test_an_unreachable_scheduler_gets_one_line(command, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*deaf.getsockname())
        status, _, (line,) = command(f"in.mp4 -o out.mp4 -s 50% --dask {address}")
    assert status == 1 and f"cannot reach a Dask scheduler at {address}" in line


def test_a_missing_dask_names_the_fix(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, (line,) = command("in.mp4 -o out.mp4 -s 50% --dask unused")
    assert status == 1 and line.endswith("-m pip install distributed")
