// The per-pixel steps of cudascale/steps.py, which defines each. A step's type says what it does, and it takes its
// numbers from the pass in order. Once inlined, every test and position below is a compile-time constant.

using Pixel = float[SLOTS];

struct Operands {
    const float *constants;
    const float *const *tables;

    INLINE float constant() { return *constants++; }
    INLINE const float *table() { return *tables++; }
};

INLINE float look_up(const float *table, float x) {
    const int position = __float_as_int(fminf(fmaxf(x, LUT_LOW), LUT_HIGH)) - __float_as_int(LUT_LOW);
    const float *knot = table + (position >> LUT_SHIFT), left = __ldg(knot);
    const float fraction = __int_as_float(0x3f800000 | (position << (23 - LUT_SHIFT) & 0x7fffff)) - 1;
    const float value = fmaf(__ldg(knot + 1) - left, fraction, left);
    return SOURCE_IS_FLOAT && x != x ? x : value;
}

// ENTRIES has two bits for each entry, row by row with the offset first: 0 for zero, 1 for one, 2 for a constant.
template <int ROWS, u64 ENTRIES>
struct Affine {
    static INLINE void apply(Pixel &v, Operands &operands) {
        float rows[ROWS];
        UNROLL for (int row = 0; row < ROWS; row++) {
            bool started = false;
            rows[row] = 0;
            UNROLL for (int column = 0; column <= SLOTS; column++) {
                const int entry = ENTRIES >> 2 * (row * (SLOTS + 1) + column) & 3;
                if (entry) {
                    const float factor = entry == 1 ? 1 : operands.constant(), value = column ? v[column - 1] : 1;
                    rows[row] = started ? fmaf(factor, value, rows[row]) : factor * value;
                    started = true;
                }
            }
        }
        UNROLL for (int row = 0; row < ROWS; row++) v[row] = rows[row];
    }
};

struct Snap {
    static INLINE void apply(Pixel &v, Operands &operands) {
        const float magic = operands.constant();
        UNROLL for (float &value : v) value = __fadd_rn(__fadd_rn(value, magic), -magic);
    }
};

// In this and the following, MASK has a bit for each slot that changes.
template <int MASK, bool MIRRORED>
struct Curve {
    static INLINE void apply(Pixel &v, Operands &operands) {
        const float *table = operands.table();
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            if (MASK >> slot & 1)
                v[slot] = MIRRORED ? copysignf(look_up(table, fabsf(v[slot])), v[slot]) : look_up(table, v[slot]);
        }
    }
};

template <bool WEIGHTED>
struct Gain {
    static INLINE void apply(Pixel &v, Operands &operands) {
        float level = WEIGHTED ? 0 : v[0];
        UNROLL for (int c = 0; c < 3; c++) level = WEIGHTED ? fmaf(operands.constant(), v[c], level) : fmaxf(level, v[c]);
        const float gain = look_up(operands.table(), level);
        UNROLL for (int c = 0; c < 3; c++) v[c] *= gain;
    }
};

template <int MASK, int ALPHA>
struct Weigh {
    static INLINE void apply(Pixel &v, Operands &) {
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            if (MASK >> slot & 1) v[slot] *= v[ALPHA];
        }
    }
};

template <int MASK, int ALPHA, int GATE>
struct Unweigh {
    static INLINE void apply(Pixel &v, Operands &operands) {
        const float threshold = operands.constant();
        const float factor = v[ALPHA] < threshold || v[GATE] < threshold ? 0 : __fdividef(1, v[ALPHA]);
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            if (MASK >> slot & 1) v[slot] *= factor;
        }
    }
};

// FIRST_CONSTANT and FIRST_TABLE say where in the pass these steps' numbers start.
template <int FIRST_CONSTANT, int FIRST_TABLE, class... Step>
struct Steps {
    static constexpr bool EMPTY = sizeof...(Step) == 0;

    static INLINE void apply(const Pass &pass, Pixel &v) {
        [[maybe_unused]] Operands operands{pass.constants + FIRST_CONSTANT, pass.tables + FIRST_TABLE};
        (Step::apply(v, operands), ...);
    }
};
