"""The library's calls on arrays and frames."""
