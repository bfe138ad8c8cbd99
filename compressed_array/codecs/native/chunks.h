/* A chunk of 64 bytes to bit planes and back, for paths with no instruction that compacts bytes. */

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
    UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) {
        Vector planes = flip(load(bytes + at));
        UNROLLED for (int k = 0; k < GROUPS_IN_VECTOR; k++) {
            unsigned empty = (planes[k] ? (unsigned)__builtin_ctzll(planes[k]) : 64) / 8;
            set(8, out, 0, planes[k] >> (8 * empty & 63));
            out += *widths++ = (uint8_t)(8 - empty);
        }
    }
    return out;
}

/* Reads up to 8 bytes before `in`. */
INLINE const uint8_t *unpack_chunk(const uint8_t *in, uint64_t widths, uint8_t *bytes) {
    static const uint64_t last_bytes[9] = {
        0, ~0ull << 56, ~0ull << 48, ~0ull << 40, ~0ull << 32, ~0ull << 24, ~0ull << 16,
        ~0ull << 8, ~0ull};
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
