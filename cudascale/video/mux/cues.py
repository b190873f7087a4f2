"""MP4 shows one subtitle at a time, and its muxer would delay any that overlaps the one before."""

from collections.abc import Iterator
from fractions import Fraction

import av

_LONGEST_TEXT = 65535


class SequentialCues:
    """Cuts `mov_text` packets, timed in milliseconds, at every start and end, and joins those that are on together."""

    def __init__(self) -> None:
        self._showing: list[tuple[int, bytes]] = []
        self._now = 0

    def add(self, packet: av.Packet) -> Iterator[av.Packet]:
        start = packet.pts or 0
        yield from self.until(start)
        self._now = max(self._now, start)
        self._showing.append((start + (packet.duration or 0), bytes(packet)))

    def until(self, time: float) -> Iterator[av.Packet]:
        while self._now < time and (showing := [cue for cue in self._showing if cue[0] > self._now]):
            end = int(min(time, *(end for end, _ in showing)))
            # A sample is a length, its text and then styles, which count characters and so cannot simply be joined.
            text = b"\n".join(data[2 : 2 + int.from_bytes(data[:2])] for _, data in showing)[:_LONGEST_TEXT]
            packet = av.Packet(showing[0][1] if len(showing) == 1 else len(text).to_bytes(2) + text)
            packet.pts = packet.dts = self._now
            packet.duration, packet.time_base = end - self._now, Fraction(1, 1000)
            self._showing, self._now = showing, end
            yield packet
