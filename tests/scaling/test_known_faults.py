"""Faults that people report against other scalers. Those of depth, alpha and streams are with their subjects."""

import gc
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cudascale
from cudascale.memory.devices import load_cupy
from tests.arrays import (
    DTYPES,
    assert_within,
    check_array,
    check_frame,
    codes_of,
    flat_picture,
    frame_of,
    get,
    noise,
    noise_picture,
    put,
    scaled_codes,
)
from tests.reference import color
from tests.reference.geometry import SITES


@pytest.mark.parametrize("size", [(64, 36), (161, 91)])
def test_grey_inside_a_larger_zeroed_allocation_is_grey_to_the_last_row_and_column(device, size):
    surface = put(np.zeros((96, 128), np.uint8), device)
    luma, chroma = surface[:54, :100], surface[64:91, :100].reshape(27, 50, 2)
    luma[...], chroma[...] = 126, 128
    result = cudascale.scale(cudascale.Frame([luma, chroma], "nv12"), width=size[0], height=size[1], filter="lanczos")
    assert [np.unique(plane).tolist() for plane in codes_of(result).values()] == [[126], [128], [128]]


def test_a_scaler_given_a_slightly_different_size_gives_what_a_fresh_one_gives(device):
    first, second = (frame_of(noise_picture("nv12", 1280, height), device) for height in (532, 530))
    used, fresh = (cudascale.Scaler(width=640, height=266) for _ in range(2))
    used(first)
    for ours, wanted in zip(used(second).planes, fresh(second).planes, strict=True):
        assert np.array_equal(get(ours), get(wanted))


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_one_pixel_stripes_shrunk_nine_times_are_nearly_flat(device, filter):
    stripes = np.tile(np.array([0, 255], np.uint8), (180, 90))
    for image in (stripes, stripes.T):
        assert np.ptp(check_array(device, image, width=20, filter=filter)[3:-3, 3:-3]) <= 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_ones_shrunk_94_times_are_ones(device, dtype):
    result = cudascale.scale(put(np.ones((941, 941), dtype), device), width=10, height=10)
    assert_within(get(result), np.ones((10, 10)), 1e-5)


@pytest.mark.parametrize("format", ["gray", "gray10", "p010", "gray16"])
def test_overshoot_saturates_and_never_wraps(device, format):
    top = noise_picture(format, 2, 2).layout.top
    values = [top * (np.arange(32) >= 16)] + [512] * (2 if format == "p010" else 0)
    row = codes_of(check_frame(device, flat_picture(format, 32, 8, values), width=128, filter="lanczos"))["Y"][4]
    assert (row[58:62] == 0).all()
    assert (row[66:70] == top).all()


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_red_to_blue_edge_stays_on_the_luma_edge_at_four_times(device, site, axis):
    def scene(name, positions):
        """A soft edge half way across 32 pixels, which chroma samples can hold without aliasing."""
        blue = 0.5 + 0.5 * np.tanh((positions - 16) / 3)
        signal = color.to_yuv(np.array([1 - blue, 0 * blue, blue]), "bt709")["YUV".index(name)]
        zero, span = color.zero_and_span(name, 16, "limited")
        return np.expand_dims(np.round(zero + span * signal), axis)

    chroma_sites = np.arange(0, 32, 2) + 0.5 + float(SITES[site][axis])
    values = scene("Y", np.arange(32) + 0.5), scene("U", chroma_sites), scene("V", chroma_sites)
    picture = flat_picture("yuv420p16", 32, 32, values, matrix="bt709", chroma_location=site)
    for plane in scaled_codes(device, picture, width=128, format="yuv444p16").values():
        line = np.take(plane, 64, axis)
        assert ((line[-1] - line) / (line[-1] - line[0])).sum() == pytest.approx(64, abs=0.1)


@pytest.mark.parametrize("format", ["yuv420p", "nv12"])
def test_odd_sizes_keep_their_last_chroma_row_and_column(device, format):
    picture = noise_picture("yuv420p", 161, 121)
    result = check_frame(device, picture, format=format)
    assert np.array_equal(codes_of(result)["V"], picture.codes["V"])
    shrunk = check_frame(device, noise_picture(format, 322, 242), width=161, height=121)
    assert shrunk.planes[1].shape[:2] == (61, 81)


def test_one_scaler_serves_many_threads(device):
    sources = [put(noise((60 + index % 3, 80, 3), seed=index), device) for index in range(12)]
    wanted = [get(cudascale.scale(source, width=40, height=30)) for source in sources]
    scaler = cudascale.Scaler(width=40, height=30)
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda source: get(scaler(source)), sources * 20))
    assert np.array_equal(results, wanted * 20)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_a_thousand_dropped_scalers_leave_memory_level(device):
    def held_after_a_thousand(source):
        for index in range(1000):
            cudascale.Scaler(width=2000 + index, height=2 + index % 7)(source)
        get(source)  # waits for the last kernel
        gc.collect()
        on_gpu = 0 if device == "cpu" else load_cupy().get_default_memory_pool().used_bytes()
        return np.array([sys.getallocatedblocks(), resident_bytes(), on_gpu])

    # The first thousand fill the bounded caches.
    before, after = (held_after_a_thousand(put(noise((side, side)), device)) for side in (101, 102))
    objects, host_bytes, gpu_bytes = after - before
    assert objects < 2000
    assert host_bytes < 32 << 20
    assert gpu_bytes < 1 << 19
