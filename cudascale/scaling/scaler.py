"""`Scaler` and `scale`: the library's entrance for arrays and frames."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from cudascale.backends.protocol import Pinned
from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.core.geometry import Crop
from cudascale.memory.frame import Frame
from cudascale.plan.keywords import ScaleOptions
from cudascale.plan.options import ScaleSpec, parse_options
from cudascale.plan.values import freeze, is_list_of_crops, parse_crops
from cudascale.scaling.runner import Runner, hand_back

if TYPE_CHECKING:
    import av

_SCALERS_KEPT = 32
_LIST_TYPES = (list, tuple)
ONE_SOURCE_FOR_MANY_CROPS = "several crops were given for one source; pass a list with a source for each"


class TorchTensor(Protocol):
    """A `torch.Tensor`, described here so that checkers need not have torch."""

    def data_ptr(self) -> int: ...


type Pixels = np.ndarray | TorchTensor | Frame | av.VideoFrame
"""What comes back as the type that went in. So does a CuPy array, but checkers know nothing of CuPy."""


class Scaler:
    """A reusable `scale`, which takes its options once for many calls. It is thread-safe and can be pickled."""

    def __init__(self, *, stream: object = None, **options: Unpack[ScaleOptions]) -> None:
        keywords: dict[str, object] = dict(options)
        self._crops = _pop_crops(keywords)
        self._runner = Runner(self._parse(keywords))
        self._stream = stream

    @classmethod
    def from_spec(cls, spec: ScaleSpec, *, stream: object = None) -> Self:
        """A scaler for options that have been parsed already. A `TensorScaler` takes a `TensorSpec`."""
        scaler = cls(stream=stream)
        if type(spec) is not type(scaler.spec):
            raise InvalidTypeError(f"a {cls.__name__} takes a {type(scaler.spec).__name__}, not {quote(spec)}")
        scaler._runner = Runner(spec)
        return scaler

    @property
    def spec(self) -> ScaleSpec:
        """Its options as they were parsed. A list of crops is not among them."""
        return self._runner.spec

    @overload
    def __call__[Out: Pixels | list[Any]](self, source: object, *, out: Out, stream: object = None) -> Out: ...
    @overload
    def __call__[Sample: np.generic](
        self, source: NDArray[Sample], *, out: None = None, stream: object = None
    ) -> NDArray[Sample]: ...
    @overload
    def __call__[Source: Pixels](self, source: Source, *, out: None = None, stream: object = None) -> Source: ...
    @overload
    def __call__[Source: Pixels](
        self, source: Sequence[Source], *, out: None = None, stream: object = None
    ) -> list[Source]: ...
    @overload
    def __call__(self, source: object, *, out: object = None, stream: object = None) -> Any: ...
    def __call__(self, source: object, *, out: object = None, stream: object = None) -> Any:
        """Scales an array, a Frame, an av.VideoFrame or a list of them, into `out` if it is given."""
        if stream is None:
            stream = self._stream
        if self._crops is not None or isinstance(source, _LIST_TYPES):
            return self._scale_many(source, self._crops, out, stream)
        runner = self._runner
        call = runner.prepare(source, out, runner.spec.crop)
        runner.run(call, stream)
        if call.source is source and (out is None or out is call.result):
            return call.result
        return hand_back(call, source, out, stream)

    def describe(self, source: object) -> str:
        """What a call on `source` would do and which kernel would do it, in words. Nothing is scaled."""
        return self._runner.plan_for(source, self.spec.crop).describe()

    def __reduce__(self) -> tuple[object, ...]:
        # The stream is left out, because it means nothing in another process.
        return type(self).from_spec, (self.spec,), {"_crops": self._crops}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spec.describe()})"

    @staticmethod
    def _parse(keywords: dict[str, object]) -> ScaleSpec:
        return parse_options(**keywords)

    def _scale_many(self, sources: object, crops: np.ndarray | None, out: object, stream: object) -> Any:
        """Takes every call that has a list of sources or a list of crops."""
        if not isinstance(sources, _LIST_TYPES):
            raise InvalidValueError(ONE_SOURCE_FOR_MANY_CROPS)
        outs = [None] * len(sources) if out is None else out
        if not isinstance(outs, _LIST_TYPES) or len(outs) != len(sources):
            raise InvalidValueError(f"a list of {len(sources)} sources needs a list of as many for out")
        items = zip(sources, outs, self._crop_each(crops, len(sources)), strict=True)
        calls = [self._runner.prepare(source, own_out, crop) for source, own_out, crop in items]
        self._runner.run_all(calls, stream)
        return [hand_back(*each, stream) for each in zip(calls, sources, outs, strict=True)]

    def _crop_each(self, crops: np.ndarray | None, count: int) -> Sequence[Crop | None]:
        if crops is None:
            return [self.spec.crop] * count
        if len(crops) != count:
            raise InvalidValueError(f"{len(crops)} crops were given for {count} sources; give one, or one each")
        return [None if math.isnan(crop[0]) else tuple(crop) for crop in crops.tolist()]


@overload
def scale[Out: Pixels | list[Any]](
    source: object, *, out: Out, stream: object = None, **options: Unpack[ScaleOptions]
) -> Out: ...
@overload
def scale[Sample: np.generic](
    source: NDArray[Sample], *, out: None = None, stream: object = None, **options: Unpack[ScaleOptions]
) -> NDArray[Sample]: ...
@overload
def scale[Source: Pixels](
    source: Source, *, out: None = None, stream: object = None, **options: Unpack[ScaleOptions]
) -> Source: ...
@overload
def scale[Source: Pixels](
    source: Sequence[Source], *, out: None = None, stream: object = None, **options: Unpack[ScaleOptions]
) -> list[Source]: ...
@overload
def scale(source: object, *, out: object = None, stream: object = None, **options: Unpack[ScaleOptions]) -> Any: ...
def scale(source: object, *, out: object = None, stream: object = None, **options: Unpack[ScaleOptions]) -> Any:
    """Scales an array, a Frame, an av.VideoFrame or a list of them, and returns the same kind of thing.

    `ScaleOptions` lists the options, and docs/library.md describes them.
    """
    return run_once(Scaler, source, out, stream, options)


def run_once(scaler_class: type[Scaler], source: object, out: object, stream: object, options: Any) -> Any:
    """Calls a scaler of these options, which is kept in case the next call has the same."""
    # A list of crops never comes again, so it is kept out of the key.
    crops = _pop_crops(options) if "crop" in options else None
    options = {name: freeze(value) for name, value in options.items()}
    try:
        scaler = _recent(scaler_class, **options)  # type: ignore[arg-type]  # mypy takes a class for unhashable
    except TypeError:  # A value cannot be a key. Or else it is at fault, which is raised again below.
        scaler = None
    scaler = scaler or scaler_class(**options)
    result = scaler(source, out=out, stream=stream) if crops is None else scaler._scale_many(source, crops, out, stream)
    pinned = scaler._runner.pinned
    if pinned:
        _captured[id(pinned)] = pinned
    return result


# What graphs that captured `scale` or `to_tensor` point at. Their caller has no scaler to keep it alive, so it stays.
_captured: dict[int, Pinned] = {}


@lru_cache(_SCALERS_KEPT, typed=True)
def _recent(scaler_class: type[Scaler], /, **options: Any) -> Scaler:
    return scaler_class(**options)


def _pop_crops(options: dict[str, object]) -> np.ndarray | None:
    """Takes `crop` out of the options if it is a list with one for each source."""
    return parse_crops(options.pop("crop")) if is_list_of_crops(options.get("crop")) else None
