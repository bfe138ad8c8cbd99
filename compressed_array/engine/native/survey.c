/* Looking at the values of a write, beside those that they replace. */
#include "array.h"

enum { SAMPLE_RUNS = 32, SAMPLE_RUN = 64, BORN_RATIO = 16, CALM_RUN = 64 };
enum { MANY = 2 * SAMPLE_RUNS * SAMPLE_RUN };

static const Extent NOTHING = {INFINITY, -INFINITY};

typedef double Lanes __attribute__((vector_size(32)));
typedef float SingleLanes __attribute__((vector_size(16)));
typedef int64_t Marks __attribute__((vector_size(32)));
enum { LANES = 4 };

typedef struct {
    Lanes least, most;
} Extents;

#define LOCAL static inline __attribute__((always_inline))
#define CHOOSE(marks, marked, unmarked) \
    ((Lanes)(((Marks)(marked) & (marks)) | ((Marks)(unmarked) & ~(marks))))

/* Load up to `LANES` values, with NaN for those that are missing, infinite or fills. */
LOCAL void load_lanes(const Rounder *rounder, const char *values, Index count, int size,
                      Lanes *lanes) {
    if (count < LANES) {
        for (int k = 0; k < LANES; k++)
            (*lanes)[k] = k >= count  ? NAN
                          : size == 4 ? ((float *)values)[k]
                                      : ((double *)values)[k];
    } else if (size == 4) {
        SingleLanes singles;
        memcpy(&singles, values, sizeof singles);
        *lanes = __builtin_convertvector(singles, Lanes);
    } else {
        memcpy(lanes, values, sizeof *lanes);
    }
    Marks missing = *lanes - *lanes != 0;
    for (int k = 0; k < rounder->kept_count; k++)
        missing |= *lanes == (size == 4 ? (double)(float)rounder->kept[k] : rounder->kept[k]);
    *lanes = (Lanes)((Marks)*lanes | missing);
}

LOCAL void widen(Extents *extents, const Lanes *lanes) {
    extents->least = CHOOSE(*lanes < extents->least, *lanes, extents->least);
    extents->most = CHOOSE(*lanes > extents->most, *lanes, extents->most);
}

LOCAL void merge(Extent *extent, const Extents *extents) {
    for (int k = 0; k < LANES; k++) {
        if (extents->least[k] < extent->least) extent->least = extents->least[k];
        if (extents->most[k] > extent->most) extent->most = extents->most[k];
    }
}

FOR_EACH_CPU static void survey_run(const Rounder *rounder, const char *new, const char *old,
                                    Index count, int size, Survey *survey) {
    Extents news = {(Lanes){0} + INFINITY, (Lanes){0} - INFINITY}, olds = news, changes = news;
    uint64_t __attribute__((vector_size(32))) prints = {0};
    for (Index i = 0; i < count; i += LANES) {
        Lanes now, before;
        load_lanes(rounder, new + i * size, count - i, size, &now);
        widen(&news, &now);
        prints = (prints << 1 | prints >> 63) + (typeof(prints))now;
        if (!old) continue;
        load_lanes(rounder, old + i * size, count - i, size, &before);
        widen(&olds, &before);
        now -= before;
        widen(&changes, &now);
    }
    merge(&survey->new, &news), merge(&survey->old, &olds), merge(&survey->change, &changes);
    for (int k = 0; k < LANES; k++) survey->fingerprint = survey->fingerprint * 31 + prints[k];
}

static void survey_sample(const Rounder *rounder, const char *new, const char *old, Index count,
                          int size, Survey *survey) {
    for (Index k = 0; k < SAMPLE_RUNS; k++) {
        /* Golden sections, which no period of the rows can line up with. */
        double share = 0.5 + 0.6180339887 * (double)k;
        Index at = (Index)((share - (int)share) * (double)(count - SAMPLE_RUN)) * size;
        survey_run(rounder, new + at, old ? old + at : NULL, SAMPLE_RUN, size, survey);
    }
}

static int is_uniform(const char *values, Index count, int size) {
    return !memcmp(values, values + size, (count - 1) * size);
}

/* One number is new data if the old values vary, which a sample of them usually shows. */
static Survey survey_number(const Rounder *rounder, Values values) {
    Survey survey = {NOTHING, NOTHING, NOTHING}, old = survey;
    survey_run(rounder, values.new, NULL, 1, values.size, &survey);
    if (!values.old) return survey;
    if (values.count > MANY && rounder->rounding.mode == TO_STEP)
        survey_sample(rounder, values.old, NULL, values.count, values.size, &old);
    if (!(old.new.most - old.new.least > ldexp(FEW_STEPS, rounder->rounding.amount))) {
        Index count = is_uniform(values.old, values.count, values.size) ? 1 : values.count;
        survey_run(rounder, values.old, NULL, count, values.size, &old);
    }
    survey.old = old.new;
    survey.change = (Extent){survey.new.least - old.new.most, survey.new.most - old.new.least};
    return survey;
}

/* Of many values, a sample will do unless it suggests that they have been scaled down or have
 * stayed as they were. Foreign ones are all seen, since any may be a fill or a change. */
Survey survey_values(const History *history, Values values, int is_foreign) {
    const struct Past *past = &history->past;
    const char *new = values.new, *old = values.old;
    Survey survey = {NOTHING, NOTHING, NOTHING}, sample = survey;
    if (is_foreign && values.count > 1 &&
        (values.is_repeated || is_uniform(new, values.count, values.size)))
        return survey_number(&history->plain, values);
    if (values.count > MANY && !is_foreign) {
        survey_sample(&history->plain, new, old, values.count, values.size, &sample);
        double before = magnitude(sample.old), now = magnitude(sample.new);
        int follows_peak = 2 * values.count * values.size >= nbytes_in(history);
        int keeps_peak = !follows_peak || (!past->shift && 2 * now >= past->peak);
        if (keeps_peak && 4 * now >= before && (!old || before)) return sample;
    }
    survey_run(&history->plain, new, old, values.count, values.size, &survey);
    return survey;
}

/* An extreme matters if it lies beyond the values that have been judged, and rounding moves it. */
int may_have_fills(const History *history, const Survey *survey) {
    Extent ends = survey->new;
    if (ends.least >= history->past.least && ends.most <= history->past.most) return 0;
    round_values(&history->plain, (char *)&ends, 2, sizeof(double));
    return (survey->new.least < history->past.least && ends.least != survey->new.least) ||
           (survey->new.most > history->past.most && ends.most != survey->new.most);
}

#define COUNT_CALM(type)                                                             \
    for (int i = 0; i < CALM_RUN; i++) {                                             \
        type new = ((const type *)news)[i], old = ((const type *)olds)[i];           \
        calm += 3 * fabs(new - old) <= fabs(old);                                    \
    }

/* Return whether no value of a run changes by much, as is usual. */
LOCAL int is_calm(const char *news, const char *olds, int size) {
    Index calm = 0;
    if (size == 4) {
        COUNT_CALM(float)
    } else {
        COUNT_CALM(double)
    }
    return calm == CALM_RUN;
}

/* Values under `floor` are lost in the plain rounding, and those under `least` in the present. */
FOR_EACH_CPU void compare_values(const History *history, Values values, int goes_on,
                                 Ratios *ratios) {
    double floor = ldexp(1, history->plain.rounding.amount - history->past.shift - 1);
    double least = ldexp(floor, -history->past.spread), counted_from = goes_on ? 0 : floor;
    const Marks sizes = (Marks){0} + INT64_MAX, most_bits = (Marks){0} + MOST_RATIO_BITS;
    Marks alike = {0}, alien = {0}, born = {0}, pairs = {0}, flipped = {0}, grown = {0}, gain = {0};
    Index shrunk[LANES][MOST_RATIO_BITS + 1] = {0}; /* apart, so that no count waits for the last */
    for (Index i = 0; i < values.count; i += LANES) {
        Lanes new, old;
        Index at = i * values.size;
        if (!(i % CALM_RUN) && i + CALM_RUN <= values.count &&
            is_calm(values.new + at, values.old + at, values.size)) {
            ratios->alike += CALM_RUN, i += CALM_RUN - LANES;
            continue;
        }
        load_lanes(&history->plain, values.new + at, values.count - i, values.size, &new);
        load_lanes(&history->plain, values.old + at, values.count - i, values.size, &old);
        Lanes now = (Lanes)((Marks)new & sizes), before = (Lanes)((Marks)old & sizes);
        Marks flips = new * old < 0, differ = flips | (now >= 2 * before) | (before >= 2 * now);
        alike -= new * old > 0, alien -= flips | ((before == 0) & (now > 0));
        differ &= (now >= least) | (before >= least);
        born -= differ & (before < least) & (now >= BORN_RATIO * floor);
        differ &= (now > 0) & (before > 0);
        pairs -= differ, flipped -= differ & ((old < 0) ^ (new < 0));
        /* The bits of a float are nearly its logarithm, and give that of a ratio's floor exactly. */
        Marks falls = before >= now, exponent = ((Marks)before - (Marks)now) >> 52;
        Marks bits = (falls & (exponent + 1)) | (~falls & -exponent);
        bits = (Marks)CHOOSE(bits > most_bits, most_bits, bits);
        Marks grows = differ & ~falls & (bits >= LEAST_SHIFT);
        grown -= grows, gain += grows & bits;
        bits &= differ & falls & (before >= counted_from);
        for (int k = 0; k < LANES; k++) shrunk[k][bits[k]]++;
    }
    for (int k = 0; k < LANES; k++) {
        ratios->alike += alike[k], ratios->alien += alien[k], ratios->born += born[k];
        ratios->signs[0] += pairs[k] - flipped[k], ratios->signs[1] += flipped[k];
        ratios->grown += grown[k], ratios->grown_bits += gain[k];
        for (int bits = 1; bits <= MOST_RATIO_BITS; bits++) ratios->shrunk[bits] += shrunk[k][bits];
    }
}
