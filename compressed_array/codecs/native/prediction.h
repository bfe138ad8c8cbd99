/* Differences along a block's axes.
 *
 * A difference along an axis is one at a fixed lag in the flattened block. It runs on across the
 * ends of rows, which costs little and makes every shape as quick as a round one. All arithmetic
 * wraps, and the lanes before the first count as zero. */

enum { MAX_LAGS = 4, MAX_TRIALS = 12, BAND_BYTES = 16384 };

typedef struct {
    int count;
    size_t at[MAX_LAGS]; /* in ascending order, from the encoder */
    size_t chunk_bytes;  /* what a chunk packed to in the encoder's trials */
} Lags;

/* The lags of the last axes. With few axes, lag 1 is offered twice: it helps smooth data. */
static Lags candidate_lags(const Window *block) {
    Lags lags = {0};
    size_t lag = 1;
    int axes = 0;
    for (int axis = 0; axis < block->rank; axis++) axes += block->shape[axis] > 1;
    if (axes == 1 || axes == 2) lags.at[lags.count++] = 1;
    for (int axis = block->rank - 1; axis >= 0 && lags.count < MAX_LAGS; axis--) {
        if (block->shape[axis] > 1) lags.at[lags.count++] = lag;
        lag *= block->shape[axis];
    }
    return lags;
}

/* Add to `costs` the packed bytes of the chunk at `first`, for each subset of the lags. */
INLINE void try_chunk(int size, const uint8_t *lanes, size_t first, const Lags *lags,
                      size_t *costs) {
    ALIGNED uint8_t residuals[1 << MAX_LAGS][CHUNK * 8], codes[CHUNK * 8], packed[CHUNK * 9];
    uint8_t widths[GROUP * 8];
    for (int subset = 0; subset < 1 << lags->count; subset++) {
        ptrdiff_t from = (ptrdiff_t)first;
        for (int k = 0; k < lags->count; k++) from -= (subset >> k & 1) * (ptrdiff_t)lags->at[k];
        memcpy(residuals[subset], lanes + (from < -CHUNK ? -CHUNK : from) * size, CHUNK * size);
    }
    for (int bit = 1; bit < 1 << lags->count; bit *= 2)
        for (int subset = bit; subset < 1 << lags->count; subset = (subset + 1) | bit)
            UNROLLED for (int at = 0; at < CHUNK * size; at += VECTOR_BYTES) {
                uint8_t *with = residuals[subset] + at, *without = residuals[subset ^ bit] + at;
                store(with, subtract(size, load(without), load(with)));
            }
    for (int subset = 0; subset < 1 << lags->count; subset++) {
        UNROLLED for (int at = 0; at < CHUNK * size; at += VECTOR_BYTES)
            store(codes + at, zigzag(size, load(residuals[subset] + at)));
        costs[subset] += (size_t)(pack_codes(size, codes, widths, GROUP, packed) - packed);
    }
}

/* Return a place below `count`. Successive places spread evenly, and in step with no axis. */
INLINE size_t scattered(size_t turn, size_t count) {
    return (size_t)((uint64_t)(uint32_t)(turn * 2654435769u) * count >> 32);
}

INLINE Lags choose_lags(int size, const uint8_t *lanes, size_t count, const Lags *candidates) {
    size_t costs[1 << MAX_LAGS] = {0}, whole_chunks = count / CHUNK;
    size_t trials = smaller(1 + whole_chunks / 8, MAX_TRIALS);
    for (size_t trial = 1; trial <= trials; trial++)
        try_chunk(size, lanes, scattered(trial, whole_chunks) * CHUNK, candidates, costs);
    /* Lag 1 is much the slowest to undo, so it has to save a twentieth. */
    for (int subset = 0; subset < 1 << candidates->count; subset++) {
        size_t weight = 20;
        for (int k = 0; k < candidates->count; k++)
            weight += subset >> k & (candidates->at[k] == 1);
        costs[subset] *= weight;
    }
    /* Ties go to fewer lags, but not to none: the trials may have missed a slope. */
    int best = 1 % (1 << candidates->count);
    for (int subset = 0; subset < 1 << candidates->count; subset++)
        if (costs[subset] < costs[best]) best = subset;
    Lags chosen = {.chunk_bytes = costs[best] / (20 * trials)};
    for (int k = 0; k < candidates->count; k++)
        if (best >> k & 1) chosen.at[chosen.count++] = candidates->at[k];
    return chosen;
}

/* Subtract from each lane the one `lag` before it, or add it, as they were before the call. */
INLINE void combine_lagged(int size, uint8_t *lanes, size_t count, size_t lag, int adding) {
    size_t back = lag * size;
    for (size_t end = round_up(count * size, VECTOR_BYTES); end > back; end -= VECTOR_BYTES) {
        uint8_t *here = lanes + end - VECTOR_BYTES;
        Vector now = load(here), before = load(here - back);
        store(here, adding ? add(size, now, before) : subtract(size, now, before));
    }
}

/* Undo a difference: add to each lane the finished one `lag` before it. */
INLINE void accumulate(int size, uint8_t *lanes, size_t count, size_t lag) {
    if (lag == 1) {
        Vector carry = {0};
        for (size_t at = 0; at < count * size; at += VECTOR_BYTES) {
            Vector sums = running_sum(size, load(lanes + at));
            store(lanes + at, add(size, sums, carry));
            carry = add(size, carry, spread_last(size, sums));
        }
        return;
    }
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

INLINE Lags plan_sized(int size, uint8_t *lanes, size_t count, const Lags *candidates) {
    for (size_t i = count; i % CHUNK; i++) set(size, lanes, i, get(size, lanes, count - 1));
    return choose_lags(size, lanes, count, candidates);
}

OUTLINE Lags plan_integers(int size, uint8_t *lanes, size_t count, const Lags *candidates) {
    return BY_LANE(size, plan_sized, lanes, count, candidates);
}

INLINE uint8_t *write_sized(int size, uint8_t *lanes, size_t count, const Lags *lags,
                            uint8_t *widths, uint8_t *out) {
    int fused = lags->count && lags->at[0] <= CHUNK;
    for (int k = fused; k < lags->count; k++) combine_lagged(size, lanes, count, lags->at[k], 0);
    return pack_lanes(size, lanes, count, fused ? lags->at[0] : 0, widths, out);
}

/* Append the lanes, which are overwritten. */
OUTLINE uint8_t *write_integers(int size, uint8_t *lanes, size_t count, const Lags *lags,
                                uint8_t *widths, uint8_t *out) {
    return BY_LANE(size, write_sized, lanes, count, lags, widths, out);
}

INLINE int read_sized(int size, Unread *unread, uint8_t *lanes, size_t count, const Lags *lags,
                      uint8_t *widths) {
    if (!unpack_lanes(size, unread, lanes, count, widths)) return 0;
    for (int k = 0; k < lags->count; k++) accumulate(size, lanes, count, lags->at[k]);
    return 1;
}

/* Take lanes from the end of `unread`. Return 0 if they are malformed. */
OUTLINE int read_integers(int size, Unread *unread, uint8_t *lanes, size_t count, const Lags *lags,
                          uint8_t *widths) {
    return BY_LANE(size, read_sized, unread, lanes, count, lags, widths);
}
