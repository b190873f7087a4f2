"""Fills in a launch's parameter block, all but the addresses that come with each call."""

import math
from ctypes import addressof
from typing import Any, NamedTuple

from cudascale.backends.cuda import tables
from cudascale.backends.cuda.params import sized_structs
from cudascale.backends.cuda.select.launch_plan import LaunchPlan, Memory
from cudascale.core.errors import InvalidValueError
from cudascale.core.filters import UNSET_PARAM
from cudascale.core.formats import SAMPLE_BYTES
from cudascale.core.integers import ceil_div
from cudascale.memory.arrays import span
from cudascale.plan.layout import Plane
from cudascale.plan.plan import PassInput

_MAX_BLOCKS = 2**31 - 1


class Address(NamedTuple):
    """The 64-bit word of the block that is to hold the address `offset` bytes into a call's `buffer`."""

    word: int
    buffer: int
    offset: int


class TextureWords(NamedTuple):
    """Where a source plane's texture goes, and the bytes of its buffer that it must cover."""

    handle: int
    base: int
    buffer: int
    start: int
    end: int


class ParamBlock:
    """A launch's `Launch` struct of params.cuh, with lists of the words that each call must fill in."""

    def __init__(self, plan: LaunchPlan) -> None:
        self._plan = plan
        self.struct = sized_structs(*plan.counts).launch()
        self.reads: list[Address] = []
        self.writes: list[Address] = []
        self.textures: list[TextureWords] = []
        self.look_ups: list[object] = []  # kept alive here, since the struct has only their addresses
        # Four pixels can be read with whole vector loads if no address, or-ed with `strides`, has a bit of this mask.
        self.misalignment = 0
        self.strides = 0
        for p, record in enumerate(self.struct.passes):
            self._fill_pass(p, record)
        late_items = plan.tiling.late_items
        early_items = plan.batch - late_items
        self.struct.first_late_item = early_items
        self.blocks = early_items * self.struct.blocks_per_item[0] + late_items * self.struct.blocks_per_item[1]
        if self.blocks > _MAX_BLOCKS:
            raise InvalidValueError(f"a batch of {plan.batch:,} is too large for one call; split it")
        if any(one.outputs[0].dithered for one in plan.stage.passes):
            self.struct.dither = tables.dither(plan.device).address

    def _fill_pass(self, p: int, record: Any) -> None:
        plan = self._plan
        route = plan.routes[p]
        tile = plan.tiling.passes[p]
        one = route.plan
        general = plan.variant.kernel == "general"
        for source, input_record in zip(route.sources, record.inputs, strict=False):
            source.x.fill(input_record)
            source.y.fill(input_record)
            self._fill_input(source.read, source.memory, route.target, input_record, textured=general)
            for plane in source.memory.planes:
                samples = plane.samples
                self.strides |= samples.pitch | samples.stride | source.read.left * samples.pixel_stride
                if not general:
                    self.misalignment |= 4 * math.gcd(samples.pixel_stride, 4) - 1
        if route.side:
            self._fill_input(route.side.read, route.side.memory, route.target, record.inputs[-1], textured=False)
        for index, plane in enumerate(route.target.planes):
            samples = plane.samples
            record.target[index] = samples.pixel_stride, samples.pitch, samples.stride
            self.writes.append(Address(self._word(record.inputs[0].params.dst) + index, samples.buffer, samples.offset))
        for index, output in enumerate(one.outputs):
            record.low[index] = output.low
            record.high[index] = output.high
            record.background[index] = output.background
        look_ups = [tables.look_up(table, plan.device) for table in route.step_data.tables]
        self.look_ups += look_ups
        record.tables = tuple(table.address for table in look_ups)
        record.constants = tuple(route.step_data.constants)
        record.buffers = tuple(tile.buffers)
        record.type_index = plan.type_indices[p]
        record.staging = tile.staging
        record.tile_width = tile.tile_width
        record.tile_height = tile.tile_height
        record.blocks_x = ceil_div(one.inputs[0].x.outputs, tile.tile_width)
        for late, height in enumerate(tile.tile_height):
            record.first_block[late] = self.struct.blocks_per_item[late]
            self.struct.blocks_per_item[late] += record.blocks_x * ceil_div(one.inputs[0].y.outputs, height)

    def _fill_input(self, read: PassInput, memory: Memory, target: Memory, record: Any, *, textured: bool) -> None:
        source = self._plan.stage.source
        params = record.params
        params.src_width, params.src_height = read.x.size, read.y.size
        size = read.x.outputs, read.y.outputs
        params.dst_width, params.dst_height = size[::-1] if self._plan.stage.transposed else size
        params.dst_pitch = target.planes[0].samples.pitch  # Kernels use each plane's own, in `target`.
        params.src_left, params.src_top = read.left, read.top
        params.param = UNSET_PARAM
        params.mpeg_range = source.color.name("range") == "limited"
        params.src_depth = source.format.depth
        params.src_storage_max = source.format.storage_max
        for index, plane in enumerate(memory.planes):
            samples = plane.samples
            record.planes[index].strides = samples.pixel_stride, samples.pitch, samples.stride
            data = self._word(record.planes[index])  # texture_base follows it
            self.reads.append(Address(data, samples.buffer, samples.offset))
            if textured:
                handle = self._word(params.src_tex) + index
                start, end = self._extent(plane, memory.components[0])
                self.textures.append(TextureWords(handle, data + 1, samples.buffer, start, end))

    def _extent(self, plane: Plane, component: int) -> tuple[int, int]:
        picture = self._plan.stage.source
        samples = plane.samples
        strides = [samples.pixel_stride, samples.pitch, samples.stride]
        lengths = (*picture.format.component_size(component, picture.width, picture.height), self._plan.batch)
        low, high = span(lengths, strides, (plane.channels[-1] + 1) * SAMPLE_BYTES[picture.format.sample])
        return samples.offset + low, samples.offset + high

    def _word(self, field: Any) -> int:
        return (addressof(field) - addressof(self.struct)) // 8
