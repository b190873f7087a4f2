"""Puts an input's packets on one timeline that starts at zero."""

from fractions import Fraction

import av

# In broadcast formats, a step beyond these is a new clock (a splice or a wrap) rather than a gap or jitter.
LONGEST_GAP, LONGEST_STEP_BACK = 10.0, 0.5


class Clock:
    """Every stream is moved by the same amounts, which keeps the sound in step."""

    def __init__(self, origin: Fraction, may_jump: bool) -> None:
        self._may_jump = may_jump
        self._newest = origin
        self._origins: dict[int, Fraction] = {}
        self._expected: dict[int, float] = {}

    def adjust(self, packet: av.Packet, is_continuous: bool) -> None:
        """Only a continuous stream (sound or picture) can show a jump. The others follow the newest clock."""
        stamp = packet.pts if packet.dts is None else packet.dts
        if stamp is None:
            return
        tick, origin = Fraction(packet.time_base), self._newest
        if self._may_jump and is_continuous:
            origin = self._follow(packet.stream_index, stamp * tick)
            self._expected[packet.stream_index] = float((stamp + (packet.duration or 0)) * tick - origin)
        if shift := origin and round(origin / tick):
            packet.pts = None if packet.pts is None else packet.pts - shift
            packet.dts = None if packet.dts is None else packet.dts - shift

    def _follow(self, stream: int, time: Fraction) -> Fraction:
        expected = self._expected.get(stream)
        for origin in self._origins.get(stream, self._newest), self._newest:
            if expected is None or -LONGEST_STEP_BACK < time - origin - expected < LONGEST_GAP:
                break
        else:
            origin = self._newest = time - Fraction(expected or 0)
        self._origins[stream] = origin
        return origin
