"""Makes inputs on either device, and holds results to the design's bounds."""

from dataclasses import replace

import numpy as np
import pytest

import cudascale
from cudascale.memory.devices import load_cupy
from tests import reference
from tests.reference import FORMATS, Picture

DTYPES = ["uint8", "uint16", "float16", "float32"]
GUARD = 0xA5
# Through a curve, the bound is one code of 8 bits at any depth (docs/formats-and-colour.md).
THROUGH_CURVE = 1 / 255


def on_both(cases, gpu_every=1):
    """(device, case) parameters. Each new kind of case compiles on a GPU, so it may get only some."""
    cases = list(cases)
    return [("cpu", case) for case in cases] + [
        pytest.param("cuda", case, marks=pytest.mark.gpu) for case in cases[::gpu_every]
    ]


def pick(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


def arrays_of(device):
    return np if device == "cpu" else load_cupy()


def put(array, device):
    return arrays_of(device).array(array, order="C")


def get(array):
    return array if isinstance(array, np.ndarray) else array.get()


def noise(shape, dtype="uint8", seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def noise_picture(format, width, height, seed=0, **tags):
    """Every code, legal or not. Alpha stays above a half, where dividing by it is harmless."""
    layout, rng, codes = FORMATS[format], np.random.default_rng(seed), {}
    for name in layout.components:
        values = rng.uniform(0.5 if name == "A" else 0, 1, layout.shape(name, width, height)) * layout.top
        codes[name] = values.astype(layout.dtype).astype(float) if layout.depth == 32 else values.round()
    return Picture(codes, format, **tags)


def flat_picture(format, width, height, values, **tags):
    """`values` are in the order Y, U, V or R, G, B, then A. Each may be anything that broadcasts."""
    layout = FORMATS[format]
    pairs = zip(layout.components, values, strict=True)
    return Picture({name: np.zeros(layout.shape(name, width, height)) + value for name, value in pairs}, format, **tags)


def frame_of(picture, device="cpu"):
    planes = reference.pack(picture.codes, picture.layout)
    return cudascale.Frame([put(plane, device) for plane in planes], picture.format, **picture.tags)


def codes_of(frame):
    return reference.unpack([get(plane) for plane in frame.planes], FORMATS[frame.format])


def scaled_codes(device, picture, **options):
    return codes_of(cudascale.scale(frame_of(picture, device), **options))


class Guarded:
    """A copy of an array at an unaligned address, with an odd pitch, among guard bytes."""

    def __init__(self, array, device, rng, backwards=()):
        xp, item = arrays_of(device), array.itemsize
        row = array[0].size
        pitch, lead = (row + int(rng.integers(1, 9))) | 1, 64 + int(rng.integers(1, 16))
        end = lead + len(array) * pitch
        self._memory = xp.full((end + 64) * item, GUARD, np.uint8).view(array.dtype)
        self._outside = np.ones(end + 64, bool)
        self._outside[lead:end].reshape(-1, pitch)[:, :row] = False
        view = self._memory[lead:end].reshape(-1, pitch)[:, :row].reshape(array.shape)
        self.view = view[tuple(slice(None, None, -1 if axis in backwards else 1) for axis in range(array.ndim))]
        self.view[...] = put(array, device)

    def assert_intact(self):
        assert (get(self._memory)[self._outside].view(np.uint8) == GUARD).all(), "a guard byte changed"


class OnlyCudaInterface:
    def __init__(self, array):
        self.owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def assert_within(got, wanted, bound, label="result"):
    assert got.shape == wanted.shape, f"{label} is {got.shape}, not {wanted.shape}"
    wrong = ~(np.abs(got.astype(np.float64) - wanted) <= bound)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(f"{label}{list(at)} is {got[at]}, not {wanted[at]}; {wrong.sum()} of {wrong.size} differ")


def assert_right_codes(got, exact, top, label="result", tolerance=0):
    """Within 1 code (or `tolerance` of full scale) of the rounded definition, and unbiased."""
    exact = exact.clip(0, top)
    rounded = np.floor(exact + 0.5)
    assert_within(got, rounded, max(1, tolerance * top), label)
    # Either rounding of a tie is right. Below 2,000 samples, dither alone could move the mean by 0.05.
    errors = (got - rounded)[np.abs(exact % 1 - 0.5) > 1e-3]
    if errors.size >= 2000 and not tolerance:
        assert abs(errors.mean()) < 0.05, f"{label} is biased by {errors.mean():.3f} of a code"


def assert_right_array(got, exact, tolerance=0):
    got = get(got)
    if got.dtype.kind == "u":
        assert_right_codes(got, exact, np.iinfo(got.dtype).max, tolerance=tolerance)
    else:
        rounding = np.abs(exact) * np.finfo(got.dtype).eps / 2
        assert_within(got, exact, (tolerance or (1e-5 if got.dtype == np.float32 else 1e-3)) + rounding)


def assert_right_frame(frame, exact, tolerance=0):
    layout = exact.layout
    assert (frame.format, frame.width, frame.height) == (exact.format, *exact.size)
    codes = codes_of(frame)
    for name, got in codes.items():
        if layout.depth == 32:
            rounding = np.abs(exact.codes[name]) * np.finfo(layout.dtype).eps / 2
            assert_within(got, exact.codes[name], (tolerance or 1e-3) + rounding, name)
        else:
            assert_right_codes(got, exact.codes[name], layout.top, name, tolerance)
    for plane, clean in zip(frame.planes, reference.pack(codes, layout), strict=True):
        assert np.array_equal(get(plane), clean), "unused bits are not zero, or padding is not 255"


def check_array(device, image, tolerance=0, **options):
    result = cudascale.scale(put(image, device), **options)
    assert result.dtype == image.dtype
    assert_right_array(result, reference.scale_array(image, **options), tolerance)
    return get(result)


def check_frame(device, picture, tolerance=0, **options):
    result = cudascale.scale(frame_of(picture, device), **options)
    assert_right_frame(result, reference.scale_picture(picture, **options), tolerance)
    return result


def with_codes(picture, **codes):
    return replace(picture, codes=picture.codes | codes)
