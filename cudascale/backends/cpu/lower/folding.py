"""Premultiplies as the source is read: the components for which a stage states `levels` need not be stored.

A fold does the first stage's own arithmetic, so whether a layout allows one changes no bit.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cudascale.backends.cpu.jit.vectors import LANES
from cudascale.backends.cpu.lower import sources
from cudascale.backends.cpu.lower.surfaces import Fold, Surface
from cudascale.plan.plan import Pass, Stage
from cudascale.plan.recipe import Levels
from cudascale.plan.steps import ALPHA, COLOR, select


class Folded(NamedTuple):
    """A fusable stage, divided into what is still stored and what is folded into the next stage's reads."""

    passes: tuple[Pass, ...]  # what is left of the first stage
    folds: tuple[Fold, ...]


def fold(first: Stage, following: Sequence[Pass], source: Surface) -> Folded:
    reads = [read for one in following for read in one.inputs]
    # A fold is redone for every tap, so it pays only where rows are shrunk. `filter_row` cannot apply one at all.
    held = {i for read in reads if abs(read.y.ratio) <= 1 or sources.is_regular(read) for i in read.components}
    folds = tuple(
        each for one in first.passes for each in _folds(first, one, source) if held.isdisjoint(each.plane.members)
    )
    stored = {i for read in reads for i in read.components}.difference(*(each.plane.members for each in folds))
    passes = []
    for one in first.passes:
        if rows := [row for row, component in enumerate(one.components) if component in stored]:
            components = tuple(one.components[row] for row in rows)
            outputs = tuple(one.outputs[row] for row in rows)
            steps, _ = select(one.steps, rows)
            passes.append(Pass(one.inputs, steps, components, outputs))
    return Folded(tuple(passes), folds)


def _folds(stage: Stage, one: Pass, source: Surface) -> Iterator[Fold]:
    """The folds that the layout allows: of dense planes of one pitch, or of whole pixels of colour and alpha."""
    levels = {component: each for component, each in enumerate(stage.levels) if each}
    components = [component for component in one.components if component in levels]
    for plane in source.planes(components):
        members = tuple(components[member] for member in plane.members)
        plane = plane._replace(members=members)
        own = levels[members[0]]
        is_dense = plane.samples.pixel_stride == source.size
        if is_dense and not own.premultiplied:
            yield Fold(source.format, plane, _in_lanes([[own]]))
        elif is_dense:
            alpha = source.layout.components[ALPHA]
            if (alpha.pixel_stride, alpha.pitch) == (plane.samples.pixel_stride, plane.samples.pitch):
                yield Fold(source.format, plane, _in_lanes([[own, levels[ALPHA]]]), alpha_plane=alpha)
        elif len(members) == 4 and all(levels[member].premultiplied for member in COLOR):
            pixel = [[levels[member]] for member in members]
            yield Fold(source.format, plane, _in_lanes(pixel), alpha_channel=members.index(ALPHA))


def _in_lanes(channels: list[list[Levels]]) -> np.ndarray:
    """From levels by channel and plane to vectors by plane, of gains and then of offsets, with a channel a lane."""
    pairs = np.array([[(levels.gain, levels.offset) for levels in channel] for channel in channels], np.float32)
    return np.tile(pairs.transpose(1, 2, 0), LANES // len(channels)).copy()
