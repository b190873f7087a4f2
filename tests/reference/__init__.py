"""What a right pixel is: a plain float64 computation that shares no code with cudascale."""

from .formats import FORMATS, Format, pack, unpack
from .pictures import Picture, scale_array, scale_picture, to_tensor

__all__ = [
    "FORMATS",
    "Format",
    "Picture",
    "pack",
    "scale_array",
    "scale_picture",
    "to_tensor",
    "unpack",
]
