"""`ScaleSpec` and `TensorSpec`: a request, parsed once from a call's keywords before any picture is seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple, get_args

from cudascale.core import formats
from cudascale.core.device import AUTO, Device
from cudascale.core.errors import InvalidValueError, choose, one_line, quote, refuse_unknown_options
from cudascale.core.filters import EDGES, FILTERS, Filter, filter_name
from cudascale.core.formats import PixelFormat
from cudascale.core.geometry import FITS, FLIPS, MAX_SIDE, ROTATIONS, Crop, Framing, check_size
from cudascale.core.tags import UNTAGGED, Color, code_of
from cudascale.plan.keywords import (
    ChannelOrder,
    ColorOptions,
    Edge,
    Fit,
    Flip,
    LayoutName,
    ScaleOptions,
    TensorOptions,
    TensorOrder,
    TensorType,
)
from cudascale.plan.values import (
    Background,
    Rgb,
    as_bool,
    as_floats,
    as_int,
    as_one_each,
    freeze,
    parse_background,
    parse_crop,
)


class TensorFormat(NamedTuple):
    """How a tensor stores and normalises its values. The fields are those of `TensorSpec`."""

    sample: str
    channels: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Conversion(NamedTuple):
    """The part of a spec that decides the value of a pixel, as opposed to its position. Recipes are cached by it."""

    background: tuple[float, ...] | Rgb | None = (0.0,)  # None replicates the edge
    linear: bool = False
    dither: bool = True
    tensor: TensorFormat | None = None


@dataclass(frozen=True, kw_only=True)
class ScaleSpec:
    """What a `Scaler` is to do, as checked values.

    `parse_options` makes one from a caller's keywords. Code inside the package derives one from another with
    `dataclasses.replace`, which parses nothing again, and hands it to `Scaler.from_spec`.
    """

    width: int | None = None
    """The result's width. None derives it from `height` and the source's shape, or keeps it if both are None."""
    height: int | None = None
    """The result's height, likewise."""
    filter: Filter = FILTERS["bicubic"]
    """The resampling filter. It is widened when shrinking."""
    fit: Fit = "stretch"
    """What to do when both sides are given and the source has another shape."""
    crop: Crop | None = None
    """The part of the source to keep: left, top, width and height in its pixels, before rotation."""
    background: Background = (0.0,)
    """What bars hold, and what transparency is flattened onto. Numbers are in an array's units, or 8-bit RGB."""
    edge: Edge = "replicate"
    """What the filter reads past the edge of the crop."""
    rotate: int = 0
    """Degrees clockwise: 0, 90, 180 or 270."""
    flip: Flip | None = None
    """Mirrors the picture after it is rotated."""
    sample_aspect: float = 1
    """A source pixel's width over its height, which `fit` and a derived side honour."""
    layout: LayoutName | None = None
    """The names of an array's axes. None goes by its rank, and is the only choice for a frame."""
    format: PixelFormat | None = None
    """The pixel format of a frame's result. None keeps the source's."""
    color: Color = UNTAGGED
    """The colour tags of a frame's result. Each that is None follows the source."""
    linear: bool = False
    """Whether to filter in linear light."""
    dither: bool = True
    """Whether to dither when the bit depth drops."""
    device: Device = AUTO
    """Where to compute. "auto" is where the source lives."""

    @property
    def framing(self) -> Framing:
        return Framing(self.width, self.height, self.fit, self.rotate, self.flip, self.sample_aspect)

    @property
    def conversion(self) -> Conversion:
        return Conversion(None if self.background == "replicate" else self.background, self.linear, self.dither)

    def describe(self) -> str:
        """The fields that differ from their defaults, written like keywords."""
        words = []
        for field in fields(self):
            value = getattr(self, field.name)
            if value == field.default:
                continue
            match value:
                case Color():
                    words.append(str(value))
                case PixelFormat():
                    words.append(f"format={value.name!r}")
                case Filter() if value in FILTERS.values():
                    words.append(f"filter={filter_name(value)!r}")
                case _:
                    words.append(f"{field.name}={value!r}")
        return ", ".join(words)


@dataclass(frozen=True, kw_only=True)
class TensorSpec(ScaleSpec):
    """What a `TensorScaler` is to do. The result is always RGB, so `format` stays None."""

    dtype: TensorType = "float32"
    """The result's sample type. Floats run from 0 to 1 before they are normalised, and uint8 from 0 to 255."""
    order: TensorOrder = "chw"
    """The order of the result's axes."""
    channels: ChannelOrder = "rgb"
    """The order of the result's channels."""
    mean: tuple[float, ...] = (0, 0, 0)
    """Subtracted from each channel, in the order of `channels`."""
    std: tuple[float, ...] = (1, 1, 1)
    """Divides each channel after that."""

    @property
    def conversion(self) -> Conversion:
        return super().conversion._replace(tensor=TensorFormat(self.dtype, self.channels, self.mean, self.std))


def parse_options(**options: object) -> ScaleSpec:
    """The spec for the keywords of `ScaleOptions`."""
    refuse_unknown_options(options, ScaleOptions.__annotations__)
    return ScaleSpec(**_parse_fields(options))


def parse_tensor_options(**options: object) -> TensorSpec:
    """The spec for the keywords of `TensorOptions`."""
    if options.pop("format", None) is not None:
        raise InvalidValueError("a tensor is always RGB, so it takes no format; use dtype, order and channels")
    refuse_unknown_options(options, TensorOptions.__annotations__)
    spec = TensorSpec(**_parse_fields(options))
    if spec.dtype == "uint8" and (spec.mean, spec.std) != (TensorSpec.mean, TensorSpec.std):
        raise InvalidValueError("uint8 cannot hold normalised values; leave out mean and std, or use a float dtype")
    return spec


def parse_option(name: str, value: object) -> Any:
    """One keyword's value as a spec holds it, whether it came from a call or from the command line."""
    return PARSERS[name](freeze(value))


def _parse_fields(options: Mapping[str, object]) -> dict[str, Any]:
    """Parses each keyword, and applies the rules that concern more than one."""
    parsed = {name: parse_option(name, value) for name, value in options.items()}
    width, height = parsed.get("width"), parsed.get("height")
    if width is not None or height is not None:
        check_size(1 if width is None else width, 1 if height is None else height)
    tags = {name: parsed.pop(name) for name in ColorOptions.__annotations__ if name in parsed}
    if not tags.get("range") and parsed.get("format") and formats.implies_full_range(str(options["format"])):
        tags["range"] = code_of("range", "full")
    return parsed | {"color": Color(**tags)}


def _parse_rotate(value: object) -> int:
    angle = as_int("rotate", value) % 360
    if angle not in ROTATIONS:
        raise InvalidValueError(f"rotate must be 0, 90, 180 or 270 degrees clockwise, not {quote(value)}")
    return angle


def _parse_sample_aspect(value: object) -> float:
    (aspect,) = as_floats("sample_aspect", value, (1,))
    if not 1 / MAX_SIDE <= aspect <= MAX_SIDE:
        raise InvalidValueError(f"sample_aspect must be a pixel's width over its height, not {quote(value)}")
    return aspect


def _parse_filter(value: object) -> Filter:
    return value if isinstance(value, Filter) else FILTERS[choose("filter", value, FILTERS)]


def _parse_dtype(value: object) -> str:
    # NumPy's scalar types have a name; its dtypes and torch's print theirs.
    name = getattr(value, "__name__", None) or one_line(value)
    return choose("dtype", name.removeprefix("torch."), get_args(TensorType))


def _parse_std(value: object) -> tuple[float, ...]:
    std = as_one_each("std", value, 3)
    if 0 in std:
        raise InvalidValueError(f"std is a divisor, so {quote(std)} may not hold a zero")
    return std


type _Parser = Callable[[Any], object]


def optional(parse: _Parser, default: object = None) -> _Parser:
    return lambda value: default if value is None else parse(value)


PARSERS: dict[str, _Parser] = {
    "width": optional(partial(as_int, "width")),
    "height": optional(partial(as_int, "height")),
    "filter": _parse_filter,
    "fit": partial(choose, "fit", names=FITS),
    "crop": optional(parse_crop),
    "background": parse_background,
    "edge": partial(choose, "edge", names=EDGES),
    "rotate": _parse_rotate,
    "flip": optional(partial(choose, "flip", names=FLIPS)),
    "sample_aspect": _parse_sample_aspect,
    "layout": optional(partial(choose, "layout", names=get_args(LayoutName))),
    "format": optional(formats.lookup),
    **{name: partial(code_of, name) for name in ColorOptions.__annotations__},
    "linear": partial(as_bool, "linear"),
    "dither": partial(as_bool, "dither"),
    "device": Device,
    "dtype": _parse_dtype,
    "order": partial(choose, "order", names=get_args(TensorOrder)),
    "channels": partial(choose, "channels", names=get_args(ChannelOrder)),
    "mean": optional(partial(as_one_each, "mean", count=3), TensorSpec.mean),
    "std": optional(_parse_std, TensorSpec.std),
}
