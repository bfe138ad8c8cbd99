/* A stream times a vector. Narrow lanes become floats only in registers, which spares writing the
 * block and reading it again. The order of the sums is fixed, so that all paths agree. */

/* `size` is 2 for lanes, or else that of the floats in `values`. */
INLINE double factor(int size, const uint8_t *values, size_t i, Scale scale) {
    return size == 2 ? value_of(8, scale.zero + (uint64_t)get_signed(2, values, i)) - scale.offset
                     : value_of(size, get(size, values, i));
}

enum { FACTORS = VECTOR_BYTES / 8, RUNNING_SUMS = 2 * PARTIAL_SUMS };

INLINE Doubles factors(int size, const uint8_t *values, size_t i, Scale scale) {
    if (size == 2) return (Doubles)(load_widened(8, values + 2 * i) ^ scale.zero) - scale.offset;
    Doubles found = {0};
    UNROLLED for (size_t k = 0; k < FACTORS; k++) found[k] = factor(size, values, i + k, scale);
    return found;
}

INLINE void sum_along_rows(int size, const uint8_t *values, const Product *product, Scale scale) {
    size_t columns = product->columns;
    const double *vector = product->vector;
    for (size_t row = 0; row < product->rows; row++, values += columns * size) {
        Doubles sums[RUNNING_SUMS / FACTORS];
        UNROLLED for (size_t k = 0; k < RUNNING_SUMS / FACTORS; k++) sums[k] = (Doubles){0};
        double total = 0;
        size_t i = 0;
        while (i + RUNNING_SUMS <= columns)
            UNROLLED for (size_t k = 0; k < RUNNING_SUMS / FACTORS; k++, i += FACTORS)
                sums[k] += factors(size, values, i, scale) * (Doubles)load((const uint8_t *)(vector + i));
        for (; i < columns; i++) total += factor(size, values, i, scale) * vector[i];
        UNROLLED for (size_t half = RUNNING_SUMS / FACTORS / 2; half; half /= 2)
            UNROLLED for (size_t k = 0; k < half; k++) sums[k] += sums[k + half];
        UNROLLED for (size_t half = FACTORS / 2; half; half /= 2)
            UNROLLED for (size_t k = 0; k < half; k++) sums[0][k] += sums[0][k + half];
        product->sums[row] += total + sums[0][0];
    }
}

INLINE void sum_down_columns(int size, const uint8_t *values, const Product *product, Scale scale) {
    size_t columns = product->columns, row = 0;
    double *restrict sums = product->sums;
    for (; row + 2 <= product->rows; row += 2, values += 2 * columns * size) {
        double upper = product->vector[row], lower = product->vector[row + 1];
        size_t i = 0;
        for (; i + FACTORS <= columns; i += FACTORS) {
            Doubles terms = factors(size, values, i, scale) * upper +
                            factors(size, values, columns + i, scale) * lower;
            store((uint8_t *)(sums + i), (Vector)((Doubles)load((uint8_t *)(sums + i)) + terms));
        }
        for (; i < columns; i++)
            sums[i] += factor(size, values, i, scale) * upper +
                       factor(size, values, columns + i, scale) * lower;
    }
    for (size_t i = 0; row < product->rows && i < columns; i++)
        sums[i] += factor(size, values, i, scale) * product->vector[row];
}

OUTLINE void multiply_values(int size, const uint8_t *values, const Product *product, Scale scale) {
    product->axis ? BY_LANE(size, sum_along_rows, values, product, scale)
                  : BY_LANE(size, sum_down_columns, values, product, scale);
}

static int multiply(const uint8_t *stream, size_t length, int itemsize, const Product *product,
                    uint8_t *memory) {
    size_t count = product->rows * product->columns;
    Scratch scratch = divide_scratch(memory, count);
    Header header;
    if (!read_stream(stream, length, count, itemsize, &scratch, &header)) return 0;
    if (has_plain_lanes(&header)) {
        header.itemsize = 8; /* the sums are in double precision */
        multiply_values(2, scratch.lanes, product, scale_of(&header));
        return 1;
    }
    Rows rows = {.starts = &scratch.staged, .count = 1, .length = count};
    expand(&header, &scratch, &rows);
    multiply_values(itemsize, scratch.staged, product, (Scale){0});
    return 1;
}
