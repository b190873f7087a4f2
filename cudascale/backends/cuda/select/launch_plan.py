"""Decides how a plan runs: which kernel, in which variant, with which tables and tiles. It needs no GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cudascale.backends.cuda.select import tiling
from cudascale.backends.cuda.select.bands import Role
from cudascale.backends.cuda.select.fusion import KernelFeed, fuse
from cudascale.backends.cuda.select.tiling import Footprint, InputShape, Limits, PassShape, PassTiling, Tiling
from cudascale.backends.cuda.select.variant import (
    StepData,
    Variant,
    bit_mask,
    channel_count,
    components_type,
    digits,
    interpolated_type,
    sample_macros,
    steps_type,
)
from cudascale.backends.cuda.tables import AxisTables, axis_tables
from cudascale.core.formats import SAMPLE_BYTES, PixelFormat
from cudascale.plan.layout import Layout, Plane, group_planes
from cudascale.plan.plan import Pass, PassInput, Plan
from cudascale.plan.steps import Snap


class Memory(NamedTuple):
    """Where some components are stored."""

    components: tuple[int, ...]
    planes: tuple[Plane, ...]
    channel_count: int  # samples in a pixel of each plane, or 0 if only the general kernel can address them

    @classmethod
    def of(cls, layout: Layout, components: tuple[int, ...], pixel_format: PixelFormat) -> "Memory":
        planes = group_planes(layout, components, pixel_format)
        return cls(components, planes, channel_count(planes, pixel_format))


class FilteredInput(NamedTuple):
    """An input of a pass with its memory and tables, from which one `Input` struct is filled."""

    read: PassInput
    memory: Memory
    x: AxisTables
    y: AxisTables
    side_type: str  # the C++ type of the components that are interpolated onto its grid
    before_type: str  # the C++ type of the steps that run before the filter


class SideInput(NamedTuple):
    """Components on another grid, usually chroma, which the kernel interpolates as it reads each source pixel."""

    read: PassInput
    memory: Memory


class Route(NamedTuple):
    """A pass with its memory and tables, and its steps as C++ types."""

    plan: Pass
    sources: list[FilteredInput]
    side: SideInput | None
    target: Memory
    step_data: StepData
    after_type: str


class Counts(NamedTuple):
    """The lengths of the arrays in a launch's parameter block."""

    passes: int
    inputs: int
    constants: int


class LaunchPlan:
    """How one plan runs on one GPU: its kernel variant, tables and tiling."""

    def __init__(
        self, plan: Plan, source: Layout, target: Layout, limits: Limits, device: int, *, any_ratio: bool = False
    ) -> None:
        """With `any_ratio`, the precision also suits other tables than the plan's own."""
        stage, feeds = fuse(plan)
        self.stage = stage
        self.batch = source.batch
        self.limits = limits
        self.device = device
        self._has_source_steps = len(plan.stages) > 1
        memories = [[Memory.of(source, feed.components, stage.source.format) for feed in each] for each in feeds]
        self.terms = self._count_terms(memories, any_ratio)
        self.routes = [self._route(*each, source, target) for each in zip(stage.passes, feeds, memories, strict=True)]
        self.counts = Counts(
            passes=len(self.routes),
            inputs=max(len(route.sources) + 1 if route.side else len(route.sources) for route in self.routes),
            constants=max(len(route.step_data.constants) for route in self.routes) or 1,  # C++ has no empty arrays.
        )
        self.tiling = self._choose_tiling(None)
        self.variant, self.type_indices = self._choose_variant()

    def table_for(self, read: PassInput, vertical: int) -> AxisTables:
        role = Role(vertical=bool(vertical), along_rows=vertical == self.stage.transposed, terms=self.terms)
        return axis_tables(read.y if vertical else read.x, role, self.device)

    def retile(self, footprint: Footprint) -> None:
        """Chooses the tiling and variant again, with room for `footprint` in place of the plan's own tables."""
        self.tiling = self._choose_tiling(footprint)
        self.variant, self.type_indices = self._choose_variant()

    def _count_terms(self, memories: Sequence[Sequence[Memory]], any_ratio: bool) -> int:
        """The 16-bit terms of a tensor-core product, or 0 if the stage needs the general kernel."""
        stage = self.stage
        steepest = max(abs(axis.ratio) for one in stage.passes for read in one.inputs for axis in (read.x, read.y))
        addressable = all(memory.channel_count for each in memories for memory in each)
        if not (self.limits.tensor_cores and addressable and steepest <= tiling.MAX_TENSOR_CORE_RATIO):
            return 0
        return tiling.terms_needed(
            stage.source.format, stage.target.format, stage.passes, self._has_source_steps, any_ratio
        )

    def _route(
        self, one: Pass, feeds: Sequence[KernelFeed], memories: Sequence[Memory], source: Layout, target: Layout
    ) -> Route:
        step_data = StepData([], [])
        sources = []
        side = None
        for read, feed, memory in zip(one.inputs, feeds, memories, strict=True):
            side_type = "Absent"
            if feed.side:
                side = SideInput(feed.side, Memory.of(source, feed.side.components, self.stage.source.format))
                side_type = interpolated_type(feed.side, side.memory.planes, side.memory.channel_count)
            x = self.table_for(read, vertical=False)
            y = self.table_for(read, vertical=True)
            sources.append(FilteredInput(read, memory, x, y, side_type, steps_type(feed.before, step_data)))
        written = Memory.of(target, one.components, self.stage.target.format)
        return Route(one, sources, side, written, step_data, steps_type(one.steps, step_data))

    def _choose_tiling(self, footprint: Footprint | None) -> Tiling:
        passes = self.stage.passes
        if self.terms:
            shapes = [self._pass_shape(route, footprint) for route in self.routes]
            # Partial sums in single halves would be too coarse for Snap to make a flat picture flat again.
            may_split = self.terms > 1 or not any(isinstance(step, Snap) for one in passes for step in one.steps)
            if found := tiling.tile_tensor_core(shapes, self.terms, self.batch, self.limits, may_split=may_split):
                return found
        return tiling.tile_general(passes, self.batch, self.limits)

    def _pass_shape(self, route: Route, footprint: Footprint | None) -> PassShape:
        stage = self.stage
        inputs = tuple(
            InputShape(
                components=len(source.read.components),
                planes=len(source.memory.planes),
                pixel_bytes=source.memory.channel_count * SAMPLE_BYTES[stage.source.format.sample],
                footprint=footprint or _footprint(source),
            )
            for source in route.sources
        )
        target = route.target
        dense = len(target.components) == len(target.planes) * target.channel_count
        return PassShape(
            inputs,
            width=route.plan.inputs[0].x.outputs,
            height=route.plan.inputs[0].y.outputs,
            planes=len(target.planes),
            pixel_bytes=target.channel_count * SAMPLE_BYTES[stage.target.format.sample] if dense else 0,
            transposed=stage.transposed,
            # Tiles from float sources are stored at once, because `repair` in results.cuh then writes over them.
            gathers=stage.transposed and dense and not stage.source.format.is_float,
            has_source_steps=self._has_source_steps,
        )

    def _choose_variant(self) -> tuple[Variant, list[int]]:
        """The variant for the current tiling, and the place of each pass's type in its PASS_TYPES."""
        stage = self.stage
        tensor_cores = self.tiling.tensor_cores
        types = [_pass_type(*pair, tensor_cores) for pair in zip(self.routes, self.tiling.passes, strict=True)]
        distinct = list(dict.fromkeys(types))
        macros: dict[str, int | str] = {
            **sample_macros(stage.source.format, stage.target.format),
            "PASSES": self.counts.passes,
            "INPUTS": self.counts.inputs,
            "CONSTANTS": self.counts.constants,
            "PASS_TYPES": ", ".join(distinct),
            "TRANSPOSED": stage.transposed,
            "BARS": stage.constant_bars,
            "CLAMPED": stage.target.format.is_float and math.isfinite(stage.passes[0].outputs[0].high),
            "RAGGED": False,
            "WARPS": self.tiling.threads // tiling.WARP_THREADS,
        }
        if tensor_cores:
            macros |= {
                "SOURCE_DEPTH": stage.source.format.depth,
                "SOURCE_SHIFT": stage.source.format.shift,
                "TERMS": self.terms,
                "REGISTERS": self.tiling.registers,
                "STAGES": self.tiling.stages,
                "SPLIT": self.tiling.split,
                "ALIGNED": True,
            }
        else:
            macros["FILTERED_BYTES"] = self.tiling.shared_bytes
        variant = Variant("tensor-core" if tensor_cores else "general", tuple(macros.items()))
        return variant, [distinct.index(each) for each in types]


def _footprint(source: FilteredInput) -> Footprint:
    assert source.x.band
    assert source.y.band
    return Footprint(abs(source.read.x.ratio), source.x.band.k_steps, source.y.band.overlap_k_steps)


def _pass_type(route: Route, tiled: PassTiling, tensor_cores: bool) -> str:
    """A pass as a `PassType` of pixels.cuh."""

    def memory_type(memory: Memory, slots: Sequence[int]) -> str:
        # The general kernel goes by strides, so a channel count in its types would only multiply its variants.
        return components_type(memory.planes, memory.channel_count if tensor_cores else 0, slots)

    inputs = [
        f"InputType<{memory_type(source.memory, source.memory.components)}, {source.side_type}, {source.before_type}, "
        f"{len(source.read.components)}, {digits(source.read.components)}, {unrolling.k_steps}, {unrolling.held}, "
        f"Reserved<{reserved.lines}, {reserved.partial_bytes}, {reserved.kept_bytes}>>"
        for source, unrolling, reserved in zip(route.sources, tiled.shape.inputs, tiled.reserved, strict=True)
    ]
    if len(inputs) == 1:
        inputs.append("Absent")
    first, second = inputs
    written = memory_type(route.target, range(len(route.target.components)))
    dithered = bit_mask(index for index, output in enumerate(route.plan.outputs) if output.dithered)
    return (
        f"PassType<{first}, {second}, {route.after_type}, {written}, {dithered}, "
        f"{tiled.shape.tiles}, {tiled.shape.gathered}, {tiled.patch_bytes}>"
    )
