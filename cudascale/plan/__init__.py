"""The typed request, and its reduction to data. NumPy only."""
