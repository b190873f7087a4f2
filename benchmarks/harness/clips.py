"""The input clips, each made once in its folder, and the check that a result has all their frames."""

import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

import cudascale
from benchmarks.harness.processes import FFMPEG, has_ffmpeg
from benchmarks.harness.run import skip

RATE = 30
UPLOAD_SECONDS = 5
# How each other kind of long clip is made from the 2160p one.
_DERIVED = {
    "hevc10": {"codec": "hevc", "format": "yuv420p10", "bitrate": "30M", "preset": "ultrafast"},
    "1080p": {"size": "1080p", "bitrate": "12M", "preset": "veryfast"},
}


def looped_clip(folder: Path, footage: Path | None, kind: str, seconds: float) -> Path:
    """A silent clip of any length. `kind` is 2160p, hevc10 or 1080p."""
    original, piece = folder / "2160p.mp4", folder / f"{kind}.mp4"
    if not original.exists():
        if not footage:
            footage = folder / "texture.mp4"
            _in_own_process(_make_texture, footage)
        loop(footage, original, None)
    if not piece.exists():
        _in_own_process(cudascale.scale_file, original, piece, device="cpu", **_DERIVED[kind])
    if not (path := folder / f"{kind}-{seconds:g}.mp4").exists():
        loop(piece, path, round(seconds * RATE))
    return path


def encoded_clip(path: Path, footage: Path | None, seconds: float, **options: object) -> Path:
    """The 1080p clip, encoded anew with these options of `scale_file`."""
    if not path.exists():
        source = looped_clip(path.parent, footage, "1080p", seconds)
        _in_own_process(cudascale.scale_file, source, path, device="cpu", jobs=1, **options)
    return path


def upload_clip(folder: Path, footage: Path | None) -> Path:
    """A short 1080p clip with sound, at the 8 Mb/s that is usual for uploads."""
    path = folder / "upload.mp4"
    if not path.exists():
        if not has_ffmpeg():
            skip("making the clip needs FFmpeg on PATH")
        picture = ["-stream_loop", "-1", "-i", footage] if footage else ["-f", "lavfi", "-i", "testsrc2=s=1920x1080"]
        settings = (
            f"-f lavfi -i sine -map 0:v:0 -map 1 -t {UPLOAD_SECONDS} -r {RATE} -s 1920x1080 -pix_fmt yuv420p "
            f"-vf setsar=1 -c:v libx264 -preset veryfast -b:v 8M -g {2 * RATE} -c:a aac"
        )
        subprocess.run([*FFMPEG, *picture, *settings.split(), path], check=True)
    return path


def check_frames(program: str, results: Iterable[Path], frames: int) -> None:
    """Exits unless each result has this many."""
    for path in results:
        with av.open(path) as result:
            if (written := result.streams.video[0].frames) != frames:
                sys.exit(f"{program} wrote {written} of {frames} frames to {path.name}")


def _in_own_process(work: Callable[..., object], *arguments: object, **options: object) -> None:
    """Linux starts a child's peak memory at its parent's, so encoding here would inflate every later figure."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(work, *arguments, **options).result()


def _make_texture(path: Path) -> None:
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
