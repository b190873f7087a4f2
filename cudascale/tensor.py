"""`to_tensor`: from any picture to normalised RGB for a model, in one pass."""

from collections.abc import Sequence
from typing import Any

from cudascale import arrays
from cudascale.errors import InvalidValueError
from cudascale.options import parse_tensor_options
from cudascale.scaler import Scaler, run_once


class TensorScaler(Scaler):
    """Takes the options of `to_tensor` once, for many calls."""

    _parse = staticmethod(parse_tensor_options)

    def _many(self, sources: Sequence[Any], out: Any, stream: Any) -> Any:
        """Makes one batch of a list, in which each item is a picture or a batch of them."""
        if not sources:
            raise InvalidValueError("the list is empty; to_tensor needs at least one picture")
        crops = self._crop_each(sources)
        jobs = [self._job_for(source, crop) for source, crop in zip(sources, crops, strict=True)]
        first = jobs[0].target.metas[0]
        for index, job in enumerate(jobs):
            if (shape := job.target.metas[0].shape[-3:]) != first.shape[-3:]:
                raise InvalidValueError(
                    f"item {index} gives a tensor of shape {shape} and item 0 one of {first.shape[-3:]}; to make one batch,"
                    " pass both width and height, and a fit other than 'inside'"
                )
            if job.home != first.device:
                raise InvalidValueError(
                    f"item {index} is on {arrays.device_name(job.home)}, unlike item 0; put them on one device"
                )
        shape = (sum(1 if job.batch is None else job.batch for job in jobs), *first.shape[-3:])
        batch = arrays.adopt(first.kind.empty(shape, first.sample, first.device) if out is None else out, writable=True)
        if tuple(batch.shape) != shape:
            raise InvalidValueError(f"out has shape {tuple(batch.shape)}, but the result has shape {shape}")
        calls, at = [], 0
        for source, crop, job in zip(sources, crops, jobs, strict=True):
            calls.append(self._prepare(source, batch[at] if job.batch is None else batch[at : at + job.batch], crop))
            at += 1 if job.batch is None else job.batch
        self._run_all(calls, stream)
        return batch if out is None else out


def to_tensor(source: Any, *, out: Any = None, stream: Any = None, **options: Any) -> Any:
    """Scales what `scale` takes into one RGB array in 0 to 1, then normalises it as (x - mean) / std.

    Besides the options of `scale` it takes dtype, order, channels, mean and std. A list becomes one batch, and
    may have a crop for each item.
    """
    return run_once(TensorScaler, source, out, stream, options)
