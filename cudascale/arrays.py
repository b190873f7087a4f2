"""NumPy, CuPy and torch arrays behind one small interface. Neither CuPy nor torch is imported before it is met."""

import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import addressof, c_char
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cudascale.devices import load_cupy, resolve
from cudascale.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError
from cudascale.formats import SAMPLE_BYTES

type Array = Any
HOST = -1  # in place of a GPU's number
Shape = tuple[int, ...]


class Meta(NamedTuple):
    """All about an array but its address."""

    kind: "Kind"
    device: int
    sample: str
    shape: Shape
    strides: Shape  # in bytes
    writable: bool = True

    @property
    def is_dense(self) -> bool:
        triples = zip(self.shape, self.strides, dense_strides(self.shape, self.sample), strict=True)
        return 0 in self.shape or all(length == 1 or stride == dense for length, stride, dense in triples)

    @property
    def span(self) -> tuple[int, int]:
        """The bytes, relative to its address, from the array's lowest sample to just past its highest."""
        return span(self.shape, self.strides, SAMPLE_BYTES[self.sample])


def span(shape: Sequence[int], strides: Sequence[int], item_bytes: int) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0) + item_bytes


@lru_cache(256)
def dense_strides(shape: Shape, sample: str) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * SAMPLE_BYTES[sample] for axis in range(len(shape)))


class Kind:
    """NumPy, and the base for the other libraries."""

    def probe(self, array: Array) -> tuple[int, Any]:
        """The address, and a key that is quick to make and that `meta` can spell out."""
        return self.address(array), (self, HOST, array.dtype, array.shape, array.strides, array.flags.writeable)

    def meta(self, key: Any) -> Meta:
        return Meta(self, key[1], str(key[2]), *key[3:])

    def empty(self, shape: Shape, sample: str, device: int) -> Array:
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

    def current_stream(self, device: int) -> int:
        return load_cupy().cuda.get_current_stream(device).ptr

    def native(self, array: Array) -> Array:
        """The same memory as a NumPy or CuPy array."""
        return array

    def refuse_gradient(self, array: Array) -> None:
        """Raises if overwriting the array would leave its library computing gradients for values that are gone."""

    def mark_written(self, array: Array) -> None:
        """Tells the array's library that its memory is being written from outside."""


class _CuPy(Kind):
    def address(self, array: Array) -> int:
        return array.data.ptr

    def probe(self, array: Array) -> tuple[int, Any]:
        data = array.data
        return data.ptr, (self, data.device_id, array.dtype, array.shape, array.strides)

    def empty(self, shape: Shape, sample: str, device: int) -> Array:
        cupy = load_cupy()
        try:
            if cupy.cuda.runtime.getDevice() == device:
                return cupy.ndarray(shape, sample)
            with cupy.cuda.Device(device):
                return cupy.ndarray(shape, sample)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Shape, sample: str) -> Array:
        return load_cupy().ndarray(shape, sample, buffer.data + offset, strides)


class _Torch(Kind):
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
        sample, strides = str(dtype).removeprefix("torch."), tuple(stride * dtype.itemsize for stride in strides)
        return Meta(self, HOST if device.type == "cpu" else device.index, sample, tuple(shape), strides)

    def empty(self, shape: Shape, sample: str, device: int) -> Array:
        torch = sys.modules["torch"]
        try:
            return torch.empty(shape, dtype=getattr(torch, sample), device="cpu" if device == HOST else device)
        except torch.cuda.OutOfMemoryError as error:
            raise out_of_memory(error) from None

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Shape, sample: str) -> Array:
        torch, size = sys.modules["torch"], SAMPLE_BYTES[sample]
        raw = buffer.detach().view(-1).view(torch.uint8)[offset:]
        return (
            raw[: len(raw) // size * size].view(getattr(torch, sample)).as_strided(shape, [s // size for s in strides])
        )

    def current_stream(self, device: int) -> int:
        # The public torch.cuda.current_stream takes as long as a whole launch.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device))

    def refuse_gradient(self, array: Array) -> None:
        if array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise InvalidValueError(
                "cannot write into a tensor that requires a gradient; pass its detach(), or call under torch.no_grad()"
            )

    def mark_written(self, array: Array) -> None:
        # Autograd compares versions to notice that a tensor which it saved for the backward pass has been changed.
        sys.modules["torch"].autograd.graph.increment_version(array)

    def leave_to_allocator(self, many: Sequence[Array], device: int, handle: int) -> list[Array]:
        """Tells torch's allocator that its memory is in use on the current stream, and returns the other arrays."""
        stream, others = _torch_stream(device, handle), []
        for array in many:
            # The allocator cannot protect memory that torch only wraps, as from DLPack. Such storage is not resizable.
            if KINDS.get(type(array)) is self and array.untyped_storage().resizable():
                array.record_stream(stream)
            else:
                others.append(array)
        return others

    def native(self, array: Array) -> Array:
        torch = sys.modules["torch"]
        bits = array.detach().view(torch.uint16) if array.dtype == torch.bfloat16 else array.detach()
        return load_cupy().from_dlpack(bits) if array.is_cuda else bits.numpy()


@lru_cache(256)
def _torch_stream(device: int, handle: int) -> Any:
    return sys.modules["torch"].cuda.current_stream(device)


NUMPY, CUPY, TORCH = Kind(), _CuPy(), _Torch()
KINDS: dict[type, Kind] = {np.ndarray: NUMPY}  # grows as types are met


def out_of_memory(error: Exception) -> OutOfMemoryError:
    cause = str(error).partition(". ")[0]
    return OutOfMemoryError(f"the GPU is out of memory ({cause}); use a smaller batch, or free other arrays")


def kind_of(value: object) -> Kind | None:
    if type(value) not in KINDS:
        for module, name, kind in ("numpy", "ndarray", NUMPY), ("cupy", "ndarray", CUPY), ("torch", "Tensor", TORCH):
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                KINDS[type(value)] = kind
    return KINDS.get(type(value))


def adopt(value: object, *, writable: bool = False) -> Array:
    """`value` itself if it is a NumPy, CuPy or torch array; otherwise a NumPy or CuPy view of its memory."""
    if kind_of(value):
        return value
    mode = getattr(value, "mode", None) if hasattr(value, "__array_interface__") else None  # as a Pillow image has
    if isinstance(mode, str) and mode not in ("L", "LA", "RGB", "RGBA", "I;16", "F"):
        raise InvalidTypeError(
            f"the samples of a mode {mode} image are not gray or RGB levels; use .convert('RGB') first"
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
        raise InvalidTypeError(f"cannot use the memory of this {type(value).__name__}: {error}") from None
    return np.asarray(value) if hasattr(value, "__array_interface__") else None


def probe(array: Array) -> tuple[int, Hashable]:
    return KINDS[type(array)].probe(array)


def begin_write(array: Array) -> None:
    """Every write into a caller's array starts with this, since we write by address, unseen by its library."""
    kind = KINDS[type(array)]
    kind.refuse_gradient(array)
    kind.mark_written(array)


def meta_of(array: Array) -> Meta:
    return spell_out(probe(array)[1])


@lru_cache(256)
def spell_out(key: Any) -> Meta:
    return key[0].meta(key)


def check_samples(meta: Meta, what: str) -> None:
    if meta.sample not in SAMPLE_BYTES or meta.sample == "bfloat16":
        raise InvalidTypeError(f"{what} is {meta.sample}; convert it to uint8, uint16, float16 or float32")
    if any(stride % SAMPLE_BYTES[meta.sample] for stride in meta.strides):
        raise InvalidValueError(
            f"{what} has strides {meta.strides}, which split its {meta.sample} samples; pass a copy"
        )


def device_name(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def device_number(name: str) -> int:
    resolved = resolve(name)
    return HOST if resolved == "cpu" else int(resolved[5:])


def kind_on(device: int, like: Kind = NUMPY) -> Kind:
    """The library that holds `like`'s arrays on a device."""
    return like if like is TORCH else NUMPY if device == HOST else CUPY


class _Handle(NamedTuple):
    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


@lru_cache(256)
def cupy_stream(handle: int) -> Any:
    """A CuPy view of a stream, which does not own it."""
    stream = load_cupy().cuda.Stream
    return stream.from_external(_Handle(handle)) if handle else stream.null


@contextmanager
def working_on(kind: Kind, device: int) -> Iterator[None]:
    """Makes CuPy work on this device, on the stream that is current for `kind`."""
    if device == HOST:
        yield
        return
    try:
        with load_cupy().cuda.Device(device):
            if kind is TORCH:
                with cupy_stream(kind.current_stream(device)):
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
    lead = to if origin.device == HOST else origin
    with working_on(lead.kind, lead.device):
        if to.device == origin.device:
            to.kind.native(target)[...] = origin.kind.native(source)
            wait = to.kind is not origin.kind and to.device != HOST  # The target's library may be on another stream.
        elif to.is_dense and origin.is_dense and HOST in (to.device, origin.device):
            cuda, addresses = load_cupy().cuda, (to.kind.address(target), origin.kind.address(source))
            cuda.runtime.memcpyAsync(
                *addresses, target.nbytes, cuda.runtime.memcpyDefault, cuda.get_current_stream().ptr
            )
            wait = wait or to.device == HOST
        else:  # by way of a dense copy on whichever side needs one, or of the host between two GPUs
            side = (
                origin if not origin.is_dense else to if not to.is_dense else origin._replace(kind=NUMPY, device=HOST)
            )
            staged = adopt(side.kind.empty(to.shape, to.sample, side.device))
            copy(staged, source)
            copy(target, staged, wait=wait)
            wait = False
        if wait:
            load_cupy().cuda.get_current_stream().synchronize()


def move(array: Array, device: int, *, wait: bool = True) -> Array:
    """A contiguous copy on another device."""
    meta = meta_of(array)
    moved = adopt(kind_on(device, meta.kind).empty(meta.shape, meta.sample, device))
    copy(moved, array, wait=wait)
    return moved


def overlap(address: int, meta: Meta, other_address: int, other: Meta) -> bool:
    """Whether two arrays on one device share a byte. No memory is read."""

    class Outline:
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
