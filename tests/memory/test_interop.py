"""Other people's arrays come in without a copy, and results go back in kind."""

import subprocess
import sys

import numpy as np
import pytest

import cudascale
from tests import reference
from tests.arrays import (
    OnlyCudaInterface,
    assert_right_array,
    assert_right_frame,
    assert_within,
    get,
    noise,
    noise_picture,
    put,
)

IMAGE = noise((60, 80, 3))
EXACT = reference.scale_array(IMAGE, width=40)


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_a_dlpack_array_is_read_and_written_in_place(device):
    source, out = put(IMAGE, device), put(np.zeros(EXACT.shape, np.uint8), device)
    result = cudascale.scale(OnlyDLPack(source), width=40)
    assert type(result) is type(source)
    assert_right_array(result, EXACT)
    if device == "cpu" and np.lib.NumpyVersion(np.__version__) < "2.2.5":
        pytest.skip("this NumPy takes all DLPack memory as read-only")
    cudascale.scale(source, width=40, out=OnlyDLPack(out))
    assert_right_array(out, EXACT)


@pytest.mark.gpu
def test_a_cuda_array_interface_is_read_and_written_in_place():
    source, out = put(IMAGE, "cuda"), put(np.zeros(EXACT.shape, np.uint8), "cuda")
    assert_right_array(cudascale.scale(OnlyCudaInterface(source), width=40), EXACT)
    cudascale.scale(source, width=40, out=OnlyCudaInterface(out))
    assert_right_array(out, EXACT)


def test_torch_in_gives_torch_out(device, torch):
    source = torch.tensor(IMAGE, device=device)
    result = cudascale.scale(source, width=40)
    assert (type(result), result.device, result.dtype) == (torch.Tensor, source.device, torch.uint8)
    assert_right_array(result.cpu().numpy(), EXACT)
    out = torch.zeros((1, 3, 30, 40), dtype=torch.uint8, device=device)
    assert cudascale.scale(source.permute(2, 0, 1)[None], width=40, layout="nchw", out=out) is out
    assert_right_array(out[0].permute(1, 2, 0).cpu().numpy(), EXACT)


def test_a_frame_of_torch_planes(device, torch):
    picture = noise_picture("nv12", 80, 60)
    planes = [torch.tensor(plane, device=device) for plane in reference.pack(picture.codes, picture.layout)]
    frame = cudascale.Frame(planes, "nv12")
    result = cudascale.scale(frame, width=40)
    host = cudascale.Frame([plane.cpu().numpy() for plane in result.planes], "nv12")
    assert_right_frame(host, reference.scale_picture(picture, width=40))
    assert isinstance(cudascale.to_tensor(frame, width=40), torch.Tensor)


@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 2**-9), ("float16", 2**-12)])
def test_torch_tensors_in_torchs_own_types(device, torch, dtype, rounding):
    for spelling in (dtype, getattr(torch, dtype)):
        result = cudascale.to_tensor(torch.tensor(IMAGE, device=device), width=40, dtype=spelling)
        assert result.dtype == getattr(torch, dtype)
        assert_within(result.float().cpu().numpy(), reference.to_tensor(IMAGE, width=40), 1e-3 + rounding)


def test_a_jax_array_comes_back_as_numpy_or_cupy(device, jax):
    result = cudascale.scale(jax.device_put(IMAGE, jax.devices("cpu" if device == "cpu" else "gpu")[0]), width=40)
    assert type(result) is type(put(IMAGE, device))
    assert_right_array(result, EXACT)


@pytest.mark.gpu
@pytest.mark.parametrize(("home", "worker"), [("cpu", "cuda"), ("cpu", "cuda:0"), ("cuda", "cpu")])
def test_results_return_to_the_device_they_came_from(home, worker):
    batch = noise((5, 60, 80, 3))
    source = put(batch, home)[:, ::-1]
    exact = np.stack([reference.scale_array(image[::-1], width=40) for image in batch])
    scaler = cudascale.Scaler(width=40, device=worker)
    result = scaler(source)
    assert type(result) is type(source)
    assert_right_array(result, exact)
    canvas = put(np.zeros((5, 30, 50, 3), np.uint8), home)
    scaler(source, out=canvas[:, :, :40])
    assert_right_array(get(canvas)[:, :, :40], exact)
    assert not get(canvas)[:, :, 40:].any()


def test_only_what_is_used_is_imported():
    script = """
import sys, cudascale
heavy = {"cupy", "av", "dask", "distributed", "torch", "jax"}
assert not (heavy | {"numba"}) & set(sys.modules)
import numpy
cudascale.scale(numpy.zeros((8, 8), "uint8"), width=4)
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_storage_that_torch_allocated_is_resizable(device, torch):
    """This is how we tell whether torch's allocator can keep a tensor's memory for a kernel."""
    assert torch.tensor(IMAGE, device=device)[1:].untyped_storage().resizable()
    assert not torch.from_dlpack(put(IMAGE, device))[1:].untyped_storage().resizable()
