"""Keeps copied audio in step in a container that plays its packets end to end."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av

from cudascale.video.mux.audio.continuity import Continuity, Piece, start_of
from cudascale.video.mux.audio.convert import check_fill, silent_frame
from cudascale.video.mux.audio.settings import BLOCK_CODECS

_SAMPLES_IN_PCM_PACKET = 1024


class GapFiller:
    """A filter of packets that puts silent ones into gaps and cuts overlaps. It decodes nothing."""

    def __init__(self, label: str, encoder: Any, start: float | None) -> None:
        """The `encoder` matches the track, and is used up. Without a `start`, the first packet is on time."""
        self._label = label
        self._rate: int = encoder.sample_rate
        self._grain: int = encoder.frame_size or 1
        """The samples in one frame of the codec."""
        self._has_blocks = encoder.name.startswith(BLOCK_CODECS)
        """Otherwise each packet holds one frame."""
        silence = silent_frame(encoder.format, encoder.layout, self._rate, self._grain)
        self._silence = bytes((encoder.encode(silence) + encoder.encode(None))[0])
        self._continuity = Continuity[av.Packet](start)
        self._position = None if start is None else round(start * self._rate)
        """The time of the next packet to leave, in samples."""

    @property
    def notes(self) -> list[str]:
        return self._continuity.notes(self._label)

    def add(self, packet: av.Packet) -> Iterator[av.Packet]:
        grain = self._grain / self._rate
        piece = Piece(packet, start_of(packet), self._frames_in(packet) * grain, grain)
        for released, correction in self._continuity.add(piece):
            yield from self._place(released, correction)

    def finish(self) -> Iterator[av.Packet]:
        for piece, correction in self._continuity.finish():
            yield from self._place(piece, correction)

    def _frames_in(self, packet: av.Packet) -> int:
        return packet.size // len(self._silence) if self._has_blocks else 1

    def _place(self, piece: Piece[av.Packet], correction: int) -> Iterator[av.Packet]:
        if self._position is None:
            self._position = round((piece.start or 0) * self._rate)
        check_fill(self._label, correction * piece.grain)
        most = _SAMPLES_IN_PCM_PACKET if self._grain == 1 else 1
        for done in range(0, correction, most):
            yield self._stamped(av.Packet(self._silence * min(most, correction - done)))
        if correction >= 0:
            yield self._stamped(piece.item)
        elif -correction < self._frames_in(piece.item):
            yield self._stamped(av.Packet(bytes(piece.item)[-correction * len(self._silence) :]))

    def _stamped(self, packet: av.Packet) -> av.Packet:
        assert self._position is not None
        samples = self._frames_in(packet) * self._grain
        packet.time_base = Fraction(1, self._rate)
        packet.pts = packet.dts = self._position
        packet.duration = samples
        packet.is_keyframe = True
        self._position += samples
        return packet
