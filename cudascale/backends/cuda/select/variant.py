"""Writes the C++ types and macros that specialise a kernel, and joins its source. See cuda_src/macros.cuh."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cudascale.backends.cuda.params import layout_checks
from cudascale.core.color import Power
from cudascale.core.formats import SAMPLE_BYTES, PixelFormat
from cudascale.plan import steps
from cudascale.plan.layout import Plane
from cudascale.plan.plan import PassInput
from cudascale.plan.steps import Affine, Curve, Gain, Premultiply, Snap, Step, Unpremultiply

CUBIC_SHIFT = 19  # The GPU's look-up tables have a cubic for each value of a float's top 4 mantissa bits.
_MAX_PITCH = 2**23  # bytes. The tensor-core kernel counts offsets within a tile's rows in 32 bits.

_COMMON = ("macros.cuh", "ptx.cuh", "params.cuh", "steps.cuh", "pixels.cuh")
# Joined into one string because CuPy's cache key does not cover included files.
SOURCES = {
    "general": (*_COMMON, "general.cu"),
    "tensor-core": (*_COMMON, "terms.cuh", "rows.cuh", "results.cuh", "tensor_core.cu"),
    "pack": ("macros.cuh", "ptx.cuh", "terms.cuh", "pack.cu"),
}


class Variant(NamedTuple):
    """A kernel with the values of its macros, which is compiled once."""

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


def pack_variant(terms: int) -> Variant:
    """The kernel that cuts a table into tensor-core operands."""
    return Variant("pack", (("TERMS", terms),))


@cache
def _read(name: str) -> str:
    package = Path(__file__).parents[3]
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


def channel_count(planes: Sequence[Plane], pixel_format: PixelFormat) -> int:
    """The samples in a pixel of every one of these planes.

    It is 0 if they differ or run backwards, or if pixels or rows lie further apart than the tensor-core kernel counts.
    """
    found = {plane.samples.pixel_stride // SAMPLE_BYTES[pixel_format.sample] for plane in planes}
    near = all(abs(plane.samples.pitch) < _MAX_PITCH for plane in planes)
    return found.pop() if near and len(found) == 1 and 1 <= min(found) <= 4 else 0


def bit_mask(bits: Iterable[int]) -> int:
    return sum(1 << bit for bit in bits)


def digits(values: Iterable[int]) -> str:
    """A list as pixels.cuh takes it: a hexadecimal digit for each value, lowest first."""
    return hex(sum(value << 4 * index for index, value in enumerate(values)))


def components_type(planes: Sequence[Plane], channel_count: int, slots: Sequence[int]) -> str:
    """A `Components` type of pixels.cuh."""
    places = sorted(
        each for index, plane in enumerate(planes) for each in zip(plane.members, repeat(index), plane.channels)
    )
    _, indices, channels = zip(*places, strict=True)
    lists = f"{digits(indices)}, {digits(channels)}, {digits(slots)}"
    return f"Components<{len(slots)}, {len(planes)}, {channel_count}, {lists}>"


def interpolated_type(side: PassInput, planes: Sequence[Plane], channel_count: int) -> str:
    """An `Interpolated` type of pixels.cuh."""
    eighths = (round(8 * number) for axis in (side.x, side.y) for number in (axis.start, axis.ratio))
    return f"Interpolated<{components_type(planes, channel_count, side.components)}, {', '.join(map(str, eighths))}>"


class StepData(NamedTuple):
    """The constants and look-up tables that the steps of a pass take at run time, in order."""

    constants: list[float]
    tables: list[np.ndarray]


def steps_type(program: Sequence[Step], data: StepData) -> str:
    """The type of these steps. Their constants and tables are added to `data`."""
    start = [str(len(data.constants)), str(len(data.tables))]
    return f"Steps<{', '.join([*start, *_step_types(program, data)])}>"


def _step_types(program: Sequence[Step], data: StepData) -> Iterator[str]:
    for step in program:
        mask = bit_mask(getattr(step, "slots", ()))
        match step:
            case Affine(matrix):
                entries = [entry for row in matrix.astype(np.float32).tolist() for entry in (row[-1], *row[:-1])]
                data.constants.extend(entry for entry in entries if entry not in (0, 1))
                code = sum((int(entry) if entry in (0, 1) else 2) << 2 * i for i, entry in enumerate(entries))
                yield f"Affine<{len(matrix)}, {code:#x}ull>"
            case Snap(magic):
                data.constants.append(magic)
                yield "Snap"
            case Curve(_, Power() as power, mirrored, top):
                plain = power == Power(power.gamma)
                data.constants.extend((top, power.gamma) if plain else (top, *astuple(power)))
                yield f"Curve<{mask}, {mirrored:d}, Power<{plain:d}>>"
            case Curve(mirrored=mirrored):
                data.tables.append(step.table)
                yield f"Curve<{mask}, {mirrored:d}, Tabulated>"
            case Gain(table, weights):
                data.tables.append(table)
                data.constants.extend(weights or ())
                yield f"Gain<{bool(weights):d}>"
            case Premultiply(_, alpha):
                yield f"Premultiply<{mask}, {alpha}>"
            case Unpremultiply(_, alpha, gate, threshold):
                data.constants.append(threshold)
                yield f"Unpremultiply<{mask}, {alpha}, {gate}>"
