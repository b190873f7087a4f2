"""Checks an MPEG transport stream's own packets, because the demuxer flags only some of those that it loses."""

import re

import numpy as np
from numpy.typing import NDArray

from cudascale.video.demux.damage.chunks.walk import MOST_PADDING
from cudascale.video.demux.damage.stream_types import StreamTypes
from cudascale.video.io.input_bytes import InputBytes

_PACKET_BYTES = 188
_STRIDES = 188, 192, 204  # plain, with Blu-ray's timestamps, and with DVB's error correction
_BATCH_BYTES = 1 << 20
_LEAST_PIPE_BATCH = 1 << 16
_MOST_FAULTS = 10_000
_PAT_PID = 0
_SYNC_BYTE = 0x47
_TRANSPORT_ERROR, _PAYLOAD_UNIT_START, _PID_HIGH_BITS = 0x80, 0x40, 0x1F  # in a packet's second byte
_HAS_ADAPTATION_FIELD, _HAS_PAYLOAD, _CONTINUITY_COUNTER = 0x20, 0x10, 0x0F  # in its fourth
_DISCONTINUITY = 0x80  # in the adaptation field's flags
_PES_START_CODE = 0, 0, 1
_IN_SYNC = re.compile(b"|".join(b"(G.{%d})(?:G.{%d}){2}G" % (size - 1, size - 1) for size in _STRIDES), re.DOTALL)


class TransportPackets:
    """A walk through a transport stream beside the demuxer. It checks sync bytes, and the continuity of `pids`."""

    def __init__(self, data: InputBytes, pids: set[int]) -> None:
        self._data = data
        self._pids = pids
        self._position = 0
        self._stride = 0
        self._is_in_sync = False
        self._continuity_counters: dict[int, int] = {}
        self._last_pat_restart = -1
        self._last_positions: dict[int, int] = {}
        self._faults: list[int] = []
        self._splices: list[tuple[int, int]] = []
        self.stream_types = StreamTypes(pids)
        self.is_joined = False
        """Whether it is pieces of one recording, such as a stream's segments, that each count from zero."""

    def excuse(self, start: int, end: int) -> None:
        """Two recordings meet between these bytes."""
        self._splices.append((start, end + max(_STRIDES)))

    def first_fault(self) -> int | None:
        return next((at for at in sorted(self._faults) if not any(a <= at <= b for a, b in self._splices)), None)

    @property
    def is_cut(self) -> bool:
        """Whether it ends inside a packet, once the walk has reached the end."""
        rest = self._data.length - self._position
        is_partial = self._is_in_sync and self._data.has_ended and 0 < rest < _PACKET_BYTES
        return is_partial and self._data.read(self._position, 1) == bytes([_SYNC_BYTE])

    def advance(self, position: int) -> int:
        """Walks up to `position`, and returns the first byte that is still needed."""
        least = _PACKET_BYTES if self._data.has_ended else _LEAST_PIPE_BATCH
        while self._position < position and self._position + least <= self._data.length:
            if len(self._faults) >= _MOST_FAULTS:
                return self._data.length
            if len(batch := self._data.read(self._position, _BATCH_BYTES)) < _PACKET_BYTES:
                break
            self._position += self._check(batch) if self._is_in_sync else self._find_sync(batch)
        return self._position

    def _find_sync(self, batch: bytes) -> int:
        """A capture may begin in the middle of a packet."""
        if not (found := _IN_SYNC.search(batch)):
            return len(batch)
        is_first = not self._stride
        self._is_in_sync = True
        self._stride = len(found[found.lastindex or 0])
        earliest = found.start() % self._stride
        return earliest if is_first and batch[earliest] == _SYNC_BYTE else found.start()

    def _check(self, batch: bytes) -> int:
        """Returns how many bytes it has dealt with."""
        count = (len(batch) - _PACKET_BYTES) // self._stride + 1
        packets = np.ndarray((count, _PACKET_BYTES), np.uint8, batch, strides=(self._stride, 1))
        if len(out_of_sync := np.flatnonzero(packets[:, 0] != _SYNC_BYTE)):
            count = int(out_of_sync[0])
            self._is_in_sync = False
            if not self._is_padding(batch, count * self._stride):
                self._faults.append(self._position + count * self._stride)
        headers = packets[:count, :4].astype(np.int32)
        pids = (headers[:, 1] & _PID_HIGH_BITS) << 8 | headers[:, 2]
        has_payload = headers[:, 3] & _HAS_PAYLOAD > 0
        pat_restarts = (pids == _PAT_PID) & has_payload & (headers[:, 3] & _CONTINUITY_COUNTER == 0)
        restarts = np.append(self._last_pat_restart, self._position + np.flatnonzero(pat_restarts) * self._stride)
        self._last_pat_restart = restarts[-1]
        starts_table = has_payload & (headers[:, 1] & _PAYLOAD_UNIT_START > 0) & ~np.isin(pids, list(self._pids))
        for packet in map(bytes, packets[:count][starts_table]):
            self.stream_types.see(packet[5 + packet[4] :] if packet[3] & _HAS_ADAPTATION_FIELD else packet[4:])
        for pid in self._pids:
            if len(rows := np.flatnonzero((pids == pid) & has_payload)):
                self._check_pid(pid, packets, rows, restarts)
        return count * self._stride

    def _is_padding(self, batch: bytes, offset: int) -> bool:
        """Whether a few zeros fill the file from here on, without having overwritten the end of the last packet."""
        is_short = self._data.has_ended and self._data.length - self._position - offset < MOST_PADDING
        return is_short and not any(batch[offset:]) and any(batch[max(offset - 32, 0) : offset])

    def _check_pid(
        self, pid: int, packets: NDArray[np.uint8], rows: NDArray[np.intp], pat_restarts: NDArray[np.intp]
    ) -> None:
        headers = packets[rows, :6].astype(np.int32)
        positions = self._position + rows * self._stride
        counters = headers[:, 3] & _CONTINUITY_COUNTER
        starts_pes = headers[:, 1] & _PAYLOAD_UNIT_START > 0
        adaptation_bytes = np.where(headers[:, 3] & _HAS_ADAPTATION_FIELD, headers[:, 4] + 1, 0)

        # A packet may be sent twice, and a flag may announce a new count.
        is_fault = np.diff(counters, prepend=self._continuity_counters.get(pid, counters[0])) % 16 > 1
        is_fault &= ~((adaptation_bytes > 1) & (headers[:, 5] & _DISCONTINUITY > 0))
        # Where the PAT's count has just restarted too, a new piece begins.
        for row in np.flatnonzero(is_fault & starts_pes & (counters == 0)):
            restart = pat_restarts[np.searchsorted(pat_restarts, positions[row]) - 1]
            if restart > (positions[row - 1] if row else self._last_positions.get(pid, -1)):
                is_fault[row] = False
                self.is_joined = True
        self._continuity_counters[pid] = counters[-1]
        self._last_positions[pid] = positions[-1]

        payloads = 4 + adaptation_bytes
        starts = np.flatnonzero(starts_pes & (payloads + len(_PES_START_CODE) <= _PACKET_BYTES))
        codes = packets[rows[starts, None], payloads[starts, None] + np.arange(len(_PES_START_CODE))]
        is_fault[starts] |= (codes != _PES_START_CODE).any(axis=1)
        self._faults += positions[is_fault | (headers[:, 1] & _TRANSPORT_ERROR > 0)].tolist()
