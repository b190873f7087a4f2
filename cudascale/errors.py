"""The errors that cudascale raises. Each says what arrived, what was expected and what to do."""

from collections.abc import Collection


class Error(Exception):
    """The base of every error that cudascale raises."""


class InvalidValueError(Error, ValueError):
    """An argument of the right type has a value that cannot be used."""


class InvalidTypeError(Error, TypeError):
    """An argument has a type that cannot be used."""


class DeviceError(Error, RuntimeError):
    """The GPU is missing or has failed."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The GPU or the host has too little free memory for this call. Later calls are unaffected."""


def choose(option: str, value: object, names: Collection[str]) -> str:
    """Returns `value` as one of `names`, whatever its letter case."""
    if isinstance(value, str) and value.lower() in names:
        return value.lower()
    raise InvalidValueError(f"unknown {option} {value!r}; use one of {', '.join(names)}")
