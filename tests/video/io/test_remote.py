"""A URL gives what the file gives, for no more bytes than are needed, and never gives away its credentials."""

import gc
import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest

import cudascale
from cudascale.batch.jobs import Job
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.demux.source import Source
from cudascale.video.io import remote
from cudascale.video.io.input import Input
from cudascale.video.io.remote import blocks
from cudascale.video.io.urls import file_name_in, name_of, scrub
from cudascale.video.runtime.tasks import TaskGroup
from tests.video.media import add_sound, clip, inspect
from tests.video.server import SECRETS, serving

SUFFIXES = "mp4", "mkv", "ts"
HALF = {"size": "50%", "device": "cpu", "preset": "ultrafast"}


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as running:
        yield running


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Twenty seconds and about 3 MB in each container."""
    folder = tmp_path_factory.mktemp("noisy")
    noise = np.random.default_rng(0).integers(0, 256, (500, 72, 64), np.uint8)
    options = {"preset": "ultrafast", "qp": "1", "g": "25"}
    return {
        suffix: clip(
            folder / f"in.{suffix}",
            [av.VideoFrame.from_ndarray(each, "yuv420p") for each in noise],
            lambda output: add_sound(output, 20, "mp2"),
            options=options,
        ).read_bytes()
        for suffix in SUFFIXES
    }


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return clip(tmp_path_factory.mktemp("small") / "in.mp4").read_bytes()


def contents(source):
    with closing(Source(Input.of(source), TaskGroup())) as opened:
        return [(packet.stream_index, packet.pts, bytes(packet)) for packet in opened.packets()], opened.damage


def assert_discreet(*texts):
    assert not [secret for secret in SECRETS for text in texts if secret in str(text)]


def assert_fails(call, message):
    with pytest.raises(cudascale.Error, match=message) as raised:
        call()
    chain = [raised.value]
    for error in chain:
        assert_discreet(error, repr(error), getattr(error, "report", None))
        chain += [other for other in (error.__cause__, error.__context__) if other]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_full_read_fetches_each_byte_once(server, noisy, suffix, has_ranges):
    server.has_ranges = has_ranges
    assert contents(server.url(f"in.{suffix}", noisy[suffix])) == (contents(noisy[suffix])[0], [])
    assert server.sent == len(noisy[suffix])
    assert len(server.requests) <= (30 if has_ranges else 1)


def test_a_few_frames_cost_few_bytes(server, noisy):
    input = Input.of(server.url("in.mp4", noisy["mp4"]))
    assert cudascale.probe(input) == cudascale.probe(noisy["mp4"])
    assert server.sent <= 3 * blocks.BLOCK_BYTES
    with closing(Demuxer(input)) as demuxer:
        demuxer.seek(0, int(10 / demuxer.container.streams[0].time_base))
        needed = sum(demuxer.read().size for _ in range(50))
    assert needed > 100_000 and server.sent < 1.5 * needed + 5 * blocks.BLOCK_BYTES


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_reader_gives_the_frames_of_the_file(server, noisy, has_ranges):
    server.has_ranges = has_ranges
    url = server.url("in.mp4", noisy["mp4"])
    with cudascale.open(url, device="cpu") as video, cudascale.open(noisy["mp4"], device="cpu") as local:
        assert np.array_equal(video[[480, 130]].data, local[[480, 130]].data)
        assert_discreet(video)
    if has_ranges:
        assert server.sent < len(noisy["mp4"]) / 4


@pytest.mark.parametrize("has_ranges", [True, False])
def test_any_bytes_come_right_through_a_small_cache(server, monkeypatch, has_ranges):
    monkeypatch.setattr(blocks, "_MOST_BLOCKS", 3)
    server.has_ranges = has_ranges
    server.longest_range = 50_000
    chance = random.Random(1)
    data = chance.randbytes(400_001)
    with closing(Input.of(server.url("in.bin", data)).open()) as handle:
        for _ in range(40):
            start, count = chance.randrange(410_000), chance.choice([0, 1, 32_768, 150_000])
            assert handle.read_at(start, count) == data[start : start + count]


def test_what_was_fetched_goes_with_its_input(server, small):
    gc.collect()
    before = len(blocks._CACHE._blocks)
    cudascale.probe(input := Input.of(server.url("in.mp4", small)))
    assert len(blocks._CACHE._blocks) == before + 1
    del input
    gc.collect()
    assert len(blocks._CACHE._blocks) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_server_that_gives_no_length(server, noisy, suffix):
    server.has_ranges = server.has_lengths = False
    assert contents(server.url(f"in.{suffix}", noisy[suffix])) == (contents(noisy[suffix])[0], [])


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("position", [0, 1000, 1_500_000])
def test_a_dropped_connection_is_resumed_or_is_an_error(server, noisy, tmp_path, has_ranges, position):
    url = server.url("in.ts", noisy["ts"])
    server.has_ranges = has_ranges
    server.drop_at = position
    server.drops = 2
    assert contents(url) == (contents(noisy["ts"])[0], []) and not server.drops
    server.drops = 99
    assert_fails(lambda: cudascale.scale_file(url, tmp_path / "out.mp4", **HALF), "connection was closed early")
    assert not list(tmp_path.iterdir())


def test_a_demuxer_that_has_lost_its_server_never_seems_to_end(server, noisy):
    with closing(Demuxer(Input.of(server.url("in.mp4", noisy["mp4"])))) as demuxer:
        server.files.clear()
        for _ in range(2):
            assert_fails(lambda: list(iter(demuxer.read, None)), "404")
        assert_fails(lambda: demuxer.seek(0, 0), "404")


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_damage_is_found_as_in_a_file(server, noisy, suffix):
    data = noisy[suffix][:1_000_000] + bytes(50_000) + noisy[suffix][1_050_000:]
    packets, damage = contents(server.url(f"in.{suffix}", data))
    assert damage and (packets, damage) == contents(data)


def test_a_busy_server_is_asked_again_and_a_refusal_is_final(server, small):
    server.statuses = [503, 429]
    assert cudascale.probe(server.url("in.mp4", small)).videos[0].width == 64
    server.requests.clear()
    assert_fails(lambda: cudascale.probe(server.url("gone.mp4")), f"^{server.public('gone.mp4')}: .*404 Not Found")
    assert_fails(lambda: cudascale.probe(server.url("in.mp4") + "x"), "403 Forbidden")
    assert_fails(lambda: cudascale.probe(server.url("empty.mp4", b"")), "is empty")
    assert_fails(lambda: cudascale.probe(server.url("page.mp4", b"<html>Sign in</html>" * 9)), "not a video")
    assert len(server.requests) == 4


def test_a_file_that_changes_on_the_server(server, noisy):
    input = Input.of(server.url("in.mkv", noisy["mkv"]))
    with closing(Demuxer(input)) as demuxer:
        server.url("in.mkv", noisy["mkv"][:-1] + b"?")
        assert_fails(lambda: list(iter(demuxer.read, None)), "changed")
    assert_fails(input.open, "changed")


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
def test_a_playlist_opens_nothing(server, noisy, name):
    other = server.url("other.ts", noisy["ts"])
    hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{other}\n#EXT-X-ENDLIST\n"
    for script in hls, f"ffconcat version 1.0\nfile {other}\n":
        assert_fails(lambda text=script: cudascale.probe(server.url(name, text.encode())), "playlist")
        assert_fails(lambda text=script: cudascale.probe(text.encode()), "playlist")
    assert set(server.requests) == {f"/{name}"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_url_in_a_forked_child_and_after_pickling(server, noisy):
    input = Input.of(server.url("in.mp4", noisy["mp4"]))
    expected = contents(noisy["mp4"])
    cudascale.probe(input)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(contents(input) != expected))
    child.start()
    child.join(30)
    assert child.exitcode == 0 and contents(pickle.loads(pickle.dumps(input))) == expected


def test_another_store(noisy):
    store = pytest.importorskip("fsspec").filesystem("memory")
    store.pipe("/clips/in.mkv", noisy["mkv"])
    input = Input.of("memory://clips/in.mkv")
    assert contents(input) == contents(noisy["mkv"])
    store.pipe("/clips/in.mkv", noisy["mp4"])
    assert_fails(input.open, "changed")
    assert_fails(lambda: cudascale.probe("memory://clips"), "folder")
    store.rm("/clips/in.mkv")
    assert_fails(input.open, "no such file")
    assert_fails(lambda: cudascale.probe("nothing://alice:hunter2@x/in.mp4?s3cr3t"), "nothing://x/in.mp4: .*not known")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(remote, "find_spec", lambda _: None)
    assert_fails(lambda: cudascale.probe("memory://in.mp4"), r"cudascale\[remote\]")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://alice:hunter2@host:8/a/b.mp4?s3cr3t=1#s3cr3t", "https://host:8/a/b.mp4"),
        ("https://s3cr3t@host/b.mp4", "https://host/b.mp4"),
        ("https://alice@work:hunter2@@host/b.mp4", "https://host/b.mp4"),
        ("https://alice:hunter2/?#x@host/b.mp4", "https://host/b.mp4"),
        ("https://host:8/@bob/b@2x.mp4?mail=alice@s3cr3t", "https://host:8/@bob/b@2x.mp4"),
        ("https://[::1]/b@2x.mp4", "https://[::1]/b@2x.mp4"),
        ("zip://b.mp4::ftp://alice:hunter2@host/a.zip", "zip://b.mp4::ftp://host/a.zip"),
        (str(Path("https://alice:hunter2@host/b.mp4?s3cr3t")), "https:/host/b.mp4"),
        ("what?#a:b@c.mp4", "what?#a:b@c.mp4"),
    ],
)
def test_names_hold_no_credentials(url, name):
    assert name_of(url) == Input.of(url).name == name
    assert_discreet(Input.of(url), Job(url, ()))


def test_a_message_of_another_library_is_cleaned():
    url = "sftp://alice:hunter2%21@host/b.mp4?key=s3cr3t"
    assert scrub(f"{url}: hunter2! is wrong for alice", url) == "sftp://host/b.mp4: ... is wrong for ..."
    assert scrub("403, url='https://host/b?s3cr3t'") == "403, url='https://host/b'"


def test_a_name_from_a_url_stays_in_its_folder():
    assert file_name_in("https://host/a/..%2F..%2Fb%00.mp4?c/d") == "_.._b_.mp4"
    assert file_name_in("https://host/a/%2E%2E") == "video"


def test_scaling_urls(server, small, tmp_path):
    urls = [server.url("a/my%20clip.mp4", small), server.url("gone.mp4")]
    done, failed = cudascale.scale_files(urls, tmp_path / "out", **HALF)
    assert (done.source, done.status, failed.status) == (server.public("a/my%20clip.mp4"), "done", "failed")
    assert done.target == str(tmp_path / "out" / "my clip.mp4") and len(inspect(done.target).frames) == 6
    assert_discreet(done, failed, Path(done.target).read_bytes(), os.listxattr(done.target))
    assert cudascale.scale_file(urls[0], done.target, skip_existing=True, **HALF).status == "skipped"
    assert_fails(lambda: cudascale.scale_files([urls[1], urls[1] + "x"], tmp_path, **HALF), "would both be written")
    assert_fails(lambda: cudascale.scale_file(small, urls[0], **HALF), "local file")
    assert_fails(lambda: cudascale.scale_files(urls, urls[0], **HALF), "local file")


def test_a_short_result_of_a_url_is_not_passed_over(server, small, noisy, tmp_path):
    (target := tmp_path / "out.mp4").write_bytes(small)
    url = server.url("in.mp4", noisy["mp4"])
    assert_fails(lambda: cudascale.scale_file(url, target, skip_existing=True, **HALF), "shorter than the input")


def test_the_command_takes_urls(server, small, tmp_path):
    urls = server.url("in.mp4", small), server.url("gone.mp4")
    command = [sys.executable, "-m", "cudascale", *urls, "-o", tmp_path / "{name}.mkv", "-s", "50%", "--device", "cpu"]
    run = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    assert sorted(json.loads(line)["status"] for line in run.stdout.splitlines()) == ["done", "failed"]
    assert run.returncode == 1 and os.listdir(tmp_path) == ["in.mkv"] and "Unclosed" not in run.stderr
    assert_discreet(run.stdout, run.stderr)
