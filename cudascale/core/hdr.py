"""HDR10's static metadata."""

import struct
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple


class Hdr10(NamedTuple):
    """The static metadata of an HDR10 picture."""

    display: tuple[Fraction, ...] | None = None
    """The mastering display: the x and y of red, green, blue and white, then the least and most nits."""
    light: tuple[int, int] | None = None
    """The brightest pixel and the brightest frame, in nits."""

    @property
    def peak(self) -> float | None:
        """The brightest pixel in nits, or else the mastering display's peak."""
        if self.light and self.light[0]:
            return float(self.light[0])
        if self.display and self.display[-1] > 0:
            return float(self.display[-1])
        return None


@lru_cache(16)
def unpack_hdr10(mastering: bytes, light: bytes) -> Hdr10:
    """From the bytes of FFmpeg's AVMasteringDisplayMetadata and AVContentLightMetadata. Either may be empty."""
    display = None
    if mastering:
        *rationals, has_primaries, has_luminance = struct.unpack_from("=22i", mastering)
        numbers = [Fraction(top, bottom or 1) for top, bottom in zip(rationals[::2], rationals[1::2], strict=True)]
        if not has_luminance:
            numbers[-2:] = Fraction(0), Fraction(0)
        if has_primaries or has_luminance:
            display = tuple(numbers)
    return Hdr10(display, struct.unpack_from("=2I", light) if light else None)
