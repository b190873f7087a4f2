"""Starts CUDA or Numba, which takes up to half a second, while the input is opened and the outputs are planned."""

import ctypes
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec

from cudascale import devices


def start_device(name: str) -> Future[str]:
    """The device's full name, once it is ready."""

    def start() -> str:
        use_device(device := devices.resolve(name))
        return device

    def load_executor() -> None:
        import_module("cudascale.cpu" if ready.result() == "cpu" else "cudascale.cuda")

    pool = ThreadPoolExecutor(2, "cudascale")
    try:
        if name.lower() != "cpu" and find_spec("cupy"):
            pool.submit(_make_context, name)
        ready = pool.submit(start)
        pool.submit(load_executor)
        return ready
    finally:
        pool.shutdown(wait=False)


def _make_context(name: str) -> None:
    """The driver does this while CuPy loads. Whatever fails here fails again in `resolve`, which explains it."""
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), int(name.partition(":")[2] or 0))


def use_device(device: str) -> None:
    """Makes a GPU's context current on this thread, which FFmpeg needs in order to share it."""
    if device != "cpu":
        cuda = devices.load_cupy().cuda
        cuda.Device(int(device.removeprefix("cuda:"))).use()
        cuda.runtime.free(0)
