"""`Frame`: planes of samples, and what they mean."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

import numpy as np

from cudascale.core import formats
from cudascale.core.device import CPU, Device
from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.core.formats import PixelFormat, plane_strides
from cudascale.core.geometry import check_size
from cudascale.core.tags import JPEG, UNTAGGED, Color
from cudascale.memory import arrays, devices
from cudascale.memory.arrays import Array
from cudascale.memory.operands import FrameKey, frame_key
from cudascale.memory.planes import (
    GPU_ALIGNMENT,
    HOST_ALIGNMENT,
    aligned_layout,
    as_block,
    check_planes,
    planes_in_block,
)
from cudascale.plan.keywords import FrameTags, NumberArray, TorchDevice
from cudascale.plan.recipe import TaggedFormat, black
from cudascale.plan.values import as_int

if TYPE_CHECKING:
    import av


def _tag(kind: str) -> property:
    return property(lambda frame: frame.color.name(kind), doc=f"The name of the {kind}; None when untagged.")


class _Size(NamedTuple):
    """A frame's size in pixels. `batch` is None for a single picture."""

    batch: int | None
    height: int
    width: int


class FrameView:
    """A frame as a scaler sees it: a format, a size, tags, and the address of each plane.

    This class is for the package's own use. `Frame` adds the planes themselves. A bare view has none and owns no
    memory, so whoever makes one must keep that memory alive for the call.
    """

    __slots__ = ("__weakref__", "_addresses", "_parent", "_planes", "_size", "borrowed", "color", "key")

    def __init__(self, key: FrameKey, size: _Size, color: Color, addresses: tuple[int, ...] | None) -> None:
        self.key = key
        self.color = color
        self.borrowed = False  # The memory belongs to a library that may reuse it without regard to our stream.
        self._size = size
        self._addresses = addresses  # None where the planes must be asked each time
        self._planes: tuple[Array, ...] = ()
        self._parent: FrameView | None = None  # the batch that this is part of

    def at(self, addresses: tuple[int, ...]) -> "FrameView":
        """A bare view of other memory that is laid out like this frame's."""
        return FrameView(self.key, self._size, self.color, addresses)

    def with_planes(self, planes: Sequence[Array], addresses: tuple[int, ...]) -> "Frame":
        """A frame of other planes with the same types, shapes and strides as this one's. It saves looking at them."""
        frame = Frame.__new__(Frame)
        FrameView.__init__(frame, self.key, self._size, self.color, None if self.key.can_move else addresses)
        frame._planes = tuple(planes)
        return frame

    @property
    def addresses(self) -> tuple[int, ...]:
        return self._addresses or tuple(map(arrays.address_of, self._planes))

    def retag(self, color: Color) -> None:
        """Records what newly written samples mean, also on the batch that this frame is part of."""
        self.color = color
        if self._parent is not None:
            self._parent.retag(color)

    @property
    def batch(self) -> int | None:
        """How many pictures it holds; None for a single one without a batch axis."""
        return self._size.batch

    @property
    def height(self) -> int:
        return self._size.height

    @property
    def width(self) -> int:
        return self._size.width

    @property
    def pixel_format(self) -> PixelFormat:
        return self.key.format

    @property
    def format(self) -> str:
        return self.pixel_format.name

    @property
    def device(self) -> Device:
        return arrays.decode_key(self.key.planes[0]).device

    matrix = _tag("matrix")
    range = _tag("range")
    transfer = _tag("transfer")
    primaries = _tag("primaries")
    chroma_location = _tag("chroma_location")

    @property
    def peak(self) -> float | None:
        return self.color.peak

    def __repr__(self) -> str:
        facts = [f"{self.width}x{self.height} {self.format}", self.device]
        if self.batch is not None:
            facts.append(f"batch={self.batch}")
        if tags := str(self.color):
            facts.append(tags)
        if self.peak:
            facts.append(f"peak={self.peak:g}")
        return f"{type(self).__name__}({', '.join(facts)})"


def planes_of(value: FrameView | Array) -> tuple[Array, ...]:
    """The arrays that hold a frame, or an array alone."""
    return value._planes if isinstance(value, FrameView) else (value,)


class Frame(FrameView):
    """A picture, or a batch of them: one array for each plane of an FFmpeg pixel format, and colour tags.

    A plane is (H, W) or (H, W, C), after a leading axis for a batch. Planes are used where they are, never copied.
    """

    __slots__ = ()

    def __init__(self, planes: Sequence[Array] | Array, format: str, **tags: Unpack[FrameTags]) -> None:
        pixel_format = formats.lookup(format)
        given = planes if isinstance(planes, list | tuple) else [planes]
        adopted = [arrays.adopt(plane) for plane in given]
        color = _color(format, tags)
        borrowed = any(mine is not theirs for mine, theirs in zip(adopted, given, strict=True))
        self._bind(check_planes(adopted, pixel_format), pixel_format, color, borrowed)

    def _bind(self, planes: Sequence[Array], pixel_format: PixelFormat, color: Color, borrowed: bool) -> None:
        addresses, keys = zip(*map(arrays.probe, planes), strict=True)
        key = frame_key(pixel_format, keys)
        shape = planes[0].shape
        *batch, height, width = shape[:-1] if "c" in pixel_format.plane_axes[0] else shape
        size = _Size(batch[0] if batch else None, height, width)
        super().__init__(key, size, color, None if key.can_move else addresses)
        self._planes = tuple(planes)
        self.borrowed = borrowed

    @classmethod
    def wrap(cls, planes: Sequence[Array], pixel_format: PixelFormat, color: Color, borrowed: bool = False) -> Self:
        """For the package's own use: a frame over adopted planes that are known to fit the format."""
        frame = cls.__new__(cls)
        frame._bind(planes, pixel_format, color, borrowed)
        return frame

    @classmethod
    def empty(
        cls,
        format: str,
        width: int,
        height: int,
        device: str | TorchDevice = "cpu",
        batch: int | None = None,
        **tags: Unpack[FrameTags],
    ) -> Self:
        """Allocates a frame in one block, with aligned pitches. Its samples are not set."""
        pixel_format = formats.lookup(format)
        width, height = _checked_size(width, height)
        color = _color(format, tags)
        place = devices.resolve(device)
        batch = None if batch is None else as_int("batch", batch)
        if batch is not None and not 0 <= batch <= sys.maxsize:
            raise InvalidValueError(f"batch must be a count of frames or None, not {quote(batch)}")
        alignment = HOST_ALIGNMENT if place == CPU else GPU_ALIGNMENT
        layout = aligned_layout(pixel_format, width, height, alignment)
        library = arrays.library_on(place)
        buffer = arrays.adopt(library.empty((layout.nbytes * (batch or 1) + alignment,), "uint8", place))
        skip = -arrays.address_of(buffer) % alignment
        planes = []
        for shape, offset, pitch in zip(pixel_format.plane_shapes(width, height), layout.offsets, layout.pitches):
            strides = plane_strides(shape, pitch, pixel_format.sample)
            if batch is not None:
                shape = (batch, *shape)
                strides = (layout.nbytes, *strides)
            planes.append(library.view(buffer, skip + offset, shape, strides, pixel_format.sample))
        return cls.wrap(planes, pixel_format, color)

    @classmethod
    def from_buffer(
        cls,
        buffer: object,
        format: str,
        width: int,
        height: int,
        offsets: Sequence[int] | NumberArray | None = None,
        pitches: int | Sequence[int] | NumberArray | None = None,
        **tags: Unpack[FrameTags],
    ) -> Self:
        """Binds a contiguous block of host or device memory, without a copy.

        `offsets` and `pitches` are in bytes, one for each plane. By default rows and planes follow without gaps.
        """
        pixel_format = formats.lookup(format)
        block = as_block(buffer)
        planes = planes_in_block(block, pixel_format, *_checked_size(width, height), offsets, pitches)
        return cls.wrap(planes, pixel_format, _color(format, tags), borrowed=block is not buffer)

    @classmethod
    def from_av(cls, frame: "av.VideoFrame", **tags: Unpack[FrameTags]) -> Self:
        """Shares a PyAV frame's memory, on the host or the GPU, and takes its tags unless others are given."""
        from cudascale.memory import pyav

        planes, pixel_format, color = pyav.unpack(frame)
        return cls.wrap([arrays.adopt(plane) for plane in planes], pixel_format, color.tagged(**tags), borrowed=True)

    def to_av(self) -> "av.VideoFrame":
        """A PyAV frame with the same tags, which shares this frame's memory where PyAV can."""
        from cudascale.memory import pyav

        if self.batch is not None:
            raise InvalidValueError(f"a PyAV frame is one picture, not a batch of {self.batch}; convert each frame[i]")
        return pyav.pack(self.planes, self.pixel_format, self.width, self.height, self.color)

    @property
    def planes(self) -> tuple[Array, ...]:
        return self._planes

    def to(self, device: str | TorchDevice) -> Self:
        """This frame if it is on `device` already, or else a copy that is."""
        place = devices.resolve(device)
        if place == self.device:
            return self
        return self.wrap([arrays.move(plane, place) for plane in self.planes], self.pixel_format, self.color)

    def copy_from(self, other: "Frame") -> None:
        """Takes the samples and tags of a frame of the same format and size, on any device."""
        if not isinstance(other, Frame):
            raise InvalidTypeError(f"copy_from needs a Frame, not {type(other).__name__}")
        if any(getattr(self, name) != getattr(other, name) for name in ("format", "width", "height", "batch")):
            raise InvalidValueError(f"cannot copy {other} into {self}; use scale(..., out=) to change size or format")
        self._begin_write()
        self._take_samples(other)

    def _take_samples(self, other: "Frame") -> None:
        for mine, theirs in zip(self.planes, other.planes, strict=True):
            arrays.copy(mine, theirs)
        meta = arrays.meta_of(other.planes[0])
        if other.borrowed and meta.device.gpu is not None:  # Its owner may reuse it at once.
            arrays.cupy_stream(meta.library.current_stream(meta.device.gpu)).synchronize()
        self.retag(other.color)

    def clear(self) -> None:
        """Sets every pixel to opaque black."""
        self._begin_write()
        pixel_format = self.pixel_format
        levels = black(TaggedFormat(pixel_format, self.color.assumed(pixel_format.family, self.width, self.height)))
        for component, level in zip(pixel_format.components, levels, strict=True):
            meta = arrays.meta_of(self.planes[component.plane])
            with arrays.working_on(meta.library, meta.device):
                plane = meta.library.native(self.planes[component.plane])
                pixels = plane if plane.ndim == (3 if self.batch is None else 4) else plane[..., None]
                pixels[..., component.first :: component.every, component.channel] = level

    @contextmanager
    def map(self) -> Iterator[tuple[np.ndarray, ...]]:
        """The planes as NumPy arrays to read or write. A GPU frame's are written back on exit."""
        host = self.to("cpu")
        try:
            yield tuple(arrays.LIBRARIES[type(plane)].native(plane) for plane in host.planes)
        finally:
            if host is not self:
                self._take_samples(host)
            for plane in self.planes:
                arrays.LIBRARIES[type(plane)].mark_written(plane)

    def _begin_write(self) -> None:
        if not all(arrays.meta_of(plane).writable for plane in self.planes):
            raise InvalidValueError(f"{self} is read-only; bind writable memory, or allocate with Frame.empty")
        for plane in self.planes:
            arrays.begin_write(plane)

    def __getitem__(self, index: int | slice) -> Self:
        """One frame of a batch, or a part of it, sharing its memory."""
        if self.batch is None:
            raise InvalidTypeError(f"{self} is one picture, and only a batch can be indexed")
        if not isinstance(index, slice) and not -self.batch <= as_int("an index", index) < self.batch:
            raise IndexError(f"index {quote(index)} is outside a batch of {self.batch}")
        view = self.wrap([plane[index] for plane in self.planes], self.pixel_format, self.color, self.borrowed)
        view._parent = self
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.planes, self.format, self.color)


def _restore(planes: Sequence[Array], format: str, color: Color) -> Frame:
    return Frame.wrap([arrays.adopt(plane) for plane in planes], formats.lookup(format), color)


def _color(format: str, tags: FrameTags) -> Color:
    return (JPEG if formats.implies_full_range(format) else UNTAGGED).tagged(**tags)


def _checked_size(width: object, height: object) -> tuple[int, int]:
    size = as_int("width", width), as_int("height", height)
    check_size(*size)
    return size
