"""Checks an MPEG transport stream's own packets, because the demuxer flags only some of those that it loses."""

import os
import re

import numpy as np

PACKET_SIZES = 188, 192, 204
_SYNC = 0x47
_CHUNK_BYTES = 1 << 20
_MOST_FAULTS = 10_000
_TABLE_OF_PROGRAMMES = 0
_IN_STEP = re.compile(b"|".join(b"(G.{%d})(?:G.{%d}){2}G" % (size - 1, size - 1) for size in PACKET_SIZES), re.DOTALL)


class TransportPackets:
    """Follows a file beside the demuxer. Each packet starts with a sync byte, and each track's packets count to 16."""

    def __init__(self, descriptor: int, tracks: set[int]) -> None:
        self._descriptor, self._length, self._tracks = descriptor, os.fstat(descriptor).st_size, tracks
        self._position, self._size, self._is_in_step = 0, 0, False
        self._counters: dict[int, int] = {}
        self._restart = -1
        self._last_places: dict[int, int] = {}
        self._faults: list[int] = []
        self._splices: list[tuple[int, int]] = []
        self.is_joined = False
        """Whether it is pieces of one recording, such as a stream's segments, that each count from zero."""

    def excuse(self, start: int, end: int) -> None:
        """Two recordings meet between these bytes."""
        self._splices.append((start, end + max(PACKET_SIZES)))

    def first_fault(self) -> int | None:
        return next((at for at in sorted(self._faults) if not any(a <= at <= b for a, b in self._splices)), None)

    def advance(self, position: float) -> None:
        while self._position < min(position, self._length - 187) and len(self._faults) < _MOST_FAULTS:
            if len(data := os.pread(self._descriptor, _CHUNK_BYTES, self._position)) < 188:
                return
            self._position += self._check(data) if self._is_in_step else self._find_step(data)

    def _find_step(self, data: bytes) -> int:
        """A capture may begin in the middle of a packet."""
        if not (found := _IN_STEP.search(data)):
            return len(data)
        self._is_in_step, is_first = True, not self._size
        self._size = len(found[found.lastindex or 0])
        earliest = found.start() % self._size
        return earliest if is_first and data[earliest] == _SYNC else found.start()

    def _check(self, data: bytes) -> int:
        """Returns how many bytes it has dealt with."""
        count = (len(data) - 188) // self._size + 1
        packets = np.ndarray((count, 188), np.uint8, data, strides=(self._size, 1))
        if len(lost := np.flatnonzero(packets[:, 0] != _SYNC)):
            count, self._is_in_step = int(lost[0]), False
            self._faults.append(self._position + count * self._size)
        head = packets[:count, :6].astype(np.int32)
        tracks, has_payload = (head[:, 1] & 31) << 8 | head[:, 2], head[:, 3] & 16 > 0
        restarts = np.array([self._restart])
        for track in _TABLE_OF_PROGRAMMES, *self._tracks:
            if not len(rows := np.flatnonzero((tracks == track) & has_payload)):
                continue
            own, places = head[rows], self._position + rows * self._size
            counters, starts_unit = own[:, 3] & 15, own[:, 1] & 64 > 0
            padding = np.where(own[:, 3] & 32, own[:, 4] + 1, 0)
            # A packet may be sent twice, and a flag may announce a new count.
            is_break = np.diff(counters, prepend=self._counters.get(track, counters[0])) % 16 > 1
            is_break &= ~((padding > 1) & (own[:, 5] > 127))
            self._counters[track] = counters[-1]
            if track == _TABLE_OF_PROGRAMMES:
                restarts = np.append(restarts, places[counters == 0])
                self._restart = restarts[-1]
                continue
            for row in np.flatnonzero(is_break & starts_unit & (counters == 0)):
                restart = restarts[np.searchsorted(restarts, places[row]) - 1]
                if restart > (places[row - 1] if row else self._last_places.get(track, -1)):
                    is_break[row], self.is_joined = False, True
            self._last_places[track] = places[-1]
            units = np.flatnonzero(starts_unit & (padding <= 181))
            codes = packets[rows[units, None], 4 + padding[units, None] + np.arange(3)]
            is_break[units] |= (codes != (0, 0, 1)).any(axis=1)
            self._faults += places[is_break | (own[:, 1] > 127)].tolist()
        return count * self._size
