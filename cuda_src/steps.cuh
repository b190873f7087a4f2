// The per-pixel steps of cudascale/plan/steps.py, which defines each. A step's type says what it does, and it takes its
// numbers from the pass in order. Once inlined, every test and position below is a compile-time constant.

using Pixel = float[SLOTS];

struct Operands {
    const float *constants;
    const float4 *const *tables;

    INLINE float constant() { return *constants++; }
    INLINE const float4 *table() { return *tables++; }
};

// A table has a cubic for each run of floats that agree in all but their last LUT_SHIFT bits: see tables.py.
INLINE float look_up(const float4 *table, float x) {
    const u32 bits = __float_as_uint(fminf(fmaxf(x, LUT_LOW), LUT_HIGH));
    const float4 cubic = __ldg(table + ((bits >> LUT_SHIFT) - (__float_as_uint(LUT_LOW) >> LUT_SHIFT)));
    const float t = __uint_as_float(0x3f800000 | bits & (1 << LUT_SHIFT) - 1) - 1;
    const float value = fmaf(fmaf(fmaf(cubic.w, t, cubic.z), t, cubic.y), t, cubic.x);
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

struct Tabulated {
    const float4 *table;

    INLINE Tabulated(Operands &operands) : table(operands.table()) {}
    INLINE float operator()(float x) const { return look_up(table, x); }
};

// color.Power, for x up to `top`. A PLAIN one has only its gamma.
template <bool PLAIN>
struct Power {
    float top, gamma, scale = 1, offset = 0, gain = 1, bias = 0, toe = 0, slope = 0;

    INLINE Power(Operands &operands) : top(operands.constant()), gamma(operands.constant()) {
        if (PLAIN) return;
        scale = operands.constant();
        offset = operands.constant();
        gain = operands.constant();
        bias = operands.constant();
        toe = operands.constant();
        slope = operands.constant();
    }

    INLINE float operator()(float x) const {
        const float within = fminf(x, top);
        const float power = quick_exp2(gamma * quick_log2(PLAIN ? within : fmaf(scale, within, offset)));
        const float value = PLAIN ? power : within <= toe ? slope * within : fmaf(gain, power, bias);
        return SOURCE_IS_FLOAT && x != x ? x : value;
    }
};

// In this and the following, MASK has a bit for each slot that changes.
template <int MASK, bool MIRRORED, class Function>
struct Curve {
    static INLINE void apply(Pixel &v, Operands &operands) {
        const Function function(operands);
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            const float x = v[slot];
            if (MASK >> slot & 1) v[slot] = MIRRORED ? copysignf(function(fabsf(x)), x) : function(x < 0 ? 0 : x);
        }
    }
};

template <bool WEIGHTED>
struct Gain {
    static INLINE void apply(Pixel &v, Operands &operands) {
        float level = WEIGHTED ? 0 : v[0];
        UNROLL for (int c = 0; c < 3; c++)
            level = WEIGHTED ? fmaf(operands.constant(), v[c], level) : fmaxf(level, v[c]);
        const float gain = look_up(operands.table(), level);
        UNROLL for (int c = 0; c < 3; c++) v[c] *= gain;
    }
};

template <int MASK, int ALPHA>
struct Premultiply {
    static INLINE void apply(Pixel &v, Operands &) {
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            if (MASK >> slot & 1) v[slot] *= v[ALPHA];
        }
    }
};

template <int MASK, int ALPHA, int GATE>
struct Unpremultiply {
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
