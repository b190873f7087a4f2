"""Devices, array libraries, frames and their memory."""
