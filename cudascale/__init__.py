"""A video scaler for NVIDIA GPUs, with the same pixels on a CPU.

Names load on first use, so that importing the package, or asking the command for help, costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cudascale.errors import DeviceError, Error, InvalidTypeError, InvalidValueError, OutOfMemoryError

if TYPE_CHECKING:
    from cudascale.batch import scale_files
    from cudascale.border import fill_border
    from cudascale.filters import Bicubic, Filter, Lanczos
    from cudascale.frame import Frame
    from cudascale.scaler import Scaler, scale
    from cudascale.tensor import TensorScaler, to_tensor
    from cudascale.video.files import scale_file
    from cudascale.video.read import read
    from cudascale.video.report import Report

__version__ = "0.1.0"

__all__ = [
    "Bicubic",
    "DeviceError",
    "Error",
    "Filter",
    "Frame",
    "InvalidTypeError",
    "InvalidValueError",
    "Lanczos",
    "OutOfMemoryError",
    "Report",
    "Scaler",
    "TensorScaler",
    "fill_border",
    "read",
    "scale",
    "scale_file",
    "scale_files",
    "to_tensor",
]

_HOMES = {
    "batch": ("scale_files",),
    "border": ("fill_border",),
    "filters": ("Bicubic", "Filter", "Lanczos"),
    "frame": ("Frame",),
    "scaler": ("Scaler", "scale"),
    "tensor": ("TensorScaler", "to_tensor"),
    "video.files": ("scale_file",),
    "video.read": ("read",),
    "video.report": ("Report",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"cudascale.{module}"), name))
    raise AttributeError(f"module 'cudascale' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
