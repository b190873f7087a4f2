"""The requests of `read_clips`."""

import gzip
import os
import tarfile

import numpy as np
import pytest

import cudascale
from tests.video.media import clip, frames

SMALL = {"width": 16, "height": 12, "device": "cpu", "jobs": 2}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [clip(folder / f"{count}.mp4", frames(count)) for count in (6, 9, 12)]


def closed_files(paths, _):
    for path in paths:
        with open(path, "rb") as file:
            yield file


def closed_gzip_files(paths, folder):
    for path in paths:
        (folder / "in.gz").write_bytes(gzip.compress(path.read_bytes()))
        with gzip.open(folder / "in.gz") as file:
            yield file


def members(paths, folder, mode):
    with tarfile.open(folder / "shard.tar", "w") as shard:
        for path in paths:
            shard.add(path, path.name)
    with tarfile.open(folder / "shard.tar", mode) as shard:
        yield from map(shard.extractfile, shard)


def tar_members(paths, folder):
    return members(paths, folder, "r")


def streamed_tar_members(paths, folder):
    return members(paths, folder, "r|")


@pytest.mark.parametrize("files", [closed_files, closed_gzip_files, tar_members, streamed_tar_members])
def test_a_generator_may_move_on_from_a_file_object(paths, tmp_path, files):
    expected = list(cudascale.read_clips([(path, [0, -1]) for path in paths], **SMALL))
    descriptors = len(os.listdir("/dev/fd"))
    found = list(cudascale.read_clips(((file, [0, -1]) for file in files(paths, tmp_path)), **SMALL))
    assert [batch.indices[1] for batch in found] == [5, 8, 11]
    assert np.array_equal([batch.data for batch in found], [batch.data for batch in expected])
    assert len(os.listdir("/dev/fd")) <= descriptors


@pytest.mark.parametrize("blank", ["", None, float("nan")])
def test_a_blank_source_is_an_error_in_its_place(paths, blank):
    requests = [(paths[0], [0]), (blank, [0]), (paths[0], [1])]
    first, error, last = cudascale.read_clips(requests, on_error="yield", **SMALL)
    assert (first.indices[0], last.indices[0]) == (0, 1)
    assert isinstance(error, cudascale.Error) and "source is" in str(error)
    clips = cudascale.read_clips(requests, **SMALL)
    assert next(clips).indices[0] == 0
    with pytest.raises(cudascale.Error, match="source is"):
        next(clips)


def test_the_clips_before_an_error_of_the_requests_are_yielded(paths):
    def requests():
        yield paths[0], [3]
        raise KeyError("label")

    clips = cudascale.read_clips(requests(), on_error="yield", **SMALL)
    assert next(clips).indices[0] == 3
    with pytest.raises(KeyError, match="label"):
        next(clips)


def test_a_function_may_give_a_batch_and_options_may_be_none(paths):
    (batch,) = cudascale.read_clips([(paths[1], lambda video: video.sample(3), None)], **SMALL)
    assert batch.indices.tolist() == [1, 4, 7] and batch.data.shape == (3, 3, 12, 16)
