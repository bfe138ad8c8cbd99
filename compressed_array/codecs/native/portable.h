/* No intrinsics: the compiler maps these 16-byte vectors to SSE2, NEON or plain integers. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define VECTOR_BYTES 16
#include "vector.h"

INLINE Vector spread_last(int size, Vector v) {
    if (size == 1) return (Vector)((Vector8){0} + ((Vector8)v)[15]);
    return size == 2   ? (Vector)((Vector16){0} + ((Vector16)v)[7])
           : size == 4 ? (Vector)((Vector32){0} + ((Vector32)v)[3])
                       : (Vector){v[1], v[1]};
}

INLINE Vector running_sum(int size, Vector v) {
    if (size == 1) v = add(size, v, v << 8);
    if (size <= 2) v = add(size, v, v << 16);
    if (size <= 4) v = add(size, v, v << 32);
    Vector lower = spread_last(size, (Vector){v[0], v[0]});
    return add(size, v, lower & (Vector){0, UINT64_MAX});
}

INLINE Vector sum_bytes(Vector v) {
    v += v >> 32, v += v >> 16, v += v >> 8;
    return v & 255;
}

INLINE int is_zero(Vector v) { return !(v[0] | v[1]); }

#include "chunks.h"
