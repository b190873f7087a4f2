"""Chooses a kernel, its variant and its tiling. It needs neither CuPy nor a GPU."""
