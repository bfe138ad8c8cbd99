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

INLINE Vector running_sum(int size, int span, Vector v) {
    if (span == 1) v = add(size, v, v << 8);
    if (span <= 2) v = add(size, v, v << 16);
    if (span <= 4) v = add(size, v, v << 32);
    Vector lower = spread_last(span, (Vector){v[0], v[0]});
    return add(size, v, lower & (Vector){0, UINT64_MAX});
}

INLINE Vector sum_bytes(Vector v) {
    v += v >> 32, v += v >> 16, v += v >> 8;
    return v & 255;
}

INLINE int is_zero(Vector v) { return !(v[0] | v[1]); }

INLINE Vector load_apart(const uint8_t *from, size_t gap) { return load(from); }
INLINE void store_apart(uint8_t *to, size_t gap, Vector v) { store(to, v); }

#ifdef __clang__
#define SHUFFLE(Lanes, ...) (Vector) __builtin_shufflevector((Lanes)a, (Lanes)b, __VA_ARGS__)
#else
#define SHUFFLE(Lanes, ...) (Vector) __builtin_shuffle((Lanes)a, (Lanes)b, (Lanes){__VA_ARGS__})
#endif

INLINE void zip(int size, Vector a, Vector b, Vector *out) {
    if (size == 1) {
        out[0] = SHUFFLE(Vector8, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        out[1] = SHUFFLE(Vector8, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        out[0] = SHUFFLE(Vector16, 0, 8, 1, 9, 2, 10, 3, 11);
        out[1] = SHUFFLE(Vector16, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        out[0] = SHUFFLE(Vector32, 0, 4, 1, 5), out[1] = SHUFFLE(Vector32, 2, 6, 3, 7);
    }
}

INLINE Vector load_widened(int size, const uint8_t *from) {
    Vector v[2] = {{get(size == 4 ? 8 : 4, from, 0)}};
    zip(2, *v, (Vector){0}, v);
    if (size == 8) zip(4, *v, (Vector){0}, v);
    return *v;
}

enum { GROUPS_IN_VECTOR = VECTOR_BYTES / GROUP };

/* Mirror each 8 x 8 bit matrix: bit 7 - j of byte i trades places with bit 7 - i of byte j. */
INLINE Vector flip(Vector v) {
    Vector swap = (v ^ v >> 36) & 0x000000000F0F0F0F;
    v ^= swap ^ swap << 36;
    swap = (v ^ v >> 18) & 0x0000333300003333;
    v ^= swap ^ swap << 18;
    swap = (v ^ v >> 9) & 0x0055005500550055;
    return v ^ swap ^ swap << 9;
}

INLINE uint8_t *pack_chunk(const uint8_t *bytes, uint8_t *widths, uint8_t *out) {
    ALIGNED uint8_t kept[CHUNK], counts[CHUNK];
    UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) {
        Vector planes = flip(load(bytes + at));
        Vector empty = sum_bytes((Vector)((Vector8)(planes | -planes) == 0) & 0x0808080808080808);
        store(kept + at, planes >> (empty & 63));
        store(counts + at, 8 - (empty >> 3));
    }
    __asm__("" : "+m"(kept), "+m"(counts)); /* loads are quicker than taking vectors apart */
    UNROLLED for (int group = 0; group < CHUNK / GROUP; group++) {
        uint64_t width = get(8, counts, group);
        set(8, out, 0, get(8, kept, group));
        out += width, widths[group] = (uint8_t)width;
    }
    return out;
}

/* Reads up to 8 bytes before `in`. */
INLINE const uint8_t *unpack_chunk(const uint8_t *in, uint64_t widths, uint8_t *bytes) {
    static const uint64_t last_bytes[9] = {0,           ~0ull << 56, ~0ull << 48,
                                           ~0ull << 40, ~0ull << 32, ~0ull << 24,
                                           ~0ull << 16, ~0ull << 8,  ~0ull};
    UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) {
        Vector planes = {0};
        UNROLLED for (int k = 0; k < GROUPS_IN_VECTOR; k++, widths >>= 8) {
            in += widths & 255;
            planes[k] = get(8, in - 8, 0) & last_bytes[widths & 255];
        }
        store(bytes + at, flip(planes));
    }
    return in;
}
