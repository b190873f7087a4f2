"""Turns a stage that the plan calls fusable into the way that the next stage's kernel reads its pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cudascale.plan.plan import Pass, PassInput, Plan, Stage
from cudascale.plan.steps import SLOTS, Affine, Step

_MOST_INPUTS = 2


class KernelFeed(NamedTuple):
    """How the pixels that an input filters are made: from these source components, which share its grid.

    `side` has any others, which the kernel interpolates linearly: `Stage.is_fusable` promises that this is what their
    tables do. `before` then acts on each pixel.
    """

    components: tuple[int, ...]
    side: PassInput | None = None
    before: tuple[Step, ...] = ()


def fuse(plan: Plan) -> tuple[Stage, list[list[KernelFeed]]]:
    """The one stage to launch for one of `Plan.fused_groups`, and a feed for each input of each of its passes."""
    match plan.stages:
        case [stage]:
            feeds = [[KernelFeed(read.components) for read in one.inputs] for one in stage.passes]
        case [first, second] if first.is_fusable:
            feeds = [[_feed(first, read) for read in one.inputs] for one in second.passes]
            stage = second._replace(source=first.source)
        case _:
            raise NotImplementedError("these stages are not one launch; cut the plan with fused_groups")
    for of_pass in feeds:
        if len(of_pass) > _MOST_INPUTS or len([feed for feed in of_pass if feed.side]) > 1:
            raise NotImplementedError(f"a kernel filters at most {_MOST_INPUTS} inputs a pass, and interpolates one")
    return stage, feeds


def _feed(first: Stage, read: PassInput) -> KernelFeed:
    makers = [maker for maker in first.passes if set(maker.components) & set(read.components)]
    grid = first.target.format.factors(read.components[0])
    components: set[int] = set()
    side = None
    for maker in makers:
        for source in maker.inputs:
            if first.source.format.factors(source.components[0]) == grid:
                components.update(source.components)
            elif side in (None, source):
                side = source
            else:
                raise NotImplementedError("a kernel interpolates only one input of a fused stage")
    before = tuple(step for maker in makers for step in _in_place(maker, len(makers) > 1))
    return KernelFeed(tuple(sorted(components)), side, before)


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
