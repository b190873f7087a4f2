"""The CPU executor: runs a plan on host memory with Numba. `backend` is its entrance."""
