"""Whole programs: the command lines of cudascale and FFmpeg, and the timer that runs them."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

type Command = list[object]

FFMPEG = ["ffmpeg", "-nostdin", "-v", "error"]
FFMPEG_ON_CUDA = [*FFMPEG, "-init_hw_device", "cuda=g", "-filter_hw_device", "g"]
FFMPEG_PEERS = ("ffmpeg-cpu", "ffmpeg-gpu")
SIZES = {"1080p": (1920, 1080), "720p": (1280, 720), "360p": (640, 360)}
CRF = 20
_WATCH_GPU = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-lms", "250"]


@dataclass(frozen=True)
class Usage:
    """What one run of a program took. The memory is its peak."""

    seconds: float
    host_gigabytes: float
    gpu_gigabytes: float | None


def has_ffmpeg() -> bool:
    return shutil.which(FFMPEG[0]) is not None


def ffmpeg_peers(has_gpu: bool) -> tuple[str, ...]:
    """Those that can run here."""
    if not has_ffmpeg():
        return ()
    return FFMPEG_PEERS if has_gpu else ("ffmpeg-cpu",)


def cudascale_command(source: Path, template: Path, sizes: list[str], preset: str) -> Command:
    encode = ["--codec", "h264", "--format", "yuv420p", "--crf", CRF, "--preset", preset]
    return [sys.executable, "-m", "cudascale", source, "-o", template, "-qy", *encode, *(f"-s{size}" for size in sizes)]


def ffmpeg_command(peer: str, source: Path, targets: dict[str, Path], preset: str) -> Command:
    """The same work as `cudascale_command`. `targets` has a name for each size."""
    if peer == "ffmpeg-gpu":
        decode = ["-hwaccel", "cuda", "-hwaccel_output_format", "cuda"]
        graph = "scale_cuda={}:{}:format=nv12,hwdownload,format=nv12"
    else:
        decode = []
        graph = "scale={}:{},format=yuv420p"
    encode = ["-c:v", "libx264", "-crf", CRF, "-preset", preset, "-c:a", "copy", "-movflags", "+faststart"]
    command = [*FFMPEG, "-y", *decode, "-i", source]
    for size, target in targets.items():
        command += ["-vf", graph.format(*SIZES[size]), *encode, target]
    return command


def as_text(command: Command) -> str:
    return shlex.join(map(str, command))


def time_process(command: Command, cores: int | None = None, watch_gpu: bool = False) -> Usage:
    """Start-up is included. Exits if the command fails."""
    watcher = subprocess.Popen(_WATCH_GPU, stdout=subprocess.PIPE) if watch_gpu else None
    mebibytes_before = int(watcher.stdout.readline()) if watcher else 0
    pin = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    start = time.perf_counter()
    process = subprocess.Popen([*pin, *map(str, command)])
    _, process.returncode, usage = os.wait4(process.pid, 0)  # Unlike Popen.wait, this gives the peak memory.
    seconds = time.perf_counter() - start
    gpu_gigabytes = None
    if watcher:
        watcher.terminate()
        peak = max([mebibytes_before, *map(int, watcher.communicate()[0].split())])
        gpu_gigabytes = (peak - mebibytes_before) * 2**20 / 1e9
    if process.returncode:
        sys.exit(f"this failed: {as_text(command)}")
    return Usage(seconds, usage.ru_maxrss * 1024 / 1e9, gpu_gigabytes)
