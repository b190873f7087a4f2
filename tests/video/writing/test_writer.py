"""`Writer`: pictures, times and safety. test_writer_like.py has what `like` brings."""

import gc
import os
import threading
from fractions import Fraction

import av
import numpy as np
import pytest

import cudascale
from cudascale import Frame, Writer
from cudascale.memory.devices import load_cupy
from cudascale.video.encode.encoder import SegmentEncoder
from tests.video.media import clip, corners, frames, inspect, picture, rgb, threads_end

BATCH = np.stack([picture(index) for index in range(4)])
QUARTERS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200), (230, 230, 230)])


def put(array, device):
    return array if device == "cpu" else load_cupy().asarray(array)


def written(path, *batches, fps=25, **options):
    with Writer(path, fps=fps, **options) as out:
        for batch in batches:
            out.write(batch)
    found = inspect(path)
    found.report = out.report
    return found


def colours(frame):
    """Of the middle of each quarter, as FFmpeg shows them by the frame's tags."""
    image = rgb(frame)
    return np.array([image[len(image) * y // 8, image.shape[1] * x // 8] for y in (1, 7) for x in (1, 7)])


ARRAYS = {
    "uint8": (BATCH, None),
    "uint16": (BATCH.astype(np.uint16) * 257, None),
    "float16": ((BATCH / 255).astype(np.float16), None),
    "float64": (BATCH / 255, None),
    "nchw": (BATCH.transpose(0, 3, 1, 2).copy(), "nchw"),
    "nchw-float32": ((BATCH / 255).astype(np.float32).transpose(0, 3, 1, 2).copy(), "nchw"),
    "nchw-view": (BATCH.transpose(0, 3, 1, 2), "nchw"),
    "rgba": (np.concatenate([BATCH, np.full_like(BATCH[..., :1], 255)], axis=3), None),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_of_every_kind_keep_their_colours(tmp_path, device, name):
    batch, layout = ARRAYS[name]
    found = written(tmp_path / "out.mp4", put(batch, device), layout=layout, codec="h264")
    assert found.times == pytest.approx([0, 0.04, 0.08, 0.12]) and found.seconds == pytest.approx(0.16)
    assert found.format == ("yuv420p10le" if name == "uint16" else "yuv420p")
    assert np.abs(colours(found.frames[3]) - QUARTERS).max() <= 4
    report = found.report
    assert (report.status, report.frames, report.width, report.height) == ("done", 4, 64, 48)
    assert report.device.startswith(device) and report.encoder == "libx264"


def test_single_pictures_lists_and_frames_can_be_mixed(tmp_path, device):
    yuv = cudascale.scale(Frame([put(BATCH, device)], "rgb24"), format="nv12", matrix="bt709")
    with Writer(path := tmp_path / "out.mkv", fps=25) as out:
        out.write(put(BATCH[0], device))
        out.write(put(BATCH[1].transpose(2, 0, 1), device), layout="chw")
        out.write([BATCH[2], yuv[3]])
        out.write(yuv)
        out.write(BATCH[:0])
        out.write(list(frames(2)))
    found = inspect(path)
    assert len(found.frames) == 10
    assert max(np.abs(colours(frame) - QUARTERS).max() for frame in found.frames) <= 6


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
def test_tensors_are_read_in_stream_order_and_may_be_reused(tmp_path, torch, device, dtype):
    tensor = torch.zeros((1, 3, 48, 64), dtype=getattr(torch, dtype), device=device, requires_grad=dtype == "float32")
    stream = torch.cuda.Stream() if device == "cuda" else None
    if stream:
        stream.wait_stream(torch.cuda.current_stream())
    with Writer(path := tmp_path / "out.mp4", fps=25, layout="nchw") as out, torch.cuda.stream(stream):
        for level in range(0, 250, 25):
            if stream:
                torch.cuda._sleep(10_000_000)
            tensor.data.fill_(level if dtype == "uint8" else level / 255)
            out.write(tensor)
    assert [rgb(frame).mean() for frame in inspect(path).frames] == pytest.approx(range(0, 250, 25), abs=3)


@pytest.mark.parametrize(("codec", "suffix"), [("h264", ".mp4"), ("prores", ".mov")])
def test_the_caller_may_reuse_its_array(tmp_path, device, codec, suffix):
    array = put(np.zeros((48, 64, 3), np.uint8), device)
    with Writer(path := tmp_path / f"out{suffix}", fps=25, codec=codec) as out:
        for level in range(0, 250, 2):
            array[...] = level
            out.write(array)
    assert [rgb(frame).mean() for frame in inspect(path).frames] == pytest.approx(range(0, 250, 2), abs=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_gray(tmp_path, device, dtype):
    levels = np.array([0, 100, 255]) / (1 if dtype is np.uint8 else 255)
    batch = np.broadcast_to(levels[:, None, None], (3, 48, 64)).astype(dtype)
    found = written(tmp_path / "out.mp4", put(batch, device), layout="nhw")
    assert [rgb(frame).mean() for frame in found.frames] == pytest.approx([0, 100, 255], abs=2)


def test_alpha_is_kept_where_the_codec_can(tmp_path, device):
    image = np.dstack([picture(), np.full((48, 64), 100, np.uint8)])
    found = written(tmp_path / "out.mkv", put(image, device), codec="ffv1")
    assert np.array_equal(found.frames[0].to_ndarray(format="rgba"), image)
    assert "flattened transparency" in written(tmp_path / "out.mp4", image).report.notes[0]


@pytest.mark.parametrize(("size", "matrix"), [(None, 6), ("1280x720", 1)])
def test_rgb_gets_the_matrix_that_a_player_assumes_and_says_so(tmp_path, size, matrix):
    found = written(tmp_path / "out.mp4", picture(0, 64, 36), size=size)
    frame = found.frames[0]
    assert (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc) == (matrix, 1, 1, 1)
    assert np.abs(colours(frame) - QUARTERS).max() <= 4


def test_scaling_options_and_odd_sizes_are_the_commands(tmp_path):
    odd = picture(0, 65, 49)
    source = clip(
        tmp_path / "in.mov", [av.VideoFrame.from_ndarray(odd, "rgb24")], codec="png", color_primaries=1, color_trc=1
    )
    for options in {}, {"size": "32x32"}, {"crop": "0,0,32,24", "size": "200%"}:
        command = cudascale.scale_file(source, tmp_path / "a.mp4", overwrite=True, **options)
        found = written(tmp_path / "b.mp4", odd, overwrite=True, **options)
        assert found.size == (command.width, command.height) and found.report.notes == command.notes
        assert np.array_equal(rgb(found.frames[0]), rgb(inspect(tmp_path / "a.mp4").frames[0]))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".ts"])
def test_uneven_times_are_kept_and_start_at_zero(tmp_path, suffix):
    with Writer(path := tmp_path / f"out{suffix}", fps=25) as out:
        out.write(BATCH[:3], np.array([7, 7.013, 7.5]))
        out.write(BATCH[3], 9)
        out.write(BATCH[0])
    times = np.array(inspect(path).times)
    assert times - (times[0] if suffix == ".ts" else 0) == pytest.approx([0, 0.013, 0.5, 2, 2.04], abs=1e-4)


@pytest.mark.parametrize("suffix", [".avi", ".y4m"])
def test_containers_that_count_frames(tmp_path, suffix):
    with Writer(path := tmp_path / f"out{suffix}", fps=10) as out:
        out.write(BATCH)
    with av.open(path) as file:
        assert file.streams.video[0].average_rate == 10
        assert [corners(rgb(frame)) for frame in file.decode(video=0)] == ["rgbw"] * 4


@pytest.mark.parametrize(
    ("fps", "rate"),
    [(29.97, "30000/1001"), ("24000/1001", "24000/1001"), (Fraction(1, 3), "1/3"), (np.int64(60), "60")],
)
def test_rates_as_people_write_them(tmp_path, fps, rate):
    written(path := tmp_path / "out.mp4", BATCH, fps=fps)
    with av.open(path) as file:
        assert file.streams.video[0].average_rate == Fraction(rate)


@pytest.mark.parametrize(
    ("data", "times", "message"),
    [
        (BATCH[:, :40], None, "frame 4 is 64x40 colour, but the first was 64x48 colour"),
        (BATCH[0, ..., 0], None, "64x48 gray"),
        (BATCH[..., :2], None, "has 2 channels"),
        (BATCH.transpose(0, 3, 1, 2), None, "layout='nchw'"),
        (BATCH[None], None, "has shape"),
        (BATCH.astype(np.int64), None, "convert it to uint8"),
        ("in.png", None, "expected an array"),
        (BATCH[0], 0.1, "times must rise"),
        (BATCH[:2], [1, 1], "times must rise"),
        (BATCH[0], [np.nan], "finite"),
        (BATCH[0], "1", "expected seconds"),
        (BATCH[0], 1e12, "times are in seconds"),
        (BATCH, [1, 2], "2 times were given for 4 frames"),
    ],
)
def test_bad_input_is_a_clear_error_and_leaves_no_file(tmp_path, data, times, message):
    out = Writer(tmp_path / "out.mp4", fps=25)
    out.write(BATCH)
    with pytest.raises(cudascale.Error, match=message):
        out.write(data, times)
    assert os.listdir(tmp_path) == [] and out.report.status == "failed" and threads_end()
    for call in out.close, lambda: out.write(BATCH):
        with pytest.raises(cudascale.FileError, match="has failed"):
            call()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.mp4", {}, "needs a frame rate"),
        ("out.mp4", {"fps": 0}, "fps is 0"),
        ("out.mp4", {"fps": np.nan}, "fps is nan"),
        ("out.mp4", {"fps": [25]}, "expected a number"),
        ("out.mp4", {"fps": 25, "jobs": 2}, "jobs"),
        ("out.mp4", {"fps": 25, "layout": "whc"}, "layout"),
        ("out.mp4", {"like": "missing.mp4"}, "cannot be opened"),
        ("out.txt", {"fps": 25}, "not a container"),
    ],
)
def test_bad_options_are_refused_at_once(tmp_path, name, options, message):
    with pytest.raises(cudascale.Error, match=message):
        Writer(tmp_path / name, **options)


def test_writing_nothing_or_after_the_end_is_an_error(tmp_path):
    with pytest.raises(cudascale.FileError, match="no frame was written"), Writer(tmp_path / "out.mp4", fps=25):
        pass
    assert os.listdir(tmp_path) == []
    with Writer(tmp_path / "out.mp4", fps=25) as out:
        out.write(BATCH)
        out.close()
    with pytest.raises(cudascale.Error, match="closed"):
        out.write(BATCH)
    assert out.report.status == "done" and len(inspect(tmp_path / "out.mp4").frames) == 4


def test_an_existing_file_is_replaced_only_if_asked_and_only_by_a_whole_one(tmp_path):
    (path := tmp_path / "out.mp4").write_bytes(b"old")
    with pytest.raises(cudascale.FileError, match="overwrite=True"):
        Writer(path, fps=25)
    with pytest.raises(KeyboardInterrupt), Writer(path, fps=25, overwrite=True) as out:
        out.write(BATCH)
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["out.mp4"] and path.read_bytes() == b"old" and threads_end()
    assert len(written(path, BATCH, overwrite=True).frames) == 4


def test_a_writer_that_is_dropped_leaves_no_file_and_no_thread(tmp_path):
    before = set(threading.enumerate())
    out = Writer(tmp_path / "out.mp4", fps=25)
    out.write(BATCH)
    assert os.listdir(tmp_path) != []
    del out
    gc.collect()
    assert os.listdir(tmp_path) == [] and threads_end() and set(threading.enumerate()) <= before


def test_a_full_disk_is_raised_in_the_callers_thread():
    with pytest.raises(cudascale.FileError, match="No space left") as caught:
        written("/dev/full", BATCH, container="mkv")
    assert caught.value.report.status == "failed" and threads_end()


def test_writing_runs_ahead_of_the_encoder_but_not_without_limit(tmp_path, monkeypatch):
    may_fail = threading.Event()

    def stuck(*_):
        may_fail.wait(30)
        raise av.InvalidDataError(22, "broken")

    monkeypatch.setattr(SegmentEncoder, "encode", stuck)
    accepted = 0
    with pytest.raises(cudascale.FileError, match="encoding failed"), Writer(tmp_path / "out.mp4", fps=25) as out:
        for accepted in range(1000):
            if accepted == 60:
                threading.Timer(0.2, may_fail.set).start()
            out.write(BATCH[0])
    assert 60 <= accepted < 70 and os.listdir(tmp_path) == []
