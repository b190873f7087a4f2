"""The memory that pictures are scaled into and encoded from."""

import math
from collections.abc import Sequence
from itertools import accumulate

import av
import numpy as np

from cudascale import devices
from cudascale.frame import Frame
from cudascale.scaler import Scaler
from cudascale.video.encode import Encoding

_ALIGNMENT = 64


class Canvas:
    """Room for a few pictures. Those scaled on a GPU come to the host together, in one copy to pinned memory.

    Its frames are made once and drawn over, because wrapping memory for PyAV takes longer than scaling on a GPU.
    """

    def __init__(self, encoding: Encoding, device: str, count: int) -> None:
        pixel_format, size = encoding.format, (encoding.width, encoding.height)
        shapes = pixel_format.plane_shapes(*size)
        pitches = [
            -(-math.prod(shape[1:]) * pixel_format.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for shape in shapes
        ]
        *offsets, length = accumulate((shape[0] * pitch for shape, pitch in zip(shapes, pitches)), initial=0)
        if device == "cpu":
            self._host = self._drawn = np.empty((count, length), np.uint8)
        else:
            cupy = devices.load_cupy()
            self._host = np.ndarray((count, length), np.uint8, cupy.cuda.alloc_pinned_memory(count * length))
            self._drawn = cupy.empty((count, length), np.uint8)

        def frames(block: np.ndarray) -> list[Frame]:
            tags = encoding.color._asdict()
            return [Frame.from_buffer(row, pixel_format.name, *size, offsets, pitches, **tags) for row in block]

        self._results = frames(self._drawn)
        self._on_host = self._results if device == "cpu" else frames(self._host)
        self._wrapped = [frame.to_av() for frame in self._on_host]
        # PyAV cannot wrap every format and size. It copies the rest, and then must do so each time.
        self._is_shared = self._wrapped[0].planes[0].buffer_ptr == self._host.ctypes.data

    def draw(self, work: Sequence[tuple[Scaler, Frame]]) -> list[av.VideoFrame]:
        """The results hold until the next call."""
        count = len(work)
        for (scaler, frame), result in zip(work, self._results):
            scaler(frame, out=result)
        if self._drawn is not self._host:
            self._drawn[:count].get(out=self._host[:count])  # type: ignore[attr-defined]
        return self._wrapped[:count] if self._is_shared else [frame.to_av() for frame in self._on_host[:count]]
