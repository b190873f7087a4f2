"""The scaling transform: takes decoded frames to the device, and scales each for every destination."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import av

from cudascale.core.tags import UNTAGGED, Color
from cudascale.memory import devices
from cudascale.memory.frame import FrameView
from cudascale.memory.pyav import FrameImporter
from cudascale.video.model.diagnostics import Notes
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.transform.frame_pool import FramePool
from cudascale.video.transform.framing import Framer

# Frames pass between threads in batches, because for small ones waking a thread costs more than the work.
_BATCH_BYTES = 16 << 20
_LONGEST_BATCH = 8


def batch_size(frame_bytes: int) -> int:
    return min(max(_BATCH_BYTES // frame_bytes, 1), _LONGEST_BATCH)


class Destination[Pixels](Protocol):
    """A size and format to scale to, and the memory that the results go into."""

    def scale(self, frames: list[TimedFrame[FrameView]]) -> list[TimedFrame[Pixels]]: ...


class EncoderFrames:
    """A destination that gives PyAV frames on the host, each on a lease from a pool."""

    def __init__(self, framer: Framer, pool: FramePool) -> None:
        self._framer = framer
        self._pool = pool

    def scale(self, frames: list[TimedFrame[FrameView]]) -> list[TimedFrame[av.VideoFrame]]:
        lease = self._pool.lease()
        for frame, result in zip(frames, lease.buffer.frames):
            self._framer.scaler_for(frame)(frame.pixels, out=result)
        return [frame.with_pixels(pixels, lease) for frame, pixels in zip(frames, lease.buffer.download(len(frames)))]


def to_device(
    batches: Iterable[list[TimedFrame[av.VideoFrame]]],
    video: VideoInfo,
    runtime: Runtime,
    source_tags: Color = UNTAGGED,
) -> Iterator[list[TimedFrame[FrameView]]]:
    """NVDEC's frames are used where they are, and each keeps its decoded frame as its lease."""
    runtime.use_device()
    importer = FrameImporter(video.color, runtime.device, source_tags)
    for batch in batches:
        ready = None
        if batch[0].pixels.format.name == "cuda" or batch[-1].pixels.format.name == "cuda":
            # FFmpeg fills its frames on the null stream, and does not wait for that.
            cuda = devices.load_cupy().cuda
            ready = cuda.Event(disable_timing=True)
            ready.record(cuda.Stream.null)
        frames = [frame.with_pixels(importer(frame.pixels), frame.pixels, ready) for frame in batch]
        batch.clear()
        yield frames


def scale[Pixels](
    batches: Iterable[list[TimedFrame[FrameView]]], destinations: Sequence[Destination[Pixels]], runtime: Runtime
) -> Iterator[list[list[TimedFrame[Pixels]]]]:
    """For each batch, the complete results for each destination."""
    with runtime.own_stream() as stream:
        for batch in batches:
            if batch[0].ready:
                stream.wait_event(batch[0].ready)
            results = [destination.scale(batch) for destination in destinations]
            if stream:
                stream.synchronize()
            batch.clear()  # This ends the leases on the decoded frames, which the decoder is waiting to use again.
            yield results


def note_changes(
    batches: Iterable[list[TimedFrame[FrameView]]], video: VideoInfo, notes: Notes
) -> Iterator[list[TimedFrame[FrameView]]]:
    """Every frame is scaled into the size and format that were chosen for the first."""
    first = video.pixel_format
    for batch in batches:
        for width, height, now in {(each.pixels.width, each.pixels.height, each.pixels.pixel_format) for each in batch}:
            if (width, height) != (video.width, video.height):
                notes.add("the picture changes size, and is fitted into the first")
            if now.subsampling != first.subsampling or (now.depth > 8) != (first.depth > 8):
                notes.add("the picture changes pixel format, and is converted to the first")
        yield batch
