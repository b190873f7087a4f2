"""Cuts video streams at keyframes, works on the segments side by side, and hands back the results in order.

One thread cuts. It gives each segment's packets to a worker, and queues in file order the packets of other streams and
a ticket for each run of video packets. The consumer follows that queue, and at a ticket takes the segment's results up
to the end of the run. The consumer only ever waits for packets that have been handed out, so every queue can be bounded
without a deadlock, however the file is interleaved.

When a pipe pauses, as a live one does after every frame, all that has arrived is handed out at once.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Never

import av

from cudascale.video.decode.arrivals import arrivals
from cudascale.video.decode.segment import Segment
from cudascale.video.demux.source import Source
from cudascale.video.formats.bitstream import EntryPoints
from cudascale.video.formats.packets import PACKET_OVERHEAD, weight
from cudascale.video.model.info import VideoInfo
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import Channel, Slots, TaskGroup

# A segment also gets this many of its successor's packets. They hold the pictures that an open GOP shows before its
# keyframe, and the neighbours that deinterlacing needs. The worker stops as soon as it has those.
OVERLAP = 64
_INTRA_ONLY_OVERLAP = 2
# A segment that outgrows these starts before its end is known, and gets its packets in short runs.
_MOST_PACKETS_HELD = 2000
_INPUT_BYTES = 1280 << 20
_SHORT_RUN = 16
_OTHER_STREAMS_BYTES = 64 << 20
_BUNDLE_BYTES = 256 << 10
# For each segment that runs beside the first: 250 pictures of 2160p from a camera.
_READ_AHEAD_BYTES = 32 << 20
_MOST_SEGMENTS_READ_AHEAD = 7
_LEAD_IN_BYTES = 64 << 20


@dataclass(frozen=True)
class StreamWork[T]:
    """What to do with one video stream."""

    video: VideoInfo
    jobs: int
    should_cut: Callable[[list[int]], bool] | None
    """Whether to end a segment, given its frames' times so far. None never does."""
    process: Callable[[Segment], Iterable[T]]
    result_size: Callable[[T], int]
    result_bytes: int
    """How much a segment may make before it has to wait for the consumer."""


def in_order[T](
    source: Source,
    works: list[StreamWork[T]],
    runtime: Runtime,
    with_other_streams: bool,
    watch: Callable[[av.Packet], None] | None = None,
) -> Iterator[T | av.Packet]:
    """The results of each stream's segments in order, and if asked the packets of the other streams among them.

    `watch` sees each packet before it is handed out.
    """
    tasks = runtime.tasks
    # A segment's first ticket weighs as much as its results can, which bounds those that wait for the consumer.
    limit = sum((work.jobs + 1) * work.result_bytes for work in works) + _OTHER_STREAMS_BYTES
    order = _PacketQueue[Segment](tasks, limit)
    cutters = {work.video.index: _Cutter(work, runtime, order) for work in works}
    ahead = min(sum(work.jobs - 1 for work in works), _MOST_SEGMENTS_READ_AHEAD)

    def packets() -> Iterator[av.Packet | None]:
        if not source.seekable:
            return arrivals(source, tasks)
        if ahead > 0 and with_other_streams:  # Only muxers and encoders compete with the demuxer.
            return read_ahead(source.packets(), tasks, ahead * _READ_AHEAD_BYTES)
        return source.packets()

    def pause() -> None:
        for cutter in cutters.values():
            cutter.pause()
        order.flush()

    def cut() -> None:
        for packet in packets():
            if packet is None:
                pause()
                continue
            if watch:
                watch(packet)
            if cutter := cutters.get(packet.stream_index):
                cutter.add(packet)
            elif with_other_streams:
                order.add(packet)
        for index, cutter in cutters.items():
            cutter.finish(source.held_until.get(index, 0))
        order.close()

    tasks.start(cut)
    for entry in order.entries:
        if not isinstance(entry, Segment):
            yield from entry
            continue
        yield from entry.results_of_run()
        if entry.ends_the_work and entry.is_drained:
            return


def read_ahead(packets: Iterable[av.Packet], tasks: TaskGroup, limit: int) -> Iterator[av.Packet]:
    """Segments tend to end together, and while encoders fill the cores, reading all their successors takes seconds."""
    queue = _PacketQueue[Never](tasks, limit)

    def fill() -> None:
        for packet in packets:
            queue.add(packet)
        queue.close()

    tasks.start(fill)
    return chain.from_iterable(queue.entries)


class _PacketQueue[Ticket]:
    """A queue of packets and tickets. Packets go in bundles, as waking the consumer for each costs more than muxing."""

    def __init__(self, tasks: TaskGroup, limit: int) -> None:
        self.entries = Channel[Ticket | list[av.Packet]](tasks, limit)
        self._bundle: list[av.Packet] = []
        self._bundle_bytes = 0

    def add(self, packet: av.Packet) -> None:
        self._bundle.append(packet)
        self._bundle_bytes += weight(packet)
        if self._bundle_bytes >= _BUNDLE_BYTES:
            self.flush()

    def add_ticket(self, ticket: Ticket, size: int) -> None:
        self.flush()
        self.entries.put(ticket, size)

    def close(self) -> None:
        self.flush()
        self.entries.close()

    def flush(self) -> None:
        if self._bundle:
            self.entries.put(self._bundle, self._bundle_bytes)
            self._bundle = []
            self._bundle_bytes = 0


class _Cutter[T]:
    """Divides one stream's packets into segments, and starts a worker for each."""

    def __init__(self, work: StreamWork[T], runtime: Runtime, order: _PacketQueue[Segment]) -> None:
        video = work.video
        self._work = work
        self._runtime = runtime
        self._order = order
        self._entries = EntryPoints(video)
        self._overlap = _INTRA_ONLY_OVERLAP if video.is_intra_only else OVERLAP
        self._workers = Slots(runtime.tasks, work.jobs)
        self._upcoming: deque[tuple[av.Packet, bytes | None]] = deque()
        """Packets that wait until the overlap after them is known. An entry point has its sequence parameters."""
        self._latest: int | None = None
        self._first_key: int | None = None
        self._gop: list[av.Packet] = []
        self._gop_bytes = 0
        self._segment = Segment(video, runtime.tasks, None, work.result_bytes)
        self._times: list[int] = []
        self._run: list[av.Packet | None] = []
        self._run_bytes = 0
        self._has_worker = False
        self._is_paused = True

    @property
    def _may_cut(self) -> bool:
        # Every segment's decoder starts from the stream's first header.
        has_first_header = self._entries.extradata == self._work.video.header.extradata
        return self._work.should_cut is not None and self._entries.possible and has_first_header

    def add(self, packet: av.Packet) -> None:
        self._is_paused = False
        is_entry = self._may_cut and self._entries.is_entry(packet)
        self._upcoming.append((packet, self._entries.sequence if is_entry else None))
        while len(self._upcoming) > (self._overlap if self._may_cut else 0):
            packet, sequence = self._upcoming.popleft()
            # A decoder that has just begun at an open GOP drops the pictures that it holds if the parameters change.
            if sequence == self._entries.sequence and self._ends_before(packet):
                self._cut(packet)
            self._take(packet)

    def pause(self) -> None:
        """Hands over every packet, and gives up the cuts that could have been made among them."""
        if not self._is_paused:
            self._is_paused = True
            self._take_upcoming()
            self._run.append(None)
            self._hand_over(is_last=False)

    def finish(self, held_until: int) -> None:
        self._take_upcoming()
        self._segment.is_alone &= self._segment.start is None
        self._segment.is_last = True
        self._segment.held_until = held_until
        self._hand_over(is_last=True)

    def _take_upcoming(self) -> None:
        while self._upcoming:
            packet, _ = self._upcoming.popleft()
            self._take(packet)

    def _ends_before(self, key: av.Packet) -> bool:
        if not (self._may_cut and self._work.should_cut and self._times):
            return False
        assert key.pts is not None and self._latest is not None
        times = [pts for packet, _ in self._upcoming if (pts := _shown_at(packet)) is not None]
        leading = [pts for pts in times if pts < key.pts]
        if leading and self._entries.has_guessed_times:
            return False
        if any(pts < key.pts for pts in times[len(leading) + 1 :]):
            return False  # Leading pictures come straight after their keyframe, or its second field.
        return key.pts > self._latest and self._work.should_cut(self._times + leading)

    def _cut(self, key: av.Packet) -> None:
        assert key.pts is not None
        overlap = [key, *(packet for packet, _ in self._upcoming)]
        self._run += overlap
        self._segment.stop = key.pts
        self._segment.is_alone = False
        self._hand_over(is_last=True)

        self._segment = Segment(self._work.video, self._runtime.tasks, key.pts, self._work.result_bytes)
        self._segment.lead_in = self._gop
        self._first_key = key.pts
        self._times = []
        self._has_worker = False

    def _take(self, packet: av.Packet) -> None:
        pts = _shown_at(packet)
        if self._first_key is None and packet.is_keyframe:
            self._first_key = packet.pts
            if not (self._run or self._has_worker):
                self._segment.first_key = pts
        if self._may_cut and self._first_key is not None and pts is not None and pts >= self._first_key:
            self._times.append(pts)
            self._latest = pts if self._latest is None else max(pts, self._latest)
        if packet.is_keyframe:
            self._gop = []
            self._gop_bytes = 0
        if self._may_cut and self._gop_bytes < _LEAD_IN_BYTES:
            self._gop.append(packet)
            self._gop_bytes += weight(packet)
        self._run.append(packet)
        self._run_bytes += packet.size
        longest_run = _MOST_PACKETS_HELD if self._may_cut and not self._has_worker else _SHORT_RUN
        if len(self._run) >= longest_run or self._run_bytes > _INPUT_BYTES // max(self._work.jobs + 1, 8):
            self._hand_over(is_last=False)

    def _hand_over(self, is_last: bool) -> None:
        segment = self._segment
        ticket_size = PACKET_OVERHEAD
        if not self._has_worker:
            self._workers.acquire()
            self._runtime.tasks.start(lambda: self._process(segment))
            self._has_worker = True
            ticket_size = self._work.result_bytes
        self._order.add_ticket(segment, ticket_size)
        segment.add_run(self._run, is_last)
        self._run = []
        self._run_bytes = 0

    def _process(self, segment: Segment) -> None:
        work = self._work
        segment.collect(work.process(segment), lambda result: work.result_size(result) + PACKET_OVERHEAD)
        if tidy := self._runtime.machine.after_segment:
            tidy()
        self._workers.release()


def _shown_at(packet: av.Packet) -> int | None:
    """An edit list hides some packets: they are decoded only for the sake of others."""
    return None if packet.is_discard else packet.pts
