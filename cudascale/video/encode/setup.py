"""Opens an encoder: turns the planned settings into FFmpeg's options, and says why if it refuses them."""

import difflib
import os
import re
from contextlib import AbstractContextManager, nullcontext
from fractions import Fraction
from functools import cache

import av
from av.codec.context import Flags

from cudascale.core.errors import quote
from cudascale.core.tags import UNSPECIFIED
from cudascale.memory.pyav import CODEC_TAGS
from cudascale.video.formats.codecs import StreamShape
from cudascale.video.model.spec import PRESETS
from cudascale.video.plan.encoder_settings import EncoderSettings
from cudascale.video.report import FileError
from cudascale.video.runtime import logs

KEYFRAME_INTERVAL = 250
# MPEG-4's header says whether more than one thread wrote the stream, so trials and segments all use several.
FEWEST_THREADS = 2
_GENEROUS_BITS_PER_PIXEL = 0.3
# FFmpeg's AVFieldOrder.
FIELD_ORDERS = {None: 1, "tff": 2, "bff": 3}


def open_encoder(
    settings: EncoderSettings, threads: int, trial: av.VideoCodecContext | None = None
) -> av.VideoCodecContext:
    """`trial` is the context to use for the first opening, which finds out whether the settings work."""
    for name, value in settings.encoder.environment.items():
        os.environ.setdefault(name, value)
    context = trial or av.CodecContext.create(settings.encoder.name, "w")
    assert isinstance(context, av.VideoCodecContext)
    context.width, context.height = settings.width, settings.height
    context.pix_fmt = settings.format.av_name
    context.time_base = settings.time_base
    context.sample_aspect_ratio = settings.sample_aspect
    context.framerate = min(settings.rate, Fraction(settings.encoder.fastest_stated_rate or settings.rate))
    context.field_order = FIELD_ORDERS[settings.field_order]
    for tag, name in CODEC_TAGS.items():
        setattr(context, name, UNSPECIFIED[tag] if (code := getattr(settings.color, tag)) is None else code)
    context.flags |= Flags.frame_duration | (Flags.global_header if settings.has_global_header else 0)
    if settings.encoder.needs_low_delay and not settings.may_reorder:
        context.flags |= Flags.low_delay
    context.thread_type = "NONE" if settings.encoder.chooses_thread_type else "AUTO"
    context.thread_count = 0 if settings.encoder.has_own_threads else threads
    context.options = dict(_options(settings, threads))
    # Only the user's options, and encoders that we do not know well, fail in ways that need the log.
    listens = trial is not None and (settings.asked.options or not settings.encoder.can_join)
    listener: AbstractContextManager[logs.Log] = logs.capture() if listens else nullcontext([])
    with listener as log:
        try:
            context.open()
        except av.FFmpegError as error:
            raise FileError(_why_it_fails(settings, logs.reason(error, log))) from None
    for complaint in logs.messages(log, av.logging.WARNING):
        if re.match("Error parsing option|Unknown option|Invalid value|Error setting", complaint):
            raise FileError(f"{settings.encoder.name} does not take one of its parameters ({complaint})")
    return context


def _why_it_fails(settings: EncoderSettings, reason: str) -> str:
    name = settings.encoder.name
    if settings.encoder.needs:
        return (
            f"{name} cannot start ({reason}); it needs {settings.encoder.needs}; use --codec {settings.encoder.codec}"
        )
    given = [f"preset {settings.asked.preset}"] if settings.asked.preset else []
    given += [f"{key}={value}" for key, value in settings.asked.options.items()]
    suffix = f" with {', '.join(given)}" if given else ""
    return f"{name} cannot encode {settings.width}x{settings.height} {settings.format.name}{suffix} ({reason})"


def _options(settings: EncoderSettings, threads: int) -> dict[str, str]:
    encoder = settings.encoder
    given = dict(settings.asked.options)
    names = _option_names(encoder.name) if given or not encoder.speed else frozenset()
    if unknown := sorted(given.keys() - names):
        near = difflib.get_close_matches(unknown[0], names, 3)
        hint = f"; did you mean {' or '.join(near)}?" if near else ""
        raise FileError(f"{encoder.name} has no option {quote(unknown[0])}{hint}")
    options = {"g": str(KEYFRAME_INTERVAL)} if encoder.quality else {}
    options |= encoder.options | _quality(settings, names, given) | _speed(settings, names)
    if settings.codes_fields and encoder.field_flags:
        own = given.get("flags", "")
        given["flags"] = encoder.field_flags + (own if own[:1] in "+-" else f"+{own}")
    parameters = _hdr10(settings) | ({} if settings.may_reorder else encoder.in_order)
    if settings.aligns_keyframes and encoder.fixed_keyframes:
        interval = (options | given).get("g", str(KEYFRAME_INTERVAL))
        options["g"] = interval
        parameters |= {key: value.format(g=interval) for key, value in encoder.fixed_keyframes.items()}
    if encoder.tune:
        parameters |= encoder.tune(
            StreamShape(settings.width, settings.height, settings.format, settings.source_tag, threads)
        )
    if not encoder.parameters:
        return options | parameters | given
    joined = [f"{key}={value}" for key, value in parameters.items()] + [given.pop(encoder.parameters, "")]
    return options | given | {encoder.parameters: ":".join(filter(None, joined))}


def _quality(settings: EncoderSettings, names: frozenset[str], given: dict[str, str]) -> dict[str, str]:
    crf, bitrate = settings.asked.crf, settings.asked.bitrate
    name = settings.encoder.name
    if bitrate:
        if not settings.encoder.has_bitrate:
            raise FileError(f"{name} has no bitrate to set; leave out --bitrate, or use --codec h264")
        return {"b": str(bitrate)}
    if quality := settings.encoder.quality:
        if crf is not None and crf > quality.most:
            raise FileError(f"crf is {crf:g}; {name} takes 0 to {quality.most}")
        if crf is None and given.keys() & {"b", "qp"}:
            return {}
        return {quality.option: f"{quality.default if crf is None else quality.nearest(crf):g}", "b": "0"}
    if crf is not None and "crf" not in names:
        raise FileError(f"{name} has no crf to set; leave out --crf, or use --codec h264")
    # With a crf this is a ceiling, which would otherwise be a very low one.
    generous = min(
        round(_GENEROUS_BITS_PER_PIXEL * settings.width * settings.height * settings.rate) + 10**5, 2**31 - 1
    )
    return {"b": str(generous)} | ({} if crf is None else {"crf": f"{crf:g}"})


def _speed(settings: EncoderSettings, names: frozenset[str]) -> dict[str, str]:
    preset = settings.asked.preset
    if settings.encoder.speed:
        option, values = settings.encoder.speed
        preset = (preset or "fast").lower()
        return {option: str(dict(zip(PRESETS, values)).get(preset, preset))}
    if preset and settings.asked.codec and "preset" not in names:
        raise FileError(f"{settings.encoder.name} has no presets; leave out --preset")
    return {"preset": preset} if preset and "preset" in names else {}


def _hdr10(settings: EncoderSettings) -> dict[str, str]:
    if not settings.encoder.hdr10:
        return {}
    parameters = {}
    if display := settings.hdr10.display:
        numbers = [round(value * unit) for value, unit in zip(display, [50000] * 8 + [10000] * 2)]
        values = [f"{float(value):.6f}" for value in display] if settings.encoder.hdr10_in_floats else numbers
        parameters[settings.encoder.hdr10[0]] = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
    if light := settings.hdr10.light:
        parameters[settings.encoder.hdr10[1]] = "{},{}".format(*light)
    return parameters


@cache
def _option_names(encoder: str) -> frozenset[str]:
    supported = av.CodecContext.create(encoder, "w").supported_options
    return frozenset(option.name for option in (*supported.generic, *supported.private))
