"""Starts CUDA, which takes most of a second, while the input is opened and the outputs are planned."""

import ctypes
from concurrent.futures import Future, ThreadPoolExecutor

from cudascale import devices


def start_device(name: str) -> Future[str]:
    """The device's full name, once it is ready."""

    def start() -> str:
        use_device(device := devices.resolve(name))
        return device

    pool = ThreadPoolExecutor(2, "cudascale")
    try:
        if name.lower() != "cpu":  # The driver starts while CuPy loads. Where there is none, `resolve` says so.
            pool.submit(lambda: ctypes.CDLL("libcuda.so.1").cuInit(0))
        return pool.submit(start)
    finally:
        pool.shutdown(wait=False)


def use_device(device: str) -> None:
    """Makes a GPU's context current on this thread, which FFmpeg needs in order to share it."""
    if device != "cpu":
        cuda = devices.load_cupy().cuda
        cuda.Device(int(device.removeprefix("cuda:"))).use()
        cuda.runtime.free(0)
