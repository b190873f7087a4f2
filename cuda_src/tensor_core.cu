// The tensor-core kernel (sm_80 and up): a separable filter as two banded matrix products, Wy * (source * Wx).
//
// A warp owns K::TILES tiles of 16x16 outputs side by side, and a block's warps stand in a row. The block walks down
// the source once. Each chunk of 16 rows is filtered horizontally into registers, which are at once the operand of
// the vertical product, so the intermediate picture never exists. Only the chunks under two rows of tiles are kept.
// The channels of a pixel end in the same lane, where the pass's steps can mix them.

template <class K, class In>
struct Filter {
    static constexpr int TILES = K::TILES, COUNT = In::COUNT, HELD = K::HELD;
    using Source = Rows<K, In>;
    using Weights = uint4[TERMS];
    using Chunk = uint4[TILES][COUNT][TERMS];  // 16 columns by 16 rows, in the order of an mma's first operand

    const Input &input;
    const int lane = threadIdx.x % 32, first_tile, last_tile;
    Source rows;
    int columns[TILES];         // where each tile's window starts in a line
    Weights held[TILES][HELD];  // the first horizontal steps; any others come from the cache each time
    int2 window;                // of the next row of tiles
    Weights upcoming;           // the next vertical step, fetched early to hide its latency
    int frontier, kept;         // the first row that is not filtered yet, and this lane's place for kept chunks

    static INLINE void load(const Band &band, int tile, int step, Weights &weights) {
        const uint4 *first = band.operands + ((tile * band.steps + step) * TERMS * 32 + threadIdx.x % 32);
        UNROLL for (int i = 0; i < TERMS; i++) weights[i] = __ldg(first + i * 32);
    }

    // The source under the block. Windows advance steadily, though leftwards in a mirrored picture.
    static INLINE Source rows_under(const Work &work, int index) {
        const Input &input = work.inputs[index];
        const auto ends = [](const Band &band, int start, int length, int size) {
            const int2 first = __ldg(band.windows + start / 16), last = __ldg(band.windows + (min(start + length, size) - 1) / 16);
            return make_int2(min(first.x, last.x), max(first.x, last.x) + 16 * last.y);
        };
        const int2 x = ends(input.band_x, work.x, work.pass.tile_width, work.width());
        const int2 y = ends(input.band_y, work.y, work.pass.tile_height, work.height());
        return Source(work, index, x.x, x.y - x.x, y.x, y.y);
    }

    INLINE Filter(const Work &work, int index)
        : input(work.inputs[index]),
          first_tile(work.x / 16 + threadIdx.x / 32 * TILES),
          last_tile((work.width() - 1) / 16),
          rows(rows_under(work, index)) {
        UNROLL for (int tile = 0; tile < TILES; tile++) {
            columns[tile] = (__ldg(input.band_x.windows + tile_index(tile)).x - rows.left) * Source::PIXEL;
            UNROLL for (int step = 0; step < HELD; step++) {
                if (step < input.band_x.steps) load(input.band_x, tile_index(tile), step, held[tile][step]);
            }
        }
        window = __ldg(input.band_y.windows + work.y / 16);
        load(input.band_y, work.y / 16, 0, upcoming);
        frontier = window.x;
        kept = rows.buffers.kept + threadIdx.x / 32 * (rows.buffers.kept_mask + 1) * 32 * sizeof(Chunk) + lane * 16;
    }

    // Tiles past the edge repeat the last one, and are not stored.
    INLINE int tile_index(int tile) const { return min(first_tile + tile, last_tile); }

    INLINE void filter_horizontally(Chunk &chunk) {
        const int base = rows.advance(), steps = input.band_x.steps;
        float sums[TILES][COUNT][2][4];
        UNROLL for (int i = 0; i < TILES * COUNT * 8; i++) (&sums[0][0][0][0])[i] = -EXCESS;
        const auto add_step = [&](int tile, int step, const Weights &weights) {
            UNROLL for (int half = 0; half < 2; half++) {
                typename Source::Operand operand;
                rows.read(base + columns[tile], step, half, operand);
                UNROLL for (int c = 0; c < COUNT; c++) multiply_add(sums[tile][c][half], weights, operand[c]);
            }
        };
        UNROLL for (int step = 0; step < HELD; step++) {
            if (step && step >= steps) break;
            UNROLL for (int tile = 0; tile < TILES; tile++) add_step(tile, step, held[tile][step]);
        }
        _Pragma("unroll (TILES == 1 && HELD >= 4 ? 4 : 1)") for (int step = HELD; step < steps; step++) {
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                Weights weights;
                load(input.band_x, tile_index(tile), step, weights);
                add_step(tile, step, weights);
            }
        }
        UNROLL for (int tile = 0; tile < TILES; tile++) {
            UNROLL for (int c = 0; c < COUNT; c++) {
                const float *sum = sums[tile][c][0];
                u32 terms[4][TERMS];
                UNROLL for (int i = 0; i < 4; i++) split(sum[2 * i], sum[2 * i + 1], terms[i]);
                UNROLL for (int i = 0; i < TERMS; i++) chunk[tile][c][i] = make_uint4(terms[0][i], terms[1][i], terms[2][i], terms[3][i]);
            }
        }
    }

    // Eight of an operand's sixteen rows, as the second operand of a product.
    static INLINE void add_product(float (&sums)[2][4], const Weights &a, const Weights &b) {
        UNROLL for (int half = 0; half < 2; half++) {
            uint2 rows[TERMS];
            UNROLL for (int i = 0; i < TERMS; i++) rows[i] = half ? make_uint2(b[i].y, b[i].w) : make_uint2(b[i].x, b[i].z);
            multiply_add(sums[half], a, rows);
        }
    }

    // Filters a row of tiles into `sums`, in which [j][2h + e] is row g + 8h, column 4t + 2j + e of the result.
    INLINE void filter(int tile_row, bool is_last, float (&sums)[TILES][SLOTS][2][4]) {
        const int2 current = window;
        const int following = tile_row + !is_last;
        window = __ldg(input.band_y.windows + following);
        UNROLL for (int tile = 0; tile < TILES; tile++) {
            UNROLL for (int i = 0; i < COUNT * 8; i++) sums[tile][In::slot(i / 8)][i / 4 % 2][i % 4] = Source::START;
        }
        NO_UNROLL for (int step = 0; step < current.y; step++) {
            Weights weights;
            UNROLL for (int i = 0; i < TERMS; i++) weights[i] = upcoming[i];
            const bool ends = step + 1 == current.y;
            load(input.band_y, ends ? following : tile_row, ends ? 0 : step + 1, upcoming);

            const int top = current.x + 16 * step;
            uint4 *place = (uint4 *)(shared + kept + (top >> 4 & rows.buffers.kept_mask) * 32 * sizeof(Chunk));
            Chunk chunk;
            if (top < frontier) {
                UNROLL for (int i = 0; i < TILES * COUNT * TERMS; i++) (&chunk[0][0][0])[i] = place[i * 32];
            } else {
                filter_horizontally(chunk);
                frontier += 16;
                if (top >= window.x) {
                    UNROLL for (int i = 0; i < TILES * COUNT * TERMS; i++) place[i * 32] = (&chunk[0][0][0])[i];
                }
            }
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                UNROLL for (int c = 0; c < COUNT; c++) {
                    // Swapping the operands transposes the product, so a rotation costs nothing.
                    if (TRANSPOSED)
                        add_product(sums[tile][In::slot(c)], chunk[tile][c], weights);
                    else
                        add_product(sums[tile][In::slot(c)], weights, chunk[tile][c]);
                }
            }
        }
        UNROLL for (int tile = 0; tile < TILES; tile++) {
            UNROLL for (int i = 0; i < COUNT * 8; i++) {
                float &sum = sums[tile][In::slot(i / 8)][i / 4 % 2][i % 4];
                sum = Source::value(sum);
            }
        }
    }
};

template <class K>
struct Filter<K, Absent> {
    INLINE Filter(const Work &, int) {}
    INLINE void filter(int, bool, float (&)[K::TILES][SLOTS][2][4]) {}
};

template <class K>
struct TensorCore {
    INLINE void run(const Work &work) {
        Filter<K, typename K::First> first(work, 0);
        Filter<K, typename K::Second> second(work, 1);
        const int x = work.x + threadIdx.x / 32 * K::TILES * 16, end = min(work.y + work.pass.tile_height, work.height());
        const Results<K> results(work, x);
        NO_UNROLL for (int y = work.y; y < end; y += 16) {
            float sums[K::TILES][SLOTS][2][4] = {};
            first.filter(y / 16, y + 16 >= end, sums);
            second.filter(y / 16, y + 16 >= end, sums);
            if (x < work.width()) results.store(y, sums);
        }
    }
};

extern "C" __global__ void __maxnreg__(REGISTERS) resample(const __grid_constant__ Launch launch) {
    dispatch<TensorCore, KINDS>(launch);
}
