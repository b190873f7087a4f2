"""Who can read an output, and locking it where the file system has no flock."""

import errno
import fcntl
import os
import signal
import sys
from pathlib import Path

import pytest

import cudascale
from cudascale.video.io.target import Target
from tests.shell import files, run_process, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")

KILLED_WITHOUT_FLOCK = """
import errno, fcntl, os, signal
from cudascale.video.io.target import Target
def refuse(*_): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock = refuse
(target := Target("out.mp4")).open()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def _clip(in_scratch):
    write_clip("in.mp4", frames=2, width=64, height=36)
    before = os.umask(0o022)
    yield
    os.umask(before)


def scale(**options):
    return cudascale.scale_file("in.mp4", "out.mp4", size="50%", **options)


def mode(file):
    return os.stat(file).st_mode & 0o777


@pytest.mark.parametrize(
    ("source", "umask", "earlier", "expected"),
    [
        (0o644, 0o022, None, 0o644),
        (0o444, 0o002, None, 0o664),
        (0o644, 0o077, None, 0o600),
        (0o600, 0o022, None, 0o600),
        (0o400, 0o022, None, 0o600),
        (0o604, 0o022, None, 0o600),
        (0o660, 0o022, None, 0o640),
        (0o640, 0o077, None, 0o600),
        (0o600, 0o022, 0o666, 0o600),
        (0o640, 0o022, 0o644, 0o640),
        (0o644, 0o022, 0o600, 0o600),
        (0o644, 0o022, 0o664, 0o664),
    ],
    ids=lambda value: value and oct(value),
)
def test_a_result_is_no_more_readable_than_its_input(source, umask, earlier, expected):
    os.chmod("in.mp4", source)
    if earlier:
        Path("out.mp4").touch()
        os.chmod("out.mp4", earlier)
    os.umask(umask)
    target = Target("out.mp4", "in.mp4")
    assert mode(target.open().fileno()) & ~expected == 0
    target.close()
    scale(overwrite=True)
    assert mode("out.mp4") == expected


def test_only_the_inputs_own_group_may_read(monkeypatch):
    groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {os.stat("in.mp4").st_gid}
    if not groups:
        pytest.skip("needs a second group")
    os.chown("in.mp4", -1, group := groups.pop())
    os.chmod("in.mp4", 0o640)
    scale()
    assert (mode("out.mp4"), os.stat("out.mp4").st_gid) == (0o640, group)
    monkeypatch.setattr(os, "fchown", refusing(errno.EPERM))
    scale(overwrite=True)
    assert mode("out.mp4") == 0o600


def refusing(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_one_run_writes_at_a_time(monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", refusing(number))
    (other := Target("out.mp4")).open()
    with pytest.raises(cudascale.Error, match="another run"):
        scale()
    other.close()
    assert scale().status == "done" and files() == ["in.mp4", "out.mp4"]


def test_without_flock_a_killed_run_is_cleaned_up_after(monkeypatch):
    assert run_process(sys.executable, "-c", KILLED_WITHOUT_FLOCK).returncode == -signal.SIGKILL
    assert len(files()) == 3
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOSYS))
    assert scale().status == "done" and files() == ["in.mp4", "out.mp4"]


def test_without_flock_a_run_that_has_long_been_silent_is_taken_over(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOSYS))
    os.utime((silent := Target("out.mp4")).open().fileno(), (0, 0))
    assert scale().status == "done"
    with pytest.raises(cudascale.Error, match="another run"):
        silent.commit(overwrite=True)
    silent.close()
    assert files() == ["in.mp4", "out.mp4"]
