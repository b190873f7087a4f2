"""`to_tensor`: from any picture to normalised RGB for a model, in one pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast, overload

import numpy as np

from cudascale.backends.protocol import backend_for
from cudascale.core.errors import InvalidValueError
from cudascale.memory import arrays, devices
from cudascale.memory.arrays import Array
from cudascale.memory.frame import Frame
from cudascale.plan.keywords import TensorOptions
from cudascale.plan.options import TensorSpec, parse_tensor_options
from cudascale.scaling.bound_plan import BoundPlan
from cudascale.scaling.scaler import ONE_SOURCE_FOR_MANY_CROPS, Pixels, Scaler, TorchTensor, run_once


class TensorScaler(Scaler):
    """A reusable `to_tensor`, which takes its options once for many calls."""

    if TYPE_CHECKING:  # `Scaler` does the work. Only the types differ.

        def __init__(self, *, stream: object = None, **options: Unpack[TensorOptions]) -> None: ...

        @overload  # type: ignore[override]
        def __call__[Out: Pixels](self, source: object, *, out: Out, stream: object = None) -> Out: ...
        @overload
        def __call__(
            self, source: np.ndarray | Sequence[np.ndarray], *, out: None = None, stream: object = None
        ) -> np.ndarray: ...
        @overload
        def __call__[Source: TorchTensor](
            self, source: Source | Sequence[Source], *, out: None = None, stream: object = None
        ) -> Source: ...
        @overload
        def __call__(self, source: object, *, out: object = None, stream: object = None) -> Any: ...
        def __call__(self, source: object, *, out: object = None, stream: object = None) -> Any: ...

    @property
    def spec(self) -> TensorSpec:
        return cast(TensorSpec, self._runner.spec)

    @staticmethod
    def _parse(keywords: dict[str, object]) -> TensorSpec:
        return parse_tensor_options(**keywords)

    def _scale_many(self, sources: object, crops: np.ndarray | None, out: object, stream: object) -> Array:
        """Makes one batch of a list, in which each item is a picture or a batch of them."""
        if not isinstance(sources, list | tuple):
            return self._crop_batch(sources, crops, out, stream)
        if not sources:
            raise InvalidValueError("the list is empty; to_tensor needs at least one picture")
        batch = self._run_ragged(sources, crops, out, stream)
        return self._run_item_by_item(sources, crops, out, stream) if batch is None else batch

    def _run_ragged(self, sources: Sequence[object], crops: np.ndarray | None, out: object, stream: object) -> Array:
        """The batch, if the backend of the device that holds the list can take it whole; otherwise None."""
        if not arrays.library_of(sources[0]):
            return None
        if crops is None:
            crops = np.tile(self.spec.crop or (np.nan,) * 4, (len(sources), 1))
        device = arrays.meta_of(sources[0]).device
        if len(crops) != len(sources) or devices.executing_device(self.spec.device, device) != device:
            return None
        return backend_for(device).run_ragged(self.spec, sources, crops, out, stream, self._runner.pinned)

    def _run_item_by_item(
        self, sources: Sequence[object], crops: np.ndarray | None, out: object, stream: object
    ) -> Array:
        each_crop = self._crop_each(crops, len(sources))
        plans = [self._runner.plan_for(source, crop) for source, crop in zip(sources, each_crop, strict=True)]
        _refuse_unlike_results(plans)
        first = plans[0].target.metas[0]
        counts = [1 if plan.batch is None else plan.batch for plan in plans]
        shape = (sum(counts), *first.shape[-3:])
        result = first.library.empty(shape, first.sample, first.device) if out is None else out
        batch = arrays.adopt(result, writable=True)
        if tuple(batch.shape) != shape:
            raise InvalidValueError(f"out has shape {tuple(batch.shape)}, but the result has shape {shape}")
        calls = []
        start = 0
        for source, crop, plan, count in zip(sources, each_crop, plans, counts, strict=True):
            place = batch[start] if plan.batch is None else batch[start : start + count]
            calls.append(self._runner.prepare(source, place, crop))
            start += count
        self._runner.run_all(calls, stream)
        return result

    def _crop_batch(self, source: object, crops: np.ndarray | None, out: object, stream: object) -> Array:
        """Gives each picture of a batch its own crop."""
        plan = self._runner.plan_for(source, None)
        if plan.batch is None:
            raise InvalidValueError(ONE_SOURCE_FOR_MANY_CROPS)
        batch: Array = source if isinstance(source, Frame) else arrays.adopt(source)
        # A named layout has the batch axis in it, so then the items keep theirs.
        items = [batch[index : index + 1] if self.spec.layout else batch[index] for index in range(plan.batch)]
        result = self._scale_many(items, crops, out, stream)
        if batch is not source:  # Its library may reuse the memory without regard to our stream.
            backend_for(plan.source_device).keep_until_done(batch, plan.library, stream)
        return result


def _refuse_unlike_results(plans: Sequence[BoundPlan]) -> None:
    first = plans[0].target.metas[0]
    for index, plan in enumerate(plans):
        shape = plan.target.metas[0].shape[-3:]
        if shape != first.shape[-3:]:
            raise InvalidValueError(
                f"item {index} gives a tensor of shape {shape} and item 0 one of {first.shape[-3:]}; to make one"
                " batch, pass both width and height, and a fit other than 'inside'"
            )
        if plan.source_device != first.device:
            raise InvalidValueError(
                f"item {index} is on {plan.source_device} and item 0 on {first.device}; put them on one device"
            )


@overload
def to_tensor[Out: Pixels](
    source: object, *, out: Out, stream: object = None, **options: Unpack[TensorOptions]
) -> Out: ...
@overload
def to_tensor(
    source: np.ndarray | Sequence[np.ndarray],
    *,
    out: None = None,
    stream: object = None,
    **options: Unpack[TensorOptions],
) -> np.ndarray: ...
@overload
def to_tensor[Source: TorchTensor](
    source: Source | Sequence[Source], *, out: None = None, stream: object = None, **options: Unpack[TensorOptions]
) -> Source: ...
@overload
def to_tensor(
    source: object, *, out: object = None, stream: object = None, **options: Unpack[TensorOptions]
) -> Any: ...
def to_tensor(source: object, *, out: object = None, stream: object = None, **options: Unpack[TensorOptions]) -> Any:
    """Scales what `scale` takes into one RGB array in 0 to 1, then normalises it as (x - mean) / std.

    `TensorOptions` lists the options. A list becomes one batch, and may have a crop for each item.
    """
    return run_once(TensorScaler, source, out, stream, options)
