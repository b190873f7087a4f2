"""A stretch of a video stream that is worked on by itself, and the queues between its threads.

A segment gets its packets in runs. The scheduler must learn when all that a run gives has come out at the far end, so
a marker follows each run through the queues. The stages never see it: a stage that asks for more input has passed on
all that it can, and at that moment the queue in front of it forwards the marker to the queue behind it.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any

import av

from cudascale.video.model.info import VideoInfo
from cudascale.video.runtime.tasks import Channel, TaskGroup


class _Marker(Enum):
    """A message that crosses a link between the batches of items, to say that a run has ended."""

    END_OF_RUN = 0


class _Link[T]:
    """The queue in front of one stage. Items cross it in batches, since waking a thread can cost more than the work."""

    def __init__(self, tasks: TaskGroup, batch_size: int, limit: int = 0) -> None:
        self.following: _Link[Any] | None = None
        self.is_drained = False
        self._channel = Channel[list[T] | _Marker](tasks, limit)
        self._batch_size = batch_size
        self._batch: list[T] = []

    def send_batch(self, batch: list[T], size: int = 1) -> None:
        self._channel.put(batch, size)

    def send_all(self, items: Iterable[T]) -> None:
        for item in items:
            self._batch.append(item)
            if len(self._batch) == self._batch_size:
                self._flush()
        self.close()

    def end_run(self) -> None:
        self._flush()
        self._channel.put(_Marker.END_OF_RUN, 0)

    def close(self) -> None:
        self._flush()
        self._channel.close()

    def receive(self) -> Iterator[list[T]]:
        """The last link has no stage behind it, and stops at the end of a run."""
        for message in self._channel:
            if message is not _Marker.END_OF_RUN:
                yield message
            elif self.following:
                self.following.end_run()
            else:
                return
        self.is_drained = True

    def _flush(self) -> None:
        if self._batch:
            self.send_batch(self._batch)
            self._batch = []


class Segment:
    """The frames from the keyframe at `start` up to the one at `stop`. None is the stream's own beginning or end."""

    def __init__(self, video: VideoInfo, tasks: TaskGroup, start: int | None, result_bytes: int) -> None:
        self.video = video
        self.tasks = tasks
        self.start = start
        self.stop: int | None = None
        self.first_key = start
        """The time that the first frame must have, where the first packet is a keyframe."""
        self.lead_in: list[av.Packet] = []
        """The GOP before `start`, or the beginning of a vast one, in case the keyframe is damaged."""
        self.is_alone = True
        """Whether no other segment can be expected to run beside it."""
        self.is_last = False
        """Whether it is known that none follows."""
        self.held_until = 0
        """For the last segment, the time until which the file keeps the last frame on screen."""
        self.ends_the_work = False
        """A stage sets this once nothing later in the file is wanted."""
        self._packets = _Link[av.Packet | None](tasks, 1)
        self._results = _Link[Any](tasks, 1, result_bytes)
        self._newest_link: _Link[Any] = self._packets
        self._packets.following = self._results

    # For the stages.

    def packets(self) -> Iterator[av.Packet | None]:
        """None says that the input has paused, so that no frame should wait for the next packet."""
        for run in self._packets.receive():
            run.reverse()
            while run:  # Each packet is let go as soon as it has been used.
                self.tasks.check()
                yield run.pop()

    def hand_off[T](self, items: Iterable[T], batch_size: int = 1) -> Iterator[list[T]]:
        """Makes `items`, which come from the stages so far, on a thread of their own. One batch can wait in between."""
        link = _Link[T](self.tasks, batch_size)
        link.following = self._results
        self._newest_link.following = link
        self._newest_link = link
        self.tasks.start(lambda: link.send_all(items))
        return link.receive()

    # For the scheduler.

    def add_run(self, packets: list[av.Packet | None], is_last: bool) -> None:
        self._packets.send_batch(packets)
        if is_last:
            self._packets.close()
        else:
            self._packets.end_run()

    def collect[T](self, results: Iterable[T], size: Callable[[T], int]) -> None:
        for result in results:
            self._results.send_batch([result], size(result))
        self._results.close()

    @property
    def is_drained(self) -> bool:
        """Whether all its results have been taken."""
        return self._results.is_drained

    def results_of_run(self) -> Iterator[Any]:
        for (result,) in self._results.receive():
            yield result
