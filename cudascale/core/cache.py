"""A cache bounded in bytes, for tables whose sizes differ a thousandfold."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Protocol


class Sized(Protocol):
    """A value that knows how much memory it holds."""

    @property
    def nbytes(self) -> int: ...


class ByteCache[Value: Sized]:
    """A cache of `make(*key)` that forgets the least recently used values past `limit` bytes."""

    def __init__(self, make: Callable[..., Value], limit: int) -> None:
        self._make = make
        self._room = limit
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=self._renew_lock)  # A data loader may fork while a thread holds the lock.

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def __call__(self, *key: Hashable) -> Value:
        with self._lock:
            if (value := self._values.get(key)) is not None:
                self._values.move_to_end(key)
                return value
        value = self._make(*key)
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._room -= value.nbytes
            while self._room < 0:
                self._room += self._values.popitem(last=False)[1].nbytes
        return value
