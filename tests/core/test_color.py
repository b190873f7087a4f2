"""Matrices, ranges, chroma sites, linear light and tone mapping."""

import itertools

import numpy as np
import pytest

import cudascale
from tests.arrays import (
    DTYPES,
    THROUGH_CURVE,
    assert_within,
    check_array,
    check_frame,
    codes_of,
    flat_picture,
    frame_of,
    noise,
    noise_picture,
    on_both,
    scaled_codes,
)
from tests.reference import color
from tests.reference.geometry import SITES

SIZE = {"width": 59, "height": 53}
ENCODINGS = list(itertools.product(["bt601", "bt709", "bt2020"], ["limited", "full"]))
HDR10 = {"matrix": "bt2020", "primaries": "bt2020", "transfer": "pq"}


@pytest.mark.parametrize(("matrix", "range"), ENCODINGS)
def test_yuv_to_and_from_rgb_and_between_encodings(device, matrix, range):
    picture = noise_picture("nv12", 83, 45, matrix=matrix, range=range)
    check_frame(device, picture, format="rgb24", **SIZE)
    check_frame(device, noise_picture("rgb24", 83, 45), format="nv12", matrix=matrix, range=range, **SIZE)
    for other_matrix, other_range in ENCODINGS:
        result = check_frame(device, picture, matrix=other_matrix, range=other_range, **SIZE)
        assert (result.matrix, result.range) == (other_matrix, other_range)


@pytest.mark.parametrize(
    ("matrix", "red", "green", "blue"),
    [
        ("bt601", (81, 90, 240), (145, 54, 34), (41, 240, 110)),
        ("bt709", (63, 102, 240), (173, 42, 26), (32, 240, 118)),
        ("bt2020", (74, 97, 240), (164, 47, 25), (29, 240, 119)),
    ],
)
def test_the_codes_of_colour_bars(device, matrix, red, green, blue):
    codes = scaled_codes(device, flat_picture("rgb24", 3, 1, 255 * np.eye(3)), format="yuv444p", matrix=matrix)
    assert list(zip(*(plane[0] for plane in codes.values()))) == [red, green, blue]


@pytest.mark.parametrize(("range", "red"), [("limited", [283, 293, 950]), ("full", [256, 256, 1023])])
def test_ycgco_has_the_codes_that_zimg_gives(device, range, red):
    picture = flat_picture("rgb24", 2, 2, (255, 0, 0))
    codes = scaled_codes(device, picture, format="yuv444p10", matrix="ycgco", range=range)
    assert [plane[0, 0] for plane in codes.values()] == red


@pytest.mark.parametrize(
    ("width", "height", "matrix"), [(1279, 576, "bt601"), (1280, 2, "bt709"), (2, 577, "bt709"), (2, 2, "bt601")]
)
def test_an_untagged_frame_gets_its_matrix_from_its_size(width, height, matrix):
    untagged = frame_of(flat_picture("nv12", width, height, (100, 90, 200)))
    assert (untagged.matrix, untagged.range) == (None, None)
    shrunk = cudascale.scale(untagged, width=4, height=4)
    assert (shrunk.matrix, shrunk.range) == (matrix, "limited")
    encoded = cudascale.scale(frame_of(noise_picture("rgb24", 4, 4)), width=width, height=height, format="nv12")
    assert (encoded.matrix, encoded.range) == (matrix, "limited")


@pytest.mark.parametrize(
    ("source", "target", "range"), [("nv12", "rgb24", "full"), ("nv12", "gray", "limited"), ("rgb24", "gray", "full")]
)
def test_default_ranges(source, target, range):
    result = check_frame("cpu", noise_picture(source, 20, 20), format=target)
    assert result.range == range
    assert (result.matrix == "rgb") == (target == "rgb24")


def test_tags_are_kept_and_out_receives_them(device):
    tags = HDR10 | {"range": "full", "chroma_location": "topleft", "peak": 4000}
    out = cudascale.Frame.empty("p010", 59, 53, device=device)
    cudascale.scale(frame_of(noise_picture("p010", 83, 45, **tags), device), out=out, **SIZE)
    assert {name: getattr(out, name) for name in tags} == tags


def test_one_scaler_follows_each_frames_tags(device):
    scaler = cudascale.Scaler(format="rgb24")
    for matrix, red in [("bt601", (81, 90, 240)), ("bt709", (63, 102, 240))]:
        codes = codes_of(scaler(frame_of(flat_picture("nv12", 16, 16, red, matrix=matrix), device)))
        assert_within(np.array([plane[8, 8] for plane in codes.values()]), np.array([255, 0, 0]), 1)


@pytest.mark.parametrize("source", SITES)
def test_chroma_moves_between_every_pair_of_sites(device, source):
    picture = noise_picture("yuv420p", 83, 45, chroma_location=source)
    for target in SITES:
        assert check_frame(device, picture, chroma_location=target, **SIZE).chroma_location == target


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("device", "channels"), on_both([4, 1, 2, 3], gpu_every=4))
def test_arrays_in_linear_light(device, dtype, channels):
    check_array(device, noise((45, 83, channels), dtype), THROUGH_CURVE, linear=True, **SIZE)


def test_black_and_white_average_to_half_the_light(device):
    stripes = np.tile(np.array([0, 255], np.uint8), (8, 16))
    assert (check_array(device, stripes, width=16, filter="area", linear=True) == 188).all()


def test_every_code_survives_a_trip_through_light(device):
    levels = np.arange(256, dtype=np.uint8).repeat(2)[None].repeat(2, axis=0)
    assert np.array_equal(check_array(device, levels, width=256, filter="area", linear=True)[0], np.arange(256))


@pytest.mark.parametrize(
    ("source", "tags", "options"),
    [
        ("rgb24", {}, {}),
        ("rgba", {}, {}),
        ("rgba", {}, {"format": "rgb24", "background": (255, 128, 0)}),
        ("gray", {}, {}),
        ("nv12", {}, {"fit": "pad"}),
        ("yuv422p10", {"chroma_location": "center"}, {"format": "rgb24", "rotate": 90}),
        ("yuv420p", {}, {"crop": (10.5, 7, 50, 30.25)}),
        ("p010", HDR10, {"filter": "bilinear"}),
        ("p010", HDR10, {"filter": "bilinear", "format": "rgb24"}),
    ],
)
def test_frames_in_linear_light(device, source, tags, options):
    check_frame(device, noise_picture(source, 83, 45, **tags), THROUGH_CURVE, linear=True, **SIZE, **options)


@pytest.mark.parametrize(
    ("tags", "options"),
    [
        ({"transfer": "bt709"}, {"transfer": "srgb"}),
        ({"transfer": "srgb"}, {"transfer": "linear", "format": "gbrpf32"}),
        ({"transfer": "bt709", "primaries": "bt2020"}, {"primaries": "bt709"}),
        ({"transfer": "bt709", "primaries": "bt709"}, {"primaries": "bt2020", "transfer": "pq", "format": "rgb48"}),
    ],
)
def test_transfers_and_primaries(device, tags, options):
    result = check_frame(device, noise_picture("rgb24", 83, 45, **tags), THROUGH_CURVE, **SIZE, **options)
    assert {name: getattr(result, name) for name in options} == options


@pytest.mark.parametrize(("transfer", "peak"), [("pq", None), ("pq", 4000), ("pq", 400), ("pq", 150), ("hlg", None)])
@pytest.mark.parametrize("options", [{"format": "rgb24"}, {"format": "nv12", "transfer": "bt709"}], ids=["rgb", "yuv"])
def test_tone_mapping(device, transfer, peak, options):
    picture = noise_picture("p010", 83, 45, **HDR10 | {"transfer": transfer, "peak": peak})
    result = check_frame(device, picture, THROUGH_CURVE, **SIZE, **options)
    assert (result.transfer, result.primaries, result.peak) == ("bt709", "bt709", None)
    assert result.matrix == ("rgb" if options["format"] == "rgb24" else "bt709")


@pytest.mark.parametrize("format", ["p010", "nv12", "rgb48"])
def test_hdr_stays_hdr_unless_the_result_is_sdr(device, format):
    result = check_frame(device, noise_picture("p010", 83, 45, **HDR10), format=format, **SIZE)
    assert (result.transfer, result.primaries) == ("pq", "bt2020")


def shown_nits(device, transfer, signals, peak=None):
    """The light of tone-mapped greys on a BT.1886 display whose white is 203 nits."""
    picture = flat_picture("gbrpf32", len(signals), 1, [signals] * 3, transfer=transfer, primaries="bt2020", peak=peak)
    return 203 * scaled_codes(device, picture, transfer="bt709")["G"][0] ** 2.4


def test_the_references_curves_give_the_recommendations_numbers():
    """BT.2408's table of nominal levels, BT.2100's end points, and BT.2087's matrix."""
    assert_within(color.nits_to_pq(np.array([26, 162, 179, 203, 10000])), np.array([0.38, 0.56, 0.57, 0.58, 1]), 0.005)
    greys = np.array([[0.38, 0.75, 1]] * 3)
    assert_within(color.hlg_to_nits(greys)[0], np.array([26, 203, 1000]), 0.5)
    bt2087 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    assert_within(color.convert_primaries(np.eye(3), "bt709", "bt2020"), bt2087, 5e-5)


def test_the_roll_off_is_bt2390s(device):
    # For 1,000 to 203 nits: PQ 0.7518 and 0.5807, so maxLum = 0.7724 and the knee KS = 0.6586, at 88 nits.
    # Half way along the spline, E1 = 0.8293 and E2 = KS / 2 + (1 - KS) / 8 + maxLum / 2 = 0.7582.
    signals = np.array([0, 0.3, 0.6586 * 0.7518, 0.8293 * 0.7518, 0.7518, 1])
    wanted = np.array([0, 0.3, 0.6586 * 0.7518, 0.7582 * 0.7518, 0.5807, 0.5807])
    assert_within(color.nits_to_pq(shown_nits(device, "pq", signals)), wanted, 5e-4)


@pytest.mark.parametrize("transfer", color.HDR)
def test_mid_grey_is_untouched_and_brighter_never_gets_darker(device, transfer):
    nits = shown_nits(device, transfer, np.linspace(0, 1, 101))
    assert nits[38] == pytest.approx(26, abs=0.5)
    assert nits[100] == pytest.approx(203, abs=0.1)
    assert np.diff(nits).min() > -0.02
