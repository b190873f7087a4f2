"""What the calls of one process share: its cores, its memory, its GPUs' streams and the GIL."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cudascale.core.device import Device
from cudascale.video.runtime.parking import ParkingLot

_LONGEST_BURST_SECONDS = 0.01
# A reader takes one space, or two while it scans.
_PARKING_SPACES = 6


class Machine:
    """The process-wide state behind every `Runtime`."""

    def __init__(self) -> None:
        self.after_segment: Callable[[], object] | None = None
        """For a program that owns its process, as the command does, to tidy the heap."""
        self.nvdec_start = threading.Lock()
        """The driver starts one NVDEC decoder at a time, and threads that waited inside it would spin."""
        self.spare_streams: defaultdict[Device, list[Any]] = defaultdict(list)
        """CuPy's memory pool keeps freed memory for the stream that allocated it, so streams are used again."""
        self.parking = ParkingLot(_PARKING_SPACES)
        self._working: set[object] = set()
        self._burst_lock = threading.Lock()
        self._burst_started = 0.0

    @property
    def calls(self) -> int:
        """Between how many calls the cores and the memory are divided."""
        return max(len(self._working), 1)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Counts a call among those that divide the machine."""
        call = object()
        self._working.add(call)
        try:
            yield
        finally:
            self._working.discard(call)

    @contextmanager
    def burst(self) -> Iterator[None]:
        """Wraps a run of demuxing or muxing calls.

        Each such call releases the GIL for only a moment, and many threads that do so at once spend most of their time
        passing it around. So bursts take turns, but none waits long for one that a pipe or slow storage is holding up.
        """
        is_stuck = time.monotonic() - self._burst_started > _LONGEST_BURST_SECONDS
        lock = self._burst_lock
        has_turn = lock.acquire(timeout=0 if is_stuck else _LONGEST_BURST_SECONDS)
        if has_turn:
            self._burst_started = time.monotonic()
        try:
            yield
        finally:
            if has_turn:
                lock.release()

    def forget_other_threads(self) -> None:
        """A forked child has none of its parent's threads, so their calls and locks mean nothing there."""
        self._working.clear()
        self.parking.abandon()
        self._burst_lock = threading.Lock()


MACHINE = Machine()
os.register_at_fork(after_in_child=MACHINE.forget_other_threads)
