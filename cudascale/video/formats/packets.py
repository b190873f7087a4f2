"""Small facts about PyAV's packets and time bases."""

from fractions import Fraction

import av

from cudascale.video.model.info import VideoInfo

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


def is_usable(packet: av.Packet, is_broadcast: bool) -> bool:
    """Outside broadcasts a corrupt packet is the stump of a cut, and would cost the frames still in the decoder."""
    return packet.size > 0 and (is_broadcast or not packet.is_corrupt)


def plain_copy(packet: av.Packet, without: str | None = None) -> av.Packet:
    """PyAV can neither clear the discard flag nor remove side data, but a new packet has neither."""
    copy = av.Packet(bytes(packet))
    copy.stream = packet.stream
    for name in "pts", "dts", "duration", "time_base", "is_keyframe":
        setattr(copy, name, getattr(packet, name))
    for side_data in packet.iter_sidedata():
        if side_data.data_type != without:
            copy.set_sidedata(side_data)
    return copy


def usual_duration(video: VideoInfo) -> int:
    """In the stream's time base, for a frame whose packet does not say."""
    return max(round(1 / (video.rate * video.time_base)), 1)
