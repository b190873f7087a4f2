"""Size texts and scale_cuda option strings."""

import random
from collections import Counter
from fractions import Fraction

import pytest

from cudascale.core.errors import Error, InvalidTypeError, InvalidValueError
from cudascale.core.filters import FILTERS, Bicubic, Lanczos
from cudascale.core.geometry import check_size
from cudascale.video.model.sizes import parse_size
from cudascale.video.plan.scale_cuda import parse_scale_cuda, resolve_scale_cuda

pytestmark = pytest.mark.usefixtures("in_scratch")

HD, PORTRAIT, EVEN = (1920, 1080), (1080, 1920), (2, 2)


@pytest.mark.parametrize(
    ("text", "shown", "fit", "multiple", "expected"),
    [
        ("1280x720", HD, "pad", EVEN, (1280, 720, "stretch")),
        (" 1280 X 720 ", HD, "pad", EVEN, (1280, 720, "stretch")),
        ("1280×720", HD, "pad", EVEN, (1280, 720, "stretch")),
        ("1280x", PORTRAIT, "pad", EVEN, (1280, 2276, "stretch")),
        ("x480", HD, "pad", (1, 1), (853, 480, "stretch")),
        ("-1:480", HD, "pad", EVEN, (854, 480, "stretch")),
        ("-16:480", HD, "pad", EVEN, (848, 480, "stretch")),
        ("1280:-2", (Fraction(2560, 3), 480), "crop", EVEN, (1280, 720, "stretch")),
        ("720P", PORTRAIT, "pad", EVEN, (720, 1280, "stretch")),
        ("4K", HD, "pad", EVEN, (3840, 2160, "stretch")),
        ("50%", (161, 121), "pad", EVEN, (80, 60, "stretch")),
        ("50%", (161, 121), "pad", (2, 1), (80, 61, "stretch")),
        ("12.5%", HD, "pad", EVEN, (240, 136, "stretch")),
        ("50%", (2, 2), "pad", EVEN, (2, 2, "stretch")),
        ("854x480", HD, "pad", (1, 1), (854, 480, "stretch")),
        ("852x480", HD, "crop", EVEN, (852, 480, "stretch")),
        ("1280x720", (1920, 1088), "pad", EVEN, (1280, 720, "pad")),
        ("500x500", HD, "crop", EVEN, (500, 500, "crop")),
        ("500x500", HD, "inside", EVEN, (500, 282, "stretch")),
        ("501x501", PORTRAIT, "inside", EVEN, (282, 500, "stretch")),
        ("500x281", HD, "inside", EVEN, (498, 280, "stretch")),
    ],
)
def test_sizes(text, shown, fit, multiple, expected):
    assert parse_size(text).resolve(*shown, fit, multiple) == expected


@pytest.mark.parametrize(("text", "nearest"), [("853x480", "854x480"), ("853x", "854x"), ("481p", "x482")])
def test_a_size_that_the_encoder_cannot_take_names_the_nearest(text, nearest):
    with pytest.raises(InvalidValueError, match=f"takes is {nearest}$"):
        parse_size(text).resolve(*HD, "pad", EVEN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("720", "720p for the shorter side"),
        ("2k", "2048x or 1440p"),
        ("0x720", "from 1 to 32768"),
        ("40000x", "from 1 to 32768"),
        ("30000x30000", "too large"),
        ("-2:-2", "neither side"),
        ("0%", "no picture"),
        ("big", "write it like 1280x720"),
    ],
)
def test_bad_sizes(text, message):
    with pytest.raises(InvalidValueError, match=message):
        parse_size(text)


def test_a_size_is_text():
    with pytest.raises(InvalidTypeError, match="1280x720"):
        parse_size(720)


DVD = (720, 480, Fraction(32, 27))
DECREASE, INCREASE = "force_original_aspect_ratio=decrease", "force_original_aspect_ratio=increase"


# The expected values are those of FFmpeg 9.
@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        ("", (*HD, 1), (1920, 1080, 1)),
        ("-1:480", (*HD, 1), (853, 480, Fraction(2560, 2559))),
        ("scale_cuda=-16:480", (*HD, 1), (848, 480, Fraction(160, 159))),
        ("-2:-2", (1921, 1081, 1), (1921, 1081, 1)),
        ("h=540", (*HD, 1), (1920, 540, Fraction(1, 2))),
        ("w='min(1280,iw)':h=ow/a", (*HD, 1), (1280, 720, 1)),
        (r"if(gt(iw\,ih)\,-2\,720):if(gt(iw\,ih)\,720\,-2)", (*PORTRAIT, 1), (720, 1280, 1)),
        (f"500:500:{DECREASE}", (*HD, 1), (500, 281, Fraction(1124, 1125))),
        (f"500:500:{DECREASE}:force_divisible_by=16", (*HD, 1), (496, 288, Fraction(32, 31))),
        (f"500:500:{INCREASE}:force_divisible_by=16", (*HD, 1), (896, 512, Fraction(64, 63))),
        ("-1:1080", DVD, (1620, 1080, Fraction(32, 27))),
        ("-1:1080:reset_sar=1", DVD, (1919, 1080, 1)),
        ("oh*dar:360", DVD, (640, 360, 1)),
    ],
)
def test_scale_cuda_sizes(text, source, expected):
    assert resolve_scale_cuda(parse_scale_cuda(text), *source)[:3] == expected


@pytest.mark.parametrize(
    ("text", "curve", "format"),
    [
        ("64:64", Bicubic(b=0, c=0), None),
        ("64:64:interp_algo=bicubic:param=0.5:format=yuv420p10le", Bicubic(b=0, c=0.5), "yuv420p10"),
        ("64:64:lanczos:nv12:0", Lanczos(radius=3), "nv12"),
        ("256:128:lanczos", Lanczos(radius=2), None),
        ("256:64:lanczos", Lanczos(radius=3), None),
        ("256:256:lanczos:use_filters=1", Lanczos(radius=3), None),
        ("interp_algo=4:param=5", Lanczos(radius=5), None),
        ("interp_algo=lanczos:param=5:use_filters=0", Lanczos(radius=2), None),
        ("interp_algo=nearest:format=same", FILTERS["nearest"], None),
        ("interp_algo=bilinear:passthrough=false:param=999999", FILTERS["bilinear"], None),
    ],
)
def test_scale_cuda_curves_and_formats(text, curve, format):
    parsed = parse_scale_cuda(text)
    assert (resolve_scale_cuda(parsed, 128, 128, 1)[3], parsed.format and parsed.format.name) == (curve, format)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1280x720", "as in 1280:-2"),
        ("1280:720,hwdownload", "chain of filters"),
        ("w=1280:720", "has no name"),
        ("flags=lanczos", "unknown scale_cuda option 'flags'"),
        ("interp_algo=spline", "use one of bicubic, nearest, bilinear, lanczos"),
        ("w=while(1,1)", "not supported"),
        ("w=30000:h=30000", "no usable size"),
        ("w=1e9", "no usable size"),
        ("param=nan", "needs c"),
        ("force_divisible_by=0", "1 to 256"),
    ],
)
def test_bad_scale_cuda_options(text, message):
    with pytest.raises(InvalidValueError, match=message):
        resolve_scale_cuda(parse_scale_cuda(text), *HD, 1)


def mutations(seeds, count):
    rng = random.Random(1)
    pieces = [*"0123456789xpk%:-+=.,()'\\/*^ e;\0\n٣²é\udcff", "", "", "iw", "oh", "99999999999", "nan", "inf", "1e400"]
    for _ in range(count):
        text = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randint(0, 1)] = [rng.choice(pieces)]
        yield "".join(text)


def resolve_size(text):
    width, height, _ = parse_size(text).resolve(Fraction(641, 3), Fraction(121), "pad", EVEN)
    assert width % 2 == height % 2 == 0
    return width, height


def resolve_option_string(text):
    width, height, sample_aspect, _ = resolve_scale_cuda(parse_scale_cuda(text), 48, 32, Fraction(4, 3))
    assert sample_aspect > 0
    return width, height


@pytest.mark.parametrize(
    ("resolve", "seeds"),
    [
        (resolve_size, ["1280x720", "1280x", "x720", "720p", "4k", "33.3%", "1280:-2"]),
        (resolve_option_string, ["32:-2", "w=iw/2:h='min(9,ih)'", "8:8:4:nv12:0:1:2.5:1:2:1", f"9:9:{DECREASE}"]),
    ],
)
def test_mutated_text_gives_a_size_or_a_clear_error(resolve, seeds):
    outcomes = Counter()
    for text in mutations(seeds, 3000):
        try:
            size = resolve(text)
        except Error:
            outcomes["refused"] += 1
        else:
            check_size(*size)
            outcomes["accepted"] += 1
    assert min(outcomes["accepted"], outcomes["refused"]) > 100
