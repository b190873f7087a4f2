"""Where tests run: a `device` fixture for both executors, and a `gpu` marker.

Tests that need a GPU skip without one. With CUDASCALE_REQUIRE_GPU=1 they fail instead, so that a
broken GPU machine cannot report success.
"""

import os

import pytest

# JAX would otherwise take three quarters of a GPU that the test workers share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") is None:
        return
    from cudascale.devices import cuda_problem

    if problem := cuda_problem():
        if os.environ.get("CUDASCALE_REQUIRE_GPU") == "1":
            pytest.fail(problem, pytrace=False)
        pytest.skip(problem)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
