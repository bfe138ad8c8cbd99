/* How finely a write rounds, so that the errors of many don't add up: docs/reference/codecs.md.
 *
 * The rule sees only views, values and their lineage. So no result depends on blocks, threads,
 * caches or residency. */
#include <math.h>

#include "array.h"

enum {
    EARLY_WRITES = 64,
    FEW_STEPS = 8,        /* a field this small has no scale of its own to keep */
    FLOOR_BITS = 8,       /* so it keeps this many */
    MOST_SCALE_BITS = 24, /* and none keeps more than this */
    LEAST_SHIFT = 3,
    ENOUGH_BITS = 6,
    SELECTION_BITS = 12,
    FEW_ELEMENTS = 4096, /* more than this are a plane of data, not the state of a recurrence */
    SAMPLE_RUNS = 32,
    SAMPLE_RUN = 64,
    LEAST_EXPONENT = -1000,
};

static const Extent NOTHING = {INFINITY, -INFINITY};

Survey blank_survey(void) { return (Survey){NOTHING, NOTHING, NOTHING}; }

static double spread(Extent extent) { return fmax(0, extent.most - extent.least); }
static double magnitude(Extent extent) { return fmax(0, fmax(extent.most, -extent.least)); }

/* The k-th rounding in turn errs by at most 1 / k of the first. A further bit costs the early
 * ones nothing in the end. */
static int extra_bits(uint32_t behind) {
    return behind ? 32 - __builtin_clz(behind) + (behind < EARLY_WRITES) : 0;
}

static Area area_of(const History *history, const Array *array) {
    Area area;
    Map map;
    int is_box = map_of(array, history->shape, history->rank, history->itemsize, &map);
    for (int axis = 0; axis < AREA_AXES; axis++) {
        int is_known = is_box && axis < history->rank;
        area.low[axis] = is_known ? map.start[axis] : 0;
        area.high[axis] = is_known ? map.start[axis] + 1 : NPY_MAX_INTP;
    }
    area.low[AREA_AXES] = array->offset;
    area.high[AREA_AXES] = array->offset + PyDataType_ELSIZE(array->dtype);
    for (int k = 0; k < array->rank; k++) {
        Index *end = array->strides[k] > 0 ? area.high : area.low;
        end[AREA_AXES] += (array->shape[k] - 1) * array->strides[k];
        if (is_box && map.axis[k] >= 0 && map.axis[k] < AREA_AXES)
            end[map.axis[k]] += (array->shape[k] - 1) * map.step[k];
    }
    return area;
}

static int overlap(const Area *first, const Area *second) {
    for (int k = 0; k <= AREA_AXES; k++)
        if (Py_MAX(first->low[k], second->low[k]) >= Py_MIN(first->high[k], second->high[k]))
            return 0;
    return 1;
}

static void extend(Area *area, const Area *more) {
    if (!overlap(area, area)) *area = *more;
    for (int k = 0; k <= AREA_AXES; k++) {
        area->low[k] = Py_MIN(area->low[k], more->low[k]);
        area->high[k] = Py_MAX(area->high[k], more->high[k]);
    }
}

static uint32_t depth_in(const struct Past *past, const Area *area) {
    return overlap(&past->latest, area) ? past->depth : past->below;
}

/* Scalars and vectors carry no lineage, so a small write may have been computed from any read. */
void note_read(const Array *array, int is_one_element) {
    History *history = array->buffer->history;
    if (history->escaped >= history->past.depth || (!is_one_element && array->size >= FEW_ELEMENTS))
        return;
    Area area = area_of(history, array);
    if (overlap(&history->past.touched, &area))
        history->escaped = Py_MAX(history->escaped, depth_in(&history->past, &area));
}

void note_export(PyObject *operand) {
    for (Index i = 0; PyTuple_CheckExact(operand) && i < PyTuple_GET_SIZE(operand); i++)
        note_export(PyTuple_GET_ITEM(operand, i));
    History *history = is_array(operand) ? ((Array *)operand)->buffer->history : NULL;
    if (!history) return;
    Area area = area_of(history, (Array *)operand);
    if (overlap(&history->past.touched, &area))
        history->exported = Py_MAX(history->exported, Py_MAX(1, depth_in(&history->past, &area)));
}

void note_result(PyObject *result, PyObject *const *operands, Index count) {
    if (result && PyArray_Check(result) && PyArray_SIZE((PyArrayObject *)result) >= FEW_ELEMENTS)
        while (count--) note_export(operands[count]);
}

int note_factor(PyObject *target, PyObject *factor, int divides) {
    History *history = is_array(target) ? ((Array *)target)->buffer->history : NULL;
    if (!history || history->plain.rounding.mode != TO_STEP || factor == target ||
        !(is_array(factor) || PyArray_Check(factor) || PyList_Check(factor)))
        return 0;
    PyObject *done = call_python(target, "_expect_factors", factor, divides ? Py_True : Py_False,
                                 NULL);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

void add_lineage(Lineage *lineage, PyObject *operand) {
    Lineage own = {.is_foreign = PyArray_Check(operand)};
    if (is_array(operand)) {
        const Array *array = (Array *)operand;
        const History *history = array->buffer->history;
        Area area;
        if (!history)
            own = array->buffer->lineage;
        else if (area = area_of(history, array), overlap(&history->past.touched, &area))
            own = (Lineage){depth_in(&history->past, &area), history->past.births, 0, 1};
    } else if (PyTuple_CheckExact(operand) || PyList_CheckExact(operand)) {
        for (Index i = 0; i < PySequence_Fast_GET_SIZE(operand); i++) {
            PyObject *part = PySequence_Fast_GET_ITEM(operand, i);
            if (PyTuple_CheckExact(operand) || !PyList_CheckExact(part)) add_lineage(lineage, part);
        }
        own.is_foreign = PyList_CheckExact(operand) && !lineage->is_rounded;
    } else if (PyDict_CheckExact(operand)) {
        PyObject *part;
        for (Index at = 0; PyDict_Next(operand, &at, NULL, &part);)
            if (!PyDict_CheckExact(part)) add_lineage(lineage, part);
    }
    lineage->depth = Py_MAX(lineage->depth, own.depth);
    lineage->births = Py_MAX(lineage->births, own.births);
    lineage->is_foreign |= own.is_foreign, lineage->is_rounded |= own.is_rounded;
}

PyObject *lineage_tuple(Lineage lineage) {
    return Py_BuildValue("IIii", lineage.depth, lineage.births, lineage.is_foreign,
                         lineage.is_rounded);
}

int read_lineage(PyObject *tuple, Lineage *lineage) {
    return PyArg_ParseTuple(tuple ? tuple : Py_None, "IIbb", &lineage->depth, &lineage->births,
                            &lineage->is_foreign, &lineage->is_rounded) - 1;
}

PyObject *lineage_of(PyObject *module, PyObject *operands) {
    Lineage lineage = {0};
    add_lineage(&lineage, operands);
    lineage.is_foreign |= !lineage.is_rounded;
    return lineage_tuple(lineage);
}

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

static double step_of(const History *history) { return ldexp(1, history->plain.rounding.amount); }

static Index nbytes_in(const History *history) {
    return product(history->shape, history->rank) * history->itemsize;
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

/* Of many values, a sample will do unless it suggests that they have been scaled down or have
 * stayed as they were. Foreign ones are all seen, since any may be a fill or a change. */
void survey_values(const History *history, const char *new, const char *old, Index count, int size,
                   int is_foreign, Survey *survey) {
    const struct Past *past = &history->past;
    const Rounder *rounder = &history->plain;
    Survey blank = *survey = (Survey){NOTHING, NOTHING, NOTHING, 0, count, 1, old != NULL};
    if (count > 2 * SAMPLE_RUNS * SAMPLE_RUN && !is_foreign) {
        survey_sample(rounder, new, old, count, size, survey);
        double before = old ? magnitude(survey->old) : 0, now = magnitude(survey->new);
        /* Without the old values, the write asks for them if these seem small. */
        int follows_peak = 2 * count * size >= nbytes_in(history);
        int keeps_peak = !follows_peak || (!past->shift && 2 * now >= past->peak);
        if (keeps_peak && 4 * now >= before && (!old || before)) return;
        *survey = blank;
    }
    survey_run(rounder, new, old, count, size, survey);
}

/* An extreme matters if it lies beyond the values that have been judged, and rounding moves it. */
int may_have_fills(const History *history, const Survey *survey) {
    Extent ends = survey->new;
    if (ends.least >= history->past.least && ends.most <= history->past.most) return 0;
    round_values(&history->plain, (char *)&ends, 2, sizeof(double));
    return (survey->new.least < history->past.least && ends.least != survey->new.least) ||
           (survey->new.most > history->past.most && ends.most != survey->new.most);
}

/* New data differs from the old, from place to place, by about as much as either varies. */
static int looks_fresh(const History *history, const Survey *survey) {
    double change = spread(survey->change);
    double noise = history->plain.rounding.mode == TO_STEP ? FEW_STEPS * step_of(history) : 0;
    return change > noise && change > 0.75 * fmax(spread(survey->old), spread(survey->new));
}

static int bits_between(double large, double small) {
    int bits = small > 0 && large > small ? (int)ceil(log2(large) - log2(small)) : 0;
    return bits < LEAST_SHIFT ? 0 : bits;
}

/* Values that are scaled down keep about as many steps as they had. */
static void follow_scale(History *history, const Survey *survey, int is_major) {
    struct Past *past = &history->past;
    double step = step_of(history), size = magnitude(survey->new), old = magnitude(survey->old);
    double most = ldexp(step, MOST_SCALE_BITS);
    if (!is_major) {
        if (!history->is_fresh && size < old / 16)
            past->shift =
                Py_MAX(past->shift, bits_between(fmin(old, ldexp(step, FLOOR_BITS + 2)), size));
        return;
    }
    double peak = past->peak ? past->peak : old, scale = fmin(peak, most);
    if (history->is_fresh)
        scale = size < peak / 16 ? scale : 0;
    else if (peak < FEW_STEPS * step)
        scale = ldexp(step, FLOOR_BITS);
    int shift = bits_between(scale, size);
    if (shift > past->shift || history->is_fresh || size > 2 * past->last)
        past->shift = shift, past->last = size;
    past->peak = fmax(history->is_fresh ? 0 : peak, size);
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

static uint32_t one_more(uint32_t count) { return count + (count < UINT32_MAX); }

int record_write(History *history, const Array *target, Lineage from, const Survey *survey) {
    struct Past *past = &history->past;
    Area area = area_of(history, target);
    Index nbytes = nbytes_in(history);
    int is_first = !overlap(&past->touched, &area),
        is_major = nbytes_of(target) >= nbytes - nbytes / 2;
    int has_step = history->plain.rounding.mode == TO_STEP,
        has_values = survey->has_new && !is_first;
    uint32_t own = depth_in(past, &area), behind = from.depth;
    int is_unknown = !is_first && from.is_foreign && !(from.is_rounded && behind >= own);
    int is_small = magnitude(survey->new) < ldexp(step_of(history), FLOOR_BITS - past->shift);
    int may_scale =
        has_step && has_values && (is_major ? !past->peak : is_small && survey->count > 1);
    if (has_values && !survey->has_old && (is_unknown || may_scale)) return 0;

    int is_update = is_unknown && !(has_values && looks_fresh(history, survey)), is_repeat = 0;
    if (is_unknown && has_values) {
        double change = magnitude(survey->change), step = ldexp(1, history->amount);
        /* The same values again, though the last write changed the array, don't depend on it. */
        is_repeat = !change || (survey->fingerprint == past->fingerprint && past->was_altered);
        past->was_altered = change && (is_repeat || (has_step && change > step / 2));
    } else {
        int vanishes = has_step && survey->has_new && magnitude(survey->new) <= step_of(history) / 2;
        past->was_altered = is_first && !vanishes;
    }
    past->fingerprint = survey->fingerprint;
    if (is_update) behind = Py_MAX(behind, own - (is_repeat && own));
    uint32_t read = target->size < FEW_ELEMENTS ? history->escaped : history->exported;
    int follows_read = read && from.is_foreign && (is_first || (is_update && !is_repeat));
    if (follows_read) behind = Py_MAX(behind, read), is_update = 1;
    history->exported = 0;
    history->is_fresh =
        !is_update && (is_first ? from.births < FIRST_WRITES_AT_FULL_STEP : !from.is_rounded);
    if (has_step && has_values && (is_major || may_scale)) follow_scale(history, survey, is_major);

    int bits = is_first && !follows_read
                   ? extra_bits(history->is_fresh ? 0 : from.births - FIRST_WRITES_AT_FULL_STEP + 1)
                   : extra_bits(behind) + (history->is_fresh && !is_major ? 0 : past->shift);
    int plain = history->plain.rounding.amount;
    history->amount = has_step ? Py_MAX(plain - bits, Py_MIN(plain, LEAST_EXPONENT)) : plain + bits;
    int is_whole = nbytes_of(target) == nbytes && target->rank <= history->rank;
    uint32_t births = is_first ? one_more(from.births) : from.births;
    past->births = is_whole && !is_update ? births : Py_MAX(past->births, births);
    if (is_whole) history->escaped = 0;
    note_depth(past, &area, one_more(behind), is_whole);
    extend(&past->touched, &area);
    return 1;
}

/* Computed values that go through a mask or an index array can't be compared with the old ones. So
 * any of only a few steps may have been scaled down, and keep some bits of their own. */
int amount_for_selection(const History *history, const Survey *survey) {
    int exponent;
    if (history->plain.rounding.mode != TO_STEP || !frexp(magnitude(survey->new), &exponent) ||
        exponent >= history->plain.rounding.amount + ENOUGH_BITS)
        return history->amount;
    return Py_MIN(history->amount, Py_MAX(exponent - SELECTION_BITS, LEAST_EXPONENT));
}
