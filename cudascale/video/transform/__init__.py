"""Stages that map a stream of timed frames."""
