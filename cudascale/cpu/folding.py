"""Finds what a first stage need not store, because the second can make it as it reads the source.

A fold does the first stage's own arithmetic, so whether a layout allows one changes no bit.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cudascale.cpu import sources, tables
from cudascale.cpu.sides import Fold, Side
from cudascale.cpu.vectors import LANES
from cudascale.plan import Pass, Stage
from cudascale.steps import ALPHA, COLOR, SLOTS, Affine, Premultiply, select


class Folded(NamedTuple):
    passes: tuple[Pass, ...]  # what is left of the first stage
    folds: tuple[Fold, ...]


def fold(first: Stage, following: Sequence[Pass], source: Side) -> Folded:
    reads = [read for one in following for read in one.inputs]
    # A fold is redone for every tap, so it pays only where rows are shrunk. `filter_row` does not know of folds.
    held = {i for read in reads if abs(read.y.step) <= 1 or sources.is_regular(read) for i in read.components}
    folds = tuple(each for one in first.passes for each in _folds(one, source) if held.isdisjoint(each.plane.members))
    stored = {i for read in reads for i in read.components}.difference(*(each.plane.members for each in folds))
    passes = []
    for one in first.passes:
        if rows := [row for row, component in enumerate(one.components) if component in stored]:
            components, outputs = tuple(one.components[row] for row in rows), tuple(one.outputs[row] for row in rows)
            passes.append(Pass(one.inputs, select(one.steps, rows)[0], components, outputs))
    return Folded(tuple(passes), folds)


def _folds(one: Pass, source: Side) -> Iterator[Fold]:
    """For dense planes of one pitch, or for whole pixels of colour and alpha."""
    levels = {component: found for row, component in enumerate(one.components) if (found := _levels(one, row))}
    for plane in source.planes(components := list(levels)):
        members = tuple(components[member] for member in plane.members)
        samples, plane = plane.samples, plane._replace(members=members)
        if samples.step == source.size and len(factors := levels[members[0]]) == 1:
            yield Fold(source.format, plane, _in_lanes([factors]))
        elif samples.step == source.size:
            alpha = source.layout.components[ALPHA]
            if (alpha.step, alpha.pitch) == (samples.step, samples.pitch):
                yield Fold(source.format, plane, _in_lanes([factors]), alpha_plane=alpha)
        elif len(members) == 4 and all(len(levels[member]) == 2 for member in COLOR):
            own = [levels[member][:1] for member in members]
            yield Fold(source.format, plane, _in_lanes(own), alpha_channel=members.index(ALPHA))


def _levels(one: Pass, row: int) -> list[tuple[float, float]]:
    """The gain and offset of this result's own source component, then of alpha if that weighs it.

    There are none if it takes anything more to make.
    """
    slots = [one.components[row]]
    match select(one.steps, [row])[0]:
        case Affine(matrix), Premultiply(_, alpha), Affine(picked) if alpha == ALPHA:
            slots.append(ALPHA)
        case Affine(matrix), Affine(picked):
            pass
        case _:
            return []
    unchanged = {i for read in one.inputs if all(map(tables.is_unchanged, (read.x, read.y))) for i in read.components}
    is_own = all(np.flatnonzero(matrix[slot, :SLOTS]).tolist() == [slot] for slot in slots)
    if is_own and unchanged.issuperset(slots) and np.array_equal(picked[0], np.eye(SLOTS + 1)[slots[0]]):
        return [(matrix[slot, slot], matrix[slot, SLOTS]) for slot in slots]
    return []


def _in_lanes(channels: list[list[tuple[float, float]]]) -> np.ndarray:
    return np.tile(np.array(channels, np.float32).transpose(1, 2, 0), LANES // len(channels)).copy()
