"""Makes one normalised training batch from photographs of different sizes, each with its own random crop."""

import numpy as np

import cudascale

rng = np.random.default_rng(0)
sizes = [(640, 480), (500, 375), (427, 640), (1280, 720)]
photographs = [rng.integers(0, 256, (height, width, 3), np.uint8) for width, height in sizes]

crops = []
for width, height in sizes:
    side = rng.uniform(0.5, 1) * min(width, height)
    crops.append((rng.uniform(0, width - side), rng.uniform(0, height - side), side, side))

# Given CuPy arrays or torch tensors on a GPU, the same call runs there and returns the same kind.
batch = cudascale.to_tensor(
    photographs,
    crop=crops,
    width=224,
    height=224,
    dtype="float16",
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
)
print(batch.shape, batch.dtype)
