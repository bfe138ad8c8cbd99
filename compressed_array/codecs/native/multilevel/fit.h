/* The encoder's choices for a pass, from samples. None of them bears on the bound. */

enum { AXIS_SAMPLES = 96, GHOST_SAMPLES = 16, FEWEST_TO_FIT = 384, BITS_IN_WEIGHT = 10 };

/* About log2(x) + 127, in units of 2**-23: what an error of that size costs. */
INLINE uint32_t rough_logarithm(float x) { return bits_of_float(x); }

/* Return the geometric mean of the errors of interpolation along `axis`, plus a floor. */
static float typical_error(Field field, const size_t shape[3], int axis, float floor) {
    size_t strides[3], length = shape[axis], reach = length > 8 ? 3 : 1, count = 0;
    size_t samples = shape[0] * shape[1] * shape[2] / 32 + 8;
    if (length < 3) return FLT_MAX;
    strides_of(field, shape, strides);
    ptrdiff_t near = (ptrdiff_t)strides[axis], far = near * (ptrdiff_t)reach;
    size_t sides[3] = {shape[0], shape[1], shape[2]};
    uint64_t total = 0;
    sides[axis] -= 2 * reach;
    for (size_t n = 0; n < (samples < AXIS_SAMPLES ? samples : AXIS_SAMPLES); n++) {
        const Lane *x = field.data + far;
        for (int k = 0; k < 3; k++) x += scattered(n, k, sides[k]) * strides[k];
        if (*x == MISSING || x[-far] == MISSING || x[far] == MISSING || x[-near] == MISSING ||
            x[near] == MISSING)
            continue;
        int64_t error = 16 * (int64_t)*x - 9 * ((int64_t)x[-near] + x[near]) + x[-far] + x[far];
        total += rough_logarithm(fabsf((float)error) / 16 + floor), count++;
    }
    return count ? (float)float_of(total / count, 4) : FLT_MAX;
}

/* The smoothest axis is refined last, where most of the values are. A tie spares a transpose. */
OUTLINE int choose_axis(Field field, const size_t shape[3], float floor, float *error) {
    int best = -1;
    for (int turn = 0; turn < 3; turn++) {
        int axis = (field.axis + 3 - turn) % 3;
        if (!may_refine(shape, axis)) continue;
        float own = typical_error(field, shape, axis, floor);
        if (best < 0 || own * (best == field.axis ? 1.03f : 1) < *error) best = axis, *error = own;
    }
    return best;
}

/* Return what each rule makes the first or the last fresh value of a row cost, under the cubic. */
static Integers ghost_costs(int at_start, const Pass *pass, Field coarse, const Lane *targets) {
    static const float cubic[4] = {-0.0625f, 0.5625f, 0.5625f, -0.0625f};
    Sizes sizes = sizes_of(pass);
    size_t rows = sizes.planes * sizes.rows;
    /* The cubic's weights on the last four values: without ghosts, and from each order of them. */
    float plain[4] = {0}, orders[3][4] = {{0}};
    Differences differences = differences_for(at_start ? 1 : pass->last_gap, sizes.coarse);
    for (int tap = 0; tap < 4; tap++) {
        int g = tap - 1 - (at_start ? 1 : (int)(sizes.coarse - sizes.fresh));
        plain[g < 0 && -g < (int)sizes.coarse ? -g : 0] += cubic[tap];
        for (int order = 0; order < 3 && g >= 0; order++)
            for (int k = 0; k < 4; k++)
                orders[order][k] += cubic[tap] * (float)newton_term(&differences, order, g, k);
    }
    Floats weights[4];
    for (int k = 0; k < 4; k++) {
        float sums[GHOST_RULES];
        for (int rule = 0; rule < GHOST_RULES; rule++) {
            sums[rule] = plain[k];
            for (int order = 0; order < 3; order++)
                sums[rule] += ghost_rules[rule][order] * orders[order][k];
        }
        memcpy(weights + k, sums, sizeof sums);
    }
    Integers costs = {0};
    for (size_t n = 0; n < rows && n < GHOST_SAMPLES; n++) {
        size_t row = rows > GHOST_SAMPLES ? scattered(n, 0, rows) : n;
        const Lane *end = coarse.data + row * coarse.stride + (at_start ? 0 : sizes.coarse - 1);
        Lane target = targets[row * sizes.width + (at_start ? 0 : sizes.fresh - 1)];
        if (target == MISSING) continue;
        Floats errors = {0};
        for (size_t k = 0; k < 4 && k < sizes.coarse; k++)
            errors += weights[k] * (float)((int64_t)*(at_start ? end + k : end - k) - target);
        costs += (Integers)((Floats)((Integers)errors & INT32_MAX) + (float)pass->step / 2) >> 8;
    }
    return costs;
}

OUTLINE int choose_ghosts(const Pass *pass, Field coarse, const Lane *targets) {
    Integers costs = ghost_costs(0, pass, coarse, targets);
    if (pass->coarse > 2) costs += ghost_costs(1, pass, coarse, targets);
    int best = 0;
    for (int rule = 1; rule < GHOST_RULES; rule++)
        if (costs[rule] < costs[best]) best = rule;
    return best;
}

/* Eight fresh values (place 0) and their neighbours: the error of the usual cubic there, and the
 * two terms that may correct it. */
typedef struct {
    Vector errors[1 + ACROSS], terms[ALONG][1 + ACROSS], unusable;
} Segment;

/* Eight rows of a least-squares problem: the output, then the inputs. */
typedef struct {
    Floats weights, columns[1 + ACROSS];
} Equations;

INLINE void sample(int taps, Segment *segment, size_t n, Sizes sizes, Field coarse,
                   const Lane *targets) {
    size_t plane = scattered(n, 0, sizes.planes), row = scattered(n, 1, sizes.rows),
           rows = sizes.rows;
    size_t start = sizes.fresh > LANES ? scattered(n, 2, sizes.fresh - LANES + 1) : 0,
           own = plane * rows + row;
    size_t lags[] = {0, 1, 2, rows, 2 * rows, rows + 1, rows - 1};
    int exists[] = {
        1, row > 0, row > 1, plane > 0, plane > 1, plane && row, plane && row + 1 < rows};
    Vector unusable = ~first_lanes(sizes.fresh < LANES ? sizes.fresh : LANES);
    for (int place = 0; place <= taps; place++) {
        size_t r = own - (exists[place] ? lags[place] : 0);
        const Lane *c = coarse.data + r * coarse.stride + start;
        Vector target = load(targets + r * sizes.width + start), mask = splat(-exists[place]);
        Vector pair = load(c) + load(c + 1), inner = load(c - 1) + load(c + 2) - pair;
        segment->errors[place] = (target - shift_down(pair, 1) + shift_down(inner + 8, 4)) & mask;
        segment->terms[0][place] = inner & mask;
        segment->terms[1][place] = (load(c - 2) + load(c + 3) - pair) & mask;
        unusable |= is_missing(target);
    }
    segment->unusable = unusable;
}

INLINE double total_of(const Floats *v) {
    return (((*v)[0] + (*v)[4]) + ((*v)[1] + (*v)[5])) +
           (((*v)[2] + (*v)[6]) + ((*v)[3] + (*v)[7]));
}

/* A residual costs the logarithm of its size, so rough places must not outweigh smooth ones. */
INLINE void weigh(Equations *equations, Vector unusable, Vector roughness, float step) {
    equations->weights = AS_FLOATS(~unusable & 1) / (AS_FLOATS(roughness >> 1) + step);
}

/* Weighted least squares in whole `unit`s, for inputs that will carry `noise` squared steps.
 * The solution is all zeros unless it saves more on `values` of this `step` than it costs. */
INLINE void regress(int inputs, const Equations *equations, size_t count, double noise, int unit,
                    size_t values, int step, int *solution) {
    double products[1 + ACROSS][1 + ACROSS];
    Floats weights = {0};
    for (size_t n = 0; n < count; n++) weights += equations[n].weights;
#pragma GCC unroll 7
    for (int j = 0; j <= inputs; j++) {
        Floats sums[1 + ACROSS] = {{0}};
        for (size_t n = 0; n < count; n++) {
            Floats weighted = equations[n].weights * equations[n].columns[j];
            for (int k = j; k <= inputs; k++) sums[k] += weighted * equations[n].columns[k];
        }
        for (int k = j; k <= inputs; k++) products[j][k] = products[k][j] = total_of(sums + k);
        /* Errors well under a step cost nothing, so there is nothing to save on them. */
        double floor = (j ? noise : 0.1) * step * step;
        products[j][j] = products[j][j] * (1 + 0x1p-16) + total_of(&weights) * floor + 0x1p-20;
    }
    double explained = 0;
    for (int j = 1; j <= inputs; j++) {
        explained += products[j][0] * products[j][0] / products[j][j];
        for (int k = j + 1; k <= inputs; k++) {
            double factor = products[k][j] / products[j][j];
            for (int m = 0; m <= inputs; m++) products[k][m] -= factor * products[j][m];
        }
    }
    double saved_bits = M_LOG2E / 2 * explained / products[0][0] * (double)values;
    if (!(saved_bits > BITS_IN_WEIGHT * inputs)) return;
    /* A solution that is out of range is shortened as a whole, which still beats none. */
    double exact[1 + ACROSS], largest = MOST_WEIGHT;
    for (int j = inputs; j > 0; j--) {
        double rest = products[j][0] * unit;
        for (int k = j + 1; k <= inputs; k++) rest -= products[j][k] * exact[k];
        largest = fmax(largest, fabs(exact[j] = rest / products[j][j]));
    }
    /* Each weight makes up for the rounding of those after it. */
    for (int j = inputs; j > 0; j--) {
        double rest = products[j][0] * unit * MOST_WEIGHT / largest;
        for (int k = j + 1; k <= inputs; k++) rest -= products[j][k] * solution[k - 1];
        solution[j - 1] = (int)rint(fmax(-MOST_WEIGHT, fmin(MOST_WEIGHT, rest / products[j][j])));
    }
}

/* Fit the weights across rows given the cubic, and then those along rows given these. */
INLINE void fit_with(int taps, Pass *pass, int on_lattice, Field coarse, const Lane *targets,
                     Arena arena) {
    Sizes sizes = sizes_of(pass);
    size_t values = sizes.planes * sizes.rows * sizes.fresh;
    size_t count = (size_t)(0.6 * sqrt((double)values));
    Segment *segments = take_room(&arena, count * sizeof *segments);
    Equations *equations = take_room(&arena, count * sizeof *equations);
    int step = pass->step;
    for (size_t n = 0; n < count; n++) {
        const Vector *errors = segments[n].errors;
        sample(taps, segments + n, n, sizes, coarse, targets);
        if (!taps) continue;
        for (int k = 0; k <= taps; k++) equations[n].columns[k] = AS_FLOATS(errors[k]);
        Vector roughness =
            magnitude(errors[0]) + magnitude(errors[1]) + magnitude(errors[taps > 2 ? 3 : 2]);
        weigh(equations + n, segments[n].unusable, roughness, (float)step);
    }
    double noise = on_lattice ? 0 : 0.05;
    if (taps) regress(taps, equations, count, noise, ACROSS_UNIT, values, step, pass->across);

    Vector across[ACROSS];
    for (int k = 0; k < taps; k++) across[k] = splat(pass->across[k] * (16384 / ACROSS_UNIT));
    for (size_t n = 0; n < count; n++) {
        const Vector *columns[] = {segments[n].errors, segments[n].terms[0], segments[n].terms[1]};
        Vector rests[1 + ALONG];
        for (int j = 0; j <= ALONG; j++) {
            rests[j] = columns[j][0];
            for (int k = 0; k < taps; k++) rests[j] -= scaled(columns[j][1 + k] << 1, across[k]);
            equations[n].columns[j] = AS_FLOATS(rests[j]);
        }
        weigh(equations + n, segments[n].unusable, magnitude(rests[0]) + (magnitude(rests[1]) >> 3),
              (float)step);
    }
    regress(ALONG, equations, count, 0.05, ALONG_UNIT, values, step, pass->along);
}

OUTLINE void fit_weights(Pass *pass, int on_lattice, Field coarse, const Lane *targets,
                         Arena arena) {
    Sizes sizes = sizes_of(pass);
    if (sizes.planes * sizes.rows * sizes.fresh < FEWEST_TO_FIT || sizes.length < SHORTEST_AXIS)
        return;
    if (sizes.planes > 1) fit_with(ACROSS, pass, on_lattice, coarse, targets, arena);
    else if (sizes.rows > 1) fit_with(2, pass, on_lattice, coarse, targets, arena);
    else fit_with(0, pass, on_lattice, coarse, targets, arena);
}
