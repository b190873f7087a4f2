"""Small facts about PyAV's packets and time bases."""

from fractions import Fraction

import av

# What a packet costs beside its data, so that queues bounded in bytes are bounded for tiny packets too.
PACKET_OVERHEAD = 512
_GUESSED = object()


def weight(packet: av.Packet) -> int:
    """The bytes that a queue counts for a packet."""
    return packet.size + PACKET_OVERHEAD


def exact(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator or 1)


def mark_time_as_guessed(packet: av.Packet) -> None:
    """Says that a video packet had no time, and was given one that may belong to a frame near it."""
    packet.opaque = _GUESSED


def has_guessed_time(packet: av.Packet) -> bool:
    return packet.opaque is _GUESSED
