"""The `cudascale` command: its entry point, signals and exit statuses."""

import signal
import sys
from typing import NoReturn

from cudascale.cli.display import Exit, complain, take_over_stderr

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> NoReturn:
    for number in _STOP_SIGNALS:
        # Whoever started us with a signal ignored, as nohup does, meant it.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    take_over_stderr()
    try:
        # Imported here, so that Ctrl-C is quiet from the first moment.
        from cudascale.cli.command import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        complain("interrupted")
        status = Exit.INTERRUPTED
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    # A second Ctrl-C must not cut short the removal of unfinished files.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
