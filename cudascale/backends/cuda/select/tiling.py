"""Cuts a stage's work into thread blocks and lays out their shared memory, by rule from the GPU's properties.

A tile is 16x16 outputs. A K-step is 16 source samples along one axis, which is what one tensor-core product takes.
A term is one of the 16-bit numbers that a value is split into, and an operand is one term of one K-step's weights.
An SM is a streaming multiprocessor. The numbers that were chosen for speed are in `tuning`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cudascale.backends.cuda.select import tuning
from cudascale.core.formats import PixelFormat
from cudascale.core.integers import ceil_div
from cudascale.plan.plan import Pass
from cudascale.plan.steps import SLOTS, Affine, Snap

# Past this many source samples between outputs, no GPU has shared memory for one warp's rows.
MAX_TENSOR_CORE_RATIO = 200

# The hardware and the kernels fix these.
WARP_THREADS = 32
OPERAND_BYTES = 512  # 16x16 numbers of 16 bits
_TILE = 16  # outputs along a side of a tile, and source samples in a K-step
_SUM_BYTES = 1024  # one component of a tile, as float32
_OPERAND_REGISTERS = OPERAND_BYTES // (4 * WARP_THREADS)  # of each thread
_SUM_REGISTERS = _SUM_BYTES // (4 * WARP_THREADS)
_SM_REGISTERS = 65536
_MAX_THREAD_REGISTERS = 255
_DRIVER_SHARED_BYTES = 1024  # The driver takes this much shared memory for each block.
_MAX_DEPTH = 30  # rows of tiles. A warp's lanes hold the windows of a block's rows, and of the row after.
_WINDOW_ALIGNMENT = 4  # pixels. Horizontal windows start on multiples of this.
_MAX_ROW_SHIFT_BYTES = 32  # A source row keeps its offset from a 32-byte boundary in shared memory.
_SPARE_BYTES = 4  # Unaligned reads take one word past the end of a line.
_GENERAL_SIDE = 32  # The general kernel's block makes up to this many outputs each way.
_GENERAL_THREADS = 256

_HALF_ERROR = 4e-4  # of full scale, at worst, from rounding weights and half-filtered rows to one half each
_MAX_CODE_ERROR = 0.5  # allowed in an integer result, in codes
_MAX_FLOAT_ERROR = 1e-3  # allowed in a float result, as a fraction of its range


class Limits(NamedTuple):
    """The properties of a GPU that decide how work is cut up."""

    tensor_cores: bool
    processors: int  # SMs
    shared_bytes: int  # of one SM
    threads: int  # of one SM
    texels: int  # of a linear texture
    texture_alignment: int


class Footprint(NamedTuple):
    """How much of the source lies under a tile."""

    ratio: float  # source pixels from one output to the next, along x
    k_steps: int  # in the longest window along x
    overlap_k_steps: int  # the most that two neighbouring windows along y have in common


class InputShape(NamedTuple):
    """The facts about one input of a pass that decide its use of registers and shared memory."""

    components: int
    planes: int
    pixel_bytes: int  # in each plane
    footprint: Footprint


class PassShape(NamedTuple):
    """The facts about a pass that decide its use of registers and shared memory."""

    inputs: tuple[InputShape, ...]
    width: int
    height: int
    planes: int
    pixel_bytes: int  # 0 unless the result's planes are dense
    transposed: bool
    gathers: bool  # whether transposed tiles may wait, to be stored together
    has_source_steps: bool  # whether colour steps run before the filter, which makes its loop too long to unroll


class Unrolling(NamedTuple):
    """How the horizontal loop over one input is compiled."""

    k_steps: int = 0  # 0 if the kernel counts them at run time
    held: int = 0  # K-steps whose weights stay in registers


class WarpShape(NamedTuple):
    """What a warp of the tensor-core kernel is compiled for. See `InputType` and `PassType` in pixels.cuh."""

    tiles: int
    inputs: Sequence[Unrolling]
    gathered: int = 1


class Buffers(NamedTuple):
    """Where one input lies in shared memory, in bytes: the struct of the same name in params.cuh."""

    rows: int
    row_pitch: int
    partial: int
    kept: int
    kept_size: int


class Reserved(NamedTuple):
    """The units in which an input's buffers are sized. The kernel asserts them: see `Reserved` in pixels.cuh."""

    lines: int = 0
    partial_bytes: int = 0
    kept_bytes: int = 0


class PassTiling(NamedTuple):
    """A pass's share of a launch. Most fields are those of `Pass` in params.cuh."""

    tile_width: int
    tile_height: tuple[int, ...]  # for early and for late items
    shape: WarpShape
    reserved: Sequence[Reserved]
    buffers: Sequence[Buffers] = ()
    staging: int = 0
    patch_bytes: int = 0  # of staging, for each warp that stores results


class Tiling(NamedTuple):
    """The shape of a launch. The general kernel leaves the fields that have defaults alone."""

    threads: int
    shared_bytes: int
    passes: Sequence[PassTiling]
    stages: int = 0  # of the pipeline that fetches source rows
    registers: int = 0
    split: int = 1  # warps that share each tile
    late_items: int = 0
    tensor_cores: bool = False


def terms_needed(
    source: PixelFormat, target: PixelFormat, passes: Sequence[Pass], has_source_steps: bool, any_ratio: bool
) -> int:
    """How many 16-bit terms keep tensor-core products within the documented error bounds."""
    if source.sample == "float32" or (has_source_steps and max(source.depth, target.depth) > 8):
        return 3
    if source.depth > 10 or has_source_steps:
        return 2
    return 1 if all(_one_half_is_enough(source, target, one, any_ratio) for one in passes) else 2


def _one_half_is_enough(source: PixelFormat, target: PixelFormat, one: Pass, any_ratio: bool) -> bool:
    last = one.steps[-1]
    if not (isinstance(last, Affine) and all(isinstance(step, Snap) for step in one.steps[:-1])):
        return False
    errors = np.abs(last.matrix[:, :SLOTS]).sum(axis=1) * source.storage_max * _HALF_ERROR
    if not target.is_float:
        return bool(errors.max() < _MAX_CODE_ERROR)
    # Over four taps or more, the weights' errors largely cancel, leaving under half of the worst case.
    averaged = not any_ratio and all(min(abs(read.x.ratio), abs(read.y.ratio)) >= 2 for read in one.inputs)
    scales = [1 if math.isinf(output.high) else output.high - output.low for output in one.outputs]
    return bool((errors / scales).max() * (0.5 if averaged else 1) < _MAX_FLOAT_ERROR)


def tile_general(passes: Sequence[Pass], batch: int, limits: Limits) -> Tiling:
    """The tiling for the general kernel, which takes any stage."""
    tilings = []
    for one in passes:
        first = one.inputs[0]
        # From a ratio of 4, each doubling halves the width and doubles the lanes that share an output. Those lanes
        # read neighbouring samples, so a warp's reads stay together at any ratio.
        halvings = max(int(abs(first.x.ratio)).bit_length() - 2, 0)
        width = max(_GENERAL_SIDE >> halvings, 1)
        rows = first.y.outputs * ceil_div(first.x.outputs, width) * batch
        height = min(max(rows // (tuning.GENERAL_BLOCKS_PER_SM * limits.processors), 1), _GENERAL_SIDE)
        shape = WarpShape(tiles=0, inputs=[Unrolling()] * len(one.inputs))
        tilings.append(PassTiling(width, (height, height), shape, [Reserved()] * len(one.inputs)))
    components = max(len(read.components) for one in passes for read in one.inputs)
    return Tiling(_GENERAL_THREADS, components * _GENERAL_SIDE**2 * np.float32().itemsize, tilings)


def tile_tensor_core(
    passes: Sequence[PassShape], terms: int, batch: int, limits: Limits, *, may_split: bool
) -> Tiling | None:
    """The tiling for the tensor-core kernel, or None if even one tile's rows do not fit in shared memory."""
    split = _warps_per_tile(passes, terms) if may_split else 1
    while split >= 1:
        if tiling := _tile_with_split(passes, terms, split, batch, limits):
            return tiling
        split //= 2
    return None


def _warps_per_tile(passes: Sequence[PassShape], terms: int) -> int:
    """Enough warps that each has registers for its weights, and a line of shared memory that is short."""

    def load_of(read: InputShape) -> float:
        operands = terms / tuning.SPLIT_OPERANDS_PER_WARP
        line = read.planes * read.pixel_bytes / tuning.SPLIT_LINE_BYTES_PER_WARP
        return read.footprint.k_steps * max(operands, line)

    load = max(sum(map(load_of, one.inputs)) for one in passes)
    if load <= tuning.MAX_LOAD_FOR_ONE_WARP:
        return 1
    return 2 if load <= tuning.MAX_LOAD_FOR_TWO_WARPS else 4


def _tile_with_split(passes: Sequence[PassShape], terms: int, split: int, batch: int, limits: Limits) -> Tiling | None:
    """Takes the first block shape that gives an SM enough warps, or else the one that gives it most."""
    # All passes round up together, so that luma and chroma do not multiply each other's variants.
    unrolled = [_k_step_class([one.inputs[end] for one in passes], split) for end in (0, -1)]
    shapes = [_warp_shape(one, unrolled[: len(one.inputs)], terms) for one in passes]
    pairs = list(zip(passes, shapes, strict=True))
    registers = _register_limit(max(_registers_needed(one, shape, terms) for one, shape in pairs))
    best = None
    best_warps = 0
    best_blocks = 0
    for warps, stages in _block_shapes(ceil_div(passes[0].width, _TILE * shapes[0].tiles), split):
        tilings = [_lay_out(one, shape, warps, split, stages, terms) for one, shape in pairs]
        shared_bytes = max(each.staging + warps // split * each.patch_bytes for each in tilings)
        threads = WARP_THREADS * warps
        blocks_per_sm = min(
            limits.shared_bytes // (shared_bytes + _DRIVER_SHARED_BYTES),
            _SM_REGISTERS // (registers * threads),
            limits.threads // threads,
        )
        if blocks_per_sm * warps > best_warps:
            best = Tiling(threads, shared_bytes, tilings, stages, registers, split, tensor_cores=True)
            best_warps = blocks_per_sm * warps
            best_blocks = blocks_per_sm
        if best_warps >= tuning.ENOUGH_WARPS_PER_SM:
            break
    if best is None:
        return None
    return _with_heights(best, passes, batch, best_blocks * limits.processors)


def _k_step_class(inputs: Sequence[InputShape], split: int) -> int:
    """How many K-steps each warp unrolls to cover all these inputs, or 0 if they are too many to unroll."""
    longest = max(read.footprint.k_steps for read in inputs)
    return next((size for size in tuning.K_STEP_CLASSES if size * split >= longest), 0)


def _warp_shape(one: PassShape, unrolled: Sequence[int], terms: int) -> WarpShape:
    """As many tiles as there are registers for, with their horizontal weights held as far as they fit."""
    gathered = 2 if one.gathers and one.pixel_bytes < tuning.NARROW_PIXEL_BYTES else 1
    if one.has_source_steps:
        return WarpShape(1, [Unrolling()] * len(unrolled), gathered)
    k_steps = [count or tuning.K_STEP_CLASSES[-1] for count in unrolled]
    components = sum(read.components for read in one.inputs)
    operands = sum(k_steps) * terms
    line_bytes = sum(count * read.planes * read.pixel_bytes for count, read in zip(k_steps, one.inputs, strict=True))
    cost_of_tile = max(
        operands / tuning.OPERANDS_PER_WARP,
        line_bytes / tuning.LINE_BYTES_PER_WARP,
        (operands + 2 * terms * components) / tuning.OPERANDS_AND_RESULTS_PER_WARP,
    )
    budget = 1 if len(one.inputs) == 1 else tuning.TWO_INPUT_BUDGET_FACTOR
    tiles = tuning.MAX_TILES_PER_WARP
    while tiles > 1 and tiles * cost_of_tile > budget:
        tiles //= 2
    # A transposed tile is only 16 pixels wide in the result, so a warp gives up tiles to gather longer runs.
    while one.gathers and tiles > 1 and _TILE * gathered * one.pixel_bytes < tuning.STORE_RUN_BYTES:
        tiles //= 2
        gathered *= 2
    held_share = min(tuning.HELD_OPERANDS_PER_WARP / (tiles * operands), 1)
    inputs = [Unrolling(static, int(count * held_share)) for static, count in zip(unrolled, k_steps, strict=True)]
    return WarpShape(tiles, inputs, gathered)


def _registers_needed(one: PassShape, shape: WarpShape, terms: int) -> int:
    """An estimate for one thread."""
    # One tile's horizontally filtered rows exist both as sums and as operands.
    needed = (_SUM_REGISTERS + _OPERAND_REGISTERS * terms) * max(read.components for read in one.inputs)
    for read, unrolling in zip(one.inputs, shape.inputs, strict=True):
        needed += _OPERAND_REGISTERS * terms * (shape.tiles * unrolling.held + tuning.VERTICAL_OPERANDS)
        needed += _SUM_REGISTERS * shape.tiles * read.components
        needed += tuning.REGISTERS_PER_PLANE * read.planes + tuning.REGISTERS_PER_INPUT
    if one.has_source_steps:
        needed += tuning.REGISTERS_FOR_SOURCE_STEPS
    return needed


def _register_limit(needed: int) -> int:
    return next((limit for most, limit in tuning.REGISTER_LIMITS if needed <= most), _MAX_THREAD_REGISTERS)


def _block_shapes(columns: int, split: int) -> list[tuple[int, int]]:
    """Pairs of warps and pipeline stages, best first, for a picture that `columns` warps span."""
    most_warps = max(2 * columns * split - 1, 2)  # With more, half of the block would lie outside the picture.
    return [
        (warps, stages)
        for warps in tuning.WARPS_PER_BLOCK
        for stages in tuning.PIPELINE_STAGES
        if split <= warps <= most_warps
    ]


def _with_heights(tiling: Tiling, passes: Sequence[PassShape], batch: int, blocks_at_once: int) -> Tiling:
    """Gives each pass's blocks their heights."""
    pairs = list(zip(passes, tiling.passes, strict=True))
    rows = sum(ceil_div(one.width, each.tile_width) * ceil_div(one.height, _TILE) for one, each in pairs)
    depths, late_items = _walk_depths(rows, batch, blocks_at_once, passes[0].inputs[0].footprint.ratio)

    def height(one: PassShape, depth: int, gathered: int) -> int:
        unit = _TILE * gathered
        return unit * _even_part(ceil_div(one.height, unit), max(depth // gathered, 1))

    tilings = [
        each._replace(tile_height=tuple(height(one, depth, each.shape.gathered) for depth in depths))
        for one, each in pairs
    ]
    return tiling._replace(passes=tilings, late_items=late_items)


def _walk_depths(rows: int, batch: int, blocks_at_once: int, ratio: float) -> tuple[tuple[int, int], int]:
    """How many rows of tiles an early and a late block walk down, and how many items of the batch are late.

    Short blocks waste time on starting, and long ones leave the GPU idle for half a block at the end. The square root
    minimises the sum of the two. Late items have short blocks that fill the idle time, so early blocks can be longer.
    """
    rows_each = rows * batch / blocks_at_once
    start_cost = min(max(tuning.START_COST_TIMES_RATIO / ratio, tuning.MIN_START_COST), tuning.MAX_START_COST)
    balanced = math.sqrt(2 * start_cost * rows_each)
    depth = _depth(round(balanced * tuning.EARLY_DEPTH_FACTOR), rows_each / tuning.MIN_EARLY_WAVES)
    late_items = min(round(tuning.LATE_WAVES * depth * blocks_at_once / rows), batch // 2)
    if not late_items:
        depth = _depth(round(balanced), rows_each)
    return (depth, max(depth // tuning.LATE_DEPTH_DIVISOR, 1)), late_items


def _depth(wanted: int, most: float) -> int:
    return max(min(wanted, math.ceil(most), _MAX_DEPTH), 1)


def _lay_out(one: PassShape, shape: WarpShape, warps: int, split: int, stages: int, terms: int) -> PassTiling:
    """Places a pass's buffers in shared memory. The heights of its blocks are left for `_with_heights`."""
    block_tiles = warps // split * shape.tiles
    buffers = []
    reserved = []
    used = 0
    for read, unrolling in zip(one.inputs, shape.inputs, strict=True):
        footprint = read.footprint
        k_steps = split * max(ceil_div(footprint.k_steps, split), unrolling.k_steps, unrolling.held)
        last_window = math.ceil(footprint.ratio * _TILE * (block_tiles - 1)) + _WINDOW_ALIGNMENT
        line_bytes = (last_window + _TILE * k_steps) * read.pixel_bytes + _MAX_ROW_SHIFT_BYTES + _SPARE_BYTES
        pitch = _padded(line_bytes, read.pixel_bytes)
        units = Reserved(
            lines=stages * read.planes * _TILE,
            partial_bytes=shape.tiles * read.components * _SUM_BYTES if split > 1 else 0,
            kept_bytes=shape.tiles * read.components * terms * OPERAND_BYTES,
        )
        partial = used + units.lines * pitch
        kept = partial + warps * units.partial_bytes
        kept_size = footprint.overlap_k_steps * units.kept_bytes
        buffers.append(Buffers(used, pitch, partial, kept, kept_size))
        reserved.append(units)
        used = kept + warps * kept_size
    return PassTiling(_TILE * block_tiles, (), shape, reserved, buffers, used, _patch_bytes(one, shape))


def _patch_bytes(one: PassShape, shape: WarpShape) -> int:
    """The shared memory through which one warp stores its results. Only dense results go that way."""
    if not one.pixel_bytes:
        return 0
    rows = _TILE * shape.tiles if one.transposed else _TILE
    columns = _TILE * (shape.gathered if one.transposed else shape.tiles)
    return one.planes * rows * _padded(columns * one.pixel_bytes + _SPARE_BYTES, one.pixel_bytes)


def _padded(line_bytes: int, pixel_bytes: int) -> int:
    """A pitch at which the eight rows that a warp touches at once fall in different banks."""
    quad_bytes = 16 * math.gcd(pixel_bytes, 4)  # what the four lanes of one row move with one instruction
    return (ceil_div(line_bytes, quad_bytes) | 1) * quad_bytes


def _even_part(total: int, most: int) -> int:
    """The size of the parts when `total` is cut as evenly as can be into parts of at most `most`."""
    return ceil_div(total, ceil_div(total, most))
