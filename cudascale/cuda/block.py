"""Fills in a launch's parameter block, all but the addresses that come with each call."""

import math
from ctypes import addressof
from typing import Any, NamedTuple

from cudascale.arrays import span
from cudascale.cuda import tables
from cudascale.cuda.choice import Choice, Memory
from cudascale.cuda.params import sized_structs
from cudascale.errors import InvalidValueError
from cudascale.formats import SAMPLE_BYTES
from cudascale.layout import Plane
from cudascale.plan import Input

_MAX_BLOCKS = 2**31 - 1
_PARAM_UNSET = 999999  # FFmpeg's value for it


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


class Block:
    def __init__(self, choice: Choice) -> None:
        self.choice, self.struct = choice, sized_structs(*choice.counts)[1]()
        self.reads: list[Address] = []
        self.writes: list[Address] = []
        self.textures: list[TextureWords] = []
        self.look_ups: list[object] = []
        # Four pixels can be read with whole vector loads if no address, or-ed with `strides`, has a bit of this mask.
        self.misalignment = self.strides = 0
        for p, record in enumerate(self.struct.passes):
            self._fill_pass(p, record)
        early = self.struct.first_late_item = choice.batch - choice.tiling.late_items
        self.blocks = early * self.struct.blocks_per_item[0] + choice.tiling.late_items * self.struct.blocks_per_item[1]
        if self.blocks > _MAX_BLOCKS:
            raise InvalidValueError(f"a batch of {choice.batch:,} is too large for one call; split it")
        if any(one.outputs[0].dithered for one in choice.stage.passes):
            self.struct.dither = tables.dither(choice.device).address

    def _fill_pass(self, p: int, record: Any) -> None:
        choice = self.choice
        route, tile = choice.routes[p], choice.tiling.passes[p]
        one, numbers = route.plan, route.numbers
        for source, input_record in zip(route.sources, record.inputs, strict=False):
            source.x.fill(input_record)
            source.y.fill(input_record)
            self._fill_input(*source[:2], route.target, input_record, textured=choice.variant.kernel == "general")
            for _, _, step, pitch, stride in (plane.samples for plane in source.memory.planes):
                self.misalignment |= 4 * math.gcd(step, 4) - 1 if tile.shape.tiles else 0
                self.strides |= pitch | stride | source.read.left * step
        if route.side:
            self._fill_input(*route.side, route.target, record.inputs[-1], textured=False)
        for index, plane in enumerate(route.target.planes):
            record.target[index] = plane.samples[2:]
            self.writes.append(Address(self._word(record.inputs[0].params.dst) + index, *plane.samples[:2]))
        for index, output in enumerate(one.outputs):
            record.low[index], record.high[index], record.background[index] = output.low, output.high, output.background
        look_ups = [tables.look_up(table, choice.device) for table in numbers.tables]
        self.look_ups += look_ups
        record.tables = tuple(table.address for table in look_ups)
        record.constants, record.buffers = tuple(numbers.constants), tuple(tile.buffers)
        record.kind, record.staging = choice.kinds[p], tile.staging
        record.tile_width, record.tile_height = tile.tile_width, tile.tile_height
        record.blocks_x = -(-one.inputs[0].x.outputs // tile.tile_width)
        for late, height in enumerate(tile.tile_height):
            record.first_block[late] = self.struct.blocks_per_item[late]
            self.struct.blocks_per_item[late] += record.blocks_x * -(-one.inputs[0].y.outputs // height)

    def _fill_input(self, read: Input, memory: Memory, target: Memory, record: Any, *, textured: bool) -> None:
        choice, source, params = self.choice, self.choice.stage.source, record.params
        params.src_width, params.src_height = read.x.size, read.y.size
        size = read.x.outputs, read.y.outputs
        params.dst_width, params.dst_height = size[::-1] if choice.stage.transposed else size
        params.dst_pitch = target.planes[0].samples.pitch  # Kernels use each plane's own, in `target`.
        params.src_left, params.src_top, params.param = read.left, read.top, _PARAM_UNSET
        params.mpeg_range = source.color.name("range") == "limited"
        params.src_depth, params.src_storage_max = source.format.depth, source.format.storage_max
        for index, plane in enumerate(memory.planes):
            buffer, offset, step, pitch, stride = plane.samples
            record.planes[index].strides = step, pitch, stride
            data = self._word(record.planes[index])  # texture_base follows it
            self.reads.append(Address(data, buffer, offset))
            if textured:
                handle = self._word(params.src_tex) + index
                self.textures.append(TextureWords(handle, data + 1, buffer, *self._extent(plane, memory.components[0])))

    def _extent(self, plane: Plane, component: int) -> tuple[int, int]:
        picture, (_, offset, *strides) = self.choice.stage.source, plane.samples
        lengths = (*picture.format.component_size(component, picture.width, picture.height), self.choice.batch)
        low, high = span(lengths, strides, (plane.channels[-1] + 1) * SAMPLE_BYTES[picture.format.sample])
        return offset + low, offset + high

    def _word(self, field: Any) -> int:
        return (addressof(field) - addressof(self.struct)) // 8
