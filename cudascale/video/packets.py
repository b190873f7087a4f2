"""Small facts about PyAV's packets and time bases."""

from fractions import Fraction

import av

# What a packet costs beside its data, so that queues bounded in bytes are bounded for tiny packets too.
PACKET_OVERHEAD = 512


def weight(packet: av.Packet) -> int:
    """The bytes that a queue counts for a packet."""
    return packet.size + PACKET_OVERHEAD


def exact(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator or 1)
