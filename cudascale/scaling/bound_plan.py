"""`BoundPlan`: a request bound to the shapes and strides of one source and one result."""

from functools import cached_property

from cudascale.backends.parts import plan_call
from cudascale.backends.protocol import Addresses, Program, backend_for
from cudascale.core.errors import InvalidValueError, OutOfMemoryError
from cudascale.core.tags import Color
from cudascale.memory import arrays, devices
from cudascale.memory.arrays import TORCH, Array
from cudascale.memory.frame import Frame, FrameView
from cudascale.memory.operands import Operand
from cudascale.plan.options import ScaleSpec


class BoundPlan:
    """All of a call but its addresses, which are the only thing that changes when the call is repeated."""

    def __init__(self, spec: ScaleSpec, source: Operand, color: Color, out: Operand | None) -> None:
        planned = plan_call(spec, source, color, out)
        self.spec = spec
        self.source = source
        self.target = planned.target
        self.parts = planned.parts
        self.batch = planned.batch
        self.color = self.parts[0].plan.result.color
        self.library = source.metas[0].library
        self.source_device = source.metas[0].device
        self.device = devices.executing_device(spec.device, self.source_device)
        self.is_staged = self.device != self.source_device  # The data must visit another device.
        self.is_given_out = out is not None
        self.writes_torch = out is not None and any(meta.library is TORCH for meta in out.metas)
        self._result_model: FrameView | None = None
        # For a source plane and a result plane, the open range of (source - result address) in which they may overlap.
        self._near: list[tuple[int, int, int, int]] = []
        if out is not None and self.batch != 0:
            self._near = [
                (i, j, written.span.low - read.span.high, written.span.high - read.span.low)
                for i, read in enumerate(source.metas)
                for j, written in enumerate(out.metas)
            ]

    @cached_property
    def program(self) -> Program:
        return backend_for(self.device).compile(self.parts if self.batch != 0 else ())

    def describe(self) -> str:
        return f"{self.parts[0].plan.describe()}\nrun by the {self.program.describe()}"

    def allocate(self) -> tuple[Frame | Array, Addresses]:
        """A new result beside the source, and its addresses."""
        library, device = self.library, self.source_device
        try:
            planes = [library.empty(meta.shape, meta.sample, device) for meta in self.target.metas]
        except OutOfMemoryError:
            backend_for(device).release_memory()  # The memory may be what earlier calls still hold.
            planes = [library.empty(meta.shape, meta.sample, device) for meta in self.target.metas]
        addresses = tuple(map(library.address, planes))
        if not self.target.format:
            return planes[0], addresses
        if self._result_model is None:
            self._result_model = Frame.wrap(list(map(arrays.adopt, planes)), self.target.format, self.color).at(())
        return self._result_model.with_planes(planes, addresses), addresses

    def refuse_overlap(self, source: Addresses, target: Addresses) -> None:
        for i, j, low, high in self._near:
            if low < source[i] - target[j] < high and arrays.overlap(
                source[i], self.source.metas[i], target[j], self.target.metas[j]
            ):
                raise InvalidValueError(
                    "out overlaps the source; scaling cannot be done in place, so give it its own memory"
                )
