"""What people give a reader, and what they are told when it cannot be used."""

import os
import pickle
import re
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

import cudascale
from cudascale.memory import devices
from tests.video.media import clip, frames

SMALL = {"width": 16, "height": 12, "device": "cpu"}


@pytest.fixture
def source(tmp_path):
    return clip(tmp_path / "in.mp4", frames(10))


@pytest.mark.parametrize("stated", [None, 0.3])
def test_the_duration_gives_the_last_frame_whatever_the_container_states(source, stated):
    with cudascale.open(source, **SMALL) as video:
        video._track.info = replace(video.info, duration=stated)
        assert video.at(np.linspace(0, video.duration, 3)).indices.tolist() == [0, 5, 9]
        with pytest.raises(IndexError):
            video.at(video.duration + 0.01)


@pytest.mark.parametrize("scalar", [np.array, np.float32, Decimal])
def test_a_time_may_be_any_scalar(source, scalar):
    with cudascale.open(source, **SMALL) as video:
        assert video.at([scalar(0.2)]).indices.tolist() == [5]
        (batch,) = video.batches(start=scalar(0.2), end=scalar(0.36), fps=scalar(12.5))
        assert batch.indices.tolist() == [5, 7]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda video: video.at("1:20"), ValueError, "a time is '1:20'"),
        (lambda video: video.at(10**400), ValueError, "expected seconds"),
        (lambda video: video[np.arange(10) % 2 == 0], TypeError, "flatnonzero"),
        (lambda video: video[np.zeros((2, 2), int)], TypeError, "flat list"),
        (lambda video: video.get(0, out=np.zeros(3)), TypeError, "takes no out"),
        (lambda video: video.get(0, fps=4), TypeError, "give it to batches"),
        (lambda video: video.get(0, crop=(300, 0, 9, 9)), ValueError, "outside the 64x48"),
        (lambda video: next(video.batches(crop=(300, 0, 9, 9))), ValueError, "outside the 64x48"),
        (lambda video: np.asarray(video[0]), TypeError, "batch.data"),
        (lambda video: video[0][0], TypeError, "batch.data"),
    ],
)
def test_a_mistake_in_a_call_is_named(source, call, error, message):
    with cudascale.open(source, **SMALL) as video, pytest.raises(error, match=message):
        call(video)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch": 4}, TypeError, "reader's batches"),
        ({"fps": 4}, TypeError, "give it to batches"),
        ({"crop": (300, 0, 9, 9)}, ValueError, "outside the 64x48"),
        ({"matrix": "bt601"}, ValueError, "source_tags={'matrix': 'bt601'}"),
        ({"range": "limited"}, ValueError, "source_tags={'range': 'limited'}"),
    ],
)
def test_a_mistake_in_opening_is_named(source, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        cudascale.open(source, **SMALL, **options)


def test_a_missing_gpu_is_refused_on_opening(source, monkeypatch):
    monkeypatch.setattr(devices, "cuda_problem", lambda: "no driver")
    with pytest.raises(cudascale.DeviceError, match="no driver"):
        cudascale.open(source, device="cuda")


def test_pickling_an_open_file_says_what_to_give(source):
    with open(source, "rb") as file, pytest.raises(TypeError, match="give a path or bytes"):
        pickle.dumps(cudascale.open(file, **SMALL))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_that_is_gone_fails_even_while_it_is_parked(source, tmp_path, is_replaced):
    with cudascale.open(source, **SMALL) as video:
        assert len(video[0]) == 1
        if is_replaced:
            os.replace(clip(tmp_path / "other.mp4", frames(5)), source)
        else:
            os.remove(source)
        for call in lambda: video[1], lambda: next(video.batches()):
            with pytest.raises(cudascale.FileError, match="has changed" if is_replaced else "cannot be opened"):
                call()
