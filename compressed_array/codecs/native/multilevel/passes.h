/* Prediction, which the encoder and the decoder must do alike.
 *
 * A pass has the axis that it refines last in memory. It predicts each fresh value from the coarse
 * ones along its row, and from how that prediction erred in earlier rows and planes. Nothing
 * depends on another fresh value of the same row, so all of it is done in vectors. */

/* Ghosts carry a row on past its end, at even gaps. Each rule says how much of the first, second
 * and third divided differences there to trust. */
static const float ghost_rules[GHOST_RULES][3] = {
    {0, 0, 0},    {0.25, 0, 0},  {0.5, 0, 0}, {0.875, 0, 0},
    {1, 0.25, 0}, {1, 0.625, 0}, {1, 1, 0},   {1, 1, 0.75},
};

enum { GHOST_BITS = 8 };

/* Ghost 0 stands for the last value, where an even gap would put it. Each is a weighted sum of
 * the last four values, which come last first. */
typedef struct {
    int16_t weights[4][4];
} Ghosts;

/* The divided differences of a row's last four values, as weights. A short row lacks some. */
typedef struct {
    double gap, weights[3][4];
} Differences;

static Differences differences_for(double gap, size_t length) {
    double a = 1 / gap, b = 1 / (gap + 1), c = 1 / (gap + 2);
    Differences d = {gap, {{a, -a, 0, 0}, {a * b, -a, b, 0}, {a * b * c, -a / 2, b, -c / 2}}};
    for (size_t order = length - 1; order < 3; order++)
        memset(d.weights[order], 0, sizeof *d.weights);
    return d;
}

/* The weight of value `k` in one term of Newton's polynomial, at ghost `g`. */
INLINE double newton_term(const Differences *d, int order, int g, int k) {
    int x = g + 1, product = order == 0 ? 1 : order == 1 ? x : x * (x + 1);
    return (x - d->gap) * product * d->weights[order][k];
}

static Ghosts ghosts_for(int rule, double gap, size_t length) {
    Differences differences = differences_for(gap, length);
    Ghosts ghosts;
#pragma GCC unroll 4
    for (int g = 0; g < 4; g++) {
        int rest = 1 << GHOST_BITS;
        for (int k = 1; k < 4; k++) {
            double weight = 0;
            for (int order = 0; order < 3; order++)
                weight += ghost_rules[rule][order] * newton_term(&differences, order, g, k);
            rest -= ghosts.weights[g][k] = (int16_t)(int)rint(weight * (1 << GHOST_BITS));
        }
        ghosts.weights[g][0] = (int16_t)rest;
    }
    return ghosts;
}

INLINE Lane ghost(const Lane *end, ptrdiff_t inwards, const int16_t weights[4]) {
    int64_t sum = 1 << GHOST_BITS >> 1;
    for (int k = 0; k < 4; k++) sum += (int64_t)weights[k] * end[inwards * k];
    return (Lane)(sum >> GHOST_BITS);
}

/* A row's own last value moves to the end of its room, after the ghosts. */
OUTLINE void add_ghosts(Field coarse, const Pass *pass) {
    Sizes sizes = sizes_of(pass);
    Ghosts left = ghosts_for(pass->ghosts, 1, sizes.coarse);
    Ghosts right =
        pass->last_gap == 1 ? left : ghosts_for(pass->ghosts, pass->last_gap, sizes.coarse);
    Lane *row = coarse.data, *end = row + sizes.planes * sizes.rows * coarse.stride;
#if LANE_BITS == 16 && defined(USE_INTRINSICS)
#define FORWARDS(w) w[0], w[1], w[2], w[3]
#define BACKWARDS(w) w[3], w[2], w[1], w[0]
    __m128i before = _mm_setr_epi16(FORWARDS(left.weights[2]), FORWARDS(left.weights[1]));
    __m128i near = _mm_setr_epi16(BACKWARDS(right.weights[0]), BACKWARDS(right.weights[1]));
    __m128i far = _mm_setr_epi16(BACKWARDS(right.weights[2]), BACKWARDS(right.weights[3]));
    __m128i half = _mm_set1_epi32(1 << GHOST_BITS >> 1);
    __m128i middles = _mm_setr_epi8(1, 2, 5, 6, 9, 10, 13, 14, 0, 0, 0, 0, 0, 0, 0, 0);
    for (; row < end; row += coarse.stride) {
        Lane *last = row + sizes.coarse - 1;
        __m128i head = _mm_madd_epi16(_mm_set1_epi64x((int64_t)word_at(row, 8, 0)), before);
        __m128i tail = _mm_set1_epi64x((int64_t)word_at(last - 3, 8, 0));
        head = _mm_hadd_epi32(head, head);
        tail = _mm_hadd_epi32(_mm_madd_epi16(tail, near), _mm_madd_epi16(tail, far));
        int32_t pair = _mm_cvtsi128_si32(_mm_shuffle_epi8(_mm_add_epi32(head, half), middles));
        memcpy(row - 2, &pair, sizeof pair);
        last[AFTER] = *last;
        _mm_storel_epi64((__m128i *)last, _mm_shuffle_epi8(_mm_add_epi32(tail, half), middles));
    }
#else
    for (; row < end; row += coarse.stride) {
        Lane *last = row + sizes.coarse - 1, after[4];
        for (int g = 0; g < 4; g++) after[g] = ghost(last, -1, right.weights[g]);
        for (int g = 1; g < 3; g++) row[-g] = ghost(row, 1, left.weights[g]);
        last[AFTER] = *last;
        memcpy(last, after, sizeof after);
    }
#endif
}

typedef struct {
    Vector along[ALONG], across[ACROSS], bottom, top, step, half, mask;
} Predictor;

static Predictor predictor_of(const Piece *piece, const Pass *pass, const Pyramid *pyramid) {
    int grain = piece->on_lattice ? pass->step : 1;
    Predictor p = {.bottom = splat(pyramid->bottom),
                   .top = splat(pyramid->top),
                   .step = splat(pass->step),
                   .half = splat(grain / 2),
                   .mask = splat(-grain)};
    for (int k = 0; k < ALONG; k++) p.along[k] = splat(pass->along[k] * (32768 / ALONG_UNIT));
    p.along[0] -= 32768 / 16;
    /* Errors are kept doubled, so that a weight can reach 2. */
    for (int k = 0; k < ACROSS; k++) p.across[k] = splat(pass->across[k] * (16384 / ACROSS_UNIT));
    return p;
}

/* How many of the weights across rows matter. */
static int taps_of(const Pass *pass) {
    int taps = 0;
    for (int k = 0; k < ACROSS; k++)
        if (pass->across[k]) taps = k < 2 ? 2 : ACROSS;
    return taps;
}

/* A number for each fresh value of a pass. Two rows of zeros come before each plane. */
typedef struct {
    Lane *first;
    size_t plane_stride;
} Sheet;

static Sheet take_sheet(Sizes sizes, Arena *arena) {
    size_t gap = (sizes.rows > 1 ? 2 : 0) * sizes.width, stride = gap + sizes.rows * sizes.width;
    Lane *start = take_room(arena, (sizes.planes * stride + gap) * sizeof(Lane));
    for (size_t plane = 0; plane <= sizes.planes; plane++)
        memset(start + plane * stride, 0, gap * sizeof(Lane));
    return (Sheet){start + gap, stride};
}

/* How far back in a sheet each neighbour is. One that doesn't exist loses its weight. */
typedef struct {
    ptrdiff_t row, plane, second_plane;
} Lags;

INLINE Lags lags_in(Sheet sheet, Sizes sizes, size_t plane, Predictor *p) {
    if (sizes.rows == 1) p->across[0] = p->across[1] = p->across[4] = p->across[5] = splat(0);
    if (plane < 2) p->across[3] = splat(0);
    ptrdiff_t stride = (ptrdiff_t)sheet.plane_stride;
    return (Lags){sizes.rows > 1 ? (ptrdiff_t)sizes.width : 0, stride,
                  plane < 2 ? stride : 2 * stride};
}

INLINE Vector predict_along(const Predictor *p, const Lane *coarse) {
    Vector pair = load(coarse) + load(coarse + 1);
    Vector inner = load(coarse - 1) + load(coarse + 2) - pair;
    Vector outer = load(coarse - 2) + load(coarse + 3) - pair;
    return shift_down(pair, 1) + scaled(inner, p->along[0]) + scaled(outer, p->along[1]);
}

INLINE Vector predict_across(int taps, const Predictor *p, const Lane *errors, Lags lags,
                             Vector sum) {
    if (taps > 2) {
        const Lane *behind = errors - lags.plane;
        sum += scaled(load(behind), p->across[2]) +
               scaled(load(errors - lags.second_plane), p->across[3]);
        sum += scaled(load(behind - lags.row), p->across[4]) +
               scaled(load(behind + lags.row), p->across[5]);
    }
    if (taps) sum += scaled(load(errors - 2 * lags.row), p->across[1]);
    if (taps) sum += scaled(load(errors - lags.row), p->across[0]);
    return (least(greatest(sum, p->bottom), p->top) + p->half) & p->mask;
}

/* Refine one plane. `numbers` are residuals, or if `encoding` they are targets that become them. */
INLINE void refine_plane(int taps, int encoding, Predictor p, int step, Sizes sizes, Lags lags,
                         Field coarse, Field fine, Lane *numbers, Lane *errors) {
    Divisor divisor = encoding ? divisor_of(step) : (Divisor){0, 0};
    size_t last_place = sizes.coarse - 1 + sizes.fresh - (sizes.coarse == sizes.fresh);
    for (size_t row = 0; row < sizes.rows; row++) {
        for (size_t i = 0; i < sizes.width; i += LANES, numbers += LANES, errors += LANES) {
            Vector along = predict_along(&p, coarse.data + i), kept = load(coarse.data + i);
            Vector guess = predict_across(taps, &p, errors, lags, along);
            Vector residual = load(encoding ? numbers : errors);
            if (encoding) {
                Vector target = residual, gap = target - guess;
                residual = quotient(magnitude(gap) + splat(step / 2), divisor);
                store(numbers, residual = signed_as(residual, gap) & ~is_missing(target));
            }
            Vector value = guess + residual * p.step;
            if (taps) store(errors, (value - along) << 1);
            if (encoding && !fine.stride) continue;
            store(fine.data + 2 * i, zip_low(kept, value));
            store(fine.data + 2 * i + LANES, zip_high(kept, value));
        }
        fine.data[2 * sizes.fresh] = coarse.data[sizes.fresh];
        fine.data[last_place] = coarse.data[sizes.coarse - 1 + AFTER];
        coarse.data += coarse.stride, fine.data += fine.stride;
    }
}

/* The decoder's residuals are in the sheet, and its errors replace them. */
INLINE void refine(int encoding, const Piece *piece, const Pass *pass, const Pyramid *pyramid,
                   Field fine, Lane *targets, Sheet sheet) {
    Sizes sizes = sizes_of(pass);
    Field coarse = pyramid->field;
    Predictor whole = predictor_of(piece, pass, pyramid);
    int taps = taps_of(pass), step = pass->step;
    for (size_t plane = 0; plane < sizes.planes; plane++) {
        Predictor p = whole;
        Lags lags = lags_in(sheet, sizes, plane, &p);
        Lane *errors = sheet.first + plane * sheet.plane_stride;
        Lane *own = encoding ? targets + plane * sizes.rows * sizes.width : errors;
        if (!taps) refine_plane(0, encoding, p, step, sizes, lags, coarse, fine, own, errors);
        else if (taps == 2 || !plane)
            refine_plane(2, encoding, p, step, sizes, lags, coarse, fine, own, errors);
        else refine_plane(ACROSS, encoding, p, step, sizes, lags, coarse, fine, own, errors);
        coarse.data += sizes.rows * coarse.stride, fine.data += sizes.rows * fine.stride;
    }
}
