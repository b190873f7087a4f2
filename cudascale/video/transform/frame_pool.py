"""The memory that frames are scaled into and encoded from."""

import av
import numpy as np

from cudascale.core.device import CPU, Device
from cudascale.core.formats import PixelFormat
from cudascale.core.tags import Color
from cudascale.memory import devices
from cudascale.memory.frame import Frame
from cudascale.memory.planes import aligned_layout
from cudascale.video.model.timed_frame import Lease


class FrameBuffer:
    """Room for one batch of frames. Those scaled on a GPU come to the host together, in one copy to pinned memory."""

    def __init__(
        self, pixel_format: PixelFormat, size: tuple[int, int], color: Color, device: Device, count: int
    ) -> None:
        offsets, pitches, length = aligned_layout(pixel_format, *size)
        if device == CPU:
            self._host = self._on_device = np.empty((count, length), np.uint8)
        else:
            cupy = devices.load_cupy()
            self._host = np.ndarray((count, length), np.uint8, cupy.cuda.alloc_pinned_memory(count * length))
            self._on_device = cupy.empty((count, length), np.uint8)

        def frames(block: np.ndarray) -> list[Frame]:
            tags = color._asdict()
            return [Frame.from_buffer(row, pixel_format.name, *size, offsets, pitches, **tags) for row in block]

        self.frames = frames(self._on_device)
        """To scale into."""
        self._host_frames = self.frames if device == CPU else frames(self._host)
        self._wrapped = [frame.to_av() for frame in self._host_frames]
        # PyAV cannot wrap every format and size. It copies the rest, and then must do so each time.
        self._is_shared = self._wrapped[0].planes[0].buffer_ptr == self._host.ctypes.data

    def download(self, count: int) -> list[av.VideoFrame]:
        """The first `count` frames, for an encoder. This waits for the current stream's work on them."""
        if self._on_device is not self._host:
            self._on_device[:count].get(out=self._host[:count])  # type: ignore[attr-defined]
        if self._is_shared:
            return self._wrapped[:count]
        return [frame.to_av() for frame in self._host_frames[:count]]


class FramePool:
    """A pool of like buffers. They are used again, as wrapping memory for PyAV takes longer than a GPU's scaling.

    An encoder that keeps a frame after its call has returned holds no lease, so its pool must not `recycle`.
    """

    def __init__(
        self, pixel_format: PixelFormat, size: tuple[int, int], color: Color, device: Device, count: int, recycle: bool
    ) -> None:
        self._kind = pixel_format, size, color, device, count
        self._recycle = recycle
        self._free: list[FrameBuffer] = []

    def lease(self) -> Lease[FrameBuffer]:
        buffer = self._free.pop() if self._free else FrameBuffer(*self._kind)
        return Lease(buffer, self._free.append if self._recycle else lambda _: None)
