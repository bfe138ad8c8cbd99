/* Lanes that were broadcast or zoomed, and tables: the REPEATED and COLUMNS layers. */
#include "layers.h"

enum { MAX_COLUMNS = 128, SHORTEST_COLUMN = 512 };

/* The lanes are groups of `times` copies of `period` lanes. */
static int repeats_so(const Lanes *lanes, size_t period, size_t times) {
    size_t once = period * lanes->size, total = lanes->count * lanes->size;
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
    for (size_t group = 0; group < inner.count / period; group++)
        memcpy(first_copies + group * once, lanes->data + group * once * times, once);
    inner.data = first_copies, inner.barred |= TRY_QUANTIZE | TRY_SPLIT;
    put_byte(coder, REPEATED), put_number(coder, period), put_number(coder, times);
    write_lanes(coder, &inner);
    return 1;
}

int write_repeated(Coder *coder, const Lanes *lanes, const Survey *survey) {
    enum { MAX_ZOOM = 4 };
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

/* Return whether some column changes from row to row far more than most do. */
static int has_unlike_columns(const Lanes *lanes) {
    enum { TRIALS = 8 };
    size_t rows = lanes->shape[0], columns = lanes->shape[1];
    int64_t total = 0, most = 0, varying = 0;
    for (size_t column = 0; column < columns; column++) {
        double change = 0;
        for (size_t trial = 1; trial <= TRIALS; trial++) {
            size_t at = scattered(trial, rows - 1) * columns + column;
            double step = number_of(lanes, get(lanes->size, lanes->data, at + columns)) -
                          number_of(lanes, get(lanes->size, lanes->data, at));
            change += isfinite(step) ? fabs(step) : 0;
        }
        int64_t exponent = (int64_t)(bits_of(8, change) >> 52);
        total += exponent, varying += exponent > 0, most = exponent > most ? exponent : most;
    }
    return most * varying - total > 3 * varying;
}

INLINE void copy_strided(int size, const uint8_t *from, size_t from_step, size_t count, uint8_t *to,
                         size_t to_step) {
    for (size_t i = 0; i < count; i++) set(size, to, i * to_step, get(size, from, i * from_step));
}

int write_columns(Coder *coder, const Lanes *lanes) {
    size_t rows = lanes->shape[0], columns = lanes->shape[1];
    int size = lanes->size;
    if (lanes->rank != 2 || size == 1 || !may_try(lanes, COLUMNS) || columns > MAX_COLUMNS ||
        rows < SHORTEST_COLUMN || !has_unlike_columns(lanes))
        return 0;
    uint8_t *values = reserve(coder, rows * size);
    Lanes inner = list_of(values, rows, size, lanes->type, lanes->barred);
    put_byte(coder, COLUMNS), put_number(coder, columns);
    for (size_t column = 0; column < columns; column++) {
        BY_LANE(size, copy_strided, lanes->data + column * size, columns, rows, values, 1);
        write_lanes(coder, &inner);
    }
    return 1;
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
