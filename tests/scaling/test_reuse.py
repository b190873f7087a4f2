"""What is kept between calls must never make a later call wrong."""

import av
import numpy as np
import pytest

import cudascale
from cudascale import Frame
from cudascale.memory.devices import load_cupy
from tests.arrays import get, noise, put


class Box:
    """Mutable, yet hashed by identity, as a torch tensor is."""

    def __init__(self, *values):
        self.values = list(values)

    def tolist(self):
        return self.values


def test_an_option_that_is_changed_in_place_is_read_again():
    image, box = np.repeat(np.uint8([[0, 200]]), 8, axis=1), Box(0, 0, 8, 1)
    assert cudascale.scale(image, crop=box, width=1).item() == 0
    box.values[0] = 8
    assert cudascale.scale(image, crop=box, width=1).item() == 200


def test_filling_a_batch_slot_by_slot_tags_the_batch(device):
    source, batch = Frame.empty("nv12", 1280, 720, device), Frame.empty("nv12", 64, 36, device, batch=2)
    source.clear()
    cudascale.scale(source, width=64, out=batch[1])
    assert batch.matrix == "bt709"


def test_a_standards_number_names_it():
    assert Frame.empty("nv12", 2, 2, matrix=709).matrix == "bt709"
    with pytest.raises(cudascale.InvalidValueError, match="unknown matrix"):
        Frame.empty("nv12", 2, 2, matrix=710)


def test_a_new_matrix_does_not_change_which_primaries_are_assumed():
    green = Frame([np.full((2, 2, 3), (30, 200, 60), np.uint8)], "rgb24")
    wide = cudascale.scale(green, format="yuv444p16", matrix="bt2020")
    assert cudascale.scale(wide, format="rgb24", primaries="bt709", dither=False).planes[0][0, 0].tolist() == [
        30,
        200,
        60,
    ]


def test_limited_range_is_not_written_into_a_jpeg_frame():
    with pytest.raises(cudascale.InvalidValueError, match="range='full'"):
        cudascale.scale(Frame.empty("yuv420p", 8, 8), width=4, out=av.VideoFrame(4, 4, "yuvj420p"))


def test_one_items_out_may_not_be_anothers_source(device):
    first, second = (put(noise((4, 4), seed=seed), device) for seed in (0, 1))
    with pytest.raises(cudascale.InvalidValueError, match="overlaps"):
        cudascale.scale([first, second], flip="vertical", out=[second, first])
    assert np.array_equal(get(second), noise((4, 4), seed=1))


def test_a_frame_follows_a_tensor_whose_storage_moves(torch):
    frame = Frame([torch.zeros((1024, 1024), dtype=torch.uint8)], "gray")
    frame.planes[0].share_memory_().fill_(200)
    assert cudascale.scale(frame, width=1).planes[0].item() == 200


@pytest.mark.gpu
def test_calls_that_run_ahead_on_a_side_stream_hold_bounded_memory():
    cupy = load_cupy()
    pool, source = cupy.cuda.MemoryPool(), cupy.zeros((1024, 1024), np.uint8)
    scaler = cudascale.Scaler(width=16384, height=16384)
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Stream(non_blocking=True) as side:
        for _ in range(40):
            scaler(source)
        side.synchronize()
    assert pool.total_bytes() <= 8 * 16384**2


@pytest.mark.gpu
@pytest.mark.parametrize("count", [None, 5])
def test_a_warmed_call_can_be_captured_by_torch(count, torch):
    image = torch.zeros((40, 50, 3), dtype=torch.uint8, device="cuda")
    source, shape = ([image] * count, (count, 3, 8, 8)) if count else (image, (3, 8, 8))
    out, graph = torch.zeros(shape, device="cuda"), torch.cuda.CUDAGraph()
    cudascale.to_tensor(source, width=8, height=8, mean=[0.5] * 3, out=out)
    with torch.cuda.graph(graph):
        cudascale.to_tensor(source, width=8, height=8, mean=[0.5] * 3, out=out)
    image.fill_(255)
    graph.replay()
    assert np.allclose(out.cpu().numpy(), 0.5, atol=1e-3)
