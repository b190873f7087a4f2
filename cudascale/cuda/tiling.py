"""Chooses a kernel for a stage and cuts the work into blocks, by rule, from the GPU's properties."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cudascale.formats import PixelFormat
from cudascale.plan import Pass
from cudascale.steps import SLOTS, Affine, Snap

# Past this many source samples between outputs, no GPU has shared memory for one warp's rows.
MAX_BANDED_STEP = 200

# A tile's horizontal steps are rounded up to one of these, which is all that a size contributes to a kernel variant.
# Beyond them, 0 has the kernel count at run time.
STEP_CLASSES = (1, 2, 3, 4, 6, 8, 10, 12)

_REGISTERS = 65536  # of a processor
_DRIVER_SHARED_BYTES = 1024  # of each block
_ENOUGH_WARPS = 12  # on a processor, to keep its memory requests in flight
_RUN_BYTES = 128  # Memory is slow to take shorter runs of a row, above all unaligned ones.
_MAX_DEPTH = 30  # A warp's lanes hold the windows of a block's rows of tiles, and of the row after.

_HALF_ERROR = 4e-4  # of full scale, at worst, from rounding weights and half-filtered rows to one half each


class Limits(NamedTuple):
    tensor_cores: bool
    processors: int
    shared_bytes: int  # of one processor
    threads: int  # likewise
    texels: int  # of a linear texture
    texture_alignment: int


class Read(NamedTuple):
    """One input of a pass, as far as it decides the use of registers and shared memory."""

    components: int
    planes: int
    pixel_bytes: int
    step: float  # source pixels from one output to the next
    steps: int
    shared_steps: int


class Task(NamedTuple):
    """One pass, likewise."""

    reads: tuple[Read, ...]
    width: int
    height: int
    planes: int
    pixel_bytes: int  # 0 unless the result's planes are dense
    transposed: bool
    gathers: bool  # whether transposed tiles may wait, to leave together
    prepared: bool  # whether source pixels go through steps, which are too long to unroll


class WarpShape(NamedTuple):
    """What a warp of the tensor-core kernel is compiled for: the fields of the same names in pixels.cuh."""

    tiles: int
    steps_and_held: Sequence[tuple[int, int]]  # of each input
    gathered: int = 1


class Tile(NamedTuple):
    """A pass's share of a launch: the fields of the same names in params.cuh."""

    tile_width: int
    tile_height: tuple[int, ...]  # for early and for late items
    buffers: Sequence[tuple[int, ...]] = ()
    staging: int = 0
    shape: WarpShape = WarpShape(0, ((0, 0), (0, 0)))


class Tiling(NamedTuple):
    threads: int
    shared_bytes: int
    passes: Sequence[Tile]
    stages: int = 0
    registers: int = 0
    split: int = 1
    late_items: int = 0


def terms_needed(
    source: PixelFormat, target: PixelFormat, passes: Sequence[Pass], has_before: bool, any_ratio: bool
) -> int:
    """How many 16-bit terms keep tensor-core products within the bounds on a right pixel."""
    if source.sample == "float32" or (has_before and max(source.depth, target.depth) > 8):
        return 3
    return (
        1
        if source.depth <= 10
        and not has_before
        and all(_one_half_is_enough(source, target, one, any_ratio) for one in passes)
        else 2
    )


def _one_half_is_enough(source: PixelFormat, target: PixelFormat, one: Pass, any_ratio: bool) -> bool:
    last = one.steps[-1]
    if not (isinstance(last, Affine) and all(isinstance(step, Snap) for step in one.steps[:-1])):
        return False
    errors = np.abs(last.matrix[:, :SLOTS]).sum(axis=1) * source.storage_max * _HALF_ERROR
    if not target.is_float:
        return bool(errors.max() < 0.5)
    # Over four taps or more, the weights' errors largely cancel, leaving under half of the worst case.
    averaged = not any_ratio and all(min(abs(read.x.step), abs(read.y.step)) >= 2 for read in one.inputs)
    scales = [1 if math.isinf(output.high) else output.high - output.low for output in one.outputs]
    return bool((errors / scales).max() * (0.5 if averaged else 1) < 1e-3)


def tile_general(passes: Sequence[Pass], batch: int, limits: Limits) -> Tiling:
    tiles = []
    for one in passes:
        x, y = one.inputs[0].x, one.inputs[0].y
        # Lanes that share an output read neighbouring samples, so a warp's reads stay together at any ratio.
        width = 32 >> min(max(int(abs(x.step)).bit_length() - 2, 0), 5)
        columns = -(-x.outputs // width) * batch
        tiles.append(Tile(width, (min(max(y.outputs * columns // (4 * limits.processors), 1), 32),) * 2))
    components = max(len(read.components) for one in passes for read in one.inputs)
    return Tiling(256, components * 32 * 32 * 4, tiles)


def tile_tensor_core(tasks: Sequence[Task], terms: int, split: int, batch: int, limits: Limits) -> Tiling | None:
    """None if even one tile's rows do not fit in shared memory."""
    # Passes round up together, so that luma and chroma do not multiply each other's variants.
    most = [max(task.reads[min(i, len(task.reads) - 1)].steps for task in tasks) for i in range(2)]
    steps = [next((size for size in STEP_CLASSES if size * split >= count), 0) for count in most]
    shapes = [warp_shape(task, steps[: len(task.reads)], terms) for task in tasks]
    registers, most_warps, best = register_limit(tasks, shapes, terms), 0, None
    for warps, stages in block_shapes(-(-tasks[0].width // (16 * shapes[0].tiles)), split):
        tiles, sizes = zip(
            *(_lay_out(*pair, warps, split, stages, terms) for pair in zip(tasks, shapes, strict=True)), strict=True
        )
        threads = 32 * warps
        fitting = limits.shared_bytes // (max(sizes) + _DRIVER_SHARED_BYTES)
        resident = min(fitting, _REGISTERS // (registers * threads), limits.threads // threads)
        if resident * warps > most_warps:
            most_warps, best = resident * warps, Tiling(threads, max(sizes), tiles, stages, registers, split)
        if most_warps >= _ENOUGH_WARPS:
            break
    return best and _cut_down(best, tasks, batch, 32 * most_warps // best.threads * limits.processors)


def _cut_down(tiling: Tiling, tasks: Sequence[Task], batch: int, at_once: int) -> Tiling:
    """Gives each pass's blocks their heights, for a GPU that runs `at_once` of them."""
    pairs = list(zip(tasks, tiling.passes, strict=True))
    rows = sum(-(-task.width // tile.tile_width) * -(-task.height // 16) for task, tile in pairs)
    depths, late_items = walk_depths(rows, batch, at_once, tasks[0].reads[0].step)

    def height(task: Task, depth: int, unit: int) -> int:
        return unit * _even_part(-(-task.height // unit), max(16 * depth // unit, 1))

    passes = [
        tile._replace(tile_height=tuple(height(task, depth, 16 * tile.shape.gathered) for depth in depths))
        for task, tile in pairs
    ]
    return tiling._replace(passes=passes, late_items=late_items)


def warps_per_tile(tasks: Sequence[Task], terms: int) -> int:
    """Enough that each has registers for its weights, and a line that is short enough for many to fit."""
    load = max(
        sum(read.steps * max(terms / 12, read.planes * read.pixel_bytes / 36) for read in task.reads) for task in tasks
    )
    return 1 if load <= 1.5 else 2 if load <= 2 else 4


def warp_shape(task: Task, steps: Sequence[int], terms: int) -> WarpShape:
    """As many tiles as there are registers for, with their horizontal weights held as far as they fit."""
    # A transposed tile is only 16 pixels wide, so several leave together, and a warp trades width for more of them.
    gathered = 2 if task.gathers and task.pixel_bytes < 4 else 1
    if task.prepared:
        return WarpShape(1, [(0, 0)] * len(steps), gathered)
    unrolled, steps = steps, [count or STEP_CLASSES[-1] for count in steps]
    components, operands = sum(read.components for read in task.reads), sum(steps) * terms
    line = sum(count * read.planes * read.pixel_bytes for count, read in zip(steps, task.reads, strict=True))
    # A second input brings a second loop's overhead, which takes more tiles to spread.
    tiles, room = 8, 1 if len(steps) == 1 else 1.85
    while tiles > 1 and tiles * max(operands / 12, line / 12, (operands + 2 * terms * components) / 24) > room:
        tiles //= 2
    while task.gathers and tiles > 1 and 16 * gathered * task.pixel_bytes < _RUN_BYTES:
        tiles, gathered = tiles // 2, gathered * 2
    share = min(20 / (tiles * operands), 1)
    held = [(static, int(count * share)) for static, count in zip(unrolled, steps, strict=True)]
    return WarpShape(tiles, held, gathered)


def register_limit(tasks: Sequence[Task], shapes: Sequence[WarpShape], terms: int) -> int:
    """One of the limits at which a processor runs 16, 12 or 8 warps."""
    needed = max(
        sum(
            4 * terms * (shape.tiles * held + 2) + 8 * shape.tiles * read.components + 9 * read.planes + 12
            for read, (_, held) in zip(task.reads, shape.steps_and_held, strict=True)
        )
        + 40 * task.prepared
        + (8 + 4 * terms) * max(read.components for read in task.reads)
        for task, shape in zip(tasks, shapes, strict=True)
    )
    return 128 if needed <= 116 else 168 if needed <= 160 else 255


def block_shapes(columns: int, split: int) -> list[tuple[int, int]]:
    """(warps, stages) from the best down, for a picture `columns` tiles of warps wide. Wide blocks read long runs."""
    return [
        (warps, stages) for warps in (4, 2, 1) if split <= warps <= max(2 * columns * split - 1, 2) for stages in (3, 2)
    ]


def walk_depths(rows: int, batch: int, at_once: int, step: float) -> tuple[tuple[int, int], int]:
    """How many rows of tiles an early and a late block walk down, and how many items are late.

    Starting a block costs part of a row, and the GPU idles for half a block at the end. The square root minimises
    their sum. Late items fill that idle time, which lets early blocks be longer; the factors for that are measured.
    """
    each = rows * batch / at_once
    start = min(max(2 / step, 0.4), 2)
    depth = max(min(round(math.sqrt(2 * start * each) * 1.4), math.ceil(each / 1.5), _MAX_DEPTH), 1)
    late_items = min(round(0.4 * depth * at_once / rows), batch // 2)
    if not late_items:
        depth = max(min(round(math.sqrt(2 * start * each)), math.ceil(each), _MAX_DEPTH), 1)
    return (depth, max(depth // 4, 1)), late_items


def _lay_out(task: Task, shape: WarpShape, warps: int, split: int, stages: int, terms: int) -> tuple[Tile, int]:
    """Places a pass's buffers in shared memory, and gives their total size."""
    used, buffers, tiles = 0, [], shape.tiles
    abreast = warps // split
    for read, (steps, held) in zip(task.reads, shape.steps_and_held, strict=True):
        # Windows start on multiples of 4 pixels, and a line holds its row's shift and a spare word as well.
        pixels = (
            math.ceil(read.step * 16 * (abreast * tiles - 1))
            + 4
            + 16 * split * max(-(-read.steps // split), steps, held)
        )
        pitch = _padded(pixels * read.pixel_bytes + 36, read.pixel_bytes)
        kept = read.shared_steps * tiles * read.components * terms * 512
        rows_bytes = stages * read.planes * 16 * pitch
        partial_bytes = warps * tiles * read.components * 1024 * (split > 1)
        buffers.append((used, pitch, used + rows_bytes, used + rows_bytes + partial_bytes, kept))
        used += rows_bytes + partial_bytes + warps * kept
    rows, columns = (16 * tiles, 16 * shape.gathered) if task.transposed else (16, 16 * tiles)
    patches = (
        abreast * task.planes * rows * _padded(columns * task.pixel_bytes + 4, task.pixel_bytes)
        if task.pixel_bytes
        else 0
    )
    return Tile(16 * tiles * abreast, (), buffers, used, shape), used + patches


def _padded(line_bytes: int, pixel_bytes: int) -> int:
    """A pitch at which the eight rows that a warp touches at once fall in different banks."""
    quad = 16 * math.gcd(pixel_bytes, 4)
    return (-(-line_bytes // quad) | 1) * quad


def _even_part(total: int, most: int) -> int:
    """The size of the parts when `total` is cut as evenly as can be into parts of at most `most`."""
    return -(-total // -(-total // most))
