"""Frame: allocating, binding, moving, mapping, and PyAV."""

import gc
from fractions import Fraction

import av
import numpy as np
import pytest

import cudascale
from cudascale import Frame
from tests import reference
from tests.arrays import assert_right_frame, codes_of, frame_of, get, noise, noise_picture, put
from tests.reference import FORMATS

TAGS = {"matrix": "bt2020", "range": "full", "transfer": "hlg", "primaries": "bt2020", "chroma_location": "topleft"}


def assert_holds(frame, picture):
    assert {name: getattr(frame, name) for name in picture.tags} == picture.tags
    for name, codes in codes_of(frame).items():
        assert np.array_equal(codes, picture.codes[name]), name


@pytest.mark.parametrize("name", FORMATS)
def test_empty_has_the_formats_planes(name):
    width = 34 if FORMATS[name].pairs_pixels else 33
    wanted = reference.pack(noise_picture(name, width, 21).codes, FORMATS[name])
    frame = Frame.empty(name, width, 21)
    assert [(plane.shape, plane.dtype) for plane in frame.planes] == [(plane.shape, plane.dtype) for plane in wanted]
    assert (frame.format, frame.width, frame.height, frame.device) == (name, width, 21, "cpu")


def test_an_empty_batch_has_aligned_pitches_and_can_be_indexed(device):
    batch = Frame.empty("nv12", 33, 21, device=device, batch=4, matrix="bt709")
    assert [plane.shape for plane in batch.planes] == [(4, 21, 33), (4, 11, 17, 2)]
    assert all(plane.strides[1] % 16 == 0 for plane in batch.planes)
    assert batch.device.startswith(device)
    batch.clear()
    batch[2].planes[0][...] = 99
    assert get(batch[1:3].planes[0])[:, 0, 0].tolist() == [16, 99]
    assert batch[2].matrix == "bt709"


@pytest.mark.parametrize(
    ("format", "range", "black"),
    [
        ("nv12", None, [16, 128, 128]),
        ("p010", None, [64, 512, 512]),
        ("yuv420p10", "full", [0, 512, 512]),
        ("yuyv422", None, [16, 128, 128]),
        ("gray", None, [0]),
        ("argb", None, [0, 0, 0, 255]),
    ],
)
def test_clear_sets_black(device, format, range, black):
    frame = frame_of(noise_picture(format, 10, 7, range=range), device)
    frame.clear()
    assert [np.unique(plane).tolist() for plane in codes_of(frame).values()] == [[code] for code in black]


def test_from_buffer_binds_offsets_and_pitches_without_a_copy(device):
    host = noise(3 + 50 * 30 + 47 * 10 + 34)
    buffer = put(host, device)
    frame = Frame.from_buffer(buffer, "nv12", 33, 21, offsets=(3, 3 + 50 * 30), pitches=(50, 47), matrix="bt709")
    luma = host[3 + 50 * np.arange(21)[:, None] + np.arange(33)]
    chroma = host[1503 + 47 * np.arange(11)[:, None] + np.arange(34)].reshape(11, 17, 2)
    picture = reference.Picture(reference.unpack([luma, chroma], FORMATS["nv12"]), "nv12", matrix="bt709")
    assert_holds(frame, picture)
    assert_right_frame(cudascale.scale(frame, width=20), reference.scale_picture(picture, width=20))
    frame.clear()
    assert get(buffer)[[2, 3, -1]].tolist() == [host[2], 16, 128]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("format", ["yuv420p", "p010", "rgb24"])
def test_from_buffer_reads_tightly_packed_bytes(kind, format):
    picture = noise_picture(format, 33, 21)
    raw = b"".join(plane.tobytes() for plane in reference.pack(picture.codes, picture.layout))
    assert_holds(Frame.from_buffer(kind(raw), format, 33, 21), picture)


def test_to_and_copy_from_cross_devices(device):
    picture = noise_picture("p010", 33, 21, **TAGS)
    moved = frame_of(picture).to(device)
    assert moved.device.startswith(device)
    assert_holds(moved.to("cpu"), picture)
    for source, target in [(moved, "cpu"), (frame_of(picture), device), (moved, device)]:
        copy = Frame.empty("p010", 33, 21, device=target, **TAGS)
        copy.copy_from(source)
        assert_holds(copy, picture)


def test_map_gives_host_arrays_and_writes_them_back(device):
    picture = noise_picture("nv12", 33, 21)
    frame = frame_of(picture, device)
    with frame.map() as planes:
        assert all(isinstance(plane, np.ndarray) for plane in planes)
        assert np.array_equal(planes[0], picture.codes["Y"])
        planes[1][..., 1] = 5
    assert (codes_of(frame)["V"] == 5).all()
    assert np.array_equal(codes_of(frame)["U"], picture.codes["U"])


def test_repr_shows_the_meaning_and_no_pixels():
    words = repr(frame_of(noise_picture("nv12", 330, 210, matrix="bt709")))
    assert all(fact in words for fact in ("nv12", "330x210", "cpu", "bt709"))
    assert len(words) < 200


def test_tags_take_ffmpegs_names_and_numbers():
    planes = [noise((4, 4))]
    assert Frame(planes, "gray", matrix="bt2020nc", range="pc", transfer="smpte2084").color == (
        Frame(planes, "gray", matrix=9, range=2, transfer=16).color
    )
    frame = Frame(planes, "gray", matrix="bt2020nc", range="tv", transfer="arib-std-b67", primaries=2)
    assert (frame.matrix, frame.range, frame.transfer, frame.primaries) == ("bt2020", "limited", "hlg", None)


@pytest.mark.parametrize(
    "format", ["yuv420p", "nv12", "p010", "yuva444p10", "gbrp", "bgra", "rgb48", "gray16", "uyvy422"]
)
def test_a_trip_through_pyav_keeps_pixels_and_tags(format):
    tags = TAGS if FORMATS[format].family == "yuv" else {"transfer": "srgb"}
    picture = noise_picture(format, 34 if format == "uyvy422" else 33, 21, **tags)
    theirs = frame_of(picture).to_av()
    gc.collect()
    assert (theirs.width, theirs.height) == picture.size
    ours = Frame.from_av(theirs)
    del theirs
    gc.collect()
    assert_holds(ours, picture)


def test_from_av_shares_memory_and_takes_overrides():
    theirs = av.VideoFrame(32, 16, "yuv420p")
    ours = Frame.from_av(theirs, matrix="bt709")
    assert ours.planes[0].ctypes.data == theirs.planes[0].buffer_ptr
    assert (ours.matrix, ours.range) == ("bt709", None)


def test_scaling_a_pyav_frame_gives_one_with_its_time(device):
    picture = noise_picture("yuv420p", 64, 36, matrix="bt709", range="limited")
    theirs = frame_of(picture).to_av()
    theirs.pts, theirs.time_base = 7, Fraction(1, 25)
    result = cudascale.scale(theirs, width=33, device=device)
    assert isinstance(result, av.VideoFrame)
    assert (result.format.name, result.pts, result.time) == ("yuv420p", 7, pytest.approx(0.28))
    assert (result.colorspace, result.color_range) == (1, 1)
    assert_right_frame(Frame.from_av(result), reference.scale_picture(picture, width=33))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["nv12", "p010"])
def test_a_cuda_frame_stays_on_the_gpu_through_pyav(format):
    picture = noise_picture(format, 128, 72, matrix="bt709", range="limited")
    theirs = frame_of(picture).to("cuda").to_av()
    assert theirs.format.name == "cuda"
    assert_holds(Frame.from_av(theirs), picture)
    result = cudascale.scale(theirs, width=64)
    assert result.format.name == "cuda"
    assert_right_frame(Frame.from_av(result), reference.scale_picture(picture, width=64))
