"""Turns a plan into instructions for the kernels."""
