"""Filters, and resampling of one axis as a dense matrix.

A position is a distance from the picture's edge, so sample k covers [k, k + 1).
"""

import math
from fractions import Fraction

import numpy as np

HALF = Fraction(1, 2)


def cubic(b, c):
    """Mitchell and Netravali's family."""

    def curve(x):
        near = (12 - 9 * b - 6 * c) * x**3 + (-18 + 12 * b + 6 * c) * x**2 + 6 - 2 * b
        far = (-b - 6 * c) * x**3 + (6 * b + 30 * c) * x**2 - (12 * b + 48 * c) * x + 8 * b + 24 * c
        return np.where(x < 1, near, far) / 6

    return 2, curve


def lanczos(radius):
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius)


def spline36(x):
    """The middle span of the natural cubic spline through six samples."""
    t = x % 1
    pieces = [
        ((13 / 11 * t - 453 / 209) * t - 3 / 209) * t + 1,
        ((-6 / 11 * t + 270 / 209) * t - 156 / 209) * t,
        ((1 / 11 * t - 45 / 209) * t + 26 / 209) * t,
    ]
    return np.select([x < 1, x < 2, x < 3], pieces)


# name: (radius, weight at a distance below that radius)
CURVES = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": cubic(0, 1 / 2),
    "mitchell": cubic(1 / 3, 1 / 3),
    "lanczos": lanczos(3),
    "spline36": (3, spline36),
}
FILTERS = ["nearest", "area", *CURVES]
EDGES = ["replicate", "mirror", "renormalize"]


def _taps(filter, position, step):
    """The samples that one output reads, outside the picture too, and their raw weights."""
    if filter == "nearest":
        return np.array([math.floor(position)]), np.ones(1)
    if filter == "area":
        low, high = position - step / 2, position + step / 2
        taps = np.arange(math.floor(low), math.ceil(high))
        return taps, np.minimum(taps + 1, float(high)) - np.maximum(taps, float(low))
    radius, curve = CURVES.get(filter, filter)
    centre, stretch = float(position), float(max(step, 1))
    taps = np.arange(math.floor(centre - radius * stretch), math.ceil(centre + radius * stretch))
    distance = np.abs(taps + 0.5 - centre) / stretch
    return taps, np.where(distance < radius, curve(distance), 0)


def axis_matrix(positions, step, size, first, end, filter, edge):
    """Weights (outputs x `size`) for outputs `step` apart that may read samples first..end-1."""
    matrix = np.zeros((len(positions), size))
    count = end - first
    for row, position in zip(matrix, positions, strict=True):
        taps, weights = _taps(filter, position, step)
        taps = taps - first
        if edge == "mirror":
            taps %= 2 * count
            taps = np.minimum(taps, 2 * count - 1 - taps)
        elif edge == "renormalize":
            weights = np.where((taps >= 0) & (taps < count), weights, 0)
            if abs(weights.sum()) < 1e-12:
                taps, weights = np.array([math.floor(position) - first]), np.ones(1)
        np.add.at(row, first + taps.clip(0, count - 1), weights / weights.sum())
    return matrix
