/* The multilevel codec's loops for AVX2, in 32 bits. The AVX-512 path uses them too. */
#include "piece.h"
#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2"))), apply_to = function)
#else
#pragma GCC target("avx2,bmi,bmi2")
#endif

#define LANE_BITS 32
#define USE_INTRINSICS
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels multilevel_avx2_wide = {encode_piece, decode_piece};
#endif
