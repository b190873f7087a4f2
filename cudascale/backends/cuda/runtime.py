"""The executor's dealings with CuPy: device properties, compiling, uploads, textures and when memory may be freed."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from cudascale.backends.cuda.select.tiling import Limits
from cudascale.backends.cuda.select.variant import Variant
from cudascale.core.errors import DeviceError
from cudascale.memory.arrays import out_of_memory
from cudascale.memory.devices import load_cupy, nvrtc_problem


@cache
def limits(device: int) -> Limits:
    found = load_cupy().cuda.Device(device).attributes
    return Limits(
        tensor_cores=int(load_cupy().cuda.Device(device).compute_capability) >= 80,
        processors=found["MultiProcessorCount"],
        shared_bytes=found["MaxSharedMemoryPerBlockOptin"] + 1024,
        threads=found["MaxThreadsPerMultiProcessor"],
        texels=found["MaxTexture1DLinearWidth"],
        texture_alignment=found["TextureAlignment"],
    )


_compiling: dict[tuple[Variant, int], threading.Lock] = {}


def kernel(variant: Variant, device: int) -> Any:
    """A loaded RawKernel. Threads that want the same one wait for a single compile."""
    with _compiling.setdefault((variant, device), threading.Lock()):
        return _compile(variant, device)


@cache
def _compile(variant: Variant, device: int) -> Any:
    if problem := nvrtc_problem(device):  # An array that is on a GPU already gets here without any choice of device.
        raise DeviceError(f"cannot use cuda:{device}: {problem}")
    cupy = load_cupy()
    with cupy.cuda.Device(device):
        compiled = cupy.RawKernel(variant.source(), variant.entry, options=("--std=c++17",))
        compiled.compile()
        if variant.kernel == "tensor-core":
            compiled.max_dynamic_shared_size_bytes = limits(device).shared_bytes - 1024
    return compiled


# Pairs of a GPU and a resource whose owner is gone, but which a kernel on the null stream may still be reading.
# `streams` frees them later. On other streams it keeps the owners themselves alive, so nothing waits here for those.
retired: deque[tuple[int, object]] = deque()


def _retire_after(owner: object, device: int, resource: object) -> None:
    weakref.finalize(owner, retired.append, (device, resource)).atexit = False


class Constant:
    """Device memory that is written once, and that every stream may read after `finish_uploads`."""

    def __init__(
        self, device: int, data: bytes | np.ndarray, spare: int = 0, fill: Callable[[int], None] | None = None
    ) -> None:
        """Uploads `data`. `fill` is given the address, and may launch a kernel that fills `spare` more bytes."""
        cuda, host = load_cupy().cuda, np.frombuffer(data, np.uint8)
        # A stream of our own, so that waiting for it is not waiting for the caller's work.
        with cuda.Device(device), _upload_stream(device) as stream:
            memory = _allocate(host.nbytes + spare)
            # The driver has taken pageable memory by the time that this returns.
            memory.copy_from_host_async(host.ctypes.data, host.nbytes, stream)
            if fill:
                fill(memory.ptr)
        self.address: int = memory.ptr
        _retire_after(self, device, memory)


def finish_uploads(device: int) -> None:
    with load_cupy().cuda.Device(device):
        _upload_stream(device).synchronize()


@cache
def _upload_stream(device: int) -> Any:
    return load_cupy().cuda.Stream(non_blocking=True)


@contextmanager
def scratch(nbytes: int, stream: Any, capturing: bool) -> Iterator[int]:
    """The address of memory for the work that is put on `stream` inside this block."""
    cuda = load_cupy().cuda
    if capturing:  # Only this kind of allocation can be part of a graph.
        address = cuda.runtime.mallocAsync(nbytes, stream.ptr)
        try:
            yield address
        finally:
            cuda.runtime.freeAsync(address, stream.ptr)
    else:
        with stream:  # The pool hands a block out again only on the stream that it was taken on.
            memory = _allocate(nbytes)
        yield memory.ptr


def _allocate(nbytes: int) -> Any:
    try:
        return load_cupy().cuda.alloc(nbytes)
    except MemoryError as error:
        raise out_of_memory(error) from None


class Texture:
    """A linear texture over an address range. It owns no pixels, so it serves whatever array comes to lie there."""

    def __init__(self, device: int, base: int, texels: int, sample_bytes: int) -> None:
        cupy = load_cupy()
        runtime, texture = cupy.cuda.runtime, cupy.cuda.texture
        size = texels * sample_bytes
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(base, size, None, device), 0)
        resource = texture.ResourceDescriptor(
            runtime.cudaResourceTypeLinear,
            arr=cupy.ndarray((size,), "uint8", memory),
            chDesc=texture.ChannelFormatDescriptor(8 * sample_bytes, 0, 0, 0, runtime.cudaChannelFormatKindUnsigned),
            sizeInBytes=size,
        )
        sampling = texture.TextureDescriptor(
            filterMode=runtime.cudaFilterModePoint, readMode=runtime.cudaReadModeElementType
        )
        handle = texture.TextureObject(resource, sampling)
        self.base = base
        self.handle = int(handle.ptr)
        _retire_after(self, device, handle)


@lru_cache(512)
def texture(device: int, start: int, end: int, sample_bytes: int) -> Texture | None:
    """A texture from the aligned address below `start`; None if that would be too long for one."""
    base = start - start % limits(device).texture_alignment
    texels = (end - base) // sample_bytes
    return Texture(device, base, texels, sample_bytes) if texels <= limits(device).texels else None
