"""Pairs decoded frames with the timeline's times: the decoder gives the order, and the packets give the times.

In a healthy file each frame comes out with its own time. AVI, raw streams and files that were copied from them list
their times in decoding order, and there the first frame shown takes the first time, the second the second, and so on.
"""

import math
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush

_MOST_B_FRAMES = 16


class DisplayOrder[T]:
    """Takes frames as a decoder gives them, and returns each with its time.

    A frame waits for the next one. It waits longer only while a packet with an earlier time is still in the decoder,
    and gives that packet up after the longest run of B-frames. Only packets up to the newest frame's count, so that the
    result does not depend on how many threads the decoder has.

    Given the usual `step` between frames, one that is so close to the last that none fits between does not wait.
    """

    def __init__(self, step: int | None = None) -> None:
        self._step = step
        self.has_reordered = False
        self._awaited: dict[int, int] = {}
        """The time of each packet that has given no frame yet, and its number in decoding order."""
        self._packets = 0
        self._last_expected = -math.inf
        self._has_display_times = False
        self._shuffled = 0
        self._newest_packet = 0
        self._frames: deque[tuple[T, int]] = deque()
        self._times: list[int] = []
        self._last_time: int | None = None

    def expect(self, time: int) -> None:
        self._packets += 1
        self._awaited[time] = self._packets
        self._has_display_times |= time < self._last_expected
        self._last_expected = time

    def note_damage(self) -> None:
        """A decoder that has lost a keyframe shuffles the next frames, so for a while their own times order them."""
        self._shuffled = 2 * _MOST_B_FRAMES if self._has_display_times else 0

    def add(self, frame: T, time: int) -> Iterator[tuple[T, int]]:
        """`time` is that of the frame's packet."""
        self._newest_packet = max(self._awaited.pop(time, 0), self._newest_packet)
        self._frames.append((frame, time))
        heappush(self._times, time)
        while len(self._frames) > 1:
            earlier = self._earlier_in_decoder()
            if earlier and len(self._frames) <= _MOST_B_FRAMES + 1:
                return
            for lost in earlier:
                del self._awaited[lost]
            yield self._next()
        if self._is_in_step():
            yield self._next()

    def finish(self) -> Iterator[tuple[T, int]]:
        while self._frames:
            yield self._next()

    def _is_in_step(self) -> bool:
        if self._step is None or self._shuffled or self._earlier_in_decoder():
            return False
        return self._last_time is not None and 0 < self._times[0] - self._last_time < 1.5 * self._step

    def _earlier_in_decoder(self) -> list[int]:
        first, newest = self._times[0], self._newest_packet
        return [time for time, number in self._awaited.items() if time < first and number < newest]

    def _next(self) -> tuple[T, int]:
        if self._shuffled:
            self._shuffled -= 1
            self._frames = deque(sorted(self._frames, key=lambda item: item[1]))
        frame, own_time = self._frames.popleft()
        time = heappop(self._times)
        self.has_reordered |= time != own_time
        if self._last_time is not None:  # A damaged stream can give a frame twice, or long after its turn.
            time = max(time, self._last_time + 1)
        self._last_time = time
        return frame, time
