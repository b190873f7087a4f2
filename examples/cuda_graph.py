"""Captures a three-size ladder in one CUDA graph, so that each further frame costs a single launch."""

import sys

import cudascale
from cudascale.memory.devices import cuda_problem, load_cupy

if problem := cuda_problem():
    print(f"This example needs a GPU: {problem}")
    sys.exit()

cupy = load_cupy()
with cupy.cuda.Stream(non_blocking=True) as stream:
    source = cudascale.Frame.empty("nv12", 3840, 2160, device="cuda")
    source.clear()

    # A first call compiles and uploads what it needs, which a capture does not allow.
    scalers = [cudascale.Scaler(height=height, filter="lanczos") for height in (1080, 720, 360)]
    ladder = [scaler(source) for scaler in scalers]
    for scaler, out in zip(scalers, ladder, strict=True):
        scaler(source, out=out)

    stream.begin_capture()
    for scaler, out in zip(scalers, ladder, strict=True):
        scaler(source, out=out)
    graph = stream.end_capture()

    source.planes[0].fill(200)  # the next picture goes into the same memory
    graph.launch(stream)
    for out in ladder:
        print(out, "has luma", int(out.planes[0][0, 0]))
