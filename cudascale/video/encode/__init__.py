"""Timed frames as packets."""
