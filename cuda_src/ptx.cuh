// The machine instructions that the kernels need, so that they compile without any CUDA header.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define OFFSET_OF(TYPE, FIELD) __INTADDR__(&((TYPE *)0)->FIELD)

#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__  // An argument whose address is taken is then not copied for each thread.
#else
#define IN_PLACE
#endif

extern __shared__ __align__(128) u8 shared[];

// Shared memory by 32-bit address. Hiding where the base came from stops the compiler from deriving it again, out of
// a slow special register, before each access.
INLINE u32 shared_base() { return __shfl_sync(~0u, u32(__cvta_generic_to_shared(shared)), 0); }

template <class T>
INLINE T *shared_at(u32 address) {
    return (T *)__cvta_shared_to_generic(address);
}

INLINE float from_half(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
    return value;
}

INLINE u32 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Rounds to the nearest integer, ties to even, by making a denormal, whose bits are that integer. Negative values
// give negative integers. A real conversion runs at an eighth of the speed.
INLINE int nearest_integer(float value) {
    float denormal;
    asm("mul.rn.f32 %0, %1, 0f00000001;" : "=f"(denormal) : "f"(value));
    return __float_as_int(denormal);
}

// Both are good to about 22 bits.
INLINE float quick_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class T>
INLINE T texel(u64 texture, int index) {
    return tex1Dfetch<T>(texture, index);
}

#if __CUDA_ARCH__ >= 800

INLINE u32 to_halves(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE u32 to_bfloats(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE u32 subtract_halves(u32 a, u32 b) {
    u32 difference;
    asm("sub.f16x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
    return difference;
}

INLINE u32 to_saturated_bytes(int a, int b, int c, int d) {
    u32 bytes;
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(bytes) : "r"(d), "r"(c));
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(bytes) : "r"(b), "r"(a));
    return bytes;
}

// sum += a (16x16) times b (16x8), across the warp.
#define MMA(TYPE)                                                \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE   \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "           \
        "{%0,%1,%2,%3};"                                         \
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

INLINE void mma_halves(float (&sum)[4], uint4 a, uint2 b) { MMA("f16"); }
INLINE void mma_bfloats(float (&sum)[4], uint4 a, uint2 b) { MMA("bf16"); }

INLINE void copy_async(u32 to, const u8 *from) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Copies only the first `bytes` of the 16. The rest become zero and are not read.
INLINE void copy_async(u32 to, const u8 *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#endif
