"""`Frame`: planes of samples, and what they mean."""

from collections.abc import Buffer, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cudascale import arrays, formats
from cudascale.arrays import HOST, Array, Meta, Shape
from cudascale.errors import InvalidTypeError, InvalidValueError
from cudascale.formats import SAMPLE_BYTES, PixelFormat, plane_strides, row_bytes
from cudascale.geometry import check_size
from cudascale.operands import frame_key
from cudascale.options import whole
from cudascale.recipe import Encoding, black
from cudascale.tags import JPEG, Color, Tag

if TYPE_CHECKING:
    import av

# What vector loads, textures and video engines all accept.
_PITCH_ALIGNMENT = {"host": 64, "gpu": 256}


def _tag(kind: str) -> property:
    return property(lambda frame: frame.color.name(kind), doc=f"The name of the {kind}; None when untagged.")


class Frame:
    """A picture, or a batch of them: one array for each plane of an FFmpeg pixel format, and colour tags.

    A plane is (H, W) or (H, W, C), after a leading axis for a batch. Planes are used where they are, never copied.
    """

    # `_addresses` and `key` are what a call needs from the planes, gathered once. `borrowed` says that the memory
    # belongs to a library which may reuse it without regard to our stream.
    __slots__ = ("__weakref__", "_addresses", "_extent", "_parent", "_planes", "borrowed", "color", "key")

    def __init__(
        self,
        planes: Sequence[Array],
        format: str,
        *,
        matrix: Tag = None,
        range: Tag = None,
        transfer: Tag = None,
        primaries: Tag = None,
        chroma_location: Tag = None,
        peak: float | None = None,
    ) -> None:
        pixel_format = formats.lookup(format)
        given = planes if isinstance(planes, list | tuple) else [planes]
        adopted = [arrays.adopt(plane) for plane in given]
        color = _color(
            format,
            peak=peak,
            matrix=matrix,
            range=range,
            transfer=transfer,
            primaries=primaries,
            chroma_location=chroma_location,
        )
        borrowed = any(mine is not theirs for mine, theirs in zip(adopted, given, strict=True))
        self._bind(_checked(adopted, pixel_format), pixel_format, color, borrowed)

    def _bind(self, planes: Sequence[Array], pixel_format: PixelFormat, color: Color, borrowed: bool) -> None:
        self._planes, self.color, self.borrowed = tuple(planes), color, borrowed
        addresses, keys = zip(*map(arrays.probe, planes), strict=True)
        # torch can move a tensor's storage, as it does to share it with another process.
        self._addresses = None if any(key[0] is arrays.TORCH for key in keys) else addresses
        self._parent: Frame | None = None
        self.key = frame_key(pixel_format, keys)
        shape = tuple(planes[0].shape[: -1 if "c" in pixel_format.plane_axes[0] else None])
        self._extent = shape[0] if len(shape) == 3 else None, shape[-2], shape[-1]

    @classmethod
    def wrap(cls, planes: Sequence[Array], pixel_format: PixelFormat, color: Color, borrowed: bool = False) -> Self:
        """A frame over adopted planes that are known to fit the format."""
        frame = cls.__new__(cls)
        frame._bind(planes, pixel_format, color, borrowed)
        return frame

    def over(self, planes: Sequence[Array], addresses: tuple[int, ...]) -> Self:
        """This frame over other planes of the same types, shapes and strides. It saves looking at them."""
        frame = self.__new__(type(self))
        frame._planes, frame._addresses = tuple(planes), None if self._addresses is None else addresses
        frame.borrowed, frame._parent = False, None
        frame.key, frame.color, frame._extent = self.key, self.color, self._extent
        return frame

    @classmethod
    def empty(
        cls, format: str, width: int, height: int, device: str = "cpu", batch: int | None = None, **tags: Any
    ) -> Self:
        """Allocates a frame in one block, with aligned pitches. Its samples are not set."""
        pixel_format, shapes = _shapes(format, width, height)
        color, number = _color(format, **tags), arrays.device_number(device)
        if batch is not None and (batch := whole("batch", batch)) < 0:
            raise InvalidValueError(f"batch must be a count of frames or None, not {batch}")
        alignment = _PITCH_ALIGNMENT["host" if number == HOST else "gpu"]
        pitches = [-(-row_bytes(shape, pixel_format.sample) // alignment) * alignment for shape in shapes]
        *offsets, total = _one_after_another(shapes, pitches)
        kind = arrays.kind_on(number)
        buffer = arrays.adopt(kind.empty((total * (batch or 1) + alignment,), "uint8", number))
        skip = -arrays.probe(buffer)[0] % alignment
        lead = ((), ()) if batch is None else ((batch,), (total,))
        planes = [
            kind.view(
                buffer,
                skip + offset,
                lead[0] + shape,
                lead[1] + plane_strides(shape, pitch, pixel_format.sample),
                pixel_format.sample,
            )
            for shape, offset, pitch in zip(shapes, offsets, pitches, strict=True)
        ]
        return cls.wrap(planes, pixel_format, color)

    @classmethod
    def from_buffer(
        cls,
        buffer: Any,
        format: str,
        width: int,
        height: int,
        offsets: Sequence[int] | None = None,
        pitches: Sequence[int] | None = None,
        **tags: Any,
    ) -> Self:
        """Binds a contiguous block of host or device memory, without a copy.

        `offsets` and `pitches` are in bytes, one for each plane. By default rows and planes follow without gaps.
        """
        pixel_format, shapes = _shapes(format, width, height)
        block, size = _block(buffer), SAMPLE_BYTES[pixel_format.sample]
        rows = [row_bytes(shape, pixel_format.sample) for shape in shapes]
        pitches = rows if pitches is None else _per_plane("pitches", pitches, len(shapes))
        offsets = (
            _one_after_another(shapes, pitches)[:-1] if offsets is None else _per_plane("offsets", offsets, len(shapes))
        )
        address, kind, planes = arrays.probe(block)[0], arrays.KINDS[type(block)], []
        for index, (shape, offset, pitch, row) in enumerate(zip(shapes, offsets, pitches, rows, strict=True)):
            if pitch < row:
                raise InvalidValueError(f"plane {index} has rows of {row} bytes, so its pitch cannot be {pitch}")
            if (address + offset) % size or pitch % size:
                raise InvalidValueError(
                    f"plane {index}'s address and pitch must be multiples of its {size}-byte samples"
                )
            if offset < 0 or (end := offset + (shape[0] - 1) * pitch + row) > block.nbytes:
                reach = f"starts at byte {offset}" if offset < 0 else f"ends at byte {end:,}"
                raise InvalidValueError(
                    f"plane {index} of {width}x{height} {format} {reach}, but the buffer has {block.nbytes:,} bytes"
                )
            planes.append(
                kind.view(block, offset, shape, plane_strides(shape, pitch, pixel_format.sample), pixel_format.sample)
            )
        return cls.wrap(planes, pixel_format, _color(format, **tags), block is not buffer)

    @classmethod
    def from_av(cls, frame: "av.VideoFrame", **tags: Any) -> Self:
        """Shares a PyAV frame's memory, on the host or the GPU, and takes its tags unless others are given."""
        from cudascale import pyav

        planes, pixel_format, color = pyav.unpack(frame)
        return cls.wrap([arrays.adopt(plane) for plane in planes], pixel_format, color.tagged(**tags), borrowed=True)

    def to_av(self) -> "av.VideoFrame":
        """A PyAV frame with the same tags, which shares this frame's memory where PyAV can."""
        from cudascale import pyav

        if self.batch is not None:
            raise InvalidValueError(f"a PyAV frame is one picture, not a batch of {self.batch}; convert each frame[i]")
        return pyav.pack(self.planes, self.pixel_format, self.width, self.height, self.color)

    @property
    def planes(self) -> tuple[Array, ...]:
        return self._planes

    @property
    def addresses(self) -> tuple[int, ...]:
        return self._addresses or tuple(arrays.KINDS[type(plane)].address(plane) for plane in self._planes)

    def retag(self, color: Color) -> None:
        """Records what newly written samples mean, also on the batch that this frame is part of."""
        self.color = color
        if self._parent is not None:
            self._parent.retag(color)

    @property
    def batch(self) -> int | None:
        """How many pictures it holds; None for a single one without a batch axis."""
        return self._extent[0]

    @property
    def height(self) -> int:
        return self._extent[1]

    @property
    def width(self) -> int:
        return self._extent[2]

    @property
    def pixel_format(self) -> PixelFormat:
        return self.key.format

    @property
    def format(self) -> str:
        return self.pixel_format.name

    @property
    def device(self) -> str:
        return arrays.device_name(arrays.meta_of(self.planes[0]).device)

    matrix, range, transfer = _tag("matrix"), _tag("range"), _tag("transfer")
    primaries, chroma_location = _tag("primaries"), _tag("chroma_location")

    @property
    def peak(self) -> float | None:
        return self.color.peak

    def to(self, device: str) -> Self:
        """This frame if it is on `device` already, or else a copy that is."""
        number = arrays.device_number(device)
        if arrays.device_name(number) == self.device:
            return self
        return self.wrap([arrays.move(plane, number) for plane in self.planes], self.pixel_format, self.color)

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
        if (
            other.borrowed and (meta := arrays.meta_of(other.planes[0])).device != HOST
        ):  # Its owner may reuse it at once.
            arrays.cupy_stream(meta.kind.current_stream(meta.device)).synchronize()
        self.retag(other.color)

    def clear(self) -> None:
        """Sets every pixel to opaque black."""
        self._begin_write()
        pixel_format = self.pixel_format
        levels = black(Encoding(pixel_format, self.color.assumed(pixel_format.family, self.width, self.height)))
        for component, level in zip(pixel_format.components, levels, strict=True):
            meta = arrays.meta_of(self.planes[component.plane])
            with arrays.working_on(meta.kind, meta.device):
                plane = meta.kind.native(self.planes[component.plane])
                pixels = plane if plane.ndim == (3 if self.batch is None else 4) else plane[..., None]
                pixels[..., component.first :: component.every, component.channel] = level

    @contextmanager
    def map(self) -> Iterator[tuple[np.ndarray, ...]]:
        """The planes as NumPy arrays to read or write. A GPU frame's are written back on exit."""
        host = self.to("cpu")
        try:
            yield tuple(arrays.KINDS[type(plane)].native(plane) for plane in host.planes)
        finally:
            if host is not self:
                self._take_samples(host)
            for plane in self.planes:
                arrays.KINDS[type(plane)].mark_written(plane)

    def _begin_write(self) -> None:
        if not all(arrays.meta_of(plane).writable for plane in self.planes):
            raise InvalidValueError(f"{self} is read-only; bind writable memory, or allocate with Frame.empty")
        for plane in self.planes:
            arrays.begin_write(plane)

    def __getitem__(self, index: int | slice) -> Self:
        """One frame of a batch, or a part of it, sharing its memory."""
        if self.batch is None:
            raise InvalidTypeError(f"{self} is one picture, and only a batch can be indexed")
        if not isinstance(index, slice) and not -self.batch <= whole("an index", index) < self.batch:
            raise IndexError(f"index {index} is outside a batch of {self.batch}")
        view = self.wrap([plane[index] for plane in self.planes], self.pixel_format, self.color, self.borrowed)
        view._parent = self
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.planes, self.format, self.color)

    def __repr__(self) -> str:
        facts = [f"{self.width}x{self.height} {self.format}", self.device]
        facts += [f"batch={self.batch}"] * (self.batch is not None) + [str(self.color)] * any(self.color[:-1])
        facts += [f"peak={self.peak:g}"] if self.peak else []
        return f"Frame({', '.join(facts)})"


def _restore(planes: Sequence[Array], format: str, color: Color) -> Frame:
    return Frame.wrap([arrays.adopt(plane) for plane in planes], formats.lookup(format), color)


def _color(format: str, **tags: Any) -> Color:
    return (JPEG if formats.implies_full_range(format) else Color()).tagged(**tags)


def _shapes(format: str, width: int, height: int) -> tuple[PixelFormat, tuple[Shape, ...]]:
    pixel_format, size = formats.lookup(format), (whole("width", width), whole("height", height))
    check_size(*size)
    return pixel_format, pixel_format.plane_shapes(*size)


def _checked(planes: list[Array], pixel_format: PixelFormat) -> list[Array]:
    """The planes if they fit the format, with any single-channel (H, W, 1) as (H, W)."""
    name, models = pixel_format.name, pixel_format.plane_axes
    if len(planes) != len(models):
        raise InvalidValueError(
            f"{name} has {len(models)} plane(s), not {len(planes)}; Frame.from_buffer takes one raw block"
        )
    metas: list[Meta] = [arrays.meta_of(plane) for plane in planes]
    for index, meta in enumerate(metas):
        if meta.sample != pixel_format.sample:
            raise InvalidTypeError(f"plane {index} is {meta.sample}, but {name} is stored as {pixel_format.sample}")
        arrays.check_samples(meta, f"plane {index}")
    if len(places := {arrays.device_name(meta.device) for meta in metas}) > 1:
        raise InvalidValueError(f"the planes are on {' and '.join(sorted(places))}; move them to one device")
    given, wanted = [meta.shape for meta in metas], None
    squeezed = [
        s[:-1] if len(model) == 2 < len(s) and s[-1] == 1 else s for s, model in zip(given, models, strict=True)
    ]
    for shapes in squeezed, given:
        if (lead := len(shapes[0]) - len(models[0])) in (0, 1):
            height, width = shapes[0][lead : lead + 2]
            check_size(width, height)
            wanted = [shapes[0][:lead] + shape for shape in pixel_format.plane_shapes(width, height)]
            if shapes == wanted:
                return [
                    plane if plane.ndim == len(shape) else plane[..., 0]
                    for plane, shape in zip(planes, shapes, strict=True)
                ]
    example = wanted or f"{list(pixel_format.plane_shapes(1920, 1080))} at 1920x1080"
    raise InvalidValueError(f"planes of shapes {given} are not {name}; expected {example}")


def _block(buffer: Any) -> Array:
    """`buffer` as a contiguous array."""
    if isinstance(buffer, Buffer) and not hasattr(buffer, "__dlpack__"):
        buffer = np.asarray(memoryview(buffer))
    block = arrays.adopt(buffer)
    if not (block.is_contiguous() if arrays.KINDS[type(block)] is arrays.TORCH else block.flags.c_contiguous):
        raise InvalidValueError("the buffer must be contiguous; pass the whole block, with offsets and pitches")
    return block


def _per_plane(name: str, values: Any, count: int) -> list[int]:
    values = [values] * count if name == "pitches" and np.ndim(values) == 0 else np.ravel(values).tolist()
    if len(values) != count:
        raise InvalidValueError(f"{name} needs a value for each of the {count} plane(s), not {len(values)}")
    return [whole(name, value) for value in values]


def _one_after_another(shapes: Sequence[Shape], pitches: Sequence[int]) -> list[int]:
    """Each plane's offset, and then the total size."""
    offsets = [0]
    for shape, pitch in zip(shapes, pitches, strict=True):
        offsets.append(offsets[-1] + shape[0] * pitch)
    return offsets
