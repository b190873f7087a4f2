// Brings one input's source rows through shared memory, a chunk of 16 at a time, and hands them to a warp as mma
// operands. The whole block fetches, several chunks ahead of where it reads.
//
// Copies need aligned addresses, so a row lands as far into its line of shared memory as it was past a boundary.
// Chunks are 16 pitches apart, so that shift is the same for a lane in every chunk.

// Integers enter the products as (code - CENTRE) / UNIT, which uses a half's sign as one more bit.
constexpr bool WIDE = SOURCE_DEPTH > 10;
constexpr float CENTRE = SOURCE_IS_FLOAT ? 0 : WIDE ? 128 : 1 << (SOURCE_DEPTH - 1);
constexpr float UNIT = SOURCE_IS_FLOAT ? 1 : 1 << (SOURCE_SHIFT + (WIDE ? SOURCE_DEPTH - 8 : 0));
// The half whose bits are 0x6400 | code is 1024 + code. With one term, the sum starts at minus this excess instead.
constexpr u32 HALVES_1024 = 0x64006400;
constexpr float EXCESS = TERMS == 1 ? 1024 + CENTRE : 0;
// Values that went through `Before` are near 0 to 1. This lifts the darkest clear of a half's denormals.
constexpr float LIFT = TERMS == 2 ? 256 : 1;

template <class K, class In>
struct Rows {
    static constexpr bool RAW = K::Before::EMPTY;
    static constexpr int PIXEL = In::STEP * SOURCE_BYTES, WORDS = PIXEL;  // a lane reads four pixels
    static constexpr int SOURCE_TERMS = !RAW || SOURCE_BYTES == 4 ? TERMS : !SOURCE_IS_FLOAT && WIDE ? 2 : 1;
    using Operand = uint2[In::COUNT][SOURCE_TERMS];

    const Work &work;
    const Input &input;
    const Buffers &buffers;
    int row, rows_left, fetch_stage = 0, read_stage = 0;  // of this thread's next fetch
    int left, span;                                       // the first pixel that is wanted, and how many bytes
    int line_to_fill, piece;                              // this thread's line in a chunk, and its first 16 bytes there
    const u8 *from[In::PLANES];
    int shift[In::PLANES], remaining;  // `remaining` is from the span's first pixel to the row's last
    int line[In::PLANES][2];           // where the lane's pixels start in a chunk, for rows g and g + 8

    // Fetches `pixels` from column `left`, in rows `top` to `bottom`. What lies outside the crop arrives as zeros.
    INLINE Rows(const Work &work, int index, int left, int pixels, int top, int bottom)
        : work(work), input(work.inputs[index]), buffers(work.pass.buffers[index]), left(left) {
        const u32 threads_per_row = blockDim.x / 16;
        row = top + threadIdx.x / threads_per_row, rows_left = bottom - top;
        piece = threadIdx.x % threads_per_row * 16, span = pixels * PIXEL;
        remaining = (input.params.src_width - 1 - left) * PIXEL;
        UNROLL for (int p = 0; p < In::PLANES; p++) {
            const i64 pitch = input.planes[p].strides.pitch;
            const u8 *origin = work.origin(input, p) + left * PIXEL;
            const auto start = [&](int y) { return origin + (input.band_y.reversed ? input.params.src_height - 1 - y : y) * pitch; };
            const u32 boundary = pitch & 1 ? 15 : 31;  // A copy that straddles 32-byte sectors fetches one twice.
            shift[p] = u64(start(row)) & boundary;
            from[p] = start(row) - shift[p];
            UNROLL for (int half = 0; half < 2; half++) {
                const int y = threadIdx.x % 32 / 4 + 8 * half;
                line[p][half] = (p * 16 + y) * buffers.row_pitch + (u64(start(top + y)) & boundary) + threadIdx.x % 4 * 4 * PIXEL;
            }
        }
        line_to_fill = buffers.rows + (row - top) * buffers.row_pitch;
        for (int ahead = 1; ahead < work.stages; ahead++) fetch();
    }

    INLINE int chunk_bytes() const { return In::PLANES * 16 * buffers.row_pitch; }

    INLINE void fetch() {
        if (rows_left > 0) {
            const bool inside = u32(row) < u32(input.params.src_height);
            UNROLL for (int p = 0; p < In::PLANES; p++) {
                const i64 pitch = input.planes[p].strides.pitch;
                const int to = line_to_fill + fetch_stage * chunk_bytes() + p * 16 * buffers.row_pitch;
                const int readable = inside ? shift[p] + remaining + In::used(p) * SOURCE_BYTES : 0;
                const u8 *lowest = work.origin(input, p) + min(pitch, 0ll) * (input.params.src_height - 1);
                int at = piece;
                if (inside && from[p] + at < lowest) {  // Rounding down would reach below the array.
                    NO_UNROLL for (int i = at; i < at + 16; i++) shared[to + i] = from[p] + i >= lowest && i < readable ? from[p][i] : 0;
                    at += blockDim.x;
                }
                NO_UNROLL for (; at < shift[p] + span; at += blockDim.x) copy_async(to + at, from[p] + at, max(min(readable - at, 16), 0));
                from[p] += input.band_y.reversed ? -16 * pitch : 16 * pitch;
            }
            row += 16, rows_left -= 16;
            fetch_stage = fetch_stage + 1 == work.stages ? 0 : fetch_stage + 1;
        }
        commit_copies();
    }

    // Waits for the next chunk and returns where it is. The chunk before it makes room for another.
    INLINE int advance() {
        work.stages == 2 ? await_copies<0>() : work.stages == 3 ? await_copies<1>() : await_copies<2>();
        __syncthreads();
        fetch();
        const int chunk = buffers.rows + read_stage * chunk_bytes();
        read_stage = read_stage + 1 == work.stages ? 0 : read_stage + 1;
        return chunk;
    }

    static INLINE void load(int at, int skip, u32 (&words)[WORDS]) {
        if constexpr (ALIGNED) {
            constexpr int AT_ONCE = WORDS % 4 == 0 ? 4 : WORDS % 2 == 0 ? 2 : 1;
            using Vector = typename Unsigned<4 * AT_ONCE>::Type;
            UNROLL for (int i = 0; i < WORDS / AT_ONCE; i++) ((Vector *)words)[i] = ((const Vector *)(shared + at + skip))[i];
        } else {
            const u32 *aligned = (const u32 *)(shared + (at & ~3) + skip);
            UNROLL for (int i = 0; i < WORDS; i++) words[i] = SOURCE_BYTES == 4 ? aligned[i] : __funnelshift_r(aligned[i], aligned[i + 1], at * 8);
        }
    }

    // Samples `a` and `b` of `words`, as the terms of two halves.
    static INLINE void convert(const u32 (&words)[WORDS], int a, int b, u32 (&terms)[SOURCE_TERMS]) {
        constexpr int EACH = 4 / SOURCE_BYTES;
        const u32 first = words[a / EACH], second = words[b / EACH];
        if constexpr (SOURCE_BYTES == 4) {
            split(__uint_as_float(first), __uint_as_float(second), terms);
        } else if constexpr (SOURCE_BYTES == 1) {
            terms[0] = a / 4 == b / 4 ? __byte_perm(first, HALVES_1024, 0x5050 | a % 4 | b % 4 << 8)
                                      : __byte_perm(first, second, 0x400 | a % 4 | b % 4 << 8) & 0x00ff00ff | HALVES_1024;
        } else {
            const u32 pair = In::STEP == 1 ? first : __byte_perm(first, second, 0x5410 + a % 2 * 0x22 + b % 2 * 0x2200);
            if constexpr (SOURCE_IS_FLOAT) {
                terms[0] = pair;
            } else if constexpr (!WIDE) {
                terms[0] = pair >> SOURCE_SHIFT & 0x03ff03ff | HALVES_1024;
            } else {  // The high byte is the first term. The low one is 256ths, which is how the half 4 counts.
                const u32 top = pair << (16 - SOURCE_DEPTH - SOURCE_SHIFT) & (0xffff0000 >> SOURCE_DEPTH & 0xffff) * 0x10001;
                terms[0] = __byte_perm(top, HALVES_1024, 0x5351);
                terms[1] = subtract_halves(__byte_perm(top, 0x44004400, 0x5250), 0x44004400);
            }
        }
        if (!SOURCE_IS_FLOAT && TERMS > 1) terms[0] = subtract_halves(terms[0], HALVES_1024 + u32(CENTRE) * 0x10001);
    }

    // The lane's four pixels of row g + 8 * half, `step` times 16 pixels on from the byte `column` of a chunk.
    INLINE void read(int column, int step, int half, Operand &operand) const {
        alignas(16) u32 words[In::PLANES][WORDS];
        UNROLL for (int p = 0; p < In::PLANES; p++) load(column + line[p][half], step * 16 * PIXEL, words[p]);
        UNROLL for (int pair = 0; pair < 2; pair++) {
            Pixel v[2] = {};
            if constexpr (!RAW) {
                UNROLL for (int i = 0; i < 2; i++) {
                    UNROLL for (int c = 0; c < In::COUNT; c++) {
                        const int byte = ((2 * pair + i) * In::STEP + In::channel(c)) * SOURCE_BYTES;
                        v[i][In::slot(c)] = sample_value(input, SourceBits(words[In::plane(c)][byte / 4] >> byte % 4 * 8));
                    }
                    K::Before::apply(work.pass, v[i]);
                }
            }
            UNROLL for (int c = 0; c < In::COUNT; c++) {
                u32 terms[SOURCE_TERMS];
                const int sample = 2 * pair * In::STEP + In::channel(c);
                if constexpr (RAW)
                    convert(words[In::plane(c)], sample, sample + In::STEP, terms);
                else
                    split(v[0][In::slot(c)] * LIFT, v[1][In::slot(c)] * LIFT, terms);
                UNROLL for (int i = 0; i < SOURCE_TERMS; i++) (pair ? operand[c][i].y : operand[c][i].x) = terms[i];
            }
        }
    }

    // The filtered value for which a finished sum stands, if the sum began at START.
    static constexpr float START = RAW && TERMS == 1 && UNIT == 1 ? CENTRE : 0;
    static INLINE float value(float sum) {
        if (!RAW) return sum * (1 / LIFT);
        return UNIT == 1 && START == CENTRE ? sum : fmaf(sum, UNIT, CENTRE * UNIT);
    }
};
