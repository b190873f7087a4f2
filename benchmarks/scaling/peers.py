"""What the peers of both processors share: the planes that they resize, and their nearest filter to ours."""

from collections.abc import Iterator
from typing import Any

from benchmarks.scaling.cases import Case
from benchmarks.scaling.workload import samples
from tests.reference import FORMATS

# A peer is given its own filter of the same width.
SAME_WIDTH = {"bilinear": "bilinear", "bicubic": "bicubic", "mitchell": "bicubic"} | dict.fromkeys(
    ["lanczos", "spline36"], "lanczos"
)


def planes_to_resize(case: Case, count: int, device: str) -> Iterator[tuple[Any, tuple[int, int]]]:
    """(N, H, W, C) batches with as many samples as the case has, each with the width and height to give it.

    Array resizers know no YUV, so they get its components as planes. They are not asked for the case's colour
    conversion, bars, rotation or curves, so their time is less than the whole job would take them.
    """
    geometry = case.geometry
    to = [geometry.picture[axis] for axis in geometry.along]
    if case.is_array:
        groups = [(case.channels, 1, (1, 1)) if "layout" in case.extras else (1, case.channels, (1, 1))]
    elif (layout := FORMATS[case.source]).family == "rgb":
        groups = [(len(layout.planes), len(layout.planes[0]), (1, 1))]
    else:
        steps = [layout.steps(name) for name in layout.components]
        groups = [(steps.count(step), 1, step) for step in dict.fromkeys(steps)]
    for planes, channels, (across, down) in groups:
        shape = (count * planes, -(-case.size[1] // down), -(-case.size[0] // across), channels)
        yield samples(shape, case.source, device), (-(-to[0] // across), -(-to[1] // down))
