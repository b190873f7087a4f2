"""On a GPU: streams, lifetimes, graphs, and memory at its limits."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudascale
from cudascale.memory.devices import load_cupy
from tests import reference
from tests.arrays import (
    OnlyCudaInterface,
    assert_right_array,
    assert_right_frame,
    assert_within,
    frame_of,
    get,
    noise,
    noise_picture,
    put,
)

pytestmark = pytest.mark.gpu

STALL = 'extern "C" __global__ void stall(long long n) { for (long long t = clock64(); clock64() - t < n;) {} }'
STALL_CYCLES = 300_000_000  # about 0.2 s, a thousand times what a warmed call takes to queue


@pytest.fixture
def cupy():
    return load_cupy()


@pytest.fixture
def stall(cupy):
    """Keeps a stream busy, so that work which fails to wait for it runs too early."""
    kernel = cupy.RawKernel(STALL, "stall")
    kernel((1,), (1,), (np.int64(0),))
    return lambda stream: kernel((1,), (1,), (np.int64(STALL_CYCLES),), stream=stream)


class Workload:
    """A scaler that has already compiled, its input on the GPU, and the right answer."""

    def __init__(self, dtype):
        self.image = noise((120, 160, 3), dtype)
        self.exact = reference.scale_array(self.image, width=80, height=60)
        self.scaler = cudascale.Scaler(width=80, height=60)
        self.source, self.blank = put(self.image, "cuda"), put(np.zeros_like(self.image), "cuda")
        self.out = self.scaler(self.blank)
        self.scaler(self.blank, out=self.out)
        load_cupy().cuda.Device().synchronize()

    def write_source_into_blank(self):
        self.blank.data.copy_from_device_async(self.source.data, self.source.nbytes)


@pytest.fixture(params=["uint8", "float32"])
def job(request):
    return Workload(request.param)


def test_a_call_queues_on_the_current_stream_and_does_not_wait(cupy, stall, job):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stall(stream)
        job.write_source_into_blank()
        job.scaler(job.blank, out=job.out)
        assert not stream.done
    stream.synchronize()
    assert_right_array(job.out, job.exact)


def test_a_frame_still_being_written_on_another_stream(cupy, stall, job):
    consumer = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream(non_blocking=True) as producer:
        stall(producer)
        job.write_source_into_blank()
        result = job.scaler(job.blank, stream=consumer)
    consumer.synchronize()
    assert_right_array(result, job.exact)


def test_the_stream_named_by_a_cuda_array_interface_is_waited_for(cupy, stall, job):
    with cupy.cuda.Stream(non_blocking=True) as producer:
        stall(producer)
        job.write_source_into_blank()
        foreign = OnlyCudaInterface(job.blank)
    assert_right_array(job.scaler(foreign), job.exact)


def test_a_source_and_a_scaler_dropped_just_after_the_call(cupy, stall, job):
    stream = cupy.cuda.Stream(non_blocking=True)
    stall(stream)
    job.scaler(job.source, out=job.out, stream=stream)
    del job.source, job.scaler
    gc.collect()
    reused = [cupy.zeros(size, np.uint8) for size in (job.image.nbytes, 4096, 512) for _ in range(16)]
    cupy.cuda.Device().synchronize()
    assert_right_array(job.out, job.exact)
    assert not any(get(block).any() for block in reused)


def test_threads_on_their_own_streams_share_a_cold_scaler(cupy):
    images = [noise((120 + index % 4, 161, 3), seed=index) for index in range(8)]
    scaler = cudascale.Scaler(width=79, height=61)

    def work(image):
        with cupy.cuda.Stream(non_blocking=True):
            source = put(image, "cuda")
            return [get(result) for result in [scaler(source) for _ in range(20)]]

    with ThreadPoolExecutor(8) as threads:
        for image, results in zip(images, threads.map(work, images), strict=True):
            assert_right_array(results[0], reference.scale_array(image, width=79, height=61))
            assert all(np.array_equal(result, results[0]) for result in results)


def test_torchs_current_stream_is_used(cupy, stall, torch):
    job = Workload("uint8")
    source = torch.tensor(job.image, device="cuda")
    blank, stream = torch.zeros_like(source), torch.cuda.Stream()
    job.scaler(blank)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        stall(cupy.cuda.Stream.from_external(stream))
        blank.copy_(source)
        result = job.scaler(blank).cpu()
    assert_right_array(result.numpy(), job.exact)
    named = job.scaler(source, stream=stream)
    stream.synchronize()
    assert_right_array(named.cpu().numpy(), job.exact)


@pytest.mark.parametrize("on_a_side_stream", [False, True])
@pytest.mark.parametrize("count", [1, 4])
def test_a_tensor_over_another_librarys_memory_dropped_just_after_the_call(cupy, stall, torch, count, on_a_side_stream):
    image, pool = noise((120, 160, 3)), cupy.cuda.MemoryPool()
    scaler = cudascale.TensorScaler(width=80, height=60)
    stream = torch.cuda.Stream() if on_a_side_stream else torch.cuda.default_stream()
    with cupy.cuda.Stream(non_blocking=True) as owner:
        with cupy.cuda.using_allocator(pool.malloc):
            source = torch.from_dlpack(put(image, "cuda"))
        out = scaler([torch.zeros_like(source)] * count)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            stall(cupy.cuda.Stream.from_external(stream) if on_a_side_stream else cupy.cuda.Stream.null)
            scaler([source] * count, out=out)
        del source
        assert pool.used_bytes() >= image.nbytes
        with cupy.cuda.using_allocator(pool.malloc):
            cupy.zeros(image.shape, np.uint8)
        owner.synchronize()
    torch.cuda.synchronize()
    assert_within(out[-1].cpu().numpy(), reference.to_tensor(image, width=80, height=60), 1e-3)


def test_torchs_own_memory_is_not_held_after_the_call(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        source = torch.zeros((120, 160, 3), dtype=torch.uint8, device="cuda")
        dropped = weakref.ref(source)
        cudascale.scale(source, width=80)
    del source
    assert dropped() is None


@pytest.mark.parametrize(("source", "target"), [("nv12", "nv12"), ("nv12", "rgb24"), ("gbrpf32", "gbrpf32")])
def test_a_captured_call_replays_after_the_caches_have_turned_over(cupy, source, target):
    options = {"width": 80, "height": 60, "format": target}
    scaler, frame = cudascale.Scaler(**options), frame_of(noise_picture(source, 160, 120), "cuda")
    out = scaler(frame)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        scaler(frame, out=out)
        stream.synchronize()
        stream.begin_capture()
        try:
            scaler(frame, out=out)
        finally:
            graph = stream.end_capture()

    for index in range(1200):
        other = cudascale.Frame.empty(source, 140 + index % 40, 100 + index // 40, device="cuda")
        (scaler if index % 2 else cudascale.Scaler(**options))(other)
    cupy.cuda.Device().synchronize()
    gc.collect()
    overwritten = [cupy.zeros(2**power, np.uint8) for power in range(9, 18) for _ in range(100)]

    picture = noise_picture(source, 160, 120, seed=1)
    frame.copy_from(frame_of(picture))
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    del overwritten
    assert_right_frame(out, reference.scale_picture(picture, **options))


def test_running_out_of_memory_says_so_and_the_next_call_works(cupy):
    job, pool = Workload("uint8"), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + (16 << 20))
    try:
        with pytest.raises(cudascale.Error, match=r"(?i)memory") as caught:
            cudascale.scale(job.source, width=16_000, height=16_000)
        assert isinstance(caught.value, MemoryError)
        assert_right_array(job.scaler(job.source), job.exact)
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_batch_past_two_gibibytes_on_both_sides(cupy, dtype):
    image = noise((500, 520), dtype)
    exact = reference.scale_array(image, width=512, height=512)
    count = 2**31 // image.nbytes + 3
    batch = cupy.zeros((count, *image.shape), dtype)
    marked = [0, count // 2, count - 1]
    for index in marked:
        batch[index].set(image)
    result = cudascale.scale(batch, width=512, height=512, layout="nhw")
    try:
        for index in marked:
            assert_right_array(result[index], exact)
        assert not get(result[count - 2]).any()
    finally:
        del batch, result
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize(("width", "kernel"), [(1280, "tensor-core"), (4, "general")])
def test_the_plan_names_its_kernel(cupy, width, kernel):
    if int(cupy.cuda.Device().compute_capability) < 80:
        kernel = "general"
    frame = cudascale.Frame.empty("nv12", 1920, 1080, device="cuda")
    assert kernel in cudascale.Scaler(width=width, height=720).describe(frame)
