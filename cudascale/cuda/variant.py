"""Spells a stage as the types and macros that specialise a kernel, and joins the kernel's source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cudascale import steps
from cudascale.color import Power
from cudascale.cuda.params import layout_checks
from cudascale.formats import SAMPLE_BYTES, PixelFormat
from cudascale.layout import Plane
from cudascale.plan import Input
from cudascale.steps import Affine, Curve, Gain, Premultiply, Snap, Step, Unpremultiply

CUBIC_SHIFT = 19  # 16 cubics an octave stand for a look-up table on the GPU

_COMMON = ("ptx.cuh", "params.cuh", "steps.cuh", "pixels.cuh")
# Joined into one string because CuPy's cache key does not cover included files.
SOURCES = {
    "general": (*_COMMON, "general.cu"),
    "tensor-core": (*_COMMON, "terms.cuh", "rows.cuh", "results.cuh", "tensor_core.cu"),
    "pack": ("ptx.cuh", "terms.cuh", "pack.cu"),
}


class Variant(NamedTuple):
    """One compilation."""

    kernel: str
    macros: tuple[tuple[str, int | str], ...]

    def having(self, **macros: int | str) -> "Variant":
        return Variant(self.kernel, tuple((dict(self.macros) | macros).items()))

    @property
    def entry(self) -> str:
        return "pack" if self.kernel == "pack" else "resample"

    def source(self) -> str:
        macros: dict[str, int | str] = {
            name: int(value) if isinstance(value, bool) else value for name, value in self.macros
        }
        if self.kernel != "pack":
            macros |= {
                "LAYOUT_CHECKS": layout_checks(*(int(macros[name]) for name in ("PASSES", "INPUTS", "CONSTANTS"))),
                "SLOTS": steps.SLOTS,
                "LUT_SHIFT": CUBIC_SHIFT,
                "LUT_LOW": f"{steps.LUT_LOW.hex()}f",
                "LUT_HIGH": f"{steps.LUT_HIGH.hex()}f",
            }
        defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        return defines + "".join(map(_read, SOURCES[self.kernel]))


@cache
def _read(name: str) -> str:
    package = Path(__file__).parents[1]
    installed = package / "cuda_src"  # In a checkout the folder is beside the package.
    folder = installed if installed.is_dir() else package.parent / "cuda_src"
    return f'#line 1 "{name}"\n{(folder / name).read_text()}'


def sample_macros(source: PixelFormat, target: PixelFormat) -> dict[str, int]:
    return {
        "SOURCE_BYTES": SAMPLE_BYTES[source.sample],
        "SOURCE_IS_FLOAT": source.is_float,
        "TARGET_BYTES": SAMPLE_BYTES[target.sample],
        "TARGET_PEAK": 0 if target.is_float else target.peak,
        "TARGET_SHIFT": target.shift,
        "TARGET_IS_BFLOAT": target.sample == "bfloat16",
    }


def pixel_step(planes: Sequence[Plane], pixel_format: PixelFormat) -> int:
    """The samples in a pixel of every one of these planes.

    It is 0 if they differ or run backwards, or if pixels or rows lie further apart than the tensor-core kernel counts.
    """
    found = {plane.samples.step // SAMPLE_BYTES[pixel_format.sample] for plane in planes}
    near = all(abs(plane.samples.pitch) < 2**23 for plane in planes)
    return found.pop() if near and len(found) == 1 and 1 <= min(found) <= 4 else 0


def digits(values: Iterable[int]) -> str:
    """A list as pixels.cuh takes it: a hexadecimal digit for each value, lowest first."""
    return hex(sum(value << 4 * index for index, value in enumerate(values)))


def components_type(planes: Sequence[Plane], step: int, slots: Sequence[int]) -> str:
    places = sorted(
        each for index, plane in enumerate(planes) for each in zip(plane.members, repeat(index), plane.channels)
    )
    _, indices, channels = zip(*places, strict=True)
    return f"Components<{len(slots)}, {len(planes)}, {step}, {digits(indices)}, {digits(channels)}, {digits(slots)}>"


def interpolated_type(side: Input, planes: Sequence[Plane], step: int) -> str:
    eighths = (round(8 * number) for axis in (side.x, side.y) for number in (axis.start, axis.step))
    return f"Interpolated<{components_type(planes, step, side.components)}, {', '.join(map(str, eighths))}>"


class Numbers(NamedTuple):
    """What the steps of a pass take at run time, in order."""

    constants: list[float]
    tables: list[np.ndarray]


def steps_type(program: Sequence[Step], numbers: Numbers) -> str:
    """The type of these steps. Their constants and tables are added to `numbers`."""
    start = [str(len(numbers.constants)), str(len(numbers.tables))]
    return f"Steps<{', '.join([*start, *_step_types(program, numbers)])}>"


def _step_types(program: Sequence[Step], numbers: Numbers) -> Iterator[str]:
    for step in program:
        mask = sum(1 << slot for slot in getattr(step, "slots", ()))
        match step:
            case Affine(matrix):
                entries = [entry for row in matrix.astype(np.float32).tolist() for entry in (row[-1], *row[:-1])]
                numbers.constants.extend(entry for entry in entries if entry not in (0, 1))
                code = sum((int(entry) if entry in (0, 1) else 2) << 2 * i for i, entry in enumerate(entries))
                yield f"Affine<{len(matrix)}, {code:#x}ull>"
            case Snap(magic):
                numbers.constants.append(magic)
                yield "Snap"
            case Curve(_, Power() as power, mirrored, top):
                plain = power == Power(power.gamma)
                numbers.constants.extend((top, power.gamma) if plain else (top, *astuple(power)))
                yield f"Curve<{mask}, {mirrored:d}, Power<{plain:d}>>"
            case Curve(mirrored=mirrored):
                numbers.tables.append(step.table)
                yield f"Curve<{mask}, {mirrored:d}, Tabulated>"
            case Gain(table, weights):
                numbers.tables.append(table)
                numbers.constants.extend(weights or ())
                yield f"Gain<{bool(weights):d}>"
            case Premultiply(_, alpha):
                yield f"Premultiply<{mask}, {alpha}>"
            case Unpremultiply(_, alpha, gate, threshold):
                numbers.constants.append(threshold)
                yield f"Unpremultiply<{mask}, {alpha}, {gate}>"
