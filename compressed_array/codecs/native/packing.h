/* Integers to bit planes and back.
 *
 * Each byte of the lanes is packed apart, in groups of 8 that keep only as many planes as their
 * largest member needs. Those widths are bytes too, and are packed in the same way, until 8 or
 * fewer are left. So the decoder reads from the end, and knows each length before it unpacks. */

/* The part of a stream that is still unread. */
typedef struct {
    const uint8_t *start, *end;
} Unread;

INLINE size_t width_count(size_t bytes) { return (bytes + GROUP - 1) / GROUP; }

/* Append `count` bytes, with the memory after them as scratch. */
static uint8_t *pack_widths(uint8_t *bytes, size_t count, uint8_t *out) {
    while (count > GROUP) {
        size_t padded = round_up(count, CHUNK);
        uint8_t *widths = bytes + padded;
        memset(bytes + count, 0, padded - count);
        for (size_t at = 0; at < padded; at += CHUNK)
            out = pack_chunk(bytes + at, widths + at / GROUP, out);
        bytes = widths, count = width_count(count);
    }
    memcpy(out, bytes, count);
    return out + count;
}

/* Return the first `length` unread bytes, or NULL if there are fewer. */
INLINE const uint8_t *take_first(Unread *unread, size_t length) {
    if (length > (size_t)(unread->end - unread->start)) return NULL;
    return (unread->start += length) - length;
}

/* Return the last `length` unread bytes, or NULL if there are fewer. */
INLINE const uint8_t *take_last(Unread *unread, size_t length) {
    return length <= (size_t)(unread->end - unread->start) ? unread->end -= length : NULL;
}

/* Unpack `count` widths, and return the planes that they describe; NULL if malformed. */
static const uint8_t *unpack_widths(Unread *unread, uint8_t *widths, size_t count) {
    size_t padded = round_up(count, CHUNK);
    const uint8_t *in = count > GROUP ? unpack_widths(unread, widths + padded, width_count(count))
                                      : take_last(unread, count);
    if (!in) return NULL;
    if (count > GROUP)
        for (size_t at = 0; at < padded; at += CHUNK)
            in = unpack_chunk(in, get(8, widths + padded, at / CHUNK), widths + at);
    else
        memcpy(widths, in, count);
    memset(widths + count, 0, padded - count);
    Vector totals = {0}, over_eight = {0};
    for (size_t at = 0; at < padded; at += VECTOR_BYTES) {
        Vector v = load(widths + at);
        over_eight |= v | (v + 0x7777777777777777); /* sets a byte's top bit */
        totals += sum_bytes(v);
    }
    size_t total = 0;
    for (int k = 0; k < VECTOR_BYTES / 8; k++) total += (size_t)totals[k];
    return is_zero(over_eight & 0x8080808080808080) ? take_last(unread, total) : NULL;
}

/* Pack a chunk of zigzag codes. The widths of successive bytes lie `spacing` apart. */
INLINE uint8_t *pack_codes(int size, const uint8_t *codes, uint8_t *widths, size_t spacing,
                           uint8_t *out) {
    ALIGNED uint8_t bytes[8][CHUNK];
    Vector any = {0}, v[8];
    UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) {
        load_run(size, codes + at * size, v);
        UNROLLED for (int k = 0; k < size; k++) any |= v[k];
        take_apart(1, size, v);
        UNROLLED for (int byte = 0; byte < size; byte++) store(bytes[byte] + at, v[byte]);
    }
    UNROLLED for (int byte = 0; byte < size; byte++, widths += spacing) {
        uint64_t in_each_lane = UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)) * 255 << 8 * byte;
        if (byte && is_zero(any & in_each_lane)) {
            set(8, widths, 0, 0);
            continue;
        }
        out = pack_chunk(bytes[byte], widths, out);
    }
    return out;
}

/* Append the lanes, each less the one `lag` before it unless `lag` is 0. */
INLINE uint8_t *pack_lanes(int size, const uint8_t *lanes, size_t count, size_t lag,
                           uint8_t *widths, uint8_t *out) {
    size_t padded = round_up(count, CHUNK), spacing = padded / GROUP;
    Vector differenced = (Vector){0} - (uint64_t)(lag != 0);
    for (size_t first = 0; first < padded; first += CHUNK) {
        ALIGNED uint8_t codes[CHUNK * 8];
        UNROLLED for (int at = 0; at < CHUNK * size; at += VECTOR_BYTES) {
            const uint8_t *here = lanes + first * size + at;
            Vector residual = subtract(size, load(here), load(here - lag * size) & differenced);
            store(codes + at, zigzag(size, residual));
        }
        if (__builtin_expect(first + CHUNK > count, 0))
            memset(codes + (count - first) * size, 0, (padded - count) * size);
        out = pack_codes(size, codes, widths + first / GROUP, spacing, out);
    }
    return pack_widths(widths, spacing * size, out);
}

/* Take lanes from the end of `unread`. Return 0 if they are malformed. */
INLINE int unpack_lanes(int size, Unread *unread, uint8_t *lanes, size_t count, uint8_t *widths) {
    size_t chunks = round_up(count, CHUNK) / CHUNK;
    const uint8_t *in = unpack_widths(unread, widths, chunks * GROUP * size);
    if (!in) return 0;
    for (size_t chunk = 0; chunk < chunks; chunk++, lanes += CHUNK * size) {
        ALIGNED uint8_t bytes[8][CHUNK];
        uint64_t upper_widths = 0;
        Vector v[8];
        UNROLLED for (int byte = 1; byte < size; byte++) upper_widths |=
            get(8, widths, byte * chunks + chunk);
        in = unpack_chunk(in, get(8, widths, chunk), *bytes);
        if (!upper_widths) {
            UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) {
                unzigzag_bytes(size, load(*bytes + at), v);
                store_run(size, lanes + at * size, v);
            }
            continue;
        }
        for (int byte = 1; byte < size; byte++) {
            uint64_t eight_widths = get(8, widths, byte * chunks + chunk);
            if (eight_widths) in = unpack_chunk(in, eight_widths, bytes[byte]);
            else memset(bytes[byte], 0, CHUNK);
        }
        UNROLLED for (int at = 0; at < CHUNK; at += VECTOR_BYTES) {
            UNROLLED for (int byte = 0; byte < size; byte++) v[byte] = load(bytes[byte] + at);
            put_together(1, size, v);
            UNROLLED for (int k = 0; k < size; k++) v[k] = unzigzag(size, v[k]);
            store_run(size, lanes + at * size, v);
        }
    }
    return 1;
}
