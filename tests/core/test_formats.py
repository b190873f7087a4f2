"""Every format as source and as destination; depth, dither and alpha."""

import av
import numpy as np
import pytest

import cudascale
from cudascale.core import formats
from tests import reference
from tests.arrays import (
    Guarded,
    assert_right_frame,
    assert_within,
    check_frame,
    codes_of,
    flat_picture,
    frame_of,
    get,
    noise_picture,
    on_both,
    pick,
    put,
    scaled_codes,
    with_codes,
)
from tests.reference import FORMATS
from tests.reference.resampling import FILTERS


def pairings(seed):
    """Each format once as a source and once as a destination."""
    return [f"{a}>{b}" for a, b in zip(FORMATS, np.random.default_rng(seed).permutation(list(FORMATS)))]


def guarded_frame(picture, device, rng):
    planes = [Guarded(plane, device, rng) for plane in reference.pack(picture.codes, picture.layout)]
    return cudascale.Frame([plane.view for plane in planes], picture.format, **picture.tags), planes


@pytest.mark.parametrize(
    ("device", "pair"),
    on_both(pairings(0) + [f"{name}>{name}" for name in ("nv12", "p010", "yuv420p", "yuv420p10", "rgb0", "yuyv422")])
    + [("cpu", pair) for pair in pairings(1) + pairings(2) + [f"{name}>{name}" for name in FORMATS]],
)
def test_any_format_to_any_between_guard_bytes(device, pair):
    source, target = pair.split(">")
    rng = np.random.default_rng(list(pair.encode()))
    columns, width = (n - FORMATS[name].pairs_pixels for n, name in [(83, source), (59, target)])
    picture = noise_picture(source, columns, 45, range=pick(rng, [None, "full"]))
    options = {"format": target, "width": width, "height": 53, "filter": pick(rng, FILTERS)}
    frame, _ = guarded_frame(picture, device, rng)
    out, guards = guarded_frame(noise_picture(target, width, 53), device, rng)

    assert cudascale.scale(frame, out=out, **options) is out

    assert_right_frame(out, reference.scale_picture(picture, **options))
    for plane in guards:
        plane.assert_intact()


@pytest.mark.parametrize("name", FORMATS)
def test_planes_are_laid_out_as_ffmpeg_lays_them_out(name):
    """swscale reads our planes, so both our table and the reference's are checked against a third."""
    if name == "yuva420p12":
        pytest.skip("FFmpeg has no such format")
    source = flat_picture("rgba", 16, 16, (200, 120, 40, 255))
    frame = cudascale.scale(frame_of(source), format=name, dither=False)
    exact = reference.scale_picture(source, format=name)
    assert_right_frame(frame, exact)
    seen = frame.to_av().reformat(format="rgb24").to_ndarray()[8, 8]
    assert_within(seen, np.array([135] * 3 if "gray" in name else [200, 120, 40]), 3)


def test_the_reference_knows_every_format():
    assert set(formats.FORMATS) == set(FORMATS)


def test_a_batch_of_frames(device):
    pictures = [noise_picture("nv12", 50, 38, seed) for seed in range(3)]
    planes = zip(*(reference.pack(picture.codes, picture.layout) for picture in pictures))
    batch = cudascale.Frame([put(np.stack(plane), device) for plane in planes], "nv12")
    for format in ("nv12", "rgb24"):
        result = cudascale.scale(batch, width=33, height=21, format=format)
        for index, picture in enumerate(pictures):
            assert_right_frame(result[index], reference.scale_picture(picture, width=33, height=21, format=format))


def test_a_copy_keeps_every_bit(device):
    planes = [np.random.default_rng(0).integers(0, 256, (9, 14, 4), np.uint8)]
    for format in ("rgb0", "rgba"):
        planes[0][::2, :, 3] = 0
        result = cudascale.scale(cudascale.Frame([put(planes[0], device)], format), width=14, filter="mitchell")
        assert np.array_equal(get(result.planes[0]), planes[0])


def test_repacking_changes_no_code(device):
    picture = noise_picture("nv12", 33, 21)
    for name, codes in scaled_codes(device, picture, format="yuv420p").items():
        assert np.array_equal(codes, picture.codes[name])


@pytest.mark.parametrize(("format", "unused"), [("p010", 0x003F), ("yuv420p10", 0xFC00)])
def test_bits_outside_the_depth_are_ignored(device, format, unused):
    picture = noise_picture(format, 83, 45)
    dirty = [put(plane | np.uint16(unused), device) for plane in reference.pack(picture.codes, picture.layout)]
    result = cudascale.scale(cudascale.Frame(dirty, format), width=59, height=53)
    assert_right_frame(result, reference.scale_picture(picture, width=59, height=53))


@pytest.mark.parametrize(
    ("range", "before", "after"),
    [
        ("limited", (16, 128, 240), (64, 512, 960)),
        ("limited", (235, 16, 128), (940, 64, 512)),
        ("full", (255, 128, 128), (1023, 512, 512)),
        ("full", (0, 128, 128), (0, 512, 512)),
    ],
)
def test_depth_keeps_black_white_and_neutral_chroma(device, range, before, after):
    steps = [("yuv420p", before), ("yuv420p10", after)]
    for (source, values), (target, wanted) in (steps, steps[::-1]):
        codes = scaled_codes(device, flat_picture(source, 32, 32, values, range=range), format=target)
        assert [np.unique(plane).tolist() for plane in codes.values()] == [[code] for code in wanted]


def test_going_up_in_depth_rounds_once(device):
    picture = flat_picture("gray", 64, 8, [np.tile([100, 101], 32)], range="limited")
    assert (scaled_codes(device, picture, width=32, height=8, filter="area", format="gray10")["Y"] == 402).all()


def test_a_shallow_ramp_keeps_its_local_means_at_8_bits(device):
    levels = np.arange(400, 412)
    picture = flat_picture("yuv420p10", 16 * len(levels), 16, (levels.repeat(16), 513, 514))
    dithered = scaled_codes(device, picture, format="yuv420p")
    assert_within(dithered["Y"].reshape(16, -1, 16).mean(axis=(0, 2)), levels / 4, 0.02)
    assert_within(np.array([dithered["U"].mean(), dithered["V"].mean()]), np.array([128.25, 128.5]), 0.02)
    plain = scaled_codes(device, picture, format="yuv420p", dither=False)
    assert (plain["Y"] == plain["Y"][0, ::16].repeat(16)).all()


@pytest.mark.parametrize(("source", "target"), [("p010", "nv12"), ("yuva420p10", "yuva420p")])
def test_undithered_a_flat_picture_half_way_between_two_codes_stays_flat(device, source, target):
    picture = flat_picture(source, 83, 45, (402, 510, 514, 1023)[: len(FORMATS[source].components)])
    for plane in scaled_codes(device, picture, width=59, height=53, format=target, dither=False).values():
        assert np.ptp(plane) == 0


def test_there_is_no_dither_unless_depth_drops_and_never_in_alpha(device):
    same_depth = scaled_codes(device, flat_picture("yuv420p", 32, 32, (100, 110, 150)), format="rgb24")
    assert all(np.ptp(plane) == 0 for plane in same_depth.values())
    shallower = scaled_codes(device, flat_picture("rgba64", 32, 32, [30_000] * 4), format="rgba")
    assert np.ptp(shallower["R"]) == 1
    assert np.ptp(shallower["A"]) == 0


@pytest.mark.parametrize("target", ["rgba", "rgb24"])
def test_green_hidden_under_zero_alpha_never_shows(device, target):
    shown = np.arange(48) < 23
    picture = flat_picture("rgba", 48, 16, (255 * shown, 255 * ~shown, 0, 255 * shown))
    for width in (17, 100):
        codes = scaled_codes(device, picture, width=width, filter="lanczos", format=target)
        assert codes["G"].max() == 0
        if target == "rgba":
            assert np.array_equal(codes["R"], 255 * (codes["A"] > 0))


def test_hidden_chroma_never_shows(device):
    shown = np.arange(48) < 24
    u, v = np.where(shown[::2], 90, 54), np.where(shown[::2], 240, 34)
    picture = flat_picture("yuva420p", 48, 16, (np.where(shown, 81, 145), u, v, 255 * shown))
    codes = scaled_codes(device, picture, width=100, height=16)
    assert set(np.unique(codes["V"])) == {240, 128}
    assert np.array_equal(codes["Y"], np.where(codes["A"] > 0, 81, 16))


@pytest.mark.parametrize("format", ["rgba", "rgba64"])
def test_colour_under_a_small_alpha(device, format):
    """Alpha of a few codes, exact enough that a filter without negative lobes meets the usual bound."""
    picture = with_codes(noise_picture(format, 83, 45), A=np.random.default_rng(1).integers(1, 4, (45, 83)) * 1.0)
    check_frame(device, picture, width=59, height=53, filter="bilinear")


@pytest.mark.parametrize("format", ["rgba", "rgba64"])
def test_colour_where_alpha_nearly_cancels(device, format):
    """Negative lobes leave a small difference of large terms, so the bound is one code of 8 bits."""
    top = FORMATS[format].top
    picture = with_codes(noise_picture(format, 83, 45), A=np.random.default_rng(1).integers(0, 2, (45, 83)) * top)
    options = {"width": 120, "height": 53, "filter": "lanczos"}
    codes, exact = scaled_codes(device, picture, **options), reference.scale_picture(picture, **options).codes
    visible = exact["A"] > 0.51 * top / 255
    for name in "RGB":
        assert_within(codes[name][visible], exact[name][visible].clip(0, top).round(), top / 255, name)
        assert (codes[name][codes["A"] == 0] == 0).all()


def test_transparency_is_flattened_onto_the_background(device):
    picture = flat_picture("rgba", 16, 16, (200, 100, 0, 51))
    codes = codes_of(check_frame(device, picture, width=8, format="rgb24", background=(0, 50, 255)))
    assert [plane[4, 4] for plane in codes.values()] == [40, 60, 204]


def test_ffmpegs_spellings():
    planes = reference.pack(flat_picture("yuv420p", 8, 8, (255, 128, 128)).codes, FORMATS["yuv420p"])
    jpeg = cudascale.Frame(planes, "yuvj420p")
    assert (jpeg.format, jpeg.range) == ("yuv420p", "full")
    assert (codes_of(cudascale.scale(jpeg, format="p010le", range="tv"))["Y"] == 940).all()
    limited = frame_of(flat_picture("yuv420p", 8, 8, (235, 128, 128)))
    assert (codes_of(cudascale.scale(limited, format="yuvj420p"))["Y"] == 255).all()


def test_a_jpeg_has_centred_chroma():
    picture = noise_picture("yuv420p", 32, 20, range="full", chroma_location="center")
    jpeg = cudascale.Frame(reference.pack(picture.codes, picture.layout), "yuvj420p")
    assert_right_frame(cudascale.scale(jpeg, width=50), reference.scale_picture(picture, width=50))


def test_a_rarer_format_is_converted_through_pyav():
    rare = av.VideoFrame.from_ndarray(np.full((16, 16, 3), (255, 0, 255), np.uint8), "rgb24").reformat(
        format="rgb565le"
    )
    codes = codes_of(cudascale.scale(cudascale.Frame.from_av(rare), width=8, format="rgb24"))
    assert_within(np.array([plane[4, 4] for plane in codes.values()]), np.array([255, 0, 255]), 1)
