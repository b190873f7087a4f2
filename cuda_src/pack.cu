// Cuts a table into the 16x16 blocks of its banded matrix, in the order in which a warp holds them in registers.
//
// A block packs one K-step of one tile: 16 outputs by 16 source samples. Each thread writes one register. Lane 4g + t
// holds rows g and g + 8, and columns 2t, 2t + 1, 2t + 8 and 2t + 9. Which output or sample each stands for is ours to
// choose, and "adjacent" order gives a lane four neighbours, which it can load or store at once.

INLINE int adjacent(int index) { return index % 8 / 2 * 4 + index / 8 * 2 + index % 2; }

INLINE float rounded(float weight) { return from_half(to_half(weight)); }

// A weight as one half. What rounding takes from a row's sum goes to the tap that takes it most exactly, so that
// the row still sums to one and a flat picture stays flat.
INLINE float single_half(const float *row, int taps, int tap) {
    float missing = 1;
    for (int k = 0; k < taps; k++) missing -= rounded(row[k]);
    int chosen = 0;
    float least = 1;
    for (int k = 0; k < taps; k++) {
        const float wanted = rounded(row[k]) + missing, error = fabsf(rounded(wanted) - wanted);
        if (row[k] != 0 && error < least) {
            least = error;
            chosen = k;
        }
    }
    return rounded(row[tap]) + (tap == chosen ? missing : 0);
}

extern "C" __global__ void pack(const float *weights, const int *offsets, const int *windows, u32 *operands, i64 taps,
                                i64 outputs, i64 size, i64 k_steps, i64 reversed, i64 adjacent_outputs,
                                i64 adjacent_samples) {
    const int tile = blockIdx.x / k_steps, k_step = blockIdx.x % k_steps;
    const int g = threadIdx.x / 4, t = threadIdx.x % 4;
    const int reg = threadIdx.y, row = g + reg % 2 * 8;
    const int output = min(tile * 16 + (adjacent_outputs ? adjacent(row) : row), int(outputs) - 1);
    weights += output * taps;
    float pair[2];
    UNROLL for (int e = 0; e < 2; e++) {
        const int column = 2 * t + reg / 2 * 8 + e;
        const int sample = windows[3 * tile] + k_step * 16 + (adjacent_samples ? adjacent(column) : column);
        const int tap = (reversed ? size - 1 - sample : sample) - offsets[output];
        pair[e] = tap < 0 || tap >= taps ? 0 : TERMS == 1 ? single_half(weights, taps, tap) : weights[tap];
    }
    u32 terms[TERMS];
    split(pair[0], pair[1], terms);
    UNROLL for (int i = 0; i < TERMS; i++)
        operands[((i64(blockIdx.x) * TERMS + i) * 32 + threadIdx.x) * 4 + reg] = terms[i];
}
