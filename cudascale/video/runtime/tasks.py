"""Threads that stop together, and the bounded queues between them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from weakref import WeakSet

# A thread that is stuck on a pipe, or deep in an encoder, is left behind after this long.
_GRACE_SECONDS = 1.5


class Cancelled(Exception):
    """The exception that unwinds a thread whose task group has stopped."""


class TaskGroup:
    """The threads of one call. The first failure stops them all, and is kept in `error`."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._is_stopped = False
        self._deadline = 0.0
        self._threads: list[threading.Thread] = []
        self._conditions: WeakSet[threading.Condition] = WeakSet()
        self._lock = threading.Lock()

    def start(self, work: Callable[[], object]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except Cancelled:
                pass
            except BaseException as error:
                self.cancel(error)

        thread = threading.Thread(target=run, name="cudascale", daemon=True)
        with self._lock:
            self.check()
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    def check(self) -> None:
        if self._is_stopped:
            raise Cancelled

    def condition(self) -> threading.Condition:
        """A condition for `wait`, whose waiters are woken when the group stops."""
        condition = threading.Condition()
        with self._lock:
            self._conditions.add(condition)
        return condition

    def wait(self, condition: threading.Condition, is_ready: Callable[[], bool]) -> None:
        condition.wait_for(lambda: self._is_stopped or is_ready())
        self.check()

    def cancel(self, error: BaseException | None = None) -> None:
        """Tells the threads to stop."""
        with self._lock:
            if not self._is_stopped:
                self.error = error
                self._is_stopped = True
            conditions = list(self._conditions)
        for condition in conditions:
            with condition:
                condition.notify_all()

    def stop(self) -> None:
        """Tells the threads to stop, and waits for them."""
        self.cancel()
        self._deadline = self._deadline or time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(self._deadline - time.monotonic(), 0))


class Channel[T]:
    """A queue from one thread to another that holds `limit` bytes, or one item of any size."""

    def __init__(self, tasks: TaskGroup, limit: int) -> None:
        self._tasks = tasks
        self._limit = limit
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = 0
        self._is_closed = False
        self._changed = tasks.condition()

    def put(self, item: T, size: int) -> None:
        """An item of size 0 never waits."""
        with self._changed:
            self._tasks.wait(self._changed, lambda: not (size and self._bytes) or self._bytes + size <= self._limit)
            self._items.append((item, size))
            self._bytes += size
            self._changed.notify()

    def close(self) -> None:
        """Says that all is complete. A producer that fails never does, so its consumer cannot mistake the end."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def wait(self, seconds: float) -> bool:
        """Whether an item or the end comes within this time."""
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._items) or self._is_closed, seconds)

    def take_all(self) -> list[T]:
        """Waits for one item, and takes all that are there. There are none only at the end."""
        with self._changed:
            self._tasks.wait(self._changed, lambda: bool(self._items) or self._is_closed)
            items = [item for item, _ in self._items]
            self._items.clear()
            self._bytes = 0
            self._changed.notify()
        return items

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._tasks.wait(self._changed, lambda: bool(self._items) or self._is_closed)
                if not self._items:
                    return
                item, size = self._items.popleft()
                self._bytes -= size
                self._changed.notify()
            yield item


class Slots:
    """A semaphore that stops waiting when its task group stops."""

    def __init__(self, tasks: TaskGroup, count: int) -> None:
        self._tasks = tasks
        self._free = count
        self._changed = tasks.condition()

    def acquire(self) -> None:
        with self._changed:
            self._tasks.wait(self._changed, lambda: self._free > 0)
            self._free -= 1

    def release(self) -> None:
        with self._changed:
            self._free += 1
            self._changed.notify()
