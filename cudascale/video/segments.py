"""Cuts video streams at keyframes, works on the segments side by side, and hands back the results in order.

One thread cuts. It gives each segment's packets to a worker and writes a ledger, in file order, of the packets of
other streams and of a ticket for each run of video packets. The consumer follows the ledger, and at a ticket takes that
segment's results until the worker says that it has used up the run. The consumer only ever waits for packets that have
been handed out, so every queue can be bounded without a deadlock, however the file is interleaved.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Never

import av

from cudascale.video.bitstream import EntryPoints
from cudascale.video.probe import Video
from cudascale.video.source import PACKET_OVERHEAD
from cudascale.video.threads import POLL_SECONDS, Channel, Crew

# A segment also gets this many of its successor's packets. They hold the pictures that an open GOP shows before its
# keyframe, and the neighbours that deinterlacing needs. The worker stops as soon as it has those.
OVERLAP = 64
# A segment that outgrows these starts before its end is known, and gets its packets in short runs.
_MOST_PACKETS_HELD = 2000
_INPUT_BYTES = 1280 << 20
_SHORT_RUN = 16
_OTHER_STREAMS_BYTES = 64 << 20
_BUNDLE_BYTES = 256 << 10
# For each segment that runs beside the first: 250 pictures of 2160p from a camera.
_READ_AHEAD_BYTES, _MOST_READ_AHEAD = 32 << 20, 7
_LEAD_IN_BYTES = 64 << 20


class Segment:
    """The pictures from the keyframe at `start` up to the one at `stop`. None is the stream's own beginning or end."""

    def __init__(self, video: Video, crew: Crew, start: int | None, first_index: int, result_bytes: int) -> None:
        self.video, self.start, self.first_index = video, start, first_index
        self.stop: int | None = None
        self.first_key = start
        """The time that the first picture must have, where the first packet is a keyframe."""
        self.times: list[int] | None = None
        """Each picture's timestamp in order, where the whole segment was read before its work began."""
        self.lead_in: list[av.Packet] = []
        """The group before `start`, or the beginning of a vast one, in case the keyframe is damaged."""
        self.is_alone = True
        """Whether no other segment can be expected to run beside it."""
        self.is_last = False
        """Whether it is known that none follows."""
        self.runs = Channel[tuple[list[av.Packet], bool]](crew, 0)
        self.results = Channel[Any](crew, result_bytes)
        self.crew = crew

    def packets(self) -> Iterator[av.Packet | None]:
        """With a None between runs, which the worker must pass on among its results."""
        for run, is_last in self.runs:
            run.reverse()
            while run:
                self.crew.check()
                yield run.pop()
            if is_last:
                return
            yield None


@dataclass(frozen=True)
class Lane[T]:
    """What to do with one video stream."""

    video: Video
    jobs: int
    should_cut: Callable[[int, list[int]], bool] | None
    """Whether to end a segment, given its first picture's index and its timestamps so far. None never does."""
    work: Callable[[Segment], Iterable[T | None]]
    size: Callable[[T], int]
    result_bytes: int
    """How much a segment may make before it has to wait for the consumer."""


def in_order[T](
    packets: Iterable[av.Packet], lanes: list[Lane[T]], crew: Crew, reads_ahead: bool = False
) -> Iterator[T | av.Packet]:
    """The results of each lane's segments in order, among the packets of the streams that have no lane."""
    # A segment's first ticket weighs as much as its results can, which bounds those that wait for the consumer.
    ledger = _Ledger[Segment](crew, sum((lane.jobs + 1) * lane.result_bytes for lane in lanes) + _OTHER_STREAMS_BYTES)
    cutters = {lane.video.index: _Cutter(lane, crew, ledger) for lane in lanes}
    ahead = min(sum(lane.jobs - 1 for lane in lanes), _MOST_READ_AHEAD) if reads_ahead else 0

    def cut() -> None:
        for packet in _read_ahead(packets, crew, ahead * _READ_AHEAD_BYTES) if ahead else packets:
            if cutter := cutters.get(packet.stream_index):
                cutter.add(packet)
            else:
                ledger.add(packet)
        for cutter in cutters.values():
            cutter.finish()
        ledger.close()

    crew.start(cut)
    for entry in ledger.entries:
        if isinstance(entry, Segment):
            for result in entry.results:
                if result is None:
                    break
                yield result
        else:
            yield from entry


def _read_ahead(packets: Iterable[av.Packet], crew: Crew, limit: int) -> Iterator[av.Packet]:
    """Segments tend to end together, and while encoders fill the cores, reading all their successors takes seconds."""
    queue = _Ledger[Never](crew, limit)

    def fill() -> None:
        for packet in packets:
            queue.add(packet)
        queue.close()

    crew.start(fill)
    return chain.from_iterable(queue.entries)


class _Ledger[Ticket]:
    """A queue that takes packets in bundles, because waking its consumer for each costs more than muxing it."""

    def __init__(self, crew: Crew, limit: int) -> None:
        self.entries = Channel[Ticket | list[av.Packet]](crew, limit)
        self._bundle: list[av.Packet] = []
        self._bundle_bytes = 0

    def add(self, packet: av.Packet) -> None:
        self._bundle.append(packet)
        self._bundle_bytes += packet.size + PACKET_OVERHEAD
        if self._bundle_bytes >= _BUNDLE_BYTES:
            self._enter_bundle()

    def add_ticket(self, ticket: Ticket, weight: int) -> None:
        self._enter_bundle()
        self.entries.put(ticket, weight)

    def close(self) -> None:
        self._enter_bundle()
        self.entries.close()

    def _enter_bundle(self) -> None:
        if self._bundle:
            self.entries.put(self._bundle, self._bundle_bytes)
            self._bundle, self._bundle_bytes = [], 0


class _Cutter[T]:
    def __init__(self, lane: Lane[T], crew: Crew, ledger: _Ledger[Segment]) -> None:
        self._lane, self._crew, self._ledger = lane, crew, ledger
        self._entries = EntryPoints(lane.video.codec, lane.video.header.extradata)
        self._overlap = 2 if lane.video.header.codec.intra_only else OVERLAP
        self._free_workers = threading.Semaphore(lane.jobs)
        self._upcoming: deque[tuple[av.Packet, bytes | None]] = deque()
        """Each entry point is with its sequence parameters."""
        self._latest: int | None = None
        self._has_display_times = False
        self._previous: int | None = None
        self._floor: int | None = None
        self._group: list[av.Packet] = []
        self._group_bytes = 0
        self._begin(None, 0)

    @property
    def _may_cut(self) -> bool:
        return self._lane.should_cut is not None and self._entries.possible

    def add(self, packet: av.Packet) -> None:
        is_entry = self._may_cut and self._entries.is_entry(packet)
        # Where times are in decoding order, they do not tell which pictures an open GOP shows before its keyframe.
        if self._lane.video.header.reorder_depth and not (self._entries.is_closed or self._has_display_times):
            is_entry = False
        if packet.pts is not None and self._previous is not None and packet.pts < self._previous:
            self._has_display_times = True
        self._previous = packet.pts
        self._upcoming.append((packet, self._entries.sequence if is_entry else None))
        while len(self._upcoming) > self._overlap * self._may_cut:
            packet, sequence = self._upcoming.popleft()
            # A decoder that has just begun at an open GOP drops the pictures that it holds if the parameters change.
            if sequence == self._entries.sequence and self._ends_before(packet):
                self._cut(packet)
            self._take(packet)

    def finish(self) -> None:
        while self._upcoming:
            self._take(self._upcoming.popleft()[0])
        self._segment.is_alone &= self._segment.start is None
        self._segment.is_last = True
        self._hand_over(is_last=True)

    def _begin(self, start: int | None, first_index: int) -> None:
        self._segment = Segment(self._lane.video, self._crew, start, first_index, self._lane.result_bytes)
        self._run: list[av.Packet] = []
        self._run_bytes = 0
        self._times: list[int] = []
        self._is_working = False

    def _ends_before(self, key: av.Packet) -> bool:
        if not (self._may_cut and self._lane.should_cut and self._times):
            return False
        assert key.pts is not None and self._latest is not None
        times = [pts for packet, _ in self._upcoming if (pts := _shown_at(packet)) is not None]
        leading = [pts for pts in times if pts < key.pts]
        if any(pts < key.pts for pts in times[len(leading) + 1 :]):
            return False  # Leading pictures come straight after their keyframe, or its second field.
        return key.pts > self._latest and self._lane.should_cut(self._segment.first_index, self._times + leading)

    def _cut(self, key: av.Packet) -> None:
        assert key.pts is not None
        overlap = [key, *(packet for packet, _ in self._upcoming)]
        self._run += overlap
        self._times += [pts for packet in overlap if (pts := _shown_at(packet)) is not None and pts < key.pts]
        self._segment.stop, self._segment.is_alone, self._floor = key.pts, False, key.pts
        self._hand_over(is_last=True)
        self._begin(key.pts, self._segment.first_index + len(self._times))
        self._segment.lead_in = self._group

    def _take(self, packet: av.Packet) -> None:
        if self._floor is None and packet.is_keyframe:
            self._floor = packet.pts
            if not (self._run or self._is_working):
                self._segment.first_key = _shown_at(packet)
        if self._may_cut and self._floor is not None and (pts := _shown_at(packet)) is not None and pts >= self._floor:
            self._times.append(pts)
            self._latest = max(pts, self._floor if self._latest is None else self._latest)
        if packet.is_keyframe:
            self._group, self._group_bytes = [], 0
        if self._may_cut and self._group_bytes < _LEAD_IN_BYTES:
            self._group.append(packet)
            self._group_bytes += packet.size + PACKET_OVERHEAD
        self._run.append(packet)
        self._run_bytes += packet.size
        is_held = self._may_cut and not self._is_working
        if len(self._run) >= (_MOST_PACKETS_HELD if is_held else _SHORT_RUN) or (
            self._run_bytes > _INPUT_BYTES // max(self._lane.jobs + 1, 8)
        ):
            self._hand_over(is_last=False)

    def _hand_over(self, is_last: bool) -> None:
        segment, weight = self._segment, PACKET_OVERHEAD
        if not self._is_working:
            if is_last and self._may_cut:
                segment.times = sorted(self._times)
            while not self._free_workers.acquire(timeout=POLL_SECONDS):
                self._crew.check()
            self._crew.start(lambda: self._work(segment))
            self._is_working, weight = True, self._lane.result_bytes
        self._ledger.add_ticket(segment, weight)
        segment.runs.put((self._run, is_last), 1)
        self._run, self._run_bytes = [], 0

    def _work(self, segment: Segment) -> None:
        size = self._lane.size
        segment.results.fill(
            self._lane.work(segment), lambda result: PACKET_OVERHEAD + (0 if result is None else size(result))
        )
        self._free_workers.release()


def _shown_at(packet: av.Packet) -> int | None:
    """An edit list hides some packets: they are decoded only for the sake of others."""
    return None if packet.is_discard else packet.pts
