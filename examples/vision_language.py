"""Picks the frames for a vision-language model: evenly spread, in whole patches, and each with its timestamp.

python examples/vision_language.py [VIDEO]
"""

import math
import sys
from pathlib import Path

import numpy as np

import cudascale

# Take these from the model's own processor. One token covers PATCH x PATCH pixels.
FRAMES_A_SECOND, MOST_FRAMES, PATCH, MOST_TOKENS_A_FRAME = 2, 16, 28, 256


def pick_frames(source: str | Path | bytes) -> cudascale.Batch:
    """RGB bytes as (frames, height, width, 3) on the host, which is what most processors take."""
    with cudascale.open(source, dtype="uint8", order="hwc", device="cpu") as video:
        count = min(math.ceil(video.duration * FRAMES_A_SECOND), MOST_FRAMES, len(video))
        # The reader's width and height are as shown, so a phone's portrait video gets a portrait grid.
        shrink = min(math.sqrt(MOST_TOKENS_A_FRAME * PATCH**2 / (video.width * video.height)), 1)
        columns, rows = (max(int(side * shrink / PATCH), 1) for side in (video.width, video.height))
        return video.sample(count, width=columns * PATCH, height=rows * PATCH)


def make_message(frames: cudascale.Batch, question: str) -> dict[str, object]:
    """A chat message in which each picture follows its time. These are true times, even at an uneven frame rate."""
    content = []
    for picture, seconds in zip(frames.data, frames.times, strict=True):
        content += [{"type": "text", "text": f"<{seconds:.1f} seconds>"}, {"type": "image", "image": picture}]
    return {"role": "user", "content": [*content, {"type": "text", "text": question}]}


def make_video(path: Path) -> Path:
    """Three seconds: one red, one green and one blue."""
    with cudascale.Writer(path, fps=10, preset="ultrafast", overwrite=True) as out:
        for colour in (255, 0, 0), (0, 255, 0), (0, 0, 255):
            out.write([np.full((360, 640, 3), colour, np.uint8)] * 10)
    return path


if __name__ == "__main__":
    frames = pick_frames(sys.argv[1] if len(sys.argv) > 1 else make_video(Path("colours.mp4")))
    for part in make_message(frames, "When does the colour change?")["content"]:
        print(part["text"] if part["type"] == "text" else f"an image of {part['image'].shape}")
