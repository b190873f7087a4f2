"""Spreads tasks over the cores, and gives each thread its scratch."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from cudascale.backends.cpu import tables

_KEPT_BYTES = 64 << 20  # a thread keeps its scratch for the next call, up to this size
_local = threading.local()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "cudascale")


os.register_at_fork(after_in_child=_pool.cache_clear)  # Threads do not survive a fork.


def spread(tasks: Iterable[Callable[[], None]], threads: int) -> None:
    """Runs the tasks on this thread and on up to `threads - 1` others. None is still running when this ends."""
    waiting = deque(tasks)

    def work() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            task()

    def wait() -> None:
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # No thread starts once the interpreter is exiting.
            for _ in range(min(threads, len(waiting)) - 1):
                helpers.append(_pool().submit(work))
        work()
        wait()
    except BaseException:
        # Even after Ctrl-C, the caller must not free pictures that a helper is still writing.
        waiting.clear()
        wait()
        raise


class Scratch:
    """Aligned working memory for one thread."""

    def __init__(self, size: int) -> None:
        self._memory = tables.aligned(size)
        self.size = size
        self.address = self._memory.ctypes.data


def scratch(size: int) -> Scratch:
    """At least `size` bytes that only this thread uses."""
    memory: Scratch | None = getattr(_local, "scratch", None)
    if memory is None or memory.size < size:
        memory = Scratch(size)
        if size <= _KEPT_BYTES:
            _local.scratch = memory
    return memory
