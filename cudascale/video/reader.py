"""`read`: a video as batches of tensors, from the decoder to the tensor without leaving the GPU."""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, islice
from typing import Any

import numpy as np

from cudascale.core.errors import InvalidValueError
from cudascale.core.formats import SAMPLE_BYTES
from cudascale.memory import devices
from cudascale.plan.options import TensorSpec, parse_tensor_options
from cudascale.plan.values import as_int
from cudascale.video.decode.decoder import DecoderPool
from cudascale.video.decode.frames import Decoded, decode
from cudascale.video.decode.scheduler import StreamWork, in_order
from cudascale.video.decode.segment import Segment
from cudascale.video.demux.source import Source
from cudascale.video.files import PathLike, file_name
from cudascale.video.model.diagnostics import Diagnostics
from cudascale.video.model.spec import DecodeSpec
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.options import parse_decode
from cudascale.video.report import DamagedFileError, FileError
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import Cancelled
from cudascale.video.transform.framing import tensor_framer
from cudascale.video.transform.scaling import Tensors, batch_size, scale, to_device
from cudascale.video.transform.selection import Selection

# Enough for a usual group of 250 pictures as 224x224 float32, so that a decoder finishes one without waiting.
_SEGMENT_BYTES = 160 << 20
# Fewer frames than this are decoded sooner than a new decoder starts.
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 32, 240


@dataclass(frozen=True, eq=False)
class Batch:
    data: Any
    """A CuPy array on the GPU, a NumPy array on the CPU. It is never reused."""
    times: np.ndarray
    """When each frame is shown, in seconds from the start of the file."""

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        return f"Batch({self.data.shape} {self.data.dtype}, {self.times[0]:.3f} s to {self.times[-1]:.3f} s)"


def read(
    source: PathLike,
    *,
    batch: int = 32,
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
    indices: Iterable[int] | None = None,
    device: str = "auto",
    jobs: int | None = None,
    **options: Any,
) -> Generator[Batch, None, None]:
    """Yields a video's frames, upright, in batches of tensors. `options` are those of `to_tensor`.

    On a damaged file, raises DamagedFileError after yielding what could be read. docs/reading.md has the rest.
    """
    if as_int("batch", batch) < 1:
        raise InvalidValueError(f"batch is {batch!r}; expected 1 or more")
    for name in options.keys() & {"layout", "sample_aspect"}:
        raise InvalidValueError(f"read takes no {name}, because the file decides it")
    spec = parse_tensor_options(**options)
    checked = parse_decode({"device": device, "jobs": jobs})
    return _batches(file_name("source", source), int(batch), Selection(start, end, fps, indices), checked, spec)


def _batches(
    name: str, batch: int, selection: Selection, checked: DecodeSpec, spec: TensorSpec
) -> Generator[Batch, None, None]:
    with Runtime(checked.device) as runtime:
        try:
            with runtime.machine.working():
                source = runtime.resources.enter_context(closing(Source(name, runtime.tasks)))
                reader = _Reader(source, selection, spec, checked.jobs, runtime)
            tensors = reader.tensors()
            groups = batched(tensors if selection.indices is None else _as_asked(tensors, selection.indices), batch)
            while True:
                # A reader that is waiting for its caller takes no share of the machine from other calls.
                with runtime.machine.working():
                    group = next(groups, None)
                if group is None:
                    break
                yield Batch(_stack([each.pixels for each in group]), reader.seconds([each.pts for each in group]))
        except FileError as error:
            raise FileError(f"{name}: {error}") from None
        except Cancelled:
            raise runtime.tasks.error or Cancelled from None
    if reader.damage:
        raise DamagedFileError(f"{name} is damaged: {'; '.join(reader.damage)}")
    if missing := set(selection.indices or ()) - reader.delivered:
        raise InvalidValueError(f"{name} has no frame {min(missing)}")


class _Reader:
    """The selected frames of an input's first video stream, as tensors."""

    def __init__(
        self, source: Source, selection: Selection, spec: TensorSpec, jobs: int | None, runtime: Runtime
    ) -> None:
        self._source = source
        self._selection = selection
        self._runtime = runtime
        self._video = video = source.videos[0]
        self._decoders = runtime.resources.enter_context(closing(DecoderPool(video, runtime)))
        self._diagnostics = Diagnostics()
        self._stops: list[float] = []
        """The times at which segments found that nothing more is wanted."""
        self.damage: list[str] = []
        self.delivered: set[int] = set()
        self._framer = tensor_framer(video, spec)
        self._tensor_bytes = 3 * self._framer.width * self._framer.height * SAMPLE_BYTES[spec.dtype]

        if selection.start:
            source.seek(video, selection.start)
        elif selection.fps and video.start is not None:
            selection.start = float(video.start - source.origin)
        frames = (min(source.seconds or 1e6, selection.end) - selection.start) * video.rate
        self._jobs = jobs or runtime.count_jobs(
            frames / _SHORTEST_SEGMENT, video.frame_bytes, video.suits_nvdec, tensor_bytes=_SEGMENT_BYTES
        )
        # Whole rounds of segments, so that no decoder is left to finish alone.
        longest = min(_SEGMENT_BYTES / self._tensor_bytes, _LONGEST_SEGMENT)
        rounds = max(math.ceil(frames / self._jobs / longest), 1)
        self._segment_length = max(frames / self._jobs / rounds, _SHORTEST_SEGMENT)

    def tensors(self) -> Iterator[TimedFrame[Any]]:
        video, selection = self._video, self._selection
        # Fields may come in packets of their own, and then only a decoder can count frames.
        should_cut = None if video.is_interlaced and selection.indices is not None else self._should_cut
        work = StreamWork(video, self._jobs, should_cut, self._process, lambda _: self._tensor_bytes, _SEGMENT_BYTES)
        for tensor in in_order(self._source, [work], self._runtime, with_other_streams=False):
            assert isinstance(tensor, TimedFrame)
            if selection.indices:
                self.delivered.add(tensor.index)
            yield from [tensor] * self._repeats(tensor)
        if self._stops:  # The decoders have read ahead, and what they found there is no concern.
            self.damage = self._diagnostics.damage(before=min(self._stops))
        else:
            self.damage = self._source.damage + self._diagnostics.damage()

    def seconds(self, times: list[int]) -> np.ndarray:
        return np.array(times) * float(self._video.time_base)

    def _process(self, segment: Segment) -> Iterator[TimedFrame[Any]]:
        count = self._count_needed(segment)
        if count == 0:
            return
        jobs = 1 if segment.is_alone else self._jobs
        decoded = islice(decode(segment, self._decoders, jobs, self._diagnostics), count)
        batches = segment.hand_off(self._select(decoded, segment), batch_size(self._video.frame_bytes))
        on_device = to_device(batches, self._video, self._runtime)
        for (tensors,) in scale(on_device, [Tensors(self._framer)], self._runtime):
            yield from tensors

    def _select(self, frames: Iterable[Decoded], segment: Segment) -> Iterator[Decoded]:
        tick = float(self._video.time_base)
        for frame in frames:
            if self._selection.is_over(frame.index, frame.pts * tick):
                self._stop(segment, frame.pts * tick)
                return
            if self._repeats(frame):
                yield frame

    def _repeats(self, frame: TimedFrame[Any]) -> int:
        tick = float(self._video.time_base)
        return self._selection.count(frame.index, frame.pts * tick, (frame.pts + frame.duration) * tick)

    def _stop(self, segment: Segment, seconds: float) -> None:
        self._stops.append(seconds)
        segment.ends_the_work = True

    def _count_needed(self, segment: Segment) -> int | None:
        """How many of a segment's frames must be decoded to reach the last one that is wanted. None for all."""
        if not segment.times:
            return None
        seconds = self.seconds(segment.times).tolist()
        if segment.stop is None:
            until = max(self._source.seconds or seconds[-1] + 3600, seconds[-1] + float(1 / self._video.rate))
        else:
            until = float(segment.stop * self._video.time_base)
        needed = self._selection.needed(segment.first_index, seconds, until)
        for index, time in enumerate(seconds[needed:], segment.first_index + needed):
            if self._selection.is_over(index, time):
                self._stop(segment, time)
                break
        return needed if needed < len(seconds) else None

    def _should_cut(self, first_index: int, times: list[int]) -> bool:
        """Also cuts where that lets a stretch with nothing wanted in it be passed over."""
        if self._jobs > 1 and len(times) >= self._segment_length:
            return True
        seconds = self.seconds(sorted(times)).tolist()
        needed = self._selection.needed(first_index, seconds, seconds[-1] + 1 / self._video.rate)
        return not needed or len(times) - needed >= _SHORTEST_SEGMENT or len(times) >= 4 * _LONGEST_SEGMENT


def _as_asked[T](frames: Iterator[TimedFrame[T]], indices: list[int]) -> Iterator[TimedFrame[T]]:
    """Puts frames in the order of `indices`, holding each no longer than it must. Missing ones are passed over."""
    held: dict[int, TimedFrame[T]] = {}
    uses = Counter(indices)
    reached = -1.0
    for index in indices:
        while reached < index:
            frame = next(frames, None)
            reached = math.inf if frame is None else frame.index
            if frame is not None:
                held[frame.index] = frame
        uses[index] -= 1
        if index in held:
            yield held[index] if uses[index] else held.pop(index)
    for _ in frames:  # Running to the end is what reports damage.
        pass


def _stack(tensors: list[Any]) -> Any:
    """The batch belongs to the caller's stream, and is complete before it is handed out."""
    if isinstance(tensors[0], np.ndarray):
        return np.stack(tensors)
    cupy = devices.load_cupy()
    with tensors[0].device:
        stacked = cupy.stack(tensors)
        cupy.cuda.get_current_stream().synchronize()
    return stacked
