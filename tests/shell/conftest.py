import shlex
from typing import NamedTuple

import pytest

from cudascale.cli.command import run


class Outcome(NamedTuple):
    status: int
    out: str
    lines: list[str]
    """Standard error, with whatever FFmpeg's libraries wrote there."""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capfd):
    """Runs a command line in this process, which spares each test the start-up."""

    def run_line(line, *more):
        capfd.readouterr()
        status = run([*shlex.split(line), *more])
        out, error = capfd.readouterr()
        return Outcome(status, out, error.splitlines())

    return run_line
