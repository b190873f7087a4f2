"""Reads what a call was given, an array or a frame, as pictures in memory."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from cudascale import arrays
from cudascale.arrays import Kind, Meta, Shape
from cudascale.errors import InvalidValueError
from cudascale.formats import PixelFormat
from cudascale.geometry import check_size
from cudascale.layout import Layout, Samples


@dataclass(frozen=True, eq=False, slots=True)
class FrameKey:
    """All about a frame's planes but their addresses. Like frames share one, so a call finds its job by identity."""

    format: PixelFormat
    planes: tuple[Any, ...]


frame_key = lru_cache(1024)(FrameKey)


class Operand(NamedTuple):
    """A source or a result, without its addresses: the planes of a frame, or one array and no format."""

    format: PixelFormat | None
    metas: tuple[Meta, ...]

    @classmethod
    def spelt_out(cls, key: Any) -> "Operand":
        """From a frame's `key`, or from the key of an array's probe."""
        if isinstance(key, FrameKey):
            return cls(key.format, tuple(map(arrays.spell_out, key.planes)))
        return cls(None, (arrays.spell_out(key),))

    @classmethod
    def dense(
        cls, pixel_format: PixelFormat | None, shapes: list[Shape], sample: str, kind: Kind, device: int
    ) -> "Operand":
        return cls(pixel_format, tuple(Meta(kind, device, sample, s, arrays.dense_strides(s, sample)) for s in shapes))

    def __str__(self) -> str:
        first = self.metas[0]
        if self.format:
            return f"a {self.format.name} Frame with planes {[meta.shape for meta in self.metas]}"
        return f"a {first.sample} array of shape {first.shape}"


class Axes(NamedTuple):
    """An array's (length, stride) along its batch, channels, rows and columns. One that it lacks has length 1."""

    names: str
    n: tuple[int, int]
    c: tuple[int, int]
    h: tuple[int, int]
    w: tuple[int, int]

    @classmethod
    def named(cls, meta: Meta, names: str) -> "Axes":
        found = dict(zip(names, zip(meta.shape, meta.strides, strict=True), strict=True))
        return cls(names, *(found.get(name, (1, 0)) for name in "nchw"))

    @classmethod
    def of(cls, meta: Meta, layout: str | None) -> "Axes":
        """Checks a caller's array against `layout`, or finds the layout from its rank."""
        arrays.check_samples(meta, "the array")
        names = layout or {2: "hw", 3: "hwc", 4: "nhwc"}.get(len(meta.shape))
        if names is None or len(names) != len(meta.shape):
            wanted = (
                f"layout={layout!r} has {len(layout)} axes" if layout else "expected (H, W), (H, W, C) or (N, H, W, C)"
            )
            raise InvalidValueError(f"the array has shape {meta.shape}, but {wanted}")
        axes = cls.named(meta, names)
        if not layout and axes.c[0] > 4:
            raise InvalidValueError(
                f"read as {names}, shape {meta.shape} has {axes.c[0]} channels; if they come first pass"
                f" layout='nchw' or 'chw', for a batch of gray images 'nhw', and if that is right, {names!r}"
            )
        if not axes.c[0]:
            raise InvalidValueError(f"the array of shape {meta.shape} has no channels")
        check_size(axes.w[0], axes.h[0])
        return axes

    @property
    def interleaved(self) -> bool:
        return self.c[0] > 1 and abs(self.c[1]) < abs(self.w[1])

    @property
    def is_a_batch_of_planes(self) -> bool:
        return not self.interleaved and (self.n[0] == 1 or self.n[1] == self.c[0] * self.c[1])

    def shape(self, width: int, height: int) -> Shape:
        lengths = {"n": self.n[0], "c": self.c[0], "h": height, "w": width}
        return tuple(lengths[name] for name in self.names)

    def layout(self, channels: range) -> Layout:
        stride = self.n[1] if self.n[0] > 1 else 0
        return Layout(
            self.n[0], tuple(Samples(0, channel * self.c[1], self.w[1], self.h[1], stride) for channel in channels)
        )

    def as_batch_of_planes(self) -> "Axes":
        return self._replace(n=(self.n[0] * self.c[0], self.c[1]), c=(1, 0))


def frame_axes(frame: Operand) -> list[Axes]:
    assert frame.format
    pairs = zip(frame.metas, frame.format.plane_axes, strict=True)
    return [Axes.named(meta, "n" * (len(meta.shape) - len(names)) + names) for meta, names in pairs]


def frame_layout(frame: Operand) -> Layout:
    assert frame.format
    planes, components = frame_axes(frame), []
    for component in frame.format.components:
        axes = planes[component.plane]
        offset, stride = component.channel * axes.c[1] + component.first * axes.w[1], axes.n[1] * (axes.n[0] > 1)
        components.append(Samples(component.plane, offset, axes.w[1] * component.every, axes.h[1], stride))
    return Layout(planes[0].n[0], tuple(components))
