"""Colour as the recommendations state it. Colours are arrays whose first axis has three values.

Matrices and ranges: ITU-R BT.601, BT.709, BT.2020 and H.273. Curves: BT.1886, IEC 61966-2-1 and
BT.2100. Tone mapping: the EETF of Report BT.2390. Light is 1 at reference white (BT.2408).
"""

import numpy as np

WHITE_NITS = 203
HDR = ("pq", "hlg")
LUMA_WEIGHTS = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "fcc": (0.30, 0.11),
    "smpte240m": (0.212, 0.087),
}
D65, ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
# Red, green, blue and white.
CHROMATICITIES = {
    "bt709": [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06), D65],
    "bt2020": [(0.708, 0.292), (0.170, 0.797), (0.131, 0.046), D65],
    "bt470m": [(0.67, 0.33), (0.21, 0.71), (0.14, 0.08), ILLUMINANT_C],
    "bt470bg": [(0.64, 0.33), (0.29, 0.60), (0.15, 0.06), D65],
    "smpte170m": [(0.63, 0.34), (0.31, 0.595), (0.155, 0.07), D65],
    "smpte240m": [(0.63, 0.34), (0.31, 0.595), (0.155, 0.07), D65],
    "film": [(0.681, 0.319), (0.243, 0.692), (0.145, 0.049), ILLUMINANT_C],
    "smpte428": [(1, 0), (0, 1), (0, 0), (1 / 3, 1 / 3)],
    "smpte431": [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06), (0.314, 0.351)],
    "smpte432": [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06), D65],
    "ebu3213": [(0.63, 0.34), (0.295, 0.605), (0.155, 0.077), D65],
}
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
# Curves on which light is signal ** gamma. Every camera curve of television is shown on a BT.1886 display.
GAMMAS = {"linear": 1, "gamma22": 2.2, "gamma28": 2.8} | dict.fromkeys(
    ["bt709", "smpte170m", "smpte240m", "bt2020-10", "bt2020-12", "iec61966-2-4", "bt1361e"], 2.4
)
LOG_DECADES = {"log100": 2, "log316": 2.5}
M1, M2 = 2610 / 16384, 2523 / 4096 * 128
C1, C2, C3 = 3424 / 4096, 2413 / 4096 * 32, 2392 / 4096 * 32
HLG_A = 0.17883277
HLG_B, HLG_C = 1 - 4 * HLG_A, 0.5 - HLG_A * np.log(4 * HLG_A)


def zero_and_span(component, depth, range, matrix=None):
    """A code is zero + span * signal, for a signal in 0..1 (chroma: -0.5..0.5)."""
    if depth == 32:
        return (16 / 255, 219 / 255) if range == "limited" and component != "A" else (0, 1)
    if range == "full" or component == "A":
        return (2 ** (depth - 1) if component in "UV" else 0), 2**depth - 1
    zero, span = (128, 224) if component in "UV" else (16, 219)
    if matrix == "ycgco":  # H.273 takes its sums and differences of R, G and B codes, which span 219.
        span = 219
    return zero * 2 ** (depth - 8), span * 2 ** (depth - 8)


def to_yuv(rgb, matrix):
    r, g, b = rgb
    if matrix == "ycgco":
        return np.array([g / 2 + (r + b) / 4, g / 2 - (r + b) / 4, (r - b) / 2])
    kr, kb = LUMA_WEIGHTS[matrix]
    y = kr * r + (1 - kr - kb) * g + kb * b
    return np.array([y, (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)])


def to_rgb(yuv, matrix):
    y, u, v = yuv
    if matrix == "ycgco":
        return np.array([y - u + v, y + u, y - u - v])
    kr, kb = LUMA_WEIGHTS[matrix]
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


def nits_to_hlg(nits):
    nits = np.maximum(nits, 1e-12)
    scene = nits / 1000 * (to_yuv(nits, "bt2020")[0] / 1000) ** (-0.2 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), HLG_A * np.log(np.maximum(12 * scene, 1) - HLG_B) + HLG_C)


def to_light(signal, transfer):
    if transfer in HDR:
        return (pq_to_nits if transfer == "pq" else hlg_to_nits)(signal) / WHITE_NITS
    if transfer in LOG_DECADES:
        return 10 ** ((np.maximum(signal, 0) - 1) * LOG_DECADES[transfer])
    size = np.abs(signal)
    if transfer == "srgb":
        light = np.where(size <= 0.04045, size / 12.92, ((size + 0.055) / 1.055) ** 2.4)
    elif transfer == "smpte428":
        light = size**2.6 * 52.37 / 48
    else:
        light = size ** GAMMAS[transfer]
    return np.sign(signal) * light


def to_signal(light, transfer):
    if transfer in HDR:
        return (nits_to_pq if transfer == "pq" else nits_to_hlg)(light * WHITE_NITS)
    if transfer in LOG_DECADES:
        return np.maximum(1 + np.log10(np.maximum(light, 1e-12)) / LOG_DECADES[transfer], 0)
    size = np.abs(light)
    if transfer == "srgb":
        signal = np.where(size <= 0.0031308, size * 12.92, 1.055 * size ** (1 / 2.4) - 0.055)
    elif transfer == "smpte428":
        signal = (size * 48 / 52.37) ** (1 / 2.6)
    else:
        signal = size ** (1 / GAMMAS[transfer])
    return np.sign(light) * signal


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
    *colours, white = (np.array([x, y, 1 - x - y]) for x, y in CHROMATICITIES[primaries])
    xyz = np.array(colours).T
    return xyz * np.linalg.solve(xyz, white / white[1])


def convert_primaries(light, source, target):
    """Through XYZ, where Bradford's transform takes the one white to the other."""
    before, after = _rgb_to_xyz(source), _rgb_to_xyz(target)
    gains = (BRADFORD @ after.sum(axis=1)) / (BRADFORD @ before.sum(axis=1))
    adapt = np.linalg.inv(BRADFORD) @ np.diag(gains) @ BRADFORD
    return np.tensordot(np.linalg.solve(after, adapt @ before), light, 1)
