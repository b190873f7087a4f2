"""Finds what a first stage need not store, because the second can make it as it reads the source."""

from typing import NamedTuple

import numpy as np

from cudascale.cpu import sources, tables
from cudascale.cpu.sides import Fold, Side
from cudascale.plan import Pass, Stage
from cudascale.steps import SLOTS, Affine, Weigh, select


class Folded(NamedTuple):
    passes: tuple[Pass, ...]  # what is left of the first stage
    folds: dict[int, Fold]  # by component of the picture between the stages


def fold(first: Stage, last: Stage, source: Side) -> Folded:
    reads = [read for one in last.passes for read in one.inputs]
    # A fold is redone for every tap, so it pays only where rows are shrunk. `filter_row` does not know of folds.
    held = {i for read in reads if abs(read.y.step) <= 1 or sources.is_regular(read) for i in read.components}
    wanted = {component for read in reads for component in read.components}
    passes, folds = [], {}
    for one in first.passes:
        rows = []
        for row, component in enumerate(one.components):
            if component in wanted - held and (found := _fold_of(one, row, source)):
                folds[component] = found
            elif component in wanted:
                rows.append(row)
        if rows:
            components, outputs = (tuple(each[row] for row in rows) for each in (one.components, one.outputs))
            passes.append(Pass(one.inputs, select(one.steps, rows)[0], components, outputs))
    return Folded(tuple(passes), folds)


def _fold_of(one: Pass, row: int, source: Side) -> Fold | None:
    match select(one.steps, [row])[0]:
        case Affine(matrix), Weigh((slot,), alpha), Affine(picked):
            slots = [slot, alpha]
        case Affine(matrix), Affine(picked):
            slots = [int(picked.argmax())]
        case _:
            return None
    unchanged = {i for read in one.inputs if all(map(tables.is_unchanged, (read.x, read.y))) for i in read.components}
    if not unchanged.issuperset(slots) or not np.array_equal(picked[0], np.eye(SLOTS + 1)[slots[0]]):
        return None
    if any(np.flatnonzero(matrix[slot, :SLOTS]).tolist() != [slot] for slot in slots):
        return None
    factors = [source.layout.components[slot] for slot in slots]
    if {(samples.step, samples.pitch) for samples in factors} != {(source.size, factors[0].pitch)}:
        return None
    return Fold(source.format, tuple(factors), np.array([matrix[slot, [slot, SLOTS]] for slot in slots], np.float32))
