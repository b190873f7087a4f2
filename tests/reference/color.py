"""Colour as the recommendations state it. Colours are arrays whose first axis has three values.

Matrices and ranges: ITU-R BT.601, BT.709, BT.2020 and H.273. Curves: BT.1886, IEC 61966-2-1 and
BT.2100. Tone mapping: the EETF of Report BT.2390. Light is 1 at reference white (BT.2408).
"""

import numpy as np

WHITE_NITS = 203
HDR = ("pq", "hlg")
LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
CHROMATICITIES = {
    "bt709": [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)],
    "bt2020": [(0.708, 0.292), (0.170, 0.797), (0.131, 0.046)],
}
D65 = (0.3127, 0.3290)
M1, M2 = 2610 / 16384, 2523 / 4096 * 128
C1, C2, C3 = 3424 / 4096, 2413 / 4096 * 32, 2392 / 4096 * 32
HLG_A = 0.17883277
HLG_B, HLG_C = 1 - 4 * HLG_A, 0.5 - HLG_A * np.log(4 * HLG_A)


def zero_and_span(component, depth, range):
    """A code is zero + span * signal, for a signal in 0..1 (chroma: -0.5..0.5)."""
    if depth == 32:
        return (16 / 255, 219 / 255) if range == "limited" and component != "A" else (0, 1)
    if range == "full" or component == "A":
        return (2 ** (depth - 1) if component in "UV" else 0), 2**depth - 1
    zero, span = (128, 224) if component in "UV" else (16, 219)
    return zero * 2 ** (depth - 8), span * 2 ** (depth - 8)


def to_yuv(rgb, matrix):
    kr, kb = LUMA_WEIGHTS[matrix]
    r, g, b = rgb
    y = kr * r + (1 - kr - kb) * g + kb * b
    return np.array([y, (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)])


def to_rgb(yuv, matrix):
    kr, kb = LUMA_WEIGHTS[matrix]
    y, u, v = yuv
    r, b = y + (2 - 2 * kr) * v, y + (2 - 2 * kb) * u
    return np.array([r, (y - kr * r - kb * b) / (1 - kr - kb), b])


def pq_to_nits(signal):
    power = np.clip(signal, 0, 1) ** (1 / M2)
    return 10000 * (np.maximum(power - C1, 0) / (C2 - C3 * power)) ** (1 / M1)


def nits_to_pq(nits):
    power = (np.maximum(nits, 0) / 10000) ** M1
    return ((C1 + C2 * power) / (1 + C3 * power)) ** M2


def hlg_to_nits(rgb):
    """On a display of 1,000 nits, whose system gamma is 1.2."""
    rgb = np.clip(rgb, 0, 1)
    scene = np.where(rgb <= 0.5, rgb**2 / 3, (np.exp((rgb - HLG_C) / HLG_A) + HLG_B) / 12)
    return 1000 * to_yuv(scene, "bt2020")[0] ** 0.2 * scene


def to_light(signal, transfer):
    if transfer in HDR:
        return (pq_to_nits if transfer == "pq" else hlg_to_nits)(signal) / WHITE_NITS
    size = np.abs(signal)
    curves = {
        "bt709": size**2.4,
        "srgb": np.where(size <= 0.04045, size / 12.92, ((size + 0.055) / 1.055) ** 2.4),
        "linear": size,
    }
    return np.sign(signal) * curves[transfer]


def to_signal(light, transfer):
    if transfer == "pq":
        return nits_to_pq(light * WHITE_NITS)
    size = np.abs(light)
    curves = {
        "bt709": size ** (1 / 2.4),
        "srgb": np.where(size <= 0.0031308, size * 12.92, 1.055 * size ** (1 / 2.4) - 0.055),
        "linear": size,
    }
    return np.sign(light) * curves[transfer]


def eetf(nits, peak):
    """Rolls 0..peak off to 0..203 nits."""
    if peak <= WHITE_NITS:
        return nits
    nits = np.minimum(nits, peak)
    e1 = nits_to_pq(nits) / nits_to_pq(peak)
    most = nits_to_pq(WHITE_NITS) / nits_to_pq(peak)
    knee = 1.5 * most - 0.5
    t = (e1 - knee) / (1 - knee)
    spline = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (-2 * t**3 + 3 * t**2) * most
    return np.where(e1 < knee, nits, pq_to_nits(spline * nits_to_pq(peak)))


def tone_map(light, peak):
    """One gain for all three channels, so that hue is kept."""
    brightest = np.maximum(light.max(axis=0) * WHITE_NITS, 1e-12)
    return light * eetf(brightest, peak) / brightest


def _rgb_to_xyz(primaries):
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in [*CHROMATICITIES[primaries], D65]]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def convert_primaries(light, source, target):
    return np.tensordot(np.linalg.solve(_rgb_to_xyz(target), _rgb_to_xyz(source)), light, 1)
