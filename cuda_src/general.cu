// The general kernel: float32 arithmetic on the tables as they are, for any format, ratio, strides and GPU.
//
// A block of 8 warps makes a tile of up to 32x32 outputs. It walks down the source rows under the tile, 32 at a
// time: each warp filters 4 of them horizontally into shared memory, then adds them into 4 rows of outputs.
// Narrower tiles share each output's taps among several lanes, so a strong reduction still fills the warp.

constexpr int SIDE = 32, ROWS = SIDE / WARPS;

template <class P>
struct General {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Pixel outputs[ROWS] = {};

    static INLINE float &filtered(int c, int row, int column) {
        return ((float *)shared)[(c * SIDE + row) * SIDE + column];
    }

    template <class In>
    INLINE void filter_rows(const Work &work, const Input &input, int top, int bottom) const {
        const int lanes = 32 / work.pass.tile_width, column = lane / lanes, taps = input.params.filter_size;
        const int x = min(work.x + column, work.width() - 1), left = __ldg((const int *)input.params.offsets + x);
        const float *weights = (const float *)input.params.weights + i64(x) * taps;
        float sums[ROWS][In::COUNT] = {};
        for (int k = lane % lanes; k < taps; k += lanes) {
            const float weight = __ldg(weights + k);
            UNROLL for (int r = 0; r < ROWS; r++) {
                Pixel v;
                read_pixel<In>(work, input, left + k, min(top + warp * ROWS + r, bottom - 1), v);
                UNROLL for (int c = 0; c < In::COUNT; c++) sums[r][c] = fmaf(weight, v[In::slot(c)], sums[r][c]);
            }
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            UNROLL for (int c = 0; c < In::COUNT; c++) {
                for (int apart = 1; apart < lanes; apart *= 2) sums[r][c] += __shfl_xor_sync(~0u, sums[r][c], apart);
                if (lane % lanes == 0) filtered(c, warp * ROWS + r, column) = sums[r][c];
            }
        }
    }

    template <class In>
    INLINE void filter(const Work &work, const Input &input) {
        static_assert(In::COUNT * SIDE * SIDE * sizeof(float) <= FILTERED_BYTES, "tiling.py reserves too little");
        const int taps = input.filter_size_y, end = min(work.y + work.tile_height, work.height());
        int first = __ldg(input.offsets_y + min(work.y + lane, end - 1)), last = first;
        UNROLL for (int apart = 1; apart < 32; apart *= 2) {
            first = min(first, __shfl_xor_sync(~0u, first, apart));
            last = max(last, __shfl_xor_sync(~0u, last, apart));
        }
        for (int top = first; top < last + taps; top += SIDE) {
            if (top + warp * ROWS < last + taps) filter_rows<In>(work, input, top, last + taps);
            __syncthreads();
            UNROLL for (int r = 0; r < ROWS; r++) {
                const int y = work.y + warp + r * WARPS;
                if (y >= end || lane >= work.pass.tile_width) continue;
                const int offset = __ldg(input.offsets_y + y);
                float sums[In::COUNT] = {};  // Summing by chunks keeps the error low over thousands of taps.
                for (int row = max(offset, top); row < min(offset + taps, top + SIDE); row++) {
                    const float weight = __ldg(input.weights_y + i64(y) * taps + (row - offset));
                    UNROLL for (int c = 0; c < In::COUNT; c++)
                        sums[c] = fmaf(weight, filtered(c, row - top, lane), sums[c]);
                }
                UNROLL for (int c = 0; c < In::COUNT; c++) outputs[r][In::slot(c)] += sums[c];
            }
            __syncthreads();
        }
    }

    INLINE void run(const Work &work) {
        filter<typename P::First>(work, work.inputs[0]);
        if constexpr (P::Second::COUNT > 0) filter<typename P::Second>(work, work.inputs[1]);
        UNROLL for (int r = 0; r < ROWS; r++) {
            if (lane < work.pass.tile_width && warp + r * WARPS < work.tile_height)
                store_pixel<P>(work, work.x + lane, work.y + warp + r * WARPS, outputs[r]);
        }
    }
};

extern "C" __global__ void __launch_bounds__(WARPS * 32) resample(const IN_PLACE Launch launch) {
    dispatch<General, PASS_TYPES>(launch);
}
