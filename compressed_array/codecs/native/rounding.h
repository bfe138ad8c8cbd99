/* The rounding that happens at a write. Floats are taken as bits, so that NaNs keep theirs. */

INLINE double largest_float(int size) {
    return size == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
}

INLINE uint64_t round_to_step(int size, uint64_t bits, int exponent) {
    /* Scale in two halves, because the step or its inverse may not be a double. */
    int half = exponent / 2, rest = exponent - half;
    double value = value_of(size, bits);
    double steps = fabs(value) * power_of_two(-half) * power_of_two(-rest);
    double nearest = (steps + 0x1p52 - 0x1p52) * power_of_two(half) * power_of_two(rest);
    uint64_t rounded = bits_of(size, copysign(nearest, value) + 0.0);
    return (steps < 0x1p52) & (nearest <= largest_float(size)) ? rounded : bits;
}

INLINE uint64_t round_to_mantissa(int size, uint64_t bits, int kept) {
    double value = value_of(size, bits);
    int tiny = fabs(value) < 0x1p-900; /* lifted, so that a subnormal has its leading one */
    uint64_t wide = bits_of(8, value * (tiny ? 0x1p100 : 1));
    int dropped = 52 - kept;
    uint64_t unit = (uint64_t)1 << dropped, odd = (wide | (uint64_t)1 << 52) >> dropped & 1;
    double nearest = value_of(8, (wide + unit / 2 - 1 + odd) & -unit) * (tiny ? 0x1p-100 : 1);
    int finite = (fabs(value) <= largest_float(size)) & (fabs(nearest) <= largest_float(size));
    return finite ? bits_of(size, nearest) : bits;
}

INLINE int changes_values(int size, Rounding rounding) {
    return rounding.mode == TO_STEP ||
           (rounding.mode == TO_MANTISSA && rounding.amount < mantissa_bits(size));
}

/* Round by adding and taking away an offset, near which floats lie one step apart. Return 0, having
 * changed nothing, if any value is too large for that or isn't finite. */
#define ROUND_BY_OFFSET(name, Bits, any_bits, Value, any_value, size)                   \
    INLINE int name(uint8_t *values, size_t count, int exponent) {                      \
        Bits sign = (Bits)sign_bit(size), strays = 0;                                   \
        double reach = power_of_two(exponent + mantissa_bits(size) - 2);                \
        Bits bias = sign - (Bits)bits_of(size, reach);                                  \
        for (size_t i = 0; i < count; i++) strays |= (((any_bits *)values)[i] & ~sign) + bias; \
        if (strays & sign) return 0;                                                    \
        Value offset = (Value)(6 * reach);                                              \
        for (size_t i = 0; i < count; i++)                                              \
            ((any_value *)values)[i] = ((any_value *)values)[i] + offset - offset;      \
        return 1;                                                                       \
    }
ROUND_BY_OFFSET(round_singles, uint32_t, any_u32, float, any_f32, 4)
ROUND_BY_OFFSET(round_doubles, uint64_t, any_u64, double, any_f64, 8)

INLINE void round_to_steps(int size, uint8_t *values, size_t count, int exponent) {
    enum { SPAN = 256, MODERATE = 100 };
    int is_moderate = count > 1 && -MODERATE < exponent && exponent < MODERATE;
    for (size_t span; count; count -= span, values += span * (size_t)size) {
        span = count < SPAN ? count : SPAN;
        if (is_moderate && (size == 4 ? round_singles(values, span, exponent)
                                      : round_doubles(values, span, exponent)))
            continue;
        for (size_t i = 0; i < span; i++)
            set(size, values, i, round_to_step(size, get(size, values, i), exponent));
    }
}

INLINE void round_run(int size, uint8_t *values, size_t count, Rounding rounding) {
    if (rounding.mode == TO_STEP)
        round_to_steps(size, values, count, rounding.amount);
    else if (changes_values(size, rounding))
        for (size_t i = 0; i < count; i++)
            set(size, values, i, round_to_mantissa(size, get(size, values, i), rounding.amount));
}

OUTLINE uint64_t round_one(int size, uint64_t bits, Rounding rounding) {
    BY_FLOAT(size, round_run, (uint8_t *)&bits, 1, rounding);
    return bits;
}

INLINE void round_rows(int size, const Window *window, Rounding rounding) {
    size_t length = window->shape[window->rank - 1];
    ptrdiff_t stride = window->strides[window->rank - 1];
    EACH_ROW (row, window) {
        if (stride == size)
            round_run(size, row, length, rounding);
        else
            for (size_t i = 0; i < length; i++)
                round_run(size, row + (ptrdiff_t)i * stride, 1, rounding);
    }
}

static void round_window(const Window *values, Rounding rounding) {
    Window simple;
    simplify(values, &simple);
    BY_FLOAT(simple.itemsize, round_rows, &simple, rounding);
}
