"""The CUDA executor. `variant`, `bands` and `tiling` decide what to run, and need neither CuPy nor a GPU."""

from cudascale.cuda.program import Program

__all__ = ["Program"]
