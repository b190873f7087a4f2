"""What a right pixel is: a plain float64 computation that shares no code with cudascale."""

from .formats import FORMATS, pack, unpack
from .pictures import FULL_SCALE, Picture, scale_array, scale_picture, to_tensor, untagged_matrix

__all__ = [
    "FORMATS",
    "FULL_SCALE",
    "Picture",
    "pack",
    "scale_array",
    "scale_picture",
    "to_tensor",
    "unpack",
    "untagged_matrix",
]
