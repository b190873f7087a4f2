"""Times calls within a process."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

Call = Callable[[], object]


def elapsed(call: Call, repeats: int = 1, finish: Call = lambda: None, clock: Callable = time.perf_counter) -> float:
    """Microseconds for one call, Python included."""
    finish()
    start = clock()
    for _ in range(repeats):
        call()
    finish()
    return (clock() - start) * 1e6 / repeats


def fresh_process(prepare: Callable[..., object], *arguments: Any) -> ProcessPoolExecutor:
    # The child inherits this. BLAS threads spin for a while after the reference's products, into the next timing.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare, arguments)
