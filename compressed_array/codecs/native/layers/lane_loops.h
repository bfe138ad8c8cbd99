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

static Range range_of(int size, const uint8_t *lanes, size_t count, uint64_t flip) {
    /* Signed comparisons are the ones that every instruction set has. */
    WITH_LANES({
        Lane first = *(const Lane *)lanes, varying = 0, sign = (Lane)sign_bit(size);
        Signed least = (Signed)(first ^ flip ^ sign), most = least;
        EACH_LANE {
            Signed key = (Signed)(AT(lanes) ^ (Lane)(flip ^ sign));
            least = key < least ? key : least, most = key > most ? key : most;
            varying |= AT(lanes) ^ first;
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

static uint64_t code_lanes(int size, uint8_t *lanes, size_t count, Coding coding) {
    WITH_LANES({
        Lane any = 0, base = (Lane)coding.base;
        if (coding.centred)
            EACH_LANE any |= AT(lanes) = ZIGZAG_LANE((Lane)(AT(lanes) - base));
        else
            EACH_LANE any |= AT(lanes) -= base;
        return any;
    })
}

static void take_byte(int size, const uint8_t *restrict lanes, size_t count, int byte,
                      uint8_t *restrict out) {
    WITH_LANES(EACH_LANE out[i] = (uint8_t)(AT(lanes) >> (8 * byte & top)))
}

/* Join a chunk of `low` and of `high` halves into lanes of `size`. */
INLINE void join_halves(int size, const uint8_t *restrict low, const uint8_t *restrict high,
                        uint8_t *restrict out) {
    for (int i = 0; i < CHUNK; i++) {
        set(size / 2, out, 2 * i, get(size / 2, low, i));
        set(size / 2, out, 2 * i + 1, get(size / 2, high, i));
    }
}

/* Codes have `width` bytes, of which only `levels` are given. */
INLINE void join_sized(int size, int width, const uint8_t *const *restrict bytes,
                       int levels, size_t count, Coding coding, uint8_t *restrict lanes) {
    static const ALIGNED uint8_t zeros[CHUNK];
    Vector base = (Vector){0} + each_lane(size) * coding.base;
    for (size_t first = 0; first < count; first += CHUNK, lanes += CHUNK * size) {
        ALIGNED uint8_t twos[4][2 * CHUNK], fours[2][4 * CHUNK], codes[8 * CHUNK];
#define LEVEL(k) ((k) < levels ? bytes[k] + first : zeros)
        UNROLLED for (int k = 0; k < width / 2; k++)
            join_halves(2, LEVEL(2 * k), LEVEL(2 * k + 1), twos[k]);
        UNROLLED for (int k = 0; k < width / 4; k++)
            join_halves(4, twos[2 * k], twos[2 * k + 1], fours[k]);
        if (width == 8) join_halves(8, fours[0], fours[1], codes);
        const uint8_t *joined = width == 1   ? *bytes + first
                                : width == 2 ? *twos
                                : width == 4 ? *fours
                                             : codes;
        if (width < size) {
            for (int i = 0; i < CHUNK; i++) set(size, codes, i, get(width, joined, i));
            joined = codes;
        }
        UNROLLED for (int at = 0; at < CHUNK * size; at += VECTOR_BYTES) {
            Vector v = load(joined + at);
            store(lanes + at, add(size, coding.centred ? unzigzag(size, v) : v, base));
        }
    }
}

static void join_bytes(int size, const uint8_t *const *bytes, int levels, size_t count,
                       Coding coding, uint8_t *lanes) {
    int narrow_size = levels > 4 ? 8 : levels > 2 ? 4 : levels;
    WITH_BOTH_SIZES(join_sized(size, narrow_size, bytes, levels, count, coding, lanes))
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

INLINE void evaluate(int size, int divides, const uint8_t *restrict indices, size_t count,
                     Lattice lattice, uint8_t *restrict floats) {
    EACH_LANE {
        double index = (int32_t)get(4, indices, i);
        set(size, floats, i, bits_of(size, lattice_value(lattice, divides, index)));
    }
}

/* The multiples of a power of two take fewer operations, for the same values. */
static int is_binary(const Lattice *lattice) {
    return !lattice->divides && !lattice->origin && !lattice->snap &&
           fabs(lattice->shift) < 0x1p30 && lattice->shift == (int32_t)lattice->shift &&
           !(bits_of(8, lattice->step) << 12) && lattice->step > 0x1p-90 && lattice->step < 0x1p90;
}

static void from_lattice(int size, const uint8_t *restrict indices, size_t count,
                         const Lattice *lattice, uint8_t *restrict floats) {
    if (lattice->divides) return BY_FLOAT(size, evaluate, 1, indices, count, *lattice, floats);
    Lattice unsnapped = {lattice->shift, lattice->step, lattice->origin};
    if (!bits_of(8, lattice->snap) && !is_binary(lattice))
        return BY_FLOAT(size, evaluate, 0, indices, count, unsnapped, floats);
    if (!is_binary(lattice)) return BY_FLOAT(size, evaluate, 0, indices, count, *lattice, floats);
    uint32_t shift = (uint32_t)(int32_t)lattice->shift;
    double step = lattice->step;
#define MULTIPLE (int32_t)(((const any_u32 *)indices)[i] + shift)
    if (size == 4) EACH_LANE((any_f32 *)floats)[i] = (float)MULTIPLE * (float)step;
    else EACH_LANE((any_f64 *)floats)[i] = MULTIPLE * step;
}

INLINE void index_floats(int size, const uint8_t *restrict floats, size_t count, Lattice lattice,
                         uint8_t *restrict indices) {
    double start = lattice.origin - lattice.snap, density = lattice_density(lattice);
    EACH_LANE {
        double place = (value_of(size, get(size, floats, i)) - start) * density - lattice.shift;
        uint32_t low = (uint32_t)bits_of(8, place + 0x1.8p52);
        set(4, indices, i, (uint32_t)((int32_t)(low << 1) >> 1));
    }
}

static void to_lattice(int size, const uint8_t *restrict floats, size_t total,
                       const Lattice *lattice, uint8_t *indices, uint8_t *restrict marks) {
    for (size_t at = 0; at < total; at += STRIP, floats += STRIP * size, marks += STRIP) {
        ALIGNED uint8_t values[STRIP * 8];
        size_t count = smaller(STRIP, total - at);
        BY_FLOAT(size, index_floats, floats, count, *lattice, indices + 4 * at);
        from_lattice(size, indices + 4 * at, count, lattice, values);
        if (!memcmp(values, floats, count * size)) memset(marks, 0, count);
        else if (size == 4) EACH_LANE marks[i] = get(4, values, i) != get(4, floats, i);
        else EACH_LANE marks[i] = get(8, values, i) != get(8, floats, i);
    }
}

static void order_floats(int size, const uint8_t *lanes, size_t count, int dropped, int undoing,
                         uint8_t *out) {
    WITH_WIDE_LANES({
        Lane sign = (Lane)sign_bit(size);
        dropped &= top;
        if (undoing)
            _Pragma("GCC ivdep") EACH_LANE {
                Lane negative = (Lane)((Signed)AT(lanes) >> top);
                AT(out) = (Lane)((Lane)(AT(lanes) ^ negative) << dropped | (negative & sign));
            }
        else
            EACH_LANE AT(out) = (Lane)((AT(lanes) & ~sign) >> dropped ^ (Signed)AT(lanes) >> top);
    })
}

static void swap_bytes(int size, const uint8_t *lanes, size_t count, uint8_t *out) {
    WITH_WIDE_LANES(_Pragma("GCC ivdep") EACH_LANE AT(out) =
                        size == 2   ? __builtin_bswap16((uint16_t)AT(lanes))
                        : size == 4 ? __builtin_bswap32((uint32_t)AT(lanes))
                                    : (Lane)__builtin_bswap64(AT(lanes)))
}

static int to_singles(const uint8_t *restrict doubles, size_t count, uint8_t *restrict singles) {
    uint64_t changed = 0;
    EACH_LANE {
        float value = ((any_f32 *)singles)[i] = (float)((const any_f64 *)doubles)[i];
        changed |= get(8, doubles, i) ^ bits_of(8, value);
    }
    return !changed;
}

static void to_doubles(const uint8_t *restrict singles, size_t count, uint8_t *restrict doubles) {
    EACH_LANE((any_f64 *)doubles)[i] = ((const any_f32 *)singles)[i];
}
