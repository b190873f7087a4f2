"""Turns the steps of a pass into instructions on tiles."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cudascale.cpu import pointwise, tables
from cudascale.cpu.driver import TILE_BYTES, Code
from cudascale.cpu.filtering import STAGING_BYTES
from cudascale.recipe import Output
from cudascale.steps import COLOR, SLOTS, Affine, Curve, Gain, Snap, Step, Unweigh, Weigh

# Scratch starts with staging and then tiles: an `Affine` needs room for the slots both before and after it.
TILES_END = STAGING_BYTES + 2 * SLOTS * TILE_BYTES

# Adds the instruction that filters a slot into a tile, given the settings that finish it.
Fill = Callable[..., None]


class Arithmetic:
    """Tracks which tile holds each slot while it adds instructions to `code`."""

    def __init__(self, code: Code, sources: dict[int, Fill]) -> None:
        self._code, self._unfiltered = code, dict(sources)
        self._tiles: dict[int, int] = {}
        self._magic = 0.0

    def run(self, steps: Sequence[Step], outputs: Sequence[Output], dither: tables.Dither) -> list[int]:
        """Returns the tile of each output, ready to be encoded."""
        for index, step in enumerate(steps):
            match step:
                case Snap(magic):
                    assert index == 0
                    self._magic = magic
                case Affine(matrix) if index == len(steps) - 1:
                    self._affine(matrix.tolist(), [dither if output.dithered else None for output in outputs])
                case Affine(matrix):
                    self._affine(matrix.tolist(), [None] * len(matrix))
                case Curve(slots, table, mirrored):
                    for slot in slots:
                        floor = 0.0 if mirrored else -math.inf
                        self._code.add(pointwise.curve(), tile=self._tile(slot), table=table, floor=floor)
                case Gain(table, weights):
                    first, second, third = map(self._tile, COLOR)
                    luma = 0 if weights is None else np.array(weights, np.float32)
                    self._code.add(pointwise.gain(), first=first, second=second, third=third, table=table, weights=luma)
                case Weigh(slots, alpha):
                    for slot in slots:
                        self._code.add(pointwise.weigh(), tile=self._tile(slot), alpha=self._tile(alpha))
                case Unweigh(slots, alpha, gate, threshold):
                    for slot in slots:
                        tiles = {"tile": self._tile(slot), "alpha": self._tile(alpha), "gate": self._tile(gate)}
                        self._code.add(pointwise.unweigh(), **tiles, threshold=float(threshold))
        return [self._tile(slot) for slot in range(len(outputs))]

    def _tile(self, slot: int) -> int:
        """Where a slot is, once it has been given its first value if it had none."""
        if slot not in self._tiles:
            tile = self._tiles[slot] = self._free_tile({})
            if fill := self._unfiltered.pop(slot, None):
                fill(magic=self._magic, gain=1.0, bias=0, target=tile)
            else:
                self._combine({}, tables.bias(0.0), tile)
        return self._tiles[slot]

    def _free_tile(self, results: dict[int, int]) -> int:
        taken = {*self._tiles.values(), *results.values()}
        return next(tile for tile in itertools.count(STAGING_BYTES, TILE_BYTES) if tile not in taken)

    def _affine(self, matrix: list[list[float]], dithers: Sequence[tables.Dither | None]) -> None:
        known = {*self._tiles, *self._unfiltered}
        rows = [{slot: gain for slot, gain in enumerate(row[:SLOTS]) if gain and slot in known} for row in matrix]
        readers = [slot for terms in rows for slot in terms]
        results: dict[int, int] = {}
        for index, (terms, dither) in enumerate(zip(rows, dithers)):
            offset = matrix[index][SLOTS]
            bias = tables.bias(offset, dither)
            slot, gain = next(iter(terms.items())) if len(terms) == 1 else (-1, 0.0)
            is_sole_reader, is_same = readers.count(slot) == 1, (gain, offset, dither) == (1, 0, None)
            if is_sole_reader and is_same:
                results[index] = self._tiles[slot] = self._tiles.get(slot) or self._filtered(slot, results)
            elif is_sole_reader and slot in self._unfiltered:
                results[index] = self._free_tile(results)
                self._unfiltered.pop(slot)(magic=self._magic, gain=gain, bias=bias, target=results[index])
            elif terms or offset or dither:
                for slot in terms.keys() - self._tiles.keys():
                    self._tiles[slot] = self._filtered(slot, results)
                results[index] = self._free_tile(results)
                self._combine({self._tiles[slot]: gain for slot, gain in terms.items()}, bias, results[index])
        self._tiles, self._unfiltered = results, {}

    def _filtered(self, slot: int, results: dict[int, int]) -> int:
        tile = self._free_tile(results)
        self._unfiltered.pop(slot)(magic=self._magic, gain=1.0, bias=0, target=tile)
        return tile

    def _combine(self, terms: dict[int, float], bias: np.ndarray, target: int) -> None:
        sources, gains = np.array(list(terms), np.int32), np.array(list(terms.values()), np.float32)
        self._code.add(pointwise.combine(), sources=sources, gains=gains, terms=len(terms), bias=bias, target=target)
