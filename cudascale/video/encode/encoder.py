"""The encoder of one segment."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction

import av
from av.filter import Graph
from av.video.frame import PictureType

from cudascale.video.encode.setup import open_encoder
from cudascale.video.formats.bitstream import with_captions
from cudascale.video.model.diagnostics import Notes
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.plan.encoder_settings import EncoderSettings
from cudascale.video.report import FileError

# No encoder reorders more frames than this.
_LONGEST_REORDERING = 32


class SegmentEncoder:
    """The encoder of one segment. It gives each packet its picture's duration and captions, which encoders drop."""

    def __init__(self, settings: EncoderSettings, threads: int, header: bytes | None, notes: Notes) -> None:
        self._settings = settings
        self._notes = notes
        self._context = open_encoder(settings, threads)
        if self._context.extradata != header:
            raise FileError(f"{settings.encoder.name} wrote different headers for one stream; try --jobs 1")
        self._field_marker = _field_marker(settings) if settings.codes_fields else None
        self._inside: dict[int | None, tuple[int, bytes]] = {}
        self._recent_durations = deque[int](maxlen=_LONGEST_REORDERING)
        self._last_pts: int | None = None
        self._lone_pts: int | None = None

    def encode(self, timed: TimedFrame[av.VideoFrame], time_base: Fraction) -> list[av.Packet]:
        """The frame is timed in `time_base`."""
        frame = timed.pixels
        if self._field_marker:
            self._field_marker.vpush(frame)
            frame = self._field_marker.vpull()
            frame.time_base = self._settings.time_base
        pts, end = timed.pts, timed.pts + timed.duration
        if time_base is not self._settings.time_base:
            scale = time_base / self._settings.time_base
            pts, end = round(pts * scale), round(end * scale)
        if self._last_pts is not None:
            pts = max(pts, self._last_pts + 1)  # Rounding can bring two frames to one tick.
        frame.pts = self._last_pts = pts
        frame.duration = max(end - pts, 1)
        self._inside[pts] = frame.duration, timed.captions
        self._recent_durations.append(frame.duration)
        # MP4 takes a track's length from decoding times, which miss an uneven ending unless the last frame is a key.
        if timed.is_last and self._ends_unevenly():
            frame.pict_type = PictureType.I
            self._lone_pts = pts
        return list(map(self._complete, self._context.encode(frame)))

    def _ends_unevenly(self) -> bool:
        usual = 1 / float(self._settings.rate * self._settings.time_base)
        return any(abs(duration - usual) > usual / 2 for duration in self._recent_durations)

    def finish(self) -> Iterator[av.Packet]:
        # Two frames cannot have been reordered, and given so few, x265 leaves their decoding times unset.
        is_tiny = self._context.frame_num <= 2
        for packet in self._context.encode_lazy(None):
            if is_tiny or (packet.pts == self._lone_pts and packet.is_keyframe):
                packet.dts = packet.pts
            yield self._complete(packet)

    def _complete(self, packet: av.Packet) -> av.Packet:
        packet.duration, captions = self._inside.pop(packet.pts, (packet.duration, b""))
        encoder = self._settings.encoder
        if captions and encoder.keeps_captions:
            return with_captions(packet, encoder.codec, captions)
        if captions:
            self._notes.add(f"left out closed captions, which {encoder.name} cannot carry")
        return packet


def _field_marker(settings: EncoderSettings) -> Graph:
    """Encoders take the field order from each frame, where only a filter can set it. It copies no pixels."""
    graph = Graph()
    color = settings.color
    picture = f"video_size={settings.width}x{settings.height}:pix_fmt={settings.format.av_name}:time_base=1/1"
    graph.link_nodes(
        graph.add("buffer", f"{picture}:colorspace={color.matrix}:range={color.range}"),
        graph.add("setfield", settings.field_order),
        graph.add("buffersink"),
    ).configure()
    return graph
