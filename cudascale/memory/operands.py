"""Reads what a call was given, an array or a frame, as pictures in memory."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from cudascale.core.device import Device
from cudascale.core.errors import InvalidValueError, one_line
from cudascale.core.formats import PixelFormat
from cudascale.core.geometry import check_size
from cudascale.memory import arrays
from cudascale.memory.arrays import ArrayLibrary, Meta, Shape
from cudascale.plan.layout import Layout, Samples


@dataclass(frozen=True, eq=False, slots=True)
class FrameKey:
    """All about a frame's planes but their addresses. Frames that are alike share one, so it hashes by identity."""

    format: PixelFormat
    planes: tuple[Any, ...]  # the key of each
    can_move: bool  # torch can move a tensor's storage, as it does to share it with another process


@lru_cache(1024)
def frame_key(pixel_format: PixelFormat, planes: tuple[Any, ...]) -> FrameKey:
    return FrameKey(pixel_format, planes, any(arrays.decode_key(key).library is arrays.TORCH for key in planes))


class Operand(NamedTuple):
    """A source or a result, without its addresses: the planes of a frame, or one array and no format."""

    format: PixelFormat | None
    metas: tuple[Meta, ...]

    @classmethod
    def from_key(cls, key: Any) -> "Operand":
        """From a frame's `key`, or from the key of an array's probe."""
        if isinstance(key, FrameKey):
            return cls(key.format, tuple(map(arrays.decode_key, key.planes)))
        return cls(None, (arrays.decode_key(key),))

    @classmethod
    def dense(
        cls, pixel_format: PixelFormat | None, shapes: list[Shape], sample: str, library: ArrayLibrary, device: Device
    ) -> "Operand":
        return cls(
            pixel_format, tuple(Meta(library, device, sample, s, arrays.dense_strides(s, sample)) for s in shapes)
        )

    def __str__(self) -> str:
        first = self.metas[0]
        if self.format:
            return f"a {self.format.name} Frame with planes {[meta.shape for meta in self.metas]}"
        return f"a {one_line(first.sample)} array of shape {one_line(first.shape)}"


class Extent(NamedTuple):
    """One axis of an array."""

    length: int
    stride: int  # in bytes


class Axes(NamedTuple):
    """An array's batch, channel, row and column axes. One that it lacks has length 1, and is not among `names`."""

    names: str
    n: Extent
    c: Extent
    h: Extent
    w: Extent

    @classmethod
    def named(cls, meta: Meta, names: str) -> "Axes":
        found = dict(zip(names, map(Extent, meta.shape, meta.strides), strict=True))
        return cls(names, *(found.get(name, Extent(1, 0)) for name in "nchw"))

    @classmethod
    def of(cls, meta: Meta, layout: str | None) -> "Axes":
        """Checks a caller's array against `layout`, or finds the layout from its rank."""
        arrays.check_samples(meta, "the array")
        names = layout or {2: "hw", 3: "hwc", 4: "nhwc"}.get(len(meta.shape))
        if names is None or len(names) != len(meta.shape):
            wanted = (
                f"layout={layout!r} has {len(layout)} axes" if layout else "expected (H, W), (H, W, C) or (N, H, W, C)"
            )
            raise InvalidValueError(f"the array has shape {one_line(meta.shape)}, but {wanted}")
        axes = cls.named(meta, names)
        if not layout and axes.c.length > 4:
            raise InvalidValueError(
                f"read as {names}, shape {meta.shape} has {axes.c.length} channels; if they come first pass"
                f" layout='nchw' or 'chw', for a batch of gray images 'nhw', and if that is right, {names!r}"
            )
        if not axes.c.length:
            raise InvalidValueError(f"the array of shape {meta.shape} has no channels")
        check_size(axes.w.length, axes.h.length)
        return axes

    @property
    def batch(self) -> int | None:
        return self.n.length if "n" in self.names else None

    @property
    def item_stride(self) -> int:
        """The bytes from one picture to the next. A lone picture has 0, whatever its library says."""
        return self.n.stride if self.n.length > 1 else 0

    @property
    def interleaved(self) -> bool:
        return self.c.length > 1 and abs(self.c.stride) < abs(self.w.stride)

    @property
    def is_a_batch_of_planes(self) -> bool:
        return not self.interleaved and (self.n.length == 1 or self.n.stride == self.c.length * self.c.stride)

    def shape(self, width: int, height: int) -> Shape:
        lengths = {"n": self.n.length, "c": self.c.length, "h": height, "w": width}
        return tuple(lengths[name] for name in self.names)

    def layout(self, channels: range) -> Layout:
        stride = self.item_stride
        return Layout(
            self.n.length,
            tuple(Samples(0, channel * self.c.stride, self.w.stride, self.h.stride, stride) for channel in channels),
        )

    def as_batch_of_planes(self) -> "Axes":
        return self._replace(n=Extent(self.n.length * self.c.length, self.c.stride), c=Extent(1, 0))


def frame_axes(frame: Operand) -> list[Axes]:
    assert frame.format
    pairs = zip(frame.metas, frame.format.plane_axes, strict=True)
    return [Axes.named(meta, f"n{names}" if len(meta.shape) > len(names) else names) for meta, names in pairs]


def frame_layout(frame: Operand) -> Layout:
    assert frame.format
    planes = frame_axes(frame)
    components = []
    for component in frame.format.components:
        axes = planes[component.plane]
        offset = component.channel * axes.c.stride + component.first * axes.w.stride
        components.append(
            Samples(component.plane, offset, axes.w.stride * component.every, axes.h.stride, axes.item_stride)
        )
    return Layout(planes[0].n.length, tuple(components))
