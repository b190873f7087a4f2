"""The whole definition, for one image at a time. Results are unrounded and unclipped."""

from dataclasses import dataclass, replace

import numpy as np

from . import color
from .formats import FORMATS
from .geometry import Geometry

FULL_SCALE = {"uint8": 255, "uint16": 65535, "float16": 1, "float32": 1}
TAGS = ("matrix", "range", "transfer", "primaries", "chroma_location", "peak")


@dataclass(frozen=True)
class Picture:
    """A frame as float64 codes by component. A tag is None where it is unknown."""

    codes: dict
    format: str
    matrix: str | None = None
    range: str | None = None
    transfer: str | None = None
    primaries: str | None = None
    chroma_location: str | None = None
    peak: float | None = None

    @property
    def layout(self):
        return FORMATS[self.format]

    @property
    def size(self):
        return self.codes[self.layout.components[0]].shape[::-1]

    @property
    def tags(self):
        return {name: getattr(self, name) for name in TAGS if getattr(self, name)}


def untagged_matrix(width, height):
    return "bt709" if width >= 1280 or height > 576 else "bt601"


def _with_defaults(picture):
    family = picture.layout.family
    defaults = {
        "matrix": untagged_matrix(*picture.size),
        "range": "limited" if family == "yuv" else "full",
        "transfer": "srgb" if family == "rgb" else "bt709",
        "primaries": "bt2020" if picture.transfer in color.HDR else "bt709",
        "chroma_location": "left",
        "peak": 1000,
    }
    return replace(picture, **defaults | picture.tags)


def _target(source, format, size, asked):
    """The result's format and tags, with no codes yet."""
    was, now = source.layout.family, FORMATS[format].family
    tags = source.tags
    if now == "rgb" and was != "rgb":
        tags["range"] = "full"
    if was == "rgb" and now != "rgb":
        tags |= {"matrix": untagged_matrix(*size), "range": "limited" if now == "yuv" else "full"}
    if source.transfer in color.HDR:
        if now == "rgb" and FORMATS[format].depth == 8:
            tags["transfer"] = "bt709"
        if (tags | asked)["transfer"] not in color.HDR:
            tags |= {"matrix": "bt709", "primaries": "bt709"}
    return Picture({}, format, **tags | asked)


def _signals(picture):
    signals = {}
    for name, codes in picture.codes.items():
        zero, span = color.zero_and_span(name, picture.layout.depth, picture.range, picture.matrix)
        signals[name] = (codes - zero) / span
    if picture.layout.family == "gray":
        signals["U"] = signals["V"] = np.zeros_like(signals["Y"])
    return signals


def _names(picture):
    return "RGB" if picture.layout.family == "rgb" else "YUV"


def _own_to_rgb(values, picture):
    return np.array(values) if _names(picture) == "RGB" else color.to_rgb(values, picture.matrix)


def _rgb_to_own(rgb, picture):
    values = rgb if _names(picture) == "RGB" else color.to_yuv(rgb, picture.matrix)
    return dict(zip(_names(picture), values, strict=True))


def _block_means(alpha, steps):
    across, down = steps
    height, width = alpha.shape
    whole = np.pad(alpha, [(0, -height % down), (0, -width % across)], mode="edge")
    return whole.reshape(-1, down, whole.shape[1] // across, across).mean(axis=(1, 3))


def _light_at_source_size(signals, source):
    bilinear = Geometry(source.size, filter="bilinear")
    full = [
        bilinear.resample(signals[name], source.layout.steps(name), source.chroma_location) for name in _names(source)
    ]
    return color.to_light(_own_to_rgb(full, source), source.transfer)


def _finish_light(light, source, target):
    tone_mapped = source.transfer in color.HDR and target.transfer not in color.HDR
    if tone_mapped:
        light = color.tone_map(light, source.peak)
    light = color.convert_primaries(light, source.primaries, target.primaries)
    return color.to_signal(light.clip(0, 1) if tone_mapped else light, target.transfer)


def scale_picture(picture, *, format=None, background=0, linear=False, dither=None, **options):
    """What `scale` gives for a frame. Dither is no part of the definition."""
    format = format or picture.format
    asked = {name: options.pop(name) for name in TAGS if name in options}
    geometry = Geometry(picture.size, FORMATS[format].subsampling, **options)
    source = _with_defaults(picture)
    target = _target(source, format, geometry.box, asked)
    layout = target.layout

    replicate = background == "replicate"
    rgba = [0] * 3 if replicate else [background] * 3 if np.isscalar(background) else background
    rgba = np.array([*rgba, 255][:4]) / 255

    signals = _signals(source)
    alpha = signals.pop("A", None)

    # The three planes to filter, each with its subsampling, and the background in the same terms.
    if linear:
        planes = [(plane, (1, 1)) for plane in _light_at_source_size(signals, source)]
        behind = color.to_light(rgba[:3], source.transfer)
    else:
        planes = [(signals[name], source.layout.steps(name)) for name in _names(source)]
        behind = _rgb_to_own(rgba[:3], source).values()
    if alpha is not None and "A" not in layout.components:
        planes = [
            (level + (plane - level) * _block_means(alpha, steps), steps)
            for (plane, steps), level in zip(planes, behind, strict=True)
        ]
        alpha = None

    def filtered(plane, steps, out_steps):
        sites = source.chroma_location, out_steps, target.chroma_location
        if alpha is None:
            return geometry.resample(plane, steps, *sites)
        cover = _block_means(alpha, steps)
        weighted, weight = (geometry.resample(p, steps, *sites) for p in (plane * cover, cover))
        visible = weight > (0 if layout.depth == 32 else 0.5 / layout.top)
        return np.divide(weighted, weight, out=np.zeros_like(weight), where=visible)

    def on_grid(out_steps):
        values = [filtered(plane, steps, out_steps) for plane, steps in planes]
        if linear:
            return _rgb_to_own(_finish_light(np.array(values), source, target), target)
        rgb = _own_to_rgb(values, source)
        if (source.transfer, source.primaries) != (target.transfer, target.primaries):
            rgb = _finish_light(color.to_light(rgb, source.transfer), source, target)
        return _rgb_to_own(rgb, target)

    grids = {steps: on_grid(steps) for steps in {(1, 1), layout.subsampling}}
    opaque = np.ones(geometry.picture[::-1])
    grids[1, 1]["A"] = opaque if alpha is None else geometry.resample(alpha)
    bars = _rgb_to_own(rgba[:3], target) | {"A": rgba[3]}
    codes = {}
    for name in layout.components:
        steps = layout.steps(name)
        signal = geometry.add_bars(grids[steps][name], None if replicate else bars[name], steps)
        zero, span = color.zero_and_span(name, layout.depth, target.range, target.matrix)
        codes[name] = zero + span * signal
    return replace(target, codes=codes)


def scale_array(image, *, background=0, linear=False, **options):
    """What `scale` gives for an (H, W) or (H, W, C) array."""
    geometry = Geometry(image.shape[1::-1], **options)
    channels = np.moveaxis(np.atleast_3d(image).astype(np.float64), -1, 0)
    count, full = len(channels), FULL_SCALE[image.dtype.name]
    bars = np.broadcast_to(None if background == "replicate" else background, count)
    results = []
    for index, channel in enumerate(channels):
        is_alpha = count in (2, 4) and index == count - 1
        transfer = "srgb" if linear and not is_alpha else "linear"
        light = geometry.resample(color.to_light(channel / full, transfer))
        results.append(geometry.add_bars(color.to_signal(light, transfer) * full, bars[index]))
    return np.stack(results, axis=-1) if image.ndim == 3 else results[0]


def to_tensor(source, *, order="chw", channels="rgb", **options):
    """What `to_tensor` gives for a Picture or an array, in 0..1, before normalisation."""
    if isinstance(source, np.ndarray):
        full = FULL_SCALE[source.dtype.name]
        planes = list(np.moveaxis(np.atleast_3d(source).astype(np.float64) / full, -1, 0))
        codes = dict(zip("RGBA", planes * 3 if len(planes) == 1 else planes, strict=False))
        source = Picture(codes, "gbrapf32" if "A" in codes else "gbrpf32")
        if options.get("background", "replicate") != "replicate":
            options["background"] = (np.array(options["background"]) * 255 / full).tolist()
    if source.transfer in color.HDR:
        options.setdefault("transfer", "bt709")
    codes = scale_picture(source, format="gbrpf32", range="full", **options).codes
    return np.stack([codes[name] for name in channels.upper()], 0 if order == "chw" else -1).clip(0, 1)
