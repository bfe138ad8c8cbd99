/* The kernels for floats. */

INLINE void evaluate(int size, int divides, const uint8_t *restrict indices, size_t count,
                     Lattice lattice, uint8_t *restrict floats) {
    EACH_LANE {
        double index = (int32_t)get(4, indices, i);
        set(size, floats, i, bits_of(size, lattice_value(lattice, divides, index)));
    }
}

static int is_whole(double value, double limit) {
    return fabs(value) < limit && value == (int32_t)value;
}

/* The multiples of a power of two take fewer operations, for the same values. */
static int is_binary(const Lattice *lattice) {
    return !lattice->divides && !lattice->origin && !lattice->snap &&
           is_whole(lattice->shift, 0x1p30) && !(bits_of(8, lattice->step) << 12) &&
           lattice->step > 0x1p-90 && lattice->step < 0x1p90;
}

/* A whole number of 32 bits over one of 17 lies too far from a tie for this to round otherwise
 * than the division does: the first product is exact, and the sum errs by 2**-72 at most. */
INLINE void divide_quickly(int size, const uint8_t *restrict indices, size_t count, Lattice lattice,
                           uint8_t *restrict floats) {
    double high = value_of(8, bits_of(8, 1 / lattice.step) >> 32 << 32);
    double low = (1 - high * lattice.step) / lattice.step;
    EACH_LANE {
        double place = (int32_t)get(4, indices, i) + lattice.shift;
        set(size, floats, i, bits_of(size, place * high + place * low));
    }
}

static void from_lattice(int size, const uint8_t *restrict indices, size_t count,
                         const Lattice *lattice, uint8_t *restrict floats) {
    if (lattice->divides && is_whole(lattice->step, 0x1p17) && is_whole(lattice->shift, 0x1p30))
        return BY_FLOAT(size, divide_quickly, indices, count, *lattice, floats);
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

/* The same for singles on a binary lattice, in their own precision. */
INLINE void index_singles(const uint8_t *restrict floats, size_t count, Lattice lattice,
                          uint8_t *restrict indices) {
    float density = (float)lattice_density(lattice);
    uint32_t shift = (uint32_t)(int32_t)lattice.shift;
    EACH_LANE {
        float place = ((const any_f32 *)floats)[i] * density, size = fabsf(place);
        size = size < 0x1p23f ? size + 0x1p23f - 0x1p23f : size < 0x1p31f ? size : 0;
        uint32_t low = (uint32_t)(int32_t)copysignf(size, place) - shift;
        set(4, indices, i, (uint32_t)((int32_t)(low << 1) >> 1));
    }
}

static void to_lattice(int size, const uint8_t *restrict floats, size_t total,
                       const Lattice *lattice, uint8_t *indices, uint8_t *restrict marks) {
    for (size_t at = 0; at < total; at += STRIP, floats += STRIP * size, marks += STRIP) {
        ALIGNED uint8_t values[STRIP * 8];
        size_t count = smaller(STRIP, total - at);
        if (size == 4 && is_binary(lattice))
            index_singles(floats, count, *lattice, indices + 4 * at);
        else BY_FLOAT(size, index_floats, floats, count, *lattice, indices + 4 * at);
        from_lattice(size, indices + 4 * at, count, lattice, values);
        if (!memcmp(values, floats, count * size)) memset(marks, 0, count);
        else if (size == 4) EACH_LANE marks[i] = get(4, values, i) != get(4, floats, i);
        else EACH_LANE marks[i] = get(8, values, i) != get(8, floats, i);
    }
}

/* A nudge counts a value's last places, or steps of the `grid` if those are larger. */
INLINE double nudge_unit(int size, double value, double grid) {
    double unit = last_place(size, value);
    return unit > grid ? unit : grid;
}

INLINE double on_grid(double value, double grid) {
    double offset = copysign(0x1p52 * grid, value), rounded = value + offset - offset;
    return fabs(value) < 0x1p52 * grid ? rounded : value;
}

INLINE void find_nudges(int size, const uint8_t *restrict floats, const uint8_t *restrict nearest,
                        size_t count, double grid, int32_t *restrict nudges) {
    EACH_LANE {
        double value = value_of(size, get(size, nearest, i)), start = on_grid(value, grid);
        double unit = nudge_unit(size, value, grid);
        double inverse = value_of(8, ((uint64_t)2046 << 52) - bits_of(8, unit));
        double units = (value_of(size, get(size, floats, i)) - start) * inverse;
        int32_t nudge = (int32_t)(fabs(units) < 0x1p30 ? units : NO_NUDGE);
        nudges[i] = bits_of(size, start + nudge * unit) == get(size, floats, i) ? nudge : NO_NUDGE;
    }
}

static void to_nudges(int size, const uint8_t *floats, const uint8_t *nearest, size_t count,
                      double grid, int32_t *nudges) {
    BY_FLOAT(size, find_nudges, floats, nearest, count, grid, nudges);
}

INLINE int add_nudges(int size, uint8_t *restrict floats, size_t count, double grid,
                      const int32_t *restrict nudges) {
    uint64_t carries = 0; /* out of an exponent of all ones */
    EACH_LANE {
        double value = value_of(size, get(size, floats, i));
        carries |= bits_of(8, fabs(value)) + ((uint64_t)1 << 52);
        value = on_grid(value, grid) + nudges[i] * nudge_unit(size, value, grid);
        set(size, floats, i, bits_of(size, value));
    }
    return !(carries >> 63);
}

static int from_nudges(int size, uint8_t *floats, size_t count, double grid,
                       const int32_t *nudges) {
    return BY_FLOAT(size, add_nudges, floats, count, grid, nudges);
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
