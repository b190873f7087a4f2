"""Reads a stream from its start, with every check for damage. This is all that a pipe allows."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from heapq import heappop, heappush

import av

from cudascale.video.decode.decoder import DecoderPool
from cudascale.video.decode.frames import Decoded, decode
from cudascale.video.decode.scheduler import StreamWork, in_order
from cudascale.video.decode.segment import Segment
from cudascale.video.demux.index.numbering import ShownPackets
from cudascale.video.model.diagnostics import Diagnostics
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.reading.selection import Selection
from cudascale.video.reading.tensors import Tensor, TensorSink
from cudascale.video.reading.track import VideoTrack
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.transform.deinterlace import Deinterlacer
from cudascale.video.transform.scaling import batch_size

# Enough for a usual group of 250 pictures as 224x224 float32, so that a decoder finishes one without waiting.
READ_AHEAD_BYTES = 160 << 20
# Fewer frames than this are decoded sooner than a new decoder starts.
SHORTEST_SEGMENT = 32
_LONGEST_SEGMENT = 240


class PlainRead:
    """The selected frames of a track, in order, as tensors. `damage` is complete once they have all been taken."""

    def __init__(
        self, track: VideoTrack, selection: Selection, sink: TensorSink, jobs: int | None, runtime: Runtime
    ) -> None:
        self.diagnostics = Diagnostics()
        self.damage: list[str] = []
        self._track = track
        self._video = video = track.video
        self._selection = selection
        self._sink = sink
        self._runtime = runtime
        self._source = source = runtime.resources.enter_context(closing(track.files.source()))
        self._decoders = runtime.resources.enter_context(closing(DecoderPool(video, runtime, source)))
        self._shown = ShownPackets(video, track.origin)
        self._unnumbered: list[int] = []
        """A heap of the times of the frames that have been demuxed, but have not come out yet."""
        self._stops: list[float] = []
        """The times at which segments found that nothing more is wanted."""
        frames = min(source.seconds or 1e6, selection.end) * video.rate
        if not source.may_be_live:
            most = frames / SHORTEST_SEGMENT
            self._jobs = jobs or runtime.count_jobs(most, video.frame_bytes, video.suits_nvdec, 0, READ_AHEAD_BYTES)
        else:  # Segments are sized by the length.
            self._jobs = 1
        # Whole rounds of segments, so that no decoder is left to finish alone.
        longest = min(READ_AHEAD_BYTES / sink.tensor_bytes, _LONGEST_SEGMENT)
        rounds = max(math.ceil(frames / self._jobs / longest), 1)
        self._segment_length = max(frames / self._jobs / rounds, SHORTEST_SEGMENT)

    def __iter__(self) -> Iterator[Tensor]:
        should_cut = (lambda times: len(times) >= self._segment_length) if self._jobs > 1 else None
        size = self._sink.tensor_bytes
        work = StreamWork(self._video, self._jobs, should_cut, self._process, lambda _: size, READ_AHEAD_BYTES)
        results = in_order(self._source, [work], self._runtime, with_other_streams=False, watch=self._note_packet)
        for tensor in self._numbered(each for each in results if isinstance(each, TimedFrame)):
            yield from [tensor] * self._repeats(tensor)
        if self._stops:  # The decoders have read ahead, and what they found there is no concern.
            self.damage = self.diagnostics.damage(before=min(self._stops))
        else:
            self.damage = self._source.damage + self.diagnostics.damage()

    def _process(self, segment: Segment) -> Iterator[Tensor]:
        jobs = 1 if segment.is_alone else self._jobs
        track, diagnostics = self._track, self.diagnostics
        deinterlace = Deinterlacer(track.deinterlace, 1, diagnostics.notes, doubles_all=track.fields == 2)
        needs_durations = self._selection.fps is not None or track.fields == 2
        decoded = decode(segment, self._decoders, jobs, diagnostics, deinterlace.wants, needs_durations)
        selected = self._select(deinterlace(decoded), segment)
        return self._sink.convert(segment.hand_off(selected, batch_size(self._video.frame_bytes)))

    def _select(self, frames: Iterable[Decoded], segment: Segment) -> Iterator[Decoded]:
        for frame in frames:
            seconds = frame.pts * float(self._video.time_base)
            if self._selection.is_over(seconds):
                self._stops.append(seconds)
                segment.ends_the_work = True
                return
            if self._repeats(frame):
                yield frame

    def _repeats[Pixels](self, frame: TimedFrame[Pixels]) -> int:
        tick = float(self._video.time_base)
        return self._selection.repeats(frame.pts * tick, (frame.pts + frame.duration) * tick)

    def _note_packet(self, packet: av.Packet) -> None:
        if packet.stream_index == self._video.index and packet.pts is not None and self._shown.is_shown(packet):
            heappush(self._unnumbered, packet.pts)

    def _numbered(self, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        """A frame that was lost or not selected keeps its number, because its packet was counted."""
        count = 0
        frame_time = None
        for tensor in tensors:
            while self._unnumbered and self._unnumbered[0] <= tensor.pts:
                frame_time = heappop(self._unnumbered)
                count += 1
            if count:  # Some decoders make up pictures from before the first keyframe.
                is_second_field = self._track.fields == 2 and tensor.pts != frame_time
                tensor.index = (count - 1) * self._track.fields + (1 if is_second_field else 0)
                yield tensor
