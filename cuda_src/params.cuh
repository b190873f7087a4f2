// What a launch is told. cudascale/backends/cuda/params.py mirrors each struct, and LAYOUT_CHECKS holds it to that.

using CUtexObject = u64;
using CUdeviceptr = u64;

// FFmpeg's block, field for field: one for each group of source planes that share a grid.
// The table is the horizontal one. `param` and `mpeg_range` are already folded into tables and steps.
struct CUDAScaleKernelParams {
    CUtexObject src_tex[4];
    CUdeviceptr dst[4];
    int dst_width, dst_height, dst_pitch;
    int src_left, src_top, src_width, src_height;
    float param;
    int mpeg_range, src_depth, src_storage_max;
    CUdeviceptr weights;  // float[dst_size][filter_size]
    CUdeviceptr offsets;  // int[dst_size]
    int filter_size;
};

// Bytes from one pixel, one row and one batch item to the next. Any may be negative.
struct Strides {
    i64 pixel, pitch, item;
};

// Where one plane of the source lies in memory.
struct SourcePlane {
    const u8 *data;
    const u8 *texture_base;  // the address of src_tex's first texel
    Strides strides;
};

// The source samples under a tile of 16 outputs, and the first of its operands. Tiles with equal weights share them.
struct Window {
    int start, end, operand;
};

// A table cut up for tensor cores: see pack.cu.
struct Band {
    const uint4 *operands;  // [tile][K-step][term][lane]
    const Window *windows;  // [tile]
    int k_steps;            // the most that any tile has
    int reversed;           // windows count rows from the bottom up
};

// One input of a pass: its planes, and its tables along both axes.
struct Input {
    CUDAScaleKernelParams params;
    SourcePlane planes[4];
    const float *weights_y;
    const int *offsets_y;
    int filter_size_y;
    Band band_x, band_y;
    int picture_x[2], picture_y[2];  // the first output that is not a bar, and how many are not
};

// Where the tensor-core kernel keeps one input in shared memory.
struct Buffers {
    int rows, row_pitch;  // source rows in flight
    int partial;          // sums on their way between the warps that share a tile
    int kept, kept_size;  // each warp's ring of horizontally filtered chunks that the next tile needs too
};

// One plan.Pass. The result is described by inputs[0].params.
struct Pass {
    Input inputs[INPUTS];
    Buffers buffers[INPUTS];
    Strides target[4];
    const float4 *tables[6];  // of the steps, in order
    float constants[CONSTANTS];
    float low[4], high[4], background[4];
    int type_index;                  // its place in PASS_TYPES
    int blocks_x;                    // how many blocks lie side by side
    int tile_width, tile_height[2];  // the outputs that a block makes, in the source's orientation
    int first_block[2];              // the number of its first block among those of one item
    int staging;                     // shared memory through which results leave
};

// The kernel's one argument. The last items of a batch are cut into smaller blocks, so that the whole GPU finishes
// together. Pairs of values are for early and for late items.
struct Launch {
    Pass passes[PASSES];
    const Input *items;  // [item][pass][input], in place of the passes' own when RAGGED
    const float *dither;
    int blocks_per_item[2], first_late_item;
};

#define CHECK_SIZE(TYPE, SIZE) static_assert(sizeof(TYPE) == SIZE, #TYPE " differs in size from its mirror");
#define CHECK_FIELD(TYPE, FIELD, OFFSET, SIZE)                                     \
    static_assert(OFFSET_OF(TYPE, FIELD) == OFFSET && sizeof(TYPE::FIELD) == SIZE, \
                  #TYPE "::" #FIELD " differs from its mirror");
LAYOUT_CHECKS
