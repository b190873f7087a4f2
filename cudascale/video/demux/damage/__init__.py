"""Finds out what is missing from an input."""
