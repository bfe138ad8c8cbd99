/* Floats of full precision, each cut into a lane that can be predicted and a tail that can't.
 *
 * The sign moves to the end of the tail, so that a lane doesn't leap where the values cross zero.
 * Tails are kept as two runs, which vectorises: their 4-byte parts, then their 2-byte parts. */

/* Call `function` with a constant float size and a lane size that is no larger. */
#define BY_SPLIT(header, function, ...)                                                  \
    ((header)->lane_size == 8   ? function(8, 8, __VA_ARGS__)                            \
     : (header)->lane_size == 4 ? BY_FLOAT((header)->itemsize, function, 4, __VA_ARGS__) \
                                : BY_FLOAT((header)->itemsize, function, 2, __VA_ARGS__))

/* A float's bits in words, which pack better than 64-bit integers. Float32 has one, twice. */
typedef struct {
    uint32_t low, high;
} Words;

INLINE Words with_sign_last(int itemsize, const uint8_t *floats, size_t i) {
    size_t words = (size_t)itemsize / 4;
    uint32_t low = (uint32_t)get(4, floats, i * words);
    uint32_t high = (uint32_t)get(4, floats, i * words + words - 1);
    return (Words){low << 1 | high >> 31, high << 1 | low >> 31};
}

INLINE void cut_lanes(int itemsize, int size, const uint8_t *restrict floats, size_t count,
                      uint8_t *restrict lanes) {
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        Words words = with_sign_last(itemsize, floats, i);
        if (size == 8) set(4, lanes, 2 * i, words.low), set(4, lanes, 2 * i + 1, words.high);
        else set(size, lanes, i, words.high >> (32 - 8 * size));
    }
}

INLINE void cut_tails(int itemsize, int size, const uint8_t *restrict floats, size_t count,
                      uint8_t *restrict fours, uint8_t *restrict twos) {
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        Words words = with_sign_last(itemsize, floats, i);
        if ((itemsize - size) & 4) set(4, fours, i, words.low);
        if ((itemsize - size) & 2) set(2, twos, i, words.high);
    }
}

INLINE void join(int itemsize, int size, const uint8_t *restrict lanes,
                 const uint8_t *restrict fours, const uint8_t *restrict twos, size_t count,
                 uint8_t *restrict floats) {
    size_t words = (size_t)itemsize / 4;
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++) {
        uint32_t high = (uint32_t)(size == 2 ? get(2, lanes, i) << 16 | get(2, twos, i)
                                             : get(4, lanes, size == 8 ? 2 * i + 1 : i));
        uint32_t low =
            itemsize == 4 ? high : (uint32_t)(size == 8 ? get(4, lanes, 2 * i) : get(4, fours, i));
        if (itemsize == 8) set(4, floats, 2 * i, low >> 1 | high << 31);
        set(4, floats, i * words + words - 1, high >> 1 | low << 31);
    }
}

typedef enum { CUT_LANES, CUT_TAILS, JOIN } SplitPass;

enum { DOUBLES_AT_ONCE = VECTOR_BYTES / 2 };

/* The same three for doubles with lanes of 2 or 4 bytes, which are most blocks. */
INLINE void split_doubles(int size, SplitPass pass, uint8_t *floats, uint8_t *lanes, uint8_t *fours,
                          uint8_t *twos) {
    Vector v[4], lows[2], highs[2];
    if (pass == JOIN) {
        load_run(2, fours, lows);
        if (size == 2) zip(2, load(twos), load(lanes), highs);
        else load_run(2, lanes, highs);
        UNROLLED for (int k = 0; k < 2; k++) zip(4, lows[k], highs[k], v + 2 * k);
        UNROLLED for (int k = 0; k < 4; k++) v[k] = v[k] >> 1 | v[k] << 63;
        return store_run(4, floats, v);
    }
    load_run(4, floats, v);
    UNROLLED for (int k = 0; k < 2; k++) {
        take_apart(4, 2, v + 2 * k);
        Vector32 low = (Vector32)v[2 * k], high = (Vector32)v[2 * k + 1];
        lows[k] = (Vector)((low + low) | high >> 31);
        highs[k] = (Vector)((high + high) | low >> 31);
        if (size == 2 && pass == CUT_LANES) highs[k] = (Vector)(high + high);
    }
    if (pass == CUT_TAILS) store_run(2, fours, lows);
    if (size == 4 && pass == CUT_LANES) store_run(2, lanes, highs);
    if (size == 4) return;
    take_apart(2, 2, highs);
    store(pass == CUT_LANES ? lanes : twos, highs[pass == CUT_LANES]);
}

/* Make one pass over `count` floats, which are those from `first` on among `total`. */
INLINE void split_run(int itemsize, int size, SplitPass pass, uint8_t *floats, size_t first,
                      size_t count, size_t total, uint8_t *lanes, uint8_t *tails) {
    size_t four = (size_t)(itemsize - size) & 4, two = (size_t)(itemsize - size) & 2;
    uint8_t *fours = tails + first * four, *twos = tails + total * four + first * two;
    if (itemsize == 8 && size < 8 && count == SHORTEST_ROW) {
        UNROLLED for (size_t i = 0; i < SHORTEST_ROW; i += DOUBLES_AT_ONCE)
            split_doubles(size, pass, floats + 8 * i, lanes + (first + i) * size, fours + 4 * i,
                          twos + two * i);
        return;
    }
    if (pass == CUT_LANES) cut_lanes(itemsize, size, floats, count, lanes + first * size);
    if (pass == CUT_TAILS) cut_tails(itemsize, size, floats, count, fours, twos);
    if (pass == JOIN) join(itemsize, size, lanes + first * size, fours, twos, count, floats);
}

INLINE void split_rows(int itemsize, int size, SplitPass pass, const Rows *rows, uint8_t *lanes,
                       uint8_t *tails) {
    size_t length = rows->length, total = rows->count * length;
    for (size_t row = 0; row < rows->count; row++) {
        uint8_t *floats = rows->starts[row];
        size_t at = 0, first = row * length;
        if (pass != CUT_TAILS) prefetch_after(rows, row, itemsize);
        for (; at + SHORTEST_ROW <= length; at += SHORTEST_ROW)
            split_run(itemsize, size, pass, floats + at * itemsize, first + at, SHORTEST_ROW, total,
                      lanes, tails);
        if (at < length)
            split_run(itemsize, size, pass, floats + at * itemsize, first + at, length - at, total,
                      lanes, tails);
    }
}

/* Return whether the samples' low bits take many values, as those of measurements do. */
static int has_noisy_tails(const Samples *samples) {
    uint8_t seen[256] = {0};
    size_t distinct = 0;
    for (size_t k = 0; k < samples->count; k++) distinct += !seen[samples->bits[k] >> 4 & 255]++;
    return 4 * distinct >= 3 * samples->count;
}

/* Fill the lanes and choose their lags. Return 0 if the tails have patterns. */
OUTLINE int plan_split(Header *header, const Rows *rows, const Samples *samples,
                       const Lags *candidates, uint8_t *lanes) {
    if (samples->count < 4 || !has_noisy_tails(samples)) return 0;
    for (header->lane_size = 2;; header->lane_size *= 2) {
        BY_SPLIT(header, split_rows, CUT_LANES, rows, lanes, lanes);
        header->lags = plan_integers(header->lane_size, lanes, header->count, candidates);
        /* Wider lanes are slower, and gain only where these take a bit or less each. */
        if (header->lane_size == header->itemsize || header->lags.chunk_bytes > CHUNK / 8)
            return 1;
    }
}

OUTLINE uint8_t *write_tails(const Header *header, const Rows *rows, uint8_t *out) {
    BY_SPLIT(header, split_rows, CUT_TAILS, rows, out, out);
    return out + header->count * (size_t)tail_size(header);
}

OUTLINE void join_tails(const Header *header, uint8_t *lanes, const Rows *rows) {
    BY_SPLIT(header, split_rows, JOIN, rows, lanes, (uint8_t *)header->tails);
}
