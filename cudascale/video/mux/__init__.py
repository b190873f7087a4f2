"""Packets as a file, with the tracks that are not scaled."""
