"""Crops, fits, bars, orientations and borders."""

import numpy as np
import pytest

import cudascale
from tests import reference
from tests.arrays import (
    DTYPES,
    Guarded,
    assert_within,
    check_array,
    check_frame,
    codes_of,
    flat_picture,
    frame_of,
    get,
    noise,
    noise_picture,
    on_both,
    pick,
    put,
)
from tests.reference.geometry import SITES
from tests.reference.resampling import EDGES, FILTERS

FITS = ["stretch", "inside", "pad", "crop"]
ORIENTATIONS = [(rotate, flip) for rotate in (0, 90, 180, 270) for flip in (None, "horizontal", "vertical")]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"width": 96}, (96, 54)),
        ({"height": 48}, (85, 48)),
        ({"width": 8}, (8, 5)),  # 4.5 rounds up
        ({"width": 1, "crop": (0, 0, 192, 2)}, (1, 1)),
        ({"width": 54, "rotate": 90}, (54, 96)),
        ({"rotate": 270}, (108, 192)),
        ({"crop": (10, 20, 50, 30)}, (50, 30)),
        ({"width": 50, "height": 50, "fit": "inside"}, (50, 28)),
        ({"width": 500, "height": 216, "fit": "inside"}, (384, 216)),
        ({"width": 50, "height": 50, "fit": "pad"}, (50, 50)),
        ({"width": 50, "height": 50, "fit": "crop"}, (50, 50)),
        ({"height": 54, "sample_aspect": 1.5}, (144, 54)),
    ],
)
def test_sizes(options, size):
    assert check_array("cpu", noise((108, 192)), **options).shape[::-1] == size


@pytest.mark.parametrize(("rotate", "flip"), ORIENTATIONS)
def test_orientations_move_pixels_as_numpy_does(device, rotate, flip):
    image = noise((37, 70, 3))
    wanted = np.rot90(image, -rotate // 90)
    wanted = {None: wanted, "horizontal": wanted[:, ::-1], "vertical": wanted[::-1]}[flip]
    assert np.array_equal(check_array(device, image, rotate=rotate, flip=flip), wanted)


@pytest.mark.parametrize(("rotate", "flip"), ORIENTATIONS)
def test_chroma_keeps_its_site_through_every_orientation(device, rotate, flip):
    check_frame(device, noise_picture("nv12", 61, 58), width=41, height=39, rotate=rotate, flip=flip)


def test_a_whole_pixel_crop_never_reads_beyond_itself(device):
    image = noise((60, 80))
    for edge in EDGES:
        cropped = check_array(device, image, crop=(11, 7, 50, 40), width=33, edge=edge)
        alone = cudascale.scale(put(image[7:47, 11:61], device), width=33, edge=edge)
        assert np.abs(cropped.astype(int) - get(alone)).max() <= 1


def test_a_fractional_crop_shifts_by_a_fraction(device):
    ramp = np.tile(np.arange(40, dtype=np.float32) / 40, (8, 1))
    shifted = check_array(device, ramp, crop=(10.25, 0, 20, 8), width=20, height=8, filter="bilinear")
    assert np.allclose(shifted, ramp[:, 10:30] + 0.25 / 40, atol=1e-6)


def draw_geometry(rng, columns, rows):
    """Crops are in eighths of a pixel, so that no tie depends on how a float was rounded."""
    options = {"fit": pick(rng, FITS), "filter": pick(rng, FILTERS), "edge": pick(rng, EDGES)}
    options |= {"width": int(rng.integers(1, 70)), "height": int(rng.integers(1, 70))}
    options["rotate"], options["flip"] = pick(rng, ORIENTATIONS)
    if rng.random() < 0.5:
        (left, right), (top, bottom) = (sorted(rng.choice(8 * n + 1, 2, replace=False) / 8) for n in (columns, rows))
        options["crop"] = (left, top, right - left, bottom - top)
    return options


@pytest.mark.parametrize(("device", "seed"), on_both(range(150), gpu_every=15))
def test_any_geometry_of_an_array(device, seed):
    rng = np.random.default_rng(seed)
    columns, rows = rng.integers(1, 70, 2).tolist()
    image = noise((rows, columns, 3), pick(rng, ["uint8", "float32"]), seed)
    background = pick(rng, [0, 1, (1, 0, 1), "replicate"])
    check_array(device, image, background=background, **draw_geometry(rng, columns, rows))


@pytest.mark.parametrize(("device", "seed"), on_both(range(200), gpu_every=14))
def test_any_geometry_of_a_frame(device, seed):
    rng = np.random.default_rng(seed)
    columns, rows = rng.integers(1, 70, 2).tolist()
    formats = ["nv12", "yuv420p", "yuv422p10", "yuv410p", "yuv440p", "rgb24", "yuva420p"]
    picture = noise_picture(pick(rng, formats), columns, rows, seed, chroma_location=pick(rng, SITES))
    options = {"format": pick(rng, [picture.format, *formats]), "chroma_location": pick(rng, SITES)}
    options["background"] = pick(rng, [0, 200, (255, 128, 0), "replicate"])
    check_frame(device, picture, **options, **draw_geometry(rng, columns, rows))


@pytest.mark.parametrize("dtype", DTYPES)
def test_bars_are_in_an_arrays_own_units(device, dtype):
    result = check_array(device, noise((20, 40, 3), dtype), width=30, height=30, fit="pad", background=(1, 20, 114))
    assert (result[:7] == (1, 20, 114)).all()
    assert (result[22:] == (1, 20, 114)).all()


@pytest.mark.parametrize(
    ("format", "background", "bar"),
    [
        ("nv12", 0, (16, 128, 128)),
        ("p010", 255, (940, 512, 512)),
        ("yuv420p", (255, 0, 0), (63, 102, 240)),
        ("bgra", (1, 2, 3), (1, 2, 3, 255)),
        ("bgra", (0, 0, 0, 0), (0, 0, 0, 0)),
    ],
)
def test_bars_of_a_frame_are_given_as_rgb_and_never_dithered(device, format, background, bar):
    source = flat_picture("yuv420p10", 64, 32, (500, 400, 600), matrix="bt709")
    result = check_frame(device, source, width=32, height=32, fit="pad", background=background, format=format)
    for plane, code in zip(codes_of(result).values(), bar, strict=True):
        quarter = len(plane) // 4
        assert (plane[:quarter] == code).all()
        assert (plane[-quarter:] == code).all()


def test_bars_fall_on_whole_chroma_samples(device):
    result = check_frame(device, flat_picture("nv12", 64, 30, (200, 60, 60)), width=32, height=30, fit="pad")
    codes = codes_of(result)
    assert np.array_equal(codes["Y"] == 200, (codes["U"] == 60).repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("border", [0, 3, (1, 2, 3, 4), (0, 5, 0, 0)])
@pytest.mark.parametrize("value", [0, 77, (1, 2, 3), "replicate"])
def test_fill_border(device, border, value):
    image = noise((17, 23, 3))
    top, right, bottom, left = np.broadcast_to(border, 4)
    inner = np.s_[top : 17 - bottom, left : 23 - right]
    wanted = np.pad(image[inner], [(top, bottom), (left, right), (0, 0)], mode="edge")
    if value != "replicate":
        wanted[...] = value
        wanted[inner] = image[inner]
    array = Guarded(image, device, np.random.default_rng(0))
    cudascale.fill_border(array.view, border, value)
    assert np.array_equal(get(array.view), wanted)
    array.assert_intact()


@pytest.mark.parametrize(("shape", "dtype"), [((9, 11), "float16"), ((2, 9, 11, 1), "uint16")])
def test_fill_border_of_a_plane_and_of_a_batch(device, shape, dtype):
    array = put(np.ones(shape, dtype), device)
    cudascale.fill_border(array, 2)
    assert (get(array).reshape(-1, 9, 11) == np.pad(np.ones((5, 7)), 2)).all()


@pytest.mark.parametrize("text", ["#3060c0", "#3060C0", "0x3060c0", "3060c0", "48,96,192", " 48, 96 ,192 "])
def test_a_colour_may_be_written_as_on_the_command_line(text):
    frame, options = frame_of(noise_picture("p010", 32, 16)), {"width": 32, "height": 32, "fit": "pad"}
    wanted = cudascale.scale(frame, background=(48, 96, 192), **options)
    assert all(map(np.array_equal, cudascale.scale(frame, background=text, **options).planes, wanted.planes))


@pytest.mark.parametrize(("dtype", "peak"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
@pytest.mark.parametrize(
    ("text", "codes"),
    [("#3060c0", [48, 96, 192]), ("48,96,192", [48, 96, 192, 255]), ("white", [255]), ("Grey", [128] * 5)],
)
def test_a_written_colour_is_the_same_colour_at_every_depth(device, dtype, peak, text, codes):
    image = put(noise((8, 16, len(codes)), dtype), device)
    options = {"width": 16, "height": 16, "fit": "pad", "background": text, "layout": "hwc"}
    wanted = pytest.approx(np.array(codes) * peak / 255, rel=1e-6)
    assert get(cudascale.scale(image, **options))[0, 0] == wanted
    if len(codes) in (3, 4):
        assert get(cudascale.to_tensor(image, **options))[:, 0, 0] == pytest.approx(np.array(codes[:3]) / 255)
    assert get(cudascale.fill_border(image, 1, text, layout="hwc"))[0, 0] == wanted


def test_a_colour_does_not_fit_one_channel():
    with pytest.raises(cudascale.InvalidValueError, match="needs 3 or 4 channels"):
        cudascale.scale(noise((8, 16)), width=16, height=16, fit="pad", background="#3060c0")


@pytest.mark.parametrize(("width", "height"), [(1920, 1080), (333, 77), (32768, 40)])
def test_float32_boxes_clamped_to_the_picture(device, width, height):
    image, rng, size = noise((height, width)), np.random.default_rng(0), np.float32([width, height])
    first = (size * rng.uniform(0, 0.9, (60, 2))).astype(np.float32)
    boxes = np.hstack([first, size - first])
    assert (boxes[:, :2].astype(float) + boxes[:, 2:] > size + 1e-6).any()
    trimmed = np.hstack([first, np.minimum(boxes[:, 2:], size - first.astype(float))])
    sources, options = [put(image, device)] * len(boxes), {"width": 8, "height": 8}
    result = get(cudascale.to_tensor(sources, crop=boxes, **options))
    assert np.array_equal(result, get(cudascale.to_tensor(sources, crop=trimmed, **options)))


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(
    ("crop", "trimmed"),
    [((-0.005, -1e-5, 20.005, 10.00001), (0, 0, 20, 10)), ((10, 5, 30.005, 25.005), (10, 5, 30, 25))],
)
def test_an_overhang_from_rounding_is_trimmed_and_nothing_outside_is_read(device, crop, trimmed, count):
    image, options = noise((30, 40), "float32"), {"width": 16, "height": 12}
    surrounded = put(np.pad(image, 8, constant_values=np.nan), device)[8:-8, 8:-8]
    result = get(cudascale.to_tensor([surrounded] * count, crop=[crop] * count, **options))
    assert_within(result[-1], reference.to_tensor(image, crop=trimmed, **options), 1e-3)


@pytest.mark.parametrize("crop", [(-0.02, 0, 5, 5), (35, 0, 5.02, 5), (0, 30 - 1e-9, 5, 0.005), (-0.005, 0, 0.005, 5)])
def test_a_crop_that_is_truly_outside_is_refused(device, crop):
    with pytest.raises(cudascale.InvalidValueError, match="outside"):
        cudascale.to_tensor([put(noise((30, 40)), device)] * 5, crop=[crop] * 5, width=8, height=8)
