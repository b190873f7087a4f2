"""Frames as tensors: the reader, and clips from many files."""
