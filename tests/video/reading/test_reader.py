"""`open` and `read_clips`: their interface, and what they cost."""

import gc
import io
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import numpy as np
import pytest

import cudascale
from cudascale.video.decode.decoder import Decoder
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.formats.pictures import FieldPairs
from tests.video.media import add_sound, add_video, clip, corners, frames, inspect, picture, write
from tests.video.reading.test_one_answer import on_host

COUNT = 240
SMALL = {"width": 16, "height": 12, "device": "cpu"}
# Of each four frames, one is a P-picture, one a B-picture that is referred to, and two are referred to by none.
GOPS = {
    "libx264": {"x264-params": "keyint=40:scenecut=0:b-adapt=0:bframes=3"},
    "libx265": {"x265-params": "log-level=none:keyint=40:scenecut=0:b-adapt=0:bframes=3:open-gop=0"},
}


@pytest.fixture(scope="module", params=[("in.mp4", "libx264"), ("in.mkv", "libx265")], ids=["mp4", "mkv"])
def source(request, tmp_path_factory):
    name, codec = request.param
    return clip(tmp_path_factory.mktemp("reader") / name, frames(COUNT), codec=codec, options=GOPS[codec])


@pytest.fixture
def decoded(monkeypatch):
    packets, decode = [], Decoder.decode

    def count(self, packet):
        packets.extend([packet] if packet else [])
        return decode(self, packet)

    monkeypatch.setattr(Decoder, "decode", count)
    return packets


@pytest.fixture
def demuxed(monkeypatch):
    calls, read = [], Demuxer.read
    monkeypatch.setattr(Demuxer, "read", lambda self: calls.append(None) or read(self))
    return calls


def test_it_describes_the_picture_as_shown(tmp_path):
    turned = {"edit": lambda stream: stream.set_display_rotation(90), "sample_aspect_ratio": av.AVRational(2, 1)}
    with cudascale.open(clip(tmp_path / "in.mp4", frames(10), **turned), **SMALL) as video:
        assert (len(video), video.width, video.height, video.fps, video.duration) == (10, 48, 128, 25, 0.4)
        assert video.decoder == "h264, because the device is the CPU" and "48x128" in repr(video)


def test_the_ways_to_choose_frames(source):
    with cudascale.open(source, **SMALL) as video:
        assert video[10].data.shape == (1, 3, 12, 16)
        assert video[np.array([9, -1, 9])].indices.tolist() == [9, COUNT - 1, 9]
        assert video[0:64:4].times == pytest.approx(np.arange(0, 64, 4) / 25)
        assert video[5:5].data.shape == video[[]].data.shape == (0, 3, 12, 16)
        assert video.at([1.5, 0, 3.0, 3.039, 9.599]).indices.tolist() == [37, 0, 75, 75, COUNT - 1]
        assert video.sample(4).indices.tolist() == [30, 90, 150, 210]
        batches = list(video.batches(4, start=2, end=3, fps=5))
        assert [batch.indices.tolist() for batch in batches] == [[50, 55, 60, 65], [70]]


@pytest.mark.parametrize(
    "ask", [COUNT, -COUNT - 1, [0, 10**30], lambda video: video.at(9.7), lambda video: video.at(-1)]
)
def test_a_frame_that_is_not_there_is_an_index_error(source, ask):
    with cudascale.open(source, **SMALL) as video, pytest.raises(IndexError, match="has no frame") as raised:
        ask(video) if callable(ask) else video[ask]
    assert isinstance(raised.value, cudascale.InvalidValueError)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda video: video[1.5], "use at for a time"),
        (lambda video: video[[True]], "whole number"),
        (lambda video: video[::0], "step"),
        (lambda video: video.at(float("nan")), "expected seconds"),
        (lambda video: video.sample(0), "1 or more"),
        (lambda video: video.get(0, widht=3), "did you mean width"),
        (lambda video: video.get(0, device="cuda"), "whole reader"),
        (lambda video: video.get(0, crop=(60, 0, 10, 10)), "outside the 64x48"),
        (lambda video: video.get(0, dtype="bfloat16"), "framework='torch'"),
        (lambda video: video.close() or video[0], "is closed"),
    ],
)
def test_a_mistake_gets_a_message(source, ask, message):
    with cudascale.open(source, **SMALL) as video, pytest.raises(cudascale.Error, match=message):
        ask(video)


def test_options_for_one_call(source):
    with cudascale.open(source, dtype="uint8", order="hwc", device="cpu") as video:
        assert corners(video.get([0], flip="horizontal").data[0]) == "grwb"
        assert video.get([0], crop=(0, 0, 30, 20)).data.shape == (1, 20, 30, 3)
        assert corners(video[0].data[0]) == corners(picture())


def test_a_track_and_its_tags_can_be_chosen(tmp_path):
    path = write(
        tmp_path / "in.mkv", partial(add_video, source=frames(3)), partial(add_video, source=frames(5, 32, 16))
    )
    with cudascale.open(path, track=1, device="cpu") as video:
        assert (len(video), video[4].data.shape) == (5, (1, 3, 16, 32))
    with pytest.raises(cudascale.Error, match="has 2 video streams"):
        cudascale.open(path, track=2)
    tagged = clip(tmp_path / "tagged.mp4", colorspace=6, color_range=1)
    frame = cudascale.Frame.from_av(inspect(tagged).frames[2])
    expected = cudascale.to_tensor(cudascale.Frame(frame.planes, frame.format, matrix="bt709", range="full"))
    with cudascale.open(tagged, source_tags={"matrix": "bt709", "range": "full"}, device="cpu") as video:
        assert np.array_equal(video[2].data[0], expected) and np.array_equal(next(video.batches()).data[2], expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_torch_tensors(source, torch, device, dtype):
    options = SMALL | {"device": device}
    with cudascale.open(source, framework="torch", dtype=dtype, **options) as video:
        found, empty, streamed = video[[50, 3]].data, video[[]].data, next(video.batches(4)).data
    assert (found.dtype, found.device.type, empty.dtype) == (getattr(torch, dtype), device, found.dtype)
    expected = on_host(cudascale.open(source, **options)[[50, 3]])
    assert np.abs(found.float().cpu().numpy() - expected).max() < 0.005 and torch.equal(streamed[3], found[1])


def test_pictures_that_nothing_wants_or_refers_to_are_not_decoded(source, decoded):
    with cudascale.open(source, **SMALL) as video:
        assert len(video) == COUNT and not decoded
    (batch,) = cudascale.read_clips([(source, [160 + 36])], **SMALL)
    # The keyframe, eight pairs of references, and the P-picture itself.
    assert batch.indices.tolist() == [196] and len(decoded) == 18


def test_it_carries_on_from_where_the_decoder_stands(source, decoded):
    with cudascale.open(source, **SMALL) as video:
        assert [video[index].indices[0] for index in range(50, 130)] == list(range(50, 130))
    assert len(decoded) < 80 + 12


def test_only_as_much_is_demuxed_as_is_needed(tmp_path, demuxed):
    for name, most_for_the_last in ("in.mp4", 200), ("in.mkv", 3300):
        path = clip(tmp_path / name, list(frames(1, 16, 16)) * 3000, options={"g": "30", "preset": "ultrafast"})
        with cudascale.open(path, **SMALL) as video:
            demuxed.clear()
            video[100]
            assert len(demuxed) < (200 if name == "in.mp4" else 2200)
            video[-1]
            video[2000]
            assert len(demuxed) < most_for_the_last + 200


def test_idle_readers_hold_no_thread_and_few_files(source):
    cudascale.open(source, **SMALL)[0]
    gc.collect()
    threads, descriptors = threading.active_count(), len(os.listdir("/proc/self/fd"))
    readers = [cudascale.open(source, **SMALL) for _ in range(40)]
    first = [video[45].data for video in readers]
    assert threading.active_count() <= threads and len(os.listdir("/proc/self/fd")) <= descriptors + 6
    assert all(np.array_equal(video[[200, 45]].data[1:], data) for video, data in zip(readers, first))
    del readers
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_it_can_be_pickled_forked_and_shared_between_threads(source):
    with cudascale.open(source, **SMALL) as video:
        expected = video[:].data
        copy = pickle.loads(pickle.dumps(video))
        assert np.array_equal(copy[[77, 3]].data, expected[[77, 3]])
        with ThreadPoolExecutor(4) as threads:
            indices = list(range(5, COUNT, 17))
            assert np.array_equal([batch.data[0] for batch in threads.map(video.get, indices)], expected[indices])
        context = multiprocessing.get_context("fork")
        results = context.Queue()
        child = context.Process(target=lambda: results.put(video[130].data))
        child.start()
        assert np.array_equal(results.get(timeout=60)[0], expected[130])
        child.join()
        assert np.array_equal(video[131].data[0], expected[131])


def test_a_file_that_has_changed_is_not_mixed_with_its_old_index(tmp_path):
    path = clip(tmp_path / "in.mp4", frames(30), options={"g": "10"})
    video = pickle.loads(pickle.dumps(cudascale.open(path, **SMALL)))
    clip(path, frames(20))
    with pytest.raises(cudascale.FileError, match=r"in\.mp4: the input has changed"):
        video[5]


def test_a_pipe_offers_batches_only(source):
    class Pipe(io.RawIOBase):
        def __init__(self):
            self.readinto = io.BytesIO(clip(source.with_name("p.mkv"), frames(9)).read_bytes()).readinto

    with cudascale.open(Pipe(), **SMALL) as video:
        with pytest.raises(cudascale.Error, match="batches only"):
            video[0]
        assert [batch.indices.tolist() for batch in video.batches(2, start=0.2)] == [[5, 6], [7, 8]]


def test_clips_come_in_order_with_their_own_options(source, tmp_path, device):
    other = clip(tmp_path / "other.webm", frames(9), partial(add_sound, codec="libopus"), codec="libvpx-vp9")
    requests = [(source, [200, 1]), (other.read_bytes(), slice(2, None, 3)), (source, lambda video: [len(video) // 2])]
    requests += [(other, [8], {"width": 8, "flip": "vertical"})]
    found = list(cudascale.read_clips(requests * 3, **SMALL | {"device": device}))
    assert [batch.indices.tolist() for batch in found] == [[200, 1], [2, 5, 8], [120], [8]] * 3
    assert found[3].data.shape == (1, 3, 12, 8)
    assert np.abs(on_host(found[4]) - cudascale.open(source, **SMALL)[[200, 1]].data).max() < 2e-3


def test_a_bad_clip_raises_or_takes_its_place(source, tmp_path):
    requests = [(source, [0]), (tmp_path / "missing.mp4", [0]), (source, [COUNT]), (source, [1])]
    found = list(cudascale.read_clips(requests, on_error="yield", **SMALL))
    assert [type(each).__name__ for each in found] == ["Batch", "FileError", "FrameIndexError", "Batch"]
    clips = cudascale.read_clips(requests, **SMALL)
    assert len(next(clips)) == 1
    with pytest.raises(cudascale.FileError, match=r"missing\.mp4"):
        next(clips)


def test_clips_are_read_only_a_little_ahead(source):
    asked = []

    def endless():
        while True:
            asked.append(None)
            yield source, [0]

    clips = cudascale.read_clips(endless(), jobs=2, **SMALL)
    next(clips)
    clips.close()
    assert len(asked) == 4


def test_the_two_fields_of_a_frame_count_once():
    def unit(header, bits):
        bits += "1" * (8 - len(bits) % 8)
        return b"\0\0\1" + bytes([header]) + int(bits, 2).to_bytes(len(bits) // 8)

    def field(frame_num, flags):
        return av.Packet(unit(0x41, f"111{frame_num:04b}{flags}"))

    # Main profile, four bits for the frame number, one macroblock, and frame_mbs_only_flag unset.
    pairs = FieldPairs(unit(0x67, f"{77:08b}{1:08b}{30:08b}" + "1" + "1" + "1" + "1" + "1" + "0" + "1" + "1" + "0"))
    top, bottom, frame = "10", "11", "0"
    packets = [(0, top), (0, bottom), (1, frame), (2, bottom), (2, top), (2, bottom), (2, top), (3, top), (4, top)]
    seconds = [pairs.is_second_field(field(*each)) for each in packets]
    assert seconds == [False, True, False, False, True, False, True, False, False]
