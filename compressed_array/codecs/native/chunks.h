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
