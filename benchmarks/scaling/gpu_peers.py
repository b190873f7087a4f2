"""The GPU's antialiasing resizers. Each function gives the calls that process `count` frames, or None."""

import re
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.processes import FFMPEG_ON_CUDA, has_ffmpeg
from benchmarks.harness.timing import Call
from benchmarks.scaling.cases import Case
from benchmarks.scaling.peers import SAME_WIDTH, planes_to_resize
from benchmarks.scaling.workload import cupy, samples


def _interpolation(cvcuda: Any, filter: str) -> Any:
    return getattr(cvcuda.Interp, {"bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS"}[SAME_WIDTH[filter]])


def _hq_resize(source: Any, out: Any, filter: str) -> Call:
    import cvcuda

    tensors = cvcuda.as_tensor(out, "NHWC"), cvcuda.as_tensor(source, "NHWC")
    return partial(cvcuda.hq_resize_into, *tensors, antialias=True, interpolation=_interpolation(cvcuda, filter))


def _pillowresize(source: Any, out: Any, filter: str) -> Call:
    import cvcuda

    # The format sizes the operator's workspace, so a wider type is given one that is at least as large.
    names = {1: "U8", 3: "RGB8", 4: "RGBA8"} if source.dtype == np.uint8 else {1: "F32", 3: "RGBf32"}
    format = getattr(cvcuda.Format, names.get(source.shape[3], "RGBAf32"))
    tensors = cvcuda.as_tensor(out, "NHWC"), cvcuda.as_tensor(source, "NHWC")
    return partial(cvcuda.pillowresize_into, *tensors, format, _interpolation(cvcuda, filter))


def _torch(source: Any, out: Any, filter: str) -> Call | None:
    if SAME_WIDTH[filter] == "lanczos":
        return None
    import torch

    source, out = (torch.from_dlpack(array).permute(0, 3, 1, 2) for array in (source, out))
    resize = partial(torch.nn.functional.interpolate, size=out.shape[2:], mode=SAME_WIDTH[filter], antialias=True)
    if source.is_floating_point():
        return partial(resize, source)
    working = torch.float16 if source.dtype == torch.uint8 else torch.float32
    return lambda: out.copy_(resize(source.to(working)).round_().clamp_(0, torch.iinfo(out.dtype).max))


def _plane_by_plane(resizer: Callable, case: Case, count: int, calls: int = 1) -> list[Call] | None:
    """`calls` splits the batch, down to a frame a call."""
    made = []
    for source, (width, height) in planes_to_resize(case, count, "cuda"):
        out = cupy().empty((len(source), height, width, source.shape[3]), source.dtype)
        share = len(source) // calls
        made += [
            resizer(source[at : at + share], out[at : at + share], case.filter) for at in range(0, len(out), share)
        ]
    return made if all(made) else None


RESIZERS = {
    "hq_resize": partial(_plane_by_plane, _hq_resize),
    "pillowresize": partial(_plane_by_plane, _pillowresize),
    "torch": partial(_plane_by_plane, _torch),
}


def cvcuda_chain(case: Case, count: int) -> list[Call]:
    """NV12 to a normalised planar float16 tensor, in CV-CUDA's five steps."""
    import cvcuda

    def empty(shape: tuple[int, ...], dtype: str, layout: str = "NHWC") -> Any:
        return cvcuda.as_tensor(cupy().empty((count, *shape), dtype), layout)

    (width, height), small = case.size, case.to[::-1]
    nv12 = cvcuda.as_tensor(samples((count, height * 3 // 2, width, 1), "uint8", "cuda"), "NHWC")
    rgb, resized, normalised = empty((height, width, 3), "uint8"), *(empty((*small, 3), "float32") for _ in range(2))
    halves, planar = empty((*small, 3), "float16"), empty((3, *small), "float16", "NCHW")
    mean, gain = [255 * value for value in case.extras["mean"]], [1 / (255 * value) for value in case.extras["std"]]
    return [
        partial(cvcuda.advcvtcolor_into, rgb, nv12, cvcuda.ColorConversion.YUV2RGB_NV12, cvcuda.ColorSpec.BT709),
        partial(cvcuda.hq_resize_into, resized, rgb, antialias=True, interpolation=_interpolation(cvcuda, case.filter)),
        partial(cvcuda.normalize_into, normalised, resized, mean, gain),
        partial(cvcuda.convertto_into, halves, normalised),
        partial(cvcuda.reformat_into, planar, halves),
    ]


def cvcuda_crops(images: list, out: Any, filter: str, next_crops: Callable, wrap_each_call: bool) -> list[Call]:
    """A variable-shape batch. CV-CUDA must wrap arrays before use, which it can skip for ones that it has seen."""
    import cvcuda

    wrapped, target = (cvcuda.as_images(list(arrays), cvcuda.Format.RGB8) for arrays in (images, out))

    def run() -> None:
        source = cvcuda.as_images(images, cvcuda.Format.RGB8) if wrap_each_call else wrapped
        roi = [(top, left, top + down, left + across) for left, top, across, down in next_crops()]
        cvcuda.hq_resize_into(target, source, antialias=True, interpolation=_interpolation(cvcuda, filter), roi=roi)

    return [run]


def scale_cuda(case: Case) -> float | None:
    """Microseconds a frame for FFmpeg's filter on frames that stay on the GPU. It has rgb0 but no rgb24."""
    if case.extras or not has_ffmpeg():
        return None
    format = {"rgb24": "rgb0"}.get(case.source, case.source)
    curve = case.filter + (":param=0.5" if case.filter == "bicubic" else "")
    frames = "testsrc2=s={}x{},trim=end_frame=16".format(*case.size)
    scaler = "scale_cuda={}:{}".format(*case.to) + f":interp_algo={curve}"
    graph = f"{frames},format={format},hwupload,loop=-1:16,{scaler}"
    return steady_frame_time(["-filter_complex", graph])


def steady_frame_time(arguments: list[str]) -> float:
    """From FFmpeg's progress reports over half a second, once start-up is past and its launch queue is full."""
    command = [*FFMPEG_ON_CUDA, "-progress", "pipe:1", "-stats_period", "0.1", *arguments]
    command += ["-frames:v", "1000000", "-f", "null", "-"]
    first = None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if (match := re.match(r"frame=(\d+)", line)) and int(match[1]) > 1000:
                frame, now = int(match[1]), time.perf_counter()
                first = first or (frame, now)
                if now - first[1] > 0.45:
                    process.kill()
                    return (now - first[1]) * 1e6 / (frame - first[0])
        raise RuntimeError(process.stderr.read())
