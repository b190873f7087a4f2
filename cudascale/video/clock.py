"""Puts an input's packets on one timeline that starts at zero."""

from fractions import Fraction

import av

# In broadcast formats, a step beyond these is a new clock (a splice or a wrap) rather than a gap or jitter.
LONGEST_GAP, LONGEST_STEP_BACK = 60.0, 0.5


def exact(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator or 1)


class Clock:
    """Every stream is moved by the same amounts, which keeps the sound in step."""

    def __init__(self, origin: Fraction, may_jump: bool) -> None:
        self._may_jump = may_jump
        self._origins = [origin]  # one for each run of the source's clock
        self._runs: dict[int, int] = {}
        self._latest: dict[int, tuple[int, int]] = {}  # each stream's last time, and the step that follows it
        self._expected: dict[int, float] = {}

    def adjust(self, packet: av.Packet, is_continuous: bool) -> bool:
        """Returns whether the clock jumped here. Only sound and picture can show that, and other streams follow."""
        if (
            not (self._may_jump or self._origins[0])
            or (stamp := packet.pts if packet.dts is None else packet.dts) is None
        ):
            return False
        stream, tick, origin, has_jumped = packet.stream_index, exact(packet.time_base), self._origins[-1], False
        if self._may_jump and is_continuous:
            has_jumped = self._follow(stream, stamp * tick)
            origin = self._origins[self._runs[stream]]
            before, step = self._latest.get(stream, (stamp, 0))
            step = packet.duration or (step if has_jumped else min(stamp - before, int(LONGEST_STEP_BACK / tick) // 2))
            self._latest[stream], self._expected[stream] = (stamp, step), float((stamp + step) * tick - origin)
        shift = round(origin / tick)
        packet.pts = None if packet.pts is None else packet.pts - shift
        packet.dts = None if packet.dts is None else packet.dts - shift
        return has_jumped

    def _follow(self, stream: int, time: Fraction) -> bool:
        newest = len(self._origins) - 1
        run = self._runs.setdefault(stream, newest)
        if stream not in self._expected:
            return False
        # A stream that falls silent while the others go on has a gap, however long.
        expected, latest = self._expected[stream], max(self._expected.values()) + LONGEST_GAP
        if expected - LONGEST_STEP_BACK < time - self._origins[run] < latest:
            return False
        if run < newest and expected - LONGEST_GAP < time - self._origins[newest] < latest:
            # Another stream began this run, and it must not start before this one has ended the last.
            self._origins[newest] = min(self._origins[newest], time - Fraction(expected))
        else:
            self._origins.append(time - Fraction(expected))
        self._runs[stream] = len(self._origins) - 1
        return True
