"""Live pipes. A source sends one frame and waits, so a frame that is held back for later ones never comes."""

import io
import os
import threading
from contextlib import suppress

import av
import numpy as np
import pytest

import cudascale
from cudascale.video.decode import arrivals
from cudascale.video.runtime.runtime import Runtime
from tests.video.lockstep import COUNT, LiveSource, broadcast, frame_ends

TENSORS = {"width": 32, "height": 24, "device": "cpu"}
# Opening a stream takes up to this many frames.
LEAD = 3


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """Each frame thread of a decoder or an encoder can hold a frame back."""
    monkeypatch.setattr(Runtime, "cores", 8)
    monkeypatch.setattr(arrivals, "_MOST_PATIENCE", 0)


def read_live(tmp_path, data, ends, lag, lead=LEAD, **options):
    source = LiveSource(tmp_path / "pipe", data, ends, lag, lead)
    batches = []
    for batch in cudascale.read(tmp_path / "pipe", batch=1, **TENSORS, **options):
        batches.append(batch)
        source.acknowledge(len(batches))
    source.join()
    assert max(source.lags[lead - 1 :]) <= lag
    whole = next(cudascale.read(data, batch=1000, **TENSORS))
    np.testing.assert_array_equal(np.concatenate([batch.data for batch in batches]), whole.data)
    assert [batch.times[0] for batch in batches] == list(whole.times)
    assert [batch.indices[0] for batch in batches] == list(range(len(ends)))


# What lag there is comes from the format. B-frames cost one frame, because the decoder reorders. A bare stream's frame
# ends only where the next begins, and in MPEG-TS so does the PES packet that says so.
@pytest.mark.parametrize(
    ("container", "video", "audio", "lag"),
    [
        ("matroska", "h264", None, 0),
        ("matroska", "h264 with b-frames", "aac", 1),
        ("matroska", "mjpeg", None, 0),
        ("webm", "vp8", "libopus", 0),
        ("webm", "vp9", None, 0),
        ("webm", "av1", None, 0),
        ("nut", "h264", "aac", 0),
        ("nut", "hevc", None, 0),
        ("flv", "h264", None, 0),
        ("flv", "h264", "aac", 0),
        ("mp4", "h264", None, 0),
        ("mp4", "hevc", "aac", 0),
        ("yuv4mpegpipe", "raw", None, 0),
        ("h264", "h264", None, 1),
        ("h264", "h264 with b-frames", None, 4),
        ("mpegts", "h264", "aac", 2),
        ("mpegts", "h264 with b-frames", None, 3),
        ("mpegts", "hevc", None, 2),
    ],
)
def test_the_reader_yields_each_frame_as_it_arrives(tmp_path, container, video, audio, lag):
    data = broadcast(container, video, audio)
    read_live(tmp_path, data, frame_ends(data, container), lag, lead=LEAD + lag)


def test_a_pipe_that_could_be_cut_into_segments_is_live_too(tmp_path):
    data = broadcast("matroska", "h264")
    read_live(tmp_path, data, frame_ends(data, "matroska"), 0, jobs=3)


def test_a_stream_that_states_no_rate_is_measured(tmp_path):
    data = broadcast("mjpeg", "mjpeg")
    read_live(tmp_path, data, frame_ends(data, "mjpeg"), COUNT, lead=1)


def count_frames(data):
    with suppress(av.FFmpegError, IndexError), av.open(io.BytesIO(data)) as file:
        return sum(packet.size > 0 for packet in file.demux(video=0))
    return 0


# A frame waits for the next, which says how long it lasts. A Matroska cluster or MP4 fragment ends a packet later.
@pytest.mark.parametrize(
    ("container", "audio", "output", "codec", "lag"),
    [
        ("nut", None, "ts", "h264", 1),
        ("nut", "aac", "ts", "h264", 1),
        ("flv", "aac", "flv", "h264", 1),
        ("matroska", None, "nut", "hevc", 1),
        ("matroska", None, "mkv", "h264", 2),
        ("matroska", "aac", "mkv", "h264", 2),
        ("mp4", "aac", "mp4", "h264", 2),
        ("mpegts", "aac", "ts", "h264", 3),
    ],
)
def test_the_command_passes_each_frame_on(tmp_path, container, audio, output, codec, lag):
    data = broadcast(container, "h264", audio)
    source = LiveSource(tmp_path / "in", data, frame_ends(data, container), lag, LEAD + lag)
    os.mkfifo(tmp_path / "out")
    written = bytearray()

    def watch():
        with open(tmp_path / "out", "rb", buffering=0) as pipe:
            while more := pipe.read(1 << 20):
                written.extend(more)
                source.acknowledge(count_frames(written))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    options = {"container": output, "codec": codec, "encoder_options": {"tune": "zerolatency"}}
    cudascale.scale_file(tmp_path / "in", tmp_path / "out", size="64x48", device="cpu", **options)
    watcher.join()
    source.join()
    assert max(source.lags[LEAD + lag - 1 :]) <= lag
    assert len(next(cudascale.read(bytes(written), **TENSORS))) == COUNT
