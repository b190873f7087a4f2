"""Formats, filters, geometry and colour science. NumPy only."""
