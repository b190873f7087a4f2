"""The option string of FFmpeg's scale_cuda filter: its sizes, its pixel shape and its filter curves."""

import re
from collections.abc import Mapping
from fractions import Fraction

import av
import av.filter

from cudascale.core.errors import InvalidValueError, choose, one_line, quote
from cudascale.core.filters import FILTERS, UNSET_PARAM, Bicubic, Filter, Lanczos
from cudascale.core.formats import lookup
from cudascale.core.geometry import MAX_PIXELS, MAX_SIDE
from cudascale.video.model.spec import ScaleCuda

# In the order in which scale_cuda takes them by position.
_DEFAULTS = {
    "w": "iw",
    "h": "ih",
    "interp_algo": "0",
    "format": "none",
    "passthrough": "1",
    "use_filters": "auto",
    "param": str(UNSET_PARAM),
    "force_original_aspect_ratio": "disable",
    "force_divisible_by": "1",
    "reset_sar": "0",
}
_ALGORITHMS = ("bicubic", "nearest", "bilinear", "bicubic", "lanczos")
_ASPECT_RULES = ("disable", "decrease", "increase")
_BOOLEANS = {
    **dict.fromkeys(("0", "false", "no", "n", "off", "disable", "disabled"), False),
    **dict.fromkeys(("1", "true", "yes", "y", "on", "enable", "enabled"), True),
}
_EXPRESSION = re.compile(r"[\w\s.,;()+\-*/^]{1,1000}", re.ASCII)
# Loops could run for ever inside FFmpeg, out of reach of Ctrl-C.
_LOOP = re.compile("while|root|taylor")


def resolve_scale_cuda(
    parsed: ScaleCuda, width: int, height: int, sample_aspect: Fraction
) -> tuple[int, int, Fraction, Filter]:
    """The width, height, pixel shape and filter that scale_cuda gives a frame."""
    sample_aspect = Fraction(sample_aspect) or Fraction(1)
    try:
        new_width, new_height = _evaluate(parsed.size_options, width, height, sample_aspect)
    except av.FFmpegError:
        raise InvalidValueError(
            f"scale_cuda's w={one_line(parsed.size_options['w'])}:h={one_line(parsed.size_options['h'])} "
            f"gives no usable size for a {width}x{height} picture; "
            f"a side runs from 1 to {MAX_SIDE}, and a frame to {MAX_PIXELS} pixels"
        ) from None
    new_aspect = sample_aspect * Fraction(new_height * width, new_width * height)
    if parsed.size_options["reset_sar"] == "1":
        new_aspect = Fraction(1)
    shrinks = new_width < width or new_height < height
    return new_width, new_height, new_aspect, parsed.filter if shrinks else parsed.enlarging_filter


def parse_scale_cuda(text: str) -> ScaleCuda:
    """Reads options by position or by name, with or without the quotes and escapes that FFmpeg needs."""
    options = _split(text)

    def boolean(name: str) -> bool:
        return _BOOLEANS[choose(name, options[name], _BOOLEANS)]

    def constant(name: str, names: tuple[str, ...]) -> str:
        numbered = {str(number): value for number, value in enumerate(names)}
        return numbered.get(options[name]) or choose(name, options[name], dict.fromkeys(names))

    # Every curve here passes through the samples, so a frame that keeps its size is the same either way.
    boolean("passthrough")
    algorithm = constant("interp_algo", _ALGORITHMS)
    param = _parse_param(options["param"])
    # Left to itself, FFmpeg 9.0 shrinks with tables and enlarges with fixed kernels. A `param` needs the tables.
    is_auto = options["use_filters"].lower() in ("auto", "-1")
    shrinks_with_tables = is_auto or boolean("use_filters")
    enlarges_with_tables = param is not None if is_auto else shrinks_with_tables
    divisor = options["force_divisible_by"]
    if not (re.fullmatch("[0-9]{1,3}", divisor) and 1 <= int(divisor) <= 256):
        raise InvalidValueError(f"force_divisible_by is {quote(divisor)}; expected 1 to 256")
    return ScaleCuda(
        size_options={
            "w": _check_expression("w", options["w"]),
            "h": _check_expression("h", options["h"]),
            "force_original_aspect_ratio": constant("force_original_aspect_ratio", _ASPECT_RULES),
            "force_divisible_by": divisor,
            "reset_sar": "1" if boolean("reset_sar") else "0",
        },
        filter=_curve(algorithm, param, shrinks_with_tables),
        enlarging_filter=_curve(algorithm, param, enlarges_with_tables),
        format=None if options["format"] in ("none", "same") else lookup(options["format"]),
    )


def _split(text: str) -> dict[str, str]:
    # No value can hold a colon, so quotes and backslashes protect nothing that matters here.
    plain = re.sub(r"""['"\\]""", "", text).strip().removeprefix("scale_cuda").removeprefix("=")
    depth = 0
    for character in plain:
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        elif character == "," and depth <= 0:
            raise InvalidValueError(f"{quote(text)} is a chain of filters; give only scale_cuda's own options")

    options = dict(_DEFAULTS)
    positions = iter(_DEFAULTS)
    for item in plain.removesuffix(":").split(":") if plain else ():
        name, equals, value = item.partition("=")
        if equals:
            options[choose("scale_cuda option", name.strip(), _DEFAULTS)] = value.strip()
            positions = iter(())
        elif position := next(positions, None):
            options[position] = item.strip()
        else:
            raise InvalidValueError(f"scale_cuda's {quote(item)} has no name; write it as NAME=VALUE")
    return options


def _check_expression(name: str, expression: str) -> str:
    if _LOOP.search(expression):
        raise InvalidValueError(f"scale_cuda's {name} is {quote(expression)}; while, root and taylor are not supported")
    if _EXPRESSION.fullmatch(expression):
        try:
            av.filter.Graph().add("scale", None, **{"w": "iw", "h": "ih", name: expression})
            return expression
        except av.FFmpegError:
            pass
    raise InvalidValueError(
        f"scale_cuda's {name} is {quote(expression)}; "
        "expected a number or an expression, as in 1280:-2 or w=iw/2:h=ih/2"
    )


def _parse_param(text: str) -> float | None:
    numerator, slash, denominator = text.partition("/")
    try:
        value = float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InvalidValueError(f"scale_cuda's param is {quote(text)}; expected a number") from None
    return None if value == UNSET_PARAM else value


def _curve(algorithm: str, param: float | None, use_tables: bool) -> Filter:
    if algorithm == "bicubic":
        return Bicubic(b=0, c=param or 0)
    if algorithm == "lanczos":
        # scale_cuda's fixed kernel has radius 2, whatever `param` says.
        if not use_tables:
            return Lanczos(radius=2)
        return Lanczos(radius=3 if param is None else param)
    return FILTERS[algorithm]


def _evaluate(options: Mapping[str, str], width: int, height: int, sample_aspect: Fraction) -> tuple[int, int]:
    """PyAV shows a filter's size only on a frame that has passed through it, so a gray one does."""
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        # Gray also makes hsub and vsub 1, as they are for scale_cuda, whose frames are opaque.
        graph.add("buffer", f"video_size={width}x{height}:pix_fmt=gray:time_base=1"),
        graph.add("setsar", f"{sample_aspect}:max={2**31 - 1}"),
        graph.add("scale", None, flags="neighbor", **options),
        # A width of zero fails here, before a frame that is too large has been allocated.
        graph.add("crop", None, w=f"iw * lte(max(iw, ih), {MAX_SIDE}) * lte(iw * ih, {MAX_PIXELS})"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(av.VideoFrame(width, height, "gray"))
    frame = graph.vpull()
    return frame.width, frame.height
