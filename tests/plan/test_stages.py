"""A plan may have any number of stages: a backend fuses those that the plan says it may, and buffers the rest."""

import numpy as np
import pytest

import cudascale
from cudascale import Frame, Scaler
from cudascale.backends import parts
from cudascale.backends.cuda.select.fusion import fuse
from cudascale.core import filters
from cudascale.core.formats import FORMATS
from cudascale.plan.options import parse_options
from cudascale.plan.plan import PictureInfo, make_plan
from tests.arrays import frame_of, get, noise_picture, put

# The options of calls that are made one after another, and how many launches their joined plans take.
CHAINS = {
    "three stages, none fused": (
        "nv12",
        [{"width": 90, "format": "yuv420p10"}, {"height": 33, "rotate": 90, "format": "rgb24"}, {"width": 21}],
        [1, 1, 1],
    ),
    "three stages, the first two fused": ("rgba", [{"width": 70, "format": "gbrpf32"}, {"width": 30}], [2, 1]),
    "three stages, the last two fused": ("nv12", [{"width": 70}, {"width": 30, "linear": True}], [1, 2]),
    "four stages": ("yuva420p", [{"width": 70}, {"width": 30, "height": 30, "fit": "pad"}], [2, 2]),
}


def joined_plan(picture, calls):
    stages = ()
    for options in calls:
        spec = parse_options(**options)
        plan = make_plan(picture, spec.format or picture.format, spec)
        stages += plan.stages
        picture = plan.result
    return plan._replace(stages=stages)


@pytest.mark.parametrize(("format", "calls", "groups"), CHAINS.values(), ids=CHAINS)
def test_joined_plans_give_what_the_calls_give_in_turn(monkeypatch, device, format, calls, groups):
    pictures = [frame_of(noise_picture(format, 46, 38, seed)) for seed in range(3)]
    batch = Frame([put(np.stack(planes), device) for planes in zip(*(each.planes for each in pictures))], format)
    wanted = batch
    for options in calls:
        wanted = cudascale.scale(wanted, **options)
    plan = joined_plan(PictureInfo(FORMATS[format], 46, 38), calls)
    assert [len(group.stages) for group in plan.fused_groups()] == groups
    monkeypatch.setattr(parts, "make_plan", lambda *_: plan)
    scaler = Scaler()
    for result in scaler(batch), *scaler([batch, batch]):
        for got, expected in zip(result.planes, wanted.planes, strict=True):
            assert np.array_equal(get(got), get(expected))


def test_one_kernel_refuses_stages_that_cannot_be_fused():
    plan = joined_plan(PictureInfo(FORMATS["nv12"], 46, 38), [{"width": 70, "format": "rgb24"}])
    (stage,) = plan.stages
    with pytest.raises(NotImplementedError, match="not one launch"):
        fuse(plan._replace(stages=(stage, stage)))


@pytest.mark.parametrize("linear", [False, True])
def test_every_format_is_one_launch(linear):
    for pixel_format in FORMATS.values():
        for site in ("left", "center", "bottom") if pixel_format.subsampling != (1, 1) else (None,):
            spec = parse_options(width=20, linear=linear, chroma_location=site)
            plan = make_plan(PictureInfo(pixel_format, 46, 37, spec.color), pixel_format, spec)
            assert len(plan.fused_groups()) == 1, (pixel_format.name, site)


def test_the_plans_own_table_upsamples_chroma_even_if_no_kernel_can_fuse_it(monkeypatch, device):
    picture, options = noise_picture("nv12", 46, 38), {"width": 30, "linear": True, "format": "gbrpf32"}
    usual = Scaler(**options)(frame_of(picture)).planes[0]
    monkeypatch.setitem(filters.FILTERS, "bilinear", filters.Nearest())
    on_cpu = Scaler(**options)(frame_of(picture)).planes[0]
    assert np.abs(on_cpu - usual).max() > 0.05
    plan = make_plan(PictureInfo(FORMATS["nv12"], 46, 38), FORMATS["gbrpf32"], parse_options(**options))
    assert len(plan.fused_groups()) == 2
    assert np.abs(get(Scaler(**options)(frame_of(picture, device)).planes[0]) - on_cpu).max() < 0.01
