/* How finely a write rounds, so that the errors of many don't add up: docs/reference/codecs.md.
 *
 * The rule sees only views, values and their lineage. So no result depends on blocks, threads,
 * caches or residency. */
#include "array.h"

enum {
    EARLY_WRITES = 64,
    FLOOR_BITS = 8,       /* a field of few steps keeps this many */
    MOST_SCALE_BITS = 24, /* and none keeps more than this */
    MOST_SPREAD = 32,
    LEAST_LEFT = 256,   /* elements that one scalar stands for */
    LARGEST_GROWTH = 8, /* of the state of a loop, from what is read to what is written */
    WRITES_PER_READ = 4,
    LEAST_EXPONENT = -1000,
};

static const double RARE = 64;

static double width(Extent extent) { return fmax(0, extent.most - extent.least); }
static double step_of(const History *history) { return ldexp(1, history->plain.rounding.amount); }

/* The errors of n roundings in turn add up to at most 1 + ln n times the first. The early ones
 * take half their share, which costs little, so that the k-th of the rest may take 1.5 / k. */
static int extra_bits(uint32_t behind) {
    uint32_t share = Py_MAX(behind / 3 * 2, 2 * Py_MIN(behind, EARLY_WRITES - 1));
    return share ? 32 - __builtin_clz(share) : 0;
}

static void extend(Area *area, const Area *more) {
    if (!overlap(area, area)) *area = *more;
    for (int k = 0; k <= AREA_AXES; k++) {
        area->low[k] = Py_MIN(area->low[k], more->low[k]);
        area->high[k] = Py_MAX(area->high[k], more->high[k]);
    }
}

/* New data differs from the old, from place to place, by about as much as either varies. */
static int looks_fresh(const History *history, const Survey *survey) {
    double change = width(survey->change);
    double noise = history->plain.rounding.mode == TO_STEP ? FEW_STEPS * step_of(history) : 0;
    return change > noise && change > 0.75 * fmax(width(survey->old), width(survey->new));
}

static int bits_between(double large, double small) {
    int bits = small > 0 && large > small ? (int)ceil(log2(large) - log2(small)) : 0;
    return bits < LEAST_SHIFT ? 0 : bits;
}

void follow_scale(History *history, double before, double size) {
    struct Past *past = &history->past;
    double step = step_of(history);
    double peak = past->peak ? past->peak : before;
    double scale = fmin(peak, ldexp(step, MOST_SCALE_BITS));
    if (history->is_fresh)
        scale = size < peak / 16 ? scale : 0;
    else if (peak < FEW_STEPS * step)
        scale = ldexp(step, FLOOR_BITS);
    int shift = bits_between(scale, size);
    if (shift > past->shift || history->is_fresh || size > 2 * past->last)
        past->shift = shift, past->last = size;
    past->peak = fmax(history->is_fresh ? 0 : peak, size);
}

static double count_unruly(const Ratios *ratios) {
    return Py_MIN(ratios->signs[0], ratios->signs[1]) + ratios->grown;
}

/* Return the bits by which more values shrank than would by chance, the rarest apart.
 *
 * Values that pass through zero or vary at random shrink too, but as many change sign or grow.
 * Those from outside may be any data, and must look more like a product. */
static int bits_lost(const Ratios *ratios, int is_product) {
    double unruly = count_unruly(ratios), count = 0;
    double ignored = fmin(unruly, 8) + 4.0 * ratios->born;
    if (!is_product) ignored += 8.0 * Py_MIN(ratios->alike, ratios->alien);
    for (int bits = 1; bits <= MOST_RATIO_BITS; bits++) ignored += ratios->shrunk[bits] / RARE;
    for (int bits = MOST_RATIO_BITS; bits >= LEAST_SHIFT; bits--)
        if ((count += ratios->shrunk[bits]) > ignored + ldexp(unruly, 4 - bits)) return bits;
    return 0;
}

/* So do those that are scaled down by `bits` more than the rest, until writes undo that. Each
 * value stands for `share` of the array. */
static void follow_parts(struct Past *past, const Ratios *ratios, int bits, int goes_on,
                         double share) {
    double lost = 0, regained = share * ratios->grown_bits;
    for (int k = LEAST_SHIFT; k <= MOST_RATIO_BITS; k++) lost += share * k * ratios->shrunk[k];
    if (regained > 2 * lost && (past->debt -= 1.125 * (regained - lost)) <= 0)
        past->spread = 0, past->debt = 0;
    if (!(past->was_spread = bits >= LEAST_SHIFT)) return;
    past->spread = Py_MIN(MOST_SPREAD, goes_on ? past->spread + bits : Py_MAX(past->spread, bits));
    past->debt += lost;
}

/* Return whether a write may have scaled some values apart from the others. */
static int may_spread(const History *history, Lineage from, const Survey *survey, Index written) {
    const struct Past *past = &history->past;
    Index nbytes = nbytes_in(history);
    if (!history->is_in_use || !from.is_rounded || !from.scaling) return 0;
    if (from.scaling == SCALED_UNEVENLY || written < nbytes - nbytes / 2) return 1;
    double before = past->peak ? ldexp(past->peak, -past->shift) : magnitude(survey->old);
    return written < nbytes && 4 * magnitude(survey->new) < before;
}

int goes_on_spreading(const History *history, const Area *area, int is_selection) {
    return history->past.was_spread && !is_selection && overlap(&history->past.latest, area);
}

static void follow_values(History *history, Lineage from, Values values, const Survey *survey,
                          const Area *area, Index written) {
    struct Past *past = &history->past;
    Index nbytes = nbytes_in(history);
    int is_major = written >= nbytes - nbytes / 2, shift = past->shift, bits = 0;
    int goes_on = goes_on_spreading(history, area, values.is_selection);
    Ratios ratios = {0};
    if (history->has_compared) {
        if (values.ratios)
            ratios = *values.ratios;
        else
            compare_values(history, values, goes_on, &ratios);
        bits = bits_lost(&ratios, from.is_rounded);
        history->was_unruly = 16 * count_unruly(&ratios) > values.count;
    }
    if (history->is_fresh && bits > MOST_SCALE_BITS) bits = 0; /* the tails of new data */
    if (history->is_fresh && is_major) past->spread = 0, past->debt = 0;
    int spares_some = written < nbytes && bits && from.is_rounded;
    if (is_major && !spares_some)
        follow_scale(history, magnitude(survey->old), magnitude(survey->new));
    int is_sample = written && !values.ratios;
    double share = (is_sample ? (double)written / values.count : values.size) / nbytes;
    follow_parts(past, &ratios, bits - Py_MAX(0, past->shift - shift), goes_on, share);
}

static void note_depth(struct Past *past, const Area *area, uint32_t depth, int is_whole) {
    if (is_whole || depth > past->depth) {
        past->below = is_whole ? 0 : past->depth;
        past->depth = depth, past->latest = *area;
    } else if (depth == past->depth) {
        extend(&past->latest, area);
    } else {
        past->below = Py_MAX(past->below, depth);
    }
}

/* Values from outside may have come of this array's, if those were used and then enough rounded
 * ones left. Return the count of roundings that this write would then be, or else 0. */
static uint32_t count_if_returning(History *history, Index size) {
    Departure left = history->may_leave ? departed_since(history->used_at) : (Departure){0};
    if (left.elements) {
        double all = product(history->shape, history->rank);
        history->left.size = fmax(LEAST_LEFT, fmin(all, history->left.size + left.elements));
        history->left.count = Py_MAX(history->left.count, one_more(left.depth));
        history->may_leave = 0;
    }
    int is_enough = size < FEW_ELEMENTS || LARGEST_GROWTH * history->left.size >= (double)size;
    return is_enough ? history->left.count : 0;
}

/* What has left is forgotten once several times as much new data has come. */
static void forget_some(History *history, Index size, int is_first) {
    double *left = &history->left.size;
    if (is_first) *left = fmin(*left, fmax(LEAST_LEFT, (double)size));
    if ((*left -= (double)size / WRITES_PER_READ) <= 0)
        *left = 0, history->left.count = 0, history->past.has_returned = 0;
}

int record_write(History *history, const Array *target, Lineage from, Values values,
                 const Survey *survey) {
    struct Past *past = &history->past;
    Area area = area_of(history, target);
    Index nbytes = nbytes_in(history), written = values.is_selection ? 0 : nbytes_of(target);
    int is_first = !overlap(&past->touched, &area), is_major = written >= nbytes - nbytes / 2;
    int has_step = history->plain.rounding.mode == TO_STEP;
    int is_seen = values.new && !values.is_selection;
    uint32_t own = depth_in(past, &area), behind = from.depth;
    uint32_t returning = count_if_returning(history, values.is_selection ? 1 : target->size);
    int is_unknown = !is_first && from.is_foreign && !(from.is_rounded && behind >= own);
    int compares = has_step && !is_first && may_spread(history, from, survey, written);
    int lacks_peak = has_step && is_major && !is_first && !past->peak;
    int needs_old = compares || (is_seen && (is_unknown || lacks_peak));
    if (needs_old && values.new && !values.old) return 0;

    int is_new = is_unknown && !values.is_selection && (!is_seen || looks_fresh(history, survey));
    int is_repeat = 0;
    if (is_unknown && is_seen) {
        double change = magnitude(survey->change), step = ldexp(1, history->amount);
        /* The same values again, though the last write changed the array, don't depend on it. */
        is_repeat = !change || (survey->fingerprint == past->fingerprint && past->was_altered);
        past->was_altered = change && (is_repeat || (has_step && change > step / 2));
        /* One number is no scaling of others, unless it replaces the one that was just read. */
        int is_read = target->size == 1 && area.high[AREA_AXES] == history->read_end;
        int may_differ = !is_repeat || (!change && values.count * values.size < written);
        compares |= has_step && may_differ && (is_read || (returning && width(survey->new)));
    } else {
        int vanishes = has_step && is_seen && magnitude(survey->new) <= step_of(history) / 2;
        past->was_altered = is_first && !vanishes;
    }
    past->fingerprint = is_seen ? survey->fingerprint : 0;
    int returns = returning && from.is_foreign &&
                  (is_first || (is_unknown && (!is_repeat || magnitude(survey->change))));
    /* Reading and then writing new values, or the same, is no loop until it happens again. */
    if (returns && (is_new || is_repeat) && !past->has_returned)
        past->has_returned = 1, history->left.count = returns = 0;
    if (is_new || (is_first && from.is_foreign)) forget_some(history, target->size, is_first);
    int is_update = returns || (is_unknown && !is_new);
    if (is_update && !is_first) behind = Py_MAX(behind, own - (is_repeat && own));
    if (returns) behind = Py_MAX(behind, returning - 1);
    int is_unrelated = !from.is_rounded || !(behind || history->is_in_use);
    history->is_fresh =
        !is_update && (is_first ? from.births < FIRST_WRITES_AT_FULL_STEP : is_unrelated);

    history->has_compared = compares && values.new, history->read_end = 0;
    if (has_step && !is_first && values.new)
        follow_values(history, from, values, survey, &area, written);
    else
        past->was_spread = 0;
    int bits = is_first && !returns
                   ? extra_bits(history->is_fresh ? 0 : from.births - FIRST_WRITES_AT_FULL_STEP + 1)
                   : extra_bits(behind);
    if ((!is_first || returns) && (!history->is_fresh || is_major || past->was_spread))
        bits += past->shift + past->spread;
    else if (is_first && has_step)
        bits += from.shift, past->shift = Py_MAX(past->shift, from.shift);
    int plain = history->plain.rounding.amount;
    history->amount = has_step ? Py_MAX(plain - bits, Py_MIN(plain, LEAST_EXPONENT)) : plain + bits;

    int is_whole = written == nbytes && target->rank <= history->rank;
    uint32_t births = is_first ? one_more(from.births) : from.births;
    past->births = is_whole && !is_update ? births : Py_MAX(past->births, births);
    history->is_in_use &= !is_major, history->may_leave &= !(is_major && history->is_fresh);
    note_depth(past, &area, one_more(behind), is_whole);
    extend(&past->touched, &area);
    return 1;
}
