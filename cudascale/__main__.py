"""Lets `python -m cudascale` stand in for the `cudascale` command."""

from cudascale.cli import main

main()
