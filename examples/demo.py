"""Makes a short clip and rescales it with the command, which says what ran where.

python examples/demo.py [FOLDER]
"""

import shlex
import subprocess
import sys
from pathlib import Path

import av
import numpy as np

from cudascale.memory import devices

WIDTH, HEIGHT, RATE, SECONDS, SAMPLE_RATE = 1280, 720, 25, 1, 48000


def make_clip(path: Path) -> None:
    """Rings that flow outwards over a wash of colour, with a tone."""
    y, x = np.mgrid[-HEIGHT // 2 : HEIGHT // 2, -WIDTH // 2 : WIDTH // 2].astype(np.float32)
    rings = (x * x + y * y) / 2000
    chroma = np.stack([128 + x[::2, ::2] / 12, 128 + y[::2, ::2] / 8]).reshape(-1, WIDTH)
    with av.open(path, "w") as output:
        video = output.add_stream("libx264", RATE, {"preset": "ultrafast"}, width=WIDTH, height=HEIGHT)
        audio = output.add_stream("aac", SAMPLE_RATE, layout="mono")
        for index in range(RATE * SECONDS):
            planes = np.concatenate([126 + 80 * np.cos(rings - index / 2), chroma]).astype(np.uint8)
            output.mux(video.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        tone = 0.1 * np.sin(np.arange(SAMPLE_RATE * SECONDS) * 2 * np.pi * 440 / SAMPLE_RATE)
        sound = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = SAMPLE_RATE, 0
        output.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])


def main(folder: str = ".") -> None:
    clip, result = Path(folder, "clip.mp4"), Path(folder, "clip-360p.mp4")
    clip.parent.mkdir(parents=True, exist_ok=True)
    make_clip(clip)
    arguments = [str(clip), "-o", str(result), "-s", "360p", "-y"]
    print(f"Made {clip}, {WIDTH}x{HEIGHT} with sound. The first run compiles its kernels, so it takes longer.")
    print(f"$ cudascale {shlex.join(arguments)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "cudascale", *arguments]).returncode:
        sys.exit(status)
    if devices.cuda_problem():
        print("No GPU can be used here, so that ran on the CPU, with the same picture. `cudascale --doctor` says why.")
    else:
        print(f"That ran on the {devices.gpu_name('cuda')}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
