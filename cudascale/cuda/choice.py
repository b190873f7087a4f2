"""Decides how a plan runs: which kernel, in which variant, with which tables and tiles. It needs no GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cudascale.cuda import tiling
from cudascale.cuda.bands import Role
from cudascale.cuda.fusion import Feed, fuse
from cudascale.cuda.tables import AxisTables, axis_tables
from cudascale.cuda.tiling import Limits, Read, Task, Tiling
from cudascale.cuda.variant import (
    Numbers,
    Variant,
    components_type,
    digits,
    interpolated_type,
    pixel_step,
    sample_macros,
    steps_type,
)
from cudascale.formats import SAMPLE_BYTES, PixelFormat
from cudascale.layout import Layout, Plane, group_planes
from cudascale.plan import Input, Pass, Plan
from cudascale.steps import Snap


class Memory(NamedTuple):
    """Where some components are stored. `step` is as `pixel_step` gives it."""

    components: tuple[int, ...]
    planes: tuple[Plane, ...]
    step: int

    @classmethod
    def of(cls, layout: Layout, components: tuple[int, ...], pixel_format: PixelFormat) -> "Memory":
        planes = group_planes(layout, components, pixel_format)
        return cls(components, planes, pixel_step(planes, pixel_format))


class Source(NamedTuple):
    """What one `Input` struct is filled from."""

    read: Input
    memory: Memory
    x: AxisTables
    y: AxisTables


class Route(NamedTuple):
    """A pass with its memory and tables, and its steps spelt as types."""

    plan: Pass
    sources: list[Source]
    side: tuple[Input, Memory] | None
    target: Memory
    numbers: Numbers
    source_types: list[str]
    after_type: str


class Choice:
    def __init__(
        self, plan: Plan, source: Layout, target: Layout, limits: Limits, device: int, *, any_ratio: bool = False
    ) -> None:
        """With `any_ratio`, the precision also suits other tables than the plan's own."""
        stage, feeds = fuse(plan)
        self.stage, self.batch, self.limits, self.device = stage, source.batch, limits, device
        self._prepared = len(plan.stages) > 1
        memories = [[Memory.of(source, feed.components, stage.source.format) for feed in each] for each in feeds]
        steepest = max(abs(axis.step) for one in stage.passes for read in one.inputs for axis in (read.x, read.y))
        self.terms = 0
        if (
            limits.tensor_cores
            and steepest <= tiling.MAX_BANDED_STEP
            and all(m.step for each in memories for m in each)
        ):
            self.terms = tiling.terms_needed(
                stage.source.format, stage.target.format, stage.passes, self._prepared, any_ratio
            )
        self.routes = [self._route(*each, source, target) for each in zip(stage.passes, feeds, memories, strict=True)]
        self.settle()

    def table_for(self, read: Input, vertical: int) -> AxisTables:
        role = Role(bool(vertical), vertical == self.stage.transposed, self.terms)
        return axis_tables(read.y if vertical else read.x, role, self.device)

    def settle(self, **demands: float) -> None:
        """Sets `tiling`, `variant` and `kinds`. `demands` replace the fields of each `Read` that the tables imply."""
        stage, banded = self.stage, None
        if self.terms:
            tasks = [self._task(route, demands) for route in self.routes]
            # Partial sums in single halves would be too coarse for Snap to make a flat picture flat again.
            may_split = self.terms > 1 or not any(isinstance(step, Snap) for one in stage.passes for step in one.steps)
            most = tiling.warps_per_tile(tasks, self.terms) if may_split else 1
            for split in (4, 2, 1):
                if not banded and split <= most:
                    banded = tiling.tile_tensor_core(tasks, self.terms, split, self.batch, self.limits)
        self.tiling: Tiling = banded or tiling.tile_general(stage.passes, self.batch, self.limits)
        kinds = [self._kind(route, tile.shape) for route, tile in zip(self.routes, self.tiling.passes, strict=True)]
        distinct = list(dict.fromkeys(kinds))
        self.kinds = [distinct.index(kind) for kind in kinds]
        inputs = max(len(route.sources) + bool(route.side) for route in self.routes)
        self.counts = len(kinds), inputs, max(len(route.numbers.constants) for route in self.routes) or 1
        macros: dict[str, int | str] = {
            **sample_macros(stage.source.format, stage.target.format),
            **dict(zip(("PASSES", "INPUTS", "CONSTANTS"), self.counts, strict=True)),
            "KINDS": ", ".join(distinct),
            "TRANSPOSED": stage.transposed,
            "BARS": stage.constant_bars,
            "CLAMPED": stage.target.format.is_float and math.isfinite(stage.passes[0].outputs[0].high),
            "RAGGED": False,
            "WARPS": self.tiling.threads // 32,
        }
        if banded:
            macros |= {"SOURCE_DEPTH": stage.source.format.depth, "SOURCE_SHIFT": stage.source.format.shift}
            macros |= {"TERMS": self.terms, "REGISTERS": banded.registers, "STAGES": banded.stages}
            macros |= {"SPLIT": banded.split, "ALIGNED": True}
        self.variant = Variant("tensor-core" if banded else "general", tuple(macros.items()))

    def _route(
        self, one: Pass, feeds: Sequence[Feed], memories: Sequence[Memory], source: Layout, target: Layout
    ) -> Route:
        numbers, sources, side, types = Numbers([], []), [], None, []
        for read, feed, memory in zip(one.inputs, feeds, memories, strict=True):
            sources.append(Source(read, memory, self.table_for(read, 0), self.table_for(read, 1)))
            side_type = "Absent"
            if feed.side:
                side = feed.side, (stored := Memory.of(source, feed.side.components, self.stage.source.format))
                side_type = interpolated_type(feed.side, stored.planes, stored.step)
            types.append(
                f"{side_type}, {steps_type(feed.before, numbers)}, {len(read.components)}, {digits(read.components)}"
            )
        written = Memory.of(target, one.components, self.stage.target.format)
        return Route(one, sources, side, written, numbers, types, steps_type(one.steps, numbers))

    def _task(self, route: Route, demands: dict) -> Task:
        stage, out, reads = self.stage, route.target, []
        for read, memory, x, y in route.sources:
            assert x.band
            assert y.band
            pixel_bytes = memory.step * SAMPLE_BYTES[stage.source.format.sample]
            own = Read(
                len(read.components),
                len(memory.planes),
                pixel_bytes,
                abs(read.x.step),
                x.band.steps,
                y.band.shared_steps,
            )
            reads.append(own._replace(**demands) if demands else own)
        dense = len(out.components) == len(out.planes) * out.step
        pixel_bytes = dense * out.step * SAMPLE_BYTES[stage.target.format.sample]
        # Results from floats cannot wait for others: see `repair` in results.cuh.
        gathers = stage.transposed and dense and not stage.source.format.is_float
        size = read.x.outputs, read.y.outputs
        return Task(tuple(reads), *size, len(out.planes), pixel_bytes, stage.transposed, gathers, self._prepared)

    def _kind(self, route: Route, shape: tiling.WarpShape) -> str:
        # The general kernel goes by strides, so a step in its type would only multiply its variants.
        banded, out = bool(shape.tiles), route.target
        sources = []
        for (_, memory, _, _), rest, (steps, held) in zip(
            route.sources, route.source_types, shape.steps_and_held, strict=False
        ):
            read = components_type(memory.planes, memory.step * banded, memory.components)
            sources.append(f"Source<{read}, {rest}, {steps}, {held}>")
        written = components_type(out.planes, out.step * banded, range(len(out.components)))
        dithered = sum(output.dithered << index for index, output in enumerate(route.plan.outputs))
        parts = *[*sources, "Absent"][:2], route.after_type, written, dithered, shape.tiles, shape.gathered
        return f"Kind<{', '.join(map(str, parts))}>"
