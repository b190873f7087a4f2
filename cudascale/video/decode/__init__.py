"""Packets as timed frames, a segment at a time."""
