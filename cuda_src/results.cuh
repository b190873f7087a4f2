// Takes a warp's filtered tiles to memory. A lane holds four pixels of a row, too few for an efficient store, so
// dense results go through the warp's own patch of shared memory and leave in whole rows.

INLINE u32 narrowed_pair(int low, int high) {
    const float a = __int_as_float(low), b = __int_as_float(high);
    if (!TARGET_PEAK) return TARGET_IS_BFLOAT ? to_bfloats(a, b) : to_halves(a, b);
    return __byte_perm(saturated(low), saturated(high), 0x5410) << TARGET_SHIFT;
}

template <class P>
struct Results {
    using Out = typename P::Out;
    using Sums = float[P::TILES][SLOTS][2][4];
    static constexpr bool DENSE = Out::COUNT == Out::PLANES * Out::CHANNELS;
    static constexpr int PIXEL = DENSE ? Out::CHANNELS * TARGET_BYTES : 1, WORDS = PIXEL;  // a lane writes four pixels
    static constexpr int AT_ONCE = WORDS % 4 == 0 ? 4 : WORDS % 2 == 0 ? 2 : 1;
    static constexpr int GATHERED = P::GATHERED;
    static constexpr int ROWS = TRANSPOSED ? 16 * P::TILES : 16, COLUMNS = 16 * (TRANSPOSED ? GATHERED : P::TILES);
    // Four lanes store 16 * AT_ONCE bytes of a row. A pitch that is an odd multiple of that avoids bank conflicts.
    static constexpr int LINE = COLUMNS * PIXEL, PITCH = (LINE / (16 * AT_ONCE) + 1 | 1) * 16 * AT_ONCE;
    static constexpr int PATCH_BYTES = Out::PLANES * ROWS * PITCH;
    static_assert(!DENSE || PATCH_BYTES == P::PATCH_BYTES, "a patch differs in size from tiling.py's");

    const Work &work;
    const int x, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const u32 patch = shared_base() + work.pass.staging + threadIdx.x / 32 / SPLIT * Out::PLANES * ROWS * PITCH;
    u8 *corners[Out::PLANES];  // where the next patch goes

    INLINE Results(const Work &work, int x) : work(work), x(x) {
        UNROLL for (int p = 0; p < Out::PLANES; p++)
            corners[p] = work.address(p, TRANSPOSED ? work.y : x, TRANSPOSED ? x : work.y);
    }

    // Where in the patch the lane's pixel `i` of row g + 8 * half of a tile belongs, as (column, row).
    INLINE int2 position(int tile, int half, int i) const {
        return make_int2(4 * t + i + (TRANSPOSED ? 0 : 16 * tile), g + 8 * half + (TRANSPOSED ? 16 * tile : 0));
    }

    static INLINE void gather(const Sums &sums, int tile, int half, int i, Pixel &v) {
        UNROLL for (int slot = 0; slot < SLOTS; slot++) v[slot] = sums[tile][slot][i / 2][2 * half + i % 2];
    }

    INLINE void store(int y, bool is_last, const Sums &sums) {
        const int waiting = (y - work.y) % u32(16 * GATHERED), left = TRANSPOSED ? y : x, top = TRANSPOSED ? x : y;
        UNROLL for (int tile = 0; tile < P::TILES; tile++) {
            UNROLL for (int half = 0; half < 2; half++) {
                if constexpr (DENSE) {
                    stage(left, top, waiting, tile, half, sums);
                } else {
                    UNROLL for (int i = 0; i < 4; i++) {
                        Pixel v;
                        gather(sums, tile, half, i, v);
                        const int2 at = position(tile, half, i);
                        store_pixel<P>(work, x + (TRANSPOSED ? at.y : at.x), y + (TRANSPOSED ? at.x : at.y), v);
                    }
                }
            }
        }
        if (DENSE && (is_last || waiting + 16 == 16 * GATHERED)) {
            __syncwarp();
            UNROLL for (int p = 0; p < Out::PLANES; p++)
                copy_out(p, left - waiting, top, TRANSPOSED ? waiting + 16 : COLUMNS);
            __syncwarp();
        }
        if constexpr (SOURCE_IS_FLOAT && P::Second::COUNT == 0) repair(y, sums);
    }

    INLINE void stage(int left, int top, int waiting, int tile, int half, const Sums &sums) const {
        const int2 at = position(tile, half, 0);
        float4 thresholds = {};
        if (P::DITHERED) thresholds = __ldg((const float4 *)work.dither + (g + 8 * half) * 4 + t);
        u32 samples[Out::PLANES][4 * Out::CHANNELS];
        UNROLL for (int i = 0; i < 4; i++) {
            Pixel v;
            u32 bits[Out::COUNT];
            gather(sums, tile, half, i, v);
            finish<P>(work, left + at.x + i, top + at.y, (&thresholds.x)[i], v, bits);
            UNROLL for (int c = 0; c < Out::COUNT; c++)
                samples[Out::plane(c)][i * Out::CHANNELS + Out::channel(c)] = bits[c];
        }
        UNROLL for (int p = 0; p < Out::PLANES; p++) {
            alignas(16) u32 words[WORDS];
            UNROLL for (int i = 0; i < WORDS; i++) {
                const u32 *s = samples[p] + i * 4 / TARGET_BYTES;
                if constexpr (TARGET_BYTES == 4) words[i] = s[0];
                if constexpr (TARGET_BYTES == 2) words[i] = narrowed_pair(s[0], s[1]);
                if constexpr (TARGET_BYTES == 1) words[i] = to_saturated_bytes(s[0], s[1], s[2], s[3]);
            }
            using Vector = typename Unsigned<4 * AT_ONCE>::Type;
            Vector *to = shared_at<Vector>(patch + (p * ROWS + at.y) * PITCH + (waiting + at.x) * PIXEL);
            UNROLL for (int i = 0; i < WORDS / AT_ONCE; i++) to[i] = ((const Vector *)words)[i];
        }
    }

    INLINE void copy_out(int p, int left, int top, int columns) {
        u8 *to = corners[p];
        const int pitch = work.pass.target[p].pitch;  // The host has checked that a patch spans under 2 GiB.
        corners[p] += TRANSPOSED ? LINE : 16 * pitch;
        const u32 from = patch + p * ROWS * PITCH;
        const int rows = min(work.result().dst_height - top, ROWS);
        const int bytes = min(work.result().dst_width - left, columns) * PIXEL;
        if (((u32(u64(to)) | pitch | bytes) & 15) == 0) {
            UNROLL for (int first = 0; first < ROWS * LINE / 16; first += 32) {
                const int row = u32(first + lane) / (LINE / 16), at = u32(first + lane) % (LINE / 16) * 16;
                const uint4 piece = *shared_at<uint4>(from + (ROWS * LINE % 512 ? row % ROWS : row) * PITCH + at);
                if (row < rows && at < bytes) __stcs((uint4 *)(to + (row * pitch + at)), piece);
            }
        } else {
            copy_out_unaligned(to, pitch, from, rows, bytes);
        }
    }

    // Stores the whole words that each row covers, and then the bytes at its ends.
    INLINE void copy_out_unaligned(u8 *first_row, int pitch, u32 from, int rows, int bytes) const {
        constexpr int LANES = LINE >= 48 ? 16 : LINE >= 32 ? 8 : 4;
        const auto head_of = [&](const u8 *to) { return TARGET_BYTES == 4 ? 0 : int(-u64(to) & 3); };
        u8 *to = first_row + lane / LANES * pitch + lane % LANES * 4;
        UNROLL for (int first = 0; first < ROWS; first += 32 / LANES, to += 32 / LANES * pitch) {
            const u32 *words = shared_at<u32>(from + lane / LANES * PITCH + lane % LANES * 4) + first * PITCH / 4;
            const int head = head_of(to), room = first + lane / LANES < rows ? bytes - head - lane % LANES * 4 : 0;
            UNROLL for (int at = 0; at < LINE; at += 4 * LANES) {
                // Every line has a spare word after it. Lanes past that read the line's start, and store nothing.
                const u32 *word =
                    words + (at + 4 * LANES <= LINE || at + lane % LANES * 4 < LINE ? at / 4 : -(lane % LANES));
                const u32 value = TARGET_BYTES == 4 ? word[0] : __funnelshift_r(word[0], word[1], 8 * head);
                if (at + 4 <= room) *(u32 *)(to + head + at) = value;
            }
        }
        if (TARGET_BYTES == 4 || ((u32(u64(first_row)) | pitch | bytes) & 3) == 0) return;
        UNROLL for (int first = 0; first < ROWS; first += 8) {
            u8 *to = first_row + (first + g) * pitch;
            const u8 *line = shared_at<u8>(from + (first + g) * PITCH);
            const int head = min(head_of(to), bytes), tail = bytes - 1 - t;
            if (first + g < rows && t < head) to[t] = line[t];
            if (first + g < rows && t < (bytes - head) % 4) to[tail] = line[tail];
        }
    }

    // A product spreads a NaN or an infinity over its whole tile, and a half can overflow. A lane that finds either
    // does its pixels again from the plain tables, where only the filter's own taps count.
    INLINE void repair(int y, const Sums &sums) const {
        using In = typename P::First;
        float probe = 0;
        UNROLL for (int tile = 0; tile < P::TILES; tile++) {
            UNROLL for (int i = 0; i < In::COUNT * 8; i++)
                probe = fmaf(sums[tile][In::slot(i / 8)][i / 4 % 2][i % 4], 0, probe);
        }
        if (probe == 0) return;
        const Input &input = work.inputs[0];
        const int taps_x = input.params.filter_size, taps_y = input.filter_size_y;
        NO_UNROLL for (int n = 0; n < P::TILES * 8; n++) {
            const int2 at = position(n / 8, n / 4 % 2, n % 4);
            const int out_x = x + (TRANSPOSED ? at.y : at.x), out_y = y + (TRANSPOSED ? at.x : at.y);
            if (out_x >= work.width() || out_y >= work.height()) continue;
            Pixel total = {};
            NO_UNROLL for (int j = 0; j < taps_y; j++) {
                Pixel row = {}, v;
                NO_UNROLL for (int i = 0; i < taps_x; i++) {
                    read_pixel<In>(work, input, ((const int *)input.params.offsets)[out_x] + i,
                                   input.offsets_y[out_y] + j, v);
                    const float weight = ((const float *)input.params.weights)[out_x * taps_x + i];
                    UNROLL for (int slot = 0; slot < SLOTS; slot++) row[slot] = fmaf(weight, v[slot], row[slot]);
                }
                UNROLL for (int slot = 0; slot < SLOTS; slot++)
                    total[slot] = fmaf(input.weights_y[out_y * taps_y + j], row[slot], total[slot]);
            }
            store_pixel<P>(work, out_x, out_y, total);
        }
    }
};
