"""A video scaler for NVIDIA GPUs, with the same pixels on a CPU.

The public names are listed in __init__.pyi. Each loads on first use, so that importing the package, or asking the
command for help, costs next to nothing.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
