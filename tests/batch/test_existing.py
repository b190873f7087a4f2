"""Outputs that exist: --skip-existing passes over complete ones only, and -y replaces no original."""

import os
from pathlib import Path

import av
import pytest

import cudascale
from cudascale.video import existing
from tests.shell import clip_bytes, shape, write_clip

pytestmark = pytest.mark.usefixtures("in_scratch")

SMALL = {"width": 64, "height": 36}
BESIDE = "in -o in/{name}-small.mp4 -s 50% --preset ultrafast"


def lose_receipt(name):
    """As a copy does. Such a result is also what a file system without extended attributes holds."""
    data = Path(name).read_bytes()
    Path(name).unlink()
    Path(name).write_bytes(data)


@pytest.fixture(params=["with a receipt", "without"])
def aged(request):
    return lose_receipt if request.param == "without" else lambda name: None


def resume(source, target):
    (report,) = cudascale.scale_files(source, target, size="50%", preset="ultrafast", skip_existing=True)
    return report


def cut(data):
    return data[: len(data) * 6 // 10]


def with_a_hole(data):
    """As a download in several parts leaves it."""
    start, end = len(data) * 3 // 10, len(data) * 5 // 10
    return data[:start] + bytes(end - start) + data[end:]


@pytest.mark.parametrize(
    ("container", "spoil", "target"),
    [("matroska", cut, "out.mp4"), ("mpegts", cut, "out.ts"), ("avi", cut, "out.mkv"), ("mp4", with_a_hole, "out.mp4")],
)
def test_the_result_of_a_half_copied_input_is_short_once_the_copy_is_done(aged, container, spoil, target):
    whole = clip_bytes(container, 100, **SMALL)
    Path("in").write_bytes(spoil(whole))
    frames = resume("in", target).frames
    assert 0 < frames < 100
    aged(target)
    before = Path(target).read_bytes()
    assert resume("in", target).status == "skipped"
    Path("in").write_bytes(spoil(whole))
    assert resume("in", target).status == "skipped"

    Path("in").write_bytes(whole)
    report = resume("in", target)
    assert report.status == "failed" and f"only {frames} frames; replace it with -y" in report.notes[0]
    assert Path(target).read_bytes() == before


@pytest.mark.parametrize(("container", "spoil"), [("matroska", cut), ("mp4", with_a_hole)])
def test_a_copy_that_keeps_its_old_date_is_noticed_too(aged, container, spoil):
    whole = clip_bytes(container, 100, **SMALL)
    Path("in.mkv").write_bytes(spoil(whole))
    resume("in.mkv", "out.mp4")
    aged("out.mp4")
    assert resume("in.mkv", "out.mp4").status == "skipped"
    Path("in.mkv").write_bytes(whole)
    os.utime("in.mkv", (0, 0))
    assert resume("in.mkv", "out.mp4").status == "failed"


@pytest.mark.parametrize("target", ["out.mp4", "out.mkv", "out.ts"])
def test_a_result_that_was_cut_off_fails(target):
    write_clip("in.mp4", frames=100, **SMALL)
    resume("in.mp4", target)
    whole = Path(target).read_bytes()
    for data in whole[: len(whole) * 8 // 10], b"", b"words":
        Path(target).write_bytes(data)
        report = resume("in.mp4", target)
        assert report.status == "failed" and "-y" in report.notes[0] and Path(target).read_bytes() == data


@pytest.mark.parametrize("target", ["out.mp4", "out.mkv", "out.ts"])
def test_a_complete_result_is_not_read_through(target, monkeypatch):
    write_clip("in.mp4", frames=100, **SMALL)
    resume("in.mp4", target)
    monkeypatch.delattr(existing, "_count_packets")
    lose_receipt(target)
    assert resume("in.mp4", target).status == "skipped"


def test_a_result_with_a_receipt_is_not_opened(monkeypatch):
    write_clip("in.mp4", **SMALL)
    try:
        os.setxattr("in.mp4", "user.test", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    resume("in.mp4", "out.mp4")
    monkeypatch.delattr(av, "open")
    assert resume("in.mp4", "out.mp4").status == "skipped"


@pytest.mark.parametrize("more", ["", "--crop 0,0,32,32", "--drop audio"])
def test_overwriting_replaces_earlier_results(command, aged, more):
    write_clip("in/a.mp4", tone=440, **SMALL)
    assert command(f"{BESIDE} {more}").status == 0
    aged("in/a-small.mp4")
    before = os.stat("in/a-small.mp4")
    assert command(f"{BESIDE} {more} -y").status == 0
    assert not os.path.samestat(before, os.stat("in/a-small.mp4"))


@pytest.mark.parametrize(
    "other",
    [{"seed": 1}, {"tone": 900}, {"frames": 20}, {"frames": 6}, {"width": 128, "height": 72}],
    ids=["pictures", "sound", "longer", "shorter", "larger"],
)
def test_overwriting_spares_a_neighbour_that_differs(command, other):
    write_clip("in/a.mp4", tone=440, **SMALL)
    write_clip("in/b.mp4", **SMALL)
    write_clip("other.mp4", **SMALL | {"tone": 440} | other)
    cudascale.scale_file("other.mp4", "in/a-small.mp4", size="100%", preset="ultrafast")
    before = Path("in/a-small.mp4").read_bytes()
    outcome = command(f"{BESIDE} -yq")
    assert outcome.status == 1 and "in/a-small.mp4" in outcome.lines[0] and "may be an original" in outcome.lines[0]
    assert Path("in/a-small.mp4").read_bytes() == before and shape("in/b-small.mp4") == (12, 32, 18)


@pytest.mark.parametrize("template", ["in/{name}-small.mp4", "in/small/{name}.mp4", "in/{size}/{name}.mp4"])
def test_overwriting_spares_a_file_that_was_copied_over_a_result(command, template):
    write_clip("in/a.mp4", **SMALL)
    assert command(f"in -o {template} -s 50%").status == 0
    target = Path(template.format(name="a", size="50%"))
    target.write_text("precious")
    assert command(f"in -o {template} -s 50% -y").status == 1
    assert target.read_text() == "precious"
