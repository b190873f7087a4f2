"""The errors that cudascale raises. Each says what arrived, what was expected and what to do."""

import reprlib
from collections.abc import Callable, Collection, Iterable

_LONGEST_QUOTE = 80  # characters


class Error(Exception):
    """The base of every error that cudascale raises."""


class InvalidValueError(Error, ValueError):
    """An argument of the right type has a value that cannot be used."""


class FrameIndexError(InvalidValueError, IndexError):
    """A video has no frame with this index, or at this time."""


class InvalidTypeError(Error, TypeError):
    """An argument has a type that cannot be used."""


class DeviceError(Error, RuntimeError):
    """The GPU is missing or has failed."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The GPU or the host has too little free memory for this call. Later calls are unaffected."""


_brief = reprlib.Repr(maxlevel=2, maxstring=_LONGEST_QUOTE, maxother=_LONGEST_QUOTE)


def quote(value: object) -> str:
    """The `repr` of a caller's value, cut to one short line. Every message that repeats its input goes through this."""
    return _shorten(value, _brief.repr, _LONGEST_QUOTE)


def one_line(value: object, limit: int = _LONGEST_QUOTE) -> str:
    """Like `quote`, but of the value's `str`, for text that needs no quotation marks."""
    return _shorten(value, str, limit)


def _shorten(value: object, to_text: Callable[[object], str], limit: int) -> str:
    try:
        text = to_text(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return f"<a huge {type(value).__name__}>"
    line = " ".join(part.strip() for part in text.splitlines())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def choose(option: str, value: object, names: Collection[str]) -> str:
    """Returns `value` as one of `names`, whatever its letter case."""
    if isinstance(value, str) and value.lower() in names:
        return value.lower()
    raise InvalidValueError(f"unknown {option} {quote(value)}; use one of {', '.join(names)}")


def refuse_unknown_options(given: Iterable[str], known: Collection[str]) -> None:
    """Raises if any of the `given` keywords is not `known`, and suggests the ones that may have been meant."""
    unknown = [name for name in given if name not in known]
    if not unknown:
        return
    from difflib import get_close_matches  # Only a mistake should pay for importing it.

    near = get_close_matches(unknown[0][:_LONGEST_QUOTE], known)
    if unknown[0] in ("size", "shape", "dsize") and "width" in known:  # These are other libraries' names.
        near = ["width and height"]
    advice = f"did you mean {' or '.join(near)}?" if near else f"use one of {', '.join(known)}"
    raise InvalidTypeError(f"unknown option {quote(unknown[0])}; {advice}")
