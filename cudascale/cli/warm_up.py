"""--warm-up: fills the compilers' caches by doing the common kinds of work once."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cudascale
from cudascale.cli.display import say
from cudascale.core.device import CPU, Device
from cudascale.memory import devices
from cudascale.plan.keywords import FilterName, TensorType

_FILTERS: tuple[FilterName, ...] = ("bicubic", "lanczos")
# From what decoders give to what encoders take.
_CONVERSIONS = (
    ("nv12", "nv12"),
    ("nv12", "yuv420p"),
    ("yuv420p", "yuv420p"),
    ("p010", "yuv420p10"),
    ("yuv420p10", "yuv420p10"),
    ("rgb24", "rgb24"),
)
_HEIGHTS = ((2160, 1080), (2160, 720), (2160, 360), (1080, 720), (1080, 540), (1080, 480), (1080, 360), (1080, 2160))
_TENSOR_SOURCES = ("nv12", "yuv420p", "rgb24")
_TENSOR_TYPES: tuple[TensorType, ...] = ("float32", "float16", "uint8")
_TENSOR_SIDE = 224
# The CPU's kernels do not depend on the size, so it can work on a fraction of it.
_CPU_SHRINK = 10


def warm_up(device: Device, quiet: bool) -> None:
    device = devices.resolve(device)
    shrink = _CPU_SHRINK if device == CPU else 1
    started = time.monotonic()

    def size(height: int) -> tuple[int, int]:
        return round(height * 8 / 9 / shrink) * 2, height // shrink

    def run(scaler: cudascale.Scaler, format: str, height: int) -> None:
        frame = cudascale.Frame.empty(format, *size(height), device=device)
        frame.clear()
        scaler(frame)

    cases: list[tuple[cudascale.Scaler, str, int]] = []
    for (source, target), (before, after), filter in product(_CONVERSIONS, _HEIGHTS, _FILTERS):
        width, height = size(after)
        cases.append((cudascale.Scaler(width=width, height=height, filter=filter, format=target), source, before))
    for source, dtype, before in product(_TENSOR_SOURCES, _TENSOR_TYPES, (2160, 1080, 720)):
        side = _TENSOR_SIDE // shrink
        cases.append((cudascale.TensorScaler(width=side, height=side, dtype=dtype), source, before))

    if not quiet:
        say(f"Compiling the common kernels for {device}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda case: run(*case), cases))
    if not quiet:
        say(f"{len(cases)} conversions are ready, after {time.monotonic() - started:.1f} s")
