"""Parses the keywords of the file calls, and so the command's options, into the specs of `model.spec`.

`parse_picture`, `parse_encode` and `parse_decode` each take their own keywords from a mapping, and ignore the others.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, get_args

from cudascale.core.device import Device
from cudascale.core.errors import InvalidTypeError, InvalidValueError, choose, one_line, quote, refuse_unknown_options
from cudascale.core.tags import UNTAGGED, Color
from cudascale.plan.keywords import ColorOptions
from cudascale.plan.options import optional, parse_options
from cudascale.plan.values import as_bool
from cudascale.video.formats.containers import find_container
from cudascale.video.model.keywords import (
    DecodeOptions,
    Deinterlace,
    Droppable,
    EncodeOptions,
    FileOptions,
    PictureOptions,
)
from cudascale.video.model.sizes import Size, parse_size
from cudascale.video.model.spec import (
    CODEC_FAMILIES,
    PRESETS,
    DecodeSpec,
    EncodeSpec,
    FileSpec,
    PictureSpec,
    ScaleCuda,
    TrackSpec,
)

MAX_JOBS = 256
_BITRATE = re.compile(r"\s*(\d{1,12}\.?\d{0,9}|\.\d{1,9})\s*([kmg]?)(?:b|bps|bit/s|b/s)?\s*", re.I)
_BITRATE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_NUMBER = r"\s*([0-9]+\.?[0-9]*)\s*"


def parse_file_options(**options: object) -> FileSpec:
    """The spec for the keywords of `FileOptions`."""
    refuse_unknown_options(options, FileOptions.__annotations__)
    spec = FileSpec(
        picture=parse_picture(options),
        encode=parse_encode(options),
        decode=parse_decode(options),
        tracks=TrackSpec(**_parse_each(options, ["drop"])),
        **_parse_each(options, ["container", "overwrite", "skip_existing", "dry_run"]),
    )
    if spec.overwrite and spec.skip_existing:
        raise InvalidValueError("overwrite and skip-existing contradict; give only one")
    return spec


def parse_picture(options: Mapping[str, object]) -> PictureSpec:
    """The spec for the keywords of `PictureOptions`."""
    own = _parse_each(options, ["sdr", "scale_cuda"])
    shared = {name: options[name] for name in PictureOptions.__annotations__ if name in options and name not in own}
    shared.setdefault("fit", PictureSpec.scale.fit)
    shared["crop"] = _parse_region(shared.get("crop"))
    picture = PictureSpec(scale=parse_options(**shared), **own)
    if picture.scale.format:
        return replace(picture, format_name=str(options["format"]))
    if picture.scale_cuda and (asked := picture.scale_cuda.format):
        return replace(picture, scale=replace(picture.scale, format=asked), format_name=asked.name)
    return picture


def parse_encode(options: Mapping[str, object]) -> EncodeSpec:
    """The spec for the keywords of `EncodeOptions`."""
    given = _parse_each(options, EncodeOptions.__annotations__)
    encoder_options = given.pop("encoder_options", {})
    spec = EncodeSpec(**given, options=encoder_options)
    if spec.codec in (None, "h264", "hevc") and spec.preset:
        choose("preset", spec.preset, PRESETS)
    if spec.crf is not None and spec.bitrate is not None:
        raise InvalidValueError("crf and bitrate both set the quality; give only one")
    return spec


def parse_decode(options: Mapping[str, object]) -> DecodeSpec:
    """The spec for the keywords of `DecodeOptions`."""
    return DecodeSpec(**_parse_each(options, DecodeOptions.__annotations__))


def parse_sizes(texts: Iterable[str], picture: PictureSpec) -> dict[str, Size]:
    """Each size by its text, which output names repeat."""
    sizes = {text: parse_size(text) for text in texts}
    if sizes and picture.scale_cuda:
        raise InvalidValueError("scale_cuda sets the size itself, so leave out -s (size); give only one, not both")
    return sizes


def _parse_each(options: Mapping[str, object], names: Iterable[str]) -> dict[str, Any]:
    return {name: PARSERS[name](options[name]) for name in names if name in options}


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{name} is {quote(value)}; expected text")
    return value


def _parse_region(value: object) -> object:
    """Turns a crop that is written as text into numbers."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(",".join([_NUMBER] * 4), value):
        return tuple(map(float, match.groups()))
    if match := re.fullmatch(rf"{_NUMBER}x{_NUMBER}\+{_NUMBER}\+{_NUMBER}", value.lower()):
        width, height, left, top = map(float, match.groups())
        return left, top, width, height
    # FFmpeg's crop=W:H:X:Y has the same four numbers in another order, so colons could mean either.
    raise InvalidValueError(
        f"crop {quote(value)} is not a region; write LEFT,TOP,WIDTH,HEIGHT or WIDTHxHEIGHT+LEFT+TOP"
    )


def _parse_scale_cuda(value: object) -> ScaleCuda:
    from cudascale.video.plan.scale_cuda import parse_scale_cuda  # Other calls load PyAV while CUDA starts.

    return parse_scale_cuda(_text("scale_cuda", value))


def _parse_codec(value: object) -> str:
    name = _text("codec", value)
    if name not in CODEC_FAMILIES:
        from cudascale.video.formats.codecs import find_encoder  # Other calls load PyAV while CUDA starts.

        find_encoder(name)
    return name


def _parse_crf(value: Any) -> Any:
    is_number = isinstance(value, Real)
    if not (is_number and 0 <= value <= 63):
        raise InvalidValueError(f"crf is {quote(value)}; expected a number from 0 to 63")
    return value


def _parse_bitrate(value: object) -> int:
    if match := _BITRATE.fullmatch(one_line(value)):
        bits = round(float(match[1]) * _BITRATE_UNITS[match[2].lower()])
        if 1000 <= bits <= 2 * 10**9:
            return bits
    raise InvalidValueError(f"bitrate is {quote(value)}; expected 1k to 2G, such as 800k or 2.5M")


def _parse_encoder_options(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidTypeError(f"encoder_options is {quote(value)}; expected a dict")
    return {str(name): str(setting) for name, setting in value.items()}


def _parse_container(value: object) -> str:
    name = _text("container", value)
    find_container(name)
    return name


def _parse_drop(value: object) -> frozenset[str]:
    """Takes one text or several, each of which may list kinds with commas."""
    kinds = get_args(Droppable)
    if not isinstance(value, Iterable):
        raise InvalidTypeError(f"drop is {quote(value)}; expected some of {', '.join(kinds)}")
    texts = [value] if isinstance(value, str) else value
    words = (word.strip() for text in texts for word in _text("a thing to drop", text).split(","))
    return frozenset(choose("thing to drop", word, kinds) for word in words)


def _parse_source_tags(value: object) -> Color:
    if not isinstance(value, Mapping):
        raise InvalidTypeError(f"source_tags is {quote(value)}; expected a dict such as {{'matrix': 'bt601'}}")
    refuse_unknown_options(map(str, value), ColorOptions.__annotations__)
    return UNTAGGED.tagged(**value)


def _parse_jobs(value: object) -> int:
    if not (isinstance(value, int) and 0 < value <= MAX_JOBS):
        raise InvalidValueError(f"jobs is {quote(value)}; expected 1 to {MAX_JOBS}")
    return value


def _flag(name: str) -> Callable[[Any], object]:
    return optional(partial(as_bool, name), False)


PARSERS: dict[str, Callable[[Any], object]] = {
    "sdr": _flag("sdr"),
    "scale_cuda": optional(_parse_scale_cuda),
    "codec": optional(_parse_codec),
    "crf": optional(_parse_crf),
    "bitrate": optional(_parse_bitrate),
    "preset": optional(one_line),  # Some encoders number theirs.
    "encoder_options": _parse_encoder_options,
    "container": optional(_parse_container),
    "drop": _parse_drop,
    "overwrite": _flag("overwrite"),
    "deinterlace": partial(choose, "deinterlace mode", names=get_args(Deinterlace)),
    "source_tags": _parse_source_tags,
    "device": Device,
    "jobs": optional(_parse_jobs),
    "skip_existing": _flag("skip_existing"),
    "dry_run": _flag("dry_run"),
}
"""For the keywords that `scale` does not have. Those that it has go to its own parsers."""
