"""How many segments to run at once, and with how many threads each."""

import ctypes
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cudascale import devices
from cudascale.video.probe import Video

# The most decoding engines that a GPU has is seven. One more segment keeps them busy while others are scaled.
_MOST_DECODERS = 8
# With the interpreter, CUDA and the packets being read ahead, a process stays under 4 GB.
_HOST_BYTES = 2200 * 10**6
_GPU_BYTES = 3400 * 10**6
# A decoder's reference pictures and the frames on their way through, in frames.
_FRAMES_HELD = 18

_calls: set[object] = set()
_calls_lock = threading.Lock()


@contextmanager
def sharing() -> Iterator[None]:
    """Counts a call among those that divide the machine between them."""
    token = object()
    with _calls_lock:
        _calls.add(token)
    try:
        yield
    finally:
        with _calls_lock:
            _calls.discard(token)


def return_freed_memory() -> None:
    """glibc keeps what a thread frees for its own arena, so over many segments each would grow to the largest."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def cores() -> int:
    return max(devices.cpu_count() // max(len(_calls), 1), 1)


def decoder_threads(jobs: int) -> int:
    share = cores() / jobs
    return min(math.ceil(share) + (share > 1), 16)


def encoder_threads(jobs: float) -> int:
    """Frame threads spend about half their time waiting for each other, so there are far more of them than cores."""
    return min(math.ceil(min(3 / jobs, 1.5) * cores()), 32)


def count_jobs(video: Video, device: str, segments: float, encoder_bytes: float, tensor_bytes: int) -> int:
    """`segments` is how many there may be. The bytes are what one holds: encoders on the host, tensors on `device`."""
    calls, decoder_bytes = max(len(_calls), 1), _FRAMES_HELD * video.frame_bytes + tensor_bytes
    on_nvdec = device != "cpu" and video.suits_nvdec
    limits = [segments, cores() / 2 if encoder_bytes or not on_nvdec else _MOST_DECODERS / calls]
    limits.append(_HOST_BYTES / calls / (encoder_bytes + decoder_bytes * (not on_nvdec) + 1))
    if on_nvdec or (tensor_bytes and device != "cpu"):
        with devices.load_cupy().cuda.Device(int(device.removeprefix("cuda:"))) as gpu:
            limits.append(min(_GPU_BYTES, 0.7 * gpu.mem_info[0]) / calls / decoder_bytes)
    return max(int(min(limits)), 1)
