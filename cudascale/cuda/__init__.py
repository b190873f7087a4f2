"""The CUDA executor. `backend` is its entrance. `choice` and what it imports need neither CuPy nor a GPU."""
