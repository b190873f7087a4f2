"""A plan made ready for one GPU."""

from collections.abc import Sequence
from typing import Any

from cudascale.cuda import runtime
from cudascale.cuda.choice import Choice
from cudascale.cuda.fusion import fused_stages
from cudascale.cuda.launch import Launch
from cudascale.layout import Layout, scratch_layout
from cudascale.plan import Plan


class Program:
    """Runs a plan on a whole batch in one launch, or a picture at a time if there is a picture between two stages."""

    def __init__(self, plan: Plan, source: Layout, target: Layout, device: int) -> None:
        stages, layouts = fused_stages(plan), [source, target]
        self._source, self._target, self._scratch_bytes = source, target, 0
        if len(stages) > 1:
            between, self._scratch_bytes = scratch_layout(stages[0][0].target)
            layouts = [source._replace(batch=1), between, target._replace(batch=1)]
        limits = runtime.limits(device)
        self.launches = [
            Launch(Choice(*stage, layouts[i], layouts[i + 1], limits, device)) for i, stage in enumerate(stages)
        ]
        self.kernel_names = [launch.choice.variant.kernel for launch in self.launches]

    def __call__(self, source: Sequence[int], target: Sequence[int], stream: Any, capturing: bool) -> object:
        """Enqueues the work on the current device, and returns whatever a graph must keep alive besides `self`."""
        if not self._scratch_bytes:
            return self.launches[0](source, target, stream)
        (first, second), used = self.launches, []
        with runtime.scratch(self._scratch_bytes, stream, capturing) as between:
            for n in range(self._source.batch):
                used.append(first(_item(source, self._source, n), (between,), stream))
                used.append(second((between,), _item(target, self._target, n), stream))
        return used


def _item(addresses: Sequence[int], layout: Layout, n: int) -> list[int]:
    strides = {samples.buffer: samples.stride for samples in layout.components}
    return [address + n * strides.get(buffer, 0) for buffer, address in enumerate(addresses)]
