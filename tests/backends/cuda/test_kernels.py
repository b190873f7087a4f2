"""Both kernels on awkward memory, against the reference. `make sanitize` runs this file, so it stays small."""

import numpy as np
import pytest

import cudascale
from cudascale.backends.cuda import runtime
from cudascale.memory.devices import load_cupy
from tests import arrays, reference
from tests.arrays import THROUGH_CURVE, Guarded, assert_right_array, get, noise, noise_picture

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def exact_allocations():
    """Without the pool, the sanitizer knows where each array ends."""
    with load_cupy().cuda.using_allocator(None):
        yield


@pytest.fixture(params=["tensor-core", "general"])
def kernel(request, monkeypatch):
    """Makes the GPU look like one that runs this kernel."""
    limits = runtime.limits(0)
    if request.param == "general":
        monkeypatch.setattr(runtime, "limits", lambda device: limits._replace(tensor_cores=False))
    elif not limits.tensor_cores:
        pytest.skip("this GPU has no tensor cores")
    return request.param


def scaled(kernel, source, out=None, **options):
    scaler = cudascale.Scaler(**options)
    assert f"{kernel} kernel" in scaler.describe(source)
    return scaler(source, out=out)


@pytest.mark.parametrize(
    ("dtype", "channels"), [("uint8", 1), ("uint8", 3), ("uint16", 2), ("float16", 4), ("float32", 3)]
)
def test_odd_sizes_and_unaligned_views(kernel, dtype, channels):
    rng = np.random.default_rng(channels)
    for (width, height), size in ((1, 1), (1, 1)), ((3, 2), (70, 37)), ((151, 70), (131, 50)), ((290, 135), (35, 19)):
        image = noise((height, width, channels), dtype)
        options = {
            "width": size[0],
            "height": size[1],
            "filter": "lanczos",
            "flip": arrays.pick(rng, [None, "vertical", "horizontal"]),
        }
        source = Guarded(image, "cuda", rng, backwards=(0,) * int(rng.integers(2)))
        out = Guarded(np.zeros((*size[::-1], channels), dtype), "cuda", rng)
        scaled(kernel, source.view, out.view, **options)
        assert_right_array(out.view, reference.scale_array(image, **options))
        out.assert_intact()
        tight = scaled(kernel, arrays.put(image, "cuda"), **options)
        assert_right_array(tight, reference.scale_array(image, **options))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("nv12", {"width": 130, "height": 75}),
        ("yuv420p", {"width": 300, "height": 200, "fit": "pad", "rotate": 90, "background": (200, 30, 90)}),
        ("p010", {"width": 64, "height": 48, "format": "yuyv422", "crop": (3.5, 7, 200, 99.25)}),
        ("yuv422p12", {"width": 101, "height": 33, "format": "rgb48", "rotate": 270}),
        ("nv12", {"width": 45, "height": 40, "format": "bgr0", "edge": "mirror", "rotate": 180}),
        ("rgba", {"width": 99, "height": 60, "format": "yuva420p"}),
        ("yuva420p", {"width": 99, "height": 60, "flip": "vertical", "crop": (5, 3, 200, 120)}),
        ("p010", {"width": 99, "height": 60, "linear": True, "filter": "bilinear", "rotate": 180}),
        ("rgb24", {"width": 99, "height": 60, "linear": True, "filter": "bilinear"}),
    ],
)
def test_frames(kernel, source, options):
    picture = noise_picture(source, 256, 144)
    result = scaled(kernel, arrays.frame_of(picture, "cuda"), **options)
    arrays.assert_right_frame(
        result, reference.scale_picture(picture, **options), THROUGH_CURVE * ("linear" in options)
    )


@pytest.mark.parametrize(
    ("source", "site"), [("nv12", "center"), ("yuv410p", "center"), ("yuv440p", "topleft"), ("uyvy422", "left")]
)
def test_chroma_reaches_linear_light_from_its_site_under_any_crop(kernel, source, site):
    picture = noise_picture(source, 70, 37, chroma_location=site)
    for crop in (0, 0, 70, 37), (1, 1, 69, 36), (2, 3, 60, 30), (7, 2, 33, 31):
        options = {"width": 40, "height": 24, "format": "rgb24", "linear": True, "filter": "bilinear", "crop": crop}
        result = scaled(kernel, arrays.frame_of(picture, "cuda"), **options)
        arrays.assert_right_frame(result, reference.scale_picture(picture, **options), THROUGH_CURVE)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_both_sides_of_every_switch_agree(kernel, dtype):
    """These ratios cross each class of tile, and the held steps running out."""
    for ratio in 0.4, 1.2, 2, 2.5, 4, 4.6, 8.5, 9.5, 17, 24:
        image = noise((round(35 * ratio), round(20 * ratio) * 4), dtype)
        options = {"width": 80, "height": 35, "filter": "lanczos"}
        assert_right_array(
            scaled(kernel, arrays.put(image, "cuda"), **options), reference.scale_array(image, **options)
        )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_nan_spoils_only_the_outputs_whose_taps_reach_it(kernel, dtype):
    image = noise((64, 96), dtype)
    clean = reference.scale_array(image, width=48, height=32)
    image[31, 47] = np.nan
    result = get(scaled(kernel, arrays.put(image, "cuda"), width=48, height=32))
    spoilt = np.isnan(result)
    assert spoilt[14:18, 22:26].all()
    assert spoilt.sum() == 16
    assert_right_array(result[~spoilt], clean[~spoilt])


@pytest.mark.parametrize(("height", "filter"), [(9, "lanczos"), (64, "nearest"), (64, "area")])
def test_rows_of_tiles_that_share_no_source_rows(kernel, height, filter):
    image, options = noise((256, 192)), {"width": 96, "height": height, "filter": filter}
    assert_right_array(scaled(kernel, arrays.put(image, "cuda"), **options), reference.scale_array(image, **options))


def test_rows_too_long_for_shared_memory_go_to_the_general_kernel():
    image = noise((3, 9000, 4), "float32")
    for width in 60, 2:
        result = scaled("general", arrays.put(image, "cuda"), width=width, height=2)
        assert_right_array(result, reference.scale_array(image, width=width, height=2))


def test_a_plane_too_large_for_a_texture_is_read_directly(monkeypatch):
    limits = runtime.limits(0)._replace(tensor_cores=False, texels=1000)
    monkeypatch.setattr(runtime, "limits", lambda device: limits)
    image = noise((57, 83))
    assert_right_array(scaled("general", arrays.put(image, "cuda"), width=31), reference.scale_array(image, width=31))


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("hwc", {"dtype": "float16"}),
        ("hwc", {"fit": "crop"}),
        ("chw", {"fit": "pad", "background": 114, "rotate": 90, "channels": "bgr"}),
    ],
)
def test_a_list_of_crops_is_one_launch(layout, options, monkeypatch):
    rng = np.random.default_rng(5)
    images = [noise((*rng.integers(30, 150, 2), 3), seed=seed) for seed in range(7)]
    crops = [None, (2, 3, 20, 25), (5, 1, 20, 25), (0.5, 1.25, 27.5, 20), None, (9, 9, 1, 1), (0, 0, 30, 30)]
    sources = [arrays.put(image if layout == "hwc" else image.transpose(2, 0, 1), "cuda") for image in images]
    if runtime.limits(0).tensor_cores:
        monkeypatch.delattr(cudascale.TensorScaler, "_run_item_by_item")
    batch = get(cudascale.to_tensor(sources, crop=crops, width=40, height=33, layout=layout, **options))
    geometry = {name: value for name, value in options.items() if name != "dtype"}
    for result, image, crop in zip(batch, images, crops, strict=True):
        exact = reference.to_tensor(image, crop=crop, width=40, height=33, **geometry)
        arrays.assert_within(result, exact, 1e-3 + np.finfo(result.dtype).eps / 2)
