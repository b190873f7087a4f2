// Brings one input's source rows through shared memory, a chunk of 16 at a time, and hands them to a warp as mma
// operands. The whole block fetches, several chunks ahead of where it reads.
//
// Copies need aligned addresses, so a row lands as far into its line of shared memory as it was past a boundary.
// Chunks are 16 pitches apart, so that shift is the same for a lane in every chunk.

// Integers enter the products as (code - CENTRE) / UNIT, which uses a half's sign as one more bit.
constexpr bool WIDE = SOURCE_DEPTH > 10;
constexpr float CENTRE = SOURCE_IS_FLOAT ? 0 : WIDE ? 128 : 1 << (SOURCE_DEPTH - 1);
constexpr float UNIT = SOURCE_IS_FLOAT ? 1 : 1 << (SOURCE_SHIFT + (WIDE ? SOURCE_DEPTH - 8 : 0));
// The half whose bits are 0x6400 | code is 1024 + code. Where a warp's weights sum to one and are single halves, the
// sum starts at minus this excess; otherwise it is taken off each sample.
constexpr u32 HALVES_1024 = 0x64006400;
constexpr float EXCESS = TERMS == 1 && SPLIT == 1 ? 1024 + CENTRE : 0;
// Values that went through `Before` are near 0 to 1. This lifts the darkest clear of a half's denormals.
constexpr float LIFT = TERMS == 2 ? 256 : 1;

// The threads that share a row take its 16-byte pieces in turn, so each one's are APART bytes apart.
constexpr int ROW_THREADS = WARPS * 32 / 16, APART = ROW_THREADS * 16;

template <class P, class In>
struct Rows {
    using Read = typename In::Read;
    static constexpr bool RAW = In::Before::EMPTY;
    static constexpr int PIXEL = Read::CHANNELS * SOURCE_BYTES, WORDS = PIXEL;  // a lane reads four pixels
    static constexpr int SOURCE_TERMS = !RAW || SOURCE_BYTES == 4 ? TERMS : !SOURCE_IS_FLOAT && WIDE ? 2 : 1;
    // About how many pieces of a row fall to a thread.
    static constexpr int WANTED = (P::TILES * (In::K_STEPS ? In::K_STEPS : 4) * PIXEL + 1) / 2;
    static constexpr int BURST = WANTED < 8 ? WANTED : 8;
    static_assert(STAGES * Read::PLANES * 16 == In::Sizes::LINES, "source lines differ in number from tiling.py's");
    using Operand = uint2[In::COUNT][SOURCE_TERMS];

    // What this thread fetches of one plane. Positions are bytes from its first piece of 16.
    struct Fetch {
        const u8 *from, *lowest;   // its next piece, and the array's first byte
        int whole, readable, end;  // where whole pieces, the row and the wanted bytes end
    };

    const Work &work;
    const Input &input;
    const int left, chunk_bytes;
    Fetch fetches[Read::PLANES];
    int row, rows_left;              // this thread's next row, and how many rows the block has yet to fetch
    int stage;                       // the offset of the chunk that is filled next
    u32 to, lines[Read::PLANES][2];  // in the first chunk: this thread's first piece; its pixels of rows g and g + 8

    // Fetches `pixels` from column `left`, in rows `top` to `bottom`. What lies outside the crop has zero weight, so
    // any integer will do there, but floats are zeroed because one might be a NaN.
    INLINE Rows(const Work &work, int index, int left, int pixels, int top, int bottom)
        : work(work),
          input(work.inputs[index]),
          left(left),
          chunk_bytes(Read::PLANES * 16 * work.pass.buffers[index].row_pitch) {
        const u32 base = shared_base() + work.pass.buffers[index].rows;
        const int line_pitch = work.pass.buffers[index].row_pitch, piece = threadIdx.x % ROW_THREADS * 16;
        const int last_row = input.params.src_height - 1;
        row = top + threadIdx.x / ROW_THREADS;
        rows_left = bottom - top;
        stage = 0;
        to = base + (row - top) * line_pitch + piece;
        UNROLL for (int p = 0; p < Read::PLANES; p++) {
            const i64 pitch = input.planes[p].strides.pitch;
            const u8 *origin = work.origin(input, p);
            const auto start = [&](int y) {
                return origin + left * PIXEL + (input.band_y.reversed ? last_row - y : y) * pitch;
            };
            const u32 boundary = pitch & 1 ? 15 : 31;  // Pieces that straddle 32-byte sectors would fetch some twice.
            const int head_bytes = (u64(start(row)) & boundary) - piece;
            const int readable = head_bytes + row_bytes(p) - left * PIXEL;
            const int end = head_bytes + pixels * PIXEL;
            fetches[p] = {start(row) - head_bytes, origin + min(pitch, 0ll) * last_row, min(readable - 15, end),
                          readable, end};
            UNROLL for (int half = 0; half < 2; half++) {
                const int y = threadIdx.x % 32 / 4 + 8 * half;
                lines[p][half] =
                    base + (p * 16 + y) * line_pitch + (u64(start(top + y)) & boundary) + threadIdx.x % 4 * 4 * PIXEL;
            }
        }
        NO_UNROLL for (int ahead = 1; ahead < STAGES; ahead++) fetch();
    }

    INLINE int following(int offset) const {
        return offset + chunk_bytes == STAGES * chunk_bytes ? 0 : offset + chunk_bytes;
    }

    // Fetches the pieces from `at` on, any of which may lie partly or wholly outside the picture or the array.
    INLINE void fetch_edges(int p, u32 line, int at, bool inside) const {
        const Fetch &f = fetches[p];
        const i64 pitch = input.planes[p].strides.pitch;
        const u8 *highest = f.lowest + max(pitch, -pitch) * (input.params.src_height - 1) + row_bytes(p);
        NO_UNROLL for (; at < f.end; at += APART) {
            const u8 *from = f.from + at;
            const int bytes = inside ? min(f.readable - at, 16) : 0;
            if (bytes <= 0) {
                if (SOURCE_IS_FLOAT) *shared_at<uint4>(line + at) = {};
            } else if (from >= f.lowest && from + 16 <= highest) {
                copy_async(line + at, from, bytes);
            } else {  // Unrolled, this rare case would crowd the common ones out of the instruction cache.
                *shared_at<uint4>(line + at) = {};
                NO_UNROLL for (int i = from < f.lowest ? f.lowest - from : 0; i < bytes; i++)
                    *shared_at<u8>(line + at + i) = from[i];
            }
        }
    }

    INLINE int row_bytes(int p) const { return (input.params.src_width - 1) * PIXEL + Read::used(p) * SOURCE_BYTES; }

    INLINE void fetch() {
        if (rows_left > 0) {
            const bool inside = u32(row) < u32(input.params.src_height);
            UNROLL for (int p = 0; p < Read::PLANES; p++) {
                Fetch &f = fetches[p];
                const u32 line = to + stage + p * (chunk_bytes / Read::PLANES);
                int rest = 0;
                if (inside && f.from >= f.lowest) {
                    const u8 *from = f.from;
                    NO_UNROLL for (int at = 0; at < f.whole; at += BURST * APART, from += BURST * APART) {
                        UNROLL for (int i = 0; i < BURST * APART; i += APART) {
                            if (i < f.whole - at) copy_async(line + at + i, from + i);
                        }
                    }
                    rest = f.whole < f.end ? max(f.whole + APART - 1, 0) / APART * APART : f.end;
                }
                if (rest < f.end) fetch_edges(p, line, rest, inside);
                f.from += input.planes[p].strides.pitch * (input.band_y.reversed ? -16 : 16);
            }
            row += 16;
            rows_left -= 16;
        }
        stage = following(stage);
        commit_copies();
    }

    // Waits for the next chunk and returns its offset. The chunk before it makes room for another.
    INLINE int advance() {
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch();
        return stage;
    }

    static INLINE void load(u32 at, int skip, u32 (&words)[WORDS]) {
        if constexpr (ALIGNED) {
            constexpr int AT_ONCE = WORDS % 4 == 0 ? 4 : WORDS % 2 == 0 ? 2 : 1;
            using Vector = typename Unsigned<4 * AT_ONCE>::Type;
            UNROLL for (int i = 0; i < WORDS / AT_ONCE; i++)
                ((Vector *)words)[i] = shared_at<Vector>(at)[skip / (4 * AT_ONCE) + i];
        } else {
            const u32 *aligned = shared_at<u32>(at & ~3) + skip / 4;
            UNROLL for (int i = 0; i < WORDS; i++)
                words[i] = SOURCE_BYTES == 4 ? aligned[i] : __funnelshift_r(aligned[i], aligned[i + 1], at * 8);
        }
    }

    // Samples `a` and `b` of `words`, as the terms of two halves.
    static INLINE void convert(const u32 (&words)[WORDS], int a, int b, u32 (&terms)[SOURCE_TERMS]) {
        constexpr int EACH = 4 / SOURCE_BYTES;
        const u32 first = words[a / EACH], second = words[b / EACH];
        if constexpr (SOURCE_BYTES == 4) {
            split(__uint_as_float(first), __uint_as_float(second), terms);
        } else if constexpr (SOURCE_BYTES == 1) {
            terms[0] = a / 4 == b / 4
                           ? __byte_perm(first, HALVES_1024, 0x5050 | a % 4 | b % 4 << 8)
                           : __byte_perm(first, second, 0x400 | a % 4 | b % 4 << 8) & 0x00ff00ff | HALVES_1024;
        } else {
            const u32 pair =
                Read::CHANNELS == 1 ? first : __byte_perm(first, second, 0x5410 + a % 2 * 0x22 + b % 2 * 0x2200);
            if constexpr (SOURCE_IS_FLOAT) {
                terms[0] = pair;
            } else if constexpr (!WIDE) {
                terms[0] = pair >> SOURCE_SHIFT & 0x03ff03ff | HALVES_1024;
            } else {  // The high byte is the first term. The low one is 256ths, which is how the half 4 counts.
                const u32 top =
                    pair << (16 - SOURCE_DEPTH - SOURCE_SHIFT) & (0xffff0000 >> SOURCE_DEPTH & 0xffff) * 0x10001;
                terms[0] = __byte_perm(top, HALVES_1024, 0x5351);
                terms[1] = subtract_halves(__byte_perm(top, 0x44004400, 0x5250), 0x44004400);
            }
        }
        if (!SOURCE_IS_FLOAT && !EXCESS) terms[0] = subtract_halves(terms[0], HALVES_1024 + u32(CENTRE) * 0x10001);
    }

    // Component `c` of a pixel, from its plane's words.
    INLINE float sample(const u32 (&words)[WORDS], int pixel, int c) const {
        const int byte = (pixel * Read::CHANNELS + Read::channel(c)) * SOURCE_BYTES;
        if (SOURCE_BYTES > 1) return sample_value(input, SourceBits(words[byte / 4] >> byte % 4 * 8));
        // One instruction both picks the byte and puts it in a float's mantissa.
        return __uint_as_float(__byte_perm(words[byte / 4], 0x4b000000, 0x7440 | byte % 4)) - 0x1p23f;
    }

    // The lane's four pixels of row g + 8 * half, `k_step` times 16 pixels on from the byte `column` of the chunk
    // that is at `stage` and starts at row `top`.
    INLINE void read(int stage, int top, int column, int k_step, int half, Operand &operand) const {
        alignas(16) u32 words[Read::PLANES][WORDS];
        UNROLL for (int p = 0; p < Read::PLANES; p++)
            load(stage + column + lines[p][half], k_step * 16 * PIXEL, words[p]);
        Pixel v[4] = {};
        if constexpr (!RAW) {
            UNROLL for (int i = 0; i < 4 * Read::COUNT; i++)
                v[i % 4][Read::slot(i / 4)] = sample(words[Read::plane(i / 4)], i % 4, i / 4);
            const int x = left + u32(column) / PIXEL + 16 * k_step + threadIdx.x % 4 * 4;
            const int y = top + 8 * half + threadIdx.x % 32 / 4;
            prepare<In>(work, input, x, input.band_y.reversed ? input.params.src_height - 1 - y : y, v);
        }
        UNROLL for (int pair = 0; pair < 2; pair++) {
            UNROLL for (int c = 0; c < In::COUNT; c++) {
                u32 terms[SOURCE_TERMS];
                const int first = 2 * pair * Read::CHANNELS + Read::channel(c);
                if constexpr (RAW)
                    convert(words[Read::plane(c)], first, first + Read::CHANNELS, terms);
                else
                    split(v[2 * pair][In::slot(c)] * LIFT, v[2 * pair + 1][In::slot(c)] * LIFT, terms);
                UNROLL for (int i = 0; i < SOURCE_TERMS; i++) (pair ? operand[c][i].y : operand[c][i].x) = terms[i];
            }
        }
    }

    // The filtered value for which a finished sum stands, if the sum began at START.
    static constexpr float START = RAW && EXCESS && UNIT == 1 ? CENTRE : 0;
    static INLINE float value(float sum) {
        if (!RAW) return sum * (1 / LIFT);
        return UNIT == 1 && START == CENTRE ? sum : fmaf(sum, UNIT, CENTRE * UNIT);
    }
};
