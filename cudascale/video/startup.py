"""Starts CUDA or Numba, which takes up to half a second, while the input is opened and the outputs are planned."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from cudascale import devices


@contextmanager
def start_device(name: str) -> Iterator[Future[str]]:
    """The device's full name, once it is ready. Leaving waits for the imports, which would hang a forked child."""

    def start() -> str:
        use_device(device := devices.resolve(name))
        return device

    def load_executor() -> None:
        import_module("cudascale.cpu" if ready.result() == "cpu" else "cudascale.cuda")

    with ThreadPoolExecutor(2, "cudascale") as pool:
        if name.lower() != "cpu" and find_spec("cupy"):
            pool.submit(_make_context, name)
        ready = pool.submit(start)
        pool.submit(load_executor)
        yield ready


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
