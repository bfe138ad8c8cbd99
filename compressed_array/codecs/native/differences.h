/* Differences at a lag, in place. Lanes have 64 zero bytes before them, and 64 spare ones after. */

enum { BAND_BYTES = 16384 };

/* Subtract from each lane the one `lag` before it, or add it, as they were before the call. */
INLINE void combine_lagged(int size, uint8_t *lanes, size_t count, size_t lag, int adding) {
    size_t back = lag * size;
    for (size_t end = round_up(count * size, VECTOR_BYTES); end > back; end -= VECTOR_BYTES) {
        uint8_t *here = lanes + end - VECTOR_BYTES;
        Vector now = load(here), before = load(here - back);
        store(here, adding ? add(size, now, before) : subtract(size, now, before));
    }
}

INLINE void sum_along(int size, int span, uint8_t *lanes, size_t count) {
    Vector carry = {0};
    for (size_t at = 0; at < count * size; at += VECTOR_BYTES) {
        Vector sums = running_sum(size, span, load(lanes + at));
        store(lanes + at, add(size, sums, carry));
        carry = add(size, carry, spread_last(span, sums));
    }
}

/* Undo a difference: add to each lane the finished one `lag` before it. */
INLINE void accumulate(int size, uint8_t *lanes, size_t count, size_t lag) {
    if (lag == 1) return sum_along(size, size, lanes, count);
    if (lag == 2 && size < 8) return sum_along(size, 2 * size, lanes, count);
    /* Adding at a lag turns a difference at that lag into one at twice the lag. */
    for (; lag * size < VECTOR_BYTES; lag *= 2) combine_lagged(size, lanes, count, lag, 1);
    size_t back = lag * size, total = count * size;
    if (back >= 16 * VECTOR_BYTES) {
        for (size_t at = back / VECTOR_BYTES * VECTOR_BYTES; at < total; at += VECTOR_BYTES)
            store(lanes + at, add(size, load(lanes + at), load(lanes + at - back)));
        return;
    }
    /* A load would wait on a recent store, so carry the sums down each column in a register. */
    ALIGNED uint8_t ones_then_zeros[2 * VECTOR_BYTES] = {0};
    memset(ones_then_zeros, 255, VECTOR_BYTES);
    for (size_t band = back; band < total; band += BAND_BYTES / back * back) {
        size_t end = smaller(band + BAND_BYTES / back * back, total);
        for (size_t column = 0; column < back && band + column < end; column += VECTOR_BYTES) {
            size_t inside = smaller(back - column, VECTOR_BYTES);
            Vector in_row = load(ones_then_zeros + VECTOR_BYTES - inside);
            Vector sums = load(lanes + band + column - back);
            for (size_t at = band + column; at < end; at += back)
                store(lanes + at, sums = add(size, load(lanes + at), sums & in_row));
        }
    }
}
