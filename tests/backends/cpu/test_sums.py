"""What this executor promises beyond the bounds that both are held to."""

import numpy as np
import pytest

import cudascale
from tests.arrays import noise


@pytest.mark.parametrize("shape", [(32767, 16), (3, 32767)])
@pytest.mark.parametrize("filter", ["area", "lanczos"])
def test_the_longest_sums_do_not_drift(shape, filter):
    result = cudascale.scale(np.full(shape, 0.7, np.float32), width=1, height=1, filter=filter)
    assert abs(result.item() - 0.7) < 1e-6


@pytest.mark.parametrize(("filter", "size"), [("nearest", 40), ("nearest", 160), ("area", 40), ("area", 160)])
def test_a_nan_reaches_only_the_outputs_that_cover_it(filter, size):
    image = noise((80, 80), "float32")
    image[33, 45] = np.nan
    covered = cudascale.scale(np.isnan(image).astype(np.float32), width=size, filter=filter) > 0
    assert covered.any()
    assert np.array_equal(np.isnan(cudascale.scale(image, width=size, filter=filter)), covered)


@pytest.mark.parametrize("rotate", [0, 90])
def test_ties_round_to_even(rotate):
    pairs = np.add.outer(np.arange(100), [0, 1]).astype(np.uint8).reshape(1, 200)
    size = {"width": 100} if rotate == 0 else {"height": 100}
    result = cudascale.scale(np.tile(pairs, (2, 1)), filter="area", rotate=rotate, **size)
    assert np.array_equal(result.ravel(), np.round(np.arange(100) + 0.5))


@pytest.mark.parametrize(
    "options", [{}, {"rotate": 90}, {"flip": "horizontal"}, {"width": 100, "height": 83, "fit": "pad"}]
)
@pytest.mark.parametrize("format", ["gray", "rgb24"])
def test_dither_follows_the_stored_position_whichever_kernels_run(options, format):
    def dithered(width, height, /, **options):
        frame = cudascale.Frame([np.full((height, width), 30100, np.uint16)], "gray16", range="full")
        return cudascale.scale(frame, format=format, **options).planes[0]

    result = dithered(100, 70, **options)
    pattern = dithered(20, 20, width=result.shape[1], height=result.shape[0])
    assert len(np.unique(pattern)) == 2
    assert np.array_equal(result[result > 0], pattern[result > 0])
