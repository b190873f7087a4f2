"""Says where each frame of a video stream is, when it is shown, and which packets it needs."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from fractions import Fraction
from typing import NamedTuple, Protocol

from cudascale.video.demux.index.gop import Gop
from cudascale.video.demux.index.sample_table import SampleTable, Untrustworthy
from cudascale.video.demux.index.scan import Scan
from cudascale.video.demux.index.seeker import Seeker
from cudascale.video.model.info import VideoInfo


class Location(NamedTuple):
    """One frame."""

    number: int
    """Its index."""
    time: int
    gop: Gop
    entry: Gop
    """The group at which a decoder must begin."""


class Lender(Protocol):
    """Supplies an open file for as long as the index needs one."""

    def seeker(self) -> AbstractContextManager[Seeker]: ...

    def scan(self) -> AbstractContextManager[Scan]: ...


class FrameIndex:
    """Filled in as it is asked: from an MP4's own index where that can be trusted, and otherwise by a scan.

    It holds no open file, and any thread may use it.
    """

    def __init__(self, video: VideoInfo, origin: Fraction, lender: Lender, may_have_table: bool) -> None:
        self.damage: list[str] = []
        """What the scan found, once it has reached the end."""
        self._video = video
        self._origin = origin
        self._lender = lender
        self._may_have_table = may_have_table
        self._table: SampleTable | None = None
        self._loaded: dict[int, Gop] = {}
        self._scanned: list[Gop] = []
        self._is_scan_complete = False
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def count(self) -> int:
        """How many frames there are."""
        with self._lock:
            if table := self._trusted_table():
                return table.first_frames[-1]
            self._scan_until(lambda _: False)
            return self._scanned[-1].next_frame if self._scanned else 0

    def gop_of_packet(self, packet: int) -> Gop | None:
        """None past the end."""
        return self._find(
            lambda table: bisect_right(table.first_packets, packet) - 1, lambda gop: gop.next_packet > packet
        )

    def locate(self, index: int) -> Location | None:
        """None past the end."""
        gop = self._find(lambda table: bisect_right(table.first_frames, index) - 1, lambda gop: gop.next_frame > index)
        if gop is None:
            return None
        time = gop.frame_times[index - gop.first_frame]
        # An open GOP's leading pictures refer to the group before.
        entry = self._before(gop) if time < gop.times[0] and gop.first_packet else gop
        while not entry.is_entry:
            entry = self._before(entry)
        return Location(index, time, gop, entry)

    def at_time(self, time: float) -> int:
        """The index of the last frame that begins by this time, or -1."""
        gop = self._find(lambda table: table.near_time(time), lambda gop: gop.end > time)
        if gop is None:
            return self.count() - 1
        while gop.first_packet and not (gop.frame_times and gop.frame_times[0] <= time):
            gop = self._before(gop)
        while True:
            found = gop.first_frame + bisect_right(gop.frame_times, time) - 1
            following = self.gop_of_packet(gop.next_packet) if found + 1 == gop.next_frame else None
            if following is None:
                return found
            gop = following

    def span(self, index: int) -> tuple[int, int]:
        """When a frame that exists begins and ends."""
        _, time, end = next(self.spans(index))
        return time, end

    def spans(self, first: int) -> Iterator[tuple[int, int, int]]:
        """The index, time and end of each frame from `first` on."""
        current = self.locate(first)
        while current:
            following = self.locate(current.number + 1)
            yield current.number, current.time, following.time if following else current.gop.end
            current = following

    def _before(self, gop: Gop) -> Gop:
        earlier = self.gop_of_packet(gop.first_packet - 1)
        assert earlier is not None
        return earlier

    def _find(self, in_table: Callable[[SampleTable], int], reaches: Callable[[Gop], bool]) -> Gop | None:
        """The group with the number that `in_table` gives, or else the first that `reaches` far enough."""
        with self._lock:
            if table := self._trusted_table():
                number = in_table(table)
                try:
                    return self._load(table, number) if number < table.gop_count else None
                except Untrustworthy:
                    self._table = None
                    self._loaded.clear()
            self._scan_until(reaches)
            number = bisect_right(self._scanned, False, key=reaches)
            return self._scanned[number] if number < len(self._scanned) else None

    def _load(self, table: SampleTable, number: int) -> Gop:
        if number not in self._loaded:
            with self._lender.seeker() as seeker:
                self._loaded[number] = table.load(number, seeker)
        return self._loaded[number]

    def _trusted_table(self) -> SampleTable | None:
        if self._may_have_table:
            with suppress(Untrustworthy), self._lender.seeker() as seeker:
                self._table = SampleTable(seeker, self._video, self._origin)
            self._may_have_table = False
        return self._table

    def _scan_until(self, is_enough: Callable[[Gop], bool]) -> None:
        if self._is_scan_complete or (self._scanned and is_enough(self._scanned[-1])):
            return
        with self._lender.scan() as scan:
            has_begun_again = False
            for gop in scan.gops:
                if self._scanned and gop.first_packet < self._scanned[-1].next_packet:
                    # The file was closed while the reader was idle. Going on to the end now spares a third reading.
                    has_begun_again = True
                    continue
                self._scanned.append(gop)
                if is_enough(gop) and not has_begun_again:
                    return
            self.damage = scan.source.damage
            self._is_scan_complete = True
