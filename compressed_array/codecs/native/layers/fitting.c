/* The search, among samples of floats, for the lattice that they came from. */
#include "layers.h"

enum { FEWEST_VALUES = 8, SHORTEST_PIECE = 512 };

/* The distinct samples that are finite and not far from the rest, rising. */
typedef struct {
    int size;
    const double *values;
    const uint16_t *tallies;
    size_t count;
    double largest; /* in magnitude */
} Values;

static int exponent_of(double value) { return (int)(bits_of(8, value) >> 52 & 2047) - 1023; }

static double nearest_whole(double value) {
    return fabs(value) < 0x1p51 ? value + 0x1.8p52 - 0x1.8p52 : value;
}

double nearest_on(const Lattice *lattice, double value) {
    double place = lattice->divides ? value * lattice->step
                                    : (value - (lattice->origin - lattice->snap)) / lattice->step;
    return lattice_value(*lattice, lattice->divides, nearest_whole(place - lattice->shift));
}

static int gives(const Values *values, const Lattice *lattice, double value) {
    double nearest = nearest_on(lattice, value);
    return (values->size == 4 ? (float)nearest : nearest) == value;
}

/* Return how many values the lattice doesn't give, counting no further than `limit` + 1. */
static size_t count_misses(const Values *values, const Lattice *lattice, size_t limit) {
    size_t misses = 0;
    for (size_t k = 0; k < values->count && misses <= limit; k++)
        misses += !gives(values, lattice, values->values[k]);
    return misses;
}

/* Find the power of two that leaves the fewest bits, where finer values each pay for their own. */
static int fit_binary(const Values *values, Fit *fit) {
    enum { EXPONENTS = 64, LARGEST_WEIGHT = 8 };
    /* A mark costs about the entropy of a coin that falls so many eighths of the time. */
    static const float mark_bits[] = {0, 0.54f, 0.81f, 0.95f, 1, 1};
    int top = exponent_of(values->largest), best = -1;
    uint32_t weights[EXPONENTS] = {0}, total = 0, finer = 0, best_finer = 0;
    for (size_t k = 0; k < values->count; k++) {
        int depth = values->values[k] ? top - exponent_of(lowest_bit(values->values[k])) : 0;
        uint32_t weight = (uint32_t)smaller(values->tallies[k], LARGEST_WEIGHT);
        weights[smaller((size_t)depth, EXPONENTS - 1)] += weight, total += weight;
    }
    float own_bits = 0, least = INFINITY;
    for (int depth = EXPONENTS - 1; depth >= 0 && 5 * finer <= 3 * total; depth--) {
        if (!weights[depth]) continue;
        float eighths = 8 * (float)finer / (float)total, rest = eighths - (float)(int)eighths;
        float marks = mark_bits[(int)eighths] * (1 - rest) + mark_bits[(int)eighths + 1] * rest;
        float bits = (float)(total - finer) * (float)depth + own_bits + marks * (float)total;
        if (bits < least) least = bits, best = depth, best_finer = finer;
        finer += weights[depth], own_bits += (float)weights[depth] * ((float)depth + 1.5f);
    }
    double step = power_of_two(top - best), middle = values->values[values->count / 2];
    if (best == EXPONENTS - 1 || step < (best_finer ? 4 * last_place(values->size, values->largest)
                                                    : last_place(values->size, middle) / 2))
        return 0;
    *fit = (Fit){{.step = step}, step, step * 0x1p-28, step, .is_binary = 1};
    return 1;
}

/* Take the lattice if it gives more of the values than the best so far. */
static void consider(const Values *values, Lattice lattice, Fit *fit) {
    size_t misses = count_misses(values, &lattice, fit->misses);
    if (misses < fit->misses) fit->lattice = lattice, fit->misses = misses;
}

static int fit_decimal(const Values *values, double finest, Fit *fit) {
    size_t limit = values->count / 24;
    for (double power = 10; power * finest < 1 && power <= 1e22; power *= 10) {
        Lattice lattice = {.step = power, .divides = 1};
        if (count_misses(values, &lattice, limit) > limit) continue;
        *fit = (Fit){lattice, 1 / power};
        return 1;
    }
    return 0;
}

typedef struct {
    double step, error;
} Estimate;

/* Refine the step by distances that rise, each within `noise` of a multiple. Return whether most
 * were; if not, `misfit` is one that wasn't. */
static int refine(Estimate *estimate, const double *distances, size_t count, double noise,
                  double *misfit) {
    size_t fits = 0, misfits = 0;
    *misfit = 0;
    for (size_t k = 0; k < count && misfits <= 4 + fits / 4; k++) {
        double steps = nearest_whole(distances[k] / estimate->step);
        double doubt = noise + steps * estimate->error;
        if (2.5 * doubt > estimate->step) break;
        if (!steps || fabs(distances[k] - steps * estimate->step) > doubt) {
            if (!misfits++) *misfit = distances[k];
            continue;
        }
        fits++;
        if (noise < steps * estimate->error)
            *estimate = (Estimate){distances[k] / steps, noise / steps};
    }
    return 2 * fits >= count && 8 * misfits <= fits;
}

/* Euclid's algorithm, for numbers that have errors. */
static Estimate common_step(Estimate a, Estimate b) {
    while (b.step > b.error) {
        double times = nearest_whole(a.step / b.step);
        Estimate rest = {fabs(a.step - times * b.step), a.error + times * b.error};
        a = b, b = rest;
    }
    return a;
}

/* Lower the step until most distances are multiples of it. Return 0 if it is lost in the noise. */
static int settle(Estimate *estimate, const double *distances, size_t count, double noise) {
    while (estimate->step > 5 * estimate->error) {
        double misfit;
        if (refine(estimate, distances, count, noise, &misfit)) return 1;
        double before = estimate->step;
        *estimate = common_step((Estimate){misfit, noise}, *estimate);
        if (!misfit || estimate->step > 0.75 * before) break;
    }
    return 0;
}

/* Find a step of which most gaps between neighbouring values are multiples. */
static int find_step(const Values *values, double noise, Estimate *estimate) {
    uint64_t keys[MAX_SAMPLES], spare[MAX_SAMPLES];
    double gaps[MAX_SAMPLES];
    size_t count = values->count - 1;
    for (size_t k = 0; k < count; k++)
        keys[k] = bits_of(8, values->values[k + 1] - values->values[k]);
    sort_keys(keys, spare, count);
    memcpy(gaps, keys, count * sizeof *gaps);
    /* The smallest gaps may be an outlier's. */
    for (size_t first = 0; first < count / 2; first = 3 * first + 1) {
        *estimate = (Estimate){gaps[first], noise};
        if (settle(estimate, gaps + first, count - first, noise)) return 1;
    }
    return 0;
}

/* Sharpen the step by ever longer distances from a value in the middle, which is no outlier. */
static int find_origin(const Values *values, double noise, Estimate *estimate, double *origin) {
    const double *v = values->values;
    double distances[MAX_SAMPLES];
    size_t count = values->count;
    for (size_t anchor = count / 2; anchor <= count / 2 + 2; anchor++) {
        Estimate outward = *estimate;
        for (size_t k = 0, low = anchor, high = anchor + 1; k < count - 1; k++) {
            int goes_up = !low || (high < count && v[high] - v[anchor] < v[anchor] - v[low - 1]);
            distances[k] = goes_up ? v[high++] - v[anchor] : v[anchor] - v[--low];
        }
        if (settle(&outward, distances, count - 1, noise))
            return *estimate = outward, *origin = v[anchor], 1;
    }
    return 0;
}

/* Fit a line by least squares to the values that are `reach` or nearer to the lattice. */
static void adjust(const Values *values, double reach, Lattice *lattice) {
    double count = 0, sum = 0, squares = 0, errors = 0, products = 0;
    for (size_t k = 0; k < values->count; k++) {
        double distance = values->values[k] - lattice->origin;
        double place = nearest_whole(distance / lattice->step - lattice->shift) + lattice->shift;
        double error = distance - place * lattice->step;
        if (fabs(error) > reach) continue;
        count++, sum += place, squares += place * place, errors += error, products += place * error;
    }
    double spread = count * squares - sum * sum;
    if (!(spread > 0)) return;
    double slope = (count * products - sum * errors) / spread;
    lattice->shift += (errors - slope * sum) / count / lattice->step, lattice->step += slope;
}

/* Find any step and origin. Errors are those of the last few operations, on numbers that may have
 * been larger than these. */
static int fit_any(const Values *values, double finest, Fit *fit) {
    const double *v = values->values;
    int size = values->size;
    size_t count = values->count;
    double grid = INFINITY, origin;
    for (size_t k = 0; k < count; k++) grid = fmin(grid, lowest_bit(v[k]));
    double unit = fmax(grid, last_place(size, values->largest));
    double noise = size == 4 || unit > 0x1p-40 * values->largest ? 1.25 * unit : 64 * unit;
    Estimate estimate;
    if (!find_step(values, noise, &estimate) || !find_origin(values, noise, &estimate, &origin) ||
        estimate.step < finest)
        return 0;
    Lattice lattice = {.step = estimate.step, .origin = origin};
    *fit = (Fit){lattice, estimate.step, grid, 2 * noise, .misses = count + 1};

    /* The likeliest formulas come first, and keep their place in a tie. */
    double farthest = v[fabs(v[0]) > fabs(v[count - 1]) ? 0 : count - 1];
    double multiple = nearest_whole(farthest / estimate.step), ratio = farthest / multiple;
    consider(values, lattice, fit);
    adjust(values, fit->reach, &lattice);
    consider(values, lattice, fit);
    if (grid < INFINITY && values->largest < 0x1p50 * grid && 4 * grid > unit) {
        lattice.snap = 0x1.8p52 * grid, lattice.origin += lattice.snap;
        consider(values, lattice, fit);
    }
    if (!multiple || fabs(ratio - estimate.step) > 4 * estimate.error + noise / fabs(multiple))
        return 1;
    if (ratio < 0.5)
        consider(values, (Lattice){.step = nearest_whole(1 / ratio), .divides = 1}, fit);
    for (int away = -1; away <= 1; away++)
        consider(values, (Lattice){.step = value_of(size, bits_of(size, ratio) + away)}, fit);
    return 1;
}

/* Give the index 0 to the value nearest `middle`. */
static void centre_lattice(Fit *fit, double middle) {
    Lattice *lattice = &fit->lattice;
    double start = lattice->origin - lattice->snap;
    fit->middle = middle;
    lattice->shift += nearest_whole((middle - start) / fit->spacing - lattice->shift);
}

int fit_lattice(const Lanes *lanes, const Survey *survey, Fit *fit) {
    size_t count = survey->end - survey->first;
    if (!count) return 0;
    const double *v = survey->values + survey->first;
    Values values = {lanes->size, v, survey->tallies + survey->first, count,
                     fmax(fabs(v[0]), fabs(v[count - 1]))};
    double smallest = lanes->size == 4 ? 0x1p-60 : 0x1p-400, span = v[count - 1] - v[0];
    if (values.largest < smallest || values.largest > 0x1p400) return 0;

    Fit other;
    int found = fit_binary(&values, fit);
    /* Another lattice must be coarser. None is, if two values lie a step apart. */
    double finest =
        fmax(2 * last_place(lanes->size, values.largest), found ? 1.5 * fit->spacing : 0);
    int searches = !(lanes->barred & ANY_ORIGIN) && finest < span;
    for (size_t k = 1, close = 0; k < count && searches; k++)
        searches = (close += v[k] - v[k - 1] < finest) <= count / 32;
    if (searches && (fit_decimal(&values, finest, &other) ||
                     (count >= FEWEST_VALUES && fit_any(&values, finest, &other))))
        *fit = other, found = 1;
    if (!found || span > 0x1p29 * fit->spacing) return 0;

    fit->misses = count_misses(&values, &fit->lattice, count);
    centre_lattice(fit, v[count / 2]);
    return 1;
}

static int fit_piece(const Lanes *lanes, size_t piece, size_t length, Survey *survey, Fit *fit) {
    const uint8_t *start = lanes->data + piece * length * lanes->size;
    Lanes part = list_of(start, length, lanes->size, FLOATS, 0);
    take_survey(&part, 48 + length / 32, survey);
    return fit_lattice(&part, survey, fit) && survey->end - survey->first >= 8;
}

/* Fit each plane apart, if the middle one has a step well over `spacing`. */
Pieces fit_pieces(Coder *coder, const Lanes *lanes, double spacing, double middle) {
    if (lanes->rank < 3 || lanes->barred & ANY_ORIGIN) return (Pieces){0};
    size_t length = lanes->shape[lanes->rank - 1] * lanes->shape[lanes->rank - 2];
    Pieces pieces = {NULL, lanes->count / length, length};
    Survey *survey = reserve(coder, sizeof *survey);
    Fit fit;
    if (length < SHORTEST_PIECE || !fit_piece(lanes, pieces.count / 2, length, survey, &fit) ||
        fit.spacing < 3 * spacing)
        return (Pieces){0};
    pieces.fits = reserve(coder, pieces.count * sizeof fit);
    for (size_t piece = 0, failures = 0; piece < pieces.count; piece++) {
        Fit own;
        if (fit_piece(lanes, piece, length, survey, &own)) fit = own;
        else if (survey->distinct >= 8 && ++failures > pieces.count / 4) return (Pieces){0};
        /* With one centre, the planes that share a step predict each other. */
        pieces.fits[piece] = fit;
        if (fabs(middle - fit.middle) < 0x1p28 * fit.spacing)
            centre_lattice(pieces.fits + piece, middle);
    }
    return pieces;
}
