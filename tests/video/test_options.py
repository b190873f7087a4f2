"""The keywords of the file calls, and the specs that they become."""

import pickle

import pytest

import cudascale
from cudascale.core.filters import Lanczos
from cudascale.video.formats.containers import extension_for
from cudascale.video.model.keywords import FileOptions
from cudascale.video.model.spec import FileSpec
from cudascale.video.options import parse_file_options
from tests.plan.test_keywords import UNWIELDY

GIVEN = {
    "fit": "crop",
    "filter": "lanczos",
    "crop": "64x32+20+10",
    "background": "white",
    "format": "yuvj420p",
    "linear": True,
    "sdr": True,
    "scale_cuda": "64:64:lanczos:nv12",
    "codec": "libx265",
    "crf": 23,
    "bitrate": "2.5M",
    "preset": "slow",
    "encoder_options": {"g": 50},
    "container": "mkv",
    "drop": ["audio, metadata"],
    "overwrite": True,
    "deinterlace": "off",
    "source_tags": {"matrix": "bt601"},
    "device": "cuda:1",
    "jobs": 3,
    "skip_existing": True,
    "dry_run": True,
}


@pytest.mark.parametrize("name", FileOptions.__annotations__)
def test_every_keyword_reaches_a_spec_that_can_travel(name):
    spec = parse_file_options(**{name: GIVEN[name]})
    assert pickle.loads(pickle.dumps(spec)) == spec != parse_file_options() == FileSpec()


def test_text_becomes_values():
    spec = parse_file_options(**{name: GIVEN[name] for name in ("crop", "scale_cuda", "bitrate", "drop", "device")})
    assert (spec.picture.scale.crop, spec.picture.scale.format.name) == ((20, 10, 64, 32), "nv12")
    assert spec.picture.scale_cuda.filter == Lanczos(3)
    assert (spec.encode.bitrate, spec.tracks.drop, spec.decode.device.gpu) == (2_500_000, {"audio", "metadata"}, 1)


@pytest.mark.parametrize("value", UNWIELDY.values(), ids=UNWIELDY)
def test_an_error_quotes_no_more_than_a_line(value):
    # Any integer is true or false, and a background's numbers are counted only once there is a picture.
    accepted = {name for name, given in GIVEN.items() if given is True} if isinstance(value, int) else {"background"}
    for name in {*GIVEN, "size"} - accepted:
        with pytest.raises(cudascale.Error) as caught:
            cudascale.scale_files([], "out/", **{name: value})
        assert len(str(caught.value).splitlines()) == 1 and len(str(caught.value)) < 400, name


@pytest.mark.parametrize(
    ("name", "extension"), [("matroska", ".mkv"), ("mpegts", ".ts"), ("webm", ".webm"), (".MTS", ".mts")]
)
def test_the_extension_of_a_container(name, extension):
    assert extension_for(name) == extension
