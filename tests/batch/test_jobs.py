"""Which files a run reads and writes. Their names decide, so they are empty."""

import os
import socket
from pathlib import Path

import pytest

from cudascale.batch.jobs import plan_jobs
from cudascale.core.errors import InvalidValueError
from cudascale.video.model.sizes import parse_size
from cudascale.video.options import parse_file_options
from cudascale.video.report import FileError

pytestmark = pytest.mark.usefixtures("in_scratch")


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def parsed(*sizes):
    return {text: parse_size(text) for text in sizes if text}


def plan(sources, template, sizes=("720p",), **options):
    jobs, _ = plan_jobs(sources, template, parsed(*sizes), parse_file_options(**options))
    return {job.source: [target for target, _ in job.outputs] for job in jobs}


@pytest.mark.parametrize(
    ("template", "sizes", "targets"),
    [
        ("small/", ["720p"], ["small/day1/a.b.MOV"]),
        ("small", ["720p", "50%"], ["small/day1/a.b-720p.MOV", "small/day1/a.b-50%.MOV"]),
        ("{size}/", ["720p", "4k"], ["720p/day1/a.b.MOV", "4k/day1/a.b.MOV"]),
        ("small/{name}.mp4", ["720p"], ["small/day1/a.b.mp4"]),
        ("{size}/new-{name}.mp4", ["720p"], ["720p/day1/new-a.b.mp4"]),
        ("out/{name}/{size}.mp4", ["720p"], ["out/day1/a.b/720p.mp4"]),
        ("/out/{0}{name}%d{}.mp4", ["720p"], ["/out/day1/{0}a.b%d{}.mp4"]),
        ("only.mp4", ["720p"], ["only.mp4"]),
    ],
)
def test_templates(template, sizes, targets):
    touch("in/day1/a.b.MOV", "in/notes.txt", "in/._a.mp4", "in/.trash/b.mp4")
    assert plan(["in"], template, sizes) == {"in/day1/a.b.MOV": targets}


def test_in_a_folder_the_container_names_the_extension():
    assert plan(["a.avi"], "out/", container="matroska") == {"a.avi": ["out/a.mkv"]}


def test_a_name_is_not_a_template():
    assert plan(["{size}.mov"], "out/{name}.mp4") == {"{size}.mov": ["out/{size}.mp4"]}


def test_linked_folders_are_followed_once():
    touch("in/a.mp4", "elsewhere/b.mp4")
    os.symlink("../elsewhere", "in/more")
    os.symlink(".", "in/loop")
    assert plan(["in", "in/a.mp4"], "out/") == {"in/a.mp4": ["out/a.mp4"], "in/more/b.mp4": ["out/more/b.mp4"]}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "template", ["in/small/{name}.mp4", "in/{name}-small.mp4", "in/{name}-{size}.mp4", "in/{size}/{name}.mkv"]
)
def test_outputs_are_never_inputs(template, overwrite):
    originals = ["in/a.mp4", "in/b-1080p.mov", "in/day2/c.mp4"]
    touch(*originals)
    for sizes in ["720p"], ["720p"], ["640x360"], ["50%"], ["720p"]:
        jobs = plan(["in"], template, sizes, overwrite=overwrite)
        assert list(jobs) == originals
        touch(*(target for targets in jobs.values() for target in targets))


def test_a_glob_that_catches_earlier_outputs_can_resume():
    touch("a.mp4", "a-small.mp4")
    jobs, (report,) = plan_jobs(["a-small.mp4", "a.mp4"], "{name}-small.mp4", parsed("720p"), parse_file_options())
    assert ([job.source for job in jobs], report.source, report.status) == (["a.mp4"], "a-small.mp4", "skipped")


@pytest.mark.parametrize(
    ("sources", "template", "sizes", "message"),
    [
        (["in"], "out/{name}.mp4", ["720p"], "in/a.mov and in/a.mp4 would both be written to out/a.mp4; rename"),
        (["in/a.mov", "b.mp4"], "out.mp4", ["720p"], "put {name} in the output"),
        (["b.mp4"], "out.mp4", ["720p", "360p"], "put {size} in the output"),
        (["in"], "in/{name}.mp4", ["720p"], "written over in/a.mp4, which is an input too"),
        (["b.mp4", "bb.mp4"], "b{name}.mp4", ["720p"], "written over bb.mp4"),
        (["b.mp4"], "-", ["720p", "360p"], "only one input at one size"),
        (["b.mp4", "-"], "out/", ["720p"], "standard input"),
        (["b.mp4"], "{size}.mp4", [None], "no size was given"),
    ],
)
def test_plans_that_would_lose_a_file_are_refused(sources, template, sizes, message):
    touch("in/a.mov", "in/a.mp4", "b.mp4", "bb.mp4")
    with pytest.raises(InvalidValueError, match=message):
        plan(sources, template, sizes, overwrite=True)


def test_an_output_linked_to_another_input_is_refused():
    touch("in/a.mp4", "in/b.mp4", "out/other")
    os.symlink("../in/b.mp4", "out/a.mp4")
    with pytest.raises(InvalidValueError, match=r"written over in/b\.mp4"):
        plan(["in"], "out", overwrite=True)


def test_a_search_takes_only_regular_files():
    touch("in/a.mp4")
    os.symlink("a.mp4", "in/link.mp4")
    os.mkfifo("in/fifo.ts")
    os.symlink(os.devnull, "in/device.mp4")
    os.symlink("gone.mp4", "in/dangling.mp4")
    os.symlink("loop.mp4", "in/loop.mp4")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("in/socket.mp4")
    jobs, reports = plan_jobs(["in"], "out/", parsed("720p"), parse_file_options())
    assert [job.source for job in jobs] == ["in/a.mp4", "in/link.mp4"]
    assert {Path(report.source).stem: report.status for report in reports} == {
        **dict.fromkeys(["fifo", "device", "socket"], "skipped"),
        **dict.fromkeys(["dangling", "loop"], "failed"),
    }
    assert plan(["in/fifo.ts"], "out/") == {"in/fifo.ts": ["out/fifo.ts"]}


def test_a_folder_with_no_videos_is_an_error():
    touch("in/notes.txt")
    with pytest.raises(FileError, match="no video files in in"):
        plan(["in"], "out/")


@pytest.mark.parametrize("template", ["out/", "out/{name}.mp4"])
@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"skip_existing": True}])
def test_a_pipe_or_device_is_an_output_only_if_it_is_named_outright(template, options):
    touch("in/a.mp4", "in/b.mp4", "in/c.mp4", "out/other")
    os.mkfifo("out/a.mp4")
    os.symlink(os.devnull, "out/b.mp4")
    jobs, reports = plan_jobs(["in"], template, parsed("720p"), parse_file_options(**options))
    assert [job.source for job in jobs] == ["in/c.mp4"]
    assert [report.status for report in reports if "pipe, socket or device" in report.notes[0]] == ["failed"] * 2
    assert plan(["in/a.mp4"], "out/a.mp4", **options) == {"in/a.mp4": ["out/a.mp4"]}
