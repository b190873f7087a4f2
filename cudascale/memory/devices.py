"""Which devices exist, and the one door through which CuPy is loaded."""

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cudascale.core.device import AUTO, CPU, CURRENT_GPU, Device, gpu_device
from cudascale.core.errors import DeviceError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

# The oldest NVRTC that will do, from each compute capability up. The tensor-core kernel uses `__maxnreg__`, which came
# in 12.4, and no older NVRTC than those listed knows the Blackwell cards.
_OLDEST_NVRTC = {0: (12, 4), 100: (12, 8), 103: (12, 9), 120: (12, 8)}
_CACHE_VARIABLE = "CUPY_CACHE_DIR"
_importing = threading.Lock()  # so that two threads never restore each other's value of that variable


def resolve(device: object) -> Device:
    """Returns "cpu" or "cuda:N". "auto" takes a GPU if one works; a request for CUDA never falls back."""
    wanted = Device(device)
    if wanted == CPU or (wanted == AUTO and cuda_problem()):
        return CPU
    if problem := cuda_problem():
        raise DeviceError(f"cannot use {wanted}: {problem}")
    number = load_cupy().cuda.runtime.getDevice() if wanted.gpu is None else wanted.gpu
    if number >= gpu_count():
        raise DeviceError(f"cannot use {wanted}: the GPUs here are numbered 0 to {gpu_count() - 1}")
    return gpu_device(number)


def executing_device(wanted: Device, source: Device) -> Device:
    """Where a call computes, given the device that it asks for and the one that holds its source."""
    if wanted in (AUTO, source) or (wanted == CURRENT_GPU and source != CPU):
        return source
    return resolve(wanted)


def start(device: Device, executor: "Executor") -> "Future[Device]":
    """Resolves `device` and readies it in the background. Given two threads, the driver works while CuPy loads."""

    def resolve_and_use() -> Device:
        resolved = resolve(device)
        use(resolved)
        return resolved

    if device != CPU and find_spec("cupy"):
        executor.submit(_retain_context, device.gpu or 0)
    return executor.submit(resolve_and_use)


def _retain_context(gpu: int) -> None:
    """Whatever fails here fails again in `resolve`, which explains it."""
    if driver := _driver():
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), gpu)


def use(device: Device) -> None:
    """Makes a resolved GPU's context current on this thread. For the CPU it does nothing."""
    if device.gpu is not None:
        cuda = load_cupy().cuda
        cuda.Device(device.gpu).use()
        cuda.runtime.free(0)  # The runtime binds the context only on a thread's first real call.


@cache
def cpu_count() -> int:
    """How many cores this process may use, given its CPU affinity and its container's CPU quota.

    They are counted once, because reading the quota takes about as long as scaling a small picture.
    """
    import loky  # It takes 10 to 20 ms to import, which --help and calls on a GPU need not pay.

    return int(loky.cpu_count())


os.register_at_fork(after_in_child=cpu_count.cache_clear)  # A worker may be pinned to fewer cores than its parent.


def gpu_count() -> int:
    return 0 if cuda_problem() else int(load_cupy().cuda.runtime.getDeviceCount())


def gpu_name(device: str) -> str:
    return str(load_cupy().cuda.runtime.getDeviceProperties(resolve(device).gpu)["name"].decode())


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def driver_version() -> int | None:
    """The newest CUDA that the NVIDIA driver supports, such as 13000 for 13.0; None without a driver."""
    version = ctypes.c_int()
    if driver := _driver():
        driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value or None


def cuda_extra() -> str | None:
    """The extra that suits the driver and the card, without the help of CuPy; None without a driver for one."""
    version, driver = driver_version(), _driver()
    if driver is None or version is None or version < 12000:
        return None
    major, minor = ctypes.c_int(7), ctypes.c_int(5)
    driver.cuInit(0)
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    # CUDA 13 does not compile for cards before Turing.
    return "cuda13" if version >= 13000 and (major.value, minor.value) >= (7, 5) else "cuda12"


@cache
def cuda_problem() -> str | None:
    """Why no GPU can be used, and what to do about it; None if one can."""
    if driver_version() is None:
        return "no NVIDIA driver was found; install one, or use the cpu device"
    if (extra := cuda_extra()) is None:
        return "the NVIDIA driver is too old; update it to one for CUDA 12 or newer"
    fix = f"run: {sys.executable} -m pip install cupy-{extra}x 'cuda-toolkit[nvrtc,cudart]=={extra[4:]}.*'"
    if find_spec("cupy") is None:
        return f"CuPy is not installed; {fix}"
    try:
        cuda = load_cupy().cuda
        cuda.nvrtc.getVersion()
    except Exception as error:  # A broken CUDA installation fails with many kinds of error.
        return f"CuPy or NVRTC does not load ({str(error).strip().partition('\n')[0]}); {fix}"
    try:
        count = cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        return f"no GPU answers ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES, or to match CuPy to it, {fix}"
    return next(filter(None, map(nvrtc_problem, range(count))), None)


def nvrtc_problem(gpu: int) -> str | None:
    """Why the installed NVRTC cannot compile the kernels for this GPU, and what to do about it; None if it can."""
    cuda = load_cupy().cuda
    capability = int(cuda.Device(gpu).compute_capability)
    major, minor = _OLDEST_NVRTC[max(first for first in _OLDEST_NVRTC if first <= capability)]
    installed = cuda.nvrtc.getVersion()
    if installed >= (major, minor):
        return None
    return (
        f"NVRTC {installed[0]}.{installed[1]} is too old for GPU {gpu}, which needs {major}.{minor} or newer; "
        f"run: {sys.executable} -m pip install 'cuda-toolkit[nvrtc,cudart]>={major}.{minor},<{major + 1}'"
    )


@contextmanager
def _writable_kernel_cache() -> Iterator[None]:
    """Inside this block, CUPY_CACHE_DIR names a folder of this process's own if the usual one cannot be written.

    CuPy reads the variable once, when it is imported, and offers no other public way to name the folder.
    """
    original = os.environ.get(_CACHE_VARIABLE)
    folder = Path(os.path.expanduser(original or "~/.cupy/kernel_cache"))
    if _can_write(folder):
        yield
        return
    stand_in = Path(tempfile.mkdtemp(dir=_private_folder().name))
    # Linking what the folder holds keeps a cache that was warmed and then mounted read-only in use.
    for entry in folder.glob("*.*"):
        (stand_in / entry.name).symlink_to(entry.absolute())
    os.environ[_CACHE_VARIABLE] = str(stand_in)
    try:
        yield
    finally:
        if original is None:
            del os.environ[_CACHE_VARIABLE]
        else:
            os.environ[_CACHE_VARIABLE] = original


def _can_write(folder: Path) -> bool:
    if str(folder).startswith("~"):  # There is no home folder.
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="cudascale-")


@cache
def load_cupy() -> Any:
    """Imports CuPy, which fails to import or to compile where it cannot write its kernel cache."""
    try:
        with _importing, _writable_kernel_cache():
            import cupy
    except ModuleNotFoundError as error:
        raise DeviceError(
            f"GPU arrays need CuPy ({error}); `cudascale --doctor` prints the command that installs it"
        ) from None
    return cupy
