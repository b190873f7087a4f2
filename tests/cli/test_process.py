"""What only a real process shows: signals, pipes, terminals and the bytes of names."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.shell import COMMAND, clip_bytes, environment, files, run_process, shape, wait_until, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")


def test_help_loads_nothing_heavy():
    done = run_process(sys.executable, "-X", "importtime", "-m", "cudascale", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0 and "click" in loaded
    assert not loaded & {"av", "cupy", "distributed", "numba", "numpy", "rich"}


def test_pipes_work_both_ways():
    done = run_process(*COMMAND, "-", "-o", "-", "-s", "50%", input=clip_bytes("matroska"))
    assert done.returncode == 0, done.stderr
    Path("out.mkv").write_bytes(done.stdout)
    assert shape("out.mkv") == (12, 160, 90)


def test_names_work_and_print_as_they_are():
    names = ["a:b 100%d {size} [bold]:smile:", "-видео 動画", os.fsdecode(b"caf\xe9"), "two\nlines\x1b[2J"]
    for name in names:
        write_clip(f"in/{name}.mp4", frames=2)
    done = run_process(*COMMAND, "in", "-o", "out", "-s", "50%", "--json", LC_ALL="C")
    assert done.returncode == 0, done.stderr
    assert files("out") == files("in")
    reports = map(json.loads, done.stdout.decode().splitlines())
    assert {report["target"] for report in reports} == {f"out/{name}.mp4" for name in names}
    for shown in *names[:3], r"two\nlines\x1b[2J":
        assert os.fsencode(f"in/{shown}.mp4 -> out/{shown}.mp4") in done.stderr


def test_a_terminal_gets_a_progress_bar():
    write_clip("[red]:smile:.mp4")
    ours, theirs = pty.openpty()
    arguments = [*COMMAND, "[red]:smile:.mp4", "-o", "out.mp4", "-s", "50%"]
    with subprocess.Popen(arguments, stderr=theirs, env=environment(TERM="xterm")) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert b"100%" in shown and b" fps" in shown and b"[red]:smile:.mp4 -> out.mp4: 160x90" in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_leaves_the_earlier_output_intact(number):
    write_clip("in.mp4", frames=250)
    Path("out.mp4").write_text("precious")
    arguments = [*COMMAND, "in.mp4", "-o", "out.mp4", "-y", "-s", "360p", "--preset", "slower"]
    # A test run in the background inherits an ignored SIGINT.
    restore = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, env=environment()) as process:
        signal.signal(signal.SIGINT, restore)
        wait_until(lambda: len(files()) > 2)
        process.send_signal(number)
        message = process.communicate(timeout=60)[1]
    assert Path("out.mp4").read_text() == "precious"
    if number != signal.SIGKILL:
        assert (process.returncode, message.strip()) == (130, b"cudascale: interrupted")
        assert files() == ["in.mp4", "out.mp4"]
