"""Launches: plans made ready for one GPU."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np

from cudascale.backends.cuda import runtime
from cudascale.backends.cuda.block import ParamBlock
from cudascale.backends.cuda.select.launch_plan import LaunchPlan
from cudascale.backends.protocol import Part
from cudascale.core.errors import InvalidValueError
from cudascale.core.formats import SAMPLE_BYTES


class Launch:
    """One kernel launch. A call only writes its addresses into a ready-made parameter block."""

    def __init__(self, choice: LaunchPlan) -> None:
        self.choice = choice
        self.block = ParamBlock(choice)
        self._source_bytes = SAMPLE_BYTES[choice.stage.source.format.sample]
        self._target_bytes = SAMPLE_BYTES[choice.stage.target.format.sample]
        self._grid = (self.block.blocks,)
        self._threads = (choice.tiling.threads,)
        self._shared = choice.tiling.shared_bytes
        self._kernels: dict[bool, Any] = {}
        self._spare: list[tuple[tuple[np.ndarray], memoryview]] = []  # copies of the block that no thread is using
        runtime.finish_uploads(choice.device)

    @classmethod
    def prepare(cls, part: Part, gpu: int) -> "Launch":
        return cls(LaunchPlan(part.plan, part.source, part.target, runtime.limits(gpu), gpu))

    def __call__(self, source: Sequence[int], target: Sequence[int], stream: Any, capturing: bool) -> object:
        """Enqueues the work on the current device, and returns what must outlive it besides `self`."""
        try:
            arguments, words = copy = self._spare.pop()
        except IndexError:
            arguments, words = copy = self._copy_block()
        block = self.block
        read = written = 0  # all the addresses or-ed together, which shows their alignment
        for word, buffer, offset in block.reads:
            words[word] = address = source[buffer] + offset
            read |= address
        for word, buffer, offset in block.writes:
            words[word] = address = target[buffer] + offset
            written |= address
        if read % self._source_bytes or written % self._target_bytes:
            raise InvalidValueError("an array's address is not a multiple of its sample size; pass a copy")
        textures = self._bind_textures(source, words) if block.textures else None
        aligned = not (read | block.strides) & block.misalignment
        if (kernel := self._kernels.get(aligned)) is None:
            variant = self.choice.variant if aligned else self.choice.variant.having(ALIGNED=False)
            kernel = self._kernels[aligned] = runtime.kernel(variant, self.choice.device)
        kernel(self._grid, self._threads, arguments, shared_mem=self._shared, stream=stream)
        self._spare.append(copy)
        return textures

    def run_ragged(self, items: int, stream: Any) -> None:
        """Launches with each item's inputs taken from an array of them at the device address `items`."""
        arguments, words = self._copy_block()
        words[type(self.block.struct).items.offset // 8] = items
        self._ragged_kernel(self._grid, self._threads, arguments, shared_mem=self._shared, stream=stream)

    @cached_property
    def _ragged_kernel(self) -> Any:
        return runtime.kernel(self.choice.variant.having(RAGGED=True, ALIGNED=False), self.choice.device)

    def _copy_block(self) -> tuple[tuple[np.ndarray], memoryview]:
        raw = bytearray(self.block.struct)
        # CuPy inspects every field of an argument at each launch, which takes ten times as long as the launch itself.
        return (np.frombuffer(raw, f"V{len(raw)}"),), memoryview(raw).cast("Q")

    def _bind_textures(self, source: Sequence[int], words: memoryview) -> list[object]:
        used: list[object] = []
        for handle, base, buffer, start, end in self.block.textures:
            found = runtime.texture(
                self.choice.device, source[buffer] + start, source[buffer] + end, self._source_bytes
            )
            words[handle], words[base] = (found.handle, found.base) if found else (0, 0)
            used.append(found)
        return used


class ChainedLaunches:
    """Launches in turn, with a buffer from the stream's pool between each and the next."""

    def __init__(self, launches: Sequence[Launch], buffer_bytes: Sequence[int]) -> None:
        self._launches = launches
        self._buffer_bytes = buffer_bytes

    def __call__(self, source: Sequence[int], target: Sequence[int], stream: Any, capturing: bool) -> object:
        with ExitStack() as stack:
            buffers = [[stack.enter_context(runtime.scratch(size, stream, capturing))] for size in self._buffer_bytes]
            links = zip(self._launches, [source, *buffers], [*buffers, target], strict=True)
            return [launch(read, written, stream, capturing) for launch, read, written in links]
