"""The work that is timed: fixed rows, and cases drawn from a seed."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tests.reference import FORMATS
from tests.reference.geometry import Geometry

UHD, HD, P720, P360, MODEL = (3840, 2160), (1920, 1080), (1280, 720), (640, 360), (224, 224)
NORMALISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
GEOMETRY = ("width", "height", "fit", "rotate", "flip")


@dataclass(frozen=True)
class Case:
    source: str  # a pixel format, or the type of an array
    size: tuple[int, int]
    to: tuple[int, int]
    filter: str
    extras: dict[str, Any] = field(default_factory=dict)  # further options; "dtype" asks for a tensor
    tags: dict[str, str] = field(default_factory=dict)
    channels: int = 1  # of an array
    limit: float | None = None  # the target, in microseconds a frame

    @property
    def is_array(self) -> bool:
        return self.source not in FORMATS

    @property
    def is_tensor(self) -> bool:
        return "dtype" in self.extras

    @property
    def options(self) -> dict[str, Any]:
        return {"width": self.to[0], "height": self.to[1], "filter": self.filter} | self.extras

    @property
    def geometry(self) -> Geometry:
        target = None if self.is_array or self.is_tensor else FORMATS[self.extras.get("format", self.source)]
        options = {name: value for name, value in self.options.items() if name in GEOMETRY}
        return Geometry(self.size, target.subsampling if target else (1, 1), **options)

    @property
    def name(self) -> str:
        source = f"{self.source} x{self.channels}" if self.is_array else " ".join([self.source, *self.tags.values()])
        target = self.extras.get("format") or (f"{self.extras['dtype']} tensor" if self.is_tensor else "")
        shown = {name: value for name, value in self.extras.items() if name not in ("format", "dtype", *NORMALISED)}
        words = [source, "{}x{} to".format(*self.size), target, "{}x{},".format(*self.to), self.filter]
        return " ".join(filter(None, words)) + "".join(f", {name}={value}" for name, value in shown.items())


FLAGSHIP = Case("nv12", UHD, HD, "lanczos")
HEADLINE = [
    replace(FLAGSHIP, limit=6.9),
    Case("nv12", UHD, HD, "bicubic"),
    Case("nv12", HD, P720, "bicubic"),
    Case("nv12", UHD, P360, "lanczos"),
    Case("nv12", HD, UHD, "lanczos"),
    Case("rgb24", UHD, HD, "bicubic"),
    Case("rgb24", HD, MODEL, "bilinear"),
    Case("p010", UHD, HD, "lanczos", limit=20),
    Case("nv12", HD, MODEL, "bilinear", {"dtype": "float16"} | NORMALISED, limit=3),
    Case("nv12", HD, MODEL, "bicubic", {"dtype": "float16"} | NORMALISED, limit=3),
]
CPU_HEADLINE = [
    Case("yuv420p", UHD, HD, "lanczos"),
    Case("yuv420p", UHD, HD, "bicubic"),
    Case("yuv420p", HD, P720, "bicubic"),
    Case("yuv420p", P720, HD, "lanczos"),
    Case("yuv420p10", UHD, HD, "lanczos"),
    Case("nv12", HD, P720, "bicubic"),
    Case("rgb24", HD, MODEL, "bilinear"),
    Case("yuv420p", HD, P720, "bicubic", {"format": "rgb24"}),
    Case("nv12", HD, MODEL, "bilinear", {"format": "rgb24"}),
    Case("rgb24", HD, P720, "bicubic", {"format": "yuv420p"}),
]

KINDS = ("frame", "array", "to rgb", "tensor", "bars", "rotation", "linear light", "tone mapping", "conversion")
VIDEO = ("nv12", "yuv420p", "p010", "yuv420p10", "yuv422p10", "yuv444p")
OTHERS = ("rgb24", "bgra", "rgb48", "gbrp", "gray", "gray16", "yuva420p", "uyvy422", "gbrpf32")


def draw_sizes(rng: np.random.Generator, largest: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """A source from 64x64 up, and a result from 20 times smaller to 4 times larger. Half have odd sides."""
    width = np.exp(rng.uniform(np.log(64), np.log(largest[0])))
    size = np.clip([width, width / rng.choice([16 / 9, 16 / 9, 4 / 3, 1, 9 / 16])], 64, largest)
    zoom = np.exp(rng.uniform(np.log(max(1 / 20, 16 / size.min())), np.log(min(4, *largest / size))))
    sides = np.array([size, size * zoom]).astype(int)
    source, result = ((sides - 1) | 1 if rng.random() < 0.5 else sides // 8 * 8).tolist()
    if source == result:  # That would time a copy.
        return draw_sizes(rng, largest)
    return tuple(source), tuple(result)


def draw_case(rng: np.random.Generator, kind: str, largest: tuple[int, int]) -> Case:
    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    size, to = draw_sizes(rng, largest)
    case = Case(pick(*VIDEO), size, to, pick("bilinear", "bicubic", "bicubic", "mitchell", "lanczos", "spline36"))
    common = pick("nv12", "yuv420p", "p010", "rgb24")
    changes: dict[str, Any] = {
        "frame": {"source": pick(*VIDEO, *OTHERS)},
        "array": {
            "source": pick("uint8", "uint16", "float16", "float32"),
            "channels": pick(1, 2, 3, 3, 4),
            "extras": pick({}, {"layout": "nchw"}),
        },
        "to rgb": {"extras": {"format": pick("rgb24", "rgb24", "bgra", "gbrp")}},
        "tensor": {
            "source": common,
            "extras": {"dtype": pick("float16", "float32"), "order": pick("chw", "chw", "hwc")} | NORMALISED,
        },
        "bars": {"source": common, "to": (max(to), max(to) * 7 // 8), "extras": {"fit": "pad"}},
        "rotation": {"source": common, "extras": {"rotate": pick(90, 90, 180, 270)}},
        "linear light": {"source": common, "extras": {"linear": True}},
        "tone mapping": {
            "source": pick("p010", "yuv420p10"),
            "tags": {"matrix": "bt2020", "transfer": pick("pq", "hlg")},
            "extras": pick({"format": "rgb24"}, {"format": "nv12", "transfer": "bt709"}),
        },
        "conversion": {"source": pick(*VIDEO, *OTHERS), "extras": {"format": pick("nv12", "yuv420p", "p010")}},
    }[kind]
    case = replace(case, **changes)
    if case.extras.get("rotate") in (90, 270):
        return replace(case, to=to[::-1])
    if case.source == "uyvy422":
        return replace(case, size=(size[0] // 2 * 2, size[1]), to=(to[0] // 2 * 2, to[1]))
    return case


def draw_cases(seed: int, count: int, kinds: tuple[str, ...] = KINDS, largest: tuple[int, int] = (7680, 4320)) -> list:
    rng = np.random.default_rng(seed)
    return [draw_case(rng, kinds[index % len(kinds)], largest) for index in range(count)]
