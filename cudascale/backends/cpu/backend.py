"""The CPU's side of the backend protocol. Every call has finished when it returns, so streams mean nothing here."""

from collections.abc import Sequence

import numpy as np

from cudascale.backends.protocol import Call, Part, Pinned, Program
from cudascale.memory.arrays import Array, ArrayLibrary
from cudascale.plan.options import TensorSpec


class CpuBackend:
    """The executor for host memory. It loads Numba on first use, which host data sent through a GPU never needs."""

    def compile(self, parts: Sequence[Part]) -> Program:
        from cudascale.backends.cpu.program import CpuProgram

        return CpuProgram(parts)

    def run_all(self, work: Sequence[tuple[Program, Call]], stream: object, pinned: Pinned) -> None:
        from cudascale.backends.cpu.program import run_together

        run_together(work)

    def run_ragged(
        self, spec: TensorSpec, sources: Sequence[Array], crops: np.ndarray, out: object, stream: object, pinned: Pinned
    ) -> None:
        """Declines: here planning an item costs little beside scaling it."""

    def wait(self, library: ArrayLibrary, stream: object) -> None:
        pass

    def keep_until_done(self, array: Array, library: ArrayLibrary, stream: object) -> None:
        pass

    def release_memory(self) -> None:
        pass
