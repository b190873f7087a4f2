"""`Scaler` and `scale`: from the caller's arrays and frames to a job, and from the job to its executor."""

import copy
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from cudascale import arrays
from cudascale.arrays import HOST, KINDS, TORCH
from cudascale.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError
from cudascale.formats import implies_full_range
from cudascale.frame import Frame
from cudascale.geometry import Crop
from cudascale.job import Job
from cudascale.operands import Operand
from cudascale.options import Options, parse_crops, parse_options, plain
from cudascale.tags import Color

_JOBS_KEPT = 32
_SCALERS_KEPT = 32
_STAGING_BYTES = 64 << 20  # how much of a batch visits another device at once


@dataclass(slots=True)
class Call:
    """A job with its addresses: checked, and ready to run."""

    job: Job
    source: Any
    addresses: Sequence[int]
    result: Any
    result_addresses: Sequence[int]
    borrowed: bool


class Scaler:
    """Takes the options of `scale` once, for many calls. It is thread-safe and can be pickled."""

    _parse: Callable[..., Options] = staticmethod(parse_options)

    def __init__(self, *, stream: Any = None, **options: Any) -> None:
        self._crops = parse_crops(options["crop"]) if _is_list_of_crops(options.get("crop")) else None
        # Values are copied, so that the caller changing a list cannot change what is pickled.
        self._given = {name: plain(value) for name, value in options.items() if self._crops is None or name != "crop"}
        self._stream = stream
        self._options = self._parse(**self._given)
        self._jobs: dict[Any, Job] = {}
        self._pinned: dict[int, object] = {}  # what captured graphs point at, by id

    def __call__(self, source: Any, *, out: Any = None, stream: Any = None) -> Any:
        """Scales an array, a Frame, an av.VideoFrame or a list of them, into `out` if it is given."""
        stream = self._stream if stream is None else stream
        if isinstance(source, list | tuple):
            return self._many(source, out, stream)
        if self._crops is not None:
            return self._crop_batch(source, out, stream)
        call = self._prepare(source, out, self._options.crop)
        self._run(call, stream)
        if call.source is source and (out is None or out is call.result):
            return call.result
        return self._hand_back(call, source, out, stream)

    def describe(self, source: Any) -> str:
        """What a call on `source` would do and which kernel would do it, in words. Nothing is scaled."""
        return self._job_for(source, self._options.crop).describe()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        crops = {} if self._crops is None else {"crop": self._crop_each(range(len(self._crops)))}
        return partial(type(self), **self._given | crops), ()  # A stream means nothing in another process.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._given.items())})"

    def _job(self, key: tuple[Any, Color | None, Any, Crop | None]) -> Job:
        if (job := self._jobs.get(key)) is None:
            source, color, out, crop = key
            target = None if out is None else Operand.spelt_out(out)
            job = Job(self._options._replace(crop=crop), Operand.spelt_out(source), color or Color(), target)
            self._jobs[key] = job
            for oldest in list(self._jobs)[:-_JOBS_KEPT]:  # Each of these steps is atomic, so threads need no lock.
                self._jobs.pop(oldest, None)
        return job

    def _job_for(self, source: Any, crop: Crop | None) -> Job:
        source, _, key = _operand(source)
        return self._job((key, source.color if isinstance(source, Frame) else None, None, crop))

    def _prepare(self, given: Any, out: Any, crop: Crop | None) -> Call:
        source, addresses, key = _operand(given)
        color, borrowed = (source.color, source.borrowed) if isinstance(source, Frame) else (None, source is not given)
        if out is None:
            job = self._job((key, color, None, crop))
            return Call(job, source, addresses, *_allocate(job), borrowed)
        result, result_addresses, result_key = _operand(out, writable=True)
        job = self._job((key, color, result_key, crop))
        job.refuse_overlap(addresses, result_addresses)
        if (
            result is not out
            and _is_av(out)
            and implies_full_range(out.format.name)
            and job.color.name("range") != "full"
        ):
            raise InvalidValueError(f"out is {out.format.name}, which is full range; pass range='full'")
        borrowed = borrowed or (result.borrowed if isinstance(result, Frame) else result is not out)
        if job.writes_torch:
            for plane in _planes(result):
                arrays.begin_write(plane)
            borrowed = borrowed or job.kind is not TORCH  # torch's allocator is told only of calls on torch's stream.
        return Call(job, source, addresses, result, result_addresses, borrowed)

    def _run(self, call: Call, stream: Any) -> None:
        job = call.job
        if job.device != job.home:
            self._run_elsewhere(call, stream)
        elif job.home == HOST:
            for program in job.programs:
                program(call.addresses, call.result_addresses)
        else:
            used = (*_planes(call.source), *_planes(call.result))
            addresses = call.addresses, call.result_addresses
            _streams().run(job.programs, *addresses, job.kind, job.home, stream, used, call.borrowed, self._pinned)
        if job.target.format:
            call.result.retag(job.color)

    def _run_elsewhere(self, call: Call, stream: Any) -> None:
        """Sends the data to the device that was asked for, a bounded part of a batch at a time, and fetches it back."""
        job, source, result = call.job, call.source, call.result
        parts, device = [(source, result)], arrays.device_number(self._options.device)  # "cuda" is the current GPU.
        if job.batch is not None:
            size = sum(plane.nbytes for plane in (*_planes(source), *_planes(result)))
            count = max(_STAGING_BYTES * job.batch // max(size, 1), 1)
            parts = [(source[i : i + count], result[i : i + count]) for i in range(0, job.batch, count)]
        for part, target in parts:
            planes = [arrays.move(plane, device, wait=False) for plane in _planes(part)]  # Fetching back waits.
            moved = Frame.wrap(planes, part.pixel_format, part.color) if isinstance(part, Frame) else planes[0]
            there = self._prepare(moved, None, job.crop)
            self._run(there, stream)
            if stream is not None and device != HOST:
                _streams().wait_for(stream)
            for mine, theirs in zip(_planes(target), _planes(there.result), strict=True):
                arrays.copy(mine, theirs)

    def _many(self, sources: Sequence[Any], out: Any, stream: Any) -> Any:
        if out is not None and not (isinstance(out, list | tuple) and len(out) == len(sources)):
            raise InvalidValueError(f"a list of {len(sources)} sources needs a list of as many for out")
        outs = out or [None] * len(sources)
        calls = [self._prepare(*each) for each in zip(sources, outs, self._crop_each(sources), strict=True)]
        self._run_all(calls, stream)
        return [self._hand_back(*each, stream) for each in zip(calls, sources, outs, strict=True)]

    def _crop_batch(self, source: Any, out: Any, stream: Any) -> Any:
        raise InvalidValueError("several crops were given for one source; pass a list with a source for each")

    def _crop_each(self, sources: Sequence[Any]) -> Sequence[Crop | None]:
        if self._crops is None:
            return [self._options.crop] * len(sources)
        if len(self._crops) != len(sources):
            raise InvalidValueError(
                f"{len(self._crops)} crops were given for {len(sources)} sources; give one, or one each"
            )
        return [None if math.isnan(crop[0]) else tuple(crop) for crop in self._crops.tolist()]

    def _run_all(self, calls: Sequence[Call], stream: Any) -> None:
        _refuse_overlaps(calls)
        if not all(call.job.device == call.job.home == HOST for call in calls):
            for call in calls:
                self._run(call, stream)
        elif calls:
            from cudascale import cpu

            cpu.run_all(
                [(program, call.addresses, call.result_addresses) for call in calls for program in call.job.programs]
            )
            for call in calls:
                if call.job.target.format:
                    call.result.retag(call.job.color)

    def _hand_back(self, call: Call, source: Any, out: Any, stream: Any) -> Any:
        """The result as the kind of thing that the caller passed."""
        if not (isinstance(call.result, Frame) and _is_av(source if out is None else out)):
            return call.result if out is None else out
        from cudascale import pyav

        if call.job.home != HOST:  # FFmpeg never waits for our streams.
            _streams().wait_for(call.job.kind.current_stream(call.job.home) if stream is None else stream)
        frame = call.result.to_av() if out is None else out
        pyav.write_tags(frame, call.job.color)
        if _is_av(source):
            pyav.copy_timing(frame, source)
        return frame


def scale(source: Any, *, out: Any = None, stream: Any = None, **options: Any) -> Any:
    """Scales an array, a Frame, an av.VideoFrame or a list of them, and returns the same kind of thing.

    The options are width, height, filter, fit, crop, background, edge, rotate, flip, sample_aspect, layout, format,
    matrix, range, chroma_location, transfer, primaries, linear, dither and device; docs/library.md describes them.
    """
    return run_once(Scaler, source, out, stream, options)


def run_once(kind: type[Scaler], source: Any, out: Any, stream: Any, options: dict[str, Any]) -> Any:
    """Calls a scaler of these options, which is kept in case the next call has the same."""
    # A list of crops never comes again, so it is kept out of the key.
    crops = parse_crops(options.pop("crop")) if "crop" in options and _is_list_of_crops(options["crop"]) else None
    scaler, options = None, {name: plain(value) for name, value in options.items()}
    with suppress(TypeError):  # A value cannot be a key, or is at fault, which is raised again below.
        scaler = _recent(kind, **options)  # type: ignore[arg-type]  # mypy takes a class for unhashable
    scaler = scaler or kind(**options)
    if crops is not None:
        scaler = copy.copy(scaler)
        scaler._crops = crops
    result = scaler(source, out=out, stream=stream)
    if scaler._pinned:  # The caller has no scaler to keep alive for the graph's sake.
        _captured[id(scaler._pinned)] = scaler._pinned
    return result


_captured: dict[int, object] = {}


@lru_cache(_SCALERS_KEPT, typed=True)
def _recent(kind: type[Scaler], /, **options: Any) -> Scaler:
    return kind(**options)


@lru_cache(1)
def _streams() -> Any:
    from cudascale.cuda import streams

    return streams


def _allocate(job: Job) -> tuple[Any, Sequence[int]]:
    try:
        return job.allocate()
    except OutOfMemoryError:
        if job.home == HOST:
            raise
    _streams().release(math.inf)  # The memory may be what earlier calls still hold.
    return job.allocate()


def _refuse_overlaps(calls: Sequence[Call]) -> None:
    """Each call has checked its own result. This checks that none would overwrite another call's source."""
    read = [each for call in calls for each in zip(call.addresses, call.job.source.metas, strict=True)]
    written = [
        each
        for call in calls
        if call.job.is_given_out
        for each in zip(call.result_addresses, call.job.target.metas, strict=True)
    ]
    if written:
        low, high = np.array([np.add(address, meta.span) for address, meta in read]).T
        for address, meta in written:
            near = np.flatnonzero((low < address + meta.span[1]) & (high > address + meta.span[0]))
            if any(read[i][1].device == meta.device and arrays.overlap(*read[i], address, meta) for i in near):
                raise InvalidValueError("an out overlaps another item's source; give each result its own memory")


def _operand(value: Any, *, writable: bool = False) -> tuple[Any, Sequence[int], Any]:
    """`value` as a Frame or an adopted array, with its addresses and its key."""
    if isinstance(value, Frame):
        return value, value.addresses, value.key
    if (kind := KINDS.get(type(value))) is not None:
        address, key = kind.probe(value)
        return value, (address,), key
    if not _is_av(value):
        return _operand(arrays.adopt(value, writable=writable))
    from cudascale import pyav

    if writable and not pyav.is_shared(value):
        raise InvalidTypeError(f"cannot write {value.format.name} frames; give out one of cudascale's formats")
    return _operand(Frame.from_av(value))


def _is_av(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("av"), "VideoFrame", ()))


def _planes(value: Any) -> Sequence[Any]:
    return value.planes if isinstance(value, Frame) else (value,)


def _is_list_of_crops(crop: Any) -> bool:
    if isinstance(crop, list | tuple):
        return any(each is None or isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in crop)
    return getattr(crop, "ndim", 0) == 2
