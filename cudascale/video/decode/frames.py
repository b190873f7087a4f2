"""Decodes one segment into timed frames, and records which of its frames are broken or missing."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction

import av

from cudascale.video.decode.decoder import MOST_PACKETS_ON_TRIAL, Decoder, DecoderPool
from cudascale.video.decode.display_order import DisplayOrder
from cudascale.video.decode.scheduler import OVERLAP
from cudascale.video.decode.segment import Segment
from cudascale.video.formats.packets import exact, has_guessed_time, usual_duration
from cudascale.video.model.diagnostics import Diagnostics
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.timed_frame import TimedFrame

type Decoded = TimedFrame[av.VideoFrame]

_NOT_CARRIED = {
    "DOVI_METADATA": "Dolby Vision data",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "DYNAMIC_HDR_VIVID": "HDR Vivid data",
}
# In progressive video of these codecs, a packet that gives no frame is damage. Others have packets that show nothing.
_ONE_FRAME_A_PACKET = ("h264", "hevc", "av1", "mpeg2video", "prores", "ffv1")


def decode(
    segment: Segment,
    decoders: DecoderPool,
    jobs: int,
    diagnostics: Diagnostics,
    needs_neighbours: Callable[[av.VideoFrame], bool] | None = None,
    needs_durations: bool = True,
) -> Iterator[Decoded]:
    """The segment's frames in display order. `jobs` is how many segments are decoded side by side.

    A frame that `needs_neighbours` comes between the frames before and after it, even if they are another segment's.
    Unless the caller `needs_durations`, a frame does not wait for the next one, which says how long it lasts.
    """
    with decoders.lend(jobs, segment.is_last) as decoder:
        decoding = _SegmentDecoder(segment, decoder, diagnostics, decoders.is_for_pipe)
        for frame in _own_frames(decoding.frames(), segment, needs_neighbours or (lambda _: False), needs_durations):
            if frame.pixels.is_corrupt and not frame.is_neighbour:
                decoding.note_broken(frame.pts)
            yield frame
    decoding.note_missing()


def shown_aspect(video: VideoInfo, decoder: Decoder) -> Fraction:
    """The container's pixel shape holds until the bitstream changes its own."""
    coded = exact(decoder.context.sample_aspect_ratio)
    return coded if coded and coded != video.coded_aspect else video.sample_aspect


def _own_frames(
    frames: Iterator[Decoded],
    segment: Segment,
    needs_neighbours: Callable[[av.VideoFrame], bool],
    needs_durations: bool,
) -> Iterator[Decoded]:
    """Ends the segment, and gives each frame the duration up to the next.

    A keyframe at a cut has no frame before it in its own segment, so if it needs one, the earlier segment takes it.
    """
    current = next(frames, None)
    if current is None:
        return
    current.is_neighbour = segment.start is not None and needs_neighbours(current.pixels)
    while True:
        wants_following = needs_neighbours(current.pixels)
        waits = needs_durations or wants_following
        if not waits:
            yield current
        following = next(frames, None)
        if following is None:
            break
        current.duration = following.pts - current.pts
        is_past_the_stop = segment.stop is not None and following.pts >= segment.stop
        is_taken_over = segment.stop is not None and current.pts < segment.stop and needs_neighbours(following.pixels)
        if waits:
            yield current
        if is_past_the_stop and not is_taken_over:
            following.is_neighbour = True
            if wants_following:
                yield following
            return
        current = following
    current.duration = max(current.duration, segment.held_until - current.pts)
    current.is_last = True
    if waits:
        yield current


class _SegmentDecoder:
    """Feeds one segment's packets to a decoder, and keeps account of what comes out."""

    def __init__(self, segment: Segment, decoder: Decoder, diagnostics: Diagnostics, is_pipe: bool) -> None:
        self._segment = segment
        self._video = segment.video
        self._decoder = decoder
        self._diagnostics = diagnostics
        self._order = DisplayOrder[Decoded](usual_duration(self._video) if is_pipe else None)
        self._awaited: set[int] = set()
        self._since_the_cut: list[av.Packet | None] = []
        self._first_pts: int | None = None
        self._has_own_times = self._video.has_display_times
        self._packets_are_frames = self._video.codec in _ONE_FRAME_A_PACKET
        self._usual_duration = usual_duration(self._video)

    def frames(self) -> Iterator[Decoded]:
        """Every frame from the segment's keyframe on, at times that rise."""
        for frame, pts in self._in_display_order():
            if pts != frame.pts and self._has_own_times:
                self._diagnostics.notes.add("put frame times that were out of order into the order of the pictures")
            if self._is_from_start(pts):
                if self._first_pts is None:
                    self._note_first(pts)
                frame.pts = pts
                yield frame

    def note_broken(self, pts: int) -> None:
        self._diagnostics.broken_frames[self._video.index, pts] = float(pts * self._video.time_base)

    def note_missing(self) -> None:
        """Decoders drop some damaged frames without an error."""
        start, stop = self._segment.start, self._segment.stop
        first = self._first_pts if start is None else start
        if first is None:
            return
        if start is None and any(pts < first for pts in self._awaited):
            self._diagnostics.notes.add("left out frames before the first keyframe, which cannot be decoded")
        if self._packets_are_frames:
            for pts in self._awaited:
                if first < pts and (stop is None or pts < stop):
                    self.note_broken(pts)

    def _is_from_start(self, pts: int) -> bool:
        return self._segment.start is None or pts >= self._segment.start

    def _in_display_order(self) -> Iterator[tuple[Decoded, int]]:
        video, decoder = self._video, self._decoder
        pts: int | None = None
        duration = self._usual_duration
        errors = 0
        aspect = video.sample_aspect
        for decoded in self._decoded():
            if pts is None:
                # Pictures that lead up to the first keyframe refer to what came before it, and fail with no harm done.
                errors = decoder.errors
            if pts is None or decoded.key_frame:
                aspect = shown_aspect(video, decoder)
            # A second frame from one packet has no time of its own.
            pts = decoded.pts if decoded.pts is not None else (pts or 0) + 1
            duration = decoded.duration if decoded.duration > 0 else self._usual_duration
            self._awaited.discard(pts)
            self._packets_are_frames &= not decoded.interlaced_frame
            if decoder.errors > errors:
                errors = decoder.errors
                self._order.note_damage()
                self.note_broken(pts)
            yield from self._order.add(TimedFrame(decoded, pts, duration, aspect, self._captions(decoded)), pts)
        yield from self._order.finish()
        if decoder.errors > errors:
            self.note_broken((self._segment.start or 0) if pts is None else pts + duration)

    def _note_first(self, pts: int) -> None:
        self._first_pts = pts
        self._diagnostics.decoders.add(self._decoder.name)
        if self._segment.first_key is not None and pts > self._segment.first_key:
            self.note_broken(self._segment.first_key)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        for packet in self._segment.packets():
            if packet is None:
                # Until the keyframe at a cut has proved whole, frames must come by way of `_decode`.
                yield from () if self._segment.lead_in else self._decoder.catch_up()
                continue
            if packet.pts is not None and not packet.is_discard:
                self._awaited.add(packet.pts)
                self._has_own_times &= not has_guessed_time(packet)
                if self._is_from_start(packet.pts):
                    self._order.expect(packet.pts)
            yield from self._decode(packet)
        yield from self._decode(None)

    def _decode(self, packet: av.Packet | None) -> Iterable[av.VideoFrame]:
        """None flushes the decoder. After a cut, packets are kept until the keyframe has come out whole."""
        segment = self._segment
        frames = self._decoder.decode(packet)
        if segment.start is None or not segment.lead_in:
            return frames
        self._since_the_cut.append(packet)
        ours = [frame for frame in frames if (frame.pts or 0) >= segment.start]
        if not ours and packet is not None and len(self._since_the_cut) < MOST_PACKETS_ON_TRIAL + OVERLAP:
            return []
        packets = [*segment.lead_in, *self._since_the_cut]
        segment.lead_in = []
        self._since_the_cut = []
        is_whole = ours and ours[0].pts == segment.start and not ours[0].is_corrupt
        return ours if is_whole else self._start_earlier(packets)

    def _start_earlier(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """A decoder makes up for a damaged keyframe with the pictures before it. Without them it drops the GOP."""
        self._decoder.rewind()
        self._order = DisplayOrder()
        for packet in packets:
            self._segment.tasks.check()
            if packet is not None and packet.pts is not None and not packet.is_discard:
                self._order.expect(packet.pts)
            yield from self._decoder.decode(packet)

    def _captions(self, frame: av.VideoFrame) -> bytes:
        captions = b""
        for kind, data in frame.side_data.items():
            if kind.name == "A53_CC":
                captions = bytes(data)
            elif kind.name in _NOT_CARRIED:
                self._diagnostics.notes.add(f"left out {_NOT_CARRIED[kind.name]}")
        return captions
