/* Floats to lanes and back.
 *
 * Floats near 1.5 * 2**52 steps lie one step apart. So adding such an offset rounds a value, ties
 * to even, and leaves the multiple in the low bits of the sum. The high bits tell whether it fits,
 * which NaN and infinities never do. */

/* Call `function` with a constant float size and lane size as its first arguments. */
#define BY_SIZES(header, function, ...)                                                  \
    ((header)->lane_size == 2   ? BY_FLOAT((header)->itemsize, function, 2, __VA_ARGS__) \
     : (header)->lane_size == 4 ? BY_FLOAT((header)->itemsize, function, 4, __VA_ARGS__) \
                                : BY_FLOAT((header)->itemsize, function, 8, __VA_ARGS__))

typedef float Singles __attribute__((vector_size(VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    double offset;
    uint64_t zero; /* the bits of the sum whose lane is 0 */
} Scale;

static Scale scale_of(const Header *header) {
    int single = in_single(header->itemsize, header->lane_size);
    double step = power_of_two(header->exponent);
    double zero = (single ? 0x1.8p23 : 0x1.8p52) + (double)reach(header->lane_size);
    return (Scale){(zero - (double)header->centre) * step, bits_of(single ? 4 : 8, zero * step)};
}

typedef enum { FOR_NOTHING, FOR_FILL, FOR_ROUNDING } Watch;

/* Doubles to 16-bit lanes, a vector of lanes at a time. Return how many that was. */
INLINE size_t narrow_doubles(const uint8_t *floats, size_t count, Scale scale, uint8_t *lanes,
                             uint64_t *strays) {
    Vector v[4], any = {0};
    size_t i = 0;
    for (; i + VECTOR_BYTES / 2 <= count; i += VECTOR_BYTES / 2) {
        load_run(4, floats + 8 * i, v);
        UNROLLED for (int k = 0; k < 4; k++) {
            v[k] = (Vector)((Doubles)v[k] + scale.offset);
            any |= v[k] ^ (scale.zero - (uint64_t)reach(2));
        }
        take_apart(2, 4, v);
        store(lanes + 2 * i, v[0] ^ 0x8000800080008000);
    }
    *strays = is_zero(any >> 16) ? 0 : UINT64_MAX;
    return i;
}

/* Convert `count` floats; return whether all fit, and what is watched for doesn't occur. */
INLINE int to_lanes(int itemsize, int size, const uint8_t *restrict floats, size_t count,
                    Scale scale, Watch watch, uint64_t fill, uint8_t *restrict lanes) {
    uint64_t least = scale.zero - (uint64_t)reach(size);
    if (in_single(itemsize, size)) {
        uint32_t strays = 0, changed = 0;
        for (size_t i = 0; i < count; i++) {
            uint32_t sum = (Single){((const any_f32 *)floats)[i] + (float)scale.offset}.bits;
            strays |= sum ^ (uint32_t)least;
            uint32_t bits = ((const any_u32 *)floats)[i];
            if (watch == FOR_FILL) strays |= -(uint32_t)(bits == (uint32_t)fill);
            if (watch == FOR_ROUNDING)
                changed |= bits ^ (Single){(Single){.bits = sum}.value - (float)scale.offset}.bits;
            set(size, lanes, i, (uint16_t)sum ^ 0x8000u);
        }
        return !changed && strays < 2 * (uint64_t)reach(size);
    }
    uint64_t strays = 0, changed = 0;
    int is_usual = size == 2 && watch == FOR_NOTHING;
    size_t done = is_usual ? narrow_doubles(floats, count, scale, lanes, &strays) : 0;
    for (size_t i = done; i < count; i++) {
        uint64_t bits = get(itemsize, floats, i);
        uint64_t sum = bits_of(8, value_of(itemsize, bits) + scale.offset);
        strays |= sum ^ least;
        if (watch == FOR_FILL) strays |= -(uint64_t)(bits == fill);
        if (watch == FOR_ROUNDING)
            changed |= bits ^ bits_of(itemsize, value_of(8, sum) - scale.offset);
        set(size, lanes, i, size == 8 ? sum - scale.zero : sum ^ (uint64_t)reach(size));
    }
    return !changed && strays < 2 * (uint64_t)reach(size);
}

INLINE void from_lanes(int itemsize, int size, const uint8_t *restrict lanes, size_t count,
                       Scale scale, uint8_t *restrict floats) {
    size_t i = 0, at_once = VECTOR_BYTES / itemsize;
    /* The last 16 bits of `zero` are a lane's sign bit, so adding a lane is flipping bits. */
    for (; size == 2 && i + SHORTEST_ROW <= count; i += SHORTEST_ROW)
        UNROLLED for (size_t k = 0; k < SHORTEST_ROW; k += at_once) {
            Vector v = load_widened(itemsize, lanes + 2 * (i + k));
            v = itemsize == 8 ? (Vector)((Doubles)(v ^ scale.zero) - scale.offset)
                              : (Vector)((Singles)((Vector32)v ^ (uint32_t)scale.zero) -
                                         (float)scale.offset);
            store(floats + (i + k) * itemsize, v);
        }
    for (; i < count; i++) {
        uint64_t sum = scale.zero + (uint64_t)get_signed(size, lanes, i);
        if (in_single(itemsize, size))
            ((any_f32 *)floats)[i] = (Single){.bits = (uint32_t)sum}.value - (float)scale.offset;
        else
            set(itemsize, floats, i, bits_of(itemsize, value_of(8, sum) - scale.offset));
    }
}

/* A float's leading bits, as an integer that rises with its value. It is its own inverse. */
INLINE uint64_t in_order(int size, uint64_t leading, int dropped_bits) {
    uint64_t sign = sign_bit(size) >> dropped_bits;
    return leading ^ (leading & sign ? sign - 1 : 0);
}

/* Return whether the dropped bits were all zero. */
INLINE int drop_bits(int size, uint8_t *values, size_t count, int dropped_bits) {
    uint64_t any = 0, sign = sign_bit(size) >> dropped_bits;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = get(size, values, i);
        any |= bits;
        set(size, values, i, (in_order(size, bits >> dropped_bits, dropped_bits) ^ sign) - sign);
    }
    return !(any << (64 - dropped_bits));
}

INLINE void restore_bits(int size, const uint8_t *restrict lanes, size_t count, int dropped_bits,
                         uint8_t *restrict floats) {
    for (size_t i = 0; i < count; i++)
        set(size, floats, i, in_order(size, get(size, lanes, i), dropped_bits) << dropped_bits);
}
