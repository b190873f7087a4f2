"""What can be checked without a GPU: that kernels compile, and that the right one is chosen and fits."""

import ctypes
import itertools
import re

import numpy as np
import pytest

from cudascale import Frame, Scaler, TensorScaler
from cudascale.backends.cuda.params import CUDAScaleKernelParams, sized_structs
from cudascale.backends.cuda.select import tiling
from cudascale.backends.cuda.select.launch_plan import LaunchPlan
from cudascale.backends.cuda.select.variant import pack_variant
from cudascale.core.color import SITES
from cudascale.core.formats import FORMATS
from tests.backends.cuda.offline import GPUS, choice_for, cubin

# Between them these take every branch that the kernels decide at compile time.
CALLS = {
    "video": (Frame.empty("nv12", 640, 360), {"width": 320, "filter": "lanczos"}),
    "tensor": (
        Frame.empty("p010", 1280, 720, transfer="hlg"),
        {"kind": TensorScaler, "width": 64, "height": 64, "fit": "pad", "dtype": "float16"},
    ),
    "alpha": (Frame.empty("yuva420p", 64, 64), {"width": 40, "rotate": 90, "linear": True, "format": "rgba"}),
    "deep": (Frame.empty("yuv444p12", 64, 64), {"width": 40, "format": "yuyv422"}),
    "float": (np.empty((64, 64), np.float32), {"width": 100}),
}


@pytest.mark.parametrize("gpu", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("call", CALLS)
def test_the_tensor_core_kernel_compiles(gpu, call):
    source, options = CALLS[call]
    choice = choice_for(source, gpu, **options)
    assert choice.variant.kernel == "tensor-core"
    variant = choice.variant.having(ALIGNED=gpu == "sm_90", RAGGED=gpu == "sm_80" and call == "float")
    assert cubin(variant.source(), gpu).startswith(b"\x7fELF")


@pytest.mark.parametrize(("gpu", "terms"), [("sm_80", 1), ("sm_90", 2), ("sm_120", 3)])
def test_the_packing_kernel_compiles(gpu, terms):
    assert cubin(pack_variant(terms).source(), gpu).startswith(b"\x7fELF")


@pytest.mark.parametrize(("gpu", "call"), [*zip(GPUS, CALLS, strict=False), ("sm_75", "float")])
def test_the_general_kernel_compiles(gpu, call):
    source, options = CALLS[call]
    choice = choice_for(source, "sm_75", **options)
    assert choice.variant.kernel == "general"
    assert cubin(choice.variant.source(), gpu).startswith(b"\x7fELF")


def test_a_struct_that_drifts_from_its_mirror_does_not_compile():
    choice = choice_for(CALLS["float"][0], "sm_75", width=9)
    swapped = choice.variant.source().replace("int src_left, src_top,", "int src_top, src_left,")
    with pytest.raises(Exception, match="CUDAScaleKernelParams::src_left differs"):
        cubin(swapped, "sm_75")


@pytest.mark.parametrize(
    ("constant", "message"),
    [("OPERAND_BYTES", "kept chunks differ"), ("_SUM_BYTES", "partial sums differ"), ("_SPARE_BYTES", "patch differs")],
)
def test_shared_memory_that_python_sizes_otherwise_does_not_compile(monkeypatch, constant, message):
    monkeypatch.setattr(tiling, constant, getattr(tiling, constant) + 256)
    choice = choice_for(np.empty((64, 640), np.float32), width=32, height=32)
    with pytest.raises(Exception, match=message):
        cubin(choice.variant.source(), "sm_90")


def test_a_general_kernel_with_too_little_shared_memory_does_not_compile():
    choice = choice_for(CALLS["float"][0], "sm_75", width=9)
    with pytest.raises(Exception, match="reserves too little"):
        cubin(choice.variant.having(FILTERED_BYTES=choice.tiling.shared_bytes - 1).source(), "sm_75")


@pytest.mark.parametrize(("kernel", "gpu"), [("general", "sm_75"), ("tensor-core", "sm_90"), ("pack", None)])
def test_the_header_lists_the_macros_that_python_defines(kernel, gpu):
    variant = choice_for(CALLS["video"][0], gpu, width=320).variant if gpu else pack_variant(1)
    assert variant.kernel == kernel
    preamble, header, *files = re.split(r"#line 1 .*\n", variant.source())
    listed = [
        name
        for kernels, entries in re.findall(r"// \[(.*)\]\n((?://   .*\n)+)", header)
        if kernel in kernels.split(", ")
        for name in re.findall(r"//   (\w+) +\w", entries)
    ]
    assert sorted(listed) == sorted(re.findall(r"#define (\w+)", preamble))
    code = re.sub(r"//.*", "", "".join(files))
    assert set(listed) <= set(re.findall(r"\w+", code))


def test_a_pass_with_a_third_input_is_refused():
    ((plan, source, target),) = Scaler(width=8)._runner.plan_for(CALLS["float"][0], None).parts
    (stage,) = plan.stages
    passes = tuple(one._replace(inputs=one.inputs * 3) for one in stage.passes)
    with pytest.raises(NotImplementedError, match="at most 2 inputs"):
        LaunchPlan(plan._replace(stages=(stage._replace(passes=passes),)), source, target, GPUS["sm_90"], 0)


def test_the_parameter_block_is_laid_out_as_ffmpegs():
    offsets = {name: field[1] for name, field in np.dtype(CUDAScaleKernelParams).fields.items()}
    ints = "dst_width dst_height dst_pitch src_left src_top src_width src_height param mpeg_range src_depth"
    expected = dict(zip([*ints.split(), "src_storage_max"], range(64, 108, 4), strict=True))
    assert offsets == {"src_tex": 0, "dst": 32, **expected, "weights": 112, "offsets": 120, "filter_size": 128}
    assert ctypes.sizeof(CUDAScaleKernelParams) == 136


def test_every_launch_fits_the_4_kb_of_a_kernels_arguments():
    formats = ["gray", "nv12", "yuv420p", "yuva420p", "yuva444p10", "gbrap", "rgb0", "yuyv422"]
    for source, target, (transfer, linear) in itertools.product(
        formats, formats, [("hlg", 0), ("srgb", 0), ("hlg", 1)]
    ):
        frame = Frame.empty(source, 8, 8, transfer="hlg", matrix="bt601")
        matrix = "rgb" if "gb" in target else "bt709"
        choice = choice_for(frame, width=4, format=target, transfer=transfer, matrix=matrix, linear=linear)
        assert ctypes.sizeof(sized_structs(*choice.counts).launch) <= 4096
        assert max(len(route.step_data.tables) for route in choice.routes) <= 6


@pytest.mark.parametrize("site", SITES)
def test_the_tables_of_a_side_are_the_interpolation_that_kernels_do(site):
    """One format stands for each kind of grid, so a new one that kernels cannot interpolate fails here."""
    subsampled = [each for each in FORMATS.values() if each.subsampling != (1, 1) and each.components[1].every == 1]
    grids = {(each.subsampling, each.has_alpha): each for each in subsampled}
    calls = [(each.name, linear) for each in grids.values() for linear in {True, not each.has_alpha}]
    for (name, linear), size in itertools.product(calls, (1, 8, 13)):
        choice = choice_for(Frame.empty(name, size, size, chroma_location=site), width=4, linear=linear)
        (side,) = {route.side.read for route in choice.routes if route.side}
        assert side.left == side.top == 0
        for axis in side.x, side.y:
            samples, (weights, offsets) = np.random.default_rng(0).random(axis.size), axis.table()
            tabled = [row @ samples[offset:][: len(row)] for row, offset in zip(weights, offsets, strict=True)]
            places = (round(8 * axis.start) + round(8 * axis.ratio) * np.arange(axis.count)) / 8
            assert tabled == pytest.approx(np.interp(places, range(axis.size), samples))
            assert axis.ratio != 1 or axis.start == 0


@pytest.mark.parametrize("gpu", ["sm_80", "sm_120"])
def test_tiles_fit_the_shared_memory_of_any_gpu(gpu):
    rng, kernels = np.random.default_rng(0), set()
    for _ in range(40):
        width, height, *size = np.exp(rng.uniform(0, np.log(3000), 4)).astype(int).tolist()
        frame = Frame.empty(["nv12", "p016", "rgba64", "gbrpf32"][rng.integers(4)], width, height)
        choice = choice_for(frame, gpu, width=size[0], height=size[1], filter="lanczos")
        assert choice.tiling.shared_bytes <= GPUS[gpu].shared_bytes - 1024
        kernels.add(choice.variant.kernel)
    assert kernels == {"general", "tensor-core"}


def test_new_sizes_seldom_mean_new_variants():
    rng, frame = np.random.default_rng(1), Frame.empty("nv12", 1920, 1080)
    sizes = rng.integers(96, 2000, (200, 2)).tolist()
    assert len({choice_for(frame, width=width, height=height).variant for width, height in sizes}) <= 20


@pytest.mark.parametrize(
    ("source", "options", "terms"),
    [("nv12", {}, 1), ("p010", {}, 1), ("p010", {"format": "gbrp10"}, 2), ("p016", {}, 2), ("gbrpf32", {}, 3)],
)
def test_precision_grows_with_what_the_result_can_show(source, options, terms):
    assert choice_for(Frame.empty(source, 64, 64), width=50, **options).terms == terms
