"""The device, the threads, the decoders and the memory budget of one call."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, Self

from cudascale.core.device import CPU, Device
from cudascale.memory import devices
from cudascale.video.runtime.machine import MACHINE, Machine
from cudascale.video.runtime.tasks import TaskGroup

# The most decoding engines that a GPU has is seven. One more segment keeps them busy while others are scaled.
_MOST_NVDEC_DECODERS = 8
# With the interpreter, CUDA and the packets being read ahead, a process stays under 4 GB.
_HOST_BYTES = 2200 * 10**6
_GPU_BYTES = 3400 * 10**6
_SHARE_OF_FREE_GPU_MEMORY = 0.7
# A decoder's reference pictures and the frames on their way through.
_FRAMES_HELD = 18
# Frames that are far apart each cost about half a GOP, which is as long as it takes to start an NVDEC decoder.
_FRAMES_WORTH_AN_NVDEC_START = 4
_MOST_DECODER_THREADS = 16
_MOST_ENCODER_THREADS = 32


class Runtime:
    """Everything that one call runs on. Leaving its `with` block stops the threads and frees the rest.

    CUDA and Numba take up to half a second to start, so they do that in the background while the input is opened.
    """

    def __init__(self, device: Device, machine: Machine = MACHINE) -> None:
        self.machine = machine
        self.tasks = TaskGroup()
        self.resources = ExitStack()
        """Inputs, outputs and decoders, which are closed once the threads have stopped."""
        # Leaving waits for the imports, because one that was under way would hang a forked child.
        starter = self.resources.enter_context(ThreadPoolExecutor(2, "cudascale"))
        self._device = devices.start(device, starter)
        starter.submit(devices.cpu_count)
        starter.submit(lambda: import_module(f"cudascale.backends.{'cpu' if self.device == CPU else 'cuda'}.backend"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tasks.stop()
        self.resources.close()

    @property
    def device(self) -> Device:
        """Waits until the device is ready, and raises if it cannot be used."""
        return self._device.result()

    def use_device(self) -> None:
        """Makes the GPU's context current on this thread, which FFmpeg needs in order to share it."""
        devices.use(self.device)

    @contextmanager
    def own_stream(self) -> Iterator[Any]:
        """Makes current on this thread a CUDA stream that no other is using. On the CPU there is none."""
        if self.device == CPU:
            yield None
            return
        self.use_device()
        spare = self.machine.spare_streams[self.device]
        try:
            stream = spare.pop()
        except IndexError:
            stream = devices.load_cupy().cuda.Stream(non_blocking=True)
        try:
            with stream:
                yield stream
        finally:
            stream.synchronize()
            spare.append(stream)

    @property
    def cores(self) -> int:
        """This call's share."""
        return max(devices.cpu_count() // self.machine.calls, 1)

    def decoder_threads(self, jobs: int) -> int:
        share = self.cores / jobs
        # A spare frame thread fills the time that the others spend waiting for each other.
        return min(math.ceil(share) + 1 if share > 1 else 1, _MOST_DECODER_THREADS)

    def encoder_threads(self, jobs: float) -> int:
        """Frame threads spend about half their time waiting for each other, so there are more of them than cores."""
        return min(math.ceil(min(3 / jobs, 1.5) * self.cores), _MOST_ENCODER_THREADS)

    def count_jobs(
        self, segments: float, frame_bytes: int, suits_nvdec: bool, encoder_bytes: float = 0, tensor_bytes: int = 0
    ) -> int:
        """How many of `segments` to run at once. Each holds encoders on the host, or tensors on the device."""
        calls = self.machine.calls
        on_nvdec = self.device != CPU and suits_nvdec
        decoder_bytes = _FRAMES_HELD * frame_bytes + tensor_bytes
        host_bytes = encoder_bytes if on_nvdec else encoder_bytes + decoder_bytes
        limits = [segments, _HOST_BYTES / calls / max(host_bytes, 1)]
        limits.append(_MOST_NVDEC_DECODERS / calls if on_nvdec and not encoder_bytes else self.cores / 2)
        if on_nvdec or (tensor_bytes and self.device != CPU):
            with devices.load_cupy().cuda.Device(self.device.gpu) as gpu:
                free_bytes, _ = gpu.mem_info
            limits.append(min(_GPU_BYTES, _SHARE_OF_FREE_GPU_MEMORY * free_bytes) / calls / decoder_bytes)
        return max(int(min(limits)), 1)

    def count_cursors(self, frames: float, frame_bytes: int, suits_nvdec: bool) -> int:
        """How many single-threaded decoders to run at once for this many chosen frames."""
        if self.device != CPU and suits_nvdec:
            return self.count_jobs(frames / _FRAMES_WORTH_AN_NVDEC_START, frame_bytes, suits_nvdec)
        in_memory = _HOST_BYTES / self.machine.calls / (_FRAMES_HELD * frame_bytes)
        return max(int(min(frames, self.cores, in_memory)), 1)
