/* Lanes that were broadcast or zoomed, and tables: the REPEATED and COLUMNS layers. */
#include "layers.h"

enum { MAX_COLUMNS = 128, SHORTEST_COLUMN = 512, MAX_CHANNELS = 4, MAX_ZOOM = 4 };

/* Lanes that repeat one at a time would each cost a call of `memcmp` or `memcpy`. */
INLINE int repeats_singly(int size, const uint8_t *lanes, size_t count, size_t times) {
    uint64_t changed = 0;
    for (size_t turn = 1; turn < times; turn++)
        for (size_t at = 0; at < count; at += times)
            changed |= get(size, lanes, at) ^ get(size, lanes, at + turn);
    return !changed;
}

INLINE void copy_strided(int size, const uint8_t *from, size_t from_step, size_t count, uint8_t *to,
                         size_t to_step) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) set(size, to, i * to_step, get(size, from, i * from_step));
}

/* The lanes are groups of `times` copies of `period` lanes. */
static int repeats_so(const Lanes *lanes, size_t period, size_t times) {
    size_t once = period * lanes->size, total = lanes->count * lanes->size;
    if (period == 1 && times <= MAX_ZOOM)
        return BY_SIZE(lanes->size, repeats_singly, lanes->data, lanes->count, times);
    for (const uint8_t *at = lanes->data; at < lanes->data + total; at += once * times)
        if (memcmp(at, at + once, once * (times - 1))) return 0;
    return 1;
}

static int samples_repeat_so(const Lanes *lanes, const Survey *survey, size_t period,
                             size_t times) {
    for (size_t k = 0; k < survey->count; k++) {
        uint32_t place = survey->places[k], turn = place / (uint32_t)period % (uint32_t)times;
        size_t other = turn ? place - turn * period : place + period;
        if (get(lanes->size, lanes->data, place) != get(lanes->size, lanes->data, other)) return 0;
    }
    return 1;
}

/* `inner` has all but its data. */
static int write_copies(Coder *coder, const Lanes *lanes, Lanes inner, size_t period,
                        size_t times) {
    size_t once = period * lanes->size;
    uint8_t *first_copies = reserve(coder, inner.count * lanes->size);
    if (period == 1)
        BY_SIZE(lanes->size, copy_strided, lanes->data, times, inner.count, first_copies, 1);
    for (size_t group = 0; period > 1 && group < inner.count / period; group++)
        memcpy(first_copies + group * once, lanes->data + group * once * times, once);
    inner.data = first_copies, inner.barred |= OTHER_FORMATS;
    put_byte(coder, REPEATED), put_number(coder, period), put_number(coder, times);
    write_lanes(coder, &inner);
    return 1;
}

int write_repeated(Coder *coder, const Lanes *lanes, const Survey *survey) {
    /* Where nearly all is equal, so would the samples be, and runs do as well. */
    size_t period = 1, zoom = 10 * survey->changes < survey->count ? 1 : MAX_ZOOM;
    for (int axis = lanes->rank - 1; axis >= 0; period *= lanes->shape[axis--]) {
        size_t side = lanes->shape[axis];
        for (size_t times = side; times > 1; times = smaller(times - 1, zoom)) {
            if (side % times || !samples_repeat_so(lanes, survey, period, times) ||
                !repeats_so(lanes, period, times))
                continue;
            Lanes inner = *lanes;
            inner.count /= times;
            if ((inner.shape[axis] /= times) == 1)
                memmove(inner.shape + axis, inner.shape + axis + 1,
                        (size_t)(--inner.rank - axis) * sizeof *inner.shape);
            return write_copies(coder, lanes, inner, period, times);
        }
    }
    return 0;
}

INLINE void spread(int size, const uint8_t *values, size_t times, size_t count, uint8_t *out) {
    for (size_t at = 0; at < count; at += times, values += size)
        for (size_t i = 0; i < times; i++) set(size, out, at + i, get(size, values, 0));
}

void read_repeated(Coder *coder, int size, size_t count, uint8_t *out) {
    size_t period = take_number(coder, 1, count), times = take_number(coder, 2, count);
    require(coder, count % (period * times) == 0);
    const uint8_t *first_copies = read_list(coder, size, count / times);
    if (period == 1)
        return times == 2 ? BY_SIZE(size, spread, first_copies, 2, count, out)
                          : BY_SIZE(size, spread, first_copies, times, count, out);
    for (size_t at = 0, once = period * size; at < count * size; at += once * times)
        extend(memcpy(out + at, first_copies + at / times, once), once, once * times);
}

/* Return whether some column changes from row to row far more than most do, or only some of the
 * columns have whole numbers. */
static int has_unlike_columns(const Lanes *lanes) {
    enum { TRIALS = 8 };
    size_t rows = lanes->shape[0], columns = lanes->shape[1];
    int64_t total = 0, most = 0, varying = 0, whole = 0;
    for (size_t column = 0; column < columns; column++) {
        double change = 0;
        int is_whole = 1;
        for (size_t trial = 1; trial <= TRIALS; trial++) {
            size_t at = scattered(trial, rows - 1) * columns + column;
            double step = number_of(lanes, get(lanes->size, lanes->data, at + columns)) -
                          number_of(lanes, get(lanes->size, lanes->data, at));
            change += isfinite(step) ? fabs(step) : 0;
            is_whole &= lowest_bit(step) >= 1;
        }
        int64_t exponent = (int64_t)(bits_of(8, change) >> 52);
        total += exponent, varying += exponent > 0, most = exponent > most ? exponent : most;
        whole += is_whole && exponent;
    }
    return most * varying - total > 3 * varying || (whole && whole < varying);
}

static int write_last_axis(Coder *coder, const Lanes *lanes) {
    size_t columns = lanes->shape[lanes->rank - 1], rows = lanes->count / columns;
    int size = lanes->size;
    uint8_t *values = reserve(coder, rows * size);
    Lanes inner = below(COLUMNS, lanes, values, size, lanes->type);
    inner.count = rows, inner.rank--;
    put_byte(coder, COLUMNS), put_number(coder, columns);
    for (size_t column = 0; column < columns; column++) {
        BY_SIZE(size, copy_strided, lanes->data + column * size, columns, rows, values, 1);
        write_lanes(coder, &inner);
    }
    return 1;
}

int write_columns(Coder *coder, const Lanes *lanes) {
    return lanes->rank == 2 && lanes->size > 1 && may_try(lanes, COLUMNS) &&
           lanes->shape[1] <= MAX_COLUMNS && lanes->shape[0] >= SHORTEST_COLUMN &&
           has_unlike_columns(lanes) && write_last_axis(coder, lanes);
}

/* Colours, or the parts of complex numbers, go apart if each seldom changes along an axis. */
int write_channels(Coder *coder, const Lanes *lanes, const Survey *survey) {
    uint32_t channels = (uint32_t)lanes->shape[lanes->rank - 1], calm = 0;
    if (lanes->rank < 2 || channels > MAX_CHANNELS || !may_try(lanes, COLUMNS) ||
        lanes->count < SHORTEST_COLUMN)
        return 0;
    size_t lag = channels;
    for (int axis = lanes->rank - 2; axis >= 0; lag *= lanes->shape[axis--]) {
        size_t changes[MAX_CHANNELS] = {0};
        for (size_t k = 0; k < survey->count; k++) {
            uint32_t place = survey->places[k];
            changes[place % channels] +=
                get(lanes->size, lanes->data, place) !=
                get(lanes->size, lanes->data, place < lag ? place + lag : place - lag);
        }
        /* Runs go along rows. Other axes help only where they repeat throughout. */
        for (uint32_t k = 0; k < channels; k++)
            if (lag == channels ? 8 * channels * changes[k] < survey->count : !changes[k])
                calm |= 1u << k;
    }
    return calm == (1u << channels) - 1 && write_last_axis(coder, lanes);
}

void read_columns(Coder *coder, int size, size_t count, uint8_t *out) {
    size_t columns = take_number(coder, 2, count), rows = count / columns;
    require(coder, rows * columns == count);
    uint8_t *values = reserve(coder, rows * size);
    for (size_t column = 0; column < columns; column++) {
        read_lanes(coder, size, rows, values);
        BY_SIZE(size, copy_strided, values, 1, rows, out + column * size, columns);
    }
}
