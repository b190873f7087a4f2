"""Each shortcut is taken where it is meant to be, and gives what the long way gives."""

import numpy as np
import pytest

import cudascale
from cudascale.backends.cpu.lower import folding, regions
from tests import reference
from tests.arrays import assert_right_frame, frame_of, noise_picture


def run_by(scaler, source):
    return scaler.describe(source).splitlines()[-1]


@pytest.mark.parametrize(("source", "target"), [("p010", "yuv420p10"), ("yuv420p10", "p010"), ("gbrp", "rgb24")])
def test_repacking_gives_the_bits_of_filtering_even_from_dirty_samples(monkeypatch, source, target):
    planes = frame_of(noise_picture(source, 150, 6)).planes
    rng = np.random.default_rng(0)
    frame = cudascale.Frame([rng.integers(0, 2**16, plane.shape).astype(plane.dtype) for plane in planes], source)
    options = {"format": target, "crop": (2, 2, 140, 4)}
    assert run_by(cudascale.Scaler(**options), frame) == "run by the cpu, with repacking"
    repacked = cudascale.Scaler(**options)(frame)
    monkeypatch.setattr(regions, "repack_region", lambda *_: None)
    assert run_by(cudascale.Scaler(**options), frame) == "run by the cpu"
    assert all(map(np.array_equal, repacked.planes, cudascale.Scaler(**options)(frame).planes))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("yuva420p", {"width": 50}),
        ("yuva420p", {"width": 9, "format": "nv12", "filter": "nearest"}),
        ("argb", {"width": 41, "crop": (3, 5, 70, 60), "format": "yuv420p"}),
        ("argb", {"width": 9, "filter": "nearest", "rotate": 90}),
    ],
)
def test_folding_alpha_into_the_read_changes_no_bit(monkeypatch, source, options):
    frame = frame_of(noise_picture(source, 83, 75))
    folded = cudascale.Scaler(**options)(frame)
    assert "folding" in run_by(cudascale.Scaler(**options), frame)
    monkeypatch.setattr(folding, "_folds", lambda *_: ())
    assert "folding" not in run_by(cudascale.Scaler(**options), frame)
    assert all(map(np.array_equal, folded.planes, cudascale.Scaler(**options)(frame).planes))


def test_mixing_between_the_axes_is_right_and_keeps_ties_flat():
    options = {"width": 90, "height": 40, "format": "yuv420p", "filter": "lanczos", "matrix": "bt601", "range": "full"}
    scaler, picture = cudascale.Scaler(**options), noise_picture("rgb24", 19, 11)
    assert_right_frame(scaler(frame_of(picture)), reference.scale_picture(picture, **options))
    assert run_by(scaler, frame_of(picture)) == "run by the cpu, with mixing"
    colors = np.random.default_rng(0).integers(0, 256, (100_000, 3))
    ties = colors[colors @ [299, 587, 114] % 1000 == 500].astype(np.uint8)
    assert len(ties) > 50
    flat = cudascale.Frame([np.broadcast_to(ties[:, None, None], (len(ties), 11, 19, 3))], "rgb24")
    assert all((plane == plane[:, :1, :1]).all() for plane in scaler(flat).planes)


def test_a_halved_picture_between_bars_is_not_folded_away_from_the_rows_that_read_it():
    picture, options = noise_picture("rgba", 160, 40), {"width": 100, "height": 20, "fit": "pad", "filter": "area"}
    assert_right_frame(cudascale.scale(frame_of(picture), **options), reference.scale_picture(picture, **options))
