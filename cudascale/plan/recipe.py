"""Decides what happens to the value of a pixel: range, depth, matrix, alpha, light and normalisation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cudascale.core import color
from cudascale.core.color import MATRICES, TRANSFERS, Values, convertible
from cudascale.core.errors import InvalidValueError, quote
from cudascale.core.formats import Component, PixelFormat
from cudascale.core.tags import Color
from cudascale.plan import steps
from cudascale.plan.options import Conversion
from cudascale.plan.steps import (
    ALPHA,
    CHROMA_ALPHA,
    COLOR,
    SLOTS,
    Affine,
    Curve,
    Gain,
    Premultiply,
    Snap,
    Step,
    Unpremultiply,
)
from cudascale.plan.values import Rgb


class TaggedFormat(NamedTuple):
    """A format and its tags: all that is needed to tell what a stored sample means."""

    format: PixelFormat
    color: Color


class StoreRule(NamedTuple):
    """How one component is stored.

    Its value is clamped to `low`..`high`. An integer first has its dither threshold added if `dithered`, and is
    then rounded, ties to even, and shifted. Constant bars hold `background` instead, undithered.
    """

    low: float
    high: float
    dithered: bool = False
    background: float = 0


class Levels(NamedTuple):
    """A component that is just its source's sample times `gain` plus `offset`, and then perhaps times alpha."""

    gain: float
    offset: float
    premultiplied: bool


class Recipe(NamedTuple):
    """The arithmetic of a conversion, whatever the size. `after` turns filtered samples into `outputs`.

    Alpha and linear light must act before filtering. Then `before` turns the source into a float32 picture of the
    format `between`, and that is what gets filtered.
    """

    before: tuple[Step, ...]
    between: PixelFormat | None
    after: tuple[Step, ...]
    outputs: tuple[StoreRule, ...]
    levels: dict[int, Levels]  # those components of `between` that take no more than this to make


@lru_cache(256)
def result_color(source: TaggedFormat, target: PixelFormat, asked: Color, is_tensor: bool) -> Color:
    """The result's tags: those asked for, and otherwise the source's where they still apply."""
    result = source.color
    from_rgb = source.format.family == "rgb"
    if target.family == "rgb" and (asked.matrix or (is_tensor and asked.name("range") == "limited")):
        # People who write this mean the source, and to ignore it would silently give them wrong colours.
        raise InvalidValueError(
            "matrix and range describe the result, which is RGB; to say what the source is, tag it, as in"
            " Frame(planes, 'nv12', matrix='bt709') or Frame.from_av(frame, matrix='bt709')"
        )
    if target.family == "rgb":
        result = result._replace(range=result.range if from_rgb and not is_tensor else None, chroma_location=None)
    elif from_rgb:
        result = result._replace(matrix=None, range=None)
    shows_sdr = target.family == "rgb" and (target.depth == 8 or is_tensor)
    transfer = asked.name("transfer") or ("bt709" if shows_sdr and result.is_hdr else None)
    if result.is_hdr and transfer not in (None, "pq", "hlg", "linear"):
        result = result.tagged(matrix="bt709", primaries="bt709")._replace(peak=None)
    result = result.tagged(**asked._asdict()).tagged(transfer=transfer)
    primaries = source.color.light(source.format.family)[1]
    if result.primaries is None and result.assumed(target.family, 1, 1).light(target.family)[1] != primaries:
        result = result.tagged(primaries=primaries)  # Left untagged, they would now be taken for others.
    if asked.name("matrix") == "rgb" and target.family != "rgb":
        raise InvalidValueError(f"matrix 'rgb' does not apply to {target.name}; ask for an RGB format instead")
    return result


@lru_cache(256)
def make_recipe(source: TaggedFormat, target: TaggedFormat, conversion: Conversion) -> Recipe:
    between = None
    before: list[Step] = []
    resolve: list[Step] = []
    levels: dict[int, Levels] = {}
    if source.format.has_alpha or conversion.linear:
        between = _between(source.format, conversion.linear)
        before = [_normalize(source), *(_to_light(source) if conversion.linear else ())]
        if source.format.has_alpha:
            before.append(Premultiply(COLOR, ALPHA))
        before.append(Affine(np.eye(SLOTS, SLOTS + 1)[[0, 1, 2, ALPHA, ALPHA]]))
        levels = _plain_levels(source, conversion.linear)
        resolve += _resolve_alpha(source, between, target.format, conversion)
    store = _quantize(target, conversion)
    convert = steps.merged([*_convert(source, target, conversion.linear), store])
    outputs = tuple(_outputs(source, target, conversion, store))
    if not conversion.linear:
        if between:  # Back to stored samples, which is where the other steps start.
            resolve += [_quantize(source, Conversion()), Affine.of(2**source.format.shift)]
        if _can_split_a_flat_picture(source.format, target.format, convert, outputs):
            bits = min(max(source.format.depth, target.format.depth) + 9, 19)
            resolve.append(Snap(1.5 * 2.0 ** (source.format.depth + source.format.shift - bits + 23)))
    return Recipe(steps.merged(before), between, steps.merged([*resolve, *convert]), outputs, levels)


def _plain_levels(source: TaggedFormat, linear: bool) -> dict[int, Levels]:
    """The source's components that pass through no curve and no matrix before they are filtered."""
    matrix = _normalize(source).matrix
    curved = _color_slots(source.format) if linear else ()
    return {
        slot: Levels(matrix[slot, slot], matrix[slot, SLOTS], premultiplied=source.format.has_alpha and slot in COLOR)
        for slot in range(len(source.format.components))
        if slot not in curved
    }


def _convert(source: TaggedFormat, target: TaggedFormat, from_light: bool) -> Iterator[Step]:
    """From the source's stored samples, or from its light, to the target's signals."""
    light = list(_change_light(source, target))
    families = source.format.family, target.format.family
    if not from_light:
        yield _normalize(source)
    if light or from_light:
        yield from (*(() if from_light else _to_light(source)), *light, *_from_light(source, target))
    elif source.color.name("matrix") != target.color.name("matrix") and families != ("gray", "yuv"):
        yield from (_to_rgb(source), _from_rgb(target))
    if "array" not in families and not (source.format.has_alpha and target.format.has_alpha):
        yield Affine.of([1, 1, 1, 0, 0], [0, 0, 0, 1, 0])  # Alpha or padding, if the target has either, is opaque.


def black(tagged: TaggedFormat) -> list[float]:
    """The stored value of each component of opaque black."""
    levels = _quantize(tagged, Conversion()).apply([0, 0, 0, 1, 0]) * 2**tagged.format.shift
    return [round(level) for level in levels[: len(tagged.format.components)]]


def _levels(tagged: TaggedFormat) -> tuple[Values, Values]:
    """For each slot, how many codes a signal of 1 spans, and the code of 0."""
    pixel_format = tagged.format
    span, zero = np.full(SLOTS, float(pixel_format.peak)), np.zeros(SLOTS)
    unit = 1 / 255 if pixel_format.is_float else 2.0 ** (pixel_format.depth - 8)
    if tagged.color.name("range") == "limited":
        span[:3], zero[:3] = 219 * unit, 16 * unit
        # ITU-T H.273 makes YCgCo from R, G and B codes that are already limited, so its chroma spans 219 too.
        if pixel_format.family == "yuv" and tagged.color.name("matrix") != "ycgco":
            span[1:3] = 224 * unit
    if pixel_format.family == "yuv":
        zero[1:3] = 128 * unit
    return span, zero


def _normalize(source: TaggedFormat) -> Affine:
    """From stored samples to signals in which black is all zeros. Gray is YUV whose chroma is zero."""
    span, zero = _levels(source)
    present = np.arange(SLOTS) < len(source.format.components)
    return Affine.of(np.where(present, 1 / span / 2**source.format.shift, 0), np.where(present, -zero / span, 0))


def _quantize(target: TaggedFormat, conversion: Conversion) -> Affine:
    """From signals to the target's codes, before rounding, or to a tensor's normalised values."""
    store = Affine.of(*_levels(target))
    if tensor := conversion.tensor:
        order = slice(None, None, -1 if tensor.channels == "bgr" else 1)
        mean, std = np.array([*tensor.mean[order], 0, 0]), np.array([*tensor.std[order], 1, 1])
        store = store.then(Affine.of(1 / std, -mean / std))
    return store


def _from_rgb(tagged: TaggedFormat) -> Affine:
    if tagged.format.family == "array":
        return Affine.of()
    return Affine.of(convertible("matrix", tagged.color.name("matrix"), MATRICES))


def _to_rgb(tagged: TaggedFormat) -> Affine:
    return Affine.of(np.linalg.inv(_from_rgb(tagged).matrix[:3, :3]))


def _color_slots(pixel_format: PixelFormat) -> tuple[int, ...]:
    """The last of an array's two or four channels is taken for alpha, which is linear already."""
    return (0,) if pixel_format.family == "array" and len(pixel_format.components) < 3 else COLOR


@lru_cache(32)
def _tone_map_table(peak: float) -> np.ndarray:
    return steps.tabulate(lambda light: color.tone_map_gain(light, peak))


def _transfer(tagged: TaggedFormat) -> str:
    return tagged.color.light(tagged.format.family)[0]


def _to_light(source: TaggedFormat) -> Iterator[Step]:
    curve = convertible("transfer", _transfer(source), TRANSFERS)
    yield _to_rgb(source)
    yield Curve(_color_slots(source.format), curve.decode, curve.mirrored)
    if _transfer(source) == "hlg":
        yield Gain(steps.tabulate(color.hlg_display_gain), tuple(MATRICES["bt2020"][0]))


def _is_tone_mapped(source: TaggedFormat, target: TaggedFormat) -> bool:
    return source.color.is_hdr and _transfer(target) not in ("pq", "hlg", "linear")


def _target_light(source: TaggedFormat, target: TaggedFormat) -> tuple[str, str]:
    """A result that is left untagged holds the source's light, whatever its own format would suggest."""
    transfer, primaries = source.color.light(source.format.family)
    return target.color.name("transfer") or transfer, target.color.name("primaries") or primaries


def _change_light(source: TaggedFormat, target: TaggedFormat) -> Iterator[Step]:
    """The steps in linear light; none if the light can stay encoded."""
    transfer, primaries = source.color.light(source.format.family)
    new_transfer, new_primaries = _target_light(source, target)
    if _is_tone_mapped(source, target):
        peak = (source.color.peak if transfer == "pq" else None) or color.DEFAULT_PEAK_NITS
        yield Gain(_tone_map_table(min(peak, 10000)))
    if primaries != new_primaries or TRANSFERS.get(transfer, transfer) != TRANSFERS.get(new_transfer, new_transfer):
        yield Affine.of(color.gamut_matrix(primaries, new_primaries))


def _from_light(source: TaggedFormat, target: TaggedFormat) -> Iterator[Step]:
    transfer = _target_light(source, target)[0]
    curve = convertible("transfer", transfer, TRANSFERS)
    if transfer == "hlg":
        yield Gain(steps.tabulate(color.hlg_scene_gain), tuple(MATRICES["bt2020"][0]))
    step = Curve(_color_slots(source.format), curve.encode, curve.mirrored)
    yield step._replace(mirrored=False, top=1) if _is_tone_mapped(source, target) else step
    yield _from_rgb(target)


@cache
def _between(source: PixelFormat, linear: bool) -> PixelFormat:
    """Planar float32. Linear light needs every component at every pixel; alpha alone leaves chroma where it is."""
    subsampled = source.subsampling != (1, 1) and not linear
    if source.family == "array":
        count = len(source.components)
    elif source.has_alpha:
        count = 1 + (CHROMA_ALPHA if subsampled else ALPHA)
    else:
        count = len(COLOR)
    components = tuple(Component(slot, subsampled=subsampled and slot in (1, 2, CHROMA_ALPHA)) for slot in range(count))
    name = "linear light" if linear else "premultiplied alpha"
    subsampling = source.subsampling if subsampled else (1, 1)
    return replace(
        source, name=name, components=components, depth=32, sample="float32", shift=0, subsampling=subsampling
    )


def _resolve_alpha(
    source: TaggedFormat, between: PixelFormat, target: PixelFormat, conversion: Conversion
) -> Iterator[Step]:
    """Turns premultiplied colour back into colour: by dividing, or by flattening it if the result has no alpha."""
    if not between.has_alpha:
        return
    chroma_alpha = CHROMA_ALPHA if len(between.components) > CHROMA_ALPHA else ALPHA
    if target.has_alpha:
        threshold = 1e-5 if target.is_float else 0.5 / target.peak
        if chroma_alpha == ALPHA:
            yield Unpremultiply(COLOR, ALPHA, ALPHA, threshold)
        else:
            yield Unpremultiply((0,), ALPHA, ALPHA, threshold)
            yield Unpremultiply(
                (1, 2), chroma_alpha, ALPHA if target.subsampling == (1, 1) else chroma_alpha, threshold
            )
        return
    behind = _background(source, conversion)[:3]
    if conversion.linear:
        behind = TRANSFERS[_transfer(source)].decode(behind)
    else:
        behind = _from_rgb(source).matrix[:3, :3] @ behind
    flatten = Affine.of(1, [*behind, 0, 0])
    flatten.matrix[COLOR, (ALPHA, chroma_alpha, chroma_alpha)] = -behind
    yield flatten


def _background(source: TaggedFormat, conversion: Conversion) -> Values:
    """The background as a signal in each slot: RGBA for colour, and the channels themselves for plain arrays."""
    given = conversion.background or (0.0,)
    plain = source.format.family == "array"
    counts = (1, len(source.format.components)) if plain else (1, 3, 4)
    full = source.format.peak if source.format.is_array else 255
    if isinstance(given, Rgb):
        given = given.levels(3, full)
    if len(given) not in counts:
        raise InvalidValueError(f"background has {len(given)} values; give {' or '.join(map(str, sorted({*counts})))}")
    if not (plain and source.format.is_float) and not 0 <= min(given) <= max(given) <= full:
        raise InvalidValueError(f"background {quote(given)} is out of range; use values from 0 to {full}")
    signal = np.ones(SLOTS)
    signal[: len(given) if len(given) > 1 else SLOTS if plain else 3] = np.array(given) / full
    return signal


def _outputs(source: TaggedFormat, target: TaggedFormat, conversion: Conversion, store: Affine) -> Iterator[StoreRule]:
    pixel_format = target.format
    behind = _background(source, conversion)
    if not pixel_format.has_alpha and pixel_format.family != "array":
        behind[ALPHA] = 1
    if behind[:3].any():  # Black needs no matrix, so it also suits those that cannot be converted.
        behind = _from_rgb(target).apply(behind)
    ends = np.sort([store.apply(np.zeros(SLOTS)), store.apply(np.ones(SLOTS))], axis=0)
    for slot, background in enumerate(store.apply(behind)[: len(pixel_format.components)].tolist()):
        if not pixel_format.is_float:
            dithered = conversion.dither and source.format.depth > pixel_format.depth and slot < ALPHA
            yield StoreRule(0, pixel_format.peak, dithered, min(max(round(background), 0), pixel_format.peak))
        elif conversion.tensor:
            yield StoreRule(float(ends[0, slot]), float(ends[1, slot]), False, background)
        else:
            yield StoreRule(-np.inf, np.inf, False, background)


def _can_split_a_flat_picture(
    source: PixelFormat, target: PixelFormat, after: tuple[Step, ...], outputs: tuple[StoreRule, ...]
) -> bool:
    """Whether a whole source code can land next to a rounding boundary of the result."""
    if source.is_float or target.is_float or outputs[0].dithered:
        return False
    if len(after) > 1 or not isinstance(after[0], Affine):
        return True
    codes = after[0].matrix[: len(outputs)] * [*[2**source.shift] * SLOTS, 1]
    return bool(np.abs(codes - codes.round()).max() > 1e-9)
