"""Every entry of the product's own tables against the reference. A new entry fails until the reference defines it."""

from dataclasses import dataclass

import numpy as np
import pytest

import cudascale
from cudascale.core.color import MATRICES, PRIMARIES, SITES, TRANSFERS
from cudascale.core.filters import EDGES, FILTERS, Filter
from cudascale.core.geometry import FITS
from tests import reference
from tests.arrays import (
    THROUGH_CURVE,
    assert_right_array,
    assert_within,
    check_array,
    check_frame,
    flat_picture,
    noise,
    noise_picture,
    put,
    scaled_codes,
)
from tests.reference import color, resampling

SIZE = {"width": 43, "height": 66}


@pytest.mark.parametrize("edge", EDGES)
@pytest.mark.parametrize("filter", FILTERS)
def test_every_filter_and_edge_down_one_axis_and_up_the_other(device, filter, edge):
    assert edge in resampling.EDGES
    for dtype in ("uint8", "float32"):
        check_array(device, noise((47, 101), dtype), filter=filter, edge=edge, **SIZE)


def test_a_filter_of_the_callers_own(device):
    @dataclass(frozen=True)
    class Hann(Filter):
        radius = 1.5

        def curve(self, x):
            return 1 + np.cos(np.pi * x / 1.5)

    image = noise((47, 101), "float32")
    exact = reference.scale_array(image, filter=(1.5, Hann().curve), **SIZE)
    assert_right_array(cudascale.scale(put(image, device), filter=Hann(), **SIZE), exact)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("site", SITES)
def test_every_chroma_site_in_every_fit(site, fit):
    check_frame("cpu", noise_picture("yuv420p", 84, 46, chroma_location=site), fit=fit, **SIZE)


@pytest.mark.parametrize("range", ["limited", "full"])
@pytest.mark.parametrize("matrix", [name for name in MATRICES if name != "rgb"])
def test_every_matrix_to_and_from_rgb(device, matrix, range):
    tags = {"matrix": matrix, "range": range}
    check_frame(device, noise_picture("yuv444p10", 83, 45, **tags), format="gbrp10", **SIZE)
    check_frame(device, noise_picture("gbrp10", 83, 45), format="yuv444p10", **tags, **SIZE)


def converted(device, rgb, tags, **options):
    """Rows of R, G and B values after a conversion in float, where nothing is clipped."""
    codes = scaled_codes(device, flat_picture("gbrpf32", rgb.shape[1], 1, rgb, **tags), **options)
    return np.array([codes[name][0] for name in "RGB"])


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_every_curve_to_and_from_light(device, transfer):
    signal = noise((3, 500), "float64")
    light = color.to_light(signal, transfer)
    assert_within(color.to_signal(light, transfer), signal, 1e-6, "the reference's round trip")
    tags = {"primaries": "bt2020"}
    decoded = converted(device, signal, tags | {"transfer": transfer}, transfer="linear", **tags)
    assert_within(decoded, light, 1e-6 + 1e-3 * light)
    # A logarithmic curve has a corner at black, which a table rounds off.
    bound = THROUGH_CURVE if transfer in color.LOG_DECADES else 2e-4
    assert_within(converted(device, light, tags | {"transfer": "linear"}, transfer=transfer), signal, bound)


@pytest.mark.parametrize("primaries", PRIMARIES)
def test_every_set_of_primaries_to_and_from_bt709(device, primaries):
    light = np.hstack([np.eye(3), np.ones((3, 1)), noise((3, 20), "float64")])
    for source, target in (primaries, "bt709"), ("bt709", primaries):
        result = converted(device, light, {"transfer": "linear", "primaries": source}, primaries=target)
        assert_within(result, color.convert_primaries(light, source, target), 1e-4)
        assert_within(result[:, 3], np.ones(3), 1e-4, "white")
