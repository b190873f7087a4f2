"""The CPU executor: runs a plan on host memory with Numba."""

from cudascale.cpu.program import Program, run_all

__all__ = ["Program", "run_all"]
