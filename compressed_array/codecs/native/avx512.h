/* AVX-512 as Ice Lake and Zen 4 have it. Earlier processors take the AVX2 path. */
#include <immintrin.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __clang__
#define END_OF_PATH _Pragma("clang attribute pop")
#pragma clang attribute push(                                                            \
    __attribute__((                                                                      \
        target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2,gfni,bmi,bmi2,popcnt"))), \
    apply_to = function)
#else
#define END_OF_PATH
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2,gfni,bmi,bmi2,popcnt")
#pragma GCC target("prefer-vector-width=512")
#endif

#define VECTOR_BYTES 64
#include "vector.h"

INLINE Vector running_sum(int size, int span, Vector v) {
    if (span == 1) v = add(size, v, (Vector)_mm512_bslli_epi128((__m512i)v, 1));
    if (span <= 2) v = add(size, v, (Vector)_mm512_bslli_epi128((__m512i)v, 2));
    if (span <= 4) v = add(size, v, (Vector)_mm512_bslli_epi128((__m512i)v, 4));
    v = add(size, v, (Vector)_mm512_bslli_epi128((__m512i)v, 8));
    __m512i zero = _mm512_setzero_si512();
    __m512i totals = _mm512_shuffle_epi8((__m512i)v, _mm512_set1_epi64(last_lane_bytes(span)));
    Vector one_back = (Vector)_mm512_alignr_epi64(totals, zero, 6);
    Vector pairs = add(size, (Vector)totals, one_back);
    return add(size, add(size, v, one_back), (Vector)_mm512_alignr_epi64((__m512i)pairs, zero, 4));
}

INLINE Vector spread_last(int size, Vector v) {
    if (size == 1) v = (Vector)_mm512_shuffle_epi8((__m512i)v, _mm512_set1_epi8(15));
    return (Vector)(size == 2   ? _mm512_permutexvar_epi16(_mm512_set1_epi16(31), (__m512i)v)
                    : size == 4 ? _mm512_permutexvar_epi32(_mm512_set1_epi32(15), (__m512i)v)
                                : _mm512_permutexvar_epi64(_mm512_set1_epi64(7), (__m512i)v));
}

INLINE Vector sum_bytes(Vector v) {
    return (Vector)_mm512_sad_epu8((__m512i)v, _mm512_setzero_si512());
}

INLINE int is_zero(Vector v) { return !_mm512_test_epi64_mask((__m512i)v, (__m512i)v); }

INLINE Vector load_widened(int size, const uint8_t *from) {
    return (Vector)(size == 4 ? _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from))
                              : _mm512_cvtepu16_epi64(_mm_loadu_si128((const void *)from)));
}

#define UNPACK(half)                                                         \
    (Vector)(size == 1   ? _mm512_unpack##half##_epi8((__m512i)a, (__m512i)b)  \
             : size == 2 ? _mm512_unpack##half##_epi16((__m512i)a, (__m512i)b) \
                         : _mm512_unpack##half##_epi32((__m512i)a, (__m512i)b))

INLINE void zip(int size, Vector a, Vector b, Vector *out) {
    if (size < 16) {
        out[0] = UNPACK(lo), out[1] = UNPACK(hi);
        return;
    }
    const Vector low = {0, 1, 8, 9, 2, 3, 10, 11};
    out[0] = (Vector)_mm512_permutex2var_epi64((__m512i)a, (__m512i)low, (__m512i)b);
    out[1] = (Vector)_mm512_permutex2var_epi64((__m512i)a, (__m512i)(low + 4), (__m512i)b);
}

INLINE __m512i flip(__m512i groups) {
    return _mm512_gf2p8affine_epi64_epi8(_mm512_set1_epi64(0x0102040810204080), groups, 0);
}

INLINE uint8_t *pack_chunk(const uint8_t *bytes, uint8_t *widths, uint8_t *out) {
    __m512i planes = flip((__m512i)load(bytes));
    __m512i kept = (__m512i)((Vector)planes | -(Vector)planes); /* from the first set bit on */
    __mmask64 mask = _mm512_test_epi8_mask(kept, kept);
    __m512i ones = _mm512_min_epu8(kept, _mm512_set1_epi8(1));
    __m512i counts = (__m512i)sum_bytes((Vector)ones);
    _mm_storel_epi64((__m128i *)widths, _mm512_cvtepi64_epi8(counts));
    /* Merging, here and below, avoids a false dependency on Zen. */
    store(out, (Vector)_mm512_mask_compress_epi8(planes, mask, planes));
    return out + __builtin_popcountll(mask);
}

INLINE const uint8_t *unpack_chunk(const uint8_t *in, uint64_t widths, uint8_t *bytes) {
    const Vector group = (Vector){0, 1, 2, 3, 4, 5, 6, 7} * 0x0101010101010101;
    __m512i spread = _mm512_shuffle_epi8(_mm512_set1_epi64((int64_t)widths), (__m512i)group);
    __mmask64 mask = _mm512_cmpgt_epi8_mask(spread, _mm512_set1_epi64(0x0001020304050607));
    __m512i planes = _mm512_mask_expand_epi8(_mm512_setzero_si512(), mask, (__m512i)load(in));
    store(bytes, (Vector)flip(planes));
    return in + (widths * 0x0101010101010101 >> 56);
}
