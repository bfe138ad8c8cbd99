/* One statistic of a stream. Sums are exact or in a fixed order, so that all paths agree. */

enum { PARTIAL_SUMS = 16, SHORT_SUM = 512 };

INLINE int64_t extreme_lane(const int16_t *lanes, size_t count, int greatest) {
    int16_t best = lanes[0];
    for (size_t i = 0; i < count; i++)
        best = (greatest ? lanes[i] > best : lanes[i] < best) ? lanes[i] : best;
    return best;
}

static int64_t sum_of_lanes(const int16_t *lanes, size_t count) {
    int64_t total = 0;
    for (size_t first = 0; first < count; first += 32768) {
        int32_t part = 0;
        for (size_t i = first; i < smaller(first + 32768, count); i++) part += lanes[i];
        total += part;
    }
    return total;
}

static int64_t sum_of_squared_lanes(const int16_t *lanes, size_t count) {
    /* The wrapped sum gives the low bits, and a coarse one tells how often it wrapped. */
    int64_t total = 0;
    for (size_t first = 0; first < count; first += 32768) {
        uint32_t wrapped = 0, coarse = 0;
        for (size_t i = first; i < smaller(first + 32768, count); i++) {
            wrapped += (uint32_t)(lanes[i] * lanes[i]);
            coarse += (uint16_t)(lanes[i] * lanes[i] >> 16);
        }
        total += ((int64_t)coarse << 16) + (uint32_t)(wrapped - (coarse << 16));
    }
    return total;
}

OUTLINE void summarize_lanes(const Header *header, const int16_t *lanes, Statistic statistic,
                             double *result) {
    double step = power_of_two(header->exponent), centre = (double)header->centre;
    size_t count = header->count;
    if (statistic == MINIMUM || statistic == MAXIMUM) {
        int64_t lane =
            statistic == MAXIMUM ? extreme_lane(lanes, count, 1) : extreme_lane(lanes, count, 0);
        *result = (centre + (double)lane) * step;
        return;
    }
    int64_t n = (int64_t)count, sum = sum_of_lanes(lanes, count);
    double steps = centre * (double)n + (double)sum;
    *result = (statistic == SUM ? steps : steps / (double)n) * step;
    if (statistic == SUM) return;
    /* Measure from the integer nearest the mean, so that nothing cancels in floating point. */
    int64_t near = (int64_t)rint((double)sum / (double)n);
    int64_t squares = sum_of_squared_lanes(lanes, count) - 2 * near * sum + n * near * near;
    double excess = (double)(sum - n * near);
    result[1] = ((double)squares - excess * excess / (double)n) * step * step;
}

INLINE double term(int size, const uint8_t *floats, size_t i, double origin, int squared) {
    double deviation = value_of(size, get(size, floats, i)) - origin;
    return squared ? deviation * deviation : deviation;
}

INLINE double short_sum(int size, const uint8_t *floats, size_t count, double origin, int squared) {
    double sums[PARTIAL_SUMS] = {0}, total = 0;
    size_t i = 0;
    for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
#pragma GCC unroll 1 /* a loop vectorises more surely than its unrolled body */
        for (size_t k = 0; k < PARTIAL_SUMS; k++)
            sums[k] += term(size, floats, i + k, origin, squared);
    for (; i < count; i++) total += term(size, floats, i, origin, squared);
    for (size_t k = 0; k < PARTIAL_SUMS; k++) total += sums[k];
    return total;
}

/* Sum the deviations from `origin`, or their squares, pairwise. */
static double sum_of_floats(int size, const uint8_t *floats, size_t count, double origin,
                            int squared) {
    if (count <= SHORT_SUM)
        return squared ? BY_FLOAT(size, short_sum, floats, count, origin, 1)
                       : BY_FLOAT(size, short_sum, floats, count, origin, 0);
    size_t half = round_up(count / 2, PARTIAL_SUMS);
    return sum_of_floats(size, floats, half, origin, squared) +
           sum_of_floats(size, floats + half * size, count - half, origin, squared);
}

INLINE double extreme_float(int size, const uint8_t *floats, size_t count, int greatest) {
    /* Compare as integers, which vectorises. NaNs lie beyond the infinities. */
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (size_t i = 0; i < count; i++) {
        int64_t rank = (int64_t)in_order(8, bits_of(8, value_of(size, get(size, floats, i))), 0);
        least = rank < least ? rank : least;
        most = rank > most ? rank : most;
    }
    double low = value_of(8, in_order(8, (uint64_t)least, 0));
    double high = value_of(8, in_order(8, (uint64_t)most, 0));
    return isnan(low) || isnan(high) ? NAN : greatest ? high : low;
}

OUTLINE void summarize_floats(int size, const uint8_t *floats, size_t count, Statistic statistic,
                              double *result) {
    if (statistic == MINIMUM || statistic == MAXIMUM) {
        *result = BY_FLOAT(size, extreme_float, floats, count, statistic == MAXIMUM);
        return;
    }
    *result = sum_of_floats(size, floats, count, 0, 0);
    if (statistic == SUM) return;
    result[0] /= (double)count;
    double excess = sum_of_floats(size, floats, count, result[0], 0); /* the mean was rounded */
    double squares = sum_of_floats(size, floats, count, result[0], 1);
    double correction = excess / (double)count * excess;
    result[1] = squares < INFINITY ? fmax(squares - correction, 0) : squares;
}

static int summarize(const uint8_t *stream, size_t length, size_t count, int itemsize,
                     Statistic statistic, double *result, uint8_t *memory) {
    Scratch scratch = divide_scratch(memory, count);
    Header header;
    if (!read_stream(stream, length, count, itemsize, &scratch, &header)) return 0;
    if (has_plain_lanes(&header)) {
        summarize_lanes(&header, (const int16_t *)scratch.lanes, statistic, result);
        return 1;
    }
    /* Wide lanes could overflow an integer sum, and a palette holds floats anyway. */
    Rows rows = {.starts = &scratch.staged, .count = 1, .length = count};
    expand(&header, &scratch, &rows);
    summarize_floats(itemsize, scratch.staged, count, statistic, result);
    return 1;
}
