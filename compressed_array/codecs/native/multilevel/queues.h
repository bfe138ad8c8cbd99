/* Residuals wait in queues, one for each size that their neighbours lead us to expect. A queue is
 * entropy-coded as a whole, in a tight loop, and is dealt to the rows a vector at a time. */

enum { QUEUES = 32, BATCH = 4, SHORTEST_LAG = 8, MOST_IN_SUM = 1 << 21 };

/* The shares of the plane before in an expected sum, and of that in the running sum. */
#define BEHIND 0.5625f
#define MEMORY 0.3125f
#define QUIETEST 0.125f

typedef struct {
    Lane *next[QUEUES];
    size_t counts[QUEUES];
} Queues;

typedef float Four __attribute__((vector_size(16), may_alias, aligned(4)));
typedef int32_t FourIntegers __attribute__((vector_size(16), may_alias, aligned(4)));

INLINE FourIntegers sums_of_magnitudes(const Vector v[BATCH]) {
#if LANE_BITS == 16 && defined(USE_INTRINSICS)
    __m128i sums[BATCH];
    for (int k = 0; k < BATCH; k++)
        sums[k] = _mm_madd_epi16((__m128i)magnitude(v[k]), _mm_set1_epi16(1));
    return (FourIntegers)_mm_hadd_epi32(_mm_hadd_epi32(sums[0], sums[1]),
                                        _mm_hadd_epi32(sums[2], sums[3]));
#elif defined(USE_INTRINSICS)
    __m256i sizes[BATCH];
    for (int k = 0; k < BATCH; k++)
        sizes[k] = _mm256_min_epu32((__m256i)magnitude(v[k]), _mm256_set1_epi32(MOST_IN_SUM));
    __m256i sums = _mm256_hadd_epi32(_mm256_hadd_epi32(sizes[0], sizes[1]),
                                     _mm256_hadd_epi32(sizes[2], sizes[3]));
    return (FourIntegers)_mm_add_epi32(_mm256_castsi256_si128(sums),
                                       _mm256_extracti128_si256(sums, 1));
#else
    FourIntegers sums = {0};
    for (int k = 0; k < BATCH; k++) {
        Signed sizes = (Signed)magnitude(v[k]);
        if (LANE_BITS > 16)
            sizes = (Signed)least((Vector)sizes & splat(INT32_MAX), splat(MOST_IN_SUM));
        int32_t sum = 0;
        for (int lane = 0; lane < LANES; lane++) sum += sizes[lane];
        sums[k] = sum;
    }
    return sums;
#endif
}

/* A queue is an octave of the expected sum of a vector's magnitudes. */
INLINE uint32_t queues_for(Four expected) {
    typedef uint8_t Bytes __attribute__((vector_size(16)));
    Bytes b = (Bytes)(((FourIntegers)expected >> 23) - (127 - 3));
    return (uint32_t)((FourIntegers)(Bytes){b[0], b[4], b[8], b[12], b[0], b[4], b[8], b[12], b[0],
                                            b[4], b[8], b[12], b[0], b[4], b[8], b[12]})[0];
}

/* How a plane's vectors are filled: only the last of a row may be short. */
typedef struct {
    size_t vectors, lag;
    uint8_t *lanes;
    float *weights, *sums; /* the running sums of magnitudes, and each vector's weight in its own */
} Layout;

static Layout lay_out(Sizes sizes, int level, Arena *arena) {
    size_t in_row = sizes.width / LANES, vectors = sizes.rows * in_row, room = vectors + BATCH;
    size_t rest = sizes.fresh - (in_row - 1) * LANES;
    /* A vector looks up its own column, far enough for the processor to overlap the batches. */
    size_t lag = sizes.rows == 1 ? BATCH : (SHORTEST_LAG + in_row - 1) / in_row * in_row;
    Layout layout = {vectors, lag, take_room(arena, room), take_room(arena, room * sizeof(float))};
    layout.sums = (float *)take_room(arena, (lag + room) * sizeof(float)) + lag;
    memset(layout.lanes, LANES, vectors), memset(layout.lanes + vectors, 0, BATCH);
    EACH (i, room) layout.weights[i] = 1 - MEMORY;
    for (size_t i = in_row - 1; i < vectors && rest < LANES; i += in_row)
        layout.lanes[i] = (uint8_t)rest, layout.weights[i] = (1 - MEMORY) * LANES / (float)rest;
    EACH (i, lag) (layout.sums - lag)[i] = (float)((1 << level) + 1) * QUIETEST;
    return layout;
}

/* The encoder's note of where a vector goes. */
typedef struct {
    uint8_t queue, lanes;
} Ticket;

/* Until it is replaced, each running sum is that of the plane before. */
INLINE Ticket *sort_plane(int encoding, int is_first, int is_ragged, Queues *queues, Ticket *ticket,
                          Layout layout, Lane *residuals) {
    static const Lane ramp[2 * LANES] = {-1, -1, -1, -1, -1, -1, -1, -1};
    for (size_t i = 0; i < layout.vectors; i += BATCH, residuals += BATCH * LANES) {
        Four expected = *(const Four *)(layout.sums + i - layout.lag);
        if (!is_first)
            expected = expected * (1 - BEHIND) + *(const Four *)(layout.sums + i) * BEHIND;
        uint32_t chosen = queues_for(expected);
        Vector v[BATCH];
#pragma GCC unroll 4
        for (int k = 0; k < BATCH; k++) {
            unsigned queue = chosen >> 8 * k & 255, lanes = is_ragged ? layout.lanes[i + k] : LANES;
            v[k] = load(encoding ? residuals + k * LANES : queues->next[queue]);
            if (is_ragged) v[k] &= load(ramp + LANES - lanes);
            if (encoding) {
                *ticket++ = (Ticket){(uint8_t)queue, (uint8_t)lanes};
                queues->counts[queue] += lanes;
            } else {
                store(residuals + k * LANES, v[k]);
                queues->next[queue] += lanes;
            }
        }
        /* The mask only keeps a damaged stream within the queues. */
        FourIntegers whole = sums_of_magnitudes(v) & (2 * LANES * MOST_IN_SUM - 1);
        Four sums = __builtin_convertvector(whole, Four);
        *(Four *)(layout.sums + i) = (expected * MEMORY + (1 - MEMORY) * QUIETEST) +
                                     sums * *(const Four *)(layout.weights + i);
    }
    return encoding ? ticket - -layout.vectors % BATCH : NULL;
}

/* Take a pass's residuals from the queues, or if `encoding` note the queues that they will join. */
INLINE Ticket *sort_pass(int encoding, Queues *queues, Ticket *ticket, const Pass *pass,
                         Sheet sheet, Arena arena) {
    Sizes sizes = sizes_of(pass);
    Layout layout = lay_out(sizes, pass->level, &arena);
    int is_ragged = sizes.fresh % LANES || layout.vectors % BATCH;
    ticket = sort_plane(encoding, 1, 1, queues, ticket, layout, sheet.first);
    for (size_t plane = 1; plane < sizes.planes; plane++) {
        /* The first rows have none above them, and look at themselves in the plane before. */
        for (size_t i = 0; i < layout.lag; i++)
            (layout.sums - layout.lag)[i] = layout.sums[i < layout.vectors ? i : 0];
        Lane *residuals = sheet.first + plane * sheet.plane_stride;
        ticket = is_ragged ? sort_plane(encoding, 0, 1, queues, ticket, layout, residuals)
                           : sort_plane(encoding, 0, 0, queues, ticket, layout, residuals);
    }
    return ticket;
}
