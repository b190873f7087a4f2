"""NumPy, CuPy and torch arrays behind one small interface. Neither CuPy nor torch is imported before it is met."""

import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import addressof, c_char
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cudascale.core.device import CPU, Device, gpu_device
from cudascale.core.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, one_line
from cudascale.core.formats import SAMPLE_BYTES
from cudascale.memory.devices import load_cupy

type Array = Any  # NumPy's, CuPy's or torch's
Shape = tuple[int, ...]


class ByteSpan(NamedTuple):
    """The bytes, relative to an array's address, from its lowest sample to just past its highest."""

    low: Any  # an int, or for many arrays at once a NumPy array of them
    high: Any


class Meta(NamedTuple):
    """An array's metadata: all about it but its address."""

    library: "ArrayLibrary"
    device: Device
    sample: str
    shape: Shape
    strides: Shape  # in bytes
    writable: bool = True

    @property
    def is_dense(self) -> bool:
        triples = zip(self.shape, self.strides, dense_strides(self.shape, self.sample), strict=True)
        return 0 in self.shape or all(length == 1 or stride == dense for length, stride, dense in triples)

    @property
    def is_broadcast(self) -> bool:
        """Whether several of its samples are one in memory."""
        pairs = zip(self.shape, self.strides, strict=True)
        return 0 not in self.shape and any(length > 1 and stride == 0 for length, stride in pairs)

    @property
    def span(self) -> ByteSpan:
        return span(self.shape, self.strides, SAMPLE_BYTES[self.sample])


def span(shape: Sequence[Any], strides: Sequence[Any], item_bytes: int) -> ByteSpan:
    """Each length and stride is an int, or for many arrays at once a NumPy array of them."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    distance = sum(map(abs, reaches))
    low = (sum(reaches) - distance) // 2  # the sum of the negative reaches
    return ByteSpan(low, low + distance + item_bytes)


def spans_meet(addresses: np.ndarray, spans: ByteSpan, other_address: int, other: ByteSpan) -> np.ndarray:
    """Which of many arrays lie close enough to another that they may overlap it."""
    return (addresses + spans.low < other_address + other.high) & (addresses + spans.high > other_address + other.low)


@lru_cache(256)
def dense_strides(shape: Shape, sample: str) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * SAMPLE_BYTES[sample] for axis in range(len(shape)))


class ArrayLibrary:
    """The interface to one library's arrays. This base class is NumPy's."""

    def probe(self, array: Array) -> tuple[int, Any]:
        """The address, and a key that is quick to make and that `meta` can decode. It starts with `self`."""
        return self.address(array), (self, array.dtype, array.shape, array.strides, array.flags.writeable)

    def meta(self, key: Any) -> Meta:
        _, dtype, shape, strides, writable = key
        return Meta(self, CPU, str(dtype), shape, strides, writable)

    def empty(self, shape: Shape, sample: str, device: Device) -> Array:
        try:
            return np.empty(shape, sample)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(
                f"the host has no memory for {sample} of shape {shape}; use a smaller batch"
            ) from None

    def address(self, array: Array) -> int:
        # `ctypes.data` builds an object each time, which takes as long as scaling a thumbnail.
        quick = array.flags.carray and array.size and array.dtype.kind in "uf"
        return addressof(c_char.from_buffer(array)) if quick else array.ctypes.data

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Shape, sample: str) -> Array:
        """Samples inside a contiguous buffer; `offset` and `strides` are in bytes."""
        return np.ndarray(shape, sample, buffer, offset, strides)

    def current_stream(self, gpu: int) -> int:
        return load_cupy().cuda.get_current_stream(gpu).ptr

    def native(self, array: Array) -> Array:
        """The same memory as a NumPy or CuPy array."""
        return array

    def refuse_gradient(self, array: Array) -> None:
        """Raises if overwriting the array would leave its library computing gradients for values that are gone."""

    def mark_written(self, array: Array) -> None:
        """Tells the array's library that its memory is being written from outside."""


class _CuPy(ArrayLibrary):
    """CuPy's arrays."""

    def address(self, array: Array) -> int:
        return array.data.ptr

    def probe(self, array: Array) -> tuple[int, Any]:
        data = array.data
        return data.ptr, (self, data.device_id, array.dtype, array.shape, array.strides)

    def meta(self, key: Any) -> Meta:
        _, gpu, dtype, shape, strides = key
        return Meta(self, gpu_device(gpu), str(dtype), shape, strides)

    def empty(self, shape: Shape, sample: str, device: Device) -> Array:
        cupy = load_cupy()
        try:
            if cupy.cuda.runtime.getDevice() == device.gpu:
                return cupy.ndarray(shape, sample)
            with cupy.cuda.Device(device.gpu):
                return cupy.ndarray(shape, sample)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Shape, sample: str) -> Array:
        return load_cupy().ndarray(shape, sample, buffer.data + offset, strides)


class _Torch(ArrayLibrary):
    """torch's tensors, on the host or a GPU."""

    def address(self, array: Array) -> int:
        return array.data_ptr()

    def probe(self, array: Array) -> tuple[int, Any]:
        try:
            return array.data_ptr(), (self, array.device, array.dtype, array.shape, array.stride())
        except RuntimeError:
            raise InvalidTypeError("the tensor has no plain memory; if it is sparse, use to_dense()") from None

    def meta(self, key: Any) -> Meta:
        _, device, dtype, shape, strides = key
        if device.type not in ("cpu", "cuda"):
            raise InvalidValueError(f"the tensor is on {device}; move it to the CPU or a CUDA device")
        place = CPU if device.type == "cpu" else gpu_device(device.index)
        byte_strides = tuple(stride * dtype.itemsize for stride in strides)
        return Meta(self, place, str(dtype).removeprefix("torch."), tuple(shape), byte_strides)

    def empty(self, shape: Shape, sample: str, device: Device) -> Array:
        torch = sys.modules["torch"]
        try:
            return torch.empty(shape, dtype=getattr(torch, sample), device="cpu" if device.gpu is None else device.gpu)
        except torch.cuda.OutOfMemoryError as error:
            raise out_of_memory(error) from None

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Shape, sample: str) -> Array:
        torch = sys.modules["torch"]
        size = SAMPLE_BYTES[sample]
        raw = buffer.detach().view(-1).view(torch.uint8)[offset:]
        return (
            raw[: len(raw) // size * size].view(getattr(torch, sample)).as_strided(shape, [s // size for s in strides])
        )

    def current_stream(self, gpu: int) -> int:
        # The public torch.cuda.current_stream takes as long as a whole launch.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))

    def refuse_gradient(self, array: Array) -> None:
        if array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise InvalidValueError(
                "cannot write into a tensor that requires a gradient; pass its detach(), or call under torch.no_grad()"
            )

    def mark_written(self, array: Array) -> None:
        # Autograd compares versions to notice that a tensor which it saved for the backward pass has been changed.
        sys.modules["torch"].autograd.graph.increment_version(array)

    def leave_to_allocator(self, many: Sequence[Array], gpu: int, handle: int) -> list[Array]:
        """Tells torch's allocator that its memory is in use on the current stream, and returns the other arrays."""
        stream = _torch_stream(gpu, handle)
        others = []
        for array in many:
            # The allocator cannot protect memory that torch only wraps, as from DLPack. Such storage is not resizable.
            if LIBRARIES.get(type(array)) is self and array.untyped_storage().resizable():
                array.record_stream(stream)
            else:
                others.append(array)
        return others

    def native(self, array: Array) -> Array:
        torch = sys.modules["torch"]
        bits = array.detach().view(torch.uint16) if array.dtype == torch.bfloat16 else array.detach()
        return load_cupy().from_dlpack(bits) if array.is_cuda else bits.numpy()


@lru_cache(256)
def _torch_stream(gpu: int, handle: int) -> Any:
    return sys.modules["torch"].cuda.current_stream(gpu)


NUMPY, CUPY, TORCH = ArrayLibrary(), _CuPy(), _Torch()
LIBRARIES: dict[type, ArrayLibrary] = {np.ndarray: NUMPY}  # grows as types are met


def out_of_memory(error: Exception) -> OutOfMemoryError:
    cause = str(error).partition(". ")[0]
    return OutOfMemoryError(f"the GPU is out of memory ({cause}); use a smaller batch, or free other arrays")


def library_of(value: object) -> ArrayLibrary | None:
    if type(value) not in LIBRARIES:
        for module, name, library in ("numpy", "ndarray", NUMPY), ("cupy", "ndarray", CUPY), ("torch", "Tensor", TORCH):
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                LIBRARIES[type(value)] = library
    return LIBRARIES.get(type(value))


def adopt(value: object, *, writable: bool = False) -> Array:
    """`value` itself if it is a NumPy, CuPy or torch array; otherwise a NumPy or CuPy view of its memory."""
    if library_of(value):
        return value
    mode = getattr(value, "mode", None) if hasattr(value, "__array_interface__") else None  # as a Pillow image has
    if isinstance(mode, str) and mode not in ("L", "LA", "RGB", "RGBA", "I;16", "F"):
        raise InvalidTypeError(
            f"the samples of a mode {one_line(mode)} image are not gray or RGB levels; use .convert('RGB') first"
        )
    array = _import(value, writable)
    if array is None:
        raise InvalidTypeError(f"expected an array (NumPy, CuPy, torch or DLPack), not {type(value).__name__}")
    return adopt(array)


def _import(value: Any, writable: bool) -> Array | None:
    try:
        if writable and getattr(value, "__cuda_array_interface__", {"data": (0, False)})["data"][1]:
            raise BufferError("it is read-only")
        if hasattr(value, "__dlpack_device__"):
            place, number = value.__dlpack_device__()
            if place not in (2, 13):  # DLPack's kDLCUDA and kDLCUDAManaged
                return np.from_dlpack(value)
            with load_cupy().cuda.Device(number):
                return load_cupy().from_dlpack(value)
        if hasattr(value, "__cuda_array_interface__"):
            return load_cupy().asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidTypeError(
            f"cannot use the memory of this {type(value).__name__}: {one_line(error, 200)}"
        ) from None
    return np.asarray(value) if hasattr(value, "__array_interface__") else None


def probe(array: Array) -> tuple[int, Hashable]:
    return LIBRARIES[type(array)].probe(array)


def address_of(array: Array) -> int:
    return LIBRARIES[type(array)].address(array)


def begin_write(array: Array) -> None:
    """Every write into a caller's array starts with this, since we write by address, unseen by its library."""
    library = LIBRARIES[type(array)]
    library.refuse_gradient(array)
    library.mark_written(array)


def meta_of(array: Array) -> Meta:
    _, key = probe(array)
    return decode_key(key)


@lru_cache(256)
def decode_key(key: Any) -> Meta:
    library, *_ = key
    return library.meta(key)


def check_samples(meta: Meta, what: str) -> None:
    if meta.sample not in SAMPLE_BYTES or meta.sample == "bfloat16":
        raise InvalidTypeError(f"{what} is {one_line(meta.sample)}; convert it to uint8, uint16, float16 or float32")
    if any(stride % SAMPLE_BYTES[meta.sample] for stride in meta.strides):
        raise InvalidValueError(
            f"{what} has strides {meta.strides}, which split its {meta.sample} samples; pass a copy"
        )


def library_on(device: Device, like: ArrayLibrary = NUMPY) -> ArrayLibrary:
    """The library that holds `like`'s arrays on a device."""
    if like is TORCH:
        return TORCH
    return NUMPY if device == CPU else CUPY


class _Handle(NamedTuple):
    """A cudaStream_t in the form that CuPy takes from other libraries."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


@lru_cache(256)
def cupy_stream(handle: int) -> Any:
    """A CuPy view of a stream, which does not own it."""
    stream = load_cupy().cuda.Stream
    return stream.from_external(_Handle(handle)) if handle else stream.null


@contextmanager
def working_on(library: ArrayLibrary, device: Device) -> Iterator[None]:
    """Makes CuPy work on this device, on the stream that is current for `library`."""
    if device.gpu is None:
        yield
        return
    try:
        with load_cupy().cuda.Device(device.gpu):
            if library is TORCH:
                with cupy_stream(library.current_stream(device.gpu)):
                    yield
            else:
                yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise out_of_memory(error) from None


def copy(target: Array, source: Array, *, wait: bool = True) -> None:
    """Copies between arrays of one shape and type, on any devices.

    Host memory is done with on return, unless it is a source and the caller undertakes to `wait` for the stream itself.
    """
    to, origin = meta_of(target), meta_of(source)
    on_gpu = to if origin.device == CPU else origin
    with working_on(on_gpu.library, on_gpu.device):
        if to.device == origin.device:
            to.library.native(target)[...] = origin.library.native(source)
            # The target's library may be on another stream.
            wait = to.library is not origin.library and to.device != CPU
        elif to.is_dense and origin.is_dense and CPU in (to.device, origin.device):
            cuda = load_cupy().cuda
            addresses = to.library.address(target), origin.library.address(source)
            cuda.runtime.memcpyAsync(
                *addresses, target.nbytes, cuda.runtime.memcpyDefault, cuda.get_current_stream().ptr
            )
            wait = wait or to.device == CPU
        else:
            staged = _staging_array(to, origin)
            copy(staged, source)
            copy(target, staged, wait=wait)
            wait = False
        if wait:
            load_cupy().cuda.get_current_stream().synchronize()


def _staging_array(to: Meta, origin: Meta) -> Array:
    """A dense array beside whichever end of a copy is not dense, or on the host for a copy between two GPUs."""
    for end in origin, to:
        if not end.is_dense:
            return adopt(end.library.empty(to.shape, to.sample, end.device))
    return NUMPY.empty(to.shape, to.sample, CPU)


def move(array: Array, device: Device, *, wait: bool = True) -> Array:
    """A contiguous copy on another device."""
    meta = meta_of(array)
    moved = adopt(library_on(device, meta.library).empty(meta.shape, meta.sample, device))
    copy(moved, array, wait=wait)
    return moved


def overlap(address: int, meta: Meta, other_address: int, other: Meta) -> bool:
    """Whether two arrays on one device share a byte. No memory is read."""

    class Outline:
        """An array's addresses, in a form that NumPy takes for an array of its own."""

        def __init__(self, at: int, of: Meta) -> None:
            typestr = f"|V{SAMPLE_BYTES[of.sample]}"
            self.__array_interface__ = {
                "data": (at, True),
                "shape": of.shape,
                "strides": of.strides,
                "typestr": typestr,
                "version": 3,
            }

    try:
        return np.shares_memory(
            np.asarray(Outline(address, meta)), np.asarray(Outline(other_address, other)), max_work=10**6
        )
    except np.exceptions.TooHardError:
        return True
