"""Which packets stand for a frame that the file shows. A frame's index is the rank of its time among theirs."""

import math
from fractions import Fraction

import av

from cudascale.video.formats.pictures import FieldPairs, is_hidden_frame
from cudascale.video.model.info import VideoInfo


class ShownPackets:
    """Sorts out one video stream's packets, which it must see in order and at their settled times.

    Nothing is decoded for this, so a frame that turns out to be damaged keeps its number, and so do the others.
    """

    def __init__(self, video: VideoInfo, origin: Fraction) -> None:
        self._codec = video.codec
        self._fields = FieldPairs(video.header.extradata) if video.codec == "h264" else None
        self._first_time = math.inf if video.start is None else round((video.start - origin) / video.time_base)
        """Pictures before this lean on others that the file does not have."""
        self._has_seen_key = False

    def is_shown(self, packet: av.Packet) -> bool:
        assert packet.pts is not None
        if packet.is_keyframe and not self._has_seen_key:
            self._has_seen_key = True
            self._first_time = min(self._first_time, packet.pts)
        is_second_field = self._fields is not None and self._fields.is_second_field(packet)
        if is_second_field or packet.is_discard or is_hidden_frame(self._codec, packet):
            return False
        return packet.pts >= self._first_time
