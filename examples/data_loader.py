"""Trains from a tar shard: a DataLoader's workers each cut a random clip, with a random crop and flip.

python examples/data_loader.py [SHARD.tar]
"""

import math
import random
import sys
import tarfile
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader, Dataset

import cudascale

FRAMES, STRIDE, SIDE = 8, 2, 112
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class RandomClips(Dataset):
    """One clip from each video of an uncompressed tar file. Only the parts that a clip needs are read."""

    def __init__(self, shard: str | Path) -> None:
        self.shard = shard
        with tarfile.open(shard) as archive:
            self.members = [member for member in archive if member.name.endswith((".mp4", ".mkv", ".webm"))]

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, number: int) -> dict[str, object]:
        member = self.members[number]
        # A forked worker cannot use CUDA, and one decoder is enough where each core has a worker.
        with (
            tarfile.open(self.shard) as archive,
            cudascale.open(archive.extractfile(member), framework="torch", device="cpu", jobs=1) as video,
        ):
            # The DataLoader seeds `random` afresh for each worker and epoch.
            last = len(video) - 1
            first = random.randint(0, max(last - (FRAMES - 1) * STRIDE, 0))
            indices = [min(first + step * STRIDE, last) for step in range(FRAMES)]  # A short video holds its end.
            side = math.ceil(random.uniform(0.5, 1) * min(video.width, video.height))
            crop = random.randint(0, video.width - side), random.randint(0, video.height - side), side, side
            flip = random.choice([None, "horizontal"])
            clip = video.get(indices, crop=crop, flip=flip, width=SIDE, height=SIDE, mean=MEAN, std=STD)
        return {
            "name": member.name,
            "clip": clip.data,
            "indices": clip.indices,
            "crop": np.array(crop),
            "is_flipped": flip is not None,
        }


def make_loader(shard: str | Path) -> DataLoader:
    return DataLoader(RandomClips(shard), batch_size=2, shuffle=True, num_workers=2)


def make_shard(path: Path) -> Path:
    """Videos of different sizes and lengths. Red rises to the right, green downwards, and blue with time."""
    with tarfile.open(path, "w") as archive:
        for number, (width, height, count) in enumerate([(320, 180, 40), (180, 320, 30), (256, 192, 25), (160, 90, 9)]):
            video = path.with_name(f"{number:04}.mp4")
            down, across = np.mgrid[:height, :width]
            with cudascale.Writer(video, fps=25, preset="veryfast", overwrite=True) as out:
                for index in range(count):
                    planes = across / width, down / height, np.full((height, width), index / count)
                    out.write(np.stack(planes, axis=-1, dtype=np.float32))
            archive.add(video, video.name)
            video.unlink()
    return path


if __name__ == "__main__":
    for batch in make_loader(sys.argv[1] if len(sys.argv) > 1 else make_shard(Path("shard.tar"))):
        print(tuple(batch["clip"].shape), "from", batch["name"], "at frames", batch["indices"][:, 0].tolist())
