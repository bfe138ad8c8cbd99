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

INLINE Vector running_sum(int size, Vector v) {
    if (size == 1) v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 1));
    if (size <= 2) v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 2));
    if (size <= 4) v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 4));
    v = add(size, v, (Vector)_mm256_slli_si256((__m256i)v, 8));
    __m256i totals = spread_last_in_halves(size, v);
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

#include "chunks.h"
