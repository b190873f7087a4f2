"""Holds a timed result to the float64 reference, in small windows because whole 8K frames would take minutes."""

import math
from typing import Any

import numpy as np

from benchmarks.scaling.cases import NORMALISED, Case
from benchmarks.scaling.workload import planes_of
from tests import reference
from tests.arrays import THROUGH_CURVE, assert_right_codes, assert_within, get
from tests.reference import FORMATS, Picture

WINDOW = 16  # checked pixels a side
# One bound for every float result, wide enough for a float16 tensor once its normalisation is undone.
FLOAT_BOUND = 1.5e-3
BLOCK = 2  # the coarsest subsampling of any case; cuts fall on multiples of it


def is_right(case: Case, source: Any, out: Any) -> bool:
    """Looks at the first corner of the first frame, the centre of the middle one and the last corner of the last."""
    last = len(planes_of(source)[0]) - 1
    return all(_window_is_right(case, source, out, round(last * share), share) for share in (0, 0.5, 1))


def _cut(images: Any, index: int, spans: list[slice], planar: bool) -> Any:
    """A rectangle of one image on the host: an (H, W, C) array, or codes by component."""
    across, down = spans
    if not hasattr(images, "planes"):
        return get(images[index][:, down, across]).transpose(1, 2, 0) if planar else get(images[index][down, across])
    layout, planes = FORMATS[images.format], []
    for plane, names in zip(images.planes, layout.planes, strict=True):
        steps = (1, 1) if layout.pairs_pixels else layout.steps(names[0])
        x, y = (slice(span.start // step, -(-span.stop // step)) for span, step in zip(spans, steps, strict=True))
        planes.append(get(plane[index][y, x]))
    return reference.unpack(planes, layout)


def _window_is_right(case: Case, source: Any, out: Any, index: int, share: float) -> bool:
    """The reference scales a crop that gives the window and a margin, which absorbs the crop's own edges."""
    geometry = case.geometry
    crop, read, written, kept, size = [0] * 4, [slice(0)] * 2, [], [], []
    for out_axis, axis in enumerate(geometry.along):
        length = geometry.picture[out_axis]
        step = geometry.extent[axis] / length
        margin = 5 * BLOCK * math.ceil(max(1, 1 / step))
        first = max(0, int((length - WINDOW - 2 * margin) * share)) // BLOCK * BLOCK
        end = length if share == 1 else min(length, first + WINDOW + 2 * margin)
        low = (length - end if geometry.backwards[out_axis] else first) * step
        high = low + (end - first) * step
        read[axis] = slice(int(low) // BLOCK * BLOCK, min(math.ceil(high / BLOCK) * BLOCK, case.size[axis]))
        crop[axis], crop[axis + 2] = low - read[axis].start, high - low
        written.append(slice(geometry.offset[out_axis] + first, geometry.offset[out_axis] + end))
        kept.append((margin if first else 0, margin if end < length else 0))
        size.append(end - first)

    options = {name: value for name, value in case.options.items() if name not in ("fit", "layout", "dtype")}
    options |= {"width": size[0], "height": size[1], "crop": crop}
    planar = "layout" in case.extras
    given = _cut(source, index, read, planar)
    got = _cut(out, index, written, case.extras.get("order", "chw") == "chw" if case.is_tensor else planar)
    if not case.is_array:
        # The window is too small for the matrix that follows from an untagged frame's size.
        given = Picture(given, case.source, **{"matrix": reference.untagged_matrix(*case.size)} | case.tags)
    if getattr(out, "matrix", "rgb") != "rgb":
        options["matrix"] = out.matrix
    through_curve = "linear" in case.extras or "transfer" in case.tags

    def agree(got: np.ndarray, exact: np.ndarray, top: int, steps: tuple[int, int] = (1, 1)) -> bool:
        inner = tuple(
            slice(before // step, length - after // step)
            for (before, after), step, length in zip(kept[::-1], steps[::-1], got.shape)
        )
        try:
            if top > 1:
                # Giving a tolerance, here of one code, leaves out the test for bias, for which a window is too small.
                assert_right_codes(got[inner], exact[inner], top, tolerance=THROUGH_CURVE if through_curve else 1 / top)
            else:
                assert_within(got[inner], exact[inner], THROUGH_CURVE if through_curve else FLOAT_BOUND)
        except AssertionError:
            return False
        return True

    if case.is_tensor:
        mean, std = (np.array(options.pop(name, unset)) for name, unset in zip(NORMALISED, (0, 1), strict=True))
        exact = reference.to_tensor(given, **options | {"order": "hwc"})
        return agree(got, exact * 255, 255) if got.dtype == np.uint8 else agree(got * std + mean, exact, 1)
    if case.is_array:
        return agree(got, reference.scale_array(given, **options), reference.FULL_SCALE[case.source])
    exact = reference.scale_picture(given, **options)
    return all(agree(got[name], exact.codes[name], exact.layout.top, exact.layout.steps(name)) for name in got)
