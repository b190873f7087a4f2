"""Where tests run: a `device` fixture for both executors, a `gpu` marker, and `torch` and `jax` fixtures.

A test skips if the machine lacks what it needs. So that a broken machine cannot report success, it fails instead:
for a GPU, torch or JAX with CUDASCALE_REQUIRE_GPU=1, and for torch or JAX with CUDASCALE_REQUIRE_FRAMEWORKS=1.
"""

import os
import shlex
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import pytest

# JAX would otherwise take three quarters of a GPU that the test workers share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def skip_or_fail(reason, *variables):
    if any(os.environ.get(variable) == "1" for variable in variables):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"torch", "jax"} & set(item.fixturenames):
            item.add_marker("framework")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") is None:
        return
    from cudascale.memory.devices import cuda_problem

    if problem := cuda_problem():
        skip_or_fail(problem, "CUDASCALE_REQUIRE_GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def import_framework(name):
    if find_spec(name) is None:
        reason = f"{name} is not installed; `make test-torch` and `make test-gpu` install it"
        skip_or_fail(reason, "CUDASCALE_REQUIRE_GPU", "CUDASCALE_REQUIRE_FRAMEWORKS")
    return import_module(name)


@pytest.fixture
def torch(request):
    torch = import_framework("torch")
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        skip_or_fail("this torch cannot use the GPU", "CUDASCALE_REQUIRE_GPU")
    return torch


@pytest.fixture
def jax(request):
    jax = import_framework("jax")
    if request.node.get_closest_marker("gpu") and jax.default_backend() == "cpu":
        skip_or_fail("this JAX cannot use the GPU", "CUDASCALE_REQUIRE_GPU")
    return jax


class Outcome(NamedTuple):
    status: int
    out: str
    lines: list[str]
    """Standard error, with whatever FFmpeg's libraries wrote there."""


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capfd, in_scratch):
    """Runs a command line in this process, which spares each test the start-up."""

    from cudascale.cli.command import run

    def run_line(line, *more):
        capfd.readouterr()
        status = run([*shlex.split(line), *more])
        out, error = capfd.readouterr()
        return Outcome(status, out, error.splitlines())

    return run_line
