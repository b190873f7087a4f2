"""A live source that sends one frame at a time through a pipe, and waits for the consumer to keep up."""

import io
import os
import threading
from fractions import Fraction
from functools import cache

import av
import numpy as np

from tests.video.media import QUIET, RATE, add_sound

COUNT = 24
ENCODERS = {
    "h264": ("libx264", {"tune": "zerolatency"}),
    "h264 with b-frames": ("libx264", {"x264-params": "bframes=2:b-adapt=0:b-pyramid=none:scenecut=0"}),
    "hevc": ("libx265", {"tune": "zerolatency", "preset": "ultrafast"}),
    "mjpeg": ("mjpeg", {"strict": "unofficial", "b": "5M"}),
    "vp8": ("libvpx", {"b": "5M"}),
    "vp9": ("libvpx-vp9", {"b": "5M"}),
    "av1": ("libsvtav1", {"svtav1-params": "pred-struct=1"}),
    "raw": ("wrapped_avframe", {}),
}
MUXING = {
    "matroska": {"cluster_size_limit": "0"},
    "webm": {"cluster_size_limit": "0"},
    "mp4": {"movflags": "empty_moov+delay_moov+default_base_moof", "frag_duration": "1"},
    "mpegts": {"pes_payload_size": "0"},
}


class _Sink:
    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data
        return len(data)


def frame_ends(data, container):
    """For each video packet, in stored order, how many bytes of the stream hold it and all before it."""
    with av.open(io.BytesIO(data)) as file:
        packets = [(each.stream.type, each.pos, each.size) for each in file.demux() if each.size]
    starts = sorted({position for _, position, _ in packets if position is not None})
    if container in ("mpegts", "flv", "yuv4mpegpipe"):  # These have headers or trailers around each packet.
        following = dict(zip(starts, [*starts[1:], len(data)]))
        return [following[position] for kind, position, _ in packets if kind == "video"]
    block_header = 4 if container in ("matroska", "webm") else 0
    return [position + block_header + size for kind, position, size in packets if kind == "video"]


@cache
def broadcast(container, video, audio=None, count=COUNT):
    """The bytes of a live stream. Noise makes its frames as large as real ones, since demuxers probe by the byte."""
    sink = _Sink()
    codec, options = ENCODERS[video]
    noise = np.random.default_rng(1).integers(0, 256, (count, 144, 128), np.uint8)
    with av.open(sink, "w", container, container_options=MUXING.get(container)) as output:
        stream = output.add_stream(codec, RATE, QUIET.get(codec, {}) | options, width=128, height=96)
        sound = add_sound(output, count / RATE, audio) if audio else []
        packets = []
        for index, planes in enumerate(noise):
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = index, Fraction(1, RATE)
            packets += stream.encode(frame)
        output.mux(sorted(packets + stream.encode(None) + sound, key=lambda each: each.dts * each.time_base))
    return bytes(sink.data)


class LiveSource:
    """Writes a stream to a FIFO. After frame n, it waits until the consumer has had frame n - `lag`.

    Nothing is expected until `lead` frames have been sent.
    """

    def __init__(self, path, data, ends, lag, lead=0, timeout=30):
        os.mkfifo(path)
        self.lags = []
        """How far behind the consumer was after each frame."""
        self._received = 0
        self._changed = threading.Condition()
        self._timeout = timeout
        self._thread = threading.Thread(target=self._send, args=(path, data, ends, lag, lead), daemon=True)
        self._thread.start()

    def acknowledge(self, frames):
        with self._changed:
            self._received = frames
            self._changed.notify()

    def join(self):
        self._thread.join()

    def _send(self, path, data, ends, lag, lead):
        with open(path, "wb") as pipe:
            for sent, (start, end) in enumerate(zip([0, *ends], ends), 1):
                pipe.write(data[start:end])
                pipe.flush()
                self._wait(sent - lag if sent >= lead else 0)
                self.lags.append(sent - self._received)
            pipe.write(data[ends[-1] :])

    def _wait(self, frames):
        with self._changed:
            if not self._changed.wait_for(lambda: self._received >= frames, self._timeout):
                self._timeout = min(self._timeout, 0.1)  # The test has failed, and need not wait so long again.
