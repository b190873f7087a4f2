"""How far the luma of --scale-cuda lies from that of FFmpeg's scale_cuda. Needs a GPU, and FFmpeg 9 on PATH.

python -m benchmarks.scale_cuda_pixels
"""

import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np

import cudascale
from benchmarks.harness import machine
from benchmarks.harness.processes import FFMPEG_ON_CUDA, has_ffmpeg
from benchmarks.harness.row import Row
from benchmarks.harness.run import make_parser, run, skip
from cudascale.video.plan.scale_cuda import parse_scale_cuda, resolve_scale_cuda

WIDTH, HEIGHT = 960, 540
SIZES = {"down": "w=640:h=-2", "up": "w=iw*1.6:h=-2"}
CURVES = ["nearest", "bilinear", "bicubic", "bicubic:param=0.5", "lanczos", "lanczos:param=2", "lanczos:use_filters=0"]


def make_luma() -> np.ndarray:
    """Rings up to half the Nyquist rate, hard edges and grain: harder than any camera's picture."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    rings = 45 * np.cos((x * x + y * y) * np.pi / (4 * np.hypot(WIDTH, HEIGHT)))
    squares = 80 * ((x // 37 + y // 29) % 2)
    grain = np.random.default_rng(0).normal(0, 4, rings.shape)
    return (86 + rings + squares + grain).round().clip(16, 235).astype(np.uint8)


def run_ffmpeg(picture: np.ndarray, options: str) -> np.ndarray:
    arguments = (
        f"-f rawvideo -pix_fmt nv12 -s {WIDTH}x{HEIGHT} "
        f"-i - -vf hwupload,scale_cuda={options},hwdownload,format=nv12 -f rawvideo -"
    )
    done = subprocess.run(
        [*FFMPEG_ON_CUDA, *arguments.split()], input=picture.tobytes(), stdout=subprocess.PIPE, check=True
    )
    return np.frombuffer(done.stdout, np.uint8)


def rows(device: str) -> Iterator[Row]:
    if problem := machine.gpu_problem():
        skip(problem)
    if not has_ffmpeg():
        skip("scale_cuda needs FFmpeg on PATH")
    picture = np.concatenate([make_luma(), np.full((HEIGHT // 2, WIDTH), 128, np.uint8)])
    frame = cudascale.Frame.from_buffer(picture, "nv12", WIDTH, HEIGHT)

    def compare(curve: str, direction: str) -> Row:
        options = f"{SIZES[direction]}:interp_algo={curve}"
        width, height, _, chosen = resolve_scale_cuda(parse_scale_cuda(options), WIDTH, HEIGHT, Fraction(1))
        ours = cudascale.scale(frame, width=width, height=height, filter=chosen, device=device).planes[0]
        theirs = run_ffmpeg(picture, options).reshape(height * 3 // 2, width)[:height]
        error = ours.astype(float) - theirs
        distance = np.abs(error)
        shares = {"Equal, %": 100 * np.mean(distance == 0), "Within 1, %": 100 * np.mean(distance <= 1)}
        return Row(f"`{curve}`, {direction}", distance.max(), "codes", figures=shares | {"Mean": error.mean()})

    with ThreadPoolExecutor(8) as pool:
        for row in [pool.submit(compare, curve, direction) for curve in CURVES for direction in SIZES]:
            yield row.result()


def main() -> None:
    parser = make_parser("scale_cuda_pixels", __doc__)
    parser.add_argument("--device", default="cuda")
    settings = parser.parse_args()
    run(settings, lambda: {"scale-cuda": rows(settings.device)})


if __name__ == "__main__":
    main()
