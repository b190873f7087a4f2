"""The numbers by which `tiling` shapes a launch for speed. That module defines tile, K-step, term and SM.

They were set by hand. The project's GPU timings are from an H100, but no record says which card or which command
gave any one of these values, so treat each as a starting point rather than a known optimum.

To retune one, time the GPU before and after changing it, on the same machine, and compare the two tables:

    python -m benchmarks.arrays headline drawn --peers --json build/before.json
    python -m benchmarks.arrays headline drawn --peers --json build/after.json
    python -m benchmarks.arrays --report build/before.json
    python -m benchmarks.arrays --report build/after.json

`--only TEXT` picks cases by name. Confirm a gain with another `--seed`, which draws cases that were not tuned on.
"""

# The general kernel.

GENERAL_BLOCKS_PER_SM = 4  # Blocks are made shorter until there are this many, so that small pictures fill the GPU.

# Variants and occupancy of the tensor-core kernel.

# The K-steps of a horizontal window are rounded up to one of these, so that many sizes share one compiled variant.
# A longer window gets a variant that counts its K-steps at run time.
K_STEP_CLASSES = (1, 2, 3, 4, 6, 8, 10, 12)
ENOUGH_WARPS_PER_SM = 12  # This many keep an SM's memory requests in flight, so the search for a block shape stops.
WARPS_PER_BLOCK = (4, 2, 1)  # best first, because wide blocks read long runs of a row
PIPELINE_STAGES = (3, 2)  # chunks of 16 source rows that shared memory holds at once, best first

# How many warps share a tile. A tile's load is its K-steps as a multiple of what one warp has room for.

SPLIT_OPERANDS_PER_WARP = 12  # K-steps times terms, at a load of 1
SPLIT_LINE_BYTES_PER_WARP = 36  # K-steps times the bytes of a source pixel, at a load of 1
MAX_LOAD_FOR_ONE_WARP = 1.5
MAX_LOAD_FOR_TWO_WARPS = 2  # Above this, four warps share the tile.

# How many tiles a warp makes side by side. The count is halved until the tiles fit all three budgets.

MAX_TILES_PER_WARP = 8
OPERANDS_PER_WARP = 12  # tiles times K-steps times terms
LINE_BYTES_PER_WARP = 12  # tiles times K-steps times the bytes of a source pixel
OPERANDS_AND_RESULTS_PER_WARP = 24  # as OPERANDS_PER_WARP, plus 2 for each tile, term and component
TWO_INPUT_BUDGET_FACTOR = 1.85  # A second input adds a second loop, whose overhead takes more tiles to spread.
HELD_OPERANDS_PER_WARP = 20  # These stay in registers. Any others are loaded again for every 16 rows.
STORE_RUN_BYTES = 128  # Memory is slow to take shorter runs of a row, above all unaligned ones.
NARROW_PIXEL_BYTES = 4  # Transposed pixels of fewer bytes always gather at least two rows of tiles for a store.

# An estimate of the registers that a thread needs, beyond those of its operands and sums.

REGISTERS_PER_PLANE = 9
REGISTERS_PER_INPUT = 12
REGISTERS_FOR_SOURCE_STEPS = 40  # when colour steps run on source pixels before they are filtered
VERTICAL_OPERANDS = 2  # the one in use and the one that is prefetched
# Pairs of the highest estimate and the limit that it is compiled with. An SM then runs 16 or 12 warps, or else 8.
REGISTER_LIMITS = ((116, 128), (160, 168))

# How far down a block walks. Depths and costs are in rows of tiles.

START_COST_TIMES_RATIO = 2  # Starting a block costs this over the ratio, as a steeper ratio makes each row dearer.
MIN_START_COST = 0.4
MAX_START_COST = 2
EARLY_DEPTH_FACTOR = 1.4  # how much deeper early blocks are when late ones fill the end of the launch
MIN_EARLY_WAVES = 1.5  # Early blocks stay short enough for the work to fill the GPU this many times.
LATE_WAVES = 0.4  # the work that goes to late items, as a fraction of one GPU-full of early blocks
LATE_DEPTH_DIVISOR = 4  # how many times shorter a late block is than an early one
