"""Feeds a model from a video: upright, normalised batches that stay on the GPU if there is one.

python examples/read_batches.py [VIDEO]
"""

import sys
from pathlib import Path

import av

import cudascale

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def make_fade(path: Path) -> Path:
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 25, width=640, height=360)
        for level in range(0, 250, 2):
            output.mux(stream.encode(av.VideoFrame.solid(640, 360, (level, level, level))))
        output.mux(stream.encode(None))
    return path


video = sys.argv[1] if len(sys.argv) > 1 else make_fade(Path("fade.mp4"))

# Two frames a second. With torch, torch.from_dlpack(batch.data) is the model's input, without a copy.
for batch in cudascale.read(video, width=224, height=224, fit="crop", mean=MEAN, std=STD, fps=2, batch=4):
    print(batch, f"mean {float(batch.data.mean()):+.2f}")

# Particular frames, as bytes to look at.
(batch,) = cudascale.read(video, height=90, dtype="uint8", order="hwc", indices=[0, 10, 20])
print(batch, "at", batch.times)
