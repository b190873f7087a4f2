"""Reads a remote file in blocks, and keeps the latest, so that the demuxer and the audit fetch each byte once."""

import os
import threading
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Protocol

from cudascale.video.io.handles import Handle

BLOCK_BYTES = 1 << 15
# The audit follows the demuxer by up to the timeline's 64 MiB of look-ahead.
_MOST_BLOCKS = (128 << 20) // BLOCK_BYTES
_MOST_BLOCKS_AHEAD = (8 << 20) // BLOCK_BYTES
_BEHIND_PER_AHEAD = 4


class RemoteFile(Protocol):
    """One version of a file on another machine. Its methods raise FileError."""

    name: str
    size: int
    version: object

    def fetch(self, start: int, end: int) -> bytes:
        """Exactly these bytes."""

    def has_changed(self) -> bool: ...

    def close(self) -> None: ...


class _Cache:
    """The blocks of all remote files that were used last, by their owner's id and their number."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: OrderedDict[tuple[int, int], bytes] = OrderedDict()
        self._numbers: dict[int, set[int]] = {}
        self._dead: list[int] = []

    def adopt(self, owner: object) -> int:
        """Returns the key of the owner's blocks, which are dropped once it is gone."""
        with self._lock:
            self._drop_dead()
            if id(owner) not in self._numbers:
                self._numbers[id(owner)] = set()
                weakref.finalize(owner, self._forget, id(owner))
        return id(owner)

    def has(self, key: int, number: int) -> bool:
        return (key, number) in self._blocks

    def get(self, key: int, number: int) -> bytes | None:
        with self._lock:
            if (block := self._blocks.get((key, number))) is not None:
                self._blocks.move_to_end((key, number))
            return block

    def put(self, key: int, number: int, block: bytes) -> None:
        with self._lock:
            self._blocks[key, number] = block
            self._numbers[key].add(number)
            if len(self._blocks) > _MOST_BLOCKS:
                (oldest_key, oldest_number), _ = self._blocks.popitem(last=False)
                self._numbers[oldest_key].discard(oldest_number)

    def forget_other_threads(self) -> None:
        self._lock = threading.Lock()

    def _forget(self, key: int) -> None:
        """The garbage collector may call this on a thread that has the lock, so it must not wait."""
        self._dead.append(key)
        if self._lock.acquire(blocking=False):
            try:
                self._drop_dead()
            finally:
                self._lock.release()

    def _drop_dead(self) -> None:
        while self._dead:
            key = self._dead.pop()
            for number in self._numbers.pop(key):
                with suppress(KeyError):  # A fork may have cut an update short.
                    del self._blocks[key, number]


_CACHE = _Cache()
os.register_at_fork(after_in_child=_CACHE.forget_other_threads)


def has_first_block(owner: object) -> bool:
    return _CACHE.has(_CACHE.adopt(owner), 0)


class BlockHandle(Handle):
    """A remote file that can be read anywhere. `start` is what has been fetched of it already."""

    def __init__(self, file: RemoteFile, owner: object, start: bytes = b"") -> None:
        super().__init__(file.name, file.size)
        self._file = file
        self._owner = owner  # It must outlive the use of its key.
        self._key = _CACHE.adopt(owner)
        # A handle on a file that has changed is closed unread, and must not mix its bytes with the old ones.
        self._first_block = start if len(start) == min(BLOCK_BYTES, file.size) else b""

    def read_at(self, position: int, count: int) -> bytes:
        end = min(position + count, self.size)
        if end <= position:
            return b""
        if self._first_block:
            _CACHE.put(self._key, 0, self._first_block)
            self._first_block = b""
        first = position // BLOCK_BYTES
        last = (end - 1) // BLOCK_BYTES
        blocks: list[bytes] = []
        while (number := first + len(blocks)) <= last:
            block = _CACHE.get(self._key, number)
            blocks += self._fetch(number, last)[: last + 1 - number] if block is None else [block]
        return b"".join(blocks)[position - first * BLOCK_BYTES : end - first * BLOCK_BYTES]

    def version(self) -> object:
        return self.size, self._file.version

    def change(self) -> str | None:
        return "was rewritten" if self._file.has_changed() else None

    def close(self) -> None:
        self._file.close()

    def _fetch(self, first: int, last: int) -> list[bytes]:
        """In one request, the blocks from `first` to `last` and some more, but none that is already here.

        The longer the run of blocks just before, the further it reads ahead. So a whole file takes few requests, and a
        few frames cost at most a quarter more than their bytes.
        """
        behind = 0
        while behind < _BEHIND_PER_AHEAD * _MOST_BLOCKS_AHEAD and _CACHE.has(self._key, first - behind - 1):
            behind += 1
        wanted = range(first + 1, last + 1 + behind // _BEHIND_PER_AHEAD)
        stop = next((number for number in wanted if _CACHE.has(self._key, number)), wanted.stop)
        data = self._file.fetch(first * BLOCK_BYTES, min(stop * BLOCK_BYTES, self.size))
        blocks = [data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES)]
        for number, block in enumerate(blocks, first):
            _CACHE.put(self._key, number, block)
        return blocks
