/* What the writers learn of lanes from a few of them. */
#include "layers.h"

uint64_t key_of(const Lanes *lanes, uint64_t bits) {
    uint64_t sign = sign_bit(lanes->size);
    if (lanes->type == FLOATS && bits & sign) return bits ^ all_bits(lanes->size);
    return lanes->type == UNSIGNED ? bits : bits ^ sign;
}

uint64_t bits_of_key(const Lanes *lanes, uint64_t key) {
    uint64_t sign = sign_bit(lanes->size);
    if (lanes->type == FLOATS && !(key & sign)) return key ^ all_bits(lanes->size);
    return lanes->type == UNSIGNED ? key : key ^ sign;
}

double number_of(const Lanes *lanes, uint64_t bits) {
    if (lanes->type == FLOATS && lanes->size > 2) return value_of(lanes->size, bits);
    if (lanes->type == UNSIGNED) return (double)bits;
    return (double)(int64_t)(key_of(lanes, bits) - sign_bit(lanes->size));
}

/* No branch depends on the keys. */
static void merge_keys(uint64_t *keys, uint64_t *spare, size_t count) {
    uint64_t *from = keys, *to = spare, *emptied;
    for (size_t width = 1; width < count; width *= 2, emptied = from, from = to, to = emptied)
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = smaller(start + width, count), end = smaller(middle + width, count);
            size_t left = start, right = middle, at = start;
            if (end - middle == width) {
                /* Equal halves are merged from both ends at once, and neither can run out. */
                size_t last_left = middle - 1, last_right = end - 1;
                for (size_t k = 0; k < width; k++) {
                    uint64_t a = from[left], b = from[right];
                    uint64_t y = from[last_left], z = from[last_right];
                    to[start + k] = b < a ? b : a, to[end - 1 - k] = z < y ? y : z;
                    right += b < a, left += b >= a, last_left -= z < y, last_right -= z >= y;
                }
                continue;
            }
            while (left < middle && right < end) {
                uint64_t a = from[left], b = from[right];
                to[at++] = b < a ? b : a, right += b < a, left += b >= a;
            }
            while (left < middle) to[at++] = from[left++];
            while (right < end) to[at++] = from[right++];
        }
    if (from != keys) memcpy(keys, from, count * sizeof *keys);
}

/* Deal the keys by their first three bytes that vary, and then sort any that those leave tied. */
void sort_keys(uint64_t *keys, uint64_t *spare, size_t count) {
    enum { FEWEST_DEALT = 48, DIGITS = 3 };
    uint64_t least = UINT64_MAX, most = 0, *from = keys, *to = spare, *emptied;
    if (count < FEWEST_DEALT) return merge_keys(keys, spare, count);
    for (size_t k = 0; k < count; k++)
        least = keys[k] < least ? keys[k] : least, most = keys[k] > most ? keys[k] : most;
    int bits = 64 - __builtin_clzll((most - least) | 1), digits = (bits + 7) / 8;
    int shift = digits > DIGITS ? bits - 8 * DIGITS : 0;
    digits = (int)smaller((size_t)digits, DIGITS);
    if (count < (size_t)digits * FEWEST_DEALT) return merge_keys(keys, spare, count);

    uint32_t starts[DIGITS][256] = {0}, totals[DIGITS] = {0};
    for (size_t k = 0; k < count; k++)
        UNROLLED for (int digit = 0; digit < DIGITS; digit++)
            starts[digit][(keys[k] - least) >> shift >> 8 * digit & 255]++;
    for (int byte = 0; byte < 256; byte++)
        UNROLLED for (int digit = 0; digit < DIGITS; digit++) {
            uint32_t tally = starts[digit][byte];
            starts[digit][byte] = totals[digit], totals[digit] += tally;
        }
    for (int digit = 0; digit < digits; digit++, emptied = from, from = to, to = emptied)
        for (size_t k = 0; k < count; k++)
            to[starts[digit][(from[k] - least) >> (shift + 8 * digit) & 255]++] = from[k];
    if (from != keys) memcpy(keys, from, count * sizeof *keys);
    for (size_t k = 1; k < count && shift; k++) {
        if (keys[k] >= keys[k - 1]) continue;
        uint64_t head = (keys[k] - least) >> shift;
        size_t first = k;
        while (first && (keys[first - 1] - least) >> shift == head) first--;
        while (k + 1 < count && (keys[k + 1] - least) >> shift == head) k++;
        sort_keys(keys + first, spare, k + 1 - first);
    }
}

/* Leave out NaN, infinities and sentinels such as -999. */
static void trim(Survey *survey) {
    const double *values = survey->values;
    size_t first = 0, end = survey->distinct;
    while (first < end && !isfinite(values[first])) first++;
    while (first < end && !isfinite(values[end - 1])) end--;
    size_t doubtful = smaller(MAX_FAR, (end - first) / 4);
    if (end - first >= 6) {
        double low = values[first + doubtful], high = values[end - 1 - doubtful];
        while (low - values[first] > 6 * (high - low)) first++;
        while (values[end - 1] - high > 6 * (high - low)) end--;
    }
    survey->first = first, survey->end = end;
}

void take_survey(const Lanes *lanes, size_t samples, Survey *survey) {
    uint64_t keys[MAX_SAMPLES], spare[MAX_SAMPLES];
    size_t count = survey->count = smaller(smaller(samples, MAX_SAMPLES), lanes->count);
    size_t distinct = 0, once = 0, twice = 0;
    /* One from each of equal parts. Evenly spaced places would miss or exaggerate any period. */
    uint64_t part = ((uint64_t)lanes->count << 16) / count, random = 0;
    survey->changes = survey->commonest = 0;
    for (size_t k = 0; k < count; k++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        size_t place = (size_t)((k * part >> 16) + ((random >> 32) * (part >> 16) >> 32));
        uint64_t bits = get(lanes->size, lanes->data, survey->places[k] = (uint32_t)place);
        survey->changes += bits != get(lanes->size, lanes->data, place - (place > 0));
        keys[k] = key_of(lanes, bits);
    }
    sort_keys(keys, spare, count);
    for (size_t k = 0, start = 0; k < count; k++) {
        if (k + 1 < count && keys[k + 1] == keys[k]) continue;
        size_t tally = survey->tallies[distinct] = (uint16_t)(k + 1 - start);
        survey->values[distinct] =
            number_of(lanes, survey->bits[distinct] = bits_of_key(lanes, keys[k]));
        if (tally > survey->tallies[survey->commonest]) survey->commonest = distinct;
        once += tally == 1, twice += tally == 2, distinct++, start = k + 1;
    }
    survey->distinct = distinct;
    survey->variety = distinct + once * once / (2 * twice + 1); /* Chao's estimate */
    trim(survey);
}

INLINE int bits_between(const Lanes *lanes, size_t here, size_t there) {
    int size = lanes->size;
    uint64_t mask = lanes->type == FLOATS ? sign_bit(size) - 1 : all_bits(size);
    uint64_t a = get(size, lanes->data, here) & mask, b = get(size, lanes->data, there) & mask;
    return 63 - __builtin_clzll((a > b ? a - b : b - a) | 1);
}

Distances measure_distances(const Lanes *lanes, const Survey *survey) {
    size_t pairs = survey->count / 2, lag = 1;
    int strangers = 0, best = INT32_MAX;
    for (size_t k = 0; k < pairs; k++)
        strangers += bits_between(lanes, survey->places[k], survey->places[k + pairs]);
    for (int axis = lanes->rank - 1; axis >= 0; lag *= lanes->shape[axis--]) {
        int bits = 0;
        for (size_t k = 0; k < pairs; k++) {
            size_t place = survey->places[2 * k];
            bits += bits_between(lanes, place, place < lag ? place + lag : place - lag);
        }
        best = bits < best ? bits : best;
    }
    return (Distances){(float)strangers / (float)pairs, (float)best / (float)pairs};
}

size_t count_adjacent(const Survey *survey, double step) {
    size_t adjacent = 0;
    for (size_t k = survey->first + 1; k < survey->end; k++)
        adjacent += survey->values[k] - survey->values[k - 1] < 1.5 * step;
    return adjacent;
}

/* Where all multiples occur, two samples are one step apart more often than they are equal. */
int skips_steps(const Survey *survey, double step) {
    size_t repeated = 0;
    for (size_t k = survey->first; k < survey->end; k++) repeated += survey->tallies[k] > 1;
    return repeated >= 3 && 2 * count_adjacent(survey, step) + 1 < repeated;
}
