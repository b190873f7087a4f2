"""Runs launches on the right GPU and stream, and keeps alive what they use until they end."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cudascale.backends.cuda.runtime import retired
from cudascale.core.errors import InvalidTypeError, quote
from cudascale.memory.arrays import TORCH, Array, ArrayLibrary, cupy_stream
from cudascale.memory.devices import load_cupy

_cuda = load_cupy().cuda
# A caller who is this far ahead of the GPU, in both memory held and calls, waits for the oldest call.
_MOST_BYTES = 1 << 30
_LEAST_CALLS = 4

type Enqueue = Callable[[Sequence[int], Sequence[int], Any, bool], object]
"""Takes the source's and the target's addresses, a CuPy stream, and whether that stream is being captured.

It returns what must stay alive until its work is done.
"""


class _Held(NamedTuple):
    """Something that is kept alive until `event` has happened."""

    event: Any
    gpu: int
    thing: object
    total: int  # bytes of arrays held so far, which makes the difference between two entries a sum


_in_flight: deque[_Held] = deque()  # oldest first
_spare_events: dict[int, list[Any]] = {}


def handle_of(stream: Any) -> int:
    """The cudaStream_t of a CuPy or torch stream, of anything with `__cuda_stream__`, or the number itself."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", stream)
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise InvalidTypeError(
            f"stream must be a CuPy or torch stream, or a cudaStream_t as an int, not {quote(stream)}"
        )
    return handle


def run(
    launches: Sequence[Enqueue],
    source: Sequence[int],
    target: Sequence[int],
    library: ArrayLibrary,
    gpu: int,
    chosen: object,
    arrays: Sequence[Array],
    borrowed: bool,
    pinned: dict[int, object],
) -> None:
    """Enqueues `launches` on `chosen`, or else on `library`'s current stream. A graph's needs go into `pinned`."""
    if _cuda.runtime.getDevice() != gpu:
        with _cuda.Device(gpu):
            return run(launches, source, target, library, gpu, chosen, arrays, borrowed, pinned)
    handle = current = library.current_stream(gpu)
    if chosen is not None:
        handle = handle_of(chosen)
    stream = cupy_stream(handle)
    # The source may still be being written on the current stream. A graph cannot wait for what is outside it.
    if handle != current and (_is_capturing(current) or not _is_capturing(handle)):
        stream.wait_event(event := _record(current, gpu))
        _spare_events[gpu].append(event)
    if handle and _is_capturing(handle):
        for launch in launches:
            used = launch(source, target, stream, True)
            pinned.update({id(launch): launch, id(used): used})
        return None
    used = [launch(source, target, stream, False) for launch in launches]
    if library is TORCH and handle == current and not borrowed:
        arrays = TORCH.leave_to_allocator(arrays, gpu, handle)
        borrowed = bool(arrays)
    # Memory that is freed on the null stream is reused in order. Any other might be reused under the kernel.
    if handle or current or borrowed:
        keep_until_done((arrays, launches, used), handle, gpu, sum(array.nbytes for array in arrays))
    elif _in_flight:
        release()
    if retired:
        _release_retired()
    return None


def keep_until_done(thing: object, handle: int, gpu: int, nbytes: int = 0) -> None:
    """Holds `thing` until a later call finds that the stream has got past this point."""
    total = nbytes
    with suppress(IndexError):
        total += _in_flight[-1].total
    release(total)
    _in_flight.append(_Held(_record(handle, gpu), gpu, thing, total))


def release(total: float = 0) -> None:
    """Lets go of what finished calls used. It waits for others while over the limit, and for all if `total` is inf."""
    with suppress(IndexError):  # It is empty, perhaps thanks to another thread.
        while True:
            oldest = _in_flight.popleft()
            if total == math.inf or (total - oldest.total > _MOST_BYTES and len(_in_flight) >= _LEAST_CALLS):
                oldest.event.synchronize()
            elif not oldest.event.done:
                _in_flight.appendleft(oldest)
                return
            _spare_events[oldest.gpu].append(oldest.event)


def _is_capturing(handle: int) -> bool:
    return bool(handle) and _cuda.runtime.streamIsCapturing(handle)


def _release_retired() -> None:
    by_device: dict[int, list[object]] = {}
    with suppress(IndexError):
        while True:
            gpu, resource = retired.popleft()
            by_device.setdefault(gpu, []).append(resource)
    for gpu, resources in by_device.items():
        with _cuda.Device(gpu):
            keep_until_done(resources, 0, gpu)


def _record(handle: int, gpu: int) -> Any:
    try:
        event = _spare_events.setdefault(gpu, []).pop()
    except IndexError:
        event = _cuda.Event(disable_timing=True)
    event.record(cupy_stream(handle))
    return event
