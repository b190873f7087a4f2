"""FFmpeg's log, for the few things that it says nowhere else, such as a mistyped encoder parameter.

The log stays off otherwise. PyAV's callback takes the GIL for every message, however trivial, and NVDEC logs while it
holds the lock of its frame pool, which another thread needs, GIL in hand, to free a frame. So the two must never meet.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import av

type Log = list[tuple[int, str, str]]

_QUIET = -8
_switch = threading.RLock()
_decoders: WeakKeyDictionary[object, threading.Lock] = WeakKeyDictionary()


def is_on() -> bool:
    return av.logging.get_level() not in (None, _QUIET)


def _turn_off() -> None:
    """Not `set_level(None)`, which raises in any thread that is already inside the callback."""
    av.logging.set_level(_QUIET)
    av.logging.set_libav_level(_QUIET)
    av.logging.restore_default_callback()


def silence_for(decoder: object) -> threading.Lock:
    """Turns the log off, and returns a lock that keeps it off while it is held."""
    with _switch:
        if is_on():
            _turn_off()
        return _decoders.setdefault(decoder, threading.Lock())


@contextmanager
def capture() -> Iterator[Log]:
    """What this thread logs. Every GPU decoder in the process waits meanwhile, so nothing in here may block."""
    with _switch, ExitStack() as restore:
        for lock in list(_decoders.values()):
            restore.enter_context(lock)
        restore.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
        restore.enter_context(av.logging.Capture(local=False))  # Other threads' messages are for nobody.
        restore.callback(partial(av.logging.set_level, av.logging.get_level()) if is_on() else _turn_off)
        av.logging.set_skip_repeated(False)
        av.logging.set_level(av.logging.INFO)
        yield restore.enter_context(av.logging.Capture())


def messages(log: Log, level: int = av.logging.ERROR) -> list[str]:
    """Those at least as grave as `level`."""
    return [text.strip().rstrip(".") for gravity, _, text in log if gravity <= level]


def reason(error: Exception, log: Log | None = None) -> str:
    """Why a call failed, without the error numbers, function names and paths of the exception's own text."""
    return next(iter(messages(log or [])), None) or getattr(error, "strerror", None) or str(error)
