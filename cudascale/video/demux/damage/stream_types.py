"""Reads a transport stream's PMTs for a PID that changes codec. The demuxer may then drop its packets unnoticed."""

from collections import defaultdict
from collections.abc import Iterator

_PMT_TABLE_ID = 2
_PRIVATE_DATA = 6
_CRC_BYTES = 4
# MPEG audio, AAC, AC-3 and E-AC-3. The demuxer passes their packets on after a change, and the output converts them.
_INTERCHANGEABLE = {0x03, 0x04, 0x0F, 0x81, 0x87}
_DVB_DESCRIPTORS = {0x6A: 0x81, 0x7A: 0x87}  # DVB declares AC-3 and E-AC-3 as private data with one of these.
_MPEG_1_VIDEO, _MPEG_2_VIDEO = 1, 2


class StreamTypes:
    """The stream types that each of `pids` has been declared with."""

    def __init__(self, pids: set[int]) -> None:
        self._pids = pids
        self._types: defaultdict[int, set[int]] = defaultdict(set)

    def see(self, payload: bytes) -> None:
        """Takes the payload of any packet in which a section may start."""
        section = payload[1 + payload[0] :] if payload else b""
        if len(section) > 12 and section[0] == _PMT_TABLE_ID and section[1] >> 4 == 0xB:
            for pid, stream_type in _declared(section):
                if pid in self._pids:
                    self._types[pid].add(_MPEG_2_VIDEO if stream_type == _MPEG_1_VIDEO else stream_type)

    def changed(self) -> list[int]:
        """The PIDs with a change that cannot be followed."""
        return [pid for pid, types in self._types.items() if len(types) > 1 and not types <= _INTERCHANGEABLE]


def _declared(section: bytes) -> Iterator[tuple[int, int]]:
    """Each PID and its stream type, as far as the section is in this packet."""
    end = min(3 + _length_at(section, 1) - _CRC_BYTES, len(section))
    at = 12 + _length_at(section, 10)
    while (following := at + 5 + _length_at(section, at + 3)) <= end:
        stream_type, descriptors = section[at], section[at + 5 : following]
        while stream_type == _PRIVATE_DATA and len(descriptors) >= 2:
            stream_type = _DVB_DESCRIPTORS.get(descriptors[0], stream_type)
            descriptors = descriptors[2 + descriptors[1] :]
        yield int.from_bytes(section[at + 1 : at + 3]) & 0x1FFF, stream_type
        at = following


def _length_at(section: bytes, at: int) -> int:
    return int.from_bytes(section[at : at + 2]) & 0xFFF
