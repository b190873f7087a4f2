"""Threads that stop together, and the bounded queues between them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

POLL_SECONDS = 0.05
# A thread that is stuck on a pipe, or deep in an encoder, is left behind after this long.
GRACE_SECONDS = 1.5
_LONGEST_BURST_SECONDS = 0.01

_turn = SimpleNamespace(lock=threading.Lock(), taken_at=0.0)


@contextmanager
def burst() -> Iterator[None]:
    """For a run of quick calls that each let go of the GIL, which is dear when many threads do so at once.

    Such runs take turns, but none waits for one that a pipe or slow storage is holding up.
    """
    is_stale = time.monotonic() - _turn.taken_at > _LONGEST_BURST_SECONDS
    if has_turn := _turn.lock.acquire(timeout=0 if is_stale else _LONGEST_BURST_SECONDS):
        _turn.taken_at = time.monotonic()
    try:
        yield
    finally:
        if has_turn:
            _turn.lock.release()


class Stopped(Exception):
    """Unwinds a thread whose crew has stopped."""


class Crew:
    """The threads of one job. The first failure stops them all and is kept in `error`."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._stopped = False
        self._deadline = 0.0
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def start(self, work: Callable[[], object]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except Stopped:
                pass
            except BaseException as error:
                with self._lock:
                    if not self._stopped:
                        self.error, self._stopped = error, True

        thread = threading.Thread(target=run, name="cudascale", daemon=True)
        with self._lock:
            self.check()
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.stop()

    def check(self) -> None:
        if self._stopped:
            raise Stopped

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            deadline = self._deadline = self._deadline or time.monotonic() + GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def ahead[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yields `items`, which another thread makes while the last is in use. One can wait between the two."""
        channel = Channel[T](self, 0)
        self.start(lambda: channel.fill(items, lambda _: 1))
        return iter(channel)


class Channel[T]:
    """A queue from one thread to another that holds `limit` bytes, or one item of any size."""

    def __init__(self, crew: Crew, limit: int) -> None:
        self._crew, self._limit = crew, limit
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._closed = False
        self._changed = threading.Condition()

    def put(self, item: T, size: int) -> None:
        with self._changed:
            self._wait(lambda: not self._items or self._bytes + size <= self._limit)
            self._items.append((item, size))
            self._bytes += size
            self._changed.notify()

    def close(self) -> None:
        """Says that all is complete. A producer that fails never does, so its consumer cannot mistake the end."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def fill(self, items: Iterable[T], size: Callable[[T], int]) -> None:
        for item in items:
            self.put(item, size(item))
        self.close()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._wait(lambda: bool(self._items) or self._closed)
                if not self._items:
                    return
                item, size = self._items.popleft()
                self._bytes -= size
                self._changed.notify()
            yield item

    def _wait(self, ready: Callable[[], bool]) -> None:
        self._crew.check()
        while not self._changed.wait_for(ready, POLL_SECONDS):
            self._crew.check()
