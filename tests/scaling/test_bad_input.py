"""Bad input gets a cudascale.Error that names the cause, before any memory is touched."""

import numpy as np
import pytest

import cudascale
from cudascale import Frame, fill_border, scale, to_tensor
from cudascale.memory.devices import cuda_problem
from tests.arrays import frame_of, get, noise, noise_picture, put

NAN, INF = float("nan"), float("inf")
IMAGE = noise((20, 30, 3))
LUMA, CHROMA = noise((20, 30)), noise((10, 15, 2))
NV12 = Frame([LUMA, CHROMA], "nv12")
SIZE = {"width": 15, "height": 10}


def refused(call, *arguments, saying, **options):
    with pytest.raises(cudascale.Error, match=f"(?i){saying}") as caught:
        call(*arguments, **options)
    assert isinstance(caught.value, ValueError | TypeError)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("width", value) for value in (0, -2, 1.5, NAN, "720", True, 32769)),
        *(("crop", value) for value in [(NAN, 0, 5, 5), (0, 0, INF, 5), (0, 0, 0, 5), (0, 0, 5, -1), (0, 0, 5), "all"]),
        *(("crop", value) for value in [(-1, 0, 5, 5), (26, 0, 5, 5), (0, 20, 5, 1)]),
        *(("background", value) for value in ("mauve", (1, 2), NAN, 256, -1)),
        *(("sample_aspect", value) for value in (0, -1, NAN, "wide")),
        ("filter", "lanzcos"),
        ("filter", 3),
        ("fit", "cover"),
        ("edge", "wrap"),
        ("rotate", 45),
        ("flip", "both"),
        ("layout", "whc"),
        ("layout", "nchw"),
        ("device", "tpu"),
        ("format", "rgb24"),
    ],
)
def test_a_bad_option_is_named_and_out_is_untouched(device, name, value):
    out = put(np.full((10, 15, 3), 7, np.uint8), device)
    options = SIZE | {"fit": "pad", name: value}
    refused(scale, put(IMAGE, device), out=out, saying=f"{name}|{value}x10", **options)
    assert (get(out) == 7).all()


@pytest.mark.parametrize("name", ["format", "matrix", "range", "transfer", "primaries", "chroma_location"])
def test_an_unknown_tag_or_format(name):
    refused(scale, NV12, saying="nonsense", **SIZE, **{name: "nonsense"})
    refused(Frame, [LUMA, CHROMA], saying="nonsense", **{"format": "nv12", name: "nonsense"})


def test_an_unknown_name_comes_with_the_choices():
    refused(cudascale.Scaler, width=10, filter="lanzcos", saying="lanczos")
    refused(cudascale.Scaler, width=10, fit="cover", saying="stretch")


def test_a_colour_tag_on_an_array_points_to_frames():
    refused(scale, IMAGE, matrix="bt709", saying="Frame", **SIZE)


def test_tags_that_cannot_describe_an_rgb_result_are_not_taken_for_the_sources():
    refused(scale, NV12, format="rgb24", matrix="bt709", saying="source")
    refused(to_tensor, NV12, matrix="bt709", saying="source")
    refused(to_tensor, NV12, range="limited", saying="source")


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_a_pillow_image_whose_samples_are_not_colours(mode):
    image = pytest.importorskip("PIL.Image").fromarray(IMAGE).convert(mode)
    refused(to_tensor, image, saying="convert", **SIZE)


def test_an_unknown_option():
    refused(scale, IMAGE, widht=10, saying="widht")
    refused(to_tensor, IMAGE, widht=10, saying="widht")


@pytest.mark.parametrize("options", [{"radius": 0}, {"radius": NAN}, {"b": NAN}, {"c": INF}])
def test_bad_filter_parameters(options):
    refused(
        cudascale.Lanczos if "radius" in options else cudascale.Bicubic, saying=f"needs {min(options)} from", **options
    )


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        (np.zeros((20, 30)), "float64"),
        (np.zeros((20, 30), np.int32), "int32"),
        (np.zeros((20, 30), bool), "bool"),
        (np.zeros((20, 30), ">u2"), ">u2|byte order|endian"),
        (np.zeros(30, np.uint8), "30|dimension|ax[ei]s"),
        (np.zeros((1, 2, 20, 30, 3), np.uint8), "30|dimension|ax[ei]s"),
        (np.zeros((0, 30), np.uint8), "0|empty"),
        (np.zeros((2, 3, 20, 30), np.uint8), "nchw"),
        (np.zeros((3, 20, 30), np.uint8), "chw"),
        (np.broadcast_to(np.uint8(0), (2, 32769)), "32,?768"),
        (np.broadcast_to(np.uint8(0), (32768, 8193)), "pixels"),
        ("picture.png", "str"),
        (None, "None"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source(source, saying):
    refused(scale, source, saying=saying, **SIZE)
    refused(to_tensor, source, saying=saying, **SIZE)


def test_a_result_past_the_limits_is_refused_before_it_is_allocated():
    refused(scale, IMAGE, width=32768, height=8193, saying="pixels")
    refused(scale, IMAGE, height=32768, saying="32,?768")
    refused(Frame.empty, "nv12", 32769, 2, saying="32,?768")
    refused(Frame.empty, "nv12", 32768, 8193, saying="pixels")


@pytest.mark.parametrize(
    ("planes", "format"),
    [
        ([LUMA], "nv12"),
        ([LUMA, CHROMA, CHROMA], "nv12"),
        ([LUMA, CHROMA[:9]], "nv12"),
        ([LUMA, CHROMA[..., 0]], "nv12"),
        ([LUMA, CHROMA], "p010"),
        ([LUMA, CHROMA.astype(np.uint16)], "nv12"),
        ([LUMA[None], CHROMA], "nv12"),
        ([np.stack([LUMA] * 2), np.stack([CHROMA] * 3)], "nv12"),
        ([IMAGE], "rgba"),
        ([], "gray"),
    ],
)
def test_planes_that_do_not_fit_their_format(planes, format):
    refused(Frame, planes, format, saying=format)


@pytest.mark.parametrize(
    ("size", "options", "saying"),
    [
        (899, {}, "buffer has 899 bytes"),
        (900, {"offsets": (0, 601)}, "ends at byte 901"),
        (900, {"offsets": (-1, 600)}, "starts at byte -1"),
        (900, {"offsets": (0,)}, "offsets needs a value for each"),
        (900, {"pitches": (29, 30)}, "pitch cannot be 29"),
        (900, {"pitches": (32, 32)}, "ends at byte 958"),
        (900, {"pitches": (2**62, 30)}, "buffer has 900 bytes"),
    ],
)
def test_a_short_buffer_or_a_bad_offset_or_pitch(device, size, options, saying):
    refused(Frame.from_buffer, put(np.zeros(size, np.uint8), device), "nv12", 30, 20, saying=saying, **options)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((10, 16, 3), "u1"), ((10, 15), "u1"), ((10, 15, 4), "u1"), ((2, 10, 15, 3), "u1"), ((10, 15, 3), "u2")],
)
def test_an_out_of_the_wrong_shape_or_type_even_after_a_good_call(device, shape, dtype):
    scaler, source = cudascale.Scaler(**SIZE), put(IMAGE, device)
    scaler(source, out=put(np.zeros((10, 15, 3), np.uint8), device))
    out = put(np.zeros(shape, dtype), device)
    refused(scaler, source, out=out, saying="^out is .*, but the result is")
    assert not get(out).any()


def test_an_out_of_the_wrong_kind_or_format():
    refused(
        scale, NV12, out=Frame.empty("yuv420p", 15, 10), format="nv12", saying="^out is .*, but the result is", **SIZE
    )
    refused(scale, NV12, out=Frame.empty("nv12", 16, 10), saying="^out is .*, but the result is", **SIZE)
    refused(scale, NV12, out=np.zeros((10, 15), np.uint8), saying="^out is .*, but the result is", **SIZE)
    refused(scale, IMAGE, out=Frame.empty("nv12", 15, 10), saying="^out is .*, but the result is", **SIZE)
    refused(scale, [IMAGE, IMAGE], out=[np.zeros((10, 15, 3), np.uint8)], saying="as many for out", **SIZE)
    refused(to_tensor, IMAGE, out=np.zeros((10, 15, 3), np.float32), saying="^out is .*, but the result is", **SIZE)


def test_a_read_only_destination():
    out = np.zeros((10, 15, 3), np.uint8)
    scaler = cudascale.Scaler(**SIZE)
    scaler(IMAGE, out=out)
    out.flags.writeable = False
    refused(scaler, IMAGE, out=out, saying="read-only")
    refused(fill_border, out, 1, saying="read-only")
    frame = Frame.from_buffer(bytes(900), "nv12", 30, 20)
    refused(frame.clear, saying="read-only")
    refused(frame.copy_from, NV12, saying="read-only")


def test_an_out_that_overlaps_the_source(device):
    source = put(IMAGE, device)
    for out in (source[:10, :15], source[:9:-1, 15:]):
        refused(scale, source, out=out, saying="overlap", **SIZE)
    refused(scale, source, out=source, flip="vertical", saying="overlap")
    frame = frame_of(noise_picture("nv12", 30, 20), device)
    out = Frame([put(np.zeros((10, 16), np.uint8), device), frame.planes[1][:5, :8]], "nv12")
    refused(scale, frame, out=out, width=16, height=10, saying="overlap")
    assert np.array_equal(get(source), IMAGE)


def test_neighbours_in_one_allocation_do_not_overlap(device):
    canvas = put(np.full((30, 30, 3), 50, np.uint8), device)
    canvas[20:] = 0
    scale(canvas[:20], out=canvas[20:, :15], **SIZE)
    assert (get(canvas)[20:, :15] == 50).all()


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "int8"},
        {"dtype": "bfloat16"},
        {"order": "whc"},
        {"channels": "yuv"},
        {"mean": (0.5, 0.5)},
        {"mean": NAN},
        {"std": 0},
        {"mean": 0.5, "dtype": "uint8"},
        {"crop": [(0, 0, 5, 5)] * 3},
    ],
    ids=str,
)
def test_bad_tensor_options(options):
    refused(to_tensor, [IMAGE, IMAGE], saying="|".join(options), **SIZE, **options)


def test_a_list_that_cannot_be_one_batch():
    refused(to_tensor, [IMAGE, IMAGE[:10]], width=15, saying="pass both width and height")
    refused(to_tensor, [], saying="list is empty", **SIZE)


@pytest.mark.parametrize(
    ("border", "value", "saying"),
    [
        (-1, 0, "negative"),
        ((1, 2, 3), 0, "1 or 4 numbers"),
        (1.5, 0, "whole number"),
        (10, "replicate", "too wide"),
        (1, "wrap", "not a colour"),
        (1, 256, "does not fit uint8"),
    ],
)
def test_a_bad_border(border, value, saying):
    image = IMAGE.copy()
    refused(fill_border, image, border, value, saying=saying)
    assert np.array_equal(image, IMAGE)


def test_copying_between_unlike_frames():
    refused(Frame.empty("nv12", 32, 20).copy_from, NV12, saying="30x20")
    refused(Frame.empty("nv21", 30, 20).copy_from, NV12, saying="nv12")


def test_asking_for_cuda_never_falls_back():
    device = "cuda:99" if cuda_problem() is None else "cuda"
    with pytest.raises(cudascale.Error, match=r"(?i)cuda|gpu"):
        scale(IMAGE, device=device, **SIZE)


@pytest.mark.gpu
def test_mixed_devices():
    refused(Frame, [put(LUMA, "cuda"), CHROMA], "nv12", saying="cpu")
    refused(scale, put(IMAGE, "cuda"), out=np.zeros((10, 15, 3), np.uint8), saying="cpu", **SIZE)
    refused(scale, IMAGE, out=put(np.zeros((10, 15, 3), np.uint8), "cuda"), saying="cpu", **SIZE)
    refused(to_tensor, [IMAGE, put(IMAGE, "cuda")], saying="cpu", **SIZE)
