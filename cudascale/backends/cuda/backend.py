"""The GPU's side of the backend protocol."""

import math
from collections.abc import Sequence

import numpy as np

from cudascale.backends.cuda import lists, streams
from cudascale.backends.cuda.program import ChainedLaunches, Launch
from cudascale.backends.protocol import Call, Chain, Part, Pinned, Program
from cudascale.core.device import gpu_device
from cudascale.memory import arrays
from cudascale.memory.arrays import Array, ArrayLibrary
from cudascale.memory.frame import planes_of
from cudascale.plan.options import TensorSpec


class CudaProgram:
    """Parts compiled for one GPU. Each is one launch, unless its stages cannot all be fused."""

    def __init__(self, parts: Sequence[Part], gpu: int) -> None:
        self._gpu = gpu
        self._launches: list[streams.Enqueue] = []
        self._kernels: list[str] = []
        for chain in map(Chain.of, parts):
            launches = [Launch.prepare(link, gpu) for link in chain.links]
            self._launches.append(ChainedLaunches(launches, chain.buffer_bytes) if chain.buffer_bytes else launches[0])
            self._kernels += (launch.choice.variant.kernel for launch in launches)

    def run(self, call: Call, stream: object, pinned: Pinned) -> None:
        used = (*planes_of(call.source), *planes_of(call.result))
        streams.run(
            self._launches, call.source_addresses, call.result_addresses,
            call.library, self._gpu, stream, used, call.borrowed, pinned,
        )  # fmt: skip

    def describe(self) -> str:
        return f"{', '.join(dict.fromkeys(self._kernels))} kernel on {gpu_device(self._gpu)}"


class CudaBackend:
    """The executor of one GPU."""

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu

    def compile(self, parts: Sequence[Part]) -> Program:
        return CudaProgram(parts, self._gpu)

    def run_all(self, work: Sequence[tuple[Program, Call]], stream: object, pinned: Pinned) -> None:
        for program, call in work:
            program.run(call, stream, pinned)

    def run_ragged(
        self, spec: TensorSpec, sources: Sequence[Array], crops: np.ndarray, out: object, stream: object, pinned: Pinned
    ) -> Array | None:
        batch = lists.batch_for(spec, sources, out)
        launch = None if batch is None else lists.bind_list(spec, sources, crops, batch)
        if launch is None:
            return None
        arrays.begin_write(batch)
        library = arrays.LIBRARIES[type(sources[0])]
        borrowed = arrays.library_of(batch) is not library
        target = (arrays.address_of(batch),)
        streams.run([launch], (), target, library, self._gpu, stream, (*sources, batch), borrowed, pinned)
        return batch

    def wait(self, library: ArrayLibrary, stream: object) -> None:
        arrays.cupy_stream(self._handle(library, stream)).synchronize()

    def keep_until_done(self, array: Array, library: ArrayLibrary, stream: object) -> None:
        handle = self._handle(library, stream)
        with arrays.working_on(library, gpu_device(self._gpu)):
            streams.keep_until_done(array, handle, self._gpu, array.nbytes)

    def release_memory(self) -> None:
        streams.release(math.inf)

    def _handle(self, library: ArrayLibrary, stream: object) -> int:
        return library.current_stream(self._gpu) if stream is None else streams.handle_of(stream)
