/* What the encoder decides from a piece's values before it predicts any: which are exceptions,
 * and a step that keeps the bound on the others whatever the rounding does. */
#include "piece.h"

enum { SAMPLES = 256, JUMP = 8 /* in tolerances */ };

typedef struct {
    const MultilevelPath *path;
    const void *values;
    void *copy;
    Piece *piece;
    double ends[2];
} Survey;

static size_t narrow(const Survey *survey, double ends[2]) {
    return survey->path->narrow(survey->values, survey->piece->count, survey->piece->size, ends);
}

static void blank(Survey *survey, double hole) {
    survey->path->blank(survey->values, survey->copy, survey->piece->count, survey->piece->size,
                        survey->ends[0], survey->ends[1], hole);
    survey->values = survey->copy;
}

static void set_aside(Survey *survey, double value) {
    if (!(value >= survey->ends[0] && value <= survey->ends[1])) return;
    blank(survey, value);
    if (value != survey->ends[0] && value != survey->ends[1]) return;
    survey->ends[0] = -INFINITY, survey->ends[1] = INFINITY;
    narrow(survey, survey->ends);
}

/* An end of the range that lies far from all other values is a fill, declared or not. */
static void set_aside_outliers(Survey *survey, double tolerance) {
    double inner[2] = {survey->ends[0], survey->ends[1]}, outer[2] = {inner[0], inner[1]};
    double least = INFINITY, most = -INFINITY;
    for (size_t n = 0; n < SAMPLES; n++) {
        double value =
            float_at(survey->values, survey->piece->size, scattered(n, 0, survey->piece->count));
        if (value > outer[0] && value < outer[1])
            least = value < least ? value : least, most = value > most ? value : most;
    }
    if (3 * (most - least) > outer[1] - outer[0] || !narrow(survey, inner)) return;
    double far = fmax(2 * (inner[1] - inner[0]), 64 * JUMP * tolerance);
    for (int end = 0; end < 2; end++)
        if (fabs(outer[end] - inner[end]) > far) set_aside(survey, outer[end]);
}

/* A plateau with cliffs round it, such as zero over land, is cheaper as an outline. */
static void set_aside_plateau(Survey *survey, double level, double tolerance) {
    size_t count = survey->piece->count, size = survey->piece->size, seen = 0, counts[3];
    for (size_t n = 0; n < SAMPLES; n++)
        seen += float_at(survey->values, size, scattered(n, 0, count)) == level;
    if (seen < SAMPLES / 64 || survey->ends[0] == survey->ends[1]) return;
    survey->path->outline(survey->values, count, size, level, JUMP * tolerance, counts);
    if (counts[0] > 2 * counts[1] && 2 * counts[2] > counts[1]) set_aside(survey, level);
}

/* Return a spacing above `least` of which sampled values seem to be multiples, or 0. */
static double guess_spacing(const Survey *survey, double least) {
    const Piece *piece = survey->piece;
    double gaps[2 * SAMPLES], spacing = INFINITY, multiple = 1, previous = piece->low;
    for (size_t n = 0; n < SAMPLES; n++) {
        size_t i = scattered(n, 0, piece->count - 1);
        double value = float_at(survey->values, piece->size, i);
        gaps[2 * n] = fabs(float_at(survey->values, piece->size, i + 1) - value);
        gaps[2 * n + 1] = fabs(value - previous), previous = value;
        for (size_t k = 2 * n; k < 2 * n + 2; k++)
            if (gaps[k] > least / 8 && gaps[k] < spacing) spacing = gaps[k];
        if (spacing <= least) return 0;
    }
    /* The smallest gap is inexact; ever longer ones refine it. */
    for (int round = 0; round < 3; round++)
        for (size_t k = 0; k < 2 * SAMPLES; k++) {
            double times = rint(gaps[k] / spacing);
            if (times > multiple && times <= 8 * multiple) spacing = gaps[k] / (multiple = times);
        }
    return spacing < INFINITY
               ? (piece->high - piece->low) / rint((piece->high - piece->low) / spacing)
               : 0;
}

/* Return the float of the piece's size that is nearest to a positive `value` from below. */
static double storable(double value, size_t size) {
    uint64_t word = word_of(value, size);
    return float_of(word - (float_of(word, size) > value), size);
}

/* Whether interpolation would mostly err by far less than the tolerance. */
static int is_calm(const Survey *survey, double tolerance) {
    const Piece *piece = survey->piece;
    int calm = 0;
    for (size_t n = 0; n < SAMPLES / 4 && piece->count > 6; n++) {
        double x[4];
        for (size_t k = 0; k < 4; k++)
            x[k] = float_at(survey->values, piece->size, scattered(n, 0, piece->count - 6) + 2 * k);
        calm += fabs(x[0] - x[3] + 3 * (x[2] - x[1])) < tolerance && fabs(x[0] - x[3]) > tolerance;
    }
    return 2 * calm > SAMPLES / 4;
}

/* 16 bits are much faster than 32, but with few units to a step, the predictions are rough. */
static int units_in_step(double steps, int fewest) {
    double narrow = (MOST_NARROW_UNITS - 8) / steps;
    return (int)fmin(MOST_STEP, narrow >= fewest ? narrow : (MOST_UNITS - 8) / steps);
}

/* Values that were once whole numbers, more than a step apart, are cheaper as those numbers. */
static int choose_lattice(const Survey *survey, double tolerance, double slack) {
    Piece *piece = survey->piece;
    double range = piece->high - piece->low, spacing = guess_spacing(survey, 2.1 * tolerance);
    int units = spacing > 2 * tolerance ? units_in_step(range / spacing, 4) : 0;
    if (units < 4) return 0;
    piece->step = 1 << (bit_length((uint64_t)units) - 1);
    piece->unit = storable(spacing / piece->step, piece->size);
    /* Being within a quarter of the spacing, each value snaps to its own point. */
    slack = fmin(slack / 2, slack - (piece->size == 4 ? 0x1p-23 * range : 0));
    return units_in(piece) <= MOST_UNITS &&
           !survey->path->count_strays(survey->values, piece->count, piece->size, piece->low,
                                       piece->unit * piece->step, slack);
}

static int choose_unit(const Survey *survey, double tolerance) {
    Piece *piece = survey->piece;
    double range = piece->high - piece->low, largest = fmax(fabs(piece->low), fabs(piece->high));
    int exponent, single = piece->size == 4;
    /* A tolerance far above the range gains nothing, and could overflow. */
    tolerance = fmin(tolerance, 16 * range + largest * (single ? 0x1p-20 : 0x1p-49));
    frexp(largest, &exponent);
    /* The output is rounded by half a last place. The sums that lead to it and from the input are
     * in float32 only when the range is at most some thousands of tolerances. */
    double sums = single ? fmin(0x1p-21 * (range + 2 * tolerance), tolerance / 64) : 0;
    double slack = tolerance - ldexp(1, exponent - (single ? 25 : 54)) - sums -
                   0x1p-50 * (range + 2 * tolerance);
    if (slack < tolerance / 4 || tolerance < (single ? 0x1p-100 : 0x1p-990)) return 0;

    if ((piece->on_lattice = choose_lattice(survey, tolerance, slack))) return 1;
    /* With an odd step, rounding to units and then to steps errs by no more than half a step. */
    int units = units_in_step(range / (2 * slack), is_calm(survey, tolerance) ? 24 : 5);
    if (units < 3) return 0;
    piece->step = (units - 1) | 1;
    piece->unit = storable(2 * slack / piece->step, piece->size);
    return units_in(piece) <= MOST_UNITS;
}

const void *survey_piece(const MultilevelPath *path, const void *values, Bound bound, Piece *piece,
                         void *copy) {
    int single = piece->size == 4;
    /* Beyond this, floats lie too far apart for the tolerance, or their differences overflow. */
    double limit = fmin(bound.tolerance * (single ? 0x1p23 : 0x1p52), single ? 0x1p120 : 0x1p1016);
    limit = storable(limit, piece->size);
    Survey survey = {path, values, copy, piece, {-limit, limit}};
    if (narrow(&survey, survey.ends) < piece->count) blank(&survey, NAN);
    for (int k = 0; k < bound.kept_count; k++)
        set_aside(&survey, rounded_to(piece->size, bound.kept[k]));
    set_aside_outliers(&survey, bound.tolerance);
    double levels[] = {survey.ends[0], survey.ends[1], 0};
    for (int k = 0; k < (levels[0] < 0 && levels[1] > 0 ? 3 : 2); k++)
        set_aside_plateau(&survey, levels[k], bound.tolerance);

    int any = survey.ends[0] <= survey.ends[1];
    piece->low = any ? survey.ends[0] : 0, piece->high = any ? survey.ends[1] : 0;
    return piece->low == piece->high || choose_unit(&survey, bound.tolerance) ? survey.values
                                                                              : NULL;
}
