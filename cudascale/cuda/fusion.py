"""Folds a first stage that only changes each pixel into the second, which then needs no picture in between."""

from collections.abc import Iterator

import numpy as np

from cudascale.plan import Pass, Plan, Stage
from cudascale.steps import SLOTS, Affine, Step

Before = tuple[Step, ...]


def fused_stages(plan: Plan) -> list[tuple[Stage, list[Before]]]:
    """Each stage to launch, with the steps that each of its passes applies to source pixels as it reads them."""
    first, last = plan.stages[0], plan.stages[-1]
    if first is not last and first.source.format.subsampling == (1, 1):
        befores = list(_befores(first, last))
        if len(befores) == len(last.passes):
            return [(last._replace(source=first.source), befores)]
    return [(stage, [()] * len(stage.passes)) for stage in plan.stages]


def _befores(first: Stage, last: Stage) -> Iterator[Before]:
    """Stops short if a pass would need other components than it filters, as gray that becomes RGB does."""
    for one in last.passes:
        (read,) = one.inputs
        makers = [maker for maker in first.passes if set(maker.components) & set(read.components)]
        if {component for maker in makers for component in maker.inputs[0].components} != set(read.components):
            return
        yield tuple(step for maker in makers for step in _in_place(maker, len(makers) > 1))


def _in_place(maker: Pass, shares_the_pixel: bool) -> Iterator[Step]:
    """A pass's steps, changed so that each result lands in its own slot and other passes' slots are left alone."""
    others = [slot for slot in range(SLOTS) if shares_the_pixel and slot not in maker.components]
    for index, step in enumerate(maker.steps):
        if isinstance(step, Affine):
            matrix = np.zeros((SLOTS, SLOTS + 1))
            matrix[list(maker.components) if index == len(maker.steps) - 1 else slice(None)] = step.matrix
            matrix[others, others] = 1
            step = Affine(matrix)
        yield step
