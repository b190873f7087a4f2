"""The typed keywords, the specs and the tables agree, and what is said about a bad keyword stays short."""

import pickle
import subprocess
import sys
from dataclasses import fields, replace
from typing import get_args

import numpy as np
import pytest

import cudascale
from cudascale import Frame, Scaler, TensorScaler
from cudascale.core import formats, tags
from cudascale.core.filters import EDGES, FILTERS
from cudascale.core.geometry import FITS, FLIPS
from cudascale.plan import keywords
from cudascale.plan.keywords import ColorOptions, FrameTags, ScaleOptions, TensorOptions, option_help
from cudascale.plan.options import PARSERS, ScaleSpec, TensorSpec, parse_options, parse_tensor_options
from tests.arrays import frame_of, noise, noise_picture

IMAGE = noise((20, 30, 3))


@pytest.mark.parametrize(
    ("literal", "table"),
    [(keywords.FilterName, FILTERS), (keywords.Fit, FITS), (keywords.Edge, EDGES), (keywords.Flip, FLIPS)],
)
def test_a_literal_names_what_its_table_holds(literal, table):
    assert get_args(literal) == tuple(table)


@pytest.mark.parametrize("tag", tags.NAMES)
def test_the_suggested_tags_are_our_names(tag):
    for name in get_args(getattr(keywords, f"{tag.title().replace('_', '')}Name")):
        assert tags.Color().tagged(**{tag: name}).name(tag) == name


def test_the_keywords_are_the_fields_of_the_specs():
    def keywords_of(spec):
        return {field.name for field in fields(spec)} - {"color"} | set(option_help(ColorOptions))

    assert set(option_help(ScaleOptions)) == keywords_of(ScaleSpec)
    assert set(option_help(TensorOptions)) == keywords_of(TensorSpec) - {"format"}
    assert set(PARSERS) == keywords_of(TensorSpec)
    assert set(option_help(FrameTags)) == set(tags.Color._fields)


def test_the_help_names_every_choice():
    lines = option_help(ScaleOptions) | option_help(TensorOptions)
    for option, choices in {"filter": FILTERS, "fit": FITS, "edge": EDGES, "flip": FLIPS}.items():
        assert all(name in lines[option] for name in choices)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("plan.keywords, cudascale.core.device", "numpy"),
        ("plan.plan, cudascale.plan.layout", "av cupy numba torch cudascale.memory.devices"),
    ],
)
def test_what_imports_without_what(modules, unwanted):
    script = f"import sys, cudascale.{modules}; assert not set({unwanted.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_loads():
    assert {"Batch", "DamagedFileError", "FileError", "Progress", "scale"} <= set(cudascale.__all__)
    assert [getattr(cudascale, name).__name__ for name in cudascale.__all__] == cudascale.__all__


def test_a_derived_spec_does_what_its_keywords_would():
    frame = frame_of(noise_picture("nv12", 40, 30))
    spec = replace(parse_options(filter="lanczos"), width=16, rotate=90, format=formats.lookup("rgb24"))
    wanted = cudascale.scale(frame, filter="lanczos", width=16, rotate=90, format="rgb24")
    assert np.array_equal(Scaler.from_spec(spec)(frame).planes[0], wanted.planes[0])
    tensor_spec = replace(parse_tensor_options(mean=0.5), width=16)
    assert np.array_equal(TensorScaler.from_spec(tensor_spec)(frame), cudascale.to_tensor(frame, mean=0.5, width=16))
    with pytest.raises(cudascale.InvalidTypeError, match="takes a TensorSpec"):
        TensorScaler.from_spec(spec)


def test_a_pickled_spec_is_equal_and_keeps_its_device():
    spec = parse_options(format="p010", device="CUDA:3", background="white", matrix=709)
    copy = pickle.loads(pickle.dumps(spec))
    assert copy == spec
    assert (copy.device, copy.device.gpu) == ("cuda:3", 3)


@pytest.mark.parametrize(("name", "meant"), [("widht", "width"), ("size", "width and height"), ("dtyp", "dtype")])
def test_an_unknown_option_gets_a_suggestion(name, meant):
    with pytest.raises(cudascale.InvalidTypeError, match=f"unknown option '{name}'; did you mean {meant}"):
        TensorScaler(**{name: 5})


UNWIELDY = {
    "long": "x" * 100_000,
    "lines": "one\ntwo\r\nthree",
    "list": list(range(-5000, 5000)),
    "matrix": np.full((30, 30, 2), np.nan),
    "integer": -(10**5000) - 1,
    "positive": 10**5000 + 1,
}


@pytest.mark.parametrize("value", UNWIELDY.values(), ids=UNWIELDY)
def test_an_error_quotes_no_more_than_a_line(value):
    def attempt(call, *arguments, **options):
        with pytest.raises(cudascale.Error) as caught:
            call(*arguments, **options)
        assert len(str(caught.value).splitlines()) == 1
        assert len(str(caught.value)) < 400

    # Any integer is true or false, and a negative one is among the codes that leave a tag unspecified.
    accepted = {"linear", "dither", *tags.NAMES} if isinstance(value, int) else set()
    for name in PARSERS:
        if name not in accepted:
            attempt(cudascale.scale if name == "format" else cudascale.to_tensor, IMAGE, **{name: value})
    for name in option_help(FrameTags):
        if name not in accepted:
            attempt(Frame, [IMAGE], "rgb24", **{name: value})
    attempt(Frame, [IMAGE], value)
    attempt(Frame.empty, "nv12", value, 2)
    attempt(Frame.empty, "nv12", 2, 2, batch=value)
    attempt(Frame.from_buffer, bytes(4), "gray", 2, 2, offsets=[value])
    attempt(cudascale.fill_border, IMAGE.copy(), value)
    attempt(cudascale.fill_border, IMAGE.copy(), 1, value)
    attempt(cudascale.Lanczos, value)
    if isinstance(value, str):
        attempt(Scaler, **{value: 1})
