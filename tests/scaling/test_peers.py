"""Agreement with other people's resizers, where they define the same result."""

import numpy as np
import pytest

import cudascale
from tests.arrays import assert_within, get, noise, noise_picture, put, scaled_codes
from tests.reference import color

SIZES = [(43, 66), (150, 20)]


def like_pillow(device, image, width, height, filter):
    return get(cudascale.scale(put(image, device), width=width, height=height, filter=filter, edge="renormalize"))


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_renormalize_matches_pillow(device, filter):
    pillow = pytest.importorskip("PIL.Image")
    image = noise((47, 101), "float32")
    for size in SIZES:
        theirs = pillow.fromarray(image).resize(size, pillow.Resampling[filter.upper()])
        assert_within(like_pillow(device, image, *size, filter), np.asarray(theirs), 1e-4)


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
def test_renormalize_matches_torch(device, filter, torch):
    image = noise((47, 101), "float32")
    for size in SIZES:
        theirs = torch.nn.functional.interpolate(
            torch.tensor(image)[None, None], size[::-1], mode=filter, antialias=True
        )
        assert_within(like_pillow(device, image, *size, filter), theirs[0, 0].numpy(), 1e-4)


def zimg_codes(picture, filter, width, height, site):
    """Resizes 4:2:0 with zimg in float, where nothing is rounded or clipped between passes."""
    vs = pytest.importorskip("vapoursynth")
    columns, rows = picture.size
    blank = vs.core.std.BlankClip(width=columns, height=rows, format=vs.YUV420PS, length=1)
    frame = blank.get_frame(0).copy()
    scales = [color.zero_and_span(name, picture.layout.depth, "limited") for name in "YUV"]
    for index, (zero, span) in enumerate(scales):
        np.asarray(frame[index])[...] = (picture.codes["YUV"[index]] - zero) / span
    resize = getattr(vs.core.resize, filter.capitalize())
    clip = blank.std.ModifyFrame(blank, lambda n, f: frame)
    result = resize(clip, width, height, chromaloc_in_s=site, chromaloc_s=site, resample_filter_uv=filter).get_frame(0)
    return [zero + span * np.array(result[index]) for index, (zero, span) in enumerate(scales)]


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos", "spline36"])
@pytest.mark.parametrize(
    ("format", "site", "zimg_site"),
    [("nv12", "left", "left"), ("yuv420p10", "topleft", "top_left"), ("yuv420p", "bottom", "bottom")],
)
def test_yuv_is_within_a_code_of_zimg(filter, format, site, zimg_site):
    picture = noise_picture(format, 128, 72, chroma_location=site)
    for width, height in [(54, 40), (200, 110)]:
        # zimg mirrors at the edges, so with the same rule even they agree.
        ours = scaled_codes("cpu", picture, width=width, height=height, filter=filter, edge="mirror")
        for (name, plane), theirs in zip(ours.items(), zimg_codes(picture, filter, width, height, zimg_site)):
            assert_within(plane, theirs.clip(0, picture.layout.top), 1, name)
