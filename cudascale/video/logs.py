"""FFmpeg's log, which is the only place where it reports a cut-off file or a mistyped encoder parameter."""

import logging
import os

import av

type Log = list[tuple[int, str, str]]

# PyAV hands a message to the capture of the thread that logged it, so concurrent files never see each other's.
# Everything uncaptured goes to the "libav" logger, which stays silent unless the application configures logging.
if (av.logging.get_level() or 0) < av.logging.INFO:
    av.logging.set_level(av.logging.INFO)
av.logging.set_skip_repeated(False)
logging.getLogger("libav").addHandler(logging.NullHandler())
os.environ.setdefault("SVT_LOG", "0")  # SVT-AV1 writes a banner straight to standard error.


def messages(log: Log, level: int = av.logging.ERROR, name: str | None = None) -> list[str]:
    """The messages at least as grave as `level`, from anything or from the one component `name`."""
    return [text.strip().rstrip(".") for gravity, origin, text in log if gravity <= level and name in (None, origin)]


def reason(error: Exception, log: Log | None = None) -> str:
    """Why a call failed, without the error numbers, function names and paths of the exception's own text."""
    return next(iter(messages(log or [])), None) or getattr(error, "strerror", None) or str(error)
