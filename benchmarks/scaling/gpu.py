"""The GPU's sections. Times are wall-clock, with the device idle before and after."""

import itertools
import os
import statistics
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import cudascale
from benchmarks.harness import machine
from benchmarks.harness.row import Row, geometric_mean_row
from benchmarks.harness.timing import Call, elapsed, fresh_process
from benchmarks.scaling import gpu_peers
from benchmarks.scaling.cases import FLAGSHIP, HEADLINE, MODEL, P360, UHD, Case, draw_cases, draw_sizes
from benchmarks.scaling.check import is_right
from benchmarks.scaling.workload import Workload, cupy, make_source, samples
from tests import reference

PEERS = [*gpu_peers.RESIZERS, "cvcuda", "scale_cuda"]
COMPILING_THREADS = min(16, os.cpu_count() or 1)


def finish() -> None:
    cupy().cuda.Device().synchronize()


def microseconds(calls: list[Call]) -> float:
    """The median of five runs of about 5 ms each, after two calls to warm up."""

    def run() -> None:
        for call in calls:
            call()

    run()
    repeats = int(np.clip(5000 / elapsed(run, 1, finish), 1, 50))
    return statistics.median(elapsed(run, repeats, finish) for _ in range(5))


@cache
def bandwidth() -> float:
    """Bytes read and written per microsecond by a copy within the GPU."""
    source, target = (samples((1 << 29,), "uint8", "cuda") for _ in range(2))
    copy = partial(target.data.copy_from_device_async, source.data, source.nbytes)
    return 2 * source.nbytes / min(microseconds([copy]) for _ in range(3))


def describe_machine() -> dict[str, str]:
    return machine.describe() | {"copy bandwidth": f"{bandwidth() / 1e6:.2f} TB/s", "CuPy": cupy().__version__}


def add_peer(row: Row, settings: Namespace, peer: str, frames: int, make: Callable[[], list[Call] | None]) -> None:
    calls = row.attempt(peer, make) if peer in settings.peers else None
    if calls and (taken := row.attempt(peer, microseconds, calls)):
        row.peers[peer] = taken / frames


def compiled(cases: list[Case], settings: Namespace) -> list[Case]:
    """The chosen cases, with their kernels compiled side by side. A failure shows when the case is timed."""
    cases = [case for case in cases if settings.only in case.name]
    with ThreadPoolExecutor(COMPILING_THREADS) as threads:
        for case in cases:
            threads.submit(lambda case: Workload(case, "cuda").run(), case)
    return cases


def batched(case: Case, settings: Namespace, peers: dict[str, Callable]) -> Row:
    cupy().get_default_memory_pool().free_all_blocks()
    work = Workload(case, "cuda")
    row = Row(case.name, microseconds([work.run]) / work.count, floor=work.frame_bytes / bandwidth())
    row.right = is_right(case, work.source, work.out)
    row.kernel = "+".join(name for name in ("tensor-core", "general") if name in work.scaler.describe(work.source))
    for peer, make in peers.items():
        add_peer(row, settings, peer, work.count, partial(make, case, work.count))
    return row


def headline(settings: Namespace) -> Iterator[Row]:
    for case in compiled(HEADLINE, settings):
        row = batched(case, settings, {"cvcuda": gpu_peers.cvcuda_chain} if case.is_tensor else gpu_peers.RESIZERS)
        if "scale_cuda" in settings.peers and (taken := row.attempt("scale_cuda", gpu_peers.scale_cuda, case)):
            row.peers["scale_cuda"] = taken
        yield row.at_most(case.limit) if case.limit else row.judged("75% of the floor", row.floor / row.value >= 0.75)


def drawn(settings: Namespace) -> Iterator[Row]:
    leads = []
    for case in compiled(draw_cases(settings.seed, settings.count), settings):
        row = batched(case, settings, gpu_peers.RESIZERS)
        leads.append(row.lead)
        met = row.floor / row.value >= 0.8 or (row.lead and row.lead >= 2)
        yield row.judged("twice the peers, or 80% of the floor", met)
    yield from geometric_mean_row("Against the fastest peer", leads, 5)


def calls(settings: Namespace) -> Iterator[Row]:
    """One frame a call, each from different memory."""
    small = Case("nv12", P360, (320, 180), "lanczos")
    for case, limit in [(FLAGSHIP, 20), (small, 15)]:
        work = Workload(case, "cuda", 32)
        each = [partial(work.scaler, work.source[index], out=work.out[index]) for index in range(work.count)]
        row = Row(f"{case.name}, Scaler with out=", microseconds(each) / work.count)
        row.right = is_right(case, work.source, work.out)
        for peer, make in gpu_peers.RESIZERS.items():
            add_peer(row, settings, peer, work.count, partial(make, case, work.count, work.count))
        yield row.at_most(limit)

    source = make_source(FLAGSHIP, 32, "cuda")
    each = [partial(cudascale.scale, source[index], **FLAGSHIP.options) for index in range(32)]
    row = Row(f"{FLAGSHIP.name}, scale()", microseconds(each) / 32)
    result = each[0]()
    as_batch = cudascale.Frame([plane[None] for plane in result.planes], result.format, matrix=result.matrix)
    row.right = is_right(FLAGSHIP, source[:1], as_batch)
    yield row.at_most(35)


def crops(settings: Namespace) -> Iterator[Row]:
    """A training loader's batch: 256 photographs of different sizes, each with its own crop."""
    rng = np.random.default_rng(settings.seed)
    sizes = rng.integers(320, 641, (256, 2))
    images = [samples((height, width, 3), "uint8", "cuda") for width, height in sizes.tolist()]
    extents = (sizes * rng.uniform(0.3, 1, (400, *sizes.shape))).astype(int)
    boxes = np.concatenate([rng.integers(0, sizes - extents + 1), extents], axis=2)
    draws = [list(map(tuple, draw)) for draw in boxes.tolist()]
    options = {"width": MODEL[0], "height": MODEL[1], "filter": "bilinear", "order": "hwc"}
    out = cupy().zeros((256, *MODEL, 3), np.uint8)

    def ours(next_crops: Callable[[], list]) -> None:
        cudascale.to_tensor(images, crop=next_crops(), dtype="uint8", out=out, **options)

    next_crops = _cycle(draws)
    cudascale.to_tensor(images, dtype="uint8", out=out, **options)  # compiles
    first = elapsed(partial(ours, next_crops), 1, finish)
    yield Row("256 crops to 224x224, first call: every length needs a table", first)
    for _ in range(100):  # as in any training run, by when nearly every length has been met
        ours(next_crops)
    taken = microseconds([partial(ours, next_crops)])
    ours(_cycle(draws))
    exact = [reference.to_tensor(images[at].get(), crop=draws[0][at], **options) * 255 for at in (0, 255)]
    right = bool(np.abs(out.get()[[0, 255]] - np.round(exact)).max() <= 1)
    for name, wrap_each_call in [("the same images", False), ("new images", True)]:
        row = Row(f"256 crops to 224x224, new crops of {name} each call", taken, right=right)
        peer = partial(gpu_peers.cvcuda_crops, images, out, "bilinear", _cycle(draws), wrap_each_call)
        add_peer(row, settings, "cvcuda", 1, peer)
        yield row.judged("twice CV-CUDA", row.lead and row.lead >= 2)


def _cycle(values: list) -> Callable[[], Any]:
    return itertools.cycle(values).__next__


def host(settings: Namespace) -> Iterator[Row]:
    """NumPy in and out, beside CuPy's copies of the same arrays up and down."""
    for count in (1, 16):
        work = Workload(FLAGSHIP, "cpu", count, device="cuda")
        row = Row(f"{FLAGSHIP.name}, from NumPy, {count} a call", microseconds([work.run]) / count)
        row.right = is_right(FLAGSHIP, work.source, work.out)
        copies = [partial(cupy().asarray(plane).set, plane) for plane in work.source.planes]
        landings = [np.ones(plane.shape, plane.dtype) for plane in work.out.planes]
        copies += [partial(cupy().asarray(plane).get, out=plane) for plane in landings]
        row.peers["bare copies"] = microseconds(copies) / count
        yield row.judged("1.2 times the copies", row.value <= 1.2 * row.peers["bare copies"])


def scratch(settings: Namespace) -> Iterator[Row]:
    """What a first call on a new stream takes from the memory pool besides its output."""
    cases = [FLAGSHIP, replace(FLAGSHIP, extras={"linear": True}), replace(FLAGSHIP, to=(64, 36))]
    pool = cupy().get_default_memory_pool()
    for case in compiled(cases, settings):
        work = Workload(case, "cuda", 64)
        finish()
        pool.free_all_blocks()
        before = pool.total_bytes()
        with cupy().cuda.Stream():
            cudascale.Scaler(**case.options)(work.source, out=work.out)
            taken = pool.total_bytes() - before
            finish()
        row = Row(f"{case.name}, scratch for 64 frames", taken / 1e6, "MB", is_right(case, work.source, work.out))
        yield row.judged("one float32 RGB image", taken <= UHD[0] * UHD[1] * 12)


def new_sizes(settings: Namespace) -> Iterator[Row]:
    """In a process with an empty kernel cache, where each compile leaves one file."""
    with tempfile.TemporaryDirectory() as folder, fresh_process(_use_kernel_cache, folder) as process:
        yield from process.submit(_meet_new_sizes, settings.seed, Path(folder)).result()


def _use_kernel_cache(folder: str) -> None:
    os.environ["CUPY_CACHE_DIR"] = folder


def _meet_new_sizes(seed: int, cache_folder: Path) -> list[Row]:
    rng = np.random.default_rng(seed)
    pairs: dict[tuple, None] = {}
    while len(pairs) < 1200:
        pairs[draw_sizes(rng, UHD)] = None
    cases = [Case("nv12", size, to, "bicubic") for size, to in pairs]
    luma, chroma = make_source(FLAGSHIP, 1, "cuda").planes

    def source_of(case: Case) -> cudascale.Frame:
        width, height = case.size
        return cudascale.Frame([luma[:, :height, :width], chroma[:, : -(-height // 2), : -(-width // 2)]], "nv12")

    def scale(case: Case) -> None:
        cudascale.scale(source_of(case), **case.options)

    before = len(list(cache_folder.iterdir()))
    with ThreadPoolExecutor(COMPILING_THREADS) as threads:
        list(threads.map(scale, cases[:1000]))
    compiles = Row("Compiles for 1,000 random sizes of nv12", len(list(cache_folder.iterdir())) - before, "compiles")
    times = [elapsed(partial(cudascale.scale, source_of(case), **case.options), 1, finish) for case in cases[1000:]]
    right = all(
        is_right(case, source_of(case), cudascale.scale(source_of(case), **case.options)) for case in cases[-3:]
    )
    return [
        Row(f"A size never seen before, {name} of 200", np.percentile(times, rank) / 1000, "ms", right).at_most(1)
        for name, rank in [("median", 50), ("90th percentile", 90)]
    ] + [compiles.at_most(40)]


SECTIONS = {
    "headline": headline,
    "calls": calls,
    "host": host,
    "scratch": scratch,
    "crops": crops,
    "drawn": drawn,
    "new-sizes": new_sizes,
}
