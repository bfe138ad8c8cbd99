/* Vectors of eight whole numbers of LANE_BITS, which wrap. */

#ifdef __ARM_NEON
#include <arm_neon.h>
#endif

#ifdef __NO_INLINE__ /* a sanitized build, which would take long to compile */
#define INLINE static inline
#ifdef __clang__
#pragma clang optimize off
#endif
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define OUTLINE static __attribute__((noinline))

/* A loop whose turns are independent. */
#ifdef __NO_INLINE__
#define EACH(i, count) for (size_t i = 0; i < (count); i++)
#elif defined(__clang__)
#define EACH(i, count) \
    _Pragma("clang loop vectorize(assume_safety)") for (size_t i = 0; i < (count); i++)
#else
#define EACH(i, count) _Pragma("GCC ivdep") for (size_t i = 0; i < (count); i++)
#endif

enum { LANES = 8 };
#define EIGHT(type) type __attribute__((vector_size(LANES * sizeof(type))))

#if LANE_BITS == 16
typedef int16_t Lane;
typedef uint16_t UnsignedLane;
typedef uint32_t Product;
#else
typedef int32_t Lane;
typedef uint32_t UnsignedLane;
typedef uint64_t Product;
#endif
#define MISSING ((Lane)((UnsignedLane)1 << (LANE_BITS - 1)))

typedef EIGHT(UnsignedLane) Vector;
typedef EIGHT(Lane) Signed;
typedef EIGHT(int32_t) Integers;
typedef EIGHT(float) Floats;
typedef Vector AnyVector __attribute__((may_alias, aligned(1)));

INLINE Vector load(const void *from) { return *(const AnyVector *)from; }
INLINE void store(void *to, Vector v) { *(AnyVector *)to = v; }
INLINE Vector splat(int64_t value) { return (Vector){0} + (UnsignedLane)value; }
INLINE size_t padded(size_t count) { return (count + LANES - 1) & -(size_t)LANES; }
INLINE Vector shift_down(Vector v, int bits) { return (Vector)((Signed)v >> bits); }
INLINE Vector is_missing(Vector v) { return (Vector)((Signed)v == MISSING); }
INLINE Vector either(Vector mask, Vector yes, Vector no) { return (mask & yes) | (~mask & no); }

INLINE Vector first_lanes(size_t count) {
    return (Vector)((Signed){0, 1, 2, 3, 4, 5, 6, 7} < (Lane)count);
}

INLINE int is_zero(Vector v) {
    uint64_t words[sizeof v / 8], any = 0;
    memcpy(words, &v, sizeof v);
    for (size_t k = 0; k < sizeof v / 8; k++) any |= words[k];
    return !any;
}

/* Division of numbers below 2**(LANE_BITS - 1), by a product. */
typedef struct {
    UnsignedLane inverse;
    int shift;
} Divisor;

INLINE Divisor divisor_of(int step) {
    int shift = bit_length((uint64_t)step - 1);
    return (Divisor){
        (UnsignedLane)((((uint64_t)1 << (LANE_BITS - 1 + shift)) - 1) / (uint64_t)step + 1), shift};
}

#if LANE_BITS == 16 && defined(USE_INTRINSICS)

#define BY(intrinsic, a, b) (Vector) intrinsic((__m128i)(a), (__m128i)(b))
INLINE Vector least(Vector a, Vector b) { return BY(_mm_min_epi16, a, b); }
INLINE Vector greatest(Vector a, Vector b) { return BY(_mm_max_epi16, a, b); }
INLINE Vector magnitude(Vector v) { return (Vector)_mm_abs_epi16((__m128i)v); }
INLINE Vector signed_as(Vector v, Vector signs) { return BY(_mm_sign_epi16, v, signs); }
INLINE Vector scaled(Vector v, Vector weights) { return BY(_mm_mulhrs_epi16, v, weights); }
INLINE Vector high_half(Vector a, Vector b) { return BY(_mm_mulhi_epu16, a, b); }

#elif defined(USE_INTRINSICS)

#define BY(intrinsic, a, b) (Vector) intrinsic((__m256i)(a), (__m256i)(b))
INLINE Vector least(Vector a, Vector b) { return BY(_mm256_min_epi32, a, b); }
INLINE Vector greatest(Vector a, Vector b) { return BY(_mm256_max_epi32, a, b); }
INLINE Vector magnitude(Vector v) { return (Vector)_mm256_abs_epi32((__m256i)v); }
INLINE Vector signed_as(Vector v, Vector signs) { return BY(_mm256_sign_epi32, v, signs); }

/* These two rely on every lane having the same factor. */
INLINE Vector scaled(Vector v, Vector weights) {
    __m256i even = _mm256_mul_epi32((__m256i)v, (__m256i)weights) + 16384;
    __m256i odd = _mm256_mul_epi32(_mm256_srli_epi64((__m256i)v, 32), (__m256i)weights) + 16384;
    return (Vector)_mm256_blend_epi32(_mm256_srli_epi64(even, 15), _mm256_slli_epi64(odd, 17),
                                      0xAA);
}

INLINE Vector high_half(Vector v, Vector factors) {
    __m256i even = _mm256_mul_epu32((__m256i)v, (__m256i)factors);
    __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)v, 32), (__m256i)factors);
    return (Vector)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xAA);
}

#else

INLINE Vector least(Vector a, Vector b) { return either((Vector)((Signed)a < (Signed)b), a, b); }
INLINE Vector greatest(Vector a, Vector b) { return either((Vector)((Signed)a > (Signed)b), a, b); }
INLINE Vector magnitude(Vector v) { return greatest(v, -v); }

/* `v` is 0 where `signs` is. */
INLINE Vector signed_as(Vector v, Vector signs) {
    Vector negative = shift_down(signs, LANE_BITS - 1);
    return (v ^ negative) - negative;
}

/* Multiply by weights over 2**15, and round halves up. */
INLINE Vector scaled(Vector v, Vector weights) {
#if LANE_BITS == 16 && defined(__ARM_NEON)
    return (Vector)vqrdmulhq_s16((int16x8_t)v, (int16x8_t)weights);
#elif LANE_BITS == 16
    Integers product = __builtin_convertvector((Signed)v, Integers) *
                       __builtin_convertvector((Signed)weights, Integers);
    return __builtin_convertvector((product + 16384) >> 15, Vector);
#else
    return shift_down(v, 15) * weights + shift_down((v & 32767) * weights + 16384, 15);
#endif
}

INLINE Vector high_half(Vector a, Vector b) {
    typedef EIGHT(Product) Products;
    Products products = __builtin_convertvector(a, Products) * __builtin_convertvector(b, Products);
    return __builtin_convertvector(products >> LANE_BITS, Vector);
}

#endif

INLINE Vector quotient(Vector v, Divisor divisor) {
    return high_half(v + v, splat(divisor.inverse)) >> divisor.shift;
}

/* The first or second halves of two vectors, lane about. */
INLINE Vector zip_low(Vector a, Vector b) {
    return (Vector){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
}

INLINE Vector zip_high(Vector a, Vector b) {
    return (Vector){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}

INLINE Vector evens(Vector a, Vector b) {
    return (Vector){a[0], a[2], a[4], a[6], b[0], b[2], b[4], b[6]};
}

INLINE Vector odds(Vector a, Vector b) {
    return (Vector){a[1], a[3], a[5], a[7], b[1], b[3], b[5], b[7]};
}

/* Hidden from the compiler, which would keep a pointer for each row of a tile, and spill them. */
INLINE Lane *stepped(const Lane *row, size_t stride) {
    __asm__("" : "+r"(row));
    return (Lane *)row + stride;
}

INLINE void transpose_tile(const Lane *from, size_t from_stride, Lane *to, size_t to_stride) {
    Vector v[LANES], w[LANES];
    for (size_t k = 0; k < LANES; k++) v[k] = load(from), from = stepped(from, from_stride);
    for (int round = 0; round < 3; round++) {
        for (int k = 0; k < 4; k++)
            w[2 * k] = zip_low(v[k], v[k + 4]), w[2 * k + 1] = zip_high(v[k], v[k + 4]);
        for (int k = 0; k < LANES; k++) v[k] = w[k];
    }
    for (size_t k = 0; k < LANES; k++) store(to, v[k]), to = stepped(to, to_stride);
}

/* Compilers take several steps over each of these. */
#if LANE_BITS == 16 && defined(USE_INTRINSICS)
INLINE Integers widened(Vector v) { return (Integers)_mm256_cvtepi16_epi32((__m128i)v); }

/* The numbers fit in a lane. */
INLINE Vector narrowed(Integers v) {
    return (Vector)_mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                   _mm256_extracti128_si256((__m256i)v, 1));
}
#else
#define widened(v) __builtin_convertvector((Signed)(v), Integers)
#define narrowed(v) __builtin_convertvector(v, Vector)
#endif
#define AS_FLOATS(v) __builtin_convertvector(widened(v), Floats)

INLINE uint32_t bits_of_float(float value) {
    uint32_t bits;
    return memcpy(&bits, &value, 4), bits;
}
