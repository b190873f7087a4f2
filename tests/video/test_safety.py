"""An output is whole or absent, and a name is only a name."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction

import av
import pytest

import cudascale
from cudascale.video.files import rescale
from cudascale.video.io.target import Target
from cudascale.video.model.sizes import parse_size
from cudascale.video.options import parse_file_options
from cudascale.video.report import FileError
from cudascale.video.runtime import logs
from tests.video.media import add_sound, clip, frames, inspect, write

COMMAND = [sys.executable, "-m", "cudascale", "--device", "cpu"]


@pytest.fixture
def source(tmp_path):
    return clip(tmp_path / "in.mp4")


def scale(source, target, **options):
    return cudascale.scale_file(source, target, **{"size": "50%", "device": "cpu"} | options)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_ffmpegs_log_is_off_while_nvdec_works(tmp_path, device):
    """With it on, a frame that is freed while another is allocated deadlocks the process."""
    source, levels = clip(tmp_path / "in.ts", frames(60)), set()
    scale(source, tmp_path / "a.mp4", device=device, encoder_options={"tune": "film"})
    scale(clip(tmp_path / "in.mp4"), tmp_path / "b.mp4", device=device, progress=lambda _: levels.add(logs.is_on()))
    assert levels == {False}
    entered, lock = threading.Event(), logs.silence_for(test_ffmpegs_log_is_off_while_nvdec_works)

    def listen():
        with logs.capture():
            entered.set()

    with lock:
        threading.Thread(target=listen).start()
        assert not entered.wait(0.05)
    assert entered.wait(30)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("words " * 99), "not a video"),
        (lambda path: write(path, add_sound), "no video"),
        (lambda path: path.write_bytes(clip(path).read_bytes()[:500]), "no index"),
        (lambda path: path.write_bytes(b"YUV4MPEG2 W40000 H16 F25:1 C420\nFRAME\n"), "too large"),
        (lambda path: path.write_bytes(b"YUV4MPEG2 W30000 H30000 F25:1 C420\nFRAME\n"), "30000x30000"),
    ],
)
def test_an_unusable_input_gets_one_line_and_no_output(tmp_path, make, message):
    make(tmp_path / "in.mp4")
    with pytest.raises(FileError, match=message) as raised:
        scale(tmp_path / "in.mp4", tmp_path / "new" / "out.mp4")
    assert "\n" not in str(raised.value) and "new" not in names(tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["in.mp4", "in.m3u8"])
def test_a_playlist_opens_nothing_else(tmp_path, monkeypatch, script, name):
    monkeypatch.chdir(tmp_path)
    clip(tmp_path / "other.ts", frames(30))
    (tmp_path / name).write_text(script)
    with pytest.raises(FileError, match=r"playlist|not a video"):
        scale(name, "out.mp4")


@pytest.mark.parametrize("name", ["pipe:1", "a:b %d {name} [red]", "-y", "日本語", "\udcff", "n" * 248])
def test_any_name_is_a_file_name(tmp_path, monkeypatch, source, name):
    monkeypatch.chdir(tmp_path)
    report = scale(source.rename(f"{name}.mp4"), f"{name}.mov")
    assert (report.target, report.frames, names(tmp_path)) == (f"{name}.mov", 6, [f"{name}.mov", f"{name}.mp4"])


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_output_is_never_the_input(tmp_path, source, link):
    target, before = tmp_path / "link.mp4" if link else tmp_path / "new" / ".." / "in.mp4", source.read_bytes()
    if link:
        link(source, target)
    with pytest.raises(FileError, match="input itself"):
        scale(source, target, overwrite=True)
    assert source.read_bytes() == before


def test_an_existing_output_is_kept_unless_asked(tmp_path, source):
    (target := tmp_path / "out.mp4").write_text("earlier")
    target.chmod(0o600)
    with pytest.raises(FileError, match="exists"):
        scale(source, target)
    with pytest.raises(FileError, match="replace it with -y"):
        scale(source, target, skip_existing=True)
    assert target.read_text() == "earlier"
    assert scale(source, target, overwrite=True).status == "done" and target.stat().st_mode & 0o777 == 0o600


def test_a_dry_run_says_what_it_would_write(tmp_path, source):
    report = scale(source, tmp_path / "new" / "out.webm", size="100x24", dry_run=True)
    assert (report.status, report.width, report.encoder) == ("skipped", 100, "libvpx-vp9")
    assert report.notes == ("dry run", "added bars to fit 100x24") and names(tmp_path) == ["in.mp4"]
    assert json.loads(json.dumps(report.to_dict()))["format"] == "yuv420p"


def test_progress_ends_at_every_frame(tmp_path, source):
    seen = []
    scale(source, tmp_path / "out.mp4", progress=seen.append)
    assert seen[-1] == (6, 1.0) and [each.frames for each in seen] == sorted(each.frames for each in seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder_options": {"tunee": "film"}}, "no option 'tunee'; did you mean tune"),
        ({"encoder_options": {"tune": "opera"}}, "tune=opera"),
        ({"encoder_options": {"x264-params": "keyinnt=5"}}, "keyinnt"),
        ({"codec": "hevc", "encoder_options": {"x265-params": "keyinnt=5"}}, "keyinnt"),
        ({"codec": "av1", "encoder_options": {"svtav1-params": "keyinnt=5"}}, "keyinnt"),
        ({"codec": "h246"}, "unknown codec"),
        ({"codec": "prores"}, "MP4 cannot hold prores"),
        ({"codec": "ffv1", "crf": 20}, "no crf"),
        ({"crf": 60}, "0 to 51"),
        ({"preset": "quick"}, "unknown preset"),
        ({"format": "rgba"}, "no codec for MP4"),
        ({"container": "hls"}, "not a container"),
        ({"crop": (60, 0, 10, 10)}, "outside the 64x48"),
        ({"background": (1, 2)}, "background"),
        ({"sizee": "50%"}, "unknown option"),
    ],
)
def test_a_wrong_setting_is_an_error(tmp_path, source, options, message):
    with pytest.raises(cudascale.Error, match=message):
        scale(source, tmp_path / "out.mp4", **options)
    assert names(tmp_path) == ["in.mp4"]


def test_encoder_settings_reach_the_encoder(tmp_path, source):
    scale(source, target := tmp_path / "out.mp4")
    assert b"subme=6" in target.read_bytes() and b"crf=20.0" in target.read_bytes()
    scale(source, target, crf=30.5, preset="veryfast", encoder_options={"x264-params": "ref=5"}, overwrite=True)
    assert all(setting in target.read_bytes() for setting in (b"subme=2", b"crf=30.5", b"ref=5"))
    assert scale(source, tmp_path / "out.avi", codec="mpeg4").frames == 6


def pyav_can_open(encoder):
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height, context.pix_fmt, context.time_base = 320, 240, "yuv420p", Fraction(1, 30)
    try:
        context.open()
    except av.FFmpegError:
        return False
    return True


@pytest.mark.parametrize("codec", ["h264_nvenc", "hevc_nvenc", "av1_nvenc"])
def test_nvenc_works_or_says_why_not(tmp_path, source, codec, device):
    options = {"size": "240p", "codec": codec, "device": device}
    if pyav_can_open(codec):
        assert scale(source, tmp_path / "out.mp4", **options).encoder == codec
    else:
        with pytest.raises(FileError, match="needs a GPU with an NVENC engine"):
            scale(source, tmp_path / "out.mp4", **options)
        assert names(tmp_path) == ["in.mp4"]


def test_a_full_disk_keeps_the_earlier_output(tmp_path, source):
    (target := tmp_path / "out.mp4").write_text("earlier")
    scale(source, tmp_path / "compiled.mp4")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        (report,) = rescale(source, [(target, parse_size("50%"))], parse_file_options(device="cpu", overwrite=True))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert report.notes == ("cannot write the output: File too large",)
    assert (target.read_text(), names(tmp_path)) == ("earlier", ["compiled.mp4", "in.mp4", "out.mp4"])
    with pytest.raises(FileError, match="folder cannot be made"):
        scale(source, target / "out.mp4")


def test_two_runs_cannot_write_one_output(tmp_path, source):
    (other := Target(str(tmp_path / "out.mp4"))).open()
    with pytest.raises(FileError, match="another run"):
        scale(source, tmp_path / "out.mp4")
    assert len(names(tmp_path)) == 2
    other.close()


@pytest.fixture(scope="module")
def stream_bytes(tmp_path_factory):
    return clip(
        tmp_path_factory.mktemp("pipe") / "in.mkv", frames(200), lambda output: add_sound(output, 8)
    ).read_bytes()


def test_cancelling_while_the_input_stalls(tmp_path, stream_bytes):
    os.mkfifo(pipe := tmp_path / "in.mkv")
    cancel = threading.Event()
    with open(pipe, "r+b", buffering=0) as feed:
        feed.write(stream_bytes[:30000])
        options = parse_file_options(device="cpu", preset="ultrafast")
        watch = lambda progress: progress.frames and cancel.set()  # noqa: E731
        (report,) = rescale(pipe, [(tmp_path / "out.mp4", parse_size("50%"))], options, progress=watch, cancel=cancel)
    assert (report.notes, names(tmp_path)) == (("cancelled",), ["in.mkv"])


def test_a_killed_run_leaves_nothing_that_the_next_does_not_remove(tmp_path, source, stream_bytes):
    with subprocess.Popen([*COMMAND, "-", "-o", tmp_path / "out.mp4", "-s", "50%"], stdin=subprocess.PIPE) as process:
        process.stdin.write(stream_bytes[:30000])
        process.stdin.flush()
        while len(names(tmp_path)) == 1 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert len(names(tmp_path)) == 2 and "out.mp4" not in names(tmp_path)
    scale(source, tmp_path / "out.mp4")
    assert names(tmp_path) == ["in.mp4", "out.mp4"]


@pytest.mark.parametrize("container", ["mkv", "mp4", "ts"])
def test_an_output_that_is_a_pipe_is_written_in_place(tmp_path, stream_bytes, container):
    (tmp_path / "whole.mkv").write_bytes(stream_bytes)
    scale(tmp_path / "whole.mkv", source := tmp_path / "in.ts", preset="ultrafast")
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = threading.Thread(target=lambda: (tmp_path / "got").write_bytes(pipe.read_bytes()))
    reader.start()
    scale(source, pipe, container=container, preset="ultrafast")
    reader.join()
    found = inspect(tmp_path / "got")
    assert pipe.is_fifo() and len(found.frames) == 200 and len(found.sound) == len(inspect(source).sound)


def test_x265_does_not_corrupt_memory_on_a_narrow_picture(tmp_path, source):
    checked = os.environ | {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": "3"}
    subprocess.run(
        [*COMMAND, source, "-o", tmp_path / "out.mp4", "-s", "50%", "--codec", "hevc"], env=checked, check=True
    )


def test_standard_input_to_standard_output(tmp_path, stream_bytes):
    done = subprocess.run([*COMMAND, "-", "-o", "-", "-s", "50%"], input=stream_bytes, capture_output=True, check=True)
    (tmp_path / "got").write_bytes(done.stdout)
    with av.open(tmp_path / "got") as container:
        assert "matroska" in container.format.name and len(list(container.decode(video=0))) == 200


FORK_AFTER_WRITING = """
import gc, os, signal, sys
import numpy as np
import cudascale

gc.disable()
cudascale.scale_file(sys.argv[1], sys.argv[2], size="320x180", device="cpu")
with cudascale.Writer(sys.argv[2], fps=25, overwrite=True, device="cpu") as writer:
    writer.write(np.zeros((9, 180, 320, 3), np.uint8))
if not (child := os.fork()):
    signal.alarm(20)
    gc.collect()
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


def test_no_encoder_is_left_for_a_forked_child_to_free(source, tmp_path):
    """Freeing x264 joins its threads, which a child does not have."""
    assert subprocess.run([sys.executable, "-c", FORK_AFTER_WRITING, source, tmp_path / "out.mp4"]).returncode == 0
