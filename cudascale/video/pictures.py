"""One segment's packets as pictures: progressive, each with a sound time, and none that belongs to a neighbour."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import av

from cudascale.video.clock import exact
from cudascale.video.decoder import MOST_PACKETS_ON_TRIAL, Decoder, Decoders
from cudascale.video.deinterlace import Deinterlacer
from cudascale.video.display_order import DisplayOrder
from cudascale.video.probe import Video
from cudascale.video.segments import OVERLAP, Segment

_NOT_CARRIED = {
    "DOVI_METADATA": "Dolby Vision data",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "DYNAMIC_HDR_VIVID": "HDR Vivid data",
}
# Others may send a hidden frame, or a mere repeat, as a packet of its own. So may these for a field.
_ONE_FRAME_A_PACKET = ("h264", "hevc", "av1", "mpeg2video", "prores", "ffv1")


class Picture(NamedTuple):
    frame: av.VideoFrame
    pts: int
    """In `Video.time_base`, like `duration`, which runs to the next picture."""
    duration: int
    sample_aspect: Fraction
    captions: bytes
    is_last: bool = False


@dataclass
class Findings:
    """What the segments of one input came across. Their threads only add to it."""

    decoders: set[str] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    faults: dict[tuple[int, int], float] = field(default_factory=dict)
    """The time of each damaged frame, by stream and timestamp."""

    def damage(self, before: float = math.inf) -> list[str]:
        if not (times := sorted(time for time in list(self.faults.values()) if time < before)):
            return []
        if len(times) == 1:
            return [f"the picture is broken or missing near {times[0]:.2f} s"]
        return [f"the picture is broken or missing in {len(times)} places from {times[0]:.2f} s to {times[-1]:.2f} s"]


class Pictures:
    """Iterates over a segment's pictures, passing on a None wherever the segment's packets have one."""

    def __init__(
        self, segment: Segment, decoders: Decoders, threads: int, deinterlace: str, findings: Findings
    ) -> None:
        self._segment, self._decoders, self._threads, self._findings = segment, decoders, threads, findings
        self._video: Video = segment.video
        self._deinterlacer = Deinterlacer(deinterlace, threads)
        self._deinterlace = deinterlace
        self._awaited: set[int] = set()
        self._order = DisplayOrder[Picture]()
        self._tried: list[av.Packet | None] = []
        self._first_pts: int | None = None
        self._packets_are_frames = self._video.codec in _ONE_FRAME_A_PACKET
        self._usual_duration = max(round(1 / (self._video.rate * self._video.time_base)), 1)

    def __iter__(self) -> Iterator[Picture | None]:
        with self._decoders.lend(self._threads, self._segment.is_last) as decoder:
            yield from self._ours(self._timed(decoder))
        self._account_for_packets()

    def _ours(self, timed: Iterator[Picture | None]) -> Iterator[Picture | None]:
        """An interlaced frame needs the one before it, so such a keyframe at a cut goes to the earlier segment."""
        before: av.VideoFrame | None = None
        current: Picture | None = None
        is_ours = is_last = False
        for following in timed:
            if following is None:
                yield None
                continue
            is_interlaced = self._deinterlacer.wants(following.frame)
            if current and is_ours:
                yield from self._progressive(
                    before, current._replace(duration=following.pts - current.pts), following.frame
                )
            is_next = self._segment.stop is not None and following.pts >= self._segment.stop
            if is_last or (is_next and not is_interlaced):
                break
            is_ours, is_last = bool(current) or self._segment.start is None or not is_interlaced, is_next
            before, current = current.frame if current and is_interlaced else None, following
        else:
            if current and is_ours:
                duration = max(current.duration, self._video.held_until - current.pts)
                yield from self._progressive(before, current._replace(duration=duration, is_last=True), None)

    def _account_for_packets(self) -> None:
        """Decoders drop some damaged frames without an error."""
        start, stop = self._segment.start, self._segment.stop
        first = self._first_pts if start is None else start
        if first is None:
            return
        if start is None and any(pts < first for pts in self._awaited):
            self._findings.notes["left out frames before the first keyframe, which cannot be decoded"] = None
        for pts in self._awaited if self._packets_are_frames else ():
            if first < pts and (stop is None or pts < stop):
                self._fault(pts)

    def _progressive(
        self, before: av.VideoFrame | None, picture: Picture, after: av.VideoFrame | None
    ) -> Iterator[Picture]:
        frame, notes = picture.frame, self._findings.notes
        if frame.is_corrupt:
            self._fault(picture.pts)
        if not self._deinterlacer.wants(frame):
            if frame.interlaced_frame:
                notes["interlaced frames were scaled as they are, which blends their fields"] = None
            yield picture
            return
        notes[f"deinterlaced to one frame for each {self._deinterlace}"] = None
        first, *second = self._deinterlacer.split(before, frame, after)
        half = picture.duration // 2 if second else 0
        yield picture._replace(frame=first, duration=picture.duration - half, is_last=picture.is_last and not half)
        if half:
            yield picture._replace(
                frame=second[0], pts=picture.pts + picture.duration - half, duration=half, captions=b""
            )

    def _timed(self, decoder: Decoder) -> Iterator[Picture | None]:
        """Every frame from the segment's keyframe on, at times that rise."""
        start = self._segment.start
        for item in self._in_display_order(decoder):
            if item is None:
                yield None
                continue
            picture, pts = item
            if self._order.has_reordered and self._video.has_display_times:
                self._findings.notes["put frame times that were out of order into the order of the pictures"] = None
            if start is None or pts >= start:
                yield picture._replace(pts=pts)

    def _in_display_order(self, decoder: Decoder) -> Iterator[tuple[Picture, int] | None]:
        video, start = self._video, self._segment.start
        last: Picture | None = None
        errors, aspect = 0, video.sample_aspect
        for frame in self._decoded(decoder):
            if frame is None:
                yield None
                continue
            pts = frame.pts if frame.pts is not None else last.pts + 1 if last else 0
            self._awaited.discard(pts)
            self._packets_are_frames &= not frame.interlaced_frame
            if self._first_pts is None and (start is None or pts >= start):
                self._findings.decoders.add(decoder.name)
                self._first_pts = pts
                # Pictures that lead up to the first keyframe refer to what came before it, and fail with no harm done.
                errors = decoder.errors if last is None else errors
                expected = self._segment.first_key
                if expected is not None and pts > expected:
                    self._fault(expected)
            if last is None or frame.key_frame:
                coded = exact(decoder.context.sample_aspect_ratio)
                aspect = coded if coded and coded != video.coded_aspect else video.sample_aspect
            duration = frame.duration if frame.duration > 0 else self._usual_duration
            last = Picture(frame, pts, duration, aspect, self._captions(frame))
            if decoder.errors > errors:
                errors = decoder.errors
                self._order.note_damage()
                self._fault(pts)
            yield from self._order.add(last, pts)
        yield from self._order.finish()
        if decoder.errors > errors:
            self._fault(last.pts + last.duration if last else start or 0)

    def _decoded(self, decoder: Decoder) -> Iterator[av.VideoFrame | None]:
        for packet in self._segment.packets():
            if packet is None:
                yield None
                continue
            if packet.pts is not None and not packet.is_discard:
                self._awaited.add(packet.pts)
                if self._segment.start is None or packet.pts >= self._segment.start:
                    self._order.expect(packet.pts)
            yield from self._decode(decoder, packet)
        yield from self._decode(decoder, None)

    def _decode(self, decoder: Decoder, packet: av.Packet | None) -> Iterable[av.VideoFrame]:
        """After a cut, packets are kept until the keyframe has come out whole."""
        segment, frames = self._segment, decoder.decode(packet)
        if segment.start is None or not segment.lead_in:
            return frames
        self._tried.append(packet)
        ours = [frame for frame in frames if (frame.pts or 0) >= segment.start]
        if not ours and packet is not None and len(self._tried) < MOST_PACKETS_ON_TRIAL + OVERLAP:
            return []
        packets, segment.lead_in, self._tried = [*segment.lead_in, *self._tried], [], []
        is_whole = ours and ours[0].pts == segment.start and not ours[0].is_corrupt
        return ours if is_whole else self._start_earlier(decoder, packets)

    def _start_earlier(self, decoder: Decoder, packets: list[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """A decoder makes up for a damaged keyframe with the pictures before it. Without them it drops a group."""
        decoder.rewind()
        self._order = DisplayOrder()
        for packet in packets:
            self._segment.crew.check()
            if packet is not None and packet.pts is not None and not packet.is_discard:
                self._order.expect(packet.pts)
            yield from decoder.decode(packet)

    def _captions(self, frame: av.VideoFrame) -> bytes:
        captions = b""
        for kind, data in frame.side_data.items():
            if kind.name == "A53_CC":
                captions = bytes(data)
            elif kind.name in _NOT_CARRIED:
                self._findings.notes[f"left out {_NOT_CARRIED[kind.name]}"] = None
        return captions

    def _fault(self, pts: int) -> None:
        self._findings.faults[self._video.index, pts] = float(pts * self._video.time_base)
