"""How far results lie from the unrounded float64 definition, on noise of every code.

python -m benchmarks.accuracy --device cuda
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import cudascale
from benchmarks.harness.row import Row
from benchmarks.harness.run import make_parser, run
from tests import reference
from tests.arrays import codes_of, frame_of, noise_picture

PQ = {"matrix": "bt2020", "primaries": "bt2020", "transfer": "pq"}
# name: source format, its tags, options, and the alpha codes to draw from
CASES = {
    "8-bit YUV": ("nv12", {}, {}, None),
    "10-bit YUV": ("p010", {}, {}, None),
    "16-bit YUV to RGB": ("p016", {}, {"format": "rgb48"}, None),
    "float32": ("gbrpf32", {}, {}, None),
    "Linear light, 8-bit RGB": ("rgb24", {}, {"linear": True}, None),
    "Linear light, 16-bit RGB": ("rgb48", {}, {"linear": True}, None),
    "Linear light, 10-bit YUV": ("p010", {}, {"linear": True}, None),
    "Linear light, 10-bit PQ": ("p010", PQ, {"linear": True}, None),
    "PQ to SDR, 8-bit RGB": ("p010", PQ, {"format": "rgb24"}, None),
    "PQ to SDR, 10-bit YUV": ("p010", PQ, {"transfer": "bt709"}, None),
    "HLG to SDR, 8-bit RGB": ("p010", PQ | {"transfer": "hlg"}, {"format": "rgb24"}, None),
    "8-bit RGBA, alpha of 1 to 3": ("rgba", {}, {}, (1, 2, 3)),
    "8-bit RGBA, alpha of 0 or 255": ("rgba", {}, {}, (0, 255)),
    "16-bit RGBA, alpha of 0 or 65,535": ("rgba64", {}, {}, (0, 65535)),
}


def errors(device: str, format: str, tags: dict, options: dict, alphas: tuple | None) -> tuple[np.ndarray, int]:
    """Each sample's error in codes, and the result's top code."""
    found = []
    for seed, (width, height) in enumerate([(311, 173), (800, 450)]):
        picture = noise_picture(format, 640, 360, seed, **tags)
        if alphas:
            alpha = np.random.default_rng(seed).choice(alphas, (360, 640)).astype(float)
            picture = replace(picture, codes=picture.codes | {"A": alpha})
        options = options | {"width": width, "height": height, "filter": "lanczos", "dither": False}
        codes = codes_of(cudascale.scale(frame_of(picture, device), **options))
        exact = reference.scale_picture(picture, **options)
        top = exact.layout.top
        # Where alpha is a tie between 0 and 1, either black or the colour is right.
        decided = np.abs(exact.codes["A"] - 0.5) > 0.05 if alphas else ...
        for name, got in codes.items():
            wanted = exact.codes[name].clip(0, top) if top > 1 else exact.codes[name]
            found.append(np.abs(got - wanted)[decided].ravel())
    return np.concatenate(found), top


def rows(device: str) -> Iterator[Row]:
    for name, case in CASES.items():
        found, top = errors(device, *case)
        figures = {"In 8-bit codes": found.max() * 255 / top, "Samples over 1 code, %": 100 * np.mean(found > 1)}
        yield Row(name, found.max(), "codes", figures=figures)


def main() -> None:
    parser = make_parser("accuracy", __doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    settings = parser.parse_args()
    run(settings, lambda: {"accuracy": rows(settings.device)})


if __name__ == "__main__":
    main()
