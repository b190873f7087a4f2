"""`to_tensor`: from any picture to normalised RGB for a model, in one pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cudascale import arrays
from cudascale.arrays import HOST, TORCH
from cudascale.errors import InvalidValueError
from cudascale.frame import Frame
from cudascale.operands import Axes
from cudascale.options import parse_tensor_options
from cudascale.scaler import Scaler, run_once


class TensorScaler(Scaler):
    """Takes the options of `to_tensor` once, for many calls."""

    _parse = staticmethod(parse_tensor_options)

    def _many(self, sources: Sequence[Any], out: Any, stream: Any) -> Any:
        """Makes one batch of a list, in which each item is a picture or a batch of them."""
        if not sources:
            raise InvalidValueError("the list is empty; to_tensor needs at least one picture")
        if (batch := self._in_one_launch(sources, out, stream)) is not None:
            return batch
        crops = self._crop_each(sources)
        jobs = [self._job_for(source, crop) for source, crop in zip(sources, crops, strict=True)]
        first = jobs[0].target.metas[0]
        for index, job in enumerate(jobs):
            if (shape := job.target.metas[0].shape[-3:]) != first.shape[-3:]:
                raise InvalidValueError(
                    f"item {index} gives a tensor of shape {shape} and item 0 one of {first.shape[-3:]}; to make one"
                    " batch, pass both width and height, and a fit other than 'inside'"
                )
            if job.home != first.device:
                places = map(arrays.device_name, (job.home, first.device))
                raise InvalidValueError(
                    "item {} is on {} and item 0 on {}; put them on one device".format(index, *places)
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

    def _crop_batch(self, source: Any, out: Any, stream: Any) -> Any:
        job = self._job_for(source, None)
        if job.batch is None:
            return super()._crop_batch(source, out, stream)
        items: Any = source if isinstance(source, Frame) else arrays.adopt(source)
        # A named layout has the batch axis in it, so then the items keep theirs.
        parts = [items[index : index + 1] if self._options.layout else items[index] for index in range(job.batch)]
        result = self._many(parts, out, stream)
        if items is not source and job.home != HOST:  # Its library may reuse the memory without regard to our stream.
            from cudascale.cuda import streams

            handle = job.kind.current_stream(job.home) if stream is None else streams.handle_of(stream)
            with arrays.working_on(job.kind, job.home):
                streams.keep_until_done(items, handle, job.home, items.nbytes)
        return result

    def _in_one_launch(self, sources: Sequence[Any], out: Any, stream: Any) -> Any:
        """The batch, if the list is of like arrays on one GPU; otherwise None, with nothing done."""
        options, count, kind = self._options, len(sources), arrays.kind_of(sources[0])
        framing, tensor = options.framing, options.conversion.tensor
        crops = (
            np.tile(options.crop or np.nan, (count, 1 if options.crop else 4)) if self._crops is None else self._crops
        )
        if not (kind and tensor and framing.width and framing.height and framing.fit != "inside"):
            return None
        first = arrays.meta_of(sources[0])
        if first.device == HOST or options.device not in ("auto", "cuda", f"cuda:{first.device}"):
            return None
        if (
            count < 4
            or len(crops) != count
            or len({*map(type, sources)}) > 1
            or Axes.of(first, options.layout).n[0] != 1
        ):
            return None
        lengths = {"c": 3, "h": framing.height, "w": framing.width}
        shape = (count, *(lengths[name] for name in tensor.order))
        if out is None and (tensor.sample != "bfloat16" or kind is TORCH):
            out = kind.empty(shape, tensor.sample, first.device)
        if not arrays.kind_of(out) or tuple(out.shape) != shape or not arrays.meta_of(out).strides[0]:
            return None
        from cudascale.cuda import streams
        from cudascale.lists import bind_list

        if program := bind_list(options, sources, crops, out):
            arrays.begin_write(out)
            target = (arrays.probe(out)[0],)
            borrowed = arrays.kind_of(out) is not kind
            streams.run([program], (), target, kind, first.device, stream, (*sources, out), borrowed, self._pinned)
        return out if program else None


def to_tensor(source: Any, *, out: Any = None, stream: Any = None, **options: Any) -> Any:
    """Scales what `scale` takes into one RGB array in 0 to 1, then normalises it as (x - mean) / std.

    Besides the options of `scale` it takes dtype, order, channels, mean and std. A list becomes one batch, and
    may have a crop for each item.
    """
    return run_once(TensorScaler, source, out, stream, options)
