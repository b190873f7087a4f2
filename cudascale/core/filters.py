"""Resampling filters, and the weights and offsets tables that they become."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cudascale.core.errors import InvalidValueError, quote

Floats = NDArray[np.float32]

EDGES = ("replicate", "mirror", "renormalize")
UNSET_PARAM = 999999  # what FFmpeg's scale_cuda puts in `param` when the user gives none

# Positions are ratios of integers below 2**18, so one that misses a tie does so by far more than this,
# and float64 blurs one that hits it by far less. Adding it makes `floor` exact.
_TIE = 1e-9
_NEGLIGIBLE = 1e-6  # a weight that is only float32's rounding


class Filter:
    """A resampling filter: a curve that is zero from `radius` on. Subclass it as a frozen dataclass to add a filter."""

    radius: float

    def curve(self, x: Floats) -> Floats:
        """The weight at distances 0 <= x <= radius."""
        raise NotImplementedError

    def reach(self, ratio: float) -> float:
        """How far from its centre an output reads, when outputs are `ratio` source samples apart."""
        return self.radius * max(ratio, 1)

    def weigh(self, distance: Floats, ratio: float) -> Floats:
        x = distance * np.float32(1 / max(ratio, 1))
        return self.curve(x) * (x < self.radius)

    def _check(self, name: str, low: float, high: float) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not low <= cast(float, value) <= high:
            raise InvalidValueError(f"{type(self).__name__} needs {name} from {low} to {high}, not {quote(value)}")


@dataclass(frozen=True)
class Nearest(Filter):
    """Takes the closest sample, and is never widened."""

    def reach(self, ratio: float) -> float:
        return 0.5

    def weigh(self, distance: Floats, ratio: float) -> Floats:
        return np.ones_like(distance)


@dataclass(frozen=True)
class Area(Filter):
    """The box filter, which weights each source pixel by its overlap with the output pixel."""

    def reach(self, ratio: float) -> float:
        return (ratio + 1) / 2

    def weigh(self, distance: Floats, ratio: float) -> Floats:
        return np.clip((self.reach(ratio) - distance) / min(ratio, 1), 0, 1)


@dataclass(frozen=True)
class Bilinear(Filter):
    """The triangle filter."""

    radius = 1

    def curve(self, x: Floats) -> Floats:
        return 1 - x


@dataclass(frozen=True)
class Bicubic(Filter):
    """Mitchell and Netravali's family of cubics. The default is Catmull-Rom."""

    b: float = 0
    c: float = 0.5
    radius = 2

    def __post_init__(self) -> None:
        self._check("b", -2, 2)
        self._check("c", -2, 2)

    def curve(self, x: Floats) -> Floats:
        b, c, rest = float(self.b), float(self.c), 2 - x
        inner = ((2 - 1.5 * b - c) * x + (2 * b + c - 3)) * x * x + (1 - b / 3)
        return np.where(x < 1, inner, ((b / 6 + c) * rest - c) * rest * rest)


@dataclass(frozen=True)
class Lanczos(Filter):
    """A sinc, windowed by a sinc that is `radius` times as wide."""

    radius: float = 3

    def __post_init__(self) -> None:
        self._check("radius", 1, 16)

    def curve(self, x: Floats) -> Floats:
        angle, radius = np.maximum(x, 1e-6) * math.pi, float(self.radius)
        return np.sin(angle) * np.sin(angle / radius) * radius / (angle * angle)


@dataclass(frozen=True)
class Spline36(Filter):
    """The natural cubic spline through six samples."""

    radius = 3

    def curve(self, x: Floats) -> Floats:
        t = x - np.floor(x)
        inner = ((13 / 11 * t - 453 / 209) * t - 3 / 209) * t + 1
        outer = ((-6 / 11 * t + 270 / 209) * t - 156 / 209) * t
        return np.where(x < 1, inner, np.where(x < 2, outer, outer / -6))


FILTERS: dict[str, Filter] = {
    "bicubic": Bicubic(),
    "nearest": Nearest(),
    "area": Area(),
    "bilinear": Bilinear(),
    "mitchell": Bicubic(1 / 3, 1 / 3),
    "lanczos": Lanczos(),
    "spline36": Spline36(),
}


def filter_name(chosen: Filter) -> str:
    return next((name for name, known in FILTERS.items() if known == chosen), repr(chosen))


class Table(NamedTuple):
    """The weights of one axis. Output `i` is `weights[i] @ source[offsets[i]:][:taps]`.

    Each row sums to one, and each window lies inside the source.
    """

    weights: Floats
    offsets: NDArray[np.int32]


class Axis(NamedTuple):
    """Everything that decides one table, so that equal axes can share it."""

    filter: Filter
    edge: str
    size: int  # source samples
    count: int  # type: ignore[assignment]  # output samples, bars aside
    start: float  # the source index under the first output
    ratio: float  # source samples from one output to the next; negative when flipped
    before: int = 0  # bars, which repeat the first and last outputs
    after: int = 0

    @property
    def outputs(self) -> int:
        return self.before + self.count + self.after

    @property
    def interpolates_in_eighths(self) -> bool:
        """Whether its table is plain linear interpolation at whole eighths of a sample, with the edge replicated."""
        if self.edge != "replicate" or self.before or self.after or self.start * 8 % 1 or self.ratio * 8 % 1:
            return False
        if isinstance(self.filter, Area):  # The mean of a pair is the value half-way between them.
            return self.ratio == 1 or (self.ratio == 2 and self.start % 1 == 0.5)
        return isinstance(self.filter, Bilinear) and 0 < self.ratio <= 1

    def table(self) -> Table:
        ratio = abs(self.ratio)
        reach = self.filter.reach(ratio)
        centres = self.start + self.ratio * np.arange(self.count)
        first = np.floor(centres + (1 + _TIE - reach))
        # Taps run down the first axis until the end, which gives NumPy long rows to work on.
        taps = np.arange(math.ceil(2 * reach - _TIE), dtype=np.float32)[:, None]
        # Area's overlaps shrink with the ratio, until float32 distances are too coarse for them.
        lead = first - centres if ratio <= 1 / 8 else (first - centres).astype(np.float32)
        weights = self.filter.weigh(np.abs(lead + taps), ratio).astype(np.float32, copy=False)
        # At whole ratios an outer tap may vanish for every output. An unchanged axis becomes a single tap.
        while np.abs(weights[-1]).max() < _NEGLIGIBLE:
            weights = weights[:-1]
        while np.abs(weights[0]).max() < _NEGLIGIBLE:
            weights, first = weights[1:], first + 1
        weights, offsets = self._fold_edges(weights, first.astype(np.int32))
        weights /= weights.sum(axis=0, dtype=np.float64).astype(np.float32)
        if self.before or self.after:
            nearest = np.arange(-self.before, self.count + self.after).clip(0, self.count - 1)
            weights, offsets = weights[:, nearest], offsets[nearest]
        return Table(np.ascontiguousarray(weights.T), offsets)

    def _fold_edges(self, weights: Floats, first: NDArray[np.int32]) -> tuple[Floats, NDArray[np.int32]]:
        """Moves the weight of taps outside the source to where `edge` says they read."""
        size = self.size
        taps = min(len(weights), size)
        outputs = np.flatnonzero((first < 0) | (first > size - len(weights)))
        if not len(outputs):
            return weights, first
        wanted, moved = first[outputs] + np.arange(len(weights))[:, None], weights[:, outputs]
        if self.edge == "mirror":
            turn = wanted % (2 * size)
            read = np.minimum(turn, 2 * size - 1 - turn)
        else:
            read = np.minimum(np.maximum(wanted, 0), size - 1)
        if self.edge == "renormalize":
            inside = moved * (read == wanted)
            # Chroma of an odd-sized picture can be sited so far out that no weight is left.
            moved = np.where(np.abs(inside.sum(axis=0)) > _NEGLIGIBLE, inside, moved)
        first[outputs] = np.minimum(read.min(axis=0), size - taps)
        cells = (read - first[outputs]) * len(outputs) + np.arange(len(outputs))
        weights = weights[:taps]
        weights[:, outputs] = np.bincount(cells.ravel(), moved.ravel(), taps * len(outputs)).reshape(taps, -1)
        return weights, first
