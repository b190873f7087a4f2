"""`read_clips`: a few frames from each of many videos."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Literal, Unpack, overload

from cudascale.core.device import CPU
from cudascale.core.errors import Error, InvalidTypeError, choose, quote
from cudascale.memory import devices
from cudascale.video.io.input import Input, SourceLike
from cudascale.video.reading.arguments import Frames
from cudascale.video.reading.batch import Batch
from cudascale.video.reading.options import ReadOptions, ReadSpec, parse_read_options
from cudascale.video.reading.reader import VideoReader

type FrameChoice = Frames | Callable[[VideoReader], Frames | Batch]
type Request = tuple[SourceLike, FrameChoice] | tuple[SourceLike, FrameChoice, ReadOptions | None]

# The driver starts one NVDEC decoder at a time, which takes as long as a core needs for a small clip.
_FEWEST_PIXELS_FOR_NVDEC = 1280 * 720
_NVDEC_FILES = 4
# Finished clips may wait behind a slow one, up to this many for each worker.
_AHEAD = 2


@overload
def read_clips(
    requests: Iterable[Request], *, on_error: Literal["raise"] = "raise", **options: Unpack[ReadOptions]
) -> Generator[Batch, None, None]: ...
@overload
def read_clips(
    requests: Iterable[Request], *, on_error: Literal["yield"], **options: Unpack[ReadOptions]
) -> Generator[Batch | Error, None, None]: ...
def read_clips(
    requests: Iterable[Request], *, on_error: str = "raise", **options: Unpack[ReadOptions]
) -> Generator[Batch | Error, None, None]:
    """Yields one Batch for each (source, frames) or (source, frames, options), in order, working on many at once.

    `frames` is a list of indices, a slice, or a function that gets the open video and returns either, or a Batch.
    With `on_error="yield"`, a bad file yields its error in its place.
    """
    yields_errors = choose("on_error", on_error, ("raise", "yield")) == "yield"
    return _ClipReader(options, yields_errors).read(iter(requests))


class _ClipReader:
    """Reads each clip on one thread with one decoder. NVDEC takes a few large ones, and the cores take the rest."""

    def __init__(self, options: Mapping[str, object], yields_errors: bool) -> None:
        self._options = options
        self._spec = parse_read_options(options)
        self._yields_errors = yields_errors
        self._nvdec = threading.Semaphore(_NVDEC_FILES)

    def read(self, requests: Iterable[Request]) -> Generator[Batch | Error, None, None]:
        # A device that cannot be used is one error, and not one for each file.
        device = devices.resolve(self._spec.decode.device)
        jobs = self._spec.decode.jobs or devices.cpu_count() + (0 if device == CPU else _NVDEC_FILES)
        under_way: deque[Future[Batch | Error]] = deque()
        workers = ThreadPoolExecutor(jobs, "cudascale")
        try:
            for clip in self._start_each(requests, workers):
                under_way.append(clip)
                if len(under_way) >= _AHEAD * jobs:
                    yield under_way.popleft().result()
            while under_way:
                yield under_way.popleft().result()
        finally:
            workers.shutdown(cancel_futures=True)

    def _start_each(self, requests: Iterable[Request], workers: ThreadPoolExecutor) -> Iterator[Future[Batch | Error]]:
        """An error of the requests themselves takes its turn, so that the clips before it are not lost."""
        try:
            for request in requests:
                yield self._start(*self._parse(request), workers)
        except Exception as error:
            failed: Future[Batch | Error] = Future()
            failed.set_exception(error)
            yield failed

    def _start(
        self, source: SourceLike, frames: FrameChoice, spec: ReadSpec, workers: ThreadPoolExecutor
    ) -> Future[Batch | Error]:
        clip: Future[Batch | Error]
        try:
            # A generator may close its file, or move on in its archive, as soon as it is asked for the next request.
            input = Input.of(source).detached()
        except Error as error:
            if not self._yields_errors:
                raise
            clip = Future()
            clip.set_result(error)
            return clip
        clip = workers.submit(self._clip, input, frames, spec)
        clip.add_done_callback(lambda _: input.release())
        return clip

    def _parse(self, request: Request) -> tuple[SourceLike, FrameChoice, ReadSpec]:
        match request:
            case [source, frames] | [source, frames, None]:
                spec = self._spec
            case [source, frames, Mapping() as own]:
                spec = parse_read_options({**self._options, **own})
            case _:
                raise InvalidTypeError(f"a request is {quote(request)}; expected (source, frames[, options])")
        return source, frames, replace(spec, decode=replace(spec.decode, jobs=1))

    def _clip(self, input: Input, frames: FrameChoice, spec: ReadSpec) -> Batch | Error:
        try:
            with VideoReader(input, spec, is_for_one_call=True) as reader:
                is_large = reader.video.width * reader.video.height >= _FEWEST_PIXELS_FOR_NVDEC
                has_nvdec = is_large and self._nvdec.acquire(blocking=False)
                try:
                    if not has_nvdec:
                        reader._avoid_nvdec()
                    chosen = frames(reader) if callable(frames) else frames
                    return chosen if isinstance(chosen, Batch) else reader.get(chosen)
                finally:
                    if has_nvdec:
                        self._nvdec.release()
        except Error as error:
            if not self._yields_errors:
                raise
            return error
