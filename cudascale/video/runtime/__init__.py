"""Threads, the device and the machine's budget."""
