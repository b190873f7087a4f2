"""Colour science: matrices, transfer curves, primaries and tone mapping. Light of 1.0 is reference white."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudascale.core.errors import InvalidValueError, quote

Values = NDArray[np.float64]
Function = Callable[[Values], Values]

WHITE_NITS = 203  # ITU-R BT.2408
DEFAULT_PEAK_NITS = 1000

# How far across and down its block of pixels a chroma sample sits, from the first pixel's centre to the last's.
SITES = {
    "left": (0, 0.5),
    "center": (0.5, 0.5),
    "topleft": (0, 0),
    "top": (0.5, 0),
    "bottomleft": (0, 1),
    "bottom": (0.5, 1),
}


def _from_luma_weights(red: float, blue: float) -> Values:
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])


# From R, G, B in 0..1 to Y in 0..1 and U, V in -0.5..0.5.
MATRICES = {
    "rgb": np.eye(3),
    "bt601": _from_luma_weights(0.299, 0.114),
    "bt709": _from_luma_weights(0.2126, 0.0722),
    "bt2020": _from_luma_weights(0.2627, 0.0593),
    "fcc": _from_luma_weights(0.30, 0.11),
    "smpte240m": _from_luma_weights(0.212, 0.087),
    "ycgco": np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4,
}

_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
_P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
_SMPTE_C = (0.630, 0.340), (0.310, 0.595), (0.155, 0.070), _D65
# The chromaticities of red, green, blue and white (ITU-T H.273).
PRIMARIES = {
    "bt709": ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65),
    "bt2020": ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    "bt470m": ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), _ILLUMINANT_C),
    "bt470bg": ((0.64, 0.33), (0.29, 0.60), (0.15, 0.06), _D65),
    "smpte170m": _SMPTE_C,
    "smpte240m": _SMPTE_C,
    "film": ((0.681, 0.319), (0.243, 0.692), (0.145, 0.049), _ILLUMINANT_C),
    "smpte428": ((1, 0), (0, 1), (0, 0), (1 / 3, 1 / 3)),
    "smpte431": (*_P3, (0.314, 0.351)),
    "smpte432": (*_P3, _D65),
    "ebu3213": ((0.630, 0.340), (0.295, 0.605), (0.155, 0.077), _D65),
}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def convertible[T](kind: str, name: str | None, table: dict[str, T]) -> T:
    """The mathematics behind a tag. Tags without any can be carried along, but not converted."""
    if name not in table:
        raise InvalidValueError(
            f"cannot convert to or from {kind} {quote(name)}; keep it, or use one of {', '.join(table)}"
        )
    return table[name]


def _to_cones(primaries: str) -> Values:
    """From linear RGB to cone responses relative to white, which is where whites are matched."""
    cones = _BRADFORD @ np.array([(x, y, 1 - x - y) for x, y in convertible("primaries", primaries, PRIMARIES)]).T
    return cones[:, :3] * np.linalg.solve(cones[:, :3], cones[:, 3]) / cones[:, 3:]


def gamut_matrix(source: str, target: str) -> Values:
    return np.eye(3) if source == target else np.linalg.inv(_to_cones(target)) @ _to_cones(source)


class Transfer(NamedTuple):
    """A curve from signal to light, and its inverse, for values that are not negative."""

    decode: Function
    encode: Function
    mirrored: bool = True  # negative values go through as -f(-x); otherwise they count as zero


@dataclass(frozen=True)
class Power:
    """A power law, with a straight part up to `toe`."""

    gamma: float
    scale: float = 1
    offset: float = 0
    gain: float = 1
    bias: float = 0
    toe: float = 0
    slope: float = 0

    def __call__(self, x: Values) -> Values:
        curved = self.gain * (self.scale * x + self.offset) ** self.gamma + self.bias
        return np.where(x <= self.toe, self.slope * x, curved)


def _power(gamma: float, top: float = 1) -> Transfer:
    return Transfer(Power(gamma, gain=top), Power(1 / gamma, scale=1 / top))


def _logarithmic(decades: float) -> Transfer:
    return Transfer(
        lambda signal: 10 ** (decades * (np.minimum(signal, 2) - 1)),
        lambda light: 1 + np.log10(np.maximum(light, 10**-decades)) / decades,
        mirrored=False,
    )


_M1, _M2, _C1, _C2, _C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
_A, _B, _C = 0.17883277, 0.28466892, 0.55991073
HLG_GAMMA, HLG_PEAK = 1.2, 1000 / WHITE_NITS


def _pq_decode(signal: Values) -> Values:
    root = np.minimum(signal, 1) ** (1 / _M2)
    return (np.maximum(root - _C1, 0) / (_C2 - _C3 * root)) ** (1 / _M1) * (10000 / WHITE_NITS)


def _pq_encode(light: Values) -> Values:
    power = (light * (WHITE_NITS / 10000)) ** _M1
    return ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2


def _hlg_decode(signal: Values) -> Values:
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((np.minimum(signal, 1) - _C) / _A) + _B) / 12)


def _hlg_encode(scene: Values) -> Values:
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), _A * np.log(np.maximum(12 * scene, 1) - _B) + _C)


def hlg_display_gain(scene_luminance: Values) -> Values:
    """BT.2100's OOTF for a 1,000-nit display, as a gain."""
    return HLG_PEAK * scene_luminance ** (HLG_GAMMA - 1)


def hlg_scene_gain(display_luminance: Values) -> Values:
    return (np.maximum(display_luminance, 1e-12) / HLG_PEAK) ** (1 / HLG_GAMMA - 1) / HLG_PEAK


_BT1886 = _power(2.4)  # the display that all the camera curves of television are graded on
TRANSFERS = {
    **dict.fromkeys(("bt709", "smpte170m", "smpte240m", "bt2020-10", "bt2020-12", "iec61966-2-4", "bt1361e"), _BT1886),
    "srgb": Transfer(
        Power(2.4, scale=1 / 1.055, offset=0.055 / 1.055, toe=0.04045, slope=1 / 12.92),
        Power(1 / 2.4, gain=1.055, bias=-0.055, toe=0.0031308, slope=12.92),
    ),
    "pq": Transfer(_pq_decode, _pq_encode, mirrored=False),
    "hlg": Transfer(_hlg_decode, _hlg_encode, mirrored=False),
    "gamma22": _power(2.2),
    "gamma28": _power(2.8),
    "linear": Transfer(Power(1, toe=np.inf, slope=1), Power(1, toe=np.inf, slope=1)),
    "log100": _logarithmic(2),
    "log316": _logarithmic(2.5),
    "smpte428": _power(2.6, 52.37 / 48),
}


def tone_map_gain(light: Values, peak_nits: float) -> Values:
    """The gain by which ITU-R BT.2390's EETF brings light up to `peak_nits` under reference white."""
    if peak_nits <= WHITE_NITS:
        return np.ones_like(light)
    light = np.maximum(light, 1e-12)
    top, white = _pq_encode(np.array([peak_nits / WHITE_NITS, 1]))
    signal, ceiling = np.minimum(_pq_encode(light) / top, 1), white / top
    knee = 1.5 * ceiling - 0.5
    t = (signal - knee) / (1 - knee)
    rolled = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (3 * t**2 - 2 * t**3) * ceiling
    return np.where(signal < knee, 1, _pq_decode(np.maximum(rolled, 0) * top) / light)


@cache
def dither_thresholds() -> NDArray[np.float32]:
    """A 16x16 Bayer matrix of offsets within half a code, whose mean is zero."""
    order = np.zeros((1, 1))
    for _ in range(4):
        order = np.block([[4 * order, 4 * order + 2], [4 * order + 3, 4 * order + 1]])
    return ((order + 0.5) / 256 - 0.5).astype(np.float32)
