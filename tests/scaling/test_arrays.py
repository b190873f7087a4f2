"""Plain arrays: filters, edges, types, layouts and memory layouts."""

import pickle

import numpy as np
import pytest

import cudascale
from tests import reference
from tests.arrays import (
    DTYPES,
    Guarded,
    arrays_of,
    assert_right_array,
    assert_within,
    check_array,
    get,
    noise,
    on_both,
    pick,
    put,
)
from tests.reference.resampling import EDGES, FILTERS, cubic, lanczos


@pytest.mark.parametrize(("device", "seed"), on_both(range(240), gpu_every=7))
def test_any_size_pitch_and_alignment_between_guard_bytes(device, seed):
    rng = np.random.default_rng(seed)
    rows, columns, height, width = (int(2 ** rng.uniform(0, 7.6)) for _ in range(4))
    channels = pick(rng, [(), (), (1,), (2,), (3,), (3,), (4,)])
    image = noise((rows, columns, *channels), pick(rng, ["uint8", "uint8", *DTYPES]), seed)
    options = {"width": width, "height": height, "filter": pick(rng, FILTERS), "edge": pick(rng, EDGES)}
    directions = [(), (), (), (), (0,), (1,), (0, 1, 2)]
    source = Guarded(image, device, rng, pick(rng, directions))
    out = Guarded(np.zeros((height, width, *channels), image.dtype), device, rng, pick(rng, directions))

    assert cudascale.scale(source.view, out=out.view, **options) is out.view

    same = (rows, columns) == (height, width)
    assert_right_array(out.view, image.astype(float) if same else reference.scale_array(image, **options))
    assert np.array_equal(get(source.view), image)
    source.assert_intact()
    out.assert_intact()


@pytest.mark.parametrize(
    ("shape", "width", "height"),
    [((1, 1), 1, 2), ((1, 1), 37, 19), ((33, 65), 1, 1), ((1, 90), 31, 1), ((90, 1), 1, 200), ((3, 6000), 5, 2)],
)
def test_single_pixels_single_lines_and_thousands_of_taps(device, shape, width, height):
    for edge in EDGES:
        check_array(device, noise(shape), width=width, height=height, filter="lanczos", edge=edge)


@pytest.mark.parametrize(("shape", "width", "height"), [((2, 32768), 12001, 3), ((11, 3), 2, 32768)])
def test_the_longest_side(device, shape, width, height):
    image = noise(shape)
    rows = ((2 * np.arange(height) + 1) * shape[0]) // (2 * height)
    columns = ((2 * np.arange(width) + 1) * shape[1]) // (2 * width)
    result = cudascale.scale(put(image, device), width=width, height=height, filter="nearest")
    assert np.array_equal(get(result), image[rows][:, columns])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_picture_of_many_tiles(device, dtype):
    check_array(device, noise((301, 533, 3), dtype), width=277, height=170, filter="lanczos")


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, a: a[::2, ::3],
        lambda xp, a: a.transpose(1, 0, 2),
        lambda xp, a: a[..., ::-1],
        lambda xp, a: a[..., 1],
        lambda xp, a: xp.asfortranarray(a),
        lambda xp, a: xp.broadcast_to(a[:1, :, :1], a.shape),
    ],
    ids=["stepped", "transposed", "channels reversed", "one channel", "fortran", "broadcast"],
)
def test_any_strides(device, view):
    source = view(arrays_of(device), put(noise((60, 75, 3)), device))
    options = {"width": 31, "height": 23}
    assert_right_array(cudascale.scale(source, **options), reference.scale_array(get(source), **options))


def test_writing_one_channel_leaves_the_others(device):
    image, canvas = noise((40, 50)), put(np.full((20, 25, 3), 7, np.uint8), device)
    cudascale.scale(put(image, device), width=25, out=canvas[..., 1])
    assert_right_array(get(canvas)[..., 1], reference.scale_array(image, width=25))
    assert (get(canvas)[..., ::2] == 7).all()


def test_a_read_only_source_at_an_odd_address():
    image = noise((20, 30), "uint16")
    source = np.frombuffer(b"\0" + image.tobytes(), np.uint16, offset=1).reshape(image.shape)
    assert_right_array(cudascale.scale(source, width=11), reference.scale_array(image, width=11))


@pytest.mark.parametrize(
    ("axes", "channels", "named"),
    [("nhwc", 3, False), ("nchw", 3, True), ("chw", 3, True), ("nhw", 1, True), ("hwc", 7, True), ("nchw", 7, True)],
)
def test_layouts(device, axes, channels, named):
    batch = noise((3 if "n" in axes else 1, 26, 41, channels))
    exact = np.stack([reference.scale_array(image, width=19, height=15) for image in batch])
    source = put(np.einsum(f"nhwc->{axes}", batch).astype(np.uint8), device)
    result = cudascale.scale(source, width=19, height=15, **({"layout": axes} if named else {}))
    assert_right_array(result, np.einsum(f"nhwc->{axes}", exact))


def test_more_images_than_a_launch_grid_has_rows(device):
    batch = np.broadcast_to(noise((70_000, 1, 1)), (70_000, 4, 4))
    result = cudascale.scale(put(batch, device), width=2, height=2, layout="nhw")
    assert np.array_equal(get(result), batch[:, :2, :2])


def test_a_list_of_any_sizes_gives_a_list(device):
    images = [noise((40, 60, 3)), noise((33, 50), "float32"), noise((40, 60, 3), seed=1)]
    results = cudascale.scale([put(image, device) for image in images], width=30)
    assert isinstance(results, list)
    for result, image in zip(results, images, strict=True):
        assert_right_array(result, reference.scale_array(image, width=30))


def test_filter_objects_carry_their_own_parameters(device):
    image = noise((47, 101), "float32")
    for ours, defined in [(cudascale.Bicubic(b=0.2, c=0.75), cubic(0.2, 0.75)), (cudascale.Lanczos(4), lanczos(4))]:
        result = cudascale.scale(put(image, device), width=43, height=66, filter=ours)
        assert_right_array(result, reference.scale_array(image, width=43, height=66, filter=defined))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_request_that_changes_nothing_is_a_copy(device, dtype):
    image = noise((21, 34, 3), dtype)
    source = put(image, device)
    result = cudascale.scale(source, width=34, height=21, filter="mitchell")
    source[...] = 0
    assert np.array_equal(get(result), image)


def test_an_unchanged_axis_is_filtered_too(device):
    stripes = np.zeros((20, 40), np.uint8)
    stripes[::2] = 180
    assert check_array(device, stripes, width=20, height=20, filter="mitchell")[10, 5] == 160


@pytest.mark.parametrize(("before", "after"), [(98, 49), (14, 7 * 21), (60, 18)])
def test_nearest_is_exact_at_ties_and_keeps_every_bit(device, before, after):
    image = noise((4, before), "uint16")
    result = cudascale.scale(put(image, device), width=after, height=4, filter="nearest")
    assert np.array_equal(get(result), image[:, (2 * np.arange(after) + 1) * before // (2 * after)])


@pytest.mark.parametrize("filter", FILTERS)
def test_a_flat_picture_stays_exactly_flat(device, filter):
    for level in (np.uint8(1), np.uint8(255), np.uint16(1001), np.uint16(65535)):
        result = cudascale.scale(put(np.full((47, 101), level), device), width=43, height=66, filter=filter)
        assert (get(result) == level).all()


def test_floats_are_neither_clipped_nor_limited_to_half_precision(device):
    image = (noise((47, 101), "float32") - 0.5) * 1e6
    result = cudascale.scale(put(image, device), width=43, height=66)
    assert_within(get(result), reference.scale_array(image, width=43, height=66), 1e-5 * 1e6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_nan_spoils_only_outputs_near_it(device, dtype, poison):
    image = noise((160, 160), dtype)
    exact = reference.scale_array(image, width=80)
    image[80, 80] = poison
    result = get(cudascale.scale(put(image, device), width=80))
    assert not np.isfinite(result[40, 40])
    far = np.ones(result.shape, bool)
    far[32:49, 32:49] = False
    assert_right_array(result[far], exact[far])


def test_the_same_call_gives_the_same_bits_and_so_does_a_pickled_scaler(device):
    source = put(noise((5, 90, 120, 3)), device)
    scaler = cudascale.Scaler(width=50, height=41, filter=cudascale.Lanczos(radius=2), fit="pad", background=9)
    first = get(scaler(source))
    assert np.array_equal(get(scaler(source)), first)
    assert np.array_equal(get(pickle.loads(pickle.dumps(scaler))(source)), first)


def test_each_call_returns_its_own_memory(device):
    scaler = cudascale.Scaler(width=20)
    dark, light = (scaler(put(np.full((40, 40), level, np.uint8), device)) for level in (10, 200))
    assert (get(dark) == 10).all()
    assert (get(light) == 200).all()


def test_images_over_two_gibibytes_apart(device):
    images = noise((3, 64, 64))
    batch = arrays_of(device).zeros((3, 2**30 + 4096), np.uint8)[:, :4096].reshape(3, 64, 64)
    batch[...] = put(images, device)
    result = cudascale.scale(batch, width=32, layout="nhw")
    assert_right_array(result, np.stack([reference.scale_array(image, width=32) for image in images]))
