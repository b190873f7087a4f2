"""Decides how a stage runs: which kernel, in which variant, with which tables and tiles. It needs no GPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cudascale.cuda import tiling
from cudascale.cuda.bands import Role
from cudascale.cuda.fusion import Before
from cudascale.cuda.tables import AxisTables, axis_tables
from cudascale.cuda.tiling import Limits, Read, Task, Tiling
from cudascale.cuda.variant import Numbers, Variant, components_type, pixel_step, sample_macros, steps_type
from cudascale.formats import SAMPLE_BYTES
from cudascale.layout import Layout, Plane, group_planes
from cudascale.plan import Input, Stage
from cudascale.steps import Snap


class Planes(NamedTuple):
    """The memory behind some components. `step` is as `pixel_step` gives it."""

    planes: tuple[Plane, ...]
    step: int

    @property
    def components(self) -> int:
        return sum(len(plane.members) for plane in self.planes)


class Choice:
    def __init__(
        self,
        stage: Stage,
        befores: Sequence[Before],
        source: Layout,
        target: Layout,
        limits: Limits,
        device: int,
        *,
        any_ratio: bool = False,
    ) -> None:
        """With `any_ratio`, the precision also suits other tables than the stage's own."""
        self.stage, self.batch, self.limits, self.device = stage, source.batch, limits, device
        formats = stage.source.format, stage.target.format

        def planes(layout: Layout, components: tuple[int, ...], side: int) -> Planes:
            grouped = group_planes(layout, components, formats[side])
            return Planes(grouped, pixel_step(grouped, formats[side]))

        self.reads = [[planes(source, read.components, 0) for read in one.inputs] for one in stage.passes]
        self.writes = [planes(target, one.components, 1) for one in stage.passes]
        self.numbers = [Numbers([], []) for _ in stage.passes]
        self._steps = [
            f"{steps_type(before, numbers)}, {steps_type(one.steps, numbers)}"
            for one, before, numbers in zip(stage.passes, befores, self.numbers, strict=True)
        ]
        inputs = [read for one in stage.passes for read in one.inputs]
        banded = limits.tensor_cores and all(read.step for reads in self.reads for read in reads)
        banded = (
            banded and max(abs(axis.step) for read in inputs for axis in (read.x, read.y)) <= tiling.MAX_BANDED_STEP
        )
        self.terms = tiling.terms_needed(*formats, stage.passes, any(befores), any_ratio) if banded else 0
        self.tables = [
            [(self.table_for(read, 0), self.table_for(read, 1)) for read in one.inputs] for one in stage.passes
        ]
        self.settle(
            [[self.demand(p, i, x, y) for i, (x, y) in enumerate(pair)] for p, pair in enumerate(self.tables)]
            if banded
            else None
        )

    def table_for(self, read: Input, vertical: int) -> AxisTables:
        role = Role(bool(vertical), vertical == self.stage.transposed, self.terms)
        return axis_tables(read.y if vertical else read.x, role, self.device)

    def demand(self, p: int, i: int, x: AxisTables, y: AxisTables) -> Read:
        """What input `i` of pass `p` asks of the tensor-core kernel with these tables."""
        assert x.band
        assert y.band
        memory = self.reads[p][i]
        pixel_bytes = memory.step * SAMPLE_BYTES[self.stage.source.format.sample]
        return Read(
            memory.components, len(memory.planes), pixel_bytes, abs(x.axis.step), x.band.steps, y.band.shared_steps
        )

    def settle(self, demands: Sequence[Sequence[Read]] | None) -> None:
        """Sets `tiling`, `variant` and `kinds`: for the tensor-core kernel if these demands fit it."""
        stage, banded = self.stage, None
        if demands:
            tasks = []
            for one, reads, out in zip(stage.passes, demands, self.writes, strict=True):
                dense = out.components == len(out.planes) * out.step
                pixel_bytes = dense * out.step * SAMPLE_BYTES[stage.target.format.sample]
                gathered = stage.transposed * (2 if pixel_bytes < 4 and not stage.source.format.is_float else 1)
                size = one.inputs[0].x.outputs, one.inputs[0].y.outputs
                tasks.append(Task(tuple(reads), *size, len(out.planes), pixel_bytes, gathered))
            # Partial sums in single halves would be too coarse for Snap to make a flat picture flat again.
            may_split = self.terms > 1 or not any(isinstance(step, Snap) for one in stage.passes for step in one.steps)
            for split in dict.fromkeys([tiling.warps_per_tile(tasks, self.terms) if may_split else 1, 1]):
                banded = banded or tiling.tile_tensor_core(tasks, self.terms, split, self.batch, self.limits)
        self.tiling: Tiling = banded or tiling.tile_general(stage.passes, self.batch, self.limits)
        kinds = [self._kind(p, banded is not None) for p in range(len(stage.passes))]
        distinct = list(dict.fromkeys(kinds))
        self.kinds = [distinct.index(kind) for kind in kinds]
        self.counts = (
            len(kinds),
            max(map(len, self.reads)),
            max(len(numbers.constants) for numbers in self.numbers) or 1,
        )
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
            source = stage.source.format
            macros |= {"SOURCE_DEPTH": source.depth, "SOURCE_SHIFT": source.shift, "TERMS": self.terms}
            macros |= {
                "REGISTERS": banded.registers,
                "STAGES": banded.stages,
                "SPLIT": banded.split,
                "MOST_STEPS": tiling.STEP_CLASSES[-1],
                "ALIGNED": True,
            }
        self.variant = Variant("tensor-core" if banded else "general", tuple(macros.items()))

    def _kind(self, p: int, banded: bool) -> str:
        one, tile = self.stage.passes[p], self.tiling.passes[p]
        # The general kernel goes by strides, so a step in its type would only multiply its variants.
        reads = [
            f"Source<{components_type(memory.planes, memory.step * banded, read.components)}, {steps}, {held}>"
            for memory, read, (steps, held) in zip(self.reads[p], one.inputs, tile.shape.steps_and_held, strict=False)
        ]
        out = components_type(self.writes[p].planes, self.writes[p].step * banded, range(len(one.components)))
        dithered = sum(output.dithered << index for index, output in enumerate(one.outputs))
        return f"Kind<{', '.join([*reads, 'Absent'][:2])}, {self._steps[p]}, {out}, {dithered}, {tile.shape.tiles}>"
