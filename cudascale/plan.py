"""Reduces a request to data. Every decision about pixels is made here or in `recipe`; executors only apply it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cudascale import steps
from cudascale.color import SITES
from cudascale.filters import FILTERS, Axis, Filter, filter_name
from cudascale.formats import SAMPLE_BYTES, PixelFormat
from cudascale.geometry import Grid, Placement
from cudascale.options import Conversion, Options
from cudascale.recipe import Encoding, Output, make_recipe, result_color
from cudascale.steps import Affine, Step
from cudascale.tags import Color


class Picture(NamedTuple):
    format: PixelFormat
    width: int
    height: int
    color: Color = Color()


class Input(NamedTuple):
    """Source components on one grid, filtered alike. The tables count from sample (`left`, `top`)."""

    components: tuple[int, ...]
    left: int
    top: int
    x: Axis
    y: Axis


class Pass(NamedTuple):
    """Makes target components on one grid: filters each input to that grid, runs `steps`, stores as `outputs` say.

    Positions are in the source's orientation. The grid is `x.outputs` by `y.outputs` of any input, and (x, y) is
    stored at column x of row y, or the other way round in a transposed stage. Dither follows the stored position.
    """

    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    components: tuple[int, ...]
    outputs: tuple[Output, ...]


class Stage(NamedTuple):
    """Independent passes from one picture to another. Integer samples are masked with the format's `storage_max`."""

    source: Picture
    target: Picture
    passes: tuple[Pass, ...]
    transposed: bool = False
    constant_bars: bool = False  # positions in an axis's `before` and `after` hold the background


class Plan(NamedTuple):
    """One stage, or two with a float32 picture between them."""

    stages: tuple[Stage, ...]
    result: Picture
    placement: Placement
    is_copy: bool = False

    def describe(self) -> str:
        source = self.stages[0].source
        if self.is_copy:
            return f"copy {_words(self.result)}"
        lines = [f"{_words(source)} to {_words(self.result)}"]
        x, y, transposed = self.placement
        if (x.length, y.length) != (source.width, source.height):
            lines.append(f"crop {x.length:g}x{y.length:g} at ({x.start:g}, {y.start:g})")
        if turns := ["mirror x"] * x.reverse + ["mirror y"] * y.reverse + ["transpose"] * transposed:
            lines.append(", ".join(turns))
        if (x.extent, y.extent) != (x.size, y.size):
            lines.append(f"{'constant' if self.stages[-1].constant_bars else 'replicated'} bars around the picture")
        for stage in self.stages:
            if stage is not self.stages[-1]:
                lines.append(f"first to {stage.target.format.name}")
            lines += (_pass_words(stage, one) for one in stage.passes)
        return "\n".join(lines)


def make_plan(source: Picture, target: PixelFormat, options: Options) -> Plan:
    conversion = options.conversion
    placement = options.framing.place(source.width, source.height, options.crop, target.subsampling)
    color = Color()
    if source.format.family != "array":
        source = source._replace(color=source.color.assumed(source.format.family, source.width, source.height))
        color = result_color(_encoding(source), target, conversion.color, bool(conversion.tensor))
        color = color.assumed(target.family, *placement.size)
    result = Picture(target, *placement.size, color)
    unchanged = Placement.unchanged(source.width, source.height)
    if placement == unchanged and _holds_the_same(source, result) and not conversion.tensor:
        raw = Picture(_raw(source.format), source.width, source.height), Picture(_raw(target), *placement.size)
        copies = _routes(_encoding(raw[0]), _encoding(raw[1]), Conversion())[-1]
        return Plan((_stage(*raw, copies, unchanged, FILTERS["nearest"]),), result, placement, is_copy=True)

    recipe = make_recipe(_encoding(source), _encoding(result), conversion)
    routes = _routes(_encoding(source), _encoding(result), conversion)
    stages = []
    if recipe.between:
        between = source._replace(format=recipe.between)
        if conversion.linear:
            stages.append(_stage(source, between, routes[0], unchanged, FILTERS["bilinear"]))
        else:  # Chroma is weighted by the mean alpha of its block, wherever in the block it is sited.
            first = _stage(_centred(source), _centred(between), routes[0], unchanged, FILTERS["area"])
            stages.append(first._replace(source=source))
        source = between
    last = _stage(source, result, routes[-1], placement, options.filter, options.edge)
    bars = conversion.background is not None and any(span.extent < span.size for span in placement[:2])
    return Plan((*stages, last._replace(constant_bars=bars)), result, placement)


def grids(picture: Picture, component: int) -> tuple[Grid, Grid]:
    """Where a component's samples sit across and down its picture."""
    across, down = picture.format.factors(component)
    right, low = SITES[picture.color.name("chroma_location") or "left"]
    return Grid(across, 0.5 + right * (across - 1)), Grid(down, 0.5 + low * (down - 1))


class _Route(NamedTuple):
    """A pass before it has a size."""

    inputs: tuple[tuple[int, ...], ...]
    steps: tuple[Step, ...]
    components: tuple[int, ...]
    outputs: tuple[Output, ...]


@lru_cache(256)
def _routes(source: Encoding, target: Encoding, conversion: Conversion) -> tuple[tuple[_Route, ...], ...]:
    recipe = make_recipe(source, target, conversion)
    last = tuple(_split(recipe.between or source.format, target.format, recipe.after, recipe.outputs))
    if not recipe.between:
        return (last,)
    unclamped = (Output(-np.inf, np.inf),) * len(recipe.between.components)
    return tuple(_split(source.format, recipe.between, recipe.before, unclamped)), last


def _split(
    source: PixelFormat, target: PixelFormat, program: tuple[Step, ...], outputs: tuple[Output, ...]
) -> Iterator[_Route]:
    """One route for each set of target components that share a grid, and a plane to read or to write."""

    def reads(components: list[int]) -> list[int]:
        # A constant component still needs an input to give it a grid.
        return sorted(steps.select(program, components)[1].intersection(range(len(source.components)))) or [0]

    groups: list[tuple[list[int], set[object]]] = []
    for index, component in enumerate(target.components):
        grid = target.factors(index)
        members, planes = [index], {(grid, "read", source.components[i].plane) for i in reads([index])}
        planes.add((grid, "write", component.plane))
        for other in [group for group in groups if group[1] & planes]:
            groups.remove(other)
            members, planes = other[0] + members, other[1] | planes  # type: ignore[assignment]
        groups.append((sorted(members), set(planes)))
    for members, _ in sorted(groups, key=lambda group: group[0]):
        by_grid: dict[tuple[int, int], list[int]] = {}
        for index in reads(members):
            by_grid.setdefault(source.factors(index), []).append(index)
        inputs = tuple(map(tuple, by_grid.values()))
        yield _Route(inputs, steps.select(program, members)[0], tuple(members), tuple(outputs[i] for i in members))


def _stage(
    source: Picture,
    target: Picture,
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
            inputs.append(Input(components, left, top, x, y))
        passes.append(Pass(tuple(inputs), *route[1:]))
    return Stage(source, target, tuple(passes), placement.transposed)


def _encoding(picture: Picture) -> Encoding:
    return Encoding(picture.format, picture.color)


def _centred(picture: Picture) -> Picture:
    return picture._replace(color=picture.color.tagged(chroma_location="center"))


def _holds_the_same(source: Picture, result: Picture) -> bool:
    """Whether the result's format and tags, spelt out or assumed, give each sample the source's meaning."""

    def meaning(picture: Picture) -> object:
        sites = [grids(picture, component) for component in range(len(picture.format.components))]
        return picture.color.name("matrix"), picture.color.range, picture.color.light(picture.format.family), sites

    # Arrays differ in format only by the order of their axes in memory.
    return source.format.family == "array" or (source.format is result.format and meaning(source) == meaning(result))


@cache
def _raw(pixel_format: PixelFormat) -> PixelFormat:
    """The same storage as meaningless full-width samples, so that a copy keeps every bit."""
    return replace(pixel_format, family="array", depth=8 * SAMPLE_BYTES[pixel_format.sample], shift=0, has_alpha=False)


def _words(picture: Picture) -> str:
    tags = str(picture.color)
    return f"{picture.width}x{picture.height} {picture.format.name}" + f" ({tags})" * bool(tags)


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
    work += ["dither"] * one.outputs[0].dithered
    return f"{letters(stage.target.format, one.components)} from {reads}" + f", then {', '.join(work)}" * bool(work)
