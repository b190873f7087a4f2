"""Reads one video stream's packets from any group of pictures on."""

from functools import partial

import av
from av.stream import Discard

from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.demux.index.gop import Gop
from cudascale.video.demux.restarts import is_broadcast
from cudascale.video.formats.packets import is_usable
from cudascale.video.model.info import VideoInfo

# A parser needs the end of the frame before to find where a frame begins.
_BYTES_BEFORE = 4096


class Seeker:
    """A demuxer that knows which of the stream's packets comes next.

    Containers seek only roughly, so the packet is recognised by its position and size, and failing that is counted to
    from the start of the file.
    """

    def __init__(self, demuxer: Demuxer, video: VideoInfo) -> None:
        self.demuxer = demuxer
        self.extradata = video.header.extradata
        """The newest header that has come with a packet."""
        self.next_packet: int | None = None
        """Its number in the stream, if that is known."""
        self.is_prepared = False
        """Whether `extradata` has been followed from the first packet on."""
        self._video = video
        self._is_broadcast = is_broadcast(demuxer.container)
        self._held: av.Packet | None = None
        self._skip_other_streams()

    def close(self) -> None:
        self.demuxer.close()

    def read(self) -> av.Packet | None:
        packet, self._held = self._held, None
        while packet is None:
            packet = self.demuxer.read()
            if packet is None:
                return None
            if packet.stream_index != self._video.index or not is_usable(packet, self._is_broadcast):
                packet = None
            elif packet.has_sidedata("new_extradata"):
                self.extradata = bytes(packet.get_sidedata("new_extradata"))
        if self.next_packet is not None:
            self.next_packet += 1
        return packet

    def peek(self) -> av.Packet | None:
        number = self.next_packet
        self._held = self.read()
        self.next_packet = number
        return self._held

    def go_to(self, gop: Gop) -> None:
        if self.next_packet == gop.first_packet:
            return
        if not self.seek(gop.position, gop.sizes[0], gop.seek_time):
            self.count_to(gop.first_packet)
        self.next_packet = gop.first_packet

    def seek(self, position: int | None, size: int, seek_time: int) -> bool:
        """Goes to the packet with this position and size, or returns False."""
        self.next_packet = None
        if position is None:
            return False
        by_time = partial(self.demuxer.seek, self._video.index, seek_time)
        by_byte = partial(self.demuxer.seek_byte, max(position - _BYTES_BEFORE, 0))
        for attempt in (by_byte, by_time) if self._is_broadcast else (by_time,):
            self._held = None
            if not attempt():
                continue
            while (packet := self.read()) is not None and (packet.pos is None or packet.pos <= position):
                if (packet.pos, packet.size) == (position, size):
                    self._held = packet
                    return True
        return False

    def count_to(self, number: int) -> None:
        """Goes to a packet by reading all that come before it."""
        self.demuxer.rewind()
        self._skip_other_streams()
        self._held = None
        self.extradata = self._video.header.extradata
        self.next_packet = 0
        while self.next_packet < number and self.read() is not None:
            pass

    def _skip_other_streams(self) -> None:
        for stream in self.demuxer.container.streams:
            if stream.index != self._video.index:
                stream.discard = Discard.all
