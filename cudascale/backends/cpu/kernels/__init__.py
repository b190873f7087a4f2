"""The code that Numba compiles."""
