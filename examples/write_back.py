"""Runs a model over every frame, and writes its output with the source's sound, subtitles and chapters.

python examples/write_back.py [VIDEO [RESULT]]
"""

import sys
from pathlib import Path

import av
import numpy as np

import cudascale


def model(pictures):
    """Stands for a network that takes and gives (N, 3, H, W) floats from 0 to 1. This one makes a negative."""
    return 1 - pictures


def process(source: str | Path, target: str | Path) -> cudascale.Report:
    # With a GPU, the batches are CuPy arrays and stay on it. For a torch model, add framework="torch".
    with cudascale.open(source) as video, cudascale.Writer(target, like=video, layout="nchw") as out:
        for batch in video.batches(8):
            out.write(model(batch.data), batch.times)  # The times keep an uneven frame rate in step with the sound.
    return out.report


def make_video(path: Path) -> Path:
    """A second of dark grey, with a flash and a beep at 0.6 s."""
    with av.open(path, "w") as output:
        video = output.add_stream("libx264", 25, width=320, height=180)
        audio = output.add_stream("aac", 48000, layout="mono")
        for index in range(25):
            level = 220 if index == 15 else 40
            picture = av.VideoFrame.from_ndarray(np.full((180, 320, 3), level, np.uint8), "rgb24")
            output.mux(video.encode(picture))
        seconds = np.arange(48000) / 48000
        beep = np.where((seconds >= 0.6) & (seconds < 0.64), np.sin(2 * np.pi * 1000 * seconds) / 2, 0)
        sound = av.AudioFrame.from_ndarray(beep[None].astype(np.float32), "fltp", "mono")
        sound.sample_rate = 48000
        sound.pts = 0
        output.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    return path


if __name__ == "__main__":
    source = sys.argv[1] if len(sys.argv) > 1 else make_video(Path("flash.mp4"))
    target = sys.argv[2] if len(sys.argv) > 2 else "negative.mp4"
    report = process(source, target)
    print(f"Wrote {report.frames} frames to {target} with {report.encoder}.", *report.notes)
