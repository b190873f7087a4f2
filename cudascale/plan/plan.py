"""Reduces a request to data. Every decision about pixels is made here or in `recipe`; executors only apply it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cudascale.core.color import SITES
from cudascale.core.filters import FILTERS, Axis, Filter, filter_name
from cudascale.core.formats import SAMPLE_BYTES, PixelFormat
from cudascale.core.geometry import Placement, SampleGrid
from cudascale.core.tags import UNTAGGED, Color
from cudascale.plan import steps
from cudascale.plan.options import Conversion, ScaleSpec
from cudascale.plan.recipe import Levels, StoreRule, TaggedFormat, make_recipe, result_color
from cudascale.plan.steps import ALPHA, Affine, Step


class PictureInfo(NamedTuple):
    """A picture's format, size and tags, without its pixels."""

    format: PixelFormat
    width: int
    height: int
    color: Color = UNTAGGED


class PassInput(NamedTuple):
    """Source components on one grid, filtered alike. The tables count from sample (`left`, `top`)."""

    components: tuple[int, ...]
    left: int
    top: int
    x: Axis
    y: Axis


class Pass(NamedTuple):
    """The work for target components on one grid: filter each input to it, run `steps`, store as `outputs` say.

    Positions are in the source's orientation. The grid is `x.outputs` by `y.outputs` of any input, and (x, y) is
    stored at column x of row y, or the other way round in a transposed stage. Dither follows the stored position.
    """

    inputs: tuple[PassInput, ...]
    steps: tuple[Step, ...]
    components: tuple[int, ...]
    outputs: tuple[StoreRule, ...]


class Stage(NamedTuple):
    """Independent passes from one picture to another. Integer samples are masked with the format's `storage_max`."""

    source: PictureInfo
    target: PictureInfo
    passes: tuple[Pass, ...]
    transposed: bool = False
    constant_bars: bool = False  # positions in an axis's `before` and `after` hold the background
    is_fusable: bool = False
    """Whether the next stage may compute these pixels as it reads them, so that they need no buffer.

    It promises a planar float32 target of the source's size, and that every axis `interpolates_in_eighths`.
    """
    levels: tuple[Levels | None, ...] = ()
    """For each target component of a fusable stage: how to make it straight from the source, if that is simple."""


class Plan(NamedTuple):
    """Any number of stages, each of which reads the picture that the one before has made."""

    stages: tuple[Stage, ...]
    result: PictureInfo
    placement: Placement
    is_copy: bool = False

    def fused_groups(self) -> list["Plan"]:
        """This plan cut into plans that need no buffer: each is one stage, or a fusable stage and the next."""
        groups = []
        start = 0
        while start < len(self.stages):
            end = start + (2 if self.stages[start].is_fusable else 1)
            groups.append(self._replace(stages=self.stages[start:end]))
            start = end
        return groups

    def describe(self) -> str:
        source = self.stages[0].source
        if self.is_copy:
            return f"copy {_words(self.result)}"
        lines = [f"{_words(source)} to {_words(self.result)}"]
        x, y = self.placement.x, self.placement.y
        if (x.length, y.length) != (source.width, source.height):
            lines.append(f"crop {x.length:g}x{y.length:g} at ({x.start:g}, {y.start:g})")
        turns = {"mirror x": x.reverse, "mirror y": y.reverse, "transpose": self.placement.transposed}
        if any(turns.values()):
            lines.append(", ".join(name for name, is_done in turns.items() if is_done))
        if x.has_bars or y.has_bars:
            lines.append(f"{'constant' if self.stages[-1].constant_bars else 'replicated'} bars around the picture")
        for index, stage in enumerate(self.stages):
            if index < len(self.stages) - 1:
                lines.append(f"{'then' if index else 'first'} to {stage.target.format.name}")
            lines += (_pass_words(stage, one) for one in stage.passes)
        return "\n".join(lines)


def make_plan(source: PictureInfo, target: PixelFormat, spec: ScaleSpec) -> Plan:
    conversion = spec.conversion
    placement = spec.framing.place(source.width, source.height, spec.crop, target.subsampling)
    color = UNTAGGED
    if source.format.family != "array":
        source = source._replace(color=source.color.assumed(source.format.family, source.width, source.height))
        color = result_color(_tagged_format(source), target, spec.color, bool(conversion.tensor))
        color = color.assumed(target.family, *placement.size)
    result = PictureInfo(target, *placement.size, color)
    is_in_place = placement == Placement.unchanged(source.width, source.height)
    if is_in_place and _holds_the_same(source, result) and not conversion.tensor:
        return Plan((_copy_stage(source, target, placement),), result, placement, is_copy=True)

    recipe = make_recipe(_tagged_format(source), _tagged_format(result), conversion)
    routes = _routes(_tagged_format(source), _tagged_format(result), conversion)
    stages = []
    if recipe.between:
        between = source._replace(format=recipe.between)
        stages.append(_preparing_stage(source, between, routes[0], recipe.levels, spec.linear))
        source = between
    last = _stage(source, result, routes[-1], placement, spec.filter, spec.edge)
    constant_bars = spec.background != "replicate" and (placement.x.has_bars or placement.y.has_bars)
    return Plan((*stages, last._replace(constant_bars=constant_bars)), result, placement)


def _copy_stage(source: PictureInfo, target: PixelFormat, unchanged: Placement) -> Stage:
    before, after = (PictureInfo(_raw(each), source.width, source.height) for each in (source.format, target))
    routes = _routes(_tagged_format(before), _tagged_format(after), Conversion())[-1]
    return _stage(before, after, routes, unchanged, FILTERS["nearest"])


def _preparing_stage(
    source: PictureInfo, between: PictureInfo, routes: tuple["_Route", ...], levels: dict[int, Levels], linear: bool
) -> Stage:
    """The stage that premultiplies alpha or makes linear light, at the source's size, ahead of the filter."""
    unchanged = Placement.unchanged(source.width, source.height)
    if linear:
        stage = _stage(source, between, routes, unchanged, FILTERS["bilinear"])
    else:  # Chroma is premultiplied by the mean alpha of its block, wherever in the block it is sited.
        stage = _stage(_centred(source), _centred(between), routes, unchanged, FILTERS["area"])

    def needs_no_resampling(component: int) -> bool:
        read = (component, ALPHA) if levels[component].premultiplied else (component,)
        return all(source.format.factors(each) == between.format.factors(component) for each in read)

    axes = [axis for one in stage.passes for read in one.inputs for axis in (read.x, read.y)]
    return stage._replace(
        source=source,
        is_fusable=all(axis.interpolates_in_eighths for axis in axes),
        levels=tuple(
            levels[i] if i in levels and needs_no_resampling(i) else None for i in range(len(between.format.components))
        ),
    )


def grids(picture: PictureInfo, component: int) -> tuple[SampleGrid, SampleGrid]:
    """Where a component's samples sit across and down its picture."""
    x_factor, y_factor = picture.format.factors(component)
    x_site, y_site = SITES[picture.color.name("chroma_location") or "left"]
    return SampleGrid(x_factor, 0.5 + x_site * (x_factor - 1)), SampleGrid(y_factor, 0.5 + y_site * (y_factor - 1))


class _Route(NamedTuple):
    """A pass before it has a size."""

    inputs: tuple[tuple[int, ...], ...]
    steps: tuple[Step, ...]
    components: tuple[int, ...]
    outputs: tuple[StoreRule, ...]


@lru_cache(256)
def _routes(source: TaggedFormat, target: TaggedFormat, conversion: Conversion) -> tuple[tuple[_Route, ...], ...]:
    recipe = make_recipe(source, target, conversion)
    last = tuple(_split(recipe.between or source.format, target.format, recipe.after, recipe.outputs))
    if not recipe.between:
        return (last,)
    unclamped = (StoreRule(-np.inf, np.inf),) * len(recipe.between.components)
    return tuple(_split(source.format, recipe.between, recipe.before, unclamped)), last


def _split(
    source: PixelFormat, target: PixelFormat, program: tuple[Step, ...], outputs: tuple[StoreRule, ...]
) -> Iterator[_Route]:
    """One route for each set of target components that share a grid, and a plane to read or to write."""

    def reads(components: list[int]) -> list[int]:
        # A constant component still needs an input to give it a grid.
        return sorted(steps.select(program, components)[1].intersection(range(len(source.components)))) or [0]

    groups: list[tuple[list[int], set[object]]] = []
    for index, component in enumerate(target.components):
        grid = target.factors(index)
        members = [index]
        planes: set[object] = {(grid, "read", source.components[i].plane) for i in reads([index])}
        planes.add((grid, "write", component.plane))
        for other in [group for group in groups if group[1] & planes]:
            groups.remove(other)
            other_members, other_planes = other
            members += other_members
            planes |= other_planes
        groups.append((sorted(members), set(planes)))
    for members, _ in sorted(groups, key=lambda group: group[0]):
        by_grid: dict[tuple[int, int], list[int]] = {}
        for index in reads(members):
            by_grid.setdefault(source.factors(index), []).append(index)
        inputs = tuple(map(tuple, by_grid.values()))
        yield _Route(inputs, steps.select(program, members)[0], tuple(members), tuple(outputs[i] for i in members))


def _stage(
    source: PictureInfo,
    target: PictureInfo,
    routes: tuple[_Route, ...],
    placement: Placement,
    chosen: Filter,
    edge: str = "replicate",
) -> Stage:
    passes = []
    for route in routes:
        onto = grids(target, route.components[0])[:: -1 if placement.transposed else 1]
        inputs = []
        for components in route.inputs:
            across, down = grids(source, components[0])
            left, x = placement.x.axis(across, onto[0], chosen, edge)
            top, y = placement.y.axis(down, onto[1], chosen, edge)
            inputs.append(PassInput(components, left, top, x, y))
        passes.append(Pass(tuple(inputs), route.steps, route.components, route.outputs))
    return Stage(source, target, tuple(passes), placement.transposed)


def _tagged_format(picture: PictureInfo) -> TaggedFormat:
    return TaggedFormat(picture.format, picture.color)


def _centred(picture: PictureInfo) -> PictureInfo:
    return picture._replace(color=picture.color.tagged(chroma_location="center"))


def _holds_the_same(source: PictureInfo, result: PictureInfo) -> bool:
    """Whether the result's format and tags, spelt out or assumed, give each sample the source's meaning."""

    def meaning(picture: PictureInfo) -> object:
        sites = [grids(picture, component) for component in range(len(picture.format.components))]
        return picture.color.name("matrix"), picture.color.range, picture.color.light(picture.format.family), sites

    # Arrays differ in format only by the order of their axes in memory.
    return source.format.family == "array" or (source.format is result.format and meaning(source) == meaning(result))


@cache
def _raw(pixel_format: PixelFormat) -> PixelFormat:
    """The same storage as meaningless full-width samples, so that a copy keeps every bit."""
    return replace(pixel_format, family="array", depth=8 * SAMPLE_BYTES[pixel_format.sample], shift=0, has_alpha=False)


def _words(picture: PictureInfo) -> str:
    tags = str(picture.color)
    words = f"{picture.width}x{picture.height} {picture.format.name}"
    return f"{words} ({tags})" if tags else words


def _pass_words(stage: Stage, one: Pass) -> str:
    def letters(pixel_format: PixelFormat, components: tuple[int, ...]) -> str:
        if pixel_format.family == "array":
            return "channels"
        return "".join(("RGBAA" if pixel_format.family == "rgb" else "YUVAA")[i] for i in components)

    reads = " and ".join(
        f"{letters(stage.source.format, read.components)} {read.x.size}x{read.y.size} by {filter_name(read.x.filter)}"
        f" ({read.x.table().weights.shape[1]}x{read.y.table().weights.shape[1]} taps)"
        for read in one.inputs
    )
    work = [type(step).__name__.lower() for step in one.steps if not isinstance(step, Affine | steps.Snap)]
    if one.outputs[0].dithered:
        work.append("dither")
    words = f"{letters(stage.target.format, one.components)} from {reads}"
    return f"{words}, then {', '.join(work)}" if work else words
