"""Turns the steps of a pass into instructions on tiles."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cudascale.backends.cpu import tables
from cudascale.backends.cpu.kernels import pointwise
from cudascale.backends.cpu.kernels.driver import TILE_BYTES, Code
from cudascale.backends.cpu.kernels.filtering import STAGING_BYTES
from cudascale.backends.cpu.tables import Bias, Dither
from cudascale.plan.recipe import StoreRule
from cudascale.plan.steps import COLOR, SLOTS, Affine, Curve, Gain, Premultiply, Snap, Step, Unpremultiply

# Scratch starts with staging and then tiles: an `Affine` needs room for the slots both before and after it.
TILES_END = STAGING_BYTES + 2 * SLOTS * TILE_BYTES

# Adds the instructions that filter a slot into a tile, given the settings that finish it.
Fill = Callable[..., None]


class Arithmetic:
    """The compiler of a pass's steps. It tracks which tile holds each slot while it adds instructions to `code`.

    A slot is filtered only when a step needs it, so that a first step which only scales it costs no pass of its own.
    """

    def __init__(self, code: Code, sources: dict[int, Fill]) -> None:
        self._code = code
        self._unfiltered = dict(sources)
        self._magic = 0.0
        self._tiles: dict[int, int] = {}  # by slot
        self._results: dict[int, int] = {}  # by row of the `Affine` in hand

    def run(self, steps: Sequence[Step], outputs: Sequence[StoreRule], dither: Dither) -> list[int]:
        """Returns the tile of each output, ready to be encoded."""
        for index, step in enumerate(steps):
            match step:
                case Snap(magic) if index == 0:
                    self._magic = magic
                case Snap(magic):
                    for slot in sorted({*self._tiles, *self._unfiltered}):
                        self._code.add(pointwise.snap(), tile=self._tile(slot), magic=magic)
                case Affine(matrix) if index == len(steps) - 1:
                    self._affine(matrix.tolist(), [dither if output.dithered else None for output in outputs])
                case Affine(matrix):
                    self._affine(matrix.tolist(), [None] * len(matrix))
                case Curve(slots, _, mirrored):
                    for slot in slots:
                        floor = 0.0 if mirrored else -math.inf
                        self._code.add(pointwise.curve(), tile=self._tile(slot), table=step.table, floor=floor)
                case Gain(table, weights):
                    factor = self._level(weights)
                    self._code.add(pointwise.curve(), tile=factor, table=table, floor=-math.inf)
                    self._multiply(COLOR, factor)
                case Premultiply(slots, alpha):
                    self._multiply(slots, self._tile(alpha))
                case Unpremultiply(slots, alpha, gate, threshold):
                    for slot in slots:
                        tiles = {"tile": self._tile(slot), "alpha": self._tile(alpha), "gate": self._tile(gate)}
                        self._code.add(pointwise.unpremultiply(), **tiles, threshold=float(threshold))
        return [self._tile(slot) for slot in range(len(outputs))]

    def _affine(self, matrix: list[list[float]], dithers: Sequence[Dither | None]) -> None:
        """A row of zeros gets no tile: a slot that has none is zero."""
        known = {*self._tiles, *self._unfiltered}
        rows = [{slot: gain for slot, gain in enumerate(row[:SLOTS]) if gain and slot in known} for row in matrix]
        readers = [slot for terms in rows for slot in terms]
        for index, (terms, dither) in enumerate(zip(rows, dithers)):
            offset = matrix[index][SLOTS]
            slot, gain = next(iter(terms.items())) if len(terms) == 1 else (-1, 0.0)
            if readers.count(slot) == 1 and (gain, offset, dither) == (1, 0, None):
                self._results[index] = self._tile(slot)
            elif readers.count(slot) == 1 and slot in self._unfiltered:
                self._results[index] = self._filter(slot, gain, tables.bias(offset, dither))
            elif terms or offset or dither:
                sources = {self._tile(slot): gain for slot, gain in terms.items()}
                self._results[index] = self._combine(sources, tables.bias(offset, dither))
        self._tiles = self._results
        self._results = {}
        self._unfiltered = {}

    def _level(self, weights: Sequence[float] | None) -> int:
        """A spare tile that holds the weighted sum of the colour, or without weights its largest part."""
        first, second, third = tiles = [self._tile(slot) for slot in COLOR]
        if weights is not None:
            return self._combine(dict(zip(tiles, weights)), tables.bias(0.0, None))
        tile = self._free_tile()
        self._code.add(pointwise.largest(), first=first, second=second, third=third, target=tile)
        return tile

    def _multiply(self, slots: Sequence[int], factor: int) -> None:
        for slot in slots:
            self._code.add(pointwise.multiply_tiles(), tile=self._tile(slot), factor=factor)

    def _tile(self, slot: int) -> int:
        if slot in self._unfiltered:
            self._tiles[slot] = self._filter(slot, 1.0, Bias())
        elif slot not in self._tiles:
            self._tiles[slot] = self._combine({}, tables.bias(0.0, None))
        return self._tiles[slot]

    def _free_tile(self) -> int:
        taken = {*self._tiles.values(), *self._results.values()}
        return next(tile for tile in range(STAGING_BYTES, TILES_END, TILE_BYTES) if tile not in taken)

    def _filter(self, slot: int, gain: float, bias: Bias) -> int:
        tile = self._free_tile()
        self._unfiltered.pop(slot)(magic=self._magic, gain=gain, bias=bias.values, bias_pitch=bias.pitch, target=tile)
        return tile

    def _combine(self, terms: dict[int, float], bias: Bias) -> int:
        tile, sources, gains = self._free_tile(), np.array([*terms], np.int32), np.array([*terms.values()], np.float32)
        self._code.add(
            pointwise.combine(len(terms)),
            sources=sources, gains=gains, bias=bias.values, bias_pitch=bias.pitch, target=tile,
        )  # fmt: skip
        return tile
