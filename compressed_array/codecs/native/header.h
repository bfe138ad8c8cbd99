/* The start of a stream. */

enum { MAX_EXPONENT = 900, MAX_LABEL = 65535 };

typedef struct {
    int itemsize, lane_size;
    size_t count;
    int dropped_bits; /* if not 0, lanes hold the floats' leading bits instead of multiples */
    int split;        /* whether lanes hold the floats' first bytes, and `tails` the others */
    int exponent;     /* a value is (centre + lane) * 2**exponent */
    int64_t centre;
    size_t palette_size;
    const uint8_t *palette, *tails;
    Lags lags, label_lags;
} Header;

INLINE int tail_size(const Header *header) { return header->itemsize - header->lane_size; }

/* Return whether the 16-bit lanes alone give every value, as a multiple of the step. */
INLINE int has_plain_lanes(const Header *header) {
    return header->lane_size == 2 && !header->palette_size && !header->split;
}

/* 16-bit lanes of float32 are converted in single precision, which has less room. */
INLINE int in_single(int itemsize, int lane_size) { return itemsize == 4 && lane_size == 2; }

/* Lanes hold multiples from -reach to reach - 1. */
INLINE int64_t reach(int lane_size) {
    return (int64_t)1 << (lane_size == 8 ? 50 : 8 * lane_size - 1);
}

/* Return whether every value that the lanes can hold converts exactly and is finite. */
static int is_convertible(const Header *header) {
    int single = in_single(header->itemsize, header->lane_size);
    int64_t centres = (int64_t)1 << (single ? 21 : 50);
    int exponents = single ? 100 : MAX_EXPONENT;
    if (header->centre < -centres || header->centre > centres) return 0;
    if (header->exponent < -exponents || header->exponent > exponents) return 0;
    double farthest = fabs((double)header->centre) + (double)reach(header->lane_size);
    return farthest * power_of_two(header->exponent) <= largest_float(header->itemsize);
}

static uint8_t *write_number(uint8_t *out, uint64_t number) {
    for (; number >= 128; number >>= 7) *out++ = (uint8_t)(number | 128);
    *out++ = (uint8_t)number;
    return out;
}

static uint8_t *write_signed(uint8_t *out, int64_t number) {
    return write_number(out, (uint64_t)number << 1 ^ -(uint64_t)(number < 0));
}

static uint8_t *write_lags(uint8_t *out, const Lags *lags) {
    *out++ = (uint8_t)lags->count;
    for (int k = 0; k < lags->count; k++) out = write_number(out, lags->at[k]);
    return out;
}

static uint8_t *write_header(uint8_t *out, const Header *header) {
    int lane_code = header->dropped_bits ? 0 : header->lane_size | header->split;
    *out++ = (uint8_t)(header->itemsize << 4 | lane_code);
    out = write_lags(write_number(out, header->count), &header->lags);
    if (header->split) return out;
    if (header->dropped_bits) return write_number(out, (uint64_t)header->dropped_bits);
    out = write_signed(write_signed(out, header->exponent), header->centre);
    out = write_number(out, header->palette_size);
    if (!header->palette_size) return out;
    out = write_lags(out, &header->label_lags);
    memcpy(out, header->palette, header->palette_size * header->itemsize);
    return out + header->palette_size * header->itemsize;
}

/* Each reader returns 0 if the stream ends, or holds a number outside the given bounds. */
static int read_number(Unread *unread, uint64_t least, uint64_t most, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 56 && unread->start < unread->end; shift += 7) {
        uint8_t byte = *unread->start++;
        *number |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return least <= *number && *number <= most;
    }
    return 0;
}

static int read_signed(Unread *unread, uint64_t magnitude, int64_t *number) {
    uint64_t code;
    if (!read_number(unread, 0, 2 * magnitude, &code)) return 0;
    *number = (int64_t)(code >> 1 ^ -(code & 1));
    return 1;
}

static int read_lags(Unread *unread, size_t count, Lags *lags) {
    uint64_t number;
    if (!read_number(unread, 0, MAX_LAGS, &number)) return 0;
    lags->count = (int)number;
    for (int k = 0; k < lags->count; k++) {
        if (!read_number(unread, 1, count - 1, &number)) return 0;
        lags->at[k] = (size_t)number;
    }
    return 1;
}

/* Read the header of a block that must have `count` floats of `itemsize` bytes. */
static int read_header(Unread *unread, size_t count, int itemsize, Header *header) {
    uint64_t number;
    int64_t exponent;
    if (unread->start == unread->end || *unread->start >> 4 != itemsize) return 0;
    *header = (Header){.itemsize = itemsize, .count = count, .split = is_split(unread->start)};
    header->lane_size = *unread->start++ & 14;
    if (!read_number(unread, count, count, &number)) return 0;
    if (!read_lags(unread, count, &header->lags)) return 0;
    if (!header->lane_size && !header->split) {
        if (!read_number(unread, 1, (uint64_t)mantissa_bits(itemsize), &number)) return 0;
        header->lane_size = itemsize, header->dropped_bits = (int)number;
        return 1;
    }
    if (header->lane_size != 2 && header->lane_size != 4 && header->lane_size != 8) return 0;
    if (header->split)
        return header->lane_size <= itemsize &&
               (header->tails = take_first(unread, count * (size_t)tail_size(header)));
    if (!read_signed(unread, MAX_EXPONENT, &exponent)) return 0;
    header->exponent = (int)exponent;
    if (!read_signed(unread, (uint64_t)reach(8), &header->centre)) return 0;
    if (!is_convertible(header) || !read_number(unread, 0, MAX_LABEL, &number)) return 0;
    header->palette_size = (size_t)number;
    if (header->palette_size && !read_lags(unread, count, &header->label_lags)) return 0;
    return (header->palette = take_first(unread, header->palette_size * itemsize)) != NULL;
}
