/* AVX2 and BMI2: Haswell, Zen and later. */
#include <immintrin.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __clang__
#define END_OF_PATH _Pragma("clang attribute pop")
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2,popcnt"))), apply_to = function)
#else
#define END_OF_PATH
#pragma GCC target("avx2,bmi,bmi2,popcnt")
#endif

#define VECTOR_BYTES 32
#include "vector.h"

INLINE __m256i spread_last_in_halves(int size, Vector v) {
    return _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(last_lane_bytes(size)));
}

INLINE Vector running_sum(int size, int span, Vector v) {
    if (span == 1) v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 1));
    if (span <= 2) v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 2));
    if (span <= 4) v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 4));
    v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 8));
    __m256i totals = spread_last_in_halves(span, v);
    __m256i raised = _mm256_set_m128i(_mm256_castsi256_si128(totals), _mm_setzero_si128());
    return add(size, v, (Vector)raised);
}

INLINE Vector spread_last(int size, Vector v) {
    return (Vector)_mm256_permute4x64_epi64(spread_last_in_halves(size, v), 0xFF);
}

INLINE Vector sum_bytes(Vector v) {
    return (Vector)_mm256_sad_epu8((__m256i)v, _mm256_setzero_si256());
}

INLINE int is_zero(Vector v) { return _mm256_testz_si256((__m256i)v, (__m256i)v); }

INLINE Vector load_apart(const uint8_t *from, size_t gap) {
    return (Vector)_mm256_set_m128i(_mm_loadu_si128((const void *)(from + gap)),
                                    _mm_loadu_si128((const void *)from));
}

INLINE void store_apart(uint8_t *to, size_t gap, Vector v) {
    _mm_storeu_si128((void *)to, _mm256_castsi256_si128((__m256i)v));
    _mm_storeu_si128((void *)(to + gap), _mm256_extracti128_si256((__m256i)v, 1));
}

INLINE Vector load_widened(int size, const uint8_t *from) {
    if (size == 4) return (Vector)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
    Vector places = (Vector){0x0100, 0x0302, 0x0504, 0x0706} | 0x8080808080800000;
    return (Vector)_mm256_shuffle_epi8(_mm256_set1_epi64x(get_signed(8, from, 0)), (__m256i)places);
}

#define UNPACK(half)                                                         \
    (Vector)(size == 1   ? _mm256_unpack##half##_epi8((__m256i)a, (__m256i)b)  \
             : size == 2 ? _mm256_unpack##half##_epi16((__m256i)a, (__m256i)b) \
                         : _mm256_unpack##half##_epi32((__m256i)a, (__m256i)b))

INLINE void zip(int size, Vector a, Vector b, Vector *out) {
    out[0] = UNPACK(lo), out[1] = UNPACK(hi);
}

/* Mirror eight 8 x 8 bit matrices, as portable.h does, given the first four bytes of each in
 * `v[0]`. Bits trade places between the two vectors, which halves the work, and each zip parts the
 * bytes by the next bit of their place. */
INLINE void flip(Vector v[2]) {
    UNROLLED for (int shift = 4; shift; shift /= 2) {
        uint64_t mask = UINT64_MAX / ((1u << shift) + 1);
        Vector swap = (v[0] ^ v[1] >> shift) & mask;
        zip(1, v[0] ^ swap, v[1] ^ swap << shift, v);
    }
}

INLINE uint8_t *pack_chunk(const uint8_t *bytes, uint8_t *widths, uint8_t *out) {
    Vector planes[2];
    zip(1, load(bytes), load(bytes + VECTOR_BYTES), planes);
    zip(1, planes[0], planes[1], planes);
    flip(planes);
    /* Each 16 bytes hold two groups, whose empty planes come first and are squeezed out. */
    const Vector places = {0x0706050403020100, 0x0F0E0D0C0B0A0908, 0x0706050403020100,
                           0x0F0E0D0C0B0A0908};
    __m256i empty[2], zero = _mm256_setzero_si256(), seven = _mm256_set1_epi8(7);
    UNROLLED for (int k = 0; k < 2; k++) {
        Vector leading = (Vector)((Vector8)(planes[k] | -planes[k]) == 0) & 0x0101010101010101;
        empty[k] = (__m256i)sum_bytes(leading);
        __m256i sources = _mm256_add_epi8((__m256i)places, _mm256_shuffle_epi8(empty[k], zero));
        __m256i second = _mm256_shuffle_epi8(empty[k], _mm256_set1_epi8(8));
        sources = _mm256_add_epi8(sources, _mm256_cmpgt_epi8(sources, seven) & second);
        planes[k] = (Vector)_mm256_shuffle_epi8((__m256i)planes[k], sources);
    }
    __m256i both = _mm256_packus_epi32(empty[0], empty[1]);
    __m128i all = _mm_slli_epi64(_mm256_extracti128_si256(both, 1), 16);
    all = _mm_shuffle_epi8(all | _mm256_castsi256_si128(both), _mm_set1_epi64x(0x0E0A0C0806020400));
    uint64_t eight_widths = 0x0808080808080808 - (uint64_t)_mm_cvtsi128_si64(all);
    uint64_t ends = eight_widths * 0x0101010101010101;
    set(8, widths, 0, eight_widths);
    size_t starts[] = {0, ends >> 8 & 255, ends >> 24 & 255, ends >> 40 & 255};
    store_apart(out, starts[1], planes[0]);
    store_apart(out + starts[2], starts[3] - starts[2], planes[1]);
    return out + (ends >> 56);
}

INLINE const uint8_t *unpack_chunk(const uint8_t *in, uint64_t widths, uint8_t *bytes) {
    const uint64_t ones = 0x0101010101010101, pairs = 0x0001000100010001;
    const Vector places = {0xFBFBFAFAF9F9F8F8, 0xFFFFFEFEFDFDFCFC, 0xFBFBFAFAF9F9F8F8,
                           0xFFFFFEFEFDFDFCFC};
    uint64_t starts = widths * ones << 8;
    __m256i all = _mm256_set1_epi64x((int64_t)widths);
    Vector planes[2];
    /* Each 16 bytes get the planes of two groups, byte about. A place below 0 gives a zero. */
    UNROLLED for (int k = 0; k < 2; k++) {
        Vector groups = (Vector){0, 0, 2 * ones, 2 * ones} + (4 * k * ones + 0x100 * pairs);
        Vector own = (Vector)_mm256_shuffle_epi8(all, (__m256i)groups);
        __m256i sources =
            _mm256_adds_epu8((__m256i)add(1, own, places), (__m256i)((Vector16)own << 8));
        size_t first = starts >> 32 * k & 255, second = starts >> (32 * k + 16) & 255;
        Vector packed = load_apart(in + first, second - first);
        planes[k] = (Vector)_mm256_shuffle_epi8((__m256i)packed, sources);
    }
    zip(2, planes[0], planes[1], planes);
    flip(planes);
    store(bytes, planes[0]), store(bytes + VECTOR_BYTES, planes[1]);
    return in + (widths * ones >> 56);
}
