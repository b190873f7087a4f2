"""to_tensor: scaling, colour, bars, normalisation and layout in one call."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudascale
from cudascale.memory import devices
from cudascale.scaling.tensor import TensorScaler
from tests import reference
from tests.arrays import (
    THROUGH_CURVE,
    Guarded,
    assert_right_codes,
    assert_within,
    frame_of,
    get,
    noise,
    noise_picture,
    put,
)

SIZE = {"width": 48, "height": 48}
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def given(source, device):
    return put(source, device) if isinstance(source, np.ndarray) else frame_of(source, device)


@pytest.mark.parametrize(
    "source",
    [
        *(noise_picture(name, 83, 45) for name in ("nv12", "p010", "yuv444p", "bgra", "gray")),
        *(noise((45, 83, *channels)) for channels in [(), (1,), (3,), (4,)]),
        *(noise((45, 83, 3), dtype) for dtype in ("uint16", "float16", "float32")),
    ],
    ids=lambda source: f"{source.dtype}{source.shape}" if isinstance(source, np.ndarray) else source.format,
)
def test_any_source_gives_rgb_planes_from_0_to_1(device, source):
    result = get(cudascale.to_tensor(given(source, device), **SIZE))
    assert (result.dtype, result.shape) == (np.float32, (3, 48, 48))
    assert_within(result, reference.to_tensor(source, **SIZE), 1e-3)
    assert 0 <= result.min() <= result.max() <= 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("order", "fit"), [("chw", "crop"), ("hwc", "pad")])
def test_normalisation_comes_last_and_covers_the_bars(device, dtype, order, fit):
    picture = noise_picture("nv12", 83, 45, matrix="bt709")
    options = SIZE | {"order": order, "fit": fit, "background": (114, 0, 255)}
    result = get(cudascale.to_tensor(frame_of(picture, device), dtype=dtype, mean=MEAN, std=list(STD), **options))
    assert result.dtype == dtype
    mean, std = (value[:, None, None] if order == "chw" else value for value in (MEAN, STD))
    exact = (reference.to_tensor(picture, **options) - mean) / std
    assert_within(result, exact, 1e-3 / std + np.abs(exact) * np.finfo(dtype).eps / 2)


@pytest.mark.parametrize("order", ["chw", "hwc"])
def test_bytes_in_bgr_order(device, order):
    picture = noise_picture("nv12", 83, 45)
    options = SIZE | {"order": order, "channels": "bgr"}
    result = get(cudascale.to_tensor(frame_of(picture, device), dtype="uint8", **options))
    assert result.dtype == np.uint8
    assert_right_codes(result, reference.to_tensor(picture, **options) * 255, 255)


def test_one_mean_serves_all_channels(device):
    result = cudascale.to_tensor(put(np.full((45, 83, 3), 255, np.uint8), device), mean=0.5, std=0.25, **SIZE)
    assert_within(get(result), np.full((3, 48, 48), 2), 4e-3)


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_is_tone_mapped_by_default(device, transfer):
    picture = noise_picture("p010", 83, 45, matrix="bt2020", primaries="bt2020", transfer=transfer)
    result = cudascale.to_tensor(frame_of(picture, device), **SIZE)
    assert_within(get(result), reference.to_tensor(picture, **SIZE), THROUGH_CURVE)


def test_a_batch_stays_a_batch(device):
    batch = noise((3, 45, 83, 3))
    exact = np.stack([reference.to_tensor(image, **SIZE) for image in batch])
    assert_within(get(cudascale.to_tensor(put(batch, device), **SIZE)), exact, 1e-3)
    assert_within(get(cudascale.to_tensor(put(batch[:1], device), **SIZE)), exact[:1], 1e-3)
    planar = put(batch.transpose(0, 3, 1, 2), device)
    assert_within(get(cudascale.to_tensor(planar, layout="nchw", **SIZE)), exact, 1e-3)


@pytest.mark.parametrize("kind", ["arrays", "frames", "mixed"])
@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_a_list_of_different_sizes_with_a_crop_each_becomes_one_batch(device, kind, fit):
    rng = np.random.default_rng(5)
    sources, crops = [], []
    for index in range(9):
        width, height = rng.integers(30, 160, 2).tolist()
        is_array = kind == "arrays" or (kind == "mixed" and index % 2)
        sources.append(
            noise((height, width, 3), seed=index) if is_array else noise_picture("nv12", width, height, index)
        )
        crops.append((index + 0.25, index, width * 0.5, height - 2 * index))
    inputs = [given(source, device) for source in sources]
    for crop in (crops, (1, 2, 25, 20.5), None):
        each = crops if crop is crops else [crop] * len(sources)
        exact = [reference.to_tensor(source, crop=own, fit=fit, **SIZE) for source, own in zip(sources, each)]
        assert_within(get(cudascale.to_tensor(inputs, crop=crop, fit=fit, **SIZE)), np.stack(exact), 1e-3)


def test_many_crops_of_one_image(device):
    image, crops = noise((90, 120, 3)), [(x, x / 2, 40 + x, 50) for x in range(0, 40, 4)]
    result = cudascale.to_tensor([put(image, device)] * len(crops), crop=crops, **SIZE)
    assert_within(get(result), np.stack([reference.to_tensor(image, crop=crop, **SIZE) for crop in crops]), 1e-3)


def test_a_pickled_tensor_scaler_writes_into_out_and_nowhere_else(device):
    picture = noise_picture("nv12", 83, 45)
    out = Guarded(np.zeros((3, 48, 48), np.float32), device, np.random.default_rng(0))
    scaler = pickle.loads(pickle.dumps(TensorScaler(rotate=90, **SIZE)))
    assert scaler(frame_of(picture, device), out=out.view) is out.view
    assert_within(get(out.view), reference.to_tensor(picture, rotate=90, **SIZE), 1e-3)
    out.assert_intact()


def test_no_full_size_rgb_image_is_made(monkeypatch):
    monkeypatch.setattr(devices, "cpu_count", lambda: 1)
    frame = cudascale.Frame([noise((2160, 3840)), noise((1080, 1920, 2))], "nv12")
    cudascale.to_tensor(frame, **SIZE)
    # A thread keeps its scratch between calls, so only a new one shows how much a call takes.
    with ThreadPoolExecutor(1) as new_thread:
        tracemalloc.start()
        try:
            new_thread.submit(cudascale.to_tensor, frame, **SIZE).result()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert 100_000 < peak < 2160 * 3840
