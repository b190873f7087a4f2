"""The `cudascale` command: its entry point, signals and exit statuses."""

import gc
import signal
import sys
import time
from typing import NoReturn

from cudascale.cli.display import Exit, complain, take_over_stderr

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CLEAN_UP_SECONDS = 5


def main() -> NoReturn:
    interrupt = _Interrupter()
    for number in _STOP_SIGNALS:
        # Whoever started us with a signal ignored, as nohup does, meant it.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, interrupt)
    take_over_stderr()
    try:
        # Imported here, so that Ctrl-C is quiet from the first moment.
        from cudascale.cli.command import run
        from cudascale.video.runtime.machine import MACHINE

        MACHINE.after_segment = _return_freed_memory
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        complain("interrupted")
        status = Exit.INTERRUPTED
    gc.freeze()  # Collecting at exit would take a tenth of a second, and every file is closed by now.
    sys.exit(status)


def _return_freed_memory() -> None:
    """glibc keeps what a thread frees for that thread's arena, so over many segments each would grow to the largest."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _Interrupter:
    """A signal handler that raises KeyboardInterrupt, unless the last one is still being cleaned up after."""

    def __init__(self) -> None:
        self._ignore_until = 0.0

    def __call__(self, *_: object) -> None:
        if time.monotonic() >= self._ignore_until:
            self._ignore_until = time.monotonic() + _CLEAN_UP_SECONDS
            raise KeyboardInterrupt
