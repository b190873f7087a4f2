"""`read`: a video as batches of tensors, from the decoder to the tensor without leaving the GPU."""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, islice
from typing import Any, NamedTuple

import numpy as np

from cudascale import devices
from cudascale.errors import InvalidValueError
from cudascale.formats import SAMPLE_BYTES
from cudascale.options import parse_tensor_options, whole
from cudascale.tensor import TensorScaler
from cudascale.video import machine
from cudascale.video.binding import Binder
from cudascale.video.decoder import Decoders
from cudascale.video.files import PathLike, file_name
from cudascale.video.framing import Framer, shown_size
from cudascale.video.options import FileOptions
from cudascale.video.pictures import Findings, Pictures
from cudascale.video.report import DamagedFileError, FileError
from cudascale.video.segments import Lane, Segment, in_order
from cudascale.video.selection import Selection
from cudascale.video.source import Source
from cudascale.video.startup import start_device
from cudascale.video.threads import Crew, Stopped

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


class _Tensor(NamedTuple):
    data: Any
    """None once nothing later is wanted."""
    position: int
    time: float
    repeats: int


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
    if whole("batch", batch) < 1:
        raise InvalidValueError(f"batch is {batch!r}; expected 1 or more")
    for name in options.keys() & {"layout", "sample_aspect"}:
        raise InvalidValueError(f"read takes no {name}, because the file decides it")
    parse_tensor_options(**options)
    checked = FileOptions(device=devices.parse(device), jobs=jobs)
    return _batches(file_name("source", source), int(batch), Selection(start, end, fps, indices), checked, options)


def _batches(
    name: str, batch: int, selection: Selection, checked: FileOptions, options: dict[str, Any]
) -> Generator[Batch, None, None]:
    crew = Crew()
    try:
        with start_device(checked.device) as device, machine.sharing(), closing(Source(name, crew)) as source, crew:
            reader = _Reader(source, selection, options, device.result(), crew)
            tensors = reader.tensors(checked.jobs)
            ordered = tensors if selection.indices is None else _as_asked(tensors, selection.indices)
            with closing(reader.decoders):
                for group in batched(ordered, batch):
                    yield Batch(_stack([each.data for each in group]), np.array([each.time for each in group]))
    except FileError as error:
        raise FileError(f"{name}: {error}") from None
    except Stopped:
        raise crew.error or Stopped from None
    if reader.damage:
        raise DamagedFileError(f"{name} is damaged: {'; '.join(reader.damage)}")
    if missing := set(selection.indices or ()) - reader.delivered:
        raise InvalidValueError(f"{name} has no frame {min(missing)}")


class _Reader:
    def __init__(self, source: Source, selection: Selection, options: dict[str, Any], device: str, crew: Crew) -> None:
        self._source, self._selection, self._device, self._crew = source, selection, device, crew
        self._video = video = source.videos[0]
        self.decoders, self._findings = Decoders(video, device), Findings()
        self.damage: list[str] = []
        self.delivered: set[int] = set()
        # The size is settled here, so that every batch has one shape even if the picture changes size.
        parsed = parse_tensor_options(**options)
        framing, shown = parsed.framing, shown_size(video, parsed.crop)
        width, height = framing.place(*map(float, shown), None, (1, 1)).size  # type: ignore[call-arg, arg-type]
        is_box = framing.width and framing.height and framing.fit != "inside"
        scaling = {name: value for name, value in options.items() if name not in ("crop", "rotate", "flip")}
        scaling |= {"width": width, "height": height, "fit": framing.fit if is_box else "stretch"}
        later_fit = framing.fit if is_box else "pad"
        self._framer = Framer(
            video, parsed.crop, scaling, later_fit, kind=TensorScaler, then=(framing.rotate, framing.flip)
        )
        assert parsed.conversion.tensor
        self._tensor_bytes = 3 * width * height * SAMPLE_BYTES[parsed.conversion.tensor.sample]

    def tensors(self, jobs: int | None) -> Iterator[_Tensor]:
        source, video, selection = self._source, self._video, self._selection
        if selection.start:
            source.seek(video, selection.start)
        elif selection.fps and video.start is not None:
            selection.start = float(video.start - source.origin)
        frames = (min(source.seconds or 1e6, selection.end) - selection.start) * video.rate
        self._jobs = jobs or machine.count_jobs(video, self._device, frames / _SHORTEST_SEGMENT, 0, _SEGMENT_BYTES)
        # Whole rounds of segments, so that no decoder is left to finish alone.
        longest = min(_SEGMENT_BYTES / self._tensor_bytes, _LONGEST_SEGMENT)
        rounds = max(math.ceil(frames / self._jobs / longest), 1)
        self._length = max(frames / self._jobs / rounds, _SHORTEST_SEGMENT)
        # Fields may come in packets of their own, and then only a decoder can count frames.
        may_cut = not (video.is_interlaced and selection.indices is not None)
        lane = Lane(
            video,
            self._jobs,
            self._should_cut if may_cut else None,
            self._work,
            lambda _: self._tensor_bytes,
            _SEGMENT_BYTES,
        )
        packets = (packet for packet in source.packets() if packet.stream_index == video.index)
        for tensor in in_order(packets, [lane], self._crew):
            assert isinstance(tensor, _Tensor)
            if tensor.data is None:  # The decoders have read ahead, and what they found there is no concern.
                self.damage = self._findings.damage(before=tensor.time)
                return
            if selection.indices:
                self.delivered.add(tensor.position)
            yield from [tensor] * tensor.repeats
        self.damage = source.damage + self._findings.damage()

    def _seconds(self, times: list[int]) -> list[float]:
        tick = float(self._video.time_base)
        return [time * tick for time in times]

    def _should_cut(self, first_index: int, times: list[int]) -> bool:
        """Also cuts where that lets a stretch with nothing wanted in it be passed over."""
        if self._jobs > 1 and len(times) >= self._length:
            return True
        seconds = self._seconds(sorted(times))
        needed = self._selection.needed(first_index, seconds, seconds[-1] + 1 / self._video.rate)
        return not needed or len(times) - needed >= _SHORTEST_SEGMENT or len(times) >= 4 * _LONGEST_SEGMENT

    def _work(self, segment: Segment) -> Iterator[_Tensor | None]:
        if not segment.times:
            yield from self._convert(segment, None)
            return
        selection, seconds = self._selection, self._seconds(segment.times)
        end = max(self._source.seconds or seconds[-1] + 3600, seconds[-1] + float(1 / self._video.rate))
        until = end if segment.stop is None else self._seconds([segment.stop])[0]
        if needed := selection.needed(segment.first_index, seconds, until):
            yield from self._convert(segment, needed if needed < len(seconds) else None)
        for index, time in enumerate(seconds[needed:], segment.first_index + needed):
            if selection.is_over(index, time):
                yield _Tensor(None, index, time, 0)
                return

    def _convert(self, segment: Segment, limit: int | None) -> Iterator[_Tensor | None]:
        threads = machine.decoder_threads(1 if segment.is_alone else self._jobs)
        index, tick = segment.first_index, float(self._video.time_base)
        bind = Binder(self._video, self._device)
        for picture in islice(Pictures(segment, self.decoders, threads, "off", self._findings), limit):
            if picture is None:
                yield None
                continue
            time = picture.pts * tick
            if self._selection.is_over(index, time):
                yield _Tensor(None, index, time, 0)
                return
            if repeats := self._selection.count(index, time, (picture.pts + picture.duration) * tick):
                frame = bind(picture.frame)
                scaler = self._framer.scaler(frame.width, frame.height, picture.sample_aspect)
                yield _Tensor(scaler(frame), index, time, repeats)
            index += 1


def _as_asked(tensors: Iterator[_Tensor], indices: list[int]) -> Iterator[_Tensor]:
    """Puts frames in the order of `indices`, holding each no longer than it must. Missing ones are passed over."""
    held: dict[int, _Tensor] = {}
    uses, reached = Counter(indices), -1.0
    for index in indices:
        while reached < index:
            tensor = next(tensors, None)
            reached = math.inf if tensor is None else tensor.position
            if tensor is not None:
                held[tensor.position] = tensor
        uses[index] -= 1
        if index in held:
            yield held[index] if uses[index] else held.pop(index)
    for _ in tensors:  # Running to the end is what reports damage.
        pass


def _stack(tensors: list[Any]) -> Any:
    """The workers use the null stream. The batch belongs to the caller's, and is complete before it is handed out."""
    if isinstance(tensors[0], np.ndarray):
        return np.stack(tensors)
    cupy = devices.load_cupy()
    with tensors[0].device:
        cupy.cuda.Stream.null.synchronize()
        stacked = cupy.stack(tensors)
        cupy.cuda.get_current_stream().synchronize()
    return stacked
