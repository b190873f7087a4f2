"""Tells a pipe that is waiting for its source from one that is fed faster than it is read."""

import time
from collections.abc import Iterator

import av

from cudascale.video.demux.source import Source
from cudascale.video.formats.packets import weight
from cudascale.video.runtime.tasks import Channel, TaskGroup

_BACKLOG_BYTES = 4 << 20
# Seconds. A fast pipe stalls now and then too, and should still be worked on in large pieces, as a file is.
_MOST_PATIENCE = 0.25
# Each frame that arrives earns patience for this share of its duration, so a live source soon uses it all up.
_PATIENCE_PER_FRAME = 0.25


def arrivals(source: Source, tasks: TaskGroup) -> Iterator[av.Packet | None]:
    """The packets of a pipe, with None wherever it pauses. Nothing should then be held back for the next packet."""
    backlog = Channel[av.Packet](tasks, _BACKLOG_BYTES)

    def fill() -> None:
        for packet in source.packets():
            backlog.put(packet, weight(packet))
        backlog.close()

    tasks.start(fill)
    video = source.videos[0]
    earned = _PATIENCE_PER_FRAME / float(video.rate)
    patience = _MOST_PATIENCE
    while True:
        started = time.monotonic()
        has_paused = not backlog.wait(patience)
        patience = max(patience - (time.monotonic() - started), 0)
        if has_paused:
            yield None
        packets = backlog.take_all()
        if not packets:
            return
        frames = sum(packet.stream_index == video.index for packet in packets)
        patience = min(patience + frames * earned, _MOST_PATIENCE)
        yield from packets
