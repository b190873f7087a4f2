"""The arithmetic that an executor does on each pixel once it is filtered.

A pixel is a vector of SLOTS float32 values. Slot `i` starts as source component `i`, filtered, in the units in which
it is stored, or as zero if it is not read. Slots 0 to 2 are colour, 3 is alpha, and 4 is subsampled chroma's alpha.
Steps change the vector in turn. The last is always an `Affine`, whose rows are the samples to store.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cudascale.core.color import Function, Values

SLOTS = 5
ALPHA, CHROMA_ALPHA = 3, 4
COLOR = (0, 1, 2)

# A look-up table has a knot at every float32 from LUT_LOW to LUT_HIGH whose last LUT_SHIFT bits are zero. Knots thus
# thin out as values grow, which suits every power-like curve. To look up x: clamp it to the two limits, subtract
# LUT_LOW's bits from its bits, split the difference at LUT_SHIFT into index and fraction, and interpolate linearly.
LUT_SHIFT = 14
LUT_LOW, LUT_HIGH = 2.0**-40, 2.0**12


@lru_cache(64)
def tabulate(function: Function, top: float = LUT_HIGH) -> NDArray[np.float32]:
    low, high = np.array([LUT_LOW, LUT_HIGH], np.float32).view(np.int32)
    # One knot more, so that LUT_HIGH has a neighbour. The first stands for zero, so that black stays exact.
    knots = np.arange(low, high + (2 << LUT_SHIFT), 1 << LUT_SHIFT, dtype=np.int32).view(np.float32).astype(np.float64)
    knots[0] = 0
    return function(np.minimum(knots, top)).astype(np.float32)


class Affine(NamedTuple):
    """An affine map: v = matrix[:, :SLOTS] @ v + matrix[:, SLOTS]. Zeros are skipped, so that they spread no NaN."""

    matrix: Values

    @classmethod
    def of(cls, color: ArrayLike = 1, offset: ArrayLike = 0) -> "Affine":
        """From a 3x3 matrix on the colour slots, or from a gain and an offset for each slot."""
        matrix = np.eye(SLOTS, SLOTS + 1)
        color = np.asarray(color)
        if color.ndim == 2:
            matrix[:3, :3] = color
        else:
            matrix[:, :SLOTS] *= color
        matrix[:, SLOTS] = offset
        return cls(matrix)

    def then(self, following: "Affine") -> "Affine":
        matrix = following.matrix[:, :SLOTS] @ self.matrix
        matrix[:, SLOTS] += following.matrix[:, SLOTS]
        # What cancels in exact arithmetic must not leave a speck that makes an output read another plane.
        return Affine(np.where(np.abs(matrix) < 1e-12 * max(np.abs(matrix).max(), 1), 0, matrix))

    def apply(self, values: ArrayLike) -> Values:
        return self.matrix[:, :SLOTS] @ np.asarray(values) + self.matrix[:, SLOTS]


class Snap(NamedTuple):
    """A rounding step: v = (v + magic) - magic on every slot.

    This rounds away the last bits of the filter's error, so that a flat picture enters `Affine` exactly flat and
    cannot straddle a rounding boundary.
    """

    magic: float


class Curve(NamedTuple):
    """A transfer curve: v = f(min(v, top)) on `slots`. A negative v gives -f(-v) if `mirrored`, or else f(0)."""

    slots: tuple[int, ...]
    function: Function
    mirrored: bool
    top: float = LUT_HIGH

    @property
    def table(self) -> NDArray[np.float32]:
        return tabulate(self.function, self.top)


class Gain(NamedTuple):
    """Multiplies the colour by table(weights @ colour), or by table(max(colour)) without `weights`."""

    table: NDArray[np.float32]
    weights: tuple[float, ...] | None = None


class Premultiply(NamedTuple):
    """Multiplies `slots` by the slot `alpha`."""

    slots: tuple[int, ...]
    alpha: int


class Unpremultiply(NamedTuple):
    """Divides `slots` by the slot `alpha`; they become zero where it or the slot `gate` is below `threshold`."""

    slots: tuple[int, ...]
    alpha: int
    gate: int
    threshold: float


Step = Affine | Snap | Curve | Gain | Premultiply | Unpremultiply


def merged(steps: Iterable[Step]) -> tuple[Step, ...]:
    """The same arithmetic with neighbouring `Affine` steps multiplied out."""
    result: list[Step] = []
    for step in steps:
        if result and isinstance(step, Affine) and isinstance(result[-1], Affine):
            result[-1] = result[-1].then(step)
        else:
            result.append(step)
    return tuple(result)


def select(steps: Sequence[Step], outputs: Sequence[int]) -> tuple[tuple[Step, ...], set[int]]:
    """The steps that give only these rows of the last one, and the slots that they must start with."""
    last = steps[-1]
    assert isinstance(last, Affine)
    live = set(range(len(outputs)))
    kept: list[Step] = []
    for step in reversed((*steps[:-1], Affine(last.matrix[list(outputs)]))):
        match step:
            case Affine(matrix):
                matrix = np.where([[row in live] for row in range(len(matrix))], matrix, 0)
                live = set(np.flatnonzero(matrix[:, :SLOTS].any(axis=0)).tolist())
                kept.append(Affine(matrix))
            case Curve(slots) | Premultiply(slots) | Unpremultiply(slots):
                if slots := tuple(slot for slot in slots if slot in live):
                    live |= {getattr(step, name) for name in ("alpha", "gate") if hasattr(step, name)}
                    kept.append(step._replace(slots=slots))
            case Gain():
                if live.intersection(COLOR):
                    live.update(COLOR)
                    kept.append(step)
            case Snap():
                kept.append(step)
    return tuple(reversed(kept)), live
