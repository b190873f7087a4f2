"""The rule that video is neither read from a terminal nor written to one."""

import os

from cudascale.video.report import FileError


def refuse_terminal_input(descriptor: int = 0) -> None:
    if os.isatty(descriptor):
        raise FileError("a terminal is no video; pipe one in, or name a file")


def refuse_terminal_output() -> None:
    if os.isatty(1):
        raise FileError("standard output is a terminal; pipe it somewhere, or name a file")
