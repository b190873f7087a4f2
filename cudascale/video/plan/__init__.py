"""Decides everything about an output before any work starts."""
