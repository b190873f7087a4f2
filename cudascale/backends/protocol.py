"""What the CPU and CUDA executors have in common. Everything above them works through these two protocols."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from cudascale.core.device import Device
from cudascale.memory.arrays import Array, ArrayLibrary
from cudascale.memory.frame import FrameView
from cudascale.plan.layout import Layout, planar_layout
from cudascale.plan.options import TensorSpec
from cudascale.plan.plan import Plan

Addresses = Sequence[int]
"""One address for each buffer of a `Layout`."""
Pinned = dict[int, object]
"""What the CUDA graphs that a scaler has been captured in point at, by id. It must live as long as they do."""


class Part(NamedTuple):
    """A plan with the layouts of its source and its target. An array with many channels takes several."""

    plan: Plan
    source: Layout
    target: Layout


@dataclass(slots=True)
class Call:
    """The memory that one run of a program reads and writes, already checked."""

    source: FrameView | Array
    source_addresses: Addresses
    result: FrameView | Array
    result_addresses: Addresses
    library: ArrayLibrary  # the source's, whose current stream is the default
    borrowed: bool  # some of the memory belongs to a library that may reuse it without regard to our stream


class Program(Protocol):
    """Parts compiled for one device, ready to run on any addresses. Any number of threads may run it at once."""

    def run(self, call: Call, stream: object, pinned: Pinned) -> None:
        """Does the work, or enqueues it on the caller's `stream`, which is None for the current one."""

    def describe(self) -> str:
        """What runs it, in words that follow "run by the"."""


class Backend(Protocol):
    """The executor of one device."""

    def compile(self, parts: Sequence[Part]) -> Program: ...

    def run_all(self, work: Sequence[tuple[Program, Call]], stream: object, pinned: Pinned) -> None:
        """Runs independent calls of this backend's programs, in any order."""

    def run_ragged(
        self, spec: TensorSpec, sources: Sequence[Array], crops: np.ndarray, out: object, stream: object, pinned: Pinned
    ) -> Array | None:
        """Makes one tensor batch of arrays of any sizes without planning each. `crops` has a row for each, or NaN.

        None means that nothing was done, and that the list must go item by item.
        """

    def wait(self, library: ArrayLibrary, stream: object) -> None:
        """Returns once the work that was given this `stream` is done."""

    def keep_until_done(self, array: Array, library: ArrayLibrary, stream: object) -> None:
        """Keeps `array` alive until the work that was given this `stream` is done."""

    def release_memory(self) -> None:
        """Waits for earlier calls, and lets go of the arrays that were kept alive for them."""


@cache
def backend_for(device: Device) -> Backend:
    """`device` is "cpu" or "cuda:N". Each executor is imported only when it is needed, since both are slow to load."""
    if device.gpu is None:
        from cudascale.backends.cpu.backend import CpuBackend

        return CpuBackend()
    from cudascale.backends.cuda.backend import CudaBackend

    return CudaBackend(device.gpu)


class Chain(NamedTuple):
    """A part cut wherever its stages cannot be fused. Each link is one launch, and a buffer lies between two links."""

    links: list[Part]
    buffer_bytes: list[int]

    @classmethod
    def of(cls, part: Part) -> "Chain":
        *earlier, last = part.plan.fused_groups()
        links: list[Part] = []
        buffer_bytes: list[int] = []
        source = part.source
        for plan in earlier:
            picture = plan.stages[-1].target
            buffer, nbytes = planar_layout(picture.format, picture.width, picture.height, source.batch)
            links.append(Part(plan, source, buffer))
            buffer_bytes.append(nbytes)
            source = buffer
        return cls([*links, Part(last, source, part.target)], buffer_bytes)
