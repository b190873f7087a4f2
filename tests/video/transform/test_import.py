import av
import numpy as np
import pytest

import cudascale
from cudascale import Frame
from cudascale.core.tags import Color
from cudascale.memory.devices import resolve
from cudascale.memory.pyav import FrameImporter
from tests.video.media import filtered, frames


def assert_scaled_alike(decoded, device):
    bind = FrameImporter(Color(), resolve(device))
    scaler = cudascale.Scaler(width=20, height=16, format="rgb24")
    for frame in decoded:
        bound, wrapped = (scaler(each).to("cpu") for each in (bind(frame), Frame.from_av(frame).to(device)))
        assert np.array_equal(bound.planes[0], wrapped.planes[0])


def test_each_frame_is_read_with_its_own_memory_pitch_and_tags(device):
    rng, decoded = np.random.default_rng(0), []
    for pitch, matrix in [(64, "bt601"), (128, "bt601"), (128, "bt709")]:
        for _ in range(3):
            block = Frame(rng.integers(0, 256, (72, pitch), np.uint8), "gray").to(device).planes[0]
            decoded.append(Frame.from_buffer(block, "nv12", 64, 48, pitches=pitch, matrix=matrix).to_av())
    assert_scaled_alike(decoded, device)


@pytest.mark.parametrize("format", ["yuv420p", "bgr24", "rgb565le"])
def test_bottom_up_frames_and_ones_that_must_be_converted(device, format):
    flipped = list(filtered(frames(3, format=format), "vflip"))
    assert isinstance(flipped[0], av.VideoFrame) and flipped[0].planes[0].line_size < 0
    assert_scaled_alike([*frames(3, format=format), *flipped], device)
