"""Shrinks a zone plate with each filter and writes them side by side to zone-plate.png.

The plate's rings get finer towards its rim. A right shrink keeps the middle and turns the rest grey; any other
pattern is aliasing. From the left: nearest, area, bilinear, bicubic and Lanczos.
"""

from pathlib import Path

import av
import numpy as np

import cudascale

SIDE, SMALL, GAP = 768, 160, 4

y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
plate = (127.5 + 120 * np.cos(0.7 * np.pi * (x**2 + y**2) / SIDE)).round().astype(np.uint8)

filters = ["nearest", "area", "bilinear", "bicubic", "lanczos"]
sheet = np.full((SMALL, len(filters) * (SMALL + GAP) - GAP), 255, np.uint8)
for index, name in enumerate(filters):
    left = index * (SMALL + GAP)
    cudascale.scale(plate, width=SMALL, filter=name, out=sheet[:, left : left + SMALL])

encoder = av.CodecContext.create("png", "w")
encoder.height, encoder.width = sheet.shape
encoder.pix_fmt = "gray"
packets = encoder.encode(av.VideoFrame.from_ndarray(sheet, "gray")) + encoder.encode(None)
Path("zone-plate.png").write_bytes(bytes(packets[0]))
print("Wrote zone-plate.png:", ", ".join(filters))
