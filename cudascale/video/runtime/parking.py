"""A few open files and decoders, kept between one call of a reader and its next."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol


class Closable(Protocol):
    """Something that can be parked, such as an open file or a decoder. It is closed when it loses its space."""

    def close(self) -> None: ...


class ParkingLot:
    """Holds what was used last, up to a fixed number for the whole process, so that idle readers cost nothing."""

    def __init__(self, spaces: int) -> None:
        self._spaces = spaces
        self._parked: dict[Hashable, Any] = {}
        self._inherited: list[object] = []
        # A reader that is collected clears its spaces, and that can happen inside any of these methods.
        self._lock = threading.RLock()

    def park(self, key: Hashable, thing: Closable) -> None:
        with self._lock:
            leaving = [self._parked.pop(key, None)]
            self._parked[key] = thing
            leaving += [self._parked.pop(oldest, None) for oldest in list(self._parked)[: -self._spaces]]
        for each in filter(None, leaving):
            each.close()

    def take(self, key: Hashable) -> Any:
        """What is parked under `key`, or None. It is then the caller's alone."""
        with self._lock:
            return self._parked.pop(key, None)

    def clear(self, *keys: Hashable) -> None:
        for each in filter(None, map(self.take, keys)):
            each.close()

    @contextmanager
    def lend[T: Closable](self, key: Hashable, make: Callable[[], T]) -> Iterator[T]:
        """After an error it is closed, since it may have stopped halfway through something."""
        thing: T = self.take(key) or make()
        try:
            yield thing
        except BaseException:
            thing.close()
            raise
        self.park(key, thing)

    def abandon(self) -> None:
        """For a forked child, which must neither use nor free its parent's decoders."""
        self._inherited += self._parked.values()
        self._parked = {}
        self._lock = threading.RLock()
