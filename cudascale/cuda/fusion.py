"""Folds a plan's first stage into the way that the second reads its pixels, so that no picture lies between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cudascale.plan import Input, Pass, Plan, Stage
from cudascale.steps import SLOTS, Affine, Step


class Feed(NamedTuple):
    """How the pixels that an input filters are made: from these source components, which share its grid.

    `side` has any others, whose tables amount to linear interpolation at eighths of a sample. `before` then acts on
    each pixel.
    """

    components: tuple[int, ...]
    side: Input | None = None
    before: tuple[Step, ...] = ()


def fuse(plan: Plan) -> tuple[Stage, list[list[Feed]]]:
    """The one stage to launch, and a feed for each input of each of its passes."""
    first, last = plan.stages[0], plan.stages[-1]
    feeds = [
        [Feed(read.components) if first is last else _feed(first, read) for read in one.inputs] for one in last.passes
    ]
    return last._replace(source=first.source), feeds


def _feed(first: Stage, read: Input) -> Feed:
    makers = [maker for maker in first.passes if set(maker.components) & set(read.components)]
    grid, components, side = first.target.format.factors(read.components[0]), set[int](), None
    for source in (source for maker in makers for source in maker.inputs):
        if first.source.format.factors(source.components[0]) == grid:
            components.update(source.components)
        else:
            side = source
    return Feed(
        tuple(sorted(components)), side, tuple(step for maker in makers for step in _in_place(maker, len(makers) > 1))
    )


def _in_place(maker: Pass, shares_the_pixel: bool) -> Iterator[Step]:
    """A pass's steps, changed so that each result lands in its own slot and other passes' slots are left alone."""
    others = [slot for slot in range(SLOTS) if shares_the_pixel and slot not in maker.components]
    for index, step in enumerate(maker.steps):
        if isinstance(step, Affine):
            matrix = np.zeros((SLOTS, SLOTS + 1))
            matrix[list(maker.components) if index == len(maker.steps) - 1 else slice(None)] = step.matrix
            matrix[others, others] = 1
            yield Affine(matrix)
        else:
            yield step
