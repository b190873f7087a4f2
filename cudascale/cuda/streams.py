"""Runs programs on the right GPU and stream, and keeps alive what they use until they end."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cudascale.arrays import TORCH, Array, Kind, cupy_stream
from cudascale.cuda.runtime import retired
from cudascale.devices import load_cupy
from cudascale.errors import InvalidTypeError

_cuda = load_cupy().cuda
# A caller who is this far ahead of the GPU, in both memory held and calls, waits for the oldest call.
_MOST_BYTES, _LEAST_CALLS = 1 << 30, 4


class _Held(NamedTuple):
    event: Any
    device: int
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
        raise InvalidTypeError(f"stream must be a CuPy or torch stream, or a cudaStream_t as an int, not {stream!r}")
    return handle


def run(
    programs: Sequence[Any],
    source: Sequence[int],
    target: Sequence[int],
    kind: Kind,
    device: int,
    chosen: Any,
    arrays: Sequence[Array],
    borrowed: bool,
    pinned: dict[int, object],
) -> None:
    """Enqueues `programs` on `chosen`, or else on `kind`'s current stream. A graph's needs go into `pinned`."""
    if _cuda.runtime.getDevice() != device:
        with _cuda.Device(device):
            return run(programs, source, target, kind, device, chosen, arrays, borrowed, pinned)
    handle = current = kind.current_stream(device)
    if chosen is not None:
        handle = handle_of(chosen)
    stream = cupy_stream(handle)
    # The source may still be being written on the current stream. A graph cannot wait for what is outside it.
    if handle != current and (_is_capturing(current) or not _is_capturing(handle)):
        stream.wait_event(event := _record(current, device))
        _spare_events[device].append(event)
    if handle and _is_capturing(handle):
        for program in programs:
            used = program(source, target, stream, True)
            pinned.update({id(program): program, id(used): used})
        return None
    used = [program(source, target, stream, False) for program in programs]
    if kind is TORCH and handle == current and not borrowed:
        arrays = TORCH.leave_to_allocator(arrays, device, handle)
        borrowed = bool(arrays)
    # Memory that is freed on the null stream is reused in order. Any other might be reused under the kernel.
    if handle or current or borrowed:
        keep_until_done((arrays, programs, used), handle, device, sum(array.nbytes for array in arrays))
    elif _in_flight:
        release()
    if retired:
        _release_retired()
    return None


def keep_until_done(thing: object, handle: int, device: int, nbytes: int = 0) -> None:
    """Holds `thing` until a later call finds that the stream has got past this point."""
    total = nbytes
    with suppress(IndexError):
        total += _in_flight[-1].total
    release(total)
    _in_flight.append(_Held(_record(handle, device), device, thing, total))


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
            _spare_events[oldest.device].append(oldest.event)


def _is_capturing(handle: int) -> bool:
    return bool(handle) and _cuda.runtime.streamIsCapturing(handle)


def wait_for(stream: Any) -> None:
    cupy_stream(handle_of(stream)).synchronize()


def _release_retired() -> None:
    by_device: dict[int, list[object]] = {}
    with suppress(IndexError):
        while True:
            device, resource = retired.popleft()
            by_device.setdefault(device, []).append(resource)
    for device, resources in by_device.items():
        with _cuda.Device(device):
            keep_until_done(resources, 0, device)


def _record(handle: int, device: int) -> Any:
    try:
        event = _spare_events.setdefault(device, []).pop()
    except IndexError:
        event = _cuda.Event(disable_timing=True)
    event.record(cupy_stream(handle))
    return event
