/* Integers: the SCALED and PREDICTED layers. */
#include "layers.h"

enum { MAX_DIFFERENCES = 8, MAX_TRIALS = 32, SHORTEST_HALVED_BYTES = 64 };

/* A Huffman code takes about as long as all else, so it must save this share of a lane's bits, and
 * as much again for each of the first three half bits that prediction has saved. */
static const float PRICE = 0.04f, HIGHEST_PRICE = 2;

typedef struct {
    Coder *coder;
    const Lanes *lanes;
    uint8_t *residuals;
    uint32_t starts[MAX_TRIALS];
    size_t trials;
} Trials;

static uint32_t cost_of(const Trials *trials, Difference difference, Coding coding) {
    return trials->coder->kernels->cost(trials->lanes->size, trials->residuals, trials->starts,
                                        trials->trials, difference, coding);
}

INLINE uint64_t middle_of(uint64_t a, uint64_t b, uint64_t c) {
    uint64_t low = a < b ? a : b, high = a < b ? b : a, capped = c < high ? c : high;
    return capped > low ? capped : low;
}

/* Return the cost of the residuals as they are, in the best `coding`. */
static uint32_t choose_coding(const Trials *trials, int are_signed, Coding *coding) {
    int size = trials->lanes->size;
    size_t samples = trials->lanes->count < 8192 ? 27 : 81, negative = 0;
    uint64_t keys[81], flip = are_signed ? sign_bit(size) : 0;
    for (size_t k = 0; k < samples; k++) {
        keys[k] = get(size, trials->residuals, scattered(k + 1, trials->lanes->count)) ^ flip;
        negative += keys[k] < flip;
    }
    /* Medians of medians come near enough, with no sorting. */
    for (size_t left = samples / 3; left; left /= 3)
        for (size_t k = 0; k < left; k++)
            keys[k] = middle_of(keys[k], keys[k + left], keys[k + 2 * left]);
    Coding options[] = {{0, are_signed}, {0, 0}, {*keys ^ flip, 1}};
    int wanted[] = {1, are_signed && 24 * negative < samples, options[2].base != 0};
    uint32_t best = UINT32_MAX;
    for (int k = 0; k < 3; k++) {
        uint32_t cost = wanted[k] ? cost_of(trials, (Difference){0}, options[k]) : UINT32_MAX;
        if (cost < best) best = cost, *coding = options[k];
    }
    return best;
}

/* Return the cost after the best `difference`, which is about the time that it takes too. */
static uint32_t choose_difference(const Trials *trials, int are_signed, Difference *difference) {
    const Lanes *lanes = trials->lanes;
    uint32_t best = UINT32_MAX, lanes_tried = (uint32_t)trials->trials * TRIAL_LANES;
    size_t lag = 1;
    for (int axis = lanes->rank - 1; axis >= 0; lag *= lanes->shape[axis--])
        for (int halved = 0; halved <= (are_signed && lag * lanes->size >= SHORTEST_HALVED_BYTES);
             halved++) {
            uint32_t cost = cost_of(trials, (Difference){lag, halved}, (Coding){0, 1});
            cost += cost / 32 + lanes_tried * COST_OF_A_BIT / (lag < 16 ? 8 : 16);
            if (cost < best) best = cost, *difference = (Difference){lag, halved};
        }
    return best;
}

/* Write what follows the differences. */
static void write_residuals(Coder *coder, const Lanes *lanes, const uint8_t *residuals,
                            Coding coding, float price) {
    /* Lists a multiple of 4 KiB apart would evict each other. */
    size_t count = lanes->count, spacing = round_up(count, CHUNK) | CHUNK;
    uint8_t *bytes = reserve(coder, lanes->size * spacing);
    int levels = coder->kernels->split_bytes(lanes->size, residuals, count, coding, bytes, spacing);
    put_byte(coder, 0), put_byte(coder, (unsigned)(2 * levels + coding.centred));
    put_number(coder, coding.base);
    for (int level = 0; level < levels; level++)
        write_bytes(coder, bytes + level * spacing, count, price, 0);
}

void write_unpredicted(Coder *coder, const Lanes *lanes, Coding coding) {
    put_byte(coder, PREDICTED), put_number(coder, 0);
    write_residuals(coder, lanes, lanes->data, coding, HIGHEST_PRICE);
}

/* Take the best difference for as long as one helps. No lane is less than `least`. */
static void write_predicted(Coder *coder, const Lanes *lanes, uint64_t least) {
    const Kernels *kernels = coder->kernels;
    int size = lanes->size;
    size_t count = lanes->count;
    Trials trials = {coder, lanes, reserve_padded(coder, count * size),
                     .trials = smaller(smaller(2 + count / 512, 12 + count / 8192), MAX_TRIALS)};
    kernels->narrow(size, size, lanes->data, count, least, 0, 1, trials.residuals);
    for (size_t k = 0; k < trials.trials; k++)
        trials.starts[k] = (uint32_t)scattered(k + 1, count - smaller(count, TRIAL_LANES));

    put_byte(coder, PREDICTED), put_number(coder, least);
    Coding coding;
    uint32_t cost, first_cost = 0;
    for (int taken = 0;; taken++) {
        Difference difference;
        memset(trials.residuals + count * size, 0, TRIAL_LANES * size);
        cost = choose_coding(&trials, taken > 0, &coding);
        if (!taken) first_cost = cost;
        if (taken == MAX_DIFFERENCES || choose_difference(&trials, taken > 0, &difference) >= cost)
            break;
        kernels->subtract(size, trials.residuals, count, difference);
        put_number(coder, 2 * difference.lag + difference.halved);
    }
    float bit = (float)(trials.trials * TRIAL_LANES * COST_OF_A_BIT);
    float saved = fminf(2 * ((float)first_cost - (float)cost) / bit, 3);
    float price = PRICE * (1 + saved) * (1 + (float)cost / bit);
    price = fminf(fmaxf(price, lanes->price), HIGHEST_PRICE);
    write_residuals(coder, lanes, trials.residuals, coding, price);
}

INLINE void add_to(int size, uint8_t *lanes, size_t count, uint64_t amount) {
    for (size_t i = 0; i < count; i++) set(size, lanes, i, get(size, lanes, i) + amount);
}

void read_predicted(Coder *coder, int size, size_t count, uint8_t *out) {
    const Kernels *kernels = coder->kernels;
    Difference differences[MAX_DIFFERENCES];
    uint64_t least = take_number(coder, 0, all_bits(size));
    int taken = 0, is_padded = out && out == coder->padded;
    for (uint64_t number; (number = take_number(coder, 0, 2 * count - 1));) {
        size_t lag = number / 2;
        require(coder, taken < MAX_DIFFERENCES && lag);
        require(coder, !(number & 1) || lag * size >= SHORTEST_HALVED_BYTES);
        differences[taken++] = (Difference){lag, number & 1};
    }
    int form = (int)take_number(coder, 2, 2 * (uint64_t)size + 1), levels = form / 2;
    Coding coding = {take_number(coder, 0, all_bits(size)), form & 1};
    uint8_t *room = reserve(coder, levels * round_up(count, CHUNK));
    const uint8_t *bytes[8] = {0};
    for (int level = 0; level < levels; level++, room += round_up(count, CHUNK))
        if (meets(coder, STORED)) bytes[level] = take_padded(coder, count);
        else read_lanes(coder, 1, count, room), bytes[level] = room;
    if (!taken) {
        coding.base = (coding.base + least) & all_bits(size);
        EACH_PART (part, 0, count)
            kernels->join_bytes(size, bytes, levels, part.first, part.count, coding, part.data);
        return;
    }
    int is_direct = is_padded && !(least && differences->halved);
    uint8_t *lanes = is_direct ? out : reserve_padded(coder, count * size);
    kernels->join_bytes(size, bytes, levels, 0, count, coding, lanes);
    while (--taken) kernels->accumulate(size, lanes, count, differences[taken]);
    /* The last sum carries what is added to its first lanes on to all the others. */
    if (is_direct && least) BY_SIZE(size, add_to, lanes, differences->lag, least);
    kernels->accumulate(size, lanes, count, *differences);
    if (is_direct) return;
    EACH_PART (part, 0, count)
        kernels->widen(size, size, lanes + part.first * size, part.count, least, 1, part.data);
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    return !b ? a : a == 1 || b == 1 ? 1 : common_divisor(b, a % b);
}

static uint64_t inverse_of(uint64_t odd) {
    uint64_t inverse = odd; /* Newton's method doubles the bits that are right, from 3 */
    for (int k = 0; k < 5; k++) inverse *= 2 - odd * inverse;
    return inverse;
}

static uint64_t flip_of(const Lanes *lanes) { return key_of(lanes, 0); }

/* Write lanes, less the least, in the fewest bytes. They are likely multiples of `factor`. */
static void write_scaled(Coder *coder, const Lanes *lanes, Range range, uint64_t factor) {
    int shift = __builtin_ctzll(range.varying), size = 1;
    uint64_t least = range.least ^ flip_of(lanes), odd = factor >> __builtin_ctzll(factor);
    uint64_t span = ((range.most - range.least) >> shift) / odd;
    while (span > all_bits(size)) size *= 2;
    if (size == lanes->size && !shift && odd == 1 && span > 1)
        return write_predicted(coder, lanes, least);

    /* Times the inverse, a multiple gives its quotient, and any other lane something larger. */
    uint8_t *free = coder->free, *narrow = reserve(coder, lanes->count * size);
    if (coder->kernels->narrow(lanes->size, size, lanes->data, lanes->count, least, shift,
                               inverse_of(odd), narrow) > span)
        return coder->free = free, write_scaled(coder, lanes, range, 1);
    if (size < lanes->size || least || odd << shift > 1) {
        put_byte(coder, SCALED), put_byte(coder, (unsigned)size);
        put_number(coder, least), put_number(coder, odd << shift);
    }
    Lanes inner = below(SCALED, lanes, narrow, size, UNSIGNED);
    span == 1 ? write_bytes(coder, narrow, lanes->count, PRICE, 0)
              : write_predicted(coder, &inner, 0);
}

void read_scaled(Coder *coder, int size, size_t count, uint8_t *out) {
    int narrow = (int)take_number(coder, 1, (uint64_t)size);
    uint64_t least = take_number(coder, 0, all_bits(size));
    uint64_t factor = take_number(coder, 1, all_bits(size));
    require(coder, !(narrow & (narrow - 1)));
    const uint8_t *lanes = read_list(coder, narrow, count);
    EACH_PART (part, 0, count)
        coder->kernels->widen(size, narrow, lanes + part.first * narrow, part.count, least, factor,
                              part.data);
}

void write_dense(Coder *coder, const Lanes *lanes) {
    uint8_t *free = coder->free;
    size_t count = lanes->count;
    if (!count || write_uniform(coder, lanes->size, lanes->data, count)) return;
    if (count * lanes->size <= 12) return write_stored(coder, lanes->data, count * lanes->size);
    Range range = coder->kernels->range(lanes->size, lanes->data, count, flip_of(lanes));
    write_scaled(coder, lanes, range, 1);
    coder->free = free;
}

/* Return whether the samples are spread over all that a lane holds, as are their differences. */
static int is_noise(const Lanes *lanes, const Survey *survey) {
    int size = lanes->size;
    size_t leaps = 0, below_it = 0, samples = survey->count;
    uint64_t varying = 0;
    for (size_t k = 0; k < survey->distinct; below_it += survey->tallies[k++]) {
        size_t expected =
            (size_t)(key_of(lanes, survey->bits[k]) >> (8 * size - 8)) * samples / 256;
        if (expected > below_it + samples / 10 || below_it > expected + samples / 10) return 0;
        varying |= survey->bits[k] ^ survey->bits[0];
    }
    size_t lag = 1;
    for (int axis = lanes->rank - 1; axis >= 0; lag *= lanes->shape[axis--], leaps = 0) {
        for (size_t k = 0; k < samples; k++) {
            size_t place = survey->places[k], other = place < lag ? place + lag : place - lag;
            uint64_t change = get(size, lanes->data, place) - get(size, lanes->data, other);
            leaps += (change + sign_bit(size) / 2) >> (8 * size - 1) & 1;
        }
        if (5 * leaps < 2 * samples) return 0;
    }
    return varying & 1 && (size == 1 ? 2 * survey->distinct : survey->distinct + 2) >= samples;
}

/* Patch in the lanes that are far from the samples, such as NaT and -9999, if there are any. */
static int write_with_outliers(Coder *coder, const Lanes *lanes, const Survey *survey,
                               Range range) {
    uint64_t low = key_of(lanes, survey->bits[survey->first]);
    uint64_t high = key_of(lanes, survey->bits[survey->end - 1]), span = high - low + 1;
    int has_fill = 0;
    for (size_t k = 0; k < survey->distinct; k++)
        has_fill |= (k < survey->first || k >= survey->end) && survey->tallies[k] > 1;
    if (!span || !may_try(lanes, PATCHED) || lanes->size == 1) return 0;
    if (!has_fill && (range.most - range.least) / 1024 <= span) return 0;
    low -= (uint64_t)smaller(low - range.least, span);
    high += (uint64_t)smaller(range.most - high, span);
    uint8_t *marks = new_marks(coder, lanes->count);
    coder->kernels->mark_outside(lanes->size, lanes->data, lanes->count, low ^ flip_of(lanes),
                                 high - low, marks);
    return write_with_holes(coder, lanes, marks);
}

void write_integers(Coder *coder, const Lanes *lanes, const Survey *survey) {
    if (is_noise(lanes, survey)) {
        require(coder, coder->depth > 0); /* the whole block is better left as it is */
        return write_stored(coder, lanes->data, lanes->count * lanes->size);
    }
    Range range = coder->kernels->range(lanes->size, lanes->data, lanes->count, flip_of(lanes));
    if (write_with_outliers(coder, lanes, survey, range)) return;
    uint64_t factor = range.most - range.least;
    for (size_t k = 0; k < survey->distinct && factor > 1; k++)
        factor = common_divisor(key_of(lanes, survey->bits[k]) - range.least, factor);
    if (skips_steps(survey, (double)factor) && has_few_values(lanes, survey) &&
        write_dictionary(coder, lanes))
        return;
    write_scaled(coder, lanes, range, factor);
}
