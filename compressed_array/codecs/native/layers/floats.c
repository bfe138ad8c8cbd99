/* Floats: the choice among their layers, and ORDERED and WIDENED. */
#include "layers.h"

enum { SHORTEST_NOISE = 512 };

static void write_ordered(Coder *coder, const Lanes *lanes) {
    int size = lanes->size;
    uint64_t any = coder->kernels->range(size, lanes->data, lanes->count, 0).varying;
    int dropped = __builtin_ctzll(any | get(size, lanes->data, 0) | sign_bit(size));
    uint8_t *ordered = reserve(coder, lanes->count * size);
    coder->kernels->order(size, lanes->data, lanes->count, dropped, 0, ordered);
    Lanes inner = below(ORDERED, lanes, ordered, size, SIGNED);
    put_byte(coder, ORDERED), put_byte(coder, (unsigned)dropped);
    size == 2 ? write_lanes(coder, &inner) : write_dense(coder, &inner);
}

void read_ordered(Coder *coder, int size, size_t count, uint8_t *out) {
    int dropped = (int)take_number(coder, 0, 8 * (uint64_t)size - 1);
    require(coder, size > 1);
    read_lanes(coder, size, count, out);
    coder->kernels->order(size, out, count, dropped, 1, out);
}

/* Write doubles that were once singles, with any others patched in. */
static int write_widened(Coder *coder, const Lanes *lanes, const Survey *survey) {
    uint64_t tail = ((uint64_t)1 << (mantissa_bits(8) - mantissa_bits(4))) - 1;
    size_t wide = 0, count = lanes->count;
    for (size_t k = 0; k < survey->distinct; k++) wide += (survey->bits[k] & tail) != 0;
    if (lanes->size != 8 || 32 * wide > survey->distinct) return 0;
    uint8_t *free = coder->free, *singles = reserve(coder, 4 * count);
    if (!coder->kernels->to_singles(lanes->data, count, singles)) {
        coder->free = free;
        if (!may_try(lanes, PATCHED)) return 0;
        uint8_t *marks = memset(new_marks(coder, count), 0, count);
        coder->kernels->mark_equal(8, lanes->data, count, tail, 0, marks);
        for (size_t i = 0; i < count; i++) marks[i] ^= 1;
        return write_with_holes(coder, lanes, marks);
    }
    Lanes inner = below(WIDENED, lanes, singles, 4, FLOATS);
    put_byte(coder, WIDENED);
    write_lanes(coder, &inner);
    return 1;
}

void read_widened(Coder *coder, int size, size_t count, uint8_t *out) {
    require(coder, size == 8);
    const uint8_t *singles = read_list(coder, 4, count);
    EACH_PART (part, 0, count)
        coder->kernels->to_doubles(singles + 4 * part.first, part.count, part.data);
}

/* Return whether a sample is NaN, an infinity or a sentinel, or else a background such as 0. */
static int is_hole(const Survey *survey, size_t k, int with_background) {
    if (!isfinite(survey->values[k])) return 1;
    if (k < survey->first || k >= survey->end) return survey->tallies[k] > 1;
    return with_background && k == survey->commonest && survey->tallies[k] > 3 &&
           32 * survey->tallies[k] > survey->count;
}

static size_t count_holes(const Survey *survey, int with_background) {
    size_t holes = 0;
    for (size_t k = 0; k < survey->distinct; k++)
        holes += is_hole(survey, k, with_background) * survey->tallies[k];
    return holes;
}

static int write_around_holes(Coder *coder, const Lanes *lanes, const Survey *survey,
                              int with_background) {
    if (!may_try(lanes, PATCHED) || !count_holes(survey, with_background)) return 0;
    int size = lanes->size;
    uint8_t *marks = memset(new_marks(coder, lanes->count), 0, lanes->count);
    uint64_t infinity = bits_of(size, INFINITY);
    if (!isfinite(survey->values[0]) || !isfinite(survey->values[survey->distinct - 1]))
        coder->kernels->mark_equal(size, lanes->data, lanes->count, infinity, infinity, marks);
    for (size_t k = 0; k < survey->distinct; k++)
        if (isfinite(survey->values[k]) && is_hole(survey, k, with_background))
            coder->kernels->mark_equal(size, lanes->data, lanes->count, UINT64_MAX, survey->bits[k],
                                       marks);
    return write_with_holes(coder, lanes, marks);
}

/* Return whether neighbours, where neither is the commonest value, mostly differ in their first
 * `bits` bits. Only those can then be predicted. */
static int leaps(const Lanes *lanes, const Survey *survey, int bits) {
    uint64_t background = survey->bits[survey->commonest];
    size_t pairs = 0, far = 0;
    for (size_t k = 0; k < survey->count; k++) {
        size_t place = survey->places[k];
        uint64_t here = get(lanes->size, lanes->data, place);
        uint64_t before = get(lanes->size, lanes->data, place - (place > 0));
        if (here == background || before == background) continue;
        pairs++,
            far += (here > before ? here - before : before - here) >> (8 * lanes->size - bits) != 0;
    }
    return 2 * far > pairs;
}

INLINE double change_over(int size, const uint8_t *floats, size_t first, size_t lag) {
    return fabs(value_of(size, get(size, floats, first + lag)) -
                value_of(size, get(size, floats, first)));
}

/* Write a series that nearly recurs, as a tone does, in rows of one period. */
INLINE int write_periodic(int size, Coder *coder, const Lanes *lanes, const Survey *survey) {
    enum { THIRD_PLACE = 17, LEAST_GAIN = 4 };
    if (lanes->rank != 1 || lanes->count < SHORTEST_NOISE || survey->first == survey->end) return 0;
    const uint8_t *start = lanes->data + lanes->count / 7 * size;
    double near = (survey->values[survey->end - 1] - survey->values[survey->first]) * 0x1p-8;
    size_t lag = 1, longest = lanes->count / 8, period = 0;
    while (lag < longest && change_over(size, start, 0, lag) < near) lag++;
    /* A longer period leaves more unpredicted, so it must fit far better. */
    for (; lag < longest; lag++) {
        double misfit = change_over(size, start, 0, lag);
        if (!(misfit < near)) continue;
        misfit += change_over(size, start, 1, lag) + change_over(size, start, THIRD_PLACE, lag);
        if (misfit < near) period = lag, near = misfit < near * 0x1p-12 ? 0 : misfit / 16;
    }
    if (!period) return 0;
    Lanes folded = *lanes;
    folded.rank = 2, folded.shape[0] = lanes->count / period, folded.shape[1] = period;
    float gain = measure_distances(lanes, survey).near - measure_distances(&folded, survey).near;
    return gain > LEAST_GAIN ? write_ordered(coder, &folded), 1 : 0;
}

/* SPLIT would spend bits on a sign that never changes, and on differences that don't help.
 * Doubles of both signs lose too small a share by it to be worth a Huffman code. */
static int write_noise(Coder *coder, const Lanes *lanes, const Survey *survey) {
    int has_one_sign = !((survey->bits[0] ^ survey->bits[survey->distinct - 1]) &
                         sign_bit(lanes->size));
    uint64_t any = 0;
    for (size_t k = 0; k < survey->distinct; k++) any |= survey->bits[k];
    if (!(any & 1) || (lanes->size == 8 && !has_one_sign) || lanes->count < SHORTEST_NOISE)
        return 0;
    Distances distances = measure_distances(lanes, survey);
    if (distances.far - distances.near > 0.9f) return 0;
    Coding centred = {survey->bits[survey->distinct / 2], 1};
    return write_unpredicted(coder, lanes, has_one_sign ? centred : (Coding){0}), 1;
}

/* Write floats whose last bits are noise. Any that can be left out are worth leaving out. */
static void write_measurements(Coder *coder, const Lanes *lanes, const Survey *survey) {
    size_t background = survey->commonest;
    int has_background =
        is_hole(survey, background, 1) && 64 * survey->tallies[background] > survey->count;
    if (has_background && leaps(lanes, survey, lanes->size == 4 ? 14 : 20))
        return write_on_background(coder, lanes, survey->bits[background]);
    if (64 * count_holes(survey, 1) > survey->count && write_around_holes(coder, lanes, survey, 1))
        return;
    if (may_try(lanes, PATCHED) && write_runs(coder, lanes, survey, 85)) return;
    if (BY_FLOAT(lanes->size, write_periodic, coder, lanes, survey) ||
        write_noise(coder, lanes, survey))
        return;
    if (lanes->size == 8 || leaps(lanes, survey, 12)) refer(coder, lanes, TRY_SPLIT);
    write_ordered(coder, lanes);
}

void write_floats(Coder *coder, const Lanes *lanes, const Survey *survey) {
    if (lanes->size == 2) return write_ordered(coder, lanes);
    Fit fit;
    size_t kept = survey->end - survey->first;
    int found = fit_lattice(lanes, survey, &fit), is_exact = found && 16 * fit.misses <= kept;
    int is_varied = !has_few_values(lanes, survey);
    double middle = kept ? survey->values[survey->first + kept / 2] : 0;

    if (found && fit.is_binary && !fit.misses && kept == survey->distinct && kept >= 24 &&
        survey->values[kept - 1] - survey->values[0] < 0x1p14 * fit.spacing &&
        !skips_steps(survey, fit.spacing))
        refer(coder, lanes, TRY_QUANTIZE);
    if (!(lanes->barred & ANY_ORIGIN) && !is_exact && write_widened(coder, lanes, survey)) return;
    if (kept >= 8 && !(found && count_adjacent(survey, fit.spacing) > kept / 32)) {
        Pieces pieces = fit_pieces(coder, lanes, found ? fit.spacing : 0, middle);
        if (pieces.count && write_on_lattice(coder, lanes, survey, pieces)) return;
    }
    int has_finer_cells = found && fit.is_binary && kept >= 8;
    int keeps_lattice = is_exact ? !skips_steps(survey, fit.spacing) : has_finer_cells;
    if (!is_varied && !keeps_lattice &&
        (write_around_holes(coder, lanes, survey, 0) || write_dictionary(coder, lanes)))
        return;
    if (found && write_on_lattice(coder, lanes, survey, (Pieces){&fit, 1, lanes->count})) return;
    write_measurements(coder, lanes, survey);
}
