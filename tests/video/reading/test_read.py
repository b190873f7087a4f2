import os
import threading
import time

import numpy as np
import pytest

import cudascale
from cudascale.video.decode.decoder import Decoder
from cudascale.video.report import DamagedFileError, FileError
from tests.video.media import clip, corners, frames, inspect, picture, threads_end

COUNT = 300
SMALL = {"width": 16, "height": 12}


def on_host(data):
    return data if isinstance(data, np.ndarray) else data.get()


def read_all(source, **options):
    batches = list(cudascale.read(source, **options))
    return np.concatenate([on_host(each.data) for each in batches]), np.concatenate([each.times for each in batches])


@pytest.fixture(scope="module", params=["in.mp4", "in.mkv", "in.ts"])
def video(request, tmp_path_factory):
    """A clip with open GOPs, and each of its frames as a tensor."""
    options = {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0"}
    path = clip(tmp_path_factory.mktemp("read") / request.param, frames(COUNT), options=options)
    return path, cudascale.to_tensor(inspect(path).frames, **SMALL)


@pytest.fixture
def decoded(monkeypatch):
    packets, decode = [], Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda self, packet: packets.append(packet) or decode(self, packet))
    return packets


def test_every_frame_in_batches_that_stay_valid(video, device):
    batches = list(cudascale.read(video[0], batch=64, device=device, jobs=3, **SMALL))
    assert list(map(len, batches)) == [64, 64, 64, 64, 44]
    assert type(batches[0].data).__module__.startswith("numpy" if device == "cpu" else "cupy")
    assert np.abs(np.concatenate([on_host(each.data) for each in batches]) - video[1]).max() <= 2e-3 * (device != "cpu")
    assert np.concatenate([each.times for each in batches]) == pytest.approx(np.arange(COUNT) / 25)


@pytest.mark.parametrize(
    ("options", "expected", "most_decoded"),
    [
        ({"start": 5.68, "end": 6.2}, range(142, 155), 80),
        ({"start": 11.9}, range(298, 300), 100),
        ({"start": 0.01, "end": 0.1}, [1, 2], 60),
        ({"fps": 0.25}, [0, 100, 200], 70),
        ({"fps": 10, "start": 1, "end": 1.5}, [25, 27, 30, 32, 35], 70),
        ({"fps": 50, "start": 11.9}, [297, 298, 298, 299, 299], 100),
        ({"indices": [200, 11, 12, 200, 0]}, [200, 11, 12, 200, 0], 70),
        ({"indices": np.arange(0, COUNT, 7)}, range(0, COUNT, 7), 400),
    ],
)
def test_choosing_frames_skips_the_rest(video, decoded, options, expected, most_decoded):
    data, times = read_all(video[0], device="cpu", jobs=2, **SMALL, **options)
    assert times == pytest.approx(np.array(expected) / 25)
    assert np.array_equal(data, video[1][list(expected)])
    assert len(decoded) <= most_decoded


def test_asking_past_the_end(video):
    assert list(cudascale.read(video[0], start=100, device="cpu")) == list(cudascale.read(video[0], indices=[])) == []
    batches = cudascale.read(video[0], indices=[3, COUNT], device="cpu")
    assert next(batches).times == pytest.approx([0.12])
    with pytest.raises(cudascale.InvalidValueError, match=f"no frame {COUNT}"):
        next(batches)


@pytest.mark.parametrize(("rotate", "flip"), [(0, None), (90, None), (90, "vertical"), (180, "horizontal")])
def test_options_apply_to_the_upright_picture(tmp_path, rotate, flip):
    source = clip(tmp_path / "in.mp4", edit=lambda stream: stream.set_display_rotation(90, hflip=True))
    options = {"height": 32, "rotate": rotate, "flip": flip, "dtype": "uint8", "order": "hwc"}
    expected = cudascale.to_tensor(np.rot90(picture())[:, ::-1], **options)
    data, _ = read_all(source, device="cpu", **options)
    assert (data.shape[1:], corners(data[0])) == (expected.shape, corners(expected))


def test_abandoning_it_stops_its_threads(video, device):
    for _ in cudascale.read(video[0], batch=1, jobs=3, device=device):
        break
    assert threads_end()


def test_damage_is_raised_after_what_could_be_read(tmp_path, device):
    source = clip(tmp_path / "in.mkv", frames(100), options={"bf": "0", "g": "10"})
    source.write_bytes(source.read_bytes()[: inspect(source).packets[90].pos])
    count = 0
    with pytest.raises(DamagedFileError, match=r"ends at 3\.60 s of 4\.00 s"):
        for batch in cudascale.read(source, device=device):
            count += len(batch)
    assert count == 90
    assert len(read_all(source, end=1, device=device)[1]) == 25


@pytest.mark.parametrize(
    "options",
    [{"batch": 0}, {"fps": 0}, {"start": 2, "end": 1}, {"indices": [-1]}, {"indices": [1], "fps": 2}, {"widht": 3}],
)
def test_wrong_options_are_refused_at_the_call(options):
    with pytest.raises(cudascale.Error):
        cudascale.read("missing.mp4", **options)


def test_a_live_pipe_gives_its_frames_before_it_ends(tmp_path):
    data = clip(tmp_path / "in.mkv", frames(200), codec="mpeg4").read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(pipe, "r+b", buffering=0) as feed:
        feed.write(data)
        giving_up = threading.Timer(30, feed.close)
        giving_up.start()
        batches = cudascale.read(pipe, width=8, height=8, device="cpu", jobs=2)
        assert len(next(batches)) == 32 and not feed.closed
        giving_up.cancel()
    assert sum(map(len, batches)) == 200 - 32


def test_a_failed_call_leaves_no_import_running_for_a_fork_to_inherit(tmp_path, monkeypatch):
    imported = []
    monkeypatch.setattr(
        "cudascale.video.runtime.runtime.import_module", lambda name: time.sleep(0.2) or imported.append(name)
    )
    with pytest.raises(FileError, match="cannot be opened"):
        next(cudascale.read(tmp_path / "missing.mp4", width=8, height=8, device="cpu"))
    assert imported == ["cudascale.backends.cpu.backend"]
