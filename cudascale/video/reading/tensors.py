"""The tensor sink: turns decoded frames into arrays on the device, and those into batches."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module

import numpy as np

from cudascale.core.device import CPU
from cudascale.core.formats import SAMPLE_BYTES
from cudascale.core.tags import Color
from cudascale.memory import arrays, devices
from cudascale.memory.arrays import Array
from cudascale.memory.frame import FrameView
from cudascale.plan.options import TensorSpec
from cudascale.video.decode.frames import Decoded
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.reading.batch import Batch
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.transform.framing import tensor_framer
from cudascale.video.transform.scaling import scale, to_device

type Tensor = TimedFrame[Array]


class TensorSink:
    """Scales one stream's frames for one call. Any number of threads may use it."""

    def __init__(
        self, video: VideoInfo, spec: TensorSpec, framework: str, source_tags: Color, runtime: Runtime
    ) -> None:
        self._source_tags = source_tags
        self._video = video
        self._runtime = runtime
        self._sample = spec.dtype
        self._framer = framer = tensor_framer(video, spec)
        self._shape = (3, framer.height, framer.width) if spec.order == "chw" else (framer.height, framer.width, 3)
        self.tensor_bytes = 3 * framer.width * framer.height * SAMPLE_BYTES[spec.dtype]
        self._torch = import_module("torch") if framework == "torch" else None

    def convert(self, batches: Iterable[list[Decoded]]) -> Iterator[Tensor]:
        on_device = to_device(batches, self._video, self._runtime, self._source_tags)
        for (tensors,) in scale(on_device, [self], self._runtime):
            yield from tensors

    def scale(self, frames: list[TimedFrame[FrameView]]) -> list[Tensor]:
        block = self._allocate(len(frames))
        stream = None if self._runtime.device == CPU else devices.load_cupy().cuda.get_current_stream()
        results = []
        for frame, place in zip(frames, block):
            self._framer.scaler_for(frame)(frame.pixels, out=place, stream=stream)
            results.append(frame.with_pixels(place))
        return results

    def batch(self, tensors: Sequence[Tensor]) -> Batch:
        """The result belongs to the caller's stream, and is complete when it is handed out."""
        device = self._runtime.device
        pixels = [tensor.pixels for tensor in tensors]
        if not pixels:
            data = self._library().empty((0, *self._shape), self._sample, device)
        elif self._torch:
            data = self._torch.stack(pixels)
            if device != CPU:
                self._torch.cuda.current_stream(data.device).synchronize()
        elif device == CPU:
            data = np.stack(pixels)
        else:
            cupy = devices.load_cupy()
            with pixels[0].device:
                data = cupy.stack(pixels)
                cupy.cuda.get_current_stream().synchronize()
        times = np.array([tensor.pts for tensor in tensors], np.int64) * float(self._video.time_base)
        return Batch(data, times, np.array([tensor.index for tensor in tensors], np.int64))

    def _library(self) -> arrays.ArrayLibrary:
        return arrays.TORCH if self._torch else arrays.library_on(self._runtime.device)

    def _allocate(self, count: int) -> Array:
        shape, device = (count, *self._shape), self._runtime.device
        if device == CPU:
            return self._library().empty(shape, self._sample, device)
        # Allocators keep freed memory for the stream that asked for it. Asking on the null stream lets all workers
        # share it, and then ours must wait for whatever was last queued there with that memory.
        cuda = devices.load_cupy().cuda
        with cuda.Stream.null:
            block = self._library().empty(shape, self._sample, device)
        allocated = cuda.Event(disable_timing=True)
        allocated.record(cuda.Stream.null)
        cuda.get_current_stream().wait_event(allocated)
        return block
