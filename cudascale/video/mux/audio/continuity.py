"""Finds the gaps and overlaps in audio that will be played end to end."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import av

# An error below this many seconds is not seen against the picture, and mending it would be heard as a click.
_TOLERANCE = 0.02
# Recorders stamp audio unevenly, and a broadcast stamps only some packets. So a piece is put elsewhere only if none of
# the audio in this many seconds after it is on time.
_PATIENCE = 1.0
_ROUNDING = 0.002


def start_of(item: av.Packet | av.AudioFrame) -> float | None:
    """In seconds."""
    return None if item.pts is None else item.pts * float(item.time_base)


@dataclass(frozen=True)
class Piece[T]:
    """A packet or a frame of audio. Times are in seconds."""

    item: T
    start: float | None
    length: float
    grain: float
    """The shortest stretch that can be added or cut: one sample, or one frame of a codec."""


class Continuity[T]:
    """A short queue of pieces, from which each leaves with the correction that puts it at its own time.

    A correction counts grains: of silence to put before the piece or, if negative, to cut from its start.
    """

    def __init__(self, start: float | None) -> None:
        """Without a `start`, the audio starts where its first piece does."""
        self._next = start
        """When the first piece in the queue would be played."""
        self._queue: deque[Piece[T]] = deque()
        self._queued = 0.0
        self._filled = 0.0
        self._cut = 0.0

    def add(self, piece: Piece[T]) -> Iterator[tuple[Piece[T], int]]:
        if self._next is None:
            self._next = piece.start or 0
        is_on_time = abs(_error(piece, self._next + self._queued)) <= _TOLERANCE
        self._queue.append(piece)
        self._queued += piece.length
        while self._queue and (is_on_time or self._queued > _PATIENCE + self._queue[0].length):
            yield self._release(may_correct=not is_on_time)

    def finish(self) -> Iterator[tuple[Piece[T], int]]:
        """With little audio left to wait for, a timestamp is believed unless its neighbour in the queue disagrees."""
        is_believed = True
        while self._queue:
            if len(self._queue) > 1:
                piece, following = self._queue[0], self._queue[1]
                is_believed = abs(_error(following, (piece.start or 0) + piece.length)) <= _ROUNDING
            yield self._release(may_correct=is_believed)

    def notes(self, track: str) -> list[str]:
        notes = []
        if self._filled:
            notes.append(f"filled {self._filled:.2f} s of gaps in {track} with silence, to keep it in step")
        if self._cut:
            notes.append(f"cut {self._cut:.2f} s of overlaps from {track}, to keep it in step")
        return notes

    def _release(self, may_correct: bool) -> tuple[Piece[T], int]:
        assert self._next is not None
        piece = self._queue.popleft()
        self._queued -= piece.length
        error, grains = _error(piece, self._next), 0
        if may_correct and abs(error) > _TOLERANCE:
            grains = round(max(error, -piece.length) / piece.grain)
        correction = grains * piece.grain
        self._filled += max(correction, 0)
        self._cut += max(-correction, 0)
        self._next += correction + piece.length
        return piece, grains


def _error[T](piece: Piece[T], played_at: float) -> float:
    return 0 if piece.start is None else piece.start - played_at
