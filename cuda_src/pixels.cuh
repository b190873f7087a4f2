// What both kernels share: how a pass is described as a type, how one pixel is read, finished and stored, and
// which part of which pass a block makes.

// The components that a pass reads from one input, or writes. Each list has a hexadecimal digit for each component,
// lowest first. CHANNELS is the samples in a pixel of every plane, or 0 where only the strides tell.
template <int COUNT_, int PLANES_, int CHANNELS_, u32 PLANE_LIST, u32 CHANNEL_LIST, u32 SLOT_LIST>
struct Components {
    static constexpr int COUNT = COUNT_, PLANES = PLANES_, CHANNELS = CHANNELS_;

    static INLINE constexpr int plane(int c) { return PLANE_LIST >> 4 * c & 15; }
    static INLINE constexpr int channel(int c) { return CHANNEL_LIST >> 4 * c & 15; }
    static INLINE constexpr int slot(int c) { return SLOT_LIST >> 4 * c & 15; }

    // How many samples of a plane's last pixel belong to the array.
    static INLINE constexpr int used(int p) {
        int samples = 0;
        for (int c = 0; c < COUNT; c++) samples = plane(c) == p && channel(c) >= samples ? channel(c) + 1 : samples;
        return samples;
    }
};

using Absent = Components<0, 0, 0, 0, 0, 0>;

// Components on another grid than the pixels that need them, which take them by linear interpolation. In eighths of
// a sample, pixel (x, y) of the picture lies at (LEFT + x * DX, TOP + y * DY).
template <class Read, int LEFT_, int DX_, int TOP_, int DY_>
struct Interpolated : Read {
    static constexpr int LEFT = LEFT_, DX = DX_, TOP = TOP_, DY = DY_;
};

// The units in which cudascale/backends/cuda/select/tiling.py sized one input's shared memory: its lines of source rows, one warp's
// partial sums, and one warp's kept chunk. The tensor-core kernel asserts that it uses the same.
template <int LINES_, int PARTIAL_BYTES_, int KEPT_BYTES_>
struct Reserved {
    static constexpr int LINES = LINES_, PARTIAL_BYTES = PARTIAL_BYTES_, KEPT_BYTES = KEPT_BYTES_;
};

// An input, as cudascale/backends/cuda/select/fusion.py describes it: `Read` lies on its grid, `Side` is described by the
// pass's last Input struct, `Before` acts on the pixel, and COUNT slots are filtered. The tensor-core kernel unrolls
// K_STEPS horizontal K-steps, or counts them at run time if that is 0, and keeps the weights of HELD in registers.
template <class Read_, class Side_, class Before_, int COUNT_, u32 SLOT_LIST, int K_STEPS_, int HELD_, class Sizes_>
struct InputType {
    using Read = Read_;
    using Side = Side_;
    using Before = Before_;
    using Sizes = Sizes_;
    static constexpr int COUNT = COUNT_, K_STEPS = K_STEPS_, HELD = HELD_;

    static INLINE constexpr int slot(int c) { return SLOT_LIST >> 4 * c & 15; }
};

// All that is known of a pass at compile time. `After` acts on filtered pixels, and DITHERED has a bit for each output.
// A warp of the tensor-core kernel makes TILES tiles side by side, and stores GATHERED rows of transposed tiles
// together, through the PATCH_BYTES of shared memory that tiling.py reserved for it.
template <class First_, class Second_, class After_, class Out_, int DITHERED_, int TILES_, int GATHERED_,
          int PATCH_BYTES_>
struct PassType {
    using First = First_;
    using Second = Second_;
    using After = After_;
    using Out = Out_;
    static constexpr int DITHERED = DITHERED_, TILES = TILES_, GATHERED = GATHERED_, PATCH_BYTES = PATCH_BYTES_;
};

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> {
    using Type = u8;
};
template <> struct Unsigned<2> {
    using Type = u16;
};
template <> struct Unsigned<4> {
    using Type = u32;
};
template <> struct Unsigned<8> {
    using Type = uint2;
};
template <> struct Unsigned<16> {
    using Type = uint4;
};

using SourceBits = Unsigned<SOURCE_BYTES>::Type;
using TargetBits = Unsigned<TARGET_BYTES>::Type;

// One block's share of a launch. (x, y) is its first output, in the source's orientation like all positions here
// that are not called a row and a column.
struct Work {
    const Pass &pass;
    const Input *inputs;
    const float *dither;
    int item, x, y, tile_height;

    INLINE const CUDAScaleKernelParams &result() const { return inputs[0].params; }
    INLINE int width() const { return TRANSPOSED ? result().dst_height : result().dst_width; }
    INLINE int height() const { return TRANSPOSED ? result().dst_width : result().dst_height; }

    // The first sample of the crop in one source plane.
    INLINE const u8 *origin(const Input &input, int p) const {
        const Strides &strides = input.planes[p].strides;
        return input.planes[p].data + item * strides.item + input.params.src_top * strides.pitch +
               input.params.src_left * strides.pixel;
    }

    INLINE u8 *address(int p, int column, int row) const {
        const Strides &strides = pass.target[p];
        return (u8 *)result().dst[p] + item * strides.item + row * strides.pitch + column * strides.pixel;
    }
};

INLINE float sample_value(const Input &input, u32 bits) {
    if (SOURCE_IS_FLOAT) return SOURCE_BYTES == 4 ? __uint_as_float(bits) : from_half(bits);
    // Under 2^23 an integer can be read off a float's mantissa, which is quicker than converting it.
    return __uint_as_float(0x4b000000 | (SOURCE_BYTES == 1 ? bits : bits & input.params.src_storage_max)) - 0x1p23f;
}

// Samples `first` onwards of row `y` of a side, whose edges repeat.
template <class Side, int N>
INLINE void read_side_row(const Work &work, int first, int y, float (&samples)[Side::COUNT][N]) {
    const Input &side = work.inputs[INPUTS - 1];
    const auto within = [](int index, int size) { return u32(max(min(index, size - 1), 0)); };
    UNROLL for (int c = 0; c < Side::COUNT; c++) {
        const SourcePlane &plane = side.planes[Side::plane(c)];
        const u8 *row =
            plane.data + work.item * plane.strides.item + within(y, side.params.src_height) * plane.strides.pitch;
        const i64 stride = Side::CHANNELS ? Side::CHANNELS * SOURCE_BYTES : plane.strides.pixel;
        UNROLL for (int i = 0; i < N; i++) {
            const u8 *at = row + within(first + i, side.params.src_width) * stride;
            samples[c][i] = sample_value(side, __ldg((const SourceBits *)at + Side::channel(c)));
        }
    }
}

// Takes N pixels from the samples that were read to the values that are filtered. They start at (x, y) of the crop,
// where x is a multiple of N.
template <class In, int N>
INLINE void prepare(const Work &work, const Input &input, int x, int y, Pixel (&v)[N]) {
    using Side = typename In::Side;
    if constexpr (Side::COUNT > 0) {
        constexpr int DX = Side::DX, COLUMNS = ((N - 1) * DX + 7) / 8 + 2;
        const int shift = Side::LEFT + input.params.src_left * DX, left = shift + x * DX;
        const int top = Side::TOP + (input.params.src_top + y) * Side::DY;
        float upper[Side::COUNT][COLUMNS], lower[Side::COUNT][COLUMNS];
        read_side_row<Side>(work, left >> 3, top >> 3, upper);
        if constexpr (Side::DY != 8) {
            read_side_row<Side>(work, left >> 3, (top >> 3) + 1, lower);
            UNROLL for (int i = 0; i < Side::COUNT * COLUMNS; i++) {
                float &sample = upper[i / COLUMNS][i % COLUMNS];
                sample = fmaf(lower[i / COLUMNS][i % COLUMNS] - sample, (top & 7) * 0.125f, sample);
            }
        }
        // Where N pixels span whole samples, the weights are the same for every x, and are worked out once.
        const int phase = (N * DX % 8 ? left : shift) & 7;
        UNROLL for (int i = 0; i < N; i++) {
            UNROLL for (int j = i * DX / 8; j <= (i * DX + 7) / 8 + 1; j++) {
                const float weight = max(8 - abs(phase + i * DX - 8 * j), 0) * 0.125f;
                UNROLL for (int c = 0; c < Side::COUNT; c++)
                    v[i][Side::slot(c)] = fmaf(weight, upper[c][j], v[i][Side::slot(c)]);
            }
        }
    }
    UNROLL for (Pixel &pixel : v) In::Before::apply(work.pass, pixel);
}

// Source pixel (x, y) of the crop, ready to filter. A plane that is too large for a texture has none.
template <class In>
INLINE void read_pixel(const Work &work, const Input &input, int x, int y, Pixel &v) {
    using Read = typename In::Read;
    UNROLL for (float &value : v) value = 0;
    UNROLL for (int c = 0; c < Read::COUNT; c++) {
        const SourcePlane &plane = input.planes[Read::plane(c)];
        const u8 *at = work.origin(input, Read::plane(c)) + y * plane.strides.pitch + x * plane.strides.pixel +
                       Read::channel(c) * SOURCE_BYTES;
        const CUtexObject texture = input.params.src_tex[Read::plane(c)];
        const u32 bits = texture ? texel<SourceBits>(texture, u64(at - plane.texture_base) / SOURCE_BYTES)
                                 : __ldg((const SourceBits *)at);
        v[Read::slot(c)] = sample_value(input, bits);
    }
    prepare<In>(work, input, x, y, (Pixel(&)[1])v);
}

INLINE u32 to_bfloat(float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE u32 saturated(int code) { return max(min(code, TARGET_PEAK), 0); }

// A sample as stored, from what `finish` gives.
INLINE u32 narrowed(int bits) {
    if (TARGET_PEAK) return saturated(bits) << TARGET_SHIFT;
    return TARGET_BYTES == 4  ? bits
           : TARGET_IS_BFLOAT ? to_bfloat(__int_as_float(bits))
                              : to_half(__int_as_float(bits));
}

// From a filtered pixel to each output, as an int or as a float's bits.
template <class P>
INLINE void finish(const Work &work, int column, int row, float threshold, Pixel &v, u32 (&bits)[P::Out::COUNT]) {
    const Pass &pass = work.pass;
    const Input &input = work.inputs[0];
    const bool bar = BARS && (u32((TRANSPOSED ? row : column) - input.picture_x[0]) >= input.picture_x[1] ||
                              u32((TRANSPOSED ? column : row) - input.picture_y[0]) >= input.picture_y[1]);
    P::After::apply(pass, v);
    UNROLL for (int c = 0; c < P::Out::COUNT; c++) {
        float value = P::DITHERED >> c & 1 ? v[c] + threshold : v[c];
        if (CLAMPED && !(SOURCE_IS_FLOAT && value != value)) value = fminf(fmaxf(value, pass.low[c]), pass.high[c]);
        if (bar) value = pass.background[c];
        bits[c] = TARGET_PEAK ? nearest_integer(SOURCE_IS_FLOAT ? fmaxf(value, 0) : value) : __float_as_uint(value);
    }
}

// Finishes the pixel at (x, y) and stores it a sample at a time, if it is part of the result.
template <class P>
INLINE void store_pixel(const Work &work, int x, int y, Pixel &v) {
    using Out = typename P::Out;
    if (x >= work.width() || y >= work.height()) return;
    const int column = TRANSPOSED ? y : x, row = TRANSPOSED ? x : y;
    u32 bits[Out::COUNT];
    finish<P>(work, column, row, P::DITHERED ? __ldg(work.dither + row % 16 * 16 + column % 16) : 0, v, bits);
    UNROLL for (int c = 0; c < Out::COUNT; c++) {
        ((TargetBits *)work.address(Out::plane(c), column, row))[Out::channel(c)] = narrowed(bits[c]);
    }
}

template <class Kernel>
INLINE void run_block(const Launch &launch, const Pass &pass, int index, int item, int late, u32 tile) {
    const Input *inputs = RAGGED ? launch.items + (item * PASSES + index) * INPUTS : pass.inputs;
    const int x = tile % pass.blocks_x * pass.tile_width, y = tile / pass.blocks_x * pass.tile_height[late];
    Kernel{}.run(Work{pass, inputs, launch.dither, item, x, y, pass.tile_height[late]});
}

// Blocks are numbered along a row of tiles, then down, then through the passes, then through the batch. Blocks that
// run together thus read neighbouring memory.
template <template <class> class Kernel, class... Types>
INLINE void dispatch(const Launch &launch) {
    const u32 early_blocks = launch.first_late_item * launch.blocks_per_item[0], late = blockIdx.x >= early_blocks;
    const u32 number = blockIdx.x - late * early_blocks, each = launch.blocks_per_item[late];
    const int item = late * launch.first_late_item + number / each, block = number % each;
    int index = 0, type = 0;
    UNROLL for (int p = 1; p < PASSES; p++) index += block >= launch.passes[p].first_block[late];
    const int wanted = launch.passes[index].type_index, tile = block - launch.passes[index].first_block[late];
    // Where each pass has a type of its own, its parameters are at fixed addresses and cost no registers.
    constexpr bool DISTINCT = sizeof...(Types) == PASSES;
    ((type == wanted ? run_block<Kernel<Types>>(launch, launch.passes[DISTINCT ? type : index], index, item, late, tile)
                     : void(),
      type++),
     ...);
}
