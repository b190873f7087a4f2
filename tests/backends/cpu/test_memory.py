"""No kernel checks an address, so these put pictures against pages that fault when touched."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np
import pytest

import cudascale
from cudascale.backends.cpu import threads
from tests import reference
from tests.arrays import (
    DTYPES,
    GUARD,
    assert_right_array,
    assert_right_frame,
    frame_of,
    noise,
    noise_picture,
    pick,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

# Either side of a vector, a quad and a chunk.
SIDES = [1, 2, 5, 15, 16, 17, 31, 63, 64, 65, 86, 128, 129, 257]
FILTERS = ["nearest", "area", "bilinear", "bicubic", "lanczos"]


def fenced(size, at_end):
    """`size` guard bytes that touch an inaccessible page at one end."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    memory[:] = GUARD
    for start in 0, mmap.PAGESIZE + inner:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0)
    return memory[mmap.PAGESIZE + (inner - size) * at_end :][:size]


def fenced_copy(array, at_end):
    copy = fenced(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class View:
    """An (H, W, C) array whose axes have any order and direction in fenced memory, with gaps between its samples."""

    def __init__(self, shape, dtype, rng):
        strides, span = [0, 0, 0], np.dtype(dtype).itemsize
        for axis in pick(rng, [(2, 1, 0), (2, 1, 0), (1, 0, 2), (2, 0, 1)]):
            strides[axis] = span * pick(rng, [1, 1, 1, 2])
            span = strides[axis] * shape[axis]
        size = np.dot(strides, np.subtract(shape, 1)) + np.dtype(dtype).itemsize
        self._memory = fenced(int(size), pick(rng, [False, True]))
        directions = tuple(slice(None, None, pick(rng, [1, 1, 1, -1])) for _ in shape)
        self.array = np.ndarray(shape, dtype, self._memory, 0, strides)[directions]

    def assert_gaps_intact(self):
        self.array[...] = np.full(self.array.itemsize, GUARD, np.uint8).view(self.array.dtype)
        assert (self._memory == GUARD).all()


@pytest.fixture(autouse=True)
def exact_scratch(monkeypatch):
    """Scratch ends at a fence too, and starts as NaN so that nothing can rely on what it holds."""

    class Scratch:
        def __init__(self, size):
            self.memory = fenced(size, at_end=True)
            self.memory[:] = 0xFF
            self.address = self.memory.ctypes.data

    monkeypatch.setattr(threads, "scratch", Scratch)


def draw_geometry(rng, width, height):
    size = pick(rng, [(width, height), (width, pick(rng, SIDES)), *[(pick(rng, SIDES), pick(rng, SIDES))] * 4])
    return {
        "width": size[0],
        "height": size[1],
        "filter": pick(rng, FILTERS),
        "rotate": pick(rng, [0, 0, 0, 90, 180, 270]),
        "fit": pick(rng, ["stretch", "stretch", "pad", "crop"]),
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_of_any_strides_stay_within_their_own_samples(dtype):
    for seed in range(50):
        rng = np.random.default_rng([seed, DTYPES.index(dtype)])
        image = noise((pick(rng, SIDES[:10]), pick(rng, SIDES), pick(rng, [1, 2, 3, 4])), dtype, seed)
        options = draw_geometry(rng, image.shape[1], image.shape[0])
        exact = reference.scale_array(image, **options)
        source, target = View(image.shape, dtype, rng), View(exact.shape, dtype, rng)
        source.array[...] = image
        cudascale.scale(source.array, out=target.array, **options)
        assert_right_array(target.array, exact)
        assert np.array_equal(target.array, cudascale.scale(image, **options)), "the layout changed a bit"
        target.assert_gaps_intact()


@pytest.mark.parametrize(
    ("source", "target"),
    [("yuv420p", "rgb24"), ("rgb24", "nv12"), ("p010", "yuv420p"), ("yuva420p", "yuva420p"), ("rgba", "yuv420p")],
)
def test_frames_stay_within_their_planes(source, target):
    for seed in range(16):
        rng = np.random.default_rng(seed)
        picture = noise_picture(source, pick(rng, SIDES), pick(rng, SIDES[:10]), seed)
        options = draw_geometry(rng, *picture.size) | {"format": target, "filter": pick(rng, FILTERS[:3])}
        exact = reference.scale_picture(picture, **options)
        frames = [
            cudascale.Frame([fenced_copy(plane, seed % 2) for plane in frame_of(one).planes], one.format)
            for one in (picture, exact)
        ]
        frames[1].clear()
        assert_right_frame(cudascale.scale(frames[0], out=frames[1], **options), exact)


@pytest.mark.parametrize(
    ("source", "target"),
    [("nv12", "yuv420p"), ("yuv420p10", "p010"), ("rgb24", "bgr24"), ("yuv422p", "uyvy422"), ("yuyv422", "nv16")],
)
def test_repacked_frames_keep_every_code_and_stay_within_their_planes(source, target):
    for seed, width in enumerate([2, 32, 34, 64, 66, 128, 130, 258]):
        picture = noise_picture(source, width, 4, seed)
        expected = frame_of(replace(picture, format=target))
        frame = cudascale.Frame([fenced_copy(plane, seed % 2) for plane in frame_of(picture).planes], source)
        for at_end in False, True:
            out = cudascale.Frame([fenced_copy(~plane, at_end) for plane in expected.planes], target)
            cudascale.scale(frame, format=target, out=out)
            assert all(map(np.array_equal, out.planes, expected.planes))
