"""The CPU's resizers, on one thread. Each gives one call that processes `count` frames, or None.

swscale and zimg convert formats too. OpenCV and Pillow are timed only where the job is resizing alone.
"""

from typing import Any

import numpy as np

from benchmarks.harness.timing import Call
from benchmarks.scaling.cases import Case
from benchmarks.scaling.peers import SAME_WIDTH, planes_to_resize
from benchmarks.scaling.workload import make_source, samples
from tests.reference import FORMATS


def swscale(case: Case, count: int) -> Call:
    from av import VideoFormat
    from av.video.reformatter import VideoReformatter

    batch, reformatter = make_source(case, count, "cpu"), VideoReformatter()
    frames = [_with_aligned_rows(batch[index]) for index in range(count)]
    format = VideoFormat(case.extras.get("format", case.source)).name
    options = {"format": format, "interpolation": SAME_WIDTH[case.filter].upper(), "threads": 1}

    def run() -> None:
        for frame in frames:
            reformatter.reformat(frame, *case.to, **options)

    return run


def _with_aligned_rows(frame: Any) -> Any:
    """A PyAV frame from FFmpeg's own allocator, which is how swscale is fastest."""
    import av

    copy = av.VideoFrame(frame.width, frame.height, frame.format)
    for plane, target in zip(frame.planes, copy.planes, strict=True):
        rows = plane.reshape(len(plane), -1).view(np.uint8)
        np.frombuffer(target, np.uint8).reshape(len(plane), -1)[:, : rows.shape[1]] = rows
    return copy


def zimg(case: Case, count: int) -> Call | None:
    """Through VapourSynth, whose frames are always planar, and of even size where they are subsampled."""
    import vapoursynth as vs

    target, filter = case.extras.get("format", case.source), SAME_WIDTH[case.filter]
    if np.any(np.mod([case.size, case.to], [FORMATS[case.source].subsampling, FORMATS[target].subsampling])):
        return None

    def planar(name: str) -> int:
        layout = FORMATS[name]
        kind = vs.FLOAT if layout.depth == 32 else vs.INTEGER
        shifts = (step.bit_length() - 1 for step in layout.subsampling)
        return vs.core.query_video_format(getattr(vs, layout.family.upper()), kind, layout.depth, *shifts).id

    vs.core.num_threads = 1
    blank = vs.core.std.BlankClip(None, *case.size, format=planar(case.source), length=count, keep=True)
    frames = [blank.get_frame(0).copy() for _ in range(count)]
    for plane in (np.asarray(plane) for frame in frames for plane in frame):
        plane[...] = samples(plane.shape, case.source, "cpu") / 2 ** FORMATS[case.source].shift
    matrices = {
        key: "709"
        for key, name in [("matrix_in_s", case.source), ("matrix_s", target)]
        if FORMATS[name].family != "rgb"
    }
    clip = getattr(vs.core.resize, filter.capitalize())(
        blank.std.ModifyFrame(blank, lambda n, f: frames[n]),
        *case.to,
        format=planar(target),
        resample_filter_uv=filter,
        **matrices,
    )
    clip.std.SetVideoCache(mode=0)

    def run() -> None:
        for index in range(count):
            clip.get_frame(index)

    return run


def opencv(case: Case, count: int) -> Call | None:
    """INTER_AREA when shrinking, since its other filters do not antialias."""
    import cv2

    cv2.setNumThreads(1)
    enlarging = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC, "lanczos": cv2.INTER_LANCZOS4}
    filter = cv2.INTER_AREA if case.to < case.size else enlarging[SAME_WIDTH[case.filter]]
    return _resize_alone(case, count, np.asarray, lambda image, size: cv2.resize(image, size, interpolation=filter))


def pillow(case: Case, count: int) -> Call | None:
    from PIL import Image

    if FORMATS[case.source].depth > 8 and len(FORMATS[case.source].planes[0]) > 1:
        return None
    filter = Image.Resampling[SAME_WIDTH[case.filter].upper()]
    return _resize_alone(case, count, Image.fromarray, lambda image, size: image.resize(size, filter))


def _resize_alone(case: Case, count: int, wrap: Any, resize: Any) -> Call | None:
    if case.extras:
        return None
    images = [(wrap(image.squeeze()), size) for batch, size in planes_to_resize(case, count, "cpu") for image in batch]

    def run() -> None:
        for image, size in images:
            resize(image, size)

    return run


PEERS = {"swscale": swscale, "zimg": zimg, "opencv": opencv, "pillow": pillow}
