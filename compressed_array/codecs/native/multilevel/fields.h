/* A piece's values as whole numbers of units: their layouts from pass to pass, and their way in
 * and out. The numbers are centred on zero. */

enum { BEFORE = 2, AFTER = 4 }; /* room for ghosts at the ends of a coarse row */

/* Values of three axes, in rows along `axis` that start `stride` apart. */
typedef struct {
    Lane *data;
    int axis;
    size_t stride;
} Field;

INLINE int outer_axis(int axis) { return axis == 0; }
INLINE int middle_axis(int axis) { return axis == 2 ? 1 : 2; }

static void strides_of(Field field, const size_t shape[3], size_t strides[3]) {
    strides[field.axis] = 1, strides[middle_axis(field.axis)] = field.stride;
    strides[outer_axis(field.axis)] = field.stride * shape[middle_axis(field.axis)];
}

/* Copy between fields whose rows run along different axes. */
OUTLINE void transpose(Field from, Field to, const size_t shape[3]) {
    size_t ins[3], outs[3], rows = shape[to.axis], columns = shape[from.axis];
    int third = 3 - from.axis - to.axis;
    strides_of(from, shape, ins), strides_of(to, shape, outs);
    size_t in = ins[to.axis], out = outs[from.axis];
    for (size_t k = 0; k < shape[third]; k++) {
        const Lane *source = from.data + k * ins[third];
        Lane *target = to.data + k * outs[third];
        if (rows < LANES || columns < LANES) {
            for (size_t r = 0; r < rows && rows <= columns; r++)
                for (size_t c = 0; c < columns; c++) target[c * out + r] = source[r * in + c];
            for (size_t c = 0; c < columns && rows > columns; c++)
                for (size_t r = 0; r < rows; r++) target[c * out + r] = source[r * in + c];
            continue;
        }
        /* The last tile overlaps the one before. */
        for (size_t column = 0; column < columns; column += LANES)
            for (size_t row = 0; row < rows; row += LANES) {
                size_t c = column + LANES > columns ? columns - LANES : column;
                size_t r = row + LANES > rows ? rows - LANES : row;
                transpose_tile(source + r * in + c, in, target + c * out + r, out);
            }
    }
}

/* A pass's rows: `coarse` values that it is given and `fresh` ones between them. */
typedef struct {
    size_t planes, rows, length, coarse, fresh;
    size_t width; /* of the fresh ones, in whole vectors */
} Sizes;

static Sizes sizes_of(const Pass *pass) {
    size_t length = pass->shape[pass->axis];
    return (Sizes){pass->shape[outer_axis(pass->axis)],
                   pass->shape[middle_axis(pass->axis)],
                   length,
                   pass->coarse,
                   length - pass->coarse,
                   padded(length - pass->coarse)};
}

/* The two buffers that the passes go back and forth between. */
typedef struct {
    Lane *buffers[2];
    Field field;
    Lane bottom, top;
} Pyramid;

static Pyramid take_pyramid(const Piece *piece, Arena *arena) {
    /* Ghosts fit in the half that a coarse field leaves, unless every axis is short. */
    size_t room = piece->count + (BEFORE + AFTER) * SHORTEST_AXIS * SHORTEST_AXIS;
    int32_t units = (int32_t)units_in(piece), bottom = -(units / 2 & -MOST_STEP);
    Pyramid pyramid = {.bottom = (Lane)bottom, .top = (Lane)(bottom + units)};
    for (int k = 0; k < 2; k++)
        pyramid.buffers[k] = (Lane *)take_room(arena, (LANES + room) * sizeof(Lane)) + LANES;
    pyramid.field = (Field){pyramid.buffers[0], 2, piece->shape[2]};
    return pyramid;
}

static Field spare_field(const Pyramid *pyramid, int axis, size_t stride) {
    return (Field){pyramid->buffers[pyramid->field.data == pyramid->buffers[0]], axis, stride};
}

/* The field that pass `number` reads; for -1, the whole piece in C order. */
static Field input_of(const Pyramid *pyramid, const Piece *piece, int number) {
    if (number < 0) return spare_field(pyramid, 2, piece->shape[2]);
    const Pass *pass = piece->passes + number;
    return spare_field(pyramid, pass->axis, pass->coarse + BEFORE + AFTER);
}

static Field output_of(const Pyramid *pyramid, const Piece *piece, int number) {
    const Pass *pass = piece->passes + number;
    Field next = input_of(pyramid, piece, number - 1);
    return next.axis == pass->axis ? next
                                   : spare_field(pyramid, pass->axis, pass->shape[pass->axis]);
}

static void plant_root(Pyramid *pyramid, const Piece *piece) {
    uint64_t step = (uint64_t)piece->passes[piece->pass_count - 1].step;
    pyramid->field = input_of(pyramid, piece, piece->pass_count - 1);
    pyramid->field.data[0] = (Lane)((uint64_t)pyramid->bottom + piece->root * step);
}

/* Make what pass `number` wrote the input of the next. */
static void pass_on(Pyramid *pyramid, const Piece *piece, int number, Field written) {
    pyramid->field = written;
    Field next = input_of(pyramid, piece, number - 1);
    if (next.axis == written.axis) return;
    transpose(written, next, piece->passes[number].shape);
    pyramid->field = next;
}

/* The arithmetic between float32 and units: float32 itself is exact enough only for 16 bits. */
#if LANE_BITS == 16
typedef float SingleSum;
#else
typedef double SingleSum;
#endif

#define NORMALIZE(Stored, Sum)                                                          \
    {                                                                                   \
        Sum low = (Sum)piece->low, inverse = (Sum)(1 / piece->unit);                    \
        Sum missing = (Sum)MISSING - (Sum)bottom;                                       \
        EACH (i, count) {                                                               \
            Sum units = ((Sum)((const Stored *)values)[i] - low) * inverse + (Sum)0.5;  \
            numbers[i] = (Lane)((int32_t)(units > missing ? units : missing) + bottom); \
        }                                                                               \
    }

#if LANE_BITS == 16 && defined(USE_INTRINSICS)
/* Do the whole vectors, and return their values' count. NaN saturates to MISSING. */
INLINE size_t normalize_vectors(const Piece *piece, const void *values, Lane *numbers,
                                Lane bottom) {
    size_t whole = piece->count / LANES * LANES;
    double low = piece->low, inverse = 1 / piece->unit;
    for (size_t i = 0; piece->size == 4 && i < whole; i += LANES) {
        __m256 units = (_mm256_loadu_ps((const float *)values + i) - (float)low) * (float)inverse;
        Vector v = narrowed((Integers)_mm256_cvttps_epi32(units + 0.5f));
        store(numbers + i, BY(_mm_adds_epi16, v, splat(bottom)));
    }
    for (size_t i = 0; piece->size == 8 && i < whole; i += LANES) {
        const double *x = (const double *)values + i;
        __m128i first = _mm256_cvttpd_epi32((_mm256_loadu_pd(x) - low) * inverse + 0.5);
        __m128i second = _mm256_cvttpd_epi32((_mm256_loadu_pd(x + 4) - low) * inverse + 0.5);
        store(numbers + i, BY(_mm_adds_epi16, _mm_packs_epi32(first, second), splat(bottom)));
    }
    return whole;
}
#else
#define normalize_vectors(...) 0
#endif

OUTLINE void normalize(const Piece *piece, const void *values, const Pyramid *pyramid) {
    Lane *numbers = pyramid->field.data, bottom = pyramid->bottom;
    size_t done = normalize_vectors(piece, values, numbers, bottom), count = piece->count - done;
    values = (const uint8_t *)values + done * piece->size, numbers += done;
    if (piece->size == 4) NORMALIZE(float, SingleSum)
    else NORMALIZE(double, double)
}

#define RESTORE(Stored, Sum, stride)                                                           \
    {                                                                                          \
        typedef Stored __attribute__((may_alias, aligned(1))) Anywhere;                        \
        Sum low = (Sum)piece->low, high = (Sum)piece->high, unit = (Sum)piece->unit;           \
        EACH (i, length) {                                                                     \
            Lane number = numbers[i] > bottom ? numbers[i] : bottom;                           \
            Sum value = low + (Sum)(Lane)((UnsignedLane)number - (UnsignedLane)bottom) * unit; \
            *(Anywhere *)(start + (ptrdiff_t)i * (stride)) =                                   \
                (Stored)(value < high ? value : high);                                         \
        }                                                                                      \
    }

OUTLINE void restore(const Piece *piece, const Pyramid *pyramid, const Block *out) {
    const Lane *numbers = pyramid->field.data, bottom = pyramid->bottom;
    Lines lines;
    first_line(&lines, out);
    size_t length = lines.length;
    ptrdiff_t stride = lines.stride;
    Lines ahead = lines_ahead(&lines);
    do {
        fetch_line(&ahead);
        uint8_t *start = lines.start;
        if (piece->size == 4 && stride == 4) RESTORE(float, SingleSum, 4)
        else if (piece->size == 4) RESTORE(float, SingleSum, stride)
        else if (stride == 8) RESTORE(double, double, 8)
        else RESTORE(double, double, stride)
        numbers += length;
    } while (next_line(&lines));
}
