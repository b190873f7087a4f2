"""The keywords that the public calls take: their types, for editors and checkers, and one line of help for each.

This module imports without NumPy, so that the command can print its help quickly. That is why the names in the tables
of filters, fits and so on are repeated here; tests/plan/test_keywords.py holds the two together.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, SupportsFloat, SupportsIndex, TypedDict

if TYPE_CHECKING:
    from cudascale.core.filters import Filter

FilterName = Literal["bicubic", "nearest", "area", "bilinear", "mitchell", "lanczos", "spline36"]
Fit = Literal["stretch", "inside", "pad", "crop"]
Edge = Literal["replicate", "mirror", "renormalize"]
Flip = Literal["horizontal", "vertical"]
LayoutName = Literal["hw", "hwc", "nhwc", "chw", "nchw", "nhw"]
TensorType = Literal["float32", "float16", "bfloat16", "uint8"]
TensorOrder = Literal["chw", "hwc"]
ChannelOrder = Literal["rgb", "bgr"]

# A tag may also be any of FFmpeg's spellings or codes, so these common names serve completion and reject nothing.
Tag = str | int | None
MatrixName = Literal["bt601", "bt709", "bt2020", "rgb"]
RangeName = Literal["limited", "full"]
TransferName = Literal["bt709", "srgb", "pq", "hlg", "linear"]
PrimariesName = Literal["bt709", "bt2020", "bt470bg", "smpte170m", "smpte432"]
ChromaLocationName = Literal["left", "center", "topleft", "top", "bottomleft", "bottom"]


class NumberArray(Protocol):
    """A NumPy, CuPy or torch array of numbers."""

    def tolist(self) -> Any: ...


class TorchDevice(Protocol):
    """A `torch.device`, described here so that checkers need not have torch."""

    @property
    def type(self) -> str: ...


class DataType(Protocol):
    """A NumPy or torch dtype."""

    @property
    def itemsize(self) -> int: ...


Numbers = SupportsFloat | Sequence[SupportsFloat] | NumberArray
Box = Sequence[SupportsFloat] | NumberArray


class ColorOptions(TypedDict, total=False):
    """The colour tags. They describe a frame that is being made, or the result of scaling one."""

    matrix: Annotated[MatrixName | Tag, "The YUV matrix, such as bt709."]
    range: Annotated[RangeName | Tag, "The range of the codes: limited or full."]
    transfer: Annotated[TransferName | Tag, "The transfer curve, such as bt709, srgb, pq or hlg."]
    primaries: Annotated[PrimariesName | Tag, "The colour primaries, such as bt709 or bt2020."]
    chroma_location: Annotated[ChromaLocationName | Tag, "Where subsampled chroma is sited, such as left or center."]


class FrameTags(ColorOptions, total=False):
    """The tags that `Frame` and its constructors take."""

    peak: Annotated[float | None, "The brightest light of an HDR picture, in nits."]


class FilteringOptions(TypedDict, total=False):
    """The options that mean the same for arrays, frames, tensors and files."""

    filter: Annotated[
        "FilterName | Filter", "bicubic (default), nearest, area, bilinear, mitchell, lanczos or spline36."
    ]
    background: Annotated[Numbers | str, "Of the bars: R,G,B, '#rrggbb', white..."]
    linear: Annotated[bool, "Filter in linear light."]


class FormatOptions(TypedDict, total=False):
    """The option of every call whose result has a pixel format."""

    format: Annotated[str | None, "Pixel format, such as yuv420p10. Default: the source's."]


class SharedOptions(ColorOptions, FilteringOptions, total=False):
    """The options that `scale` and `to_tensor` both take."""

    width: Annotated[SupportsIndex | None, "The result's width. Alone, it keeps the shape."]
    height: Annotated[SupportsIndex | None, "The result's height. Alone, it keeps the shape."]
    fit: Annotated[Fit, "When the shapes differ: stretch, inside, pad or crop."]
    crop: Annotated[Box | Sequence[Box | None] | None, "Keep this region: left, top, width, height."]
    edge: Annotated[Edge, "What a filter reads past the edge: replicate (default), mirror or renormalize."]
    rotate: Annotated[SupportsIndex, "Turn clockwise by 0, 90, 180 or 270 degrees."]
    flip: Annotated[Flip | None, "Mirror after turning: horizontal or vertical."]
    sample_aspect: Annotated[SupportsFloat, "A source pixel's width over its height."]
    layout: Annotated[LayoutName | None, "An array's axes: hw, hwc, nhwc, chw, nchw or nhw. Default: by its rank."]
    dither: Annotated[bool, "Dither when the bit depth drops. Default: on."]
    device: Annotated[str | TorchDevice, "auto, cpu, cuda or cuda:N."]


class ScaleOptions(SharedOptions, FormatOptions, total=False):
    """The options of `scale` and `Scaler`."""


class TensorOptions(SharedOptions, total=False):
    """The options of `to_tensor` and `TensorScaler`."""

    dtype: Annotated[TensorType | DataType | type, "float32 (default), float16, bfloat16 or uint8."]
    order: Annotated[TensorOrder, "The order of the axes: chw (default) or hwc."]
    channels: Annotated[ChannelOrder, "The order of the channels: rgb (default) or bgr."]
    mean: Annotated[Numbers | None, "Subtracted from values in 0 to 1: one number, or one for each channel."]
    std: Annotated[Numbers | None, "Then divides them: one number, or one for each channel."]


def option_help(options: type) -> dict[str, str]:
    """The keywords of one of these TypedDicts, or of one that extends them, each with its line of help."""
    return {name: annotation.__metadata__[0] for name, annotation in options.__annotations__.items()}
