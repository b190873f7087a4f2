"""`open` and `read`: a video as tensors, from the decoder to the tensor without leaving the GPU."""

import math
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from typing import Self, SupportsFloat, Unpack

from cudascale.core.device import AUTO, CPU
from cudascale.core.errors import FrameIndexError, InvalidTypeError, InvalidValueError, quote
from cudascale.memory import devices
from cudascale.plan.keywords import TensorOptions
from cudascale.plan.options import TensorSpec
from cudascale.plan.values import as_int
from cudascale.video.io.input import Input, SourceLike
from cudascale.video.model.info import MediaInfo, VideoInfo
from cudascale.video.reading.arguments import Frames, Times, as_batch_size, as_index, as_indices, as_times
from cudascale.video.reading.batch import Batch
from cudascale.video.reading.options import ReadOptions, ReadSpec, parse_read_options
from cudascale.video.reading.seeking import SeekingRead
from cudascale.video.reading.selection import SLACK, Selection
from cudascale.video.reading.streaming import PlainRead
from cudascale.video.reading.tensors import Tensor, TensorSink
from cudascale.video.reading.track import VideoTrack
from cudascale.video.report import DamagedFileError, FileError, describe_damage
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import Cancelled


class VideoReader:
    """An open video, whose frames can be asked for by index or by time. docs/reading.md has the rest.

    While idle it holds no thread and no decoder. It can be pickled, and used in a forked worker on the CPU.
    """

    def __init__(self, input: Input, spec: ReadSpec, is_for_one_call: bool = False) -> None:
        self.input = input
        self._spec = spec
        self._may_go_on = not is_for_one_call
        self._decoders: set[str] = set()
        self._is_closed = False
        with self._named_errors():
            self._track = VideoTrack(input, spec.track, spec.decode)
        self._check_crop(spec.tensor)

    @property
    def info(self) -> MediaInfo:
        """What `probe` would say."""
        return self._track.info

    @property
    def video(self) -> VideoInfo:
        """The stream that is read."""
        return self._track.video

    @property
    def width(self) -> int:
        """Of the source as shown: upright, and with square pixels."""
        return round(self.video.shown_size()[0])

    @property
    def height(self) -> int:
        return round(self.video.shown_size()[1])

    @property
    def fps(self) -> float:
        return float(self.video.rate * self._track.fields)

    @property
    def duration(self) -> float | None:
        """Seconds from the start of the file to the end of the last frame. None for a pipe that does not say."""
        if not self._track.is_seekable:
            return self.info.duration
        with self._named_errors():
            count = self._track.index.count()
            return self._seconds(self._track.index.span(count - 1)[1]) if count else 0.0

    @property
    def decoder(self) -> str:
        """What decodes, and why if it is not NVDEC."""
        name = self.video.software_decoder
        if self._spec.decode.device == CPU:
            return f"{name}, because the device is the CPU"
        if problem := devices.cuda_problem():
            return f"{name}, because {problem}"
        if not self.video.suits_nvdec:
            return f"{name}, because NVDEC takes only progressive H.264, HEVC, VP9 and AV1 in YUV, of even size"
        return f"{name}, because this GPU's NVDEC did not take the stream" if name in self._decoders else "nvdec"

    def __len__(self) -> int:
        if not self._track.is_seekable:  # `list` and its like ask for the length, and expect this error.
            raise InvalidTypeError(f"{self.input.name} is a pipe, which has no length and offers batches only")
        with self._named_errors():
            return self._track.index.count() * self._track.fields

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, frames: Frames) -> Batch:
        return self.get(frames)

    def __iter__(self) -> Iterator[Batch]:
        """One frame at a time."""
        return self.batches(1)

    def get(self, frames: Frames, **options: Unpack[TensorOptions]) -> Batch:
        """The frames with these indices, in the order given. `options` replace the reader's for this call alone."""
        spec = self._spec.tensor_with(options)
        with self._named_errors():
            indices = self._resolve(frames)
            with self._working() as runtime, runtime.machine.working():
                sink = self._sink(spec, runtime)
                reading = self._seeking(sink, runtime, len(set(indices)))
                found = {tensor.index: tensor for tensor in reading.tensors(sorted(set(indices)))}
                self._decoders |= reading.diagnostics.decoders
                self._refuse_damage(reading.diagnostics.damage())
                return sink.batch([found[index] for index in indices])

    def at(self, times: Times, **options: Unpack[TensorOptions]) -> Batch:
        """The frames that are on screen at these times, in seconds from the start of the file."""
        with self._named_errors():
            indices = [self._index_at(each) for each in as_times(times)]
        return self.get(indices, **options)

    def sample(self, count: int, **options: Unpack[TensorOptions]) -> Batch:
        """The middle frame of each of `count` equal parts."""
        if as_int("count", count) < 1:
            raise InvalidValueError(f"count is {quote(count)}; expected 1 or more")
        length = len(self)
        return self.get([(2 * part + 1) * length // (2 * count) for part in range(count)], **options)

    def batches(
        self,
        size: int = 32,
        *,
        start: SupportsFloat | None = None,
        end: SupportsFloat | None = None,
        fps: SupportsFloat | None = None,
        **options: Unpack[TensorOptions],
    ) -> Generator[Batch, None, None]:
        """The frames from `start` up to `end`, or the one on screen `fps` times a second, `size` at a time.

        On a damaged file, raises DamagedFileError after yielding what could be read.
        """
        return self._batches(
            as_batch_size(size), Selection.parse(start, end, fps), None, self._spec.tensor_with(options)
        )

    def _avoid_nvdec(self) -> None:
        """Decodes on the cores from now on, and leaves NVDEC to other readers."""
        self._track.avoid_nvdec()

    def close(self) -> None:
        self._is_closed = True
        self._track.files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"VideoReader({self.input.name!r}, {self.width}x{self.height} {self.video.codec}, {self.fps:g} fps)"

    def _batches(
        self, size: int, selection: Selection, indices: list[int] | None, spec: TensorSpec
    ) -> Generator[Batch, None, None]:
        damage: list[str] = []
        delivered: set[int] = set()
        with self._named_errors(), self._working() as runtime:
            sink = self._sink(spec, runtime)
            if indices is None:
                tensors = self._selected(selection, sink, runtime, damage)
            else:
                tensors = self._listed(indices, sink, runtime, damage)
            groups = batched(tensors, size)
            while True:
                # A reader that is waiting for its caller takes no share of the machine from other calls.
                with runtime.machine.working():
                    group = next(groups, None)
                if group is None:
                    break
                if indices:
                    delivered.update(tensor.index for tensor in group)
                yield sink.batch(group)
            self._refuse_damage(damage)
            if missing := set(indices or ()) - delivered:
                raise FrameIndexError(f"{self.input.name} has no frame {min(missing)}")

    def _selected(
        self, selection: Selection, sink: TensorSink, runtime: Runtime, damage: list[str]
    ) -> Iterator[Tensor]:
        track = self._track
        if selection.fps and not selection.start and self.video.start is not None:
            selection = replace(selection, start=max(float(self.video.start - track.origin), 0))
        if not track.is_seekable or not (selection.start or selection.fps):
            plain = PlainRead(track, selection, sink, self._spec.decode.jobs, runtime)
            yield from plain
            self._decoders |= plain.diagnostics.decoders
            damage += plain.damage
            return
        repeats: deque[tuple[int, int]] = deque()
        reaches_the_end = True

        def wanted() -> Iterator[int]:
            nonlocal reaches_the_end
            first = max(track.index.at_time(selection.start / self.video.time_base), 0)
            for index, time, until in self._spans(first):
                if selection.is_over(time):
                    reaches_the_end = False
                    return
                if count := selection.repeats(time, until):
                    repeats.append((index, count))
                    yield index

        seconds = min(self.info.duration or math.inf, selection.end) - selection.start
        reading = self._seeking(sink, runtime, seconds * self.fps)
        for tensor in reading.tensors(wanted()):
            index, count = repeats.popleft()
            while index != tensor.index:  # Those between could not be decoded.
                index, count = repeats.popleft()
            yield from [tensor] * count
        self._decoders |= reading.diagnostics.decoders
        damage += (track.index.damage if reaches_the_end else []) + reading.diagnostics.damage()

    def _listed(self, indices: list[int], sink: TensorSink, runtime: Runtime, damage: list[str]) -> Iterator[Tensor]:
        """Damaged frames are delivered if they can be, and those that do not exist are passed over."""
        track = self._track
        if not indices:
            return
        if track.is_seekable:
            wanted = sorted(set(indices))
            existing = list(filter(self._exists, wanted))
            reading = self._seeking(sink, runtime, len(existing))
            yield from _as_asked(reading.tensors(existing), indices)
            damage += (track.index.damage if existing != wanted else []) + reading.diagnostics.damage()
        else:
            plain = PlainRead(track, Selection(), sink, self._spec.decode.jobs, runtime)
            yield from _as_asked(iter(plain), indices)
            damage += plain.damage or plain.diagnostics.damage()

    def _spans(self, first: int) -> Iterator[tuple[int, float, float]]:
        """The index, time and end in seconds of each of the reader's frames, from the file's frame `first` on."""
        for number, time, end in self._track.index.spans(first):
            if self._track.fields == 1:
                yield number, self._seconds(time), self._seconds(end)
            else:
                middle = end - (end - time) // 2
                yield 2 * number, self._seconds(time), self._seconds(middle)
                yield 2 * number + 1, self._seconds(middle), self._seconds(end)

    def _index_at(self, seconds: float) -> int:
        moment = seconds + SLACK
        # Where the picture starts after the sound, players show its first frame from the start.
        number = max(self._track.index.at_time(moment / self.video.time_base), 0)
        for index, _, end in self._spans(number) if moment >= 0 else ():
            if moment < end or seconds < end == self.duration:
                return index
        # The last frame is on screen at its own end too, and for as long as the sound goes on.
        if 0 <= moment < max(self.info.duration or 0, self.duration or 0) + 2 * SLACK and len(self):
            return len(self) - 1
        raise FrameIndexError(f"{self.input.name} has no frame at {seconds:g} s; it lasts {self.duration:g} s")

    def _resolve(self, frames: Frames) -> list[int]:
        """The length is looked up only if it must be, since that may take a scan of the whole file."""
        if isinstance(frames, slice):
            start, stop, step = (
                None if each is None else as_index(each) for each in (frames.start, frames.stop, frames.step)
            )
            if step == 0:
                raise InvalidValueError("a slice's step cannot be 0")
            is_forward = stop is not None and stop > 0 and (start or 0) >= 0 and (step or 1) > 0
            length = stop if stop and is_forward and self._exists(stop - 1) else len(self)
            return list(range(length)[start:stop:step])
        indices = []
        for given in as_indices(frames):
            index = given + len(self) if given < 0 else given
            if index < 0 or not self._exists(index):
                raise FrameIndexError(f"{self.input.name} has no frame {quote(given)}; it has {len(self)}")
            indices.append(index)
        return indices

    def _exists(self, index: int) -> bool:
        return self._track.index.locate(index // self._track.fields) is not None

    def _seconds(self, ticks: int) -> float:
        return ticks * float(self.video.time_base)

    def _check_crop(self, spec: TensorSpec) -> None:
        try:
            self.video.shown_size(spec.crop)
        except FileError as error:  # A loader that skips bad files must not skip its own mistake.
            raise InvalidValueError(f"{self.input.name}: {error}") from None

    def _sink(self, spec: TensorSpec, runtime: Runtime) -> TensorSink:
        self._check_crop(spec)
        return TensorSink(self.video, spec, self._spec.framework, self._spec.decode.source_tags, runtime)

    def _seeking(self, sink: TensorSink, runtime: Runtime, frames: float) -> SeekingRead:
        jobs = self._spec.decode.jobs or runtime.count_cursors(
            frames, self.video.frame_bytes, self._track.video.suits_nvdec
        )
        return SeekingRead(self._track, sink, jobs, runtime, self._may_go_on)

    def _refuse_damage(self, damage: list[str]) -> None:
        if damage:
            raise DamagedFileError(describe_damage(self.input.name, damage))

    @contextmanager
    def _working(self) -> Iterator[Runtime]:
        if self._may_go_on:  # Otherwise the result would depend on whether the old file is still parked.
            self.input.refuse_if_replaced()
        with Runtime(self._spec.decode.device) as runtime:
            try:
                yield runtime
            except Cancelled:
                raise runtime.tasks.error or Cancelled from None

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        if self._is_closed:
            raise InvalidValueError(f"the reader of {self.input.name} is closed")
        try:
            yield
        except FileError as error:
            if str(error).startswith(self.input.name):
                raise
            raise type(error)(f"{self.input.name}: {error}") from None


def open(source: SourceLike, **options: Unpack[ReadOptions]) -> VideoReader:
    """Opens a path, bytes, a binary file or a URL. `options` are those of `to_tensor`, and the reader's own."""
    input, spec = Input.of(source), parse_read_options(options)
    if spec.decode.device != AUTO:
        devices.resolve(spec.decode.device)  # This refuses a GPU that cannot be used.
    return VideoReader(input, spec)


def read(
    source: SourceLike,
    *,
    batch: int = 32,
    start: SupportsFloat | None = None,
    end: SupportsFloat | None = None,
    fps: SupportsFloat | None = None,
    indices: Iterable[int] | None = None,
    **options: Unpack[ReadOptions],
) -> Generator[Batch, None, None]:
    """Opens a video, yields its `batches` or the frames with these `indices`, and closes it.

    On a damaged file, raises DamagedFileError after yielding what could be read.
    """
    input, spec = Input.of(source), parse_read_options(options)
    size, selection = as_batch_size(batch), Selection.parse(start, end, fps)
    listed = None if indices is None else as_indices(indices)
    if listed is not None and any(each is not None for each in (start, end, fps)):
        raise InvalidValueError("indices name the frames themselves; leave out start, end and fps")
    if listed and min(listed) < 0:
        raise InvalidValueError(f"index {min(listed)} is negative; use open to count from the end")

    def batches() -> Generator[Batch, None, None]:
        # The device starts while the input is opened.
        with Runtime(spec.decode.device), VideoReader(input, spec, is_for_one_call=True) as reader:
            yield from reader._batches(size, selection, listed, spec.tensor)

    return batches()


def _as_asked(tensors: Iterator[Tensor], indices: list[int]) -> Iterator[Tensor]:
    """Puts frames in the order of `indices`, holding each no longer than it must. Missing ones are passed over."""
    held: dict[int, Tensor] = {}
    uses = Counter(indices)
    reached = -1.0
    for index in indices:
        while reached < index:
            tensor = next(tensors, None)
            reached = math.inf if tensor is None else tensor.index
            if tensor is not None and tensor.index in uses:
                held[tensor.index] = tensor
        uses[index] -= 1
        if index in held:
            yield held[index] if uses[index] else held.pop(index)
