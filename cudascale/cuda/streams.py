"""Runs programs on the right GPU and stream, and keeps alive what they use until they end."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cudascale.arrays import Kind, cupy_stream
from cudascale.cuda.runtime import retired
from cudascale.devices import load_cupy
from cudascale.errors import InvalidTypeError

_cuda = load_cupy().cuda
_in_flight: deque[tuple[Any, int, object]] = deque()  # (event, device, what its kernel uses), oldest first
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
    operands: object,
    borrowed: bool,
    pinned: dict[int, object],
) -> None:
    """Enqueues `programs` on `chosen`, or else on `kind`'s current stream. A graph's needs go into `pinned`."""
    if _cuda.runtime.getDevice() != device:
        with _cuda.Device(device):
            return run(programs, source, target, kind, device, chosen, operands, borrowed, pinned)
    handle = current = kind.current_stream(device)
    if chosen is not None:
        handle = handle_of(chosen)
    stream = cupy_stream(handle)
    if handle and _cuda.runtime.streamIsCapturing(handle):
        for program in programs:
            used = program(source, target, stream, True)
            pinned.update({id(program): program, id(used): used})
        return None
    if handle != current:  # The source may still be being written there.
        stream.wait_event(event := _record(current, device))
        _spare_events[device].append(event)
    used = [program(source, target, stream, False) for program in programs]
    # Memory that is freed on the null stream is reused in order. Any other might be reused under the kernel.
    if handle or current or borrowed:
        keep_until_done((operands, programs, used), handle, device)
    elif _in_flight:
        _release_finished(keep=0)
    if retired:
        _release_retired()
    return None


def keep_until_done(thing: object, handle: int, device: int) -> None:
    """Holds `thing` until a later call finds that the stream has got past this point."""
    _in_flight.append((_record(handle, device), device, thing))
    _release_finished(keep=1)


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


def _release_finished(keep: int) -> None:
    while len(_in_flight) > keep:
        try:
            oldest = _in_flight.popleft()
        except IndexError:  # Another thread was quicker.
            return
        if not oldest[0].done:
            _in_flight.appendleft(oldest)
            return
        _spare_events[oldest[1]].append(oldest[0])
