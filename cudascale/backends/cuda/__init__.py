"""The CUDA executor. `backend` is its entrance."""
