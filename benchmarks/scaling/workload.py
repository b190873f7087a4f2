"""A case made real: a batch of noise, a scaler and its output."""

from functools import cache
from typing import Any

import numpy as np

import cudascale
from benchmarks.scaling.cases import Case
from tests.arrays import arrays_of, noise
from tests.reference import FORMATS, pack

NOISE_SAMPLES = 4_000_037  # a prime, so that no two rows or frames of a batch are alike
# Bytes read and written by one batch: several times the last cache of either processor.
BATCH_BYTES = {"cpu": 96 << 20, "cuda": 400 << 20}
MOST_FRAMES = 20_000


def cupy() -> Any:
    return arrays_of("cuda")


@cache
def _noise_block(source: str, device: str) -> Any:
    layout = FORMATS.get(source)
    dtype = layout.dtype if layout else np.dtype(source)
    # Under a small alpha, colour has a wider tolerance than the check allows.
    least = 0.5 if layout and "A" in layout.components else 0
    values = least + (1 - least) * noise(NOISE_SAMPLES, "float64")
    if dtype.kind == "u":
        values = (values * layout.top).round() * 2**layout.shift if layout else values * np.iinfo(dtype).max
    return arrays_of(device).asarray(values.astype(dtype))


def samples(shape: tuple[int, ...], source: str, device: str) -> Any:
    """Valid samples of a pixel format or an array type, tightly packed. Repeating one block of noise is quick."""
    block = _noise_block(source, device)
    flat = arrays_of(device).empty(int(np.prod(shape)), block.dtype)
    for start in range(0, flat.size, block.size):
        flat[start : start + block.size] = block[: flat.size - start]
    return flat.reshape(shape)


def make_source(case: Case, count: int, device: str) -> Any:
    width, height = case.size
    if not case.is_array:
        layout = FORMATS[case.source]
        blank = {name: np.zeros(layout.shape(name, width, height), np.uint8) for name in layout.components}
        shapes = [plane.shape for plane in pack(blank, layout)]
        planes = [samples((count, *shape), case.source, device) for shape in shapes]
        return cudascale.Frame(planes, case.source, **case.tags)
    shape = (case.channels, height, width) if "layout" in case.extras else (height, width, case.channels)
    return samples((count, *shape), case.source, device)


def planes_of(images: Any) -> list:
    return list(getattr(images, "planes", [images]))


def bytes_of(*images: Any) -> int:
    return sum(plane.nbytes for each in images for plane in planes_of(each))


class Workload:
    def __init__(self, case: Case, home: str, count: int | None = None, **options: Any) -> None:
        self.case = case
        self.scaler = (cudascale.TensorScaler if case.is_tensor else cudascale.Scaler)(**case.options, **options)
        one = make_source(case, 1, home)
        self.frame_bytes = bytes_of(one, self.scaler(one))
        self.count = count or int(np.clip(-(-BATCH_BYTES[home] // self.frame_bytes), 2, MOST_FRAMES))
        self.source = make_source(case, self.count, home)
        self.out = self.scaler(self.source)
        # Only a timed call may leave the right pixels.
        for plane in planes_of(self.out):
            plane.fill(0)

    def run(self) -> None:
        self.scaler(self.source, out=self.out)
