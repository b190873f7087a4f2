// Tensor cores multiply 16-bit numbers. A value that needs more bits is a sum of terms, each holding what the ones
// before it left over: one half has 11 bits, two have 22, and three bfloats have float32's precision and range.

INLINE void split(float low, float high, u32 (&terms)[TERMS]) {
    UNROLL for (u32 &term : terms) {
        term = TERMS == 3 ? to_bfloats(low, high) : to_halves(low, high);
        low -= TERMS == 3 ? __uint_as_float(term << 16) : from_half(term);
        high -= TERMS == 3 ? __uint_as_float(term & 0xffff0000) : from_half(term >> 16);
    }
}

// sum += a times b, leaving out the products of terms that are both small.
template <int B_TERMS>
INLINE void multiply_add(float (&sum)[4], const uint4 (&a)[TERMS], const uint2 (&b)[B_TERMS]) {
    if constexpr (TERMS == 1) {
        mma_halves(sum, a[0], b[0]);
    } else {
        // Tensor cores truncate as they add. Going from small to large, apart from `sum`, keeps that from building up.
        float product[4] = {};
        UNROLL for (int order = TERMS - 1; order >= 0; order--) {
            UNROLL for (int j = 0; j < B_TERMS; j++) {
                if (j <= order)
                    TERMS == 3 ? mma_bfloats(product, a[order - j], b[j]) : mma_halves(product, a[order - j], b[j]);
            }
        }
        UNROLL for (int i = 0; i < 4; i++) sum[i] += product[i];
    }
}
