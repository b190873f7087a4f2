"""Spreads tasks over the cores, and gives each thread its scratch."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from cudascale.cpu import tables


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "cudascale")


if hasattr(os, "register_at_fork"):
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

    helpers = []
    try:
        with suppress(RuntimeError):  # No thread starts once the interpreter is exiting.
            for _ in range(min(threads, len(waiting)) - 1):
                helpers.append(_pool().submit(work))
        work()
    finally:
        # Even after Ctrl-C, the caller must not free pictures that a helper is still writing.
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


class _Scratch(threading.local):
    size = address = 0

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes that only this thread uses."""
        if size > self.size:
            self._memory = tables.aligned(size)
            self.size, self.address = size, self._memory.ctypes.data
        return self.address


scratch = _Scratch()
