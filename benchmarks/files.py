"""Files and `read`, as whole processes, beside FFmpeg and PyNvVideoCodec where those are installed.

python -m benchmarks.files [ROW...] [--input VIDEO] [--seconds N] [--peers NAME...] [--folder DIR]

The 2160p input is VIDEO's picture stream, looped at 30 frames a second without re-encoding; without --input, it is a
drifting texture with grain. The HEVC and 1080p inputs are made from it. Every command has the same x264 settings and
runs once, after a short run that fills the kernel caches.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

import cudascale
from cudascale import devices

RATE = 30
SIZES = {"1080p": (1920, 1080), "720p": (1280, 720), "360p": (640, 360)}
PEERS = ("ffmpeg-cpu", "ffmpeg-gpu", "pynvvideocodec")
READ = """import sys, cudascale
assert sum(map(len, cudascale.read(sys.argv[1], width=224, height=224))) == int(sys.argv[2])"""
# It only decodes, which is less than `read` does.
THREADED_DECODER = """import sys, PyNvVideoCodec as nvc
decoder, count = nvc.ThreadedDecoder(sys.argv[1], 64, use_device_memory=True), 0
while count < int(sys.argv[2]) and (frames := decoder.get_batch_frames(32)):
    count += len(frames)
assert count == int(sys.argv[2])"""


class Row(NamedTuple):
    input: str
    sizes: tuple[str, ...]  # none for `read`
    target: str
    preset: str = "veryfast"
    seconds: int | None = None
    cores: int | None = None  # and no GPU


ROWS = {
    "720p": Row("2160p", ("720p",), "2.5x"),
    "360p": Row("2160p", ("360p",), "3.5x"),
    "1080p": Row("2160p", ("1080p",), "1.3x"),
    "ladder": Row("2160p", ("1080p", "720p", "360p"), "1.3x"),
    "default": Row("2160p", ("720p",), "1x", preset="fast"),
    "hevc10-720p": Row("hevc10", ("720p",), ""),
    "1080p-360p": Row("1080p", ("360p",), ""),
    "five-seconds": Row("2160p", ("720p",), "within 1 s", seconds=5),
    "two-cores": Row("2160p", ("720p",), "1x", seconds=30, cores=2),
    "two-cores-1080p": Row("1080p", ("360p",), "1x", seconds=30, cores=2),
    "read-2160p": Row("2160p", (), "2.5x"),
    "read-hevc10": Row("hevc10", (), "2.5x"),
    "read-1080p": Row("1080p", (), "2x"),
}


def make_texture(path: Path) -> None:
    random = np.random.default_rng(0)
    texture = cudascale.scale(random.integers(40, 200, (210, 250), np.uint8), width=4000, height=3360)
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", RATE, {"preset": "veryfast", "b": "50M"}, width=3840, height=2160)
        for index in range(RATE):
            pixels = texture[2 * index :, 4 * index :][:3240, :3840] + random.integers(0, 6, (3240, 3840), np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p")))
        output.mux(stream.encode(None))


def loop(source: Path, target: Path, frames: int | None) -> None:
    """Without rotation, which FFmpeg's GPU command would not apply."""
    with av.open(source) as clip, av.open(target, "w") as output:
        stream = output.add_stream_from_template(clip.streams.video[0], opaque=True)
        stream.set_display_rotation(0)
        stream.cctx.framerate = RATE
        packets = [packet for packet in clip.demux(video=0) if packet.size]
        places = np.argsort(np.argsort([packet.pts for packet in packets])).tolist()
        delay = max(position - place for position, place in enumerate(places))
        for index in range(frames or len(packets)):
            lap, position = divmod(index, len(packets))
            packet = packets[position]
            packet.pts, packet.dts, packet.duration = lap * len(packets) + places[position], index - delay, 1
            packet.time_base, packet.stream = Fraction(1, RATE), stream
            output.mux(packet)


def make_input(folder: Path, footage: Path | None, kind: str, seconds: float) -> Path:
    pieces = {name: folder / f"{name}.mp4" for name in ("texture", "2160p", "hevc10", "1080p")}
    if not pieces["2160p"].exists():
        if not footage:
            make_texture(pieces["texture"])
        loop(footage or pieces["texture"], pieces["2160p"], None)
    if not pieces[kind].exists():
        deep = {"codec": "hevc", "format": "yuv420p10", "bitrate": "30M", "preset": "ultrafast"}
        settings = deep if kind == "hevc10" else {"size": "1080p", "bitrate": "12M", "preset": "veryfast"}
        cudascale.scale_file(pieces["2160p"], pieces[kind], device="cpu", **settings)
    if not (path := folder / f"{kind}-{seconds:g}.mp4").exists():
        loop(pieces[kind], path, round(seconds * RATE))
    return path


def commands(row: Row, source: Path, frames: int, folder: Path, has_gpu: bool) -> dict[str, list]:
    if not row.sizes:
        found = {"cudascale": [sys.executable, "-c", READ, source, frames]}
        if has_gpu and find_spec("PyNvVideoCodec"):
            found["pynvvideocodec"] = [sys.executable, "-c", THREADED_DECODER, source, frames]
        return found
    ours = [sys.executable, "-m", "cudascale", source, "-o", folder / "out-{size}.mp4", "-qy", "--preset", row.preset]
    ours += ["--codec", "h264", "--format", "yuv420p", *(f"-s{size}" for size in row.sizes)]
    found = {"cudascale": ours + ["--device", "cpu"] * (not has_gpu)}
    encode = ["-c:v", "libx264", "-crf", 20, "-preset", row.preset, "-movflags", "+faststart"]
    on_gpu = ["-hwaccel", "cuda", "-hwaccel_output_format", "cuda"]
    peers = {"ffmpeg-cpu": ([], "scale={}:{}" + ",format=yuv420p" * (row.input == "hevc10"))}
    peers |= {"ffmpeg-gpu": (on_gpu, "scale_cuda={}:{}:format=nv12,hwdownload,format=nv12")} if has_gpu else {}
    for name, (decode, graph) in peers.items() if shutil.which("ffmpeg") else ():
        found[name] = ["ffmpeg", "-nostdin", "-v", "error", "-y", *decode, "-i", source]
        for size in row.sizes:
            found[name] += ["-vf", graph.format(*SIZES[size]), *encode, folder / f"out-{size}.mp4"]
    return found


def measure(command: list, cores: int | None, has_gpu: bool) -> tuple[float, float, float]:
    """Seconds, and the peak gigabytes on the host and on the GPU."""
    watch = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-lms", "250"]
    watcher = subprocess.Popen(watch, stdout=subprocess.PIPE) if has_gpu else None
    before = int(watcher.stdout.readline()) if watcher else 0
    pin = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    start = time.perf_counter()
    _, status, usage = os.wait4((process := subprocess.Popen([*pin, *map(str, command)])).pid, 0)
    seconds, process.returncode, used = time.perf_counter() - start, status, [before]
    if watcher:
        watcher.terminate()
        used += map(int, watcher.communicate()[0].split())
    if status:
        sys.exit(f"this failed: {' '.join(map(str, command))}")
    return seconds, usage.ru_maxrss * 1024 / 1e9, (max(used) - before) * 2**20 / 1e9


def run_row(name: str, row: Row, arguments: argparse.Namespace, folder: Path) -> str:
    has_gpu = bool(devices.gpu_count()) and not row.cores
    results = {}
    for seconds in 0.1, min(row.seconds or arguments.seconds, arguments.seconds):
        source, frames = make_input(folder, arguments.input, row.input, seconds), round(seconds * RATE)
        for program, command in commands(row, source, frames, folder, has_gpu).items():
            warmed = folder / f"warm-{program}-{row.input}-{'-'.join(row.sizes)}-{has_gpu}"
            if program in ("cudascale", *arguments.peers) and not (seconds == 0.1 and warmed.exists()):
                results[program] = measure(command, row.cores, has_gpu and program == "cudascale")
                warmed.touch()
                for size in row.sizes:
                    with av.open(folder / f"out-{size}.mp4") as result:
                        if (written := result.streams.video[0].frames) != frames:
                            sys.exit(f"{program} wrote {written} of {frames} frames")
    ours, host, gpu = results.pop("cudascale")
    peers = [f"{results[peer][0]:.2f}" if peer in results else "" for peer in PEERS]
    ratio = f"{min(each[0] for each in results.values()) / ours:.2f}x" if results else ""
    cells = name, frames, f"{ours:.2f}", *peers, ratio, row.target, f"{host:.2f}", f"{gpu:.2f}" * has_gpu
    return f"| {' | '.join(map(str, cells))} |"


def cost_of_joins(source: Path, folder: Path) -> str:
    """Luma PSNR is against the scaler's own result, so it measures the encoder alone."""
    scaler, figures = cudascale.Scaler(width=640, height=360), []
    for jobs in 1, 8:
        cudascale.scale_file(source, target := folder / "joins.mp4", size="640x360", jobs=jobs, overwrite=True)
        with av.open(source) as before, av.open(target) as after:
            before.streams.video[0].cctx.thread_type = "AUTO"
            errors = []
            for old, new in zip(before.decode(video=0), after.decode(video=0), strict=True):
                exact, coded = scaler(cudascale.Frame.from_av(old)), cudascale.Frame.from_av(new)
                errors.append(np.mean((exact.planes[0].astype(np.float32) - coded.planes[0]) ** 2))
        figures.append((target.stat().st_size, 10 * np.log10(255**2 / np.mean(errors))))
    (size, psnr), (joined_size, joined_psnr) = figures
    return (
        f"Joins, over {len(errors)} frames to 360p: size {joined_size / size - 1:+.1%} (target within 3%), "
        f"PSNR {joined_psnr - psnr:+.2f} dB from {psnr:.2f} (target within 0.2)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", choices=[*ROWS, "joins"], metavar="ROW", help=", ".join([*ROWS, "joins"]))
    parser.add_argument("--input", type=Path, help="a 3840x2160 H.264 clip to loop")
    parser.add_argument("--seconds", type=float, help="the input's length: 120 with a GPU, and 10 without")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for another run")
    arguments = parser.parse_args()
    arguments.seconds = arguments.seconds or (120 if devices.gpu_count() else 10)
    rows = arguments.rows or [*ROWS, "joins"]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.folder or Path(scratch)).mkdir(exist_ok=True)
        columns = "Row", "Frames", "cudascale, s", *PEERS, "Speed-up", "Target on an H100", "Host GB", "GPU GB"
        print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for name in filter(ROWS.__contains__, rows):
            print(run_row(name, ROWS[name], arguments, folder), flush=True)
        if "joins" in rows:
            print(f"\n{cost_of_joins(make_input(folder, arguments.input, '1080p', arguments.seconds), folder)}")


if __name__ == "__main__":
    main()
