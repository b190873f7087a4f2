"""One kernel launch: a parameter block made once, into which each call writes its addresses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cudascale.cuda import runtime, tables
from cudascale.cuda.choice import Choice
from cudascale.cuda.params import INPUT, launch_dtype, offset_of
from cudascale.errors import InvalidValueError
from cudascale.formats import SAMPLE_BYTES
from cudascale.layout import Plane

_MAX_BLOCKS = 2**31 - 1
_PARAM_UNSET = 999999  # FFmpeg's value for it


class _Window(NamedTuple):
    """A source plane's texture: where its two fields go, and the bytes of its buffer that it covers."""

    handle_word: int
    base_word: int
    buffer: int
    start: int
    end: int


class Launch:
    def __init__(self, choice: Choice) -> None:
        self.choice, self.banded = choice, choice.variant.kernel == "tensor-core"
        self.block = np.zeros(1, launch_dtype(*choice.counts))
        self._sample_bytes = SAMPLE_BYTES[choice.stage.source.format.sample]
        self._target_misalignment = SAMPLE_BYTES[choice.stage.target.format.sample] - 1
        self._look_ups: list[object] = []
        # (word of the block, buffer, offset) for each address
        self._reads: list[tuple[int, int, int]] = []
        self._writes: list[tuple[int, int, int]] = []
        self._windows: list[_Window] = []
        # The address bits that must be clear for a lane's four pixels to be read with whole vector loads.
        self.misalignment = self._fixed_bits = 0
        blocks = 0
        for p in range(len(choice.stage.passes)):
            blocks += self._fill_pass(p, blocks)
        if blocks * choice.batch > _MAX_BLOCKS:
            raise InvalidValueError(f"a batch of {choice.batch:,} is too large for one call; split it")
        self.block["blocks_per_item"] = blocks
        if any(one.outputs[0].dithered for one in choice.stage.passes):
            self.block["dither"] = tables.dither(choice.device).address
        self._template, self.grid, self.threads = (
            self.block.tobytes(),
            (blocks * choice.batch,),
            (choice.tiling.threads,),
        )
        # CuPy inspects every field of an argument at each launch, so it is shown none.
        self.opaque = np.dtype((np.void, self.block.nbytes))
        self._kernels: dict[bool, Any] = {}

    def __call__(self, source: Sequence[int], target: Sequence[int], stream: Any) -> list[object] | None:
        """Launches, and returns any textures that the kernel uses."""
        raw = bytearray(self._template)
        words, bits, textures = memoryview(raw).cast("Q"), self._fixed_bits, None
        for word, buffer, offset in self._reads:
            words[word] = address = source[buffer] + offset
            bits |= address
        bad = bits & (self._sample_bytes - 1)
        for word, buffer, offset in self._writes:
            words[word] = address = target[buffer] + offset
            bad |= address & self._target_misalignment
        if bad:
            raise InvalidValueError("an array's address is not a multiple of its sample size; pass a copy")
        if self._windows:
            textures = list[object]()
            for handle_word, base_word, buffer, start, end in self._windows:
                if found := runtime.texture(
                    self.choice.device, source[buffer] + start, source[buffer] + end, self._sample_bytes
                ):
                    words[handle_word], words[base_word] = found.handle, found.base
                    textures.append(found)
        aligned = not bits & self.misalignment
        if (kernel := self._kernels.get(aligned)) is None:
            variant = self.choice.variant if aligned else self.choice.variant.having(ALIGNED=False)
            kernel = self._kernels[aligned] = runtime.kernel(variant, self.choice.device)
        kernel(
            self.grid,
            self.threads,
            (np.frombuffer(raw, self.opaque),),
            shared_mem=self.choice.tiling.shared_bytes,
            stream=stream,
        )
        return textures

    def _fill_pass(self, p: int, first_block: int) -> int:
        choice, record = self.choice, self.block["passes"][0, p]
        one, tile, numbers = choice.stage.passes[p], choice.tiling.passes[p], choice.numbers[p]
        for i in range(len(one.inputs)):
            self._fill_input(p, i)
        for index, plane in enumerate(choice.writes[p].planes):
            record["target"][index] = plane.samples[2:]
            self._writes.append((self._word(p, 0, "params", "dst", index), *plane.samples[:2]))
        look_ups = [tables.look_up(table, choice.device) for table in numbers.tables]
        self._look_ups += look_ups
        lists: dict[str, Sequence[Any]] = {
            "tables": [table.address for table in look_ups],
            "constants": numbers.constants,
            "buffers": tile.buffers,
            **{name: [getattr(output, name) for output in one.outputs] for name in ("low", "high", "background")},
        }
        for name, values in lists.items():
            if values:
                record[name][: len(values)] = values
        across = -(-one.inputs[0].x.outputs // tile.tile_width)
        record["kind"], record["first_block"], record["blocks_x"] = choice.kinds[p], first_block, across
        record["tile_width"], record["tile_height"], record["staging"] = tile.tile_width, tile.tile_height, tile.staging
        return across * -(-one.inputs[0].y.outputs // tile.tile_height)

    def _fill_input(self, p: int, i: int) -> None:
        choice, inputs = self.choice, self.block["passes"][0, p]["inputs"]
        read, memory, source = choice.stage.passes[p].inputs[i], choice.reads[p][i], choice.stage.source
        x, y = (np.frombuffer(axis.fields(), np.uint64) for axis in choice.tables[p][i])
        np.bitwise_or(x, y, out=inputs[i : i + 1].view(np.uint64))
        params = inputs[i]["params"]
        params["dst_width"], params["dst_height"] = (read.x.outputs, read.y.outputs)[
            :: -1 if choice.stage.transposed else 1
        ]
        pitch = choice.writes[p].planes[0].samples.pitch
        params["dst_pitch"] = pitch if abs(pitch) < 2**31 else 0  # Kernels use each plane's own, which is wider.
        params["src_left"], params["src_top"], params["param"] = read.left, read.top, _PARAM_UNSET
        params["mpeg_range"] = source.color.name("range") == "limited"
        params["src_depth"], params["src_storage_max"] = source.format.depth, source.format.storage_max
        for index, plane in enumerate(memory.planes):
            buffer, offset, step, pitch, stride = plane.samples
            inputs[i]["planes"][index] = 0, 0, (step, pitch, stride)
            self._reads.append((self._word(p, i, "planes", index, "data"), buffer, offset))
            if self.banded:
                self.misalignment |= 4 * math.gcd(step, 4) - 1
                self._fixed_bits |= pitch | stride | read.left * step
            else:
                words = self._word(p, i, "params", "src_tex", index), self._word(p, i, "planes", index, "texture_base")
                self._windows.append(_Window(*words, buffer, *self._extent(plane, read.components[0])))

    def _extent(self, plane: Plane, component: int) -> tuple[int, int]:
        picture, (_, offset, *strides) = self.choice.stage.source, plane.samples
        lengths = (*picture.format.component_size(component, picture.width, picture.height), self.choice.batch)
        reaches = [(length - 1) * stride for length, stride in zip(lengths, strides, strict=True)]
        end = offset + sum(max(reach, 0) for reach in reaches) + (plane.channels[-1] + 1) * self._sample_bytes
        return offset + sum(min(reach, 0) for reach in reaches), end

    def _word(self, p: int, i: int, *path: str | int) -> int:
        return (offset_of(self.block.dtype, "passes", p, "inputs", i) + offset_of(INPUT, *path)) // 8
