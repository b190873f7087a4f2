"""Bytes and file objects read as their file does, from any number of handles at once."""

import gzip
import io
import multiprocessing
import os
import pickle
import random
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import cudascale
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.io.input import Input
from tests.video.media import add_sound, clip, frames

HALF = {"size": "50%", "device": "cpu", "preset": "ultrafast"}
KINDS = "path", "file URL", "bytes", "memoryview", "file", "BytesIO", "trickle", "temporary", "tar", "gzip", "zip"


class Trickle(io.BytesIO):
    def read(self, count):
        return super().read(min(count, 1000))


class OneWay:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


@pytest.fixture
def make(tmp_path):
    """Makes a source of some kind that holds `data`."""

    def source(kind, data):
        (path := tmp_path / "my file.mp4").write_bytes(data)
        if kind == "temporary":
            file = stack.enter_context(tempfile.NamedTemporaryFile(dir=tmp_path))  # noqa: SIM115
            file.write(data)
            return file
        if kind == "tar":
            with tarfile.open(tmp_path / "shard.tar", "w") as archive:
                archive.add(path, "a")
                archive.add(path, "b")
            return stack.enter_context(tarfile.open(tmp_path / "shard.tar")).extractfile("a")
        if kind == "zip":
            with zipfile.ZipFile(tmp_path / "shard.zip", "w") as archive:
                archive.write(path, "a")
            return stack.enter_context(zipfile.ZipFile(tmp_path / "shard.zip")).open("a")
        if kind == "gzip":
            path.write_bytes(gzip.compress(data, 1))
            return stack.enter_context(gzip.open(path))
        if kind == "file":
            return stack.enter_context(open(path, "rb"))
        wrappers = {"bytes": bytes, "memoryview": memoryview, "BytesIO": io.BytesIO, "trickle": Trickle}
        return wrappers[kind](data) if kind in wrappers else {"path": path, "file URL": path.as_uri()}[kind]

    with ExitStack() as stack:
        yield source


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return clip(tmp_path_factory.mktemp("input") / "in.mp4", frames(12), add_sound)


def reads_right(input, data, seed):
    chance = random.Random(seed)
    with closing(input.open()) as handle:
        for _ in range(50):
            start, count = chance.randrange(len(data) + 99), chance.randrange(9000)
            handle.seek(start)
            if handle.read_at(7, 9) + handle.read(count) != data[7:16] + data[start : start + count]:
                return False
        return handle.size == len(data)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_source_gives_the_same_file(make, video, tmp_path, kind):
    source = make(kind, video.read_bytes())
    assert cudascale.probe(source) == cudascale.probe(video)
    cudascale.scale_file(source, tmp_path / "a.mp4", **HALF)
    cudascale.scale_file(video, tmp_path / "b.mp4", **HALF)
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()
    assert not getattr(source, "closed", False)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_handles_do_not_disturb_each_other(make, kind):
    data = random.Random(0).randbytes(60_000)
    input = Input.of(make(kind, data))

    def in_child():
        if kind in ("gzip", "zip"):
            with pytest.raises(cudascale.FileError, match="forked"):
                input.open()
        else:
            assert reads_right(input, data, 9)

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda seed: reads_right(input, data, seed), range(3)))
    child.join(30)
    assert child.exitcode == 0


def test_an_input_holds_nothing_open_and_pickles(video, monkeypatch):
    monkeypatch.chdir(video.parent)
    inputs = [Input.of(each) for each in (video.name, bytearray(video.read_bytes()), io.BytesIO(video.read_bytes()))]
    monkeypatch.chdir("/")
    before = set(os.listdir("/proc/self/fd"))
    for input in inputs:
        assert cudascale.probe(input) == cudascale.probe(pickle.loads(pickle.dumps(input)))
    assert set(os.listdir("/proc/self/fd")) <= before


def test_a_file_that_has_changed_is_refused(tmp_path):
    (path := tmp_path / "in.mp4").write_bytes(b"one")
    (input := Input.of(path)).open().close()
    path.write_bytes(b"two")
    os.utime(path, (1, 1))
    with pytest.raises(cudascale.FileError, match="changed"):
        input.open()


def test_a_file_object_that_cannot_seek_is_a_pipe(tmp_path):
    input = Input.of(OneWay(clip(tmp_path / "in.mkv").read_bytes()))
    assert cudascale.scale_file(input, tmp_path / "out.mp4", **HALF).frames == 6
    with pytest.raises(cudascale.FileError, match="only once"):
        input.open()


def test_a_file_object_is_neither_overwritten_nor_exposed(video, tmp_path):
    (path := tmp_path / "in.mp4").write_bytes(video.read_bytes())
    path.chmod(0o600)
    with open(path, "rb") as file:
        for source in file, path.as_uri():
            with pytest.raises(cudascale.FileError, match="input itself"):
                cudascale.scale_file(source, path, overwrite=True, **HALF)
            cudascale.scale_file(source, target := tmp_path / "out.mp4", **HALF)
            assert target.stat().st_mode & 0o077 == 0
            target.unlink()


@pytest.mark.parametrize("name", ["a:b.mp4", "http:b.mp4", "a::b?.mp4", "file:b.mp4", "s3://b.mp4"])
def test_a_name_with_a_colon_is_a_file(video, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.mkdir("s3:")
    os.symlink(video, name)
    assert Input.of(name).name == name and cudascale.probe(name) == cudascale.probe(video)


@pytest.mark.parametrize(
    ("source", "message"),
    [(None, "expected a path"), (3, "expected a path"), (io.StringIO(), "'rb'"), ("", "no file"), (b"", "empty")],
)
def test_what_is_no_source(source, message):
    with pytest.raises(cudascale.Error, match=message):
        cudascale.probe(source)


@pytest.mark.parametrize("kind", ["file", "BytesIO"])
def test_a_closed_file_object(make, video, kind):
    (file := make(kind, video.read_bytes())).close()
    with pytest.raises(cudascale.FileError, match="closed"):
        cudascale.probe(file)


@pytest.mark.parametrize("failure", [OSError("lost https://host/a?s3cr3t"), KeyboardInterrupt()])
def test_a_failing_file_object_is_never_taken_for_the_end(video, failure, capfd):
    class Failing(io.BytesIO):
        def read(self, count):
            if count > 16:
                raise failure
            return super().read(count)

    with pytest.raises((cudascale.FileError, KeyboardInterrupt)) as raised:
        Demuxer(Input.of(Failing(video.read_bytes())))
    assert raised.value is failure or str(raised.value).endswith("(OSError: lost https://host/a)")
    assert raised.value.__context__ is None and not capfd.readouterr().err
