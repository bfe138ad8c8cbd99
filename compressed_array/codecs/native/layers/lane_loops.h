/* The kernels for lanes of any size. */

/* Run a statement with `Lane` and `Signed` as the lanes' types, and `size` as a constant. */
#define WITH_BITS(bits, ...)                                          \
    {                                                                 \
        typedef uint##bits##_t ANYWHERE Lane __attribute__((unused)); \
        typedef int##bits##_t Signed __attribute__((unused));         \
        enum { size = sizeof(Lane), top = bits - 1 };                 \
        __VA_ARGS__;                                                  \
    }
#define WITH_WIDE_LANES(...)                       \
    if (size == 2) WITH_BITS(16, __VA_ARGS__)      \
    else if (size == 4) WITH_BITS(32, __VA_ARGS__) \
    else WITH_BITS(64, __VA_ARGS__)
#define WITH_LANES(...)                      \
    if (size == 1) WITH_BITS(8, __VA_ARGS__) \
    else WITH_WIDE_LANES(__VA_ARGS__)
#define EACH_LANE for (size_t i = 0; i < count; i++)
#define AT(lanes) ((Lane *)(lanes))[i]
#define ZIGZAG_LANE(x) (Lane)((Lane)((x) << 1) ^ (Lane)((Signed)(x) >> top))

/* Return the number that, as a factor, copies a lane into all those of a word. */
INLINE uint64_t each_lane(int size) { return UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)); }

static Range range_of(int size, const uint8_t *lanes, size_t total, uint64_t flip) {
    /* Signed comparisons are the ones that every instruction set has. Those of wide lanes are
     * slow, so those lanes are taken from four places at once. */
    WITH_LANES({
        enum { PARTS = size == 8 ? 4 : 1 };
        Lane first = *(const Lane *)lanes, varying = 0, sign = (Lane)sign_bit(size);
        Signed least = (Signed)(first ^ flip ^ sign), most = least;
        size_t count = (total + PARTS - 1) / PARTS;
        const uint8_t *last = lanes + (total - count) * size;
        size_t gap = smaller(count, total - count) * size;
        EACH_LANE {
            Lane values[] = {AT(lanes), AT(last), AT(lanes + gap), AT(last - gap)};
            Signed low = 0, high = 0;
            UNROLLED for (int k = 0; k < PARTS; k++) {
                Signed key = (Signed)(values[k] ^ (Lane)(flip ^ sign));
                low = !k || key < low ? key : low, high = !k || key > high ? key : high;
                varying |= values[k] ^ first;
            }
            least = low < least ? low : least, most = high > most ? high : most;
        }
        return (Range){(Lane)((Lane)least ^ sign), (Lane)((Lane)most ^ sign), varying};
    })
}

/* Run a statement with `narrow_size` as a constant too. */
#define WITH_NARROW(bytes, ...)       \
    {                                 \
        enum { narrow_size = bytes }; \
        __VA_ARGS__;                  \
    }
#define WITH_BOTH_SIZES(...)                                                      \
    WITH_LANES(if (narrow_size == size) WITH_NARROW(size, __VA_ARGS__)            \
               else if (size > 1 && narrow_size == 1) WITH_NARROW(1, __VA_ARGS__) \
               else if (size > 2 && narrow_size == 2) WITH_NARROW(2, __VA_ARGS__) \
               else if (size > 4) WITH_NARROW(4, __VA_ARGS__))

static uint64_t narrow(int size, int narrow_size, const uint8_t *restrict lanes, size_t count,
                       uint64_t base, int shift, uint64_t factor, uint8_t *restrict out) {
    uint64_t largest = 0;
    WITH_BOTH_SIZES({
        Lane most = 0;
        if (factor == 1 && !shift) {
            EACH_LANE set(narrow_size, out, i, AT(lanes) - base);
        } else if (factor == 1) {
            EACH_LANE set(narrow_size, out, i, (Lane)(AT(lanes) - base) >> (shift & top));
        } else {
            EACH_LANE {
                Lane product = (Lane)(((Lane)(AT(lanes) - base) >> (shift & top)) * factor);
                most = product > most ? product : most;
                set(narrow_size, out, i, product);
            }
        }
        largest = most;
    })
    return largest;
}

static void widen(int size, int narrow_size, const uint8_t *restrict lanes, size_t count,
                  uint64_t base, uint64_t factor, uint8_t *restrict out) {
    WITH_BOTH_SIZES({
        if (factor == 1)
            EACH_LANE AT(out) = (Lane)(base + get(narrow_size, lanes, i));
        else if (size == 8 && narrow_size < 8 && !(factor >> 32))
            EACH_LANE AT(out) = (Lane)(base + get(narrow_size, lanes, i) * (uint32_t)factor);
        else
            EACH_LANE AT(out) = (Lane)(base + get(narrow_size, lanes, i) * factor);
    })
}

/* A float's bits are nearly its logarithm. */
INLINE uint32_t logarithm(int size, uint64_t code) {
    float value = (float)(int32_t)(code & 0xFFFFFF) + 1;
    if (size > 2) value += (float)(int32_t)(code >> 24 & 0xFFFFFF) * 0x1p24f;
    if (size > 4) value += (float)(int32_t)(code >> 48) * 0x1p48f;
    return ((Single){value}.bits - (Single){1}.bits) / ((1 << 23) / COST_OF_A_BIT);
}

static uint32_t cost_of(int size, const uint8_t *lanes, const uint32_t *starts, size_t trials,
                        Difference difference, Coding coding) {
    static const uint8_t zeros[TRIAL_LANES * 8];
    uint32_t total = 0;
    WITH_LANES({
        Lane halved = (Lane)-difference.halved, centred = (Lane)-coding.centred;
        for (size_t trial = 0; trial < trials; trial++) {
            const uint8_t *here = lanes + starts[trial] * size;
            int reaches = difference.lag && difference.lag <= starts[trial];
            const uint8_t *before = reaches ? here - difference.lag * size : zeros;
            _Pragma("GCC unroll 1") for (size_t i = 0; i < TRIAL_LANES; i++) {
                Lane guess = ((Lane)((Signed)AT(before) / 2) & halved) | (AT(before) & ~halved);
                Lane residual = (Lane)(AT(here) - guess - (Lane)coding.base);
                Lane code = (Lane)((ZIGZAG_LANE(residual) & centred) | (residual & ~centred));
                total += logarithm(size, code);
            }
        }
    })
    return total;
}

/* A halved lag spans a vector or more. */
INLINE Vector halves(int size, const uint8_t *from) {
    Vector v = load(from);
    Vector signs = (Vector){0} + each_lane(size) * sign_bit(size);
    /* Shifting a lane that is offset by half its range rounds down, so negative ones get 1 more. */
    Vector raised = add(size, v ^ signs, (v & signs) >> (8 * size - 1));
    return subtract(size, raised >> 1 & ~signs, signs >> 1);
}

INLINE void subtract_sized(int size, uint8_t *lanes, size_t count, Difference difference) {
    size_t back = difference.lag * size;
    if (!difference.halved) return combine_lagged(size, lanes, count, difference.lag, 0);
    for (size_t end = round_up(count * size, VECTOR_BYTES); end > back; end -= VECTOR_BYTES) {
        uint8_t *here = lanes + end - VECTOR_BYTES;
        store(here, subtract(size, load(here), halves(size, here - back)));
    }
}

static void subtract_lagged(int size, uint8_t *lanes, size_t count, Difference difference) {
    BY_SIZE(size, subtract_sized, lanes, count, difference);
}

INLINE void accumulate_sized(int size, uint8_t *lanes, size_t count, Difference difference) {
    size_t back = difference.lag * size;
    if (!difference.halved) return accumulate(size, lanes, count, difference.lag);
    for (size_t at = back / VECTOR_BYTES * VECTOR_BYTES; at < count * size; at += VECTOR_BYTES)
        store(lanes + at, add(size, load(lanes + at), halves(size, lanes + at - back)));
}

static void accumulate_lagged(int size, uint8_t *lanes, size_t count, Difference difference) {
    BY_SIZE(size, accumulate_sized, lanes, count, difference);
}

INLINE int split_sized(int size, const uint8_t *lanes, size_t count, Coding coding, uint8_t *bytes,
                       size_t spacing) {
    ALIGNED uint8_t last[VECTOR_BYTES * 8];
    size_t whole = count / VECTOR_BYTES * VECTOR_BYTES;
    Vector base = (Vector){0} + each_lane(size) * coding.base, any = {0}, v[8];
    for (int k = 0; k < size; k++) store(last + k * VECTOR_BYTES, base);
    memcpy(last, lanes + whole * size, (count - whole) * size);
    for (size_t at = 0; at < count; at += VECTOR_BYTES) {
        load_run(size, at < whole ? lanes + at * size : last, v);
        UNROLLED for (int k = 0; k < size; k++) {
            v[k] = subtract(size, v[k], base);
            any |= v[k] = coding.centred ? zigzag(size, v[k]) : v[k];
        }
        take_apart(1, size, v);
        UNROLLED for (int byte = 0; byte < size; byte++)
            store(bytes + byte * spacing + at, v[byte]);
    }
    int levels = size;
    while (levels > 1 && is_zero(any & each_lane(size) * 255 << 8 * (levels - 1))) levels--;
    return levels;
}

static int split_bytes(int size, const uint8_t *lanes, size_t count, Coding coding, uint8_t *bytes,
                       size_t spacing) {
    return BY_SIZE(size, split_sized, lanes, count, coding, bytes, spacing);
}

/* Codes have `width` bytes, of which only `levels` are given. */
INLINE void join_sized(int size, int width, const uint8_t *const *restrict bytes, int levels,
                       size_t first, size_t count, Coding coding, uint8_t *restrict lanes) {
    ALIGNED uint8_t last[VECTOR_BYTES * 8];
    size_t whole = count / VECTOR_BYTES * VECTOR_BYTES;
    Vector base = (Vector){0} + each_lane(size) * coding.base, v[8];
    for (size_t at = 0; at < count; at += VECTOR_BYTES) {
        UNROLLED for (int k = 0; k < size; k++) {
            int is_given = k <= width / 2 ? k < width : k < width && k < levels;
            v[k] = is_given ? load(bytes[k] + first + at) : (Vector){0};
        }
        if (coding.centred && width == 1) {
            unzigzag_bytes(size, v[0], v);
        } else {
            put_together(1, size, v);
            if (coding.centred) UNROLLED for (int k = 0; k < size; k++) v[k] = unzigzag(size, v[k]);
        }
        UNROLLED for (int k = 0; k < size; k++) v[k] = add(size, v[k], base);
        store_run(size, at < whole ? lanes + at * size : last, v);
    }
    if (whole < count) memcpy(lanes + whole * size, last, (count - whole) * size);
}

static void join_bytes(int size, const uint8_t *const *bytes, int levels, size_t first,
                       size_t count, Coding coding, uint8_t *lanes) {
    int narrow_size = levels > 4 ? 8 : levels > 2 ? 4 : levels;
    WITH_BOTH_SIZES(join_sized(size, narrow_size, bytes, levels, first, count, coding, lanes))
}

static void mark_outside(int size, const uint8_t *restrict lanes, size_t count, uint64_t least,
                         uint64_t span, uint8_t *restrict marks) {
    WITH_LANES(EACH_LANE marks[i] = (Lane)(AT(lanes) - least) > (Lane)span)
}

static void mark_equal(int size, const uint8_t *restrict lanes, size_t count, uint64_t mask,
                       uint64_t bits, uint8_t *restrict marks) {
    WITH_LANES(EACH_LANE marks[i] |= (Lane)(AT(lanes) & mask) == (Lane)bits)
}

static void mark_changes(int size, const uint8_t *restrict lanes, size_t count,
                         uint8_t *restrict marks) {
    *marks++ = 1, count--;
    WITH_LANES(EACH_LANE marks[i] = AT(lanes) != AT(lanes + size))
}

static void fill_marked(int size, const uint8_t *restrict marks, size_t total, uint64_t value,
                        uint8_t *restrict out) {
    WITH_LANES(for (size_t at = 0; at < total; at += CHUNK, marks += CHUNK, out += CHUNK * size) {
        size_t count = smaller(CHUNK, total - at);
        if (is_empty_chunk(marks)) continue;
        EACH_LANE AT(out) ^= (AT(out) ^ (Lane)value) & (Lane)(int8_t)-marks[i];
    })
}

INLINE void fill_sized(int size, const uint32_t *starts, const uint8_t *values, size_t runs,
                       uint8_t *out) {
    enum { STRIDE = 64 };
    size_t total = starts[runs] * (size_t)size;
    for (size_t run = 0; run < runs; run++) {
        size_t at = starts[run] * (size_t)size, end = starts[run + 1] * (size_t)size;
        uint64_t value = get(size, values, run);
        if (end + STRIDE > total) {
            for (; at < end; at += size) set(size, out + at, 0, value);
            continue;
        }
        Vector v = (Vector){0} + each_lane(size) * value;
        do {
            UNROLLED for (int k = 0; k < STRIDE; k += VECTOR_BYTES) store(out + at + k, v);
        } while ((at += STRIDE) < end);
    }
}

static void fill_runs(int size, const uint32_t *starts, const uint8_t *values, size_t runs,
                      uint8_t *out) {
    BY_SIZE(size, fill_sized, starts, values, runs, out);
}
