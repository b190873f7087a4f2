"""Sizes as people write them (720p, 1280x, 50%), and the pixels they come to for a given picture."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

from cudascale.core.errors import InvalidTypeError, InvalidValueError, quote
from cudascale.core.geometry import MAX_SIDE, ROUNDING_PIXELS, check_size, round_side
from cudascale.plan.keywords import Fit

_FORMS = "1280x720, 1280x, x720, 720p, 4k, 50% or 1280:-2"
_NAMED = {"4k": "2160p", "8k": "4320p"}
_SIDES = re.compile(r"(-?[0-9]{1,12})?\s*[x×*:]\s*(-?[0-9]{1,12})?")
_SHORTER = re.compile(r"([0-9]{1,12})\s*p")
_PERCENT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*%")


@dataclass(frozen=True)
class Size:
    """A requested size: both sides, one side, the shorter side or a factor. A side that is None follows the shape."""

    width: int | None = None
    height: int | None = None
    shorter: int | None = None
    factor: Fraction | None = None
    step: int = 1
    """A derived side is a multiple of this: the 2 of FFmpeg's 1280:-2."""

    def resolve(
        self, shown_width: Fraction, shown_height: Fraction, fit: Fit, multiple: tuple[int, int]
    ) -> tuple[int, int, Fit]:
        """The width, height and `Scaler` fit for a picture, given the multiples that the encoder takes."""
        shown = Fraction(shown_width), Fraction(shown_height)
        asked = self.width, self.height
        if self.shorter:
            asked = (self.shorter, None) if shown[0] < shown[1] else (None, self.shorter)
        is_box = None not in asked

        if is_box and fit == "inside":
            # The box is only a bound, so it shrinks to what the encoder takes rather than being refused.
            bounds = [side // unit * unit or side for side, unit in zip(asked, multiple) if side]
            asked = bounds[0], bounds[1]
        _check_multiples(asked, multiple)
        factor = self.factor or min(side / length for side, length in zip(asked, shown) if side)
        ideal = shown[0] * factor, shown[1] * factor
        if is_box and fit == "inside":
            asked = None, None

        width, height = (
            side or round_side(length, math.lcm(unit, self.step)) for side, length, unit in zip(asked, ideal, multiple)
        )
        check_size(width, height)
        is_rounding = all(
            side - length < max(unit, ROUNDING_PIXELS) for side, length, unit in zip((width, height), ideal, multiple)
        )
        return width, height, fit if None not in asked and not is_rounding else "stretch"


def parse_size(text: str) -> Size:
    """Reads 1280x720, 1280x, x720, 720p, 4k, 50% or FFmpeg's 1280:-2, in either letter case."""
    if not isinstance(text, str):
        raise InvalidTypeError(f"size is {quote(text)}; expected text such as {_FORMS}")
    plain = text.strip().lower()
    plain = _NAMED.get(plain, plain)

    if match := _PERCENT.fullmatch(plain):
        if not (factor := Fraction(match[1]) / 100):
            raise InvalidValueError(f"size {quote(text)} leaves no picture; use a percentage above 0")
        return Size(factor=factor)
    if match := _SHORTER.fullmatch(plain):
        return Size(shorter=_check_side(int(match[1]), text))
    if match := _SIDES.fullmatch(plain):
        numbers = [int(group or -1) for group in match.groups()]
        width, height = (_check_side(number, text) if number >= 0 else None for number in numbers)
        if width and height:
            check_size(width, height)
        if width or height:
            return Size(width, height, step=_check_side(max(1, -min(numbers)), text))
        raise InvalidValueError(f"size {quote(text)} gives neither side; give at least one, as in 1280x or -2:720")
    if re.fullmatch("[0-9]{1,5}", plain):
        raise InvalidValueError(
            f"size {quote(text)} could mean several things; write {plain}p for the shorter side, "
            f"{plain}x for the width, x{plain} for the height or {plain}% for a percentage"
        )
    if plain == "2k":
        raise InvalidValueError(f"size {quote(text)} means different things to different people; write 2048x or 1440p")
    raise InvalidValueError(f"size {quote(text)} is not a size; write it like {_FORMS}")


def _check_side(side: int, text: str) -> int:
    if not 0 < side <= MAX_SIDE:
        raise InvalidValueError(f"size {quote(text)} has a side of {side}; a side runs from 1 to {MAX_SIDE}")
    return side


def _check_multiples(asked: tuple[int | None, int | None], multiple: tuple[int, int]) -> None:
    for name, side, unit in zip(("width", "height"), asked, multiple):
        if side and side % unit:
            nearest = "x".join(str(round_side(n, step)) if n else "" for n, step in zip(asked, multiple))
            raise InvalidValueError(
                f"the encoder cannot take a {name} of {side} in this pixel format, only multiples of {unit}; "
                f"the nearest size that it takes is {nearest}"
            )
