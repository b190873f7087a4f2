"""A folder of five-second 1080p clips to 360p: one cudascale process beside `xargs -P8 ffmpeg`. Needs FFmpeg on PATH.

python -m benchmarks.many_files [--footage VIDEO]

Every command is timed as a whole process, start-up included, with the same x264 settings and the sound copied.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

from cudascale import devices

SECONDS, RATE = 5, 30
FFMPEG = "ffmpeg -nostdin -v error"
TARGET = 3


def make_clips(folder: Path, count: int, footage: str | None) -> None:
    """Copies of one clip, at the 8 Mb/s that is usual for 1080p uploads."""
    source = f"-stream_loop -1 -i {shlex.quote(footage)}" if footage else "-f lavfi -i testsrc2=s=1920x1080"
    first = folder / "0.mp4"
    command = (
        f"{FFMPEG} {source} -f lavfi -i sine -map 0:v:0 -map 1 -t {SECONDS} -r {RATE} -s 1920x1080 -pix_fmt yuv420p "
        f"-vf setsar=1 -c:v libx264 -preset veryfast -b:v 8M -g {2 * RATE} -c:a aac"
    )
    subprocess.run([*shlex.split(command), first], check=True)
    for index in range(1, count):
        shutil.copy(first, folder / f"{index}.mp4")


def commands(inputs: Path, outputs: Path, preset: str) -> dict[str, str]:
    source, target = shlex.quote(str(inputs)), shlex.quote(str(outputs))
    xargs = f"ls {source} | xargs -P8 -I NAME {FFMPEG}"
    encode = f"-c:v libx264 -crf 20 -preset {preset} -c:a copy -movflags +faststart {target}/NAME"
    ours = f"{shlex.quote(sys.executable)} -m cudascale -q"
    found = {
        "cudascale": f"{ours} {source} -o {target} -s 360p --crf 20 --preset {preset}",
        "FFmpeg, CPU": f"{xargs} -i {source}/NAME -vf scale=640:360 {encode}",
    }
    if devices.gpu_count():
        found["FFmpeg, GPU"] = (
            f"{xargs} -hwaccel cuda -hwaccel_output_format cuda -i {source}/NAME "
            f"-vf scale_cuda=640:360,hwdownload,format=nv12 {encode}"
        )
    return found


def time_command(command: str, outputs: Path, count: int) -> float:
    outputs.mkdir()
    start = time.perf_counter()
    subprocess.run(command, shell=True, check=True)
    seconds = time.perf_counter() - start
    frames = 0
    for path in outputs.iterdir():
        with av.open(path) as result:
            frames += result.streams.video[0].frames
    if frames != count * SECONDS * RATE:
        sys.exit(f"only {frames} frames came from: {command}")
    shutil.rmtree(outputs)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--footage", help="cut the clip from this video rather than from a test pattern")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--presets", nargs="+", default=["veryfast", "fast"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs, one, outputs = (Path(scratch, name) for name in ("in", "one", "out"))
        inputs.mkdir()
        one.mkdir()
        make_clips(inputs, arguments.count, arguments.footage)
        # Each program first fills its kernel cache on one clip.
        shutil.copy(inputs / "0.mp4", one)
        for command in commands(one, outputs, "veryfast").values():
            time_command(command, outputs, 1)

        for preset in arguments.presets:
            seconds = {}
            for name, command in commands(inputs, outputs, preset).items():
                seconds[name] = time_command(command, outputs, arguments.count)
                print(f"{arguments.count} clips, x264 {preset}: {name}: {seconds[name]:.1f} s", flush=True)
            ours = seconds.pop("cudascale")
            print(f"  {min(seconds.values()) / ours:.2f} times the faster FFmpeg; the target on an H100 is {TARGET}")


if __name__ == "__main__":
    main()
