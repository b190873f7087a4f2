"""The encoding sink: takes one segment's scaled frames for one output, and gives packets."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import av

from cudascale.video.encode.encoder import SegmentEncoder
from cudascale.video.encode.setup import FEWEST_THREADS
from cudascale.video.model.diagnostics import Notes
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.plan.video_plan import VideoPlan
from cudascale.video.runtime.tasks import TaskGroup
from cudascale.video.transform.pacing import Pacer

type Scaled = TimedFrame[av.VideoFrame]

# Repeats of a frame that is held for long are passed on in parts, so that they do not pile up in memory.
_MOST_FRAMES_AT_ONCE = 8


class Encoded(NamedTuple):
    """Some packets of one video stream, for the output with this number."""

    output: int
    stream: int
    packets: list[av.Packet]

    @property
    def size(self) -> int:
        return sum(packet.size for packet in self.packets)


class EncoderSink:
    """Encodes one segment for one output, on that output's clock."""

    def __init__(
        self,
        output: int,
        plan: VideoPlan,
        extradata: bytes | None,
        notes: Notes,
        threads: int,
        tasks: TaskGroup,
        is_first: bool = True,
    ) -> None:
        """`extradata` is the stream's header in the output, which this segment's encoder must repeat.

        `is_first` says whether the segment begins the stream.
        """
        self._output = output
        self._plan = plan
        self._notes = notes
        self._tasks = tasks
        self._time_base = plan.source.time_base
        threads = max(threads, FEWEST_THREADS)
        self._encoder = SegmentEncoder(plan.settings, threads, extradata, notes)
        self._pacer = None
        if plan.grid:
            self._pacer = Pacer(plan.grid, self._time_base, is_first, notes)

    def write(self, frames: list[Scaled]) -> Iterator[Encoded]:
        time_base = self._plan.settings.time_base if self._pacer else self._time_base
        packets: list[av.Packet] = []
        for count, frame in enumerate(self._on_output_clock(frames)):
            self._tasks.check()
            if count and count % _MOST_FRAMES_AT_ONCE == 0:
                yield self._encoded(packets)
                packets = []
            packets += self._encoder.encode(frame, time_base)
        yield self._encoded(packets)

    def close(self) -> Encoded:
        packets = []
        for packet in self._encoder.finish():
            self._tasks.check()
            packets.append(packet)
        return self._encoded(packets)

    def _on_output_clock(self, frames: list[Scaled]) -> Iterator[Scaled]:
        container = self._plan.container
        for frame in frames:
            if self._pacer:
                yield from self._pacer.place(frame)
                continue
            if container.tick and not frame.is_last and frame.duration * self._time_base < container.tick:
                self._notes.add(f"moved frames apart that are closer than {container.label}'s clock can tell")
            yield frame

    def _encoded(self, packets: list[av.Packet]) -> Encoded:
        return Encoded(self._output, self._plan.source.index, packets)


def encode(batches: Iterable[list[list[Scaled]]], sinks: Sequence[EncoderSink]) -> Iterator[Encoded]:
    """Each batch has the frames for each sink."""
    for batch in batches:
        for sink, frames in zip(sinks, batch):
            yield from sink.write(frames)
        batch.clear()  # This ends the leases on the scaled frames.
    for sink in sinks:
        yield sink.close()
