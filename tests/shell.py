"""Small clips, and the command as a process."""

import os
import subprocess
import sys
import time
from functools import cache
from io import BytesIO
from pathlib import Path

import av
import numpy as np

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "cudascale"]
RATE = 25


@cache
def clip_bytes(container="mp4", frames=12, width=320, height=180, seed=0, tone=0):
    """H.264 of a drifting texture, with sound of `tone` hertz."""
    texture = np.random.default_rng(seed).integers(96, 160, (height * 3 // 2, width), np.uint8)
    with av.open(data := BytesIO(), "w", format=container) as output:
        video = output.add_stream("libx264", RATE, {"preset": "ultrafast", "g": "25"}, width=width, height=height)
        audio = output.add_stream("aac", 8000, layout="mono")
        for index in range(frames):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(texture, index, 1), "yuv420p")))
            seconds = index / RATE + np.arange(8000 // RATE) / 8000
            samples = np.sin(2 * np.pi * tone * seconds[None]).astype(np.float32) / 4
            sound = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            sound.sample_rate, sound.pts = 8000, index * sound.samples
            output.mux(audio.encode(sound))
        output.mux([*video.encode(None), *audio.encode(None)])
    return data.getvalue()


def write_clip(path, **shape):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(clip_bytes({".mkv": "matroska", ".mov": "mov"}.get(path.suffix.lower(), "mp4"), **shape))


def pictures(path):
    """Every frame as RGB."""
    with open(path, "rb") as file, av.open(file) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def shape(path):
    """Frames, width and height."""
    frames, height, width, _ = pictures(path).shape
    return frames, width, height


def files(folder="."):
    """Everything below a folder, hidden files too."""
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def environment(**changes):
    """Lets a child find this checkout, installed or not. None removes a variable."""
    search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": search, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_process(*arguments, input=b"", **variables):
    return subprocess.run(arguments, input=input, capture_output=True, env=environment(**variables), timeout=120)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
