"""Where a picture's samples lie in memory, relative to the addresses that arrive with each call."""

from collections.abc import Sequence
from typing import NamedTuple

from cudascale.core.formats import SAMPLE_BYTES, PixelFormat
from cudascale.core.integers import round_up

_ROW_ALIGNMENT = 64  # bytes; it suits the vector loads of both executors


class Samples(NamedTuple):
    """Where one component lies in `buffer`.

    Sample (x, y) of item n is at byte `offset + x * pixel_stride + y * pitch + n * stride`. All are multiples of the
    sample size, and any may be zero or negative.
    """

    buffer: int
    offset: int
    pixel_stride: int
    pitch: int
    stride: int


class Layout(NamedTuple):
    """Where each component of a batch of pictures lies."""

    batch: int
    components: tuple[Samples, ...]


class Plane(NamedTuple):
    """Components that are interleaved in memory, or one alone. `samples` locates the lowest of them."""

    samples: Samples
    members: tuple[int, ...]  # positions in the list that was grouped
    channels: tuple[int, ...]  # how many samples into the pixel each member is


def planar_layout(pixel_format: PixelFormat, width: int, height: int, batch: int) -> tuple[Layout, int]:
    """A layout in one buffer with a plane for each component, and the size of that buffer in bytes."""
    size = SAMPLE_BYTES[pixel_format.sample]
    components = []
    offset = 0
    for index in range(len(pixel_format.components)):
        columns, rows = pixel_format.component_size(index, width, height)
        pitch = round_up(columns * size, _ROW_ALIGNMENT)
        components.append(Samples(0, offset, size, pitch, rows * pitch))
        offset += batch * rows * pitch
    return Layout(batch, tuple(components)), offset


def group_planes(layout: Layout, components: Sequence[int], pixel_format: PixelFormat) -> tuple[Plane, ...]:
    """Groups those of `components` that can be read or written together, in pixels of up to four samples."""
    size = SAMPLE_BYTES[pixel_format.sample]
    planes: list[Plane] = []
    for samples, member in sorted((layout.components[index], member) for member, index in enumerate(components)):
        if planes and samples._replace(offset=0) == (last := planes[-1]).samples._replace(offset=0):
            channel = (samples.offset - last.samples.offset) // size
            if last.channels[-1] < channel < samples.pixel_stride // size <= 4:
                planes[-1] = Plane(last.samples, (*last.members, member), (*last.channels, channel))
                continue
        planes.append(Plane(samples, (member,), (0,)))
    return tuple(planes)
