"""Gets a video stream's first frame for what it says about the stream, if possible without decoding its picture."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import av

from cudascale.video.formats.bitstream import leading_units, length_size
from cudascale.video.formats.headers import new_decoder, read_header, software_decoder_name


class _KeySlices(NamedTuple):
    """The slices with which a codec's streams start afresh."""

    nal_types: range
    header_bytes: int
    """Enough to hold the slice's header. HEVC's lists where each row of blocks begins."""


_KEY_SLICES = {"h264": _KeySlices(range(5, 6), 64), "hevc": _KeySlices(range(16, 22), 192)}


class FirstFrame:
    """A search for a stream's first frame, which is given packets until it has a `frame`.

    The frame's size, format, tags and side data are right, but its pixels may be anything. A decoder settles all of
    those when it meets the first slice, so a keyframe is cut off just after that slice's header.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = stream.cctx.codec.canonical_name
        self._header = read_header(stream.cctx)
        self._new_decoder = partial(new_decoder, software_decoder_name(stream), self._header)
        self._is_at_start = True
        self._unconfirmed: tuple[av.Packet, av.VideoFrame] | None = None
        self.decoder = self._new_decoder()
        """The one that made `frame`."""
        self.frame: av.VideoFrame | None = None

    def add(self, packet: av.Packet | None) -> None:
        """None says that no more will come."""
        if self._unconfirmed:
            keyframe, frame = self._unconfirmed
            self._unconfirmed = None
            # Pictures that are shown before a keyframe are stored straight after it.
            if packet is None or (packet.pts is not None and frame.pts is not None and packet.pts > frame.pts):
                self.frame = frame
                return
            self.decoder = self._new_decoder()
            self._decode(keyframe)
        elif self._is_at_start and packet is not None:
            self._is_at_start = False
            if blank := self._read_headers(packet):
                if self.decoder.reorder_depth:
                    self._unconfirmed = packet, blank
                else:
                    self.frame = blank
                return
        if self.frame is None:
            self._decode(packet)

    def _decode(self, packet: av.Packet | None) -> None:
        with suppress(av.FFmpegError):
            self.frame = next(iter(self.decoder.decode(packet)), None)

    def _read_headers(self, packet: av.Packet) -> av.VideoFrame | None:
        """The keyframe without its picture, or None if only decoding can tell."""
        if (stump := _cut_after_slice_header(packet, self._codec, self._header.extradata)) is None:
            return None
        self.decoder.thread_count = 1
        self.decoder.options = {**self.decoder.options, "ec": "0", "skip_loop_filter": "all"}  # no concealment
        frames = []
        for each in stump, None:
            with suppress(av.FFmpegError):
                frames += self.decoder.decode(each)
        # The order of two fields may be known only from the second.
        if frames and not frames[0].interlaced_frame:
            return frames[0]
        self.decoder = self._new_decoder()
        return None


def _cut_after_slice_header(packet: av.Packet, codec: str, extradata: bytes | None) -> av.Packet | None:
    """None unless the packet is a keyframe that is shown and needs nothing before it."""
    if codec not in _KEY_SLICES or packet.is_discard or packet.is_corrupt or packet.has_sidedata("new_extradata"):
        return None
    data = memoryview(packet)
    prefix_bytes = length_size(codec, extradata)
    units = list(leading_units(data, codec, prefix_bytes))
    if not units:
        return None
    start, nal_type, rest = units[-1]
    if nal_type not in _KEY_SLICES[codec].nal_types:
        return None
    kept = rest[: _KEY_SLICES[codec].header_bytes]
    prefix = b""
    if prefix_bytes:
        kept = kept[: int.from_bytes(data[start - prefix_bytes : start])]
        prefix = len(kept).to_bytes(prefix_bytes)
    stump = av.Packet(b"".join([data[: start - prefix_bytes], prefix, kept]))
    stump.pts = packet.pts
    return stump
