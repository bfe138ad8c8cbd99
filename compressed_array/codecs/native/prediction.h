/* Differences along a block's axes.
 *
 * A difference along an axis is one at a fixed lag in the flattened block. It runs on across the
 * ends of rows, which costs little and makes every shape as quick as a round one. All arithmetic
 * wraps, and the lanes before the first count as zero. */

enum { MAX_LAGS = 4, MAX_TRIALS = 10 };

typedef struct {
    int count;
    size_t at[MAX_LAGS]; /* in ascending order, from the encoder */
    size_t chunk_bytes;  /* what a chunk packed to in the encoder's trials */
} Lags;

/* The lags of the last axes. With few axes, the first is offered twice: it helps smooth data.
 * One part of a complex number says nothing of the other. */
static Lags candidate_lags(const Window *block) {
    Lags lags = {0};
    size_t lag = (size_t)block->parts;
    int axes = 0, rank = block->rank - (block->parts - 1);
    for (int axis = 0; axis < rank; axis++) axes += block->shape[axis] > 1;
    if (axes == 1 || axes == 2) lags.at[lags.count++] = lag;
    for (int axis = rank - 1; axis >= 0 && lags.count < MAX_LAGS; axis--) {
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

INLINE Lags choose_lags(int size, const uint8_t *lanes, size_t count, const Lags *candidates) {
    size_t costs[1 << MAX_LAGS] = {0}, whole_chunks = count / CHUNK;
    size_t trials = smaller(1 + whole_chunks / 16, MAX_TRIALS);
    for (size_t trial = 1; trial <= trials; trial++)
        try_chunk(size, lanes, scattered(trial, whole_chunks) * CHUNK, candidates, costs);
    /* Lags 1 and 2 are much the slowest to undo, so each has to save a twentieth. */
    for (int subset = 0; subset < 1 << candidates->count; subset++) {
        size_t weight = 20;
        for (int k = 0; k < candidates->count; k++)
            weight += subset >> k & (candidates->at[k] <= 2);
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

INLINE Lags plan_sized(int size, uint8_t *lanes, size_t count, const Lags *candidates) {
    for (size_t i = count; i % CHUNK; i++) set(size, lanes, i, get(size, lanes, count - 1));
    return choose_lags(size, lanes, count, candidates);
}

OUTLINE Lags plan_integers(int size, uint8_t *lanes, size_t count, const Lags *candidates) {
    Lags lags = BY_LANE(size, plan_sized, lanes, count, candidates);
    if (candidates->count != 2 || lags.count != 2 || lags.chunk_bytes < CHUNK / 2) return lags;
    /* A series that gains from two differences may gain from more. */
    size_t lag = lags.at[0];
    return plan_integers(size, lanes, count, &(Lags){MAX_LAGS, {lag, lag, lag, lag}});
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
