/* The kernels for bytes: planes, groups, Huffman codes and marks. */

INLINE int is_empty_chunk(const uint8_t *bytes) {
    Vector any = {0};
    UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) any |= load(bytes + at);
    return is_zero(any);
}

/* In 256ths, within 0.01, and the same on every machine, which the C library's is not. */
INLINE int32_t binary_logarithm(int32_t number) {
    int32_t rough = (int32_t)((Single){(float)number}.bits >> 15) - (127 << 8), rest = rough & 255;
    return rough + (rest * (256 - rest) * 89 >> 16);
}

static float entropy_of(const uint16_t *tallies, uint32_t total) {
    enum { BIAS = 184 }; /* of a small sample, for each byte that it has */
    int32_t sum = 0;
    for (int byte = 0; byte < 256; byte++) {
        int32_t tally = tallies[byte];
        sum += (tally ? BIAS : 0) - tally * binary_logarithm(tally);
    }
    return ((float)binary_logarithm((int32_t)total) + (float)sum / (float)total) / 256;
}

static uint8_t *pack_planes(const uint8_t *bytes, size_t count, uint8_t *widths, uint8_t *out) {
    ALIGNED uint8_t last[CHUNK] = {0};
    size_t whole = count / CHUNK * CHUNK;
    memcpy(last, bytes + whole, count - whole);
    for (size_t at = 0; at < count; at += CHUNK) {
        const uint8_t *chunk = at < whole ? bytes + at : last;
        if (is_empty_chunk(chunk)) set(8, widths, at / CHUNK, 0);
        else out = pack_chunk(chunk, widths + at / GROUP, out);
    }
    return out;
}

static void unpack_planes(const uint8_t *in, const uint8_t *widths, size_t count, uint8_t *bytes) {
    ALIGNED uint8_t last[CHUNK];
    size_t whole = count / CHUNK * CHUNK;
    for (size_t at = 0; at < count; at += CHUNK) {
        uint8_t *chunk = at < whole ? bytes + at : last;
        uint64_t eight_widths = get(8, widths, at / CHUNK);
        if (eight_widths) in = unpack_chunk(in, eight_widths, chunk);
        else memset(chunk, 0, CHUNK);
    }
    memcpy(bytes + whole, last, count - whole);
}

/* Halve the count of bytes by joining pairs of `bits` bits, or undo that. */
INLINE void join_pairs(int bits, const uint8_t *restrict bytes, int count, uint8_t *restrict out) {
    for (int i = 0; i < count / 2; i++) {
        uint16_t pair = (uint16_t)get(2, bytes, i);
        out[i] = (uint8_t)(pair | pair >> (8 - bits));
    }
}

INLINE void part_pairs(int bits, const uint8_t *restrict bytes, int count, uint8_t *restrict out) {
    for (int i = 0; i < count / 2; i++)
        set(2, out, i, (uint16_t)(bytes[i] | bytes[i] << (8 - bits)) & 0x0101 * ((1 << bits) - 1));
}

enum { STRIP = 512 };

INLINE void group_sized(int bits, const uint8_t *bytes, size_t count, uint8_t *out) {
    for (size_t at = 0; at < count; at += STRIP, out += STRIP * bits / 8) {
        ALIGNED uint8_t clipped[STRIP], twos[STRIP / 2], fours[STRIP / 4];
        size_t length = smaller(STRIP, count - at);
        uint8_t most = (uint8_t)((1 << bits) - 1);
        for (size_t i = 0; i < length; i++)
            clipped[i] = bytes[at + i] < most ? bytes[at + i] : most;
        if (length < STRIP) memset(clipped + length, 0, STRIP - length);
        join_pairs(bits, clipped, STRIP, bits == 4 ? out : twos);
        if (bits <= 2) join_pairs(2 * bits, twos, STRIP / 2, bits == 2 ? out : fours);
        if (bits == 1) join_pairs(4, fours, STRIP / 4, out);
    }
}

INLINE void ungroup_sized(int bits, const uint8_t *in, size_t count, uint8_t *bytes) {
    for (size_t at = 0; at < count; at += STRIP, in += STRIP * bits / 8) {
        ALIGNED uint8_t last[STRIP], twos[STRIP / 2], fours[STRIP / 4];
        int is_whole = at + STRIP <= count;
        if (bits == 1) part_pairs(4, in, STRIP / 4, fours);
        if (bits <= 2) part_pairs(2 * bits, bits == 2 ? in : fours, STRIP / 2, twos);
        part_pairs(bits, bits == 4 ? in : twos, STRIP, is_whole ? bytes + at : last);
        if (!is_whole) memcpy(bytes + at, last, count - at);
    }
}

#define BY_BITS(bits, function, ...)          \
    ((bits) == 1   ? function(1, __VA_ARGS__) \
     : (bits) == 2 ? function(2, __VA_ARGS__) \
                   : function(4, __VA_ARGS__))

static void group_bytes(int bits, const uint8_t *bytes, size_t count, uint8_t *out) {
    BY_BITS(bits, group_sized, bytes, count, out);
}

static void ungroup_bytes(int bits, const uint8_t *in, size_t count, uint8_t *bytes) {
    BY_BITS(bits, ungroup_sized, in, count, bytes);
}

enum { CODES_IN_A_WORD = 56 / LONGEST_CODE };

static uint8_t *write_codes(const uint32_t *entries, const uint8_t *bytes, size_t count,
                            uint8_t *out) {
    uint64_t word = 0;
    uint32_t filled = 0; /* only its lowest byte counts */
    size_t i = 0;
#define APPEND(entry) word |= (uint64_t)((entry) >> 8) << (filled & 63), filled += (entry)
#define FLUSH() set(8, out, 0, word), out += filled >> 3 & 7, word >>= filled & 56, filled &= 7
    for (; i + CODES_IN_A_WORD <= count; i += CODES_IN_A_WORD) {
        UNROLLED for (int k = 0; k < CODES_IN_A_WORD; k++) APPEND(entries[bytes[i + k]]);
        FLUSH();
    }
    for (; i < count; i++) APPEND(entries[bytes[i]]);
    FLUSH();
    return out + (filled != 0);
}

static void read_codes(const uint16_t *restrict entries, int longest, const uint8_t *restrict in,
                       size_t *restrict places, size_t limit, size_t count, uint8_t *restrict bytes) {
    size_t share = count / HUFFMAN_STREAMS, i = 0;
    uint64_t mask = ((uint64_t)1 << longest) - 1;
    for (; i + CODES_IN_A_WORD <= share; i += CODES_IN_A_WORD) {
        /* A bit is set above each word, and shows in the end how far the word has shifted. */
        uint64_t words[HUFFMAN_STREAMS];
        UNROLLED for (int s = 0; s < HUFFMAN_STREAMS; s++) {
            if (places[s] > limit) return;
            words[s] = get(8, in + places[s] / 8, 0) >> places[s] % 8 | (uint64_t)1 << 63;
        }
        UNROLLED for (int k = 0; k < CODES_IN_A_WORD; k++)
            UNROLLED for (int s = 0; s < HUFFMAN_STREAMS; s++) {
                uint32_t entry = entries[words[s] & mask];
                words[s] >>= entry & 63;
                bytes[s * share + i + k] = (uint8_t)(entry >> 8);
            }
        UNROLLED for (int s = 0; s < HUFFMAN_STREAMS; s++)
            places[s] += (size_t)__builtin_clzll(words[s]);
    }
    for (size_t s = 0; s < HUFFMAN_STREAMS; s++) {
        size_t end = s == HUFFMAN_STREAMS - 1 ? count : (s + 1) * share;
        for (size_t at = s * share + i; at < end && places[s] <= limit; at++) {
            uint32_t entry = entries[get(8, in + places[s] / 8, 0) >> places[s] % 8 & mask];
            places[s] += entry & 255, bytes[at] = (uint8_t)(entry >> 8);
        }
    }
}

static size_t total_of(const uint8_t *bytes, size_t count) {
    size_t total = 0, at = 0;
    Vector totals = {0};
    for (; at + VECTOR_BYTES <= count; at += VECTOR_BYTES) totals += sum_bytes(load(bytes + at));
    for (; at < count; at++) total += bytes[at];
    for (int k = 0; k < VECTOR_BYTES / 8; k++) total += (size_t)totals[k];
    return total;
}

static void find_marks(const uint8_t *marks, size_t count, uint32_t *places) {
    for (size_t at = 0; at < count; at += CHUNK) {
        if (is_empty_chunk(marks + at)) continue;
        uint64_t bits = 0;
        UNROLLED for (int k = 0; k < CHUNK / 8; k++)
            bits |= get(8, marks + at, k) * 0x0102040810204080 >> 56 << 8 * k;
        if (bits == UINT64_MAX) {
            for (uint32_t k = 0; k < CHUNK; k++) *places++ = (uint32_t)at + k;
            continue;
        }
        /* Eight at a time, wanted or not, so that few branches are mispredicted. */
        uint32_t *next = places;
        for (places += __builtin_popcountll(bits); next < places; next += 8)
            UNROLLED for (int k = 0; k < 8; k++, bits &= bits - 1)
                next[k] = (uint32_t)at + (uint32_t)__builtin_ctzll(bits | (uint64_t)1 << 63);
    }
}
