"""How FFmpeg's pixel formats lay out their components."""

from dataclasses import dataclass

import numpy as np

DEPTHS = {"": 8, "10": 10, "12": 12, "16": 16}
SUBSAMPLINGS = {"420": (2, 2), "422": (2, 1), "444": (1, 1)}


@dataclass(frozen=True)
class Format:
    planes: tuple[str, ...]  # each plane's components in memory order; X is padding
    depth: int = 8  # 32 stands for any float
    subsampling: tuple[int, int] = (1, 1)
    high_bits: bool = False  # codes sit at the top of their 16-bit word
    half: bool = False  # floats are stored in 16 bits

    @property
    def components(self):
        return [name for name in "YUVRGBA" if name in "".join(self.planes)]

    @property
    def family(self):
        return "rgb" if "R" in self.components else "yuv" if "U" in self.components else "gray"

    @property
    def dtype(self):
        return np.dtype({8: np.uint8, 32: np.float16 if self.half else np.float32}.get(self.depth, np.uint16))

    @property
    def top(self):
        return 1 if self.depth == 32 else 2**self.depth - 1

    @property
    def shift(self):
        return 16 - self.depth if self.high_bits else 0

    @property
    def pairs_pixels(self):
        return self.planes[0].count("Y") == 2

    def steps(self, component):
        """Pixels per sample, across and down."""
        return self.subsampling if component in "UV" else (1, 1)

    def shape(self, component, width, height):
        across, down = self.steps(component)
        return -(-height // down), -(-width // across)


FORMATS = {}
for suffix, depth in DEPTHS.items():
    FORMATS[f"gray{suffix}"] = Format(("Y",), depth)
    FORMATS[f"gbrp{suffix}"] = Format(tuple("GBR"), depth)
    FORMATS[f"gbrap{suffix}"] = Format(tuple("GBRA"), depth)
    for digits, subsampling in SUBSAMPLINGS.items():
        FORMATS[f"yuv{digits}p{suffix}"] = Format(tuple("YUV"), depth, subsampling)
        FORMATS[f"yuva{digits}p{suffix}"] = Format(tuple("YUVA"), depth, subsampling)
for depth in (10, 12):
    FORMATS[f"yuv444p{depth}msb"] = Format(tuple("YUV"), depth, high_bits=True)
    FORMATS[f"gbrp{depth}msb"] = Format(tuple("GBR"), depth, high_bits=True)
for name in ("p010", "p012", "p016", "p210", "p212", "p216", "p410", "p412", "p416"):
    subsampling = {"0": (2, 2), "2": (2, 1), "4": (1, 1)}[name[1]]
    FORMATS[name] = Format(("Y", "UV"), int(name[2:]), subsampling, high_bits=True)
FORMATS |= {
    "yuv411p": Format(tuple("YUV"), 8, (4, 1)),
    "yuv410p": Format(tuple("YUV"), 8, (4, 4)),
    "yuv440p": Format(tuple("YUV"), 8, (1, 2)),
    "nv12": Format(("Y", "UV"), 8, (2, 2)),
    "nv21": Format(("Y", "VU"), 8, (2, 2)),
    "nv16": Format(("Y", "UV"), 8, (2, 1)),
    "nv24": Format(("Y", "UV")),
    "yuyv422": Format(("YUYV",), 8, (2, 1)),
    "uyvy422": Format(("UYVY",), 8, (2, 1)),
    "rgb24": Format(("RGB",)),
    "bgr24": Format(("BGR",)),
    "rgba": Format(("RGBA",)),
    "bgra": Format(("BGRA",)),
    "argb": Format(("ARGB",)),
    "abgr": Format(("ABGR",)),
    "rgb0": Format(("RGBX",)),
    "bgr0": Format(("BGRX",)),
    "rgb48": Format(("RGB",), 16),
    "rgba64": Format(("RGBA",), 16),
    "gbrpf16": Format(tuple("GBR"), 32, half=True),
    "gbrapf16": Format(tuple("GBRA"), 32, half=True),
    "gbrpf32": Format(tuple("GBR"), 32),
    "gbrapf32": Format(tuple("GBRA"), 32),
}


def _views(planes, format):
    """Each component's stored words, as views into one frame's planes."""
    views = {}
    for plane, names in zip(planes, format.planes, strict=True):
        if format.pairs_pixels:
            luma = names.index("Y")
            views["Y"] = plane[:, :, luma]
            views["U"], views["V"] = plane[:, 0::2, 1 - luma], plane[:, 1::2, 1 - luma]
        elif len(names) == 1:
            views[names] = plane
        else:
            views |= {name: plane[:, :, index] for index, name in enumerate(names)}
    return views


def unpack(planes, format):
    """One frame's planes as float64 codes by component."""
    views = _views(planes, format)
    if format.depth != 32:
        views = {name: (view >> format.shift) & format.top for name, view in views.items()}
    return {name: views[name].astype(np.float64) for name in format.components}


def pack(codes, format):
    """Whole codes by component as one frame's planes."""
    planes = []
    for names in format.planes:
        if format.pairs_pixels:
            shape = (*codes["Y"].shape, 2)
        else:
            shape = codes[names[0]].shape + ((len(names),) if len(names) > 1 else ())
        planes.append(np.full(shape, 255, format.dtype))
    views = _views(planes, format)
    for name in format.components:
        views[name][...] = codes[name] * 2**format.shift
    return planes
