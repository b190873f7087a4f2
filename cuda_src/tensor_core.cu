// The tensor-core kernel (sm_80 and up): a separable filter as two banded matrix products, Wy * (source * Wx).
//
// A warp owns P::TILES tiles of 16x16 outputs side by side, and a block's warps stand in a row. The block walks down
// the source once. Each chunk of 16 rows is filtered horizontally into registers, which are at once the operand of
// the vertical product, so the intermediate picture never exists. Only the chunks under two rows of tiles are kept.
// The channels of a pixel end in the same lane, where the pass's steps can mix them.
//
// A K-step is 16 source samples along one axis, which is what one product takes. Along y, that is one chunk.
//
// A strong reduction has windows too long for one warp's registers, and few tiles. SPLIT warps then share each
// tile's window, and add up their results at the end.

INLINE int warp_part() { return threadIdx.x / 32 % SPLIT; }
INLINE int warp_column() { return threadIdx.x / 32 / SPLIT; }

template <class P, class In>
struct Filter {
    static constexpr int TILES = P::TILES, COUNT = In::COUNT, K_STEPS = In::K_STEPS, HELD = In::HELD;
    using Fetcher = Rows<P, In>;
    using Weights = uint4[TERMS];
    using Chunk = uint4[COUNT][TERMS];  // a tile's 16 columns of 16 rows, as the vertical product takes them
    using Sums = float[TILES][SLOTS][2][4];
    static constexpr int KEPT_BYTES = 32 * TILES * sizeof(Chunk);
    static constexpr int PARTIAL_SUMS = SPLIT > 1 ? 32 * TILES * COUNT * 8 : 0;  // that each warp hands on
    static_assert(KEPT_BYTES == In::Sizes::KEPT_BYTES, "kept chunks differ in size from tiling.py's");
    static_assert(PARTIAL_SUMS * sizeof(float) == In::Sizes::PARTIAL_BYTES,
                  "partial sums differ in size from tiling.py's");

    const Input &input;
    const Buffers &buffers;
    // This warp's share of the horizontal K-steps. Those past the end of the band have zero weights.
    const int share = share_of(input), first_k_step = warp_part() * share;
    Fetcher rows;
    int columns[TILES];                     // where each tile's window starts in a line
    int operands[TILES];                    // each tile's first operand
    Weights held[TILES][HELD ? HELD : 1];   // the first horizontal K-steps; others come from the cache each time
    Window windows;                         // lane i has the vertical window of the block's row of tiles i
    Window window;                          // the vertical window of the next row of tiles
    Weights upcoming;                       // the next vertical K-step, fetched early to hide its latency
    int frontier;                           // the first row that is not filtered yet
    u32 kept;                               // this lane's place in the ring of kept chunks
    int kept_end = 0;                       // the offset in that ring just past the latest chunk

    static INLINE int share_of(const Input &input) {
        return K_STEPS ? K_STEPS : max((input.band_x.k_steps + SPLIT - 1) / SPLIT, HELD);
    }

    static INLINE void load(const Band &band, u32 index, Weights &weights) {
        const uint4 *first = band.operands + (index * TERMS * 32 + threadIdx.x % 32);
        UNROLL for (int i = 0; i < TERMS; i++) weights[i] = __ldg(first + i * 32);
    }

    INLINE Window window_of(int row) const {
        return {__shfl_sync(~0u, windows.start, row), __shfl_sync(~0u, windows.end, row),
                __shfl_sync(~0u, windows.operand, row)};
    }

    INLINE void load_horizontal(int tile, int k_step, Weights &weights) const {
        UNROLL for (uint4 &term : weights) term = {};
        if (first_k_step + k_step < input.band_x.k_steps) load(input.band_x, operands[tile] + k_step, weights);
    }

    // The source under the block. Windows advance steadily, though leftwards in a mirrored picture.
    static INLINE Fetcher rows_under(const Work &work, int index) {
        const Input &input = work.inputs[index];
        const auto ends = [](const Band &band, u32 start, u32 end, int least_k_steps) {
            const Window &first = band.windows[start / 16], &last = band.windows[(end - 1) / 16];
            return make_int2(min(first.start, last.start),
                             max(first.start, last.start) + max(last.end - last.start, 16 * least_k_steps));
        };
        // K-steps past the end of a band have zero weights. Floats are still fetched there, since stale shared memory
        // might hold a NaN, and zero times a NaN is a NaN.
        const int2 x = ends(input.band_x, work.x, min(work.x + work.pass.tile_width, work.width()),
                            SOURCE_IS_FLOAT ? SPLIT * share_of(input) : 0);
        const int2 y = ends(input.band_y, work.y, min(work.y + work.tile_height, work.height()), 0);
        return Fetcher(work, index, x.x, x.y - x.x, y.x, y.y);
    }

    INLINE Filter(const Work &work, int index)
        : input(work.inputs[index]), buffers(work.pass.buffers[index]), rows(rows_under(work, index)) {
        UNROLL for (int tile = 0; tile < TILES; tile++) {
            // Tiles past the edge repeat the last one, and are not stored.
            const Window &x_window =
                input.band_x.windows[min(work.x / 16u + warp_column() * TILES + tile, (work.width() - 1) / 16u)];
            columns[tile] = (x_window.start - rows.left + 16 * first_k_step) * Fetcher::PIXEL;
            operands[tile] = x_window.operand + first_k_step;
            UNROLL for (int k_step = 0; k_step < HELD; k_step++) load_horizontal(tile, k_step, held[tile][k_step]);
        }
        windows = input.band_y.windows[min(work.y / 16u + threadIdx.x % 32, (work.height() - 1) / 16u)];
        if (work.y + threadIdx.x % 32 * 16 >= work.height()) windows.start = windows.end;  // so nothing is kept for it
        window = window_of(0);
        load(input.band_y, window.operand, upcoming);
        frontier = window.start;
        kept = shared_base() + buffers.kept + threadIdx.x / 32 * buffers.kept_size + threadIdx.x % 32 * 16;
    }

    INLINE void filter_horizontally(int stage, int top, int tile, Chunk &chunk) const {
        float sums[COUNT][2][4];
        UNROLL for (int i = 0; i < COUNT * 8; i++) (&sums[0][0][0])[i] = -EXCESS;
        const auto add_k_step = [&](int k_step, const Weights &weights) {
            UNROLL for (int half = 0; half < 2; half++) {
                typename Fetcher::Operand operand;
                rows.read(stage, top, columns[tile], k_step, half, operand);
                UNROLL for (int c = 0; c < COUNT; c++) multiply_add(sums[c][half], weights, operand[c]);
            }
        };
        const auto stream_k_step = [&](int k_step) {
            Weights weights;
            load_horizontal(tile, k_step, weights);
            add_k_step(k_step, weights);
        };
        UNROLL for (int k_step = 0; k_step < HELD; k_step++) add_k_step(k_step, held[tile][k_step]);
        if constexpr (K_STEPS == 0) {
            _Pragma("unroll (Fetcher::RAW ? 4 : 1)")
            for (int k_step = HELD; k_step < share; k_step++) stream_k_step(k_step);
        } else {
            UNROLL for (int k_step = HELD; k_step < K_STEPS; k_step++) stream_k_step(k_step);
        }
        UNROLL for (int c = 0; c < COUNT; c++) {
            u32 terms[4][TERMS];
            UNROLL for (int i = 0; i < 4; i++)
                split(sums[c][i / 2][i % 2 * 2], sums[c][i / 2][i % 2 * 2 + 1], terms[i]);
            UNROLL for (int i = 0; i < TERMS; i++)
                chunk[c][i] =
                    make_uint4(terms[0][i], terms[TRANSPOSED ? 1 : 2][i], terms[TRANSPOSED ? 2 : 1][i], terms[3][i]);
        }
    }

    // Swapping the operands transposes the product, so a rotation costs nothing.
    static INLINE void filter_vertically(const Weights &weights, const Chunk &chunk, float (&sums)[SLOTS][2][4]) {
        UNROLL for (int c = 0; c < COUNT; c++) {
            UNROLL for (int half = 0; half < 2; half++) {
                uint2 second[TERMS];
                UNROLL for (int i = 0; i < TERMS; i++) {
                    const uint4 w = weights[i], v = chunk[c][i];
                    second[i] = TRANSPOSED ? (half ? make_uint2(w.y, w.w) : make_uint2(w.x, w.z))
                                           : (half ? make_uint2(v.z, v.w) : make_uint2(v.x, v.y));
                }
                multiply_add(sums[In::slot(c)][half], TRANSPOSED ? chunk[c] : weights, second);
            }
        }
    }

    template <class Action>
    static INLINE void for_each_sum(Sums &sums, Action act) {
        UNROLL for (int i = 0; i < TILES * COUNT * 8; i++)
            act(i, sums[i / 8 / COUNT][In::slot(i / 8 % COUNT)][i / 4 % 2][i % 4]);
    }

    // Adds the chunk at row `top` into `sums`. One that is not KEPT is new, and is kept if the next row needs it.
    template <bool KEPT>
    INLINE void add_chunk(int top, int next_operand, Sums &sums) {
        Weights weights;
        UNROLL for (int i = 0; i < TERMS; i++) weights[i] = upcoming[i];
        load(input.band_y, next_operand, upcoming);
        constexpr int VECTORS = COUNT * TERMS;
        const int at = kept_end - (KEPT ? (frontier - top) * (KEPT_BYTES / 16) : 0);
        uint4 *place = shared_at<uint4>(kept + at + (at < 0 ? buffers.kept_size : 0));
        if (!KEPT && top >= window.start)
            kept_end = kept_end + KEPT_BYTES == buffers.kept_size ? 0 : kept_end + KEPT_BYTES;
        const int stage = KEPT ? 0 : rows.advance();
        UNROLL for (int tile = 0; tile < TILES; tile++) {
            Chunk chunk;
            if (!KEPT) filter_horizontally(stage, top, tile, chunk);
            UNROLL for (int i = 0; i < VECTORS; i++) {
                if (KEPT)
                    (&chunk[0][0])[i] = place[(tile * VECTORS + i) * 32];
                else if (top >= window.start)
                    place[(tile * VECTORS + i) * 32] = (&chunk[0][0])[i];
            }
            filter_vertically(weights, chunk, sums[tile]);
        }
    }

    // Filters a row of tiles into `sums`, in which [j][2h + e] is row g + 8h, column 4t + 2j + e of the result.
    INLINE void filter(int tile_row, Sums &sums) {
        int top = window.start, operand = window.operand;
        const int bottom = window.end;
        window = window_of(tile_row + 1);
        const auto next_operand = [&] { return top + 16 == bottom ? window.operand : ++operand; };
        for_each_sum(sums, [](int, float &sum) { sum = Fetcher::START; });
        if (top < frontier) {  // Written out, the first product takes its starting sums from constants for free.
            add_chunk<true>(top, next_operand(), sums);
            NO_UNROLL for (top += 16; top < frontier; top += 16) add_chunk<true>(top, next_operand(), sums);
        }
        NO_UNROLL for (; top < bottom; top += 16) add_chunk<false>(top, next_operand(), sums);
        frontier = bottom;
        if constexpr (SPLIT > 1) {
            float *mine =
                shared_at<float>(shared_base() + buffers.partial) + threadIdx.x / 32 * PARTIAL_SUMS + threadIdx.x % 32;
            if (warp_part()) for_each_sum(sums, [&](int i, float &sum) { mine[32 * i] = sum; });
            __syncthreads();
            UNROLL for (int part = 1; part < SPLIT; part++) {
                if (!warp_part())
                    for_each_sum(sums, [&](int i, float &sum) { sum += mine[part * PARTIAL_SUMS + 32 * i]; });
            }
            __syncthreads();
        }
        for_each_sum(sums, [](int, float &sum) { sum = Fetcher::value(sum); });
    }
};

template <class P>
struct Filter<P, Absent> {
    INLINE Filter(const Work &, int) {}
    INLINE void filter(int, float (&)[P::TILES][SLOTS][2][4]) {}
};

template <class P>
struct TensorCore {
    INLINE void run(const Work &work) {
        Filter<P, typename P::First> first(work, 0);
        Filter<P, typename P::Second> second(work, 1);
        const int x = work.x + warp_column() * P::TILES * 16, end = min(work.y + work.tile_height, work.height());
        Results<P> results(work, x);
        NO_UNROLL for (int y = work.y; y < end; y += 16) {
            float sums[P::TILES][SLOTS][2][4] = {};
            first.filter((y - work.y) / 16u, sums);
            second.filter((y - work.y) / 16u, sums);
            if (x < work.width() && warp_part() == 0) results.store(y, y + 16 >= end, sums);
        }
    }
};

extern "C" __global__ void __maxnreg__(REGISTERS) resample(const IN_PLACE Launch launch) {
    dispatch<TensorCore, PASS_TYPES>(launch);
}
