/* What the encoder learns of a block before converting it, mostly from a few of its values. */

enum { MAX_SAMPLES = 32, SPARE_BITS = 2 };

typedef struct {
    size_t count;
    uint64_t bits[MAX_SAMPLES]; /* the block's first value comes first */
} Samples;

typedef struct {
    int found;
    uint64_t bits;
} Fill;

static void take_samples(const Rows *rows, Samples *samples) {
    size_t total = rows->window.count;
    samples->count = smaller(total, smaller(8 + total / 64, MAX_SAMPLES));
    for (size_t k = 0; k < samples->count; k++) {
        uint32_t place = (uint32_t)(samples->count == total ? k : scattered(k, total));
        uint32_t length = (uint32_t)rows->length;
        samples->bits[k] = get(rows->window.itemsize, rows->starts[place / length], place % length);
    }
}

static int is_constant(const Rows *rows, const Samples *samples) {
    size_t size = (size_t)rows->window.itemsize;
    for (size_t k = 1; k < samples->count; k++)
        if (samples->bits[k] != samples->bits[0]) return 0;
    for (size_t row = 0; row < rows->count; row++) {
        const uint8_t *start = rows->starts[row];
        if (memcmp(start, samples->bits, size)) return 0;
        if (memcmp(start, start + size, (rows->length - 1) * size)) return 0;
    }
    return 1;
}

/* The least and greatest samples that lanes could hold, in steps, leaving out the fill. */
typedef struct {
    size_t count;
    double first, least, most;
} Span;

static Span span_of(const Samples *samples, int size, int exponent, Fill fill) {
    Span span = {0};
    for (size_t k = 0; k < samples->count; k++) {
        double steps = value_of(size, samples->bits[k]) * power_of_two(-exponent);
        if (!(fabs(steps) < 0x1p50) || (fill.found && samples->bits[k] == fill.bits)) continue;
        if (!span.count++) span.first = span.least = span.most = steps;
        span.least = steps < span.least ? steps : span.least;
        span.most = steps > span.most ? steps : span.most;
    }
    return span;
}

/* Look for a sentinel such as -999: an extreme value that recurs, far from all the others. */
static Fill find_fill(const Samples *samples, int size, int exponent) {
    Span all = span_of(samples, size, exponent, (Fill){0});
    if (all.most - all.least < 256) return (Fill){0};
    for (int end = 0; end < 2; end++) {
        Fill fill = {1, bits_of(size, (end ? all.most : all.least) * power_of_two(exponent))};
        Span rest = span_of(samples, size, exponent, fill);
        if (all.count >= rest.count + 2 && all.most - all.least > 8 * (rest.most - rest.least))
            return fill;
    }
    return (Fill){0};
}

/* Lower `*finest` to the least bit that is set in any finite value, as the bits of a float less
 * one, which puts zero last. Return whether any value is -0.0. */
#define FIND_FINEST(name, Bits, Float, size)                                             \
    INLINE int name(const uint8_t *floats, size_t count, uint64_t *finest) {             \
        Bits least = (Bits)*finest, negative_zero = 0, sign = (Bits)sign_bit(size);    \
        for (size_t i = 0; i < count; i++) {                                             \
            Bits bits = (Bits)get(size, floats, i);                                      \
            Float whole = {.bits = bits & ~sign}, last;                                  \
            Float rest = {.bits = whole.bits & (whole.bits - 1)};                        \
            rest.bits &= -(Bits)((Bits)(bits << (8 * size - mantissa_bits(size))) != 0); \
            last.value = whole.value - rest.value;                                       \
            last.bits -= 1;                                                              \
            least = last.bits < least ? last.bits : least;                               \
            negative_zero |= bits == sign;                                               \
        }                                                                                \
        *finest = least;                                                                 \
        return negative_zero != 0;                                                       \
    }
FIND_FINEST(find_finest_single, uint32_t, Single, 4)
FIND_FINEST(find_finest_double, uint64_t, Double, 8)

OUTLINE int find_finest(int size, const uint8_t *floats, size_t count, uint64_t *finest) {
    return size == 4 ? find_finest_single(floats, count, finest)
                     : find_finest_double(floats, count, finest);
}

/* Return whether the step found leaves the samples enough spare bits to be worth packing. */
static int is_coarse(const Samples *samples, int size, uint64_t finest, int *exponent) {
    double step = value_of(size, finest + 1);
    *exponent = step > 0 && step < INFINITY ? ilogb(step) : 0;
    if (*exponent < -MAX_EXPONENT || *exponent > MAX_EXPONENT) return 0;
    Span span = span_of(samples, size, *exponent, find_fill(samples, size, *exponent));
    size_t too_large = 0;
    for (size_t k = 0; k < samples->count; k++) {
        int repeated = 0;
        if (fabs(value_of(size, samples->bits[k])) < 0x1p50 * power_of_two(*exponent)) continue;
        for (size_t j = 0; j < k; j++) repeated |= samples->bits[j] == samples->bits[k];
        if ((too_large += !repeated) > 3) return 0;
    }
    return span.most - span.least < (size == 4 ? 0x1p23 : 0x1p44);
}

/* Find the largest step that divides every finite value. No lane means -0.0, so that becomes the
 * fill. Return 0, usually from the samples alone, if the step is too fine to help. */
static int find_exact_step(const Rows *rows, const Samples *samples, int *exponent, Fill *fill) {
    int size = rows->window.itemsize;
    uint64_t finest = UINT64_MAX;
    for (size_t k = 0; k < samples->count; k++)
        find_finest(size, (const uint8_t *)&samples->bits[k], 1, &finest);
    if (!is_coarse(samples, size, finest, exponent)) return 0;
    *fill = (Fill){0, sign_bit(size)};
    for (size_t row = 0; row < rows->count; row++) {
        prefetch_after(rows, row, size);
        fill->found |= find_finest(size, rows->starts[row], rows->length, &finest);
    }
    return is_coarse(samples, size, finest, exponent);
}

/* Find the largest step that divides the samples. Return 0 if that would waste bits: few of them
 * need it, or they take too few values to tell. */
static int find_common_step(const Samples *samples, int size, int *exponent) {
    int exponents[MAX_SAMPLES], count = 0, fine = 0, changes = 0;
    *exponent = MAX_EXPONENT;
    for (size_t k = 0; k < samples->count; k++) {
        uint64_t finest = UINT64_MAX;
        find_finest(size, (const uint8_t *)&samples->bits[k], 1, &finest);
        double step = value_of(size, finest + 1);
        if (!(step > 0 && step < INFINITY)) continue;
        exponents[count] = (int)(bits_of(8, step) >> 52) - 1023;
        if (exponents[count++] < *exponent) *exponent = exponents[count - 1];
        changes += k && samples->bits[k] != samples->bits[k - 1];
    }
    for (int k = 0; k < count; k++) fine += exponents[k] <= *exponent + SPARE_BITS;
    if (!count || *exponent < -MAX_EXPONENT || 4 * changes < count) return 0;
    return 6 * fine >= count;
}

/* Return the exponent to store with: a higher one if the values are coarser than the step. */
static int widen_step(const Rows *rows, const Samples *samples, int exponent) {
    int size = rows->window.itemsize, exact;
    uint64_t finest = UINT64_MAX;
    Fill negative_zero;
    if (exponent < -MAX_EXPONENT || exponent > MAX_EXPONENT) return exponent;
    for (size_t k = 0; k < samples->count; k++) {
        find_finest(size, (const uint8_t *)&samples->bits[k], 1, &finest);
        double step = value_of(size, finest + 1);
        if (step > 0 && step <= power_of_two(exponent)) return exponent;
    }
    return find_exact_step(rows, samples, &exact, &negative_zero) && exact > exponent ? exact
                                                                                      : exponent;
}
