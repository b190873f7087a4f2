"""Finds out what is missing from an input, which demuxers mostly pass over in silence."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer

from cudascale.video import logs
from cudascale.video.clock import exact
from cudascale.video.probe import Video
from cudascale.video.transport import PACKET_SIZES, TransportPackets

_LONGEST_SHORTFALL = 0.5
_SPLICE_REACH = 32  # One broadcast packet may be split into this many frames of sound.
_SEGMENT, _CLUSTER, _BLOCK_GROUP, _BLOCKS = 0x18538067, 0x1F43B675, 0xA0, (0xA1, 0xA3)


class Audit:
    """Must see every packet, at its own time. `descriptor` is None for a pipe, or where a part is skipped."""

    def __init__(
        self,
        container: InputContainer,
        videos: list[Video],
        origin: Fraction,
        descriptor: int | None,
        opened: os.stat_result | None,
    ) -> None:
        self._opened = opened
        self._container, self._videos, self._origin, self._descriptor = container, videos, origin, descriptor
        self._format = container.format.name
        self._counts: Counter[int] = Counter()
        self._ends: dict[int, int] = {}
        self._corrupt: list[tuple[int, int]] = []
        self._splices: set[tuple[int, int]] = set()
        self._blocks = _MatroskaBlocks(descriptor) if "matroska" in self._format and descriptor is not None else None
        self._bytes: Counter[int] = Counter()
        self._places: dict[int, tuple[int, int]] = {}  # where each stream's last two packets begin
        self._transport = None
        if self._format == "mpegts" and descriptor is not None:
            used = *(container.streams[video.index] for video in videos), *container.streams.audio
            self._transport = TransportPackets(descriptor, {stream.id for stream in used if stream.cctx})

    def see(self, packet: av.Packet) -> None:
        index = packet.stream_index
        self._counts[index] += 1
        self._bytes[index] += packet.size
        if packet.is_corrupt:
            self._corrupt.append((index, self._counts[index]))
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            self._ends[index] = max(stamp + (packet.duration or 0), self._ends.get(index, stamp))
        if self._blocks:
            self._blocks.advance(packet.pos or 0)
        if self._transport and packet.pos is not None:
            self._transport.advance(packet.pos)
            self._places[index] = self._places.get(index, (0, 0))[1], packet.pos

    def note_splice(self, index: int) -> None:
        """Where two recordings were joined, the demuxer takes the last packets of the first for corrupt."""
        self._splices.update((index, self._counts[index] + step) for step in range(-_SPLICE_REACH, 2))
        if self._transport and index in self._places:
            self._transport.excuse(*self._places[index])

    def findings(self) -> Iterator[str]:
        streams = self._container.streams
        end = float(max((end * exact(streams[index].time_base) for index, end in self._ends.items()), default=0))
        promised = self._promised_seconds()
        if self._blocks:
            self._blocks.advance(math.inf)
        if is_cut := self._is_cut(promised, end):
            yield f"it ends at {end:.2f} s of {promised:.2f} s" if end < promised - 0.1 else "its end is cut off"
        if self._blocks and self._blocks.garbled_at is not None:
            yield f"it is garbled at byte {self._blocks.garbled_at:,}, and a few seconds from there may be missing"
        elif self._blocks and (lost := self._blocks.count - self._counts.total()) > 0:
            yield f"{lost} of its packets cannot be read"
        if self._format == "avi" and self._descriptor is not None and not is_cut:
            for video in self._videos:
                if self._bytes[video.index] < sum(entry.size for entry in streams[video.index].index_entries):
                    yield "frames that its index lists cannot be read"
        yield from self._lost_data()
        if self._format in ("mpegts", "mpeg", "flv"):
            # PyAV passes on no packets of a track that the demuxer meets only after opening. Its summary lists them.
            with logs.capture():
                summary = self._container.dumps_format()
            for number, kind in re.findall(r"(?m)^ +Stream #0:(\d+)\S*: (Video|Audio|Subtitle)", summary):
                if int(number) >= len(streams):
                    yield f"{kind.lower()} track {number} begins unannounced partway through, and is missing"

    def _lost_data(self) -> Iterator[str]:
        if self._transport:
            self._transport.advance(math.inf)
        count = sum(packet not in self._splices for packet in self._corrupt)
        if count and not (self._transport and self._transport.is_joined):
            yield f"data is missing from {count} of its packets"
        elif self._transport and (fault := self._transport.first_fault()) is not None:
            yield f"data is garbled or missing, first at byte {fault:,}"

    def _promised_seconds(self) -> float:
        """What the header says, or 0. FFmpeg's figure for an AVI file shrinks with the file."""
        if self._format == "avi":
            counts = ((self._container.streams[video.index].frames, video.tick) for video in self._videos)
            return max((float(count * tick) for count, tick in counts if count < 2**30), default=0)
        is_declared = self._container.duration_estimation_method == "stream"
        return (self._container.duration or 0) / av.time_base * is_declared

    def _is_cut(self, promised: float, end: float) -> bool:
        streams, frame = self._container.streams, float(1 / self._videos[0].rate)
        if self._blocks:
            return self._blocks.is_cut
        if "mov" in self._format and self._descriptor is not None:
            return any(self._counts[each.index] < len(each.index_entries) for each in (*streams.video, *streams.audio))
        if self._format == "mpegts" and self._descriptor is not None:
            # A capture may begin in the middle of a packet, so its length alone does not tell.
            length = os.fstat(self._descriptor).st_size
            tail = os.pread(self._descriptor, 1024, max(length - 1024, 0))
            return all(length % size and set(tail[-188::-size]) != {0x47} for size in PACKET_SIZES)
        if self._format == "avi" and self._descriptor is not None:
            head = os.pread(self._descriptor, 8, 0)  # One written to a pipe has all ones for its length.
            if os.fstat(self._descriptor).st_size < int.from_bytes(head[4:], "little") < 2**32 - 1:
                return True
        allowance = frame if self._format == "avi" else _LONGEST_SHORTFALL
        return promised - end + min(float(self._origin), 0) > allowance + frame


class _MatroskaBlocks:
    """Follows a file's nested elements just behind the demuxer, which at a bad one skips to the next cluster."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._length = descriptor, os.fstat(descriptor).st_size
        self._position = 0
        self._parent_ends: list[float] = []
        self._is_over = False
        self.count = 0
        self.is_cut = False
        self.garbled_at: int | None = None

    def advance(self, position: float) -> None:
        while self._position < position and not self._is_over:
            self._step()

    def _step(self) -> None:
        while self._parent_ends and self._position >= self._parent_ends[-1]:
            self._parent_ends.pop()
            self._is_over = not self._parent_ends
        if self._is_over or self._position >= self._length:
            self._is_over, self.is_cut = True, self.is_cut or self._position > self._length
            return
        # An element is an identifier and a size, and each says how long it is by its leading zeros.
        head = os.pread(self._descriptor, 18, self._position).ljust(18, b"\x80")
        name_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[name_bytes].bit_length()
        name, unknown = int.from_bytes(head[:name_bytes]), (1 << 7 * size_bytes) - 1
        size = int.from_bytes(head[name_bytes : name_bytes + size_bytes]) & unknown
        start, limit = (
            self._position + name_bytes + size_bytes,
            self._parent_ends[-1] if self._parent_ends else math.inf,
        )
        is_parent = name in (_SEGMENT, _CLUSTER, _BLOCK_GROUP)
        end = limit if is_parent and size == unknown else start + size
        if name_bytes > 4 or size_bytes > 8 or end > limit:
            self._is_over, self.garbled_at = True, self._position
            return
        self.is_cut |= self._length < end < math.inf
        self.count += name in _BLOCKS and size > 4 and end <= self._length
        self._position = start if is_parent else start + size
        if is_parent and (size != unknown or name == _SEGMENT):
            self._parent_ends.append(end)
