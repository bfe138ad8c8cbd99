/* The RUNS layer, for masks and labels. The edges of regions move little from one row or plane to
 * the next, so most runs are told as an earlier one that has shifted. */
#include "layers.h"

/* A run's symbol: one of the first two, or FIRST_MATCH + SHIFTS * skipped + its shift's zigzag. */
enum { NEW_VALUE, VALUE_BEFORE_LAST, FIRST_MATCH };
enum { REACH = 15, SHIFTS = 2 * REACH + 1, SKIPS = 8 };

/* Return the lag at which most edges recur, or 0. */
static size_t choose_lag(const Lanes *lanes, Marked runs) {
    enum { TRIALS = 64, NEAR = 3 };
    const uint8_t *data = lanes->data;
    int size = lanes->size;
    size_t best = 0, best_score = TRIALS / 2, lag = 1;
    for (int axis = lanes->rank - 1; axis > 0;) {
        size_t score = 0;
        lag *= lanes->shape[axis--];
        for (size_t trial = 1; trial <= TRIALS && lag > NEAR; trial++) {
            size_t start = runs.places[scattered(trial, runs.count)];
            for (size_t away = 0; away < NEAR && start >= lag + NEAR; away++) {
                size_t early = start - lag - away, late = start - lag + away;
                uint64_t value = get(size, data, start);
                if ((runs.marks[early] && get(size, data, early) == value) ||
                    (runs.marks[late] && get(size, data, late) == value)) {
                    score += NEAR - away;
                    break;
                }
            }
        }
        if (score > best_score) best = lag, best_score = score;
    }
    return best;
}

/* Return the first run, from `next` on, that isn't too far back to match the one after `last`. */
INLINE size_t catch_up(const uint32_t *starts, size_t next, size_t last, size_t lag) {
    while (starts[next] + lag + REACH <= starts[last]) next++;
    return next;
}

typedef struct {
    uint8_t *symbols, *values;
    uint32_t *lengths[2]; /* less one, before unmatched runs: those of zeros, and the others */
    size_t value_count, length_counts[2];
} Lists;

INLINE void match_runs(int size, const uint32_t *starts, const uint8_t *values, size_t runs,
                       size_t lag, Lists *lists) {
    set(size, lists->values, lists->value_count++, get(size, values, 0));
    for (size_t run = 1, next = 0; run < runs; run++) {
        uint64_t value = get(size, values, run);
        size_t match = 0, least = SHIFTS;
        if (lag) next = catch_up(starts, next, run - 1, lag);
        for (size_t other = next; lag && other < smaller(run, next + SKIPS); other++) {
            ptrdiff_t shift = (ptrdiff_t)starts[run] - (ptrdiff_t)(starts[other] + lag);
            size_t code = (size_t)(shift < 0 ? -2 * shift - 1 : 2 * shift);
            if (code < least && get(size, values, other) == value) least = code, match = other;
            if (shift <= 0 && (least < SHIFTS || shift <= -REACH)) break;
        }
        if (least < SHIFTS) {
            lists->symbols[run - 1] = (uint8_t)(FIRST_MATCH + SHIFTS * (match - next) + least);
            next = match + 1;
            continue;
        }
        int returns = run > 1 && get(size, values, run - 2) == value;
        int list = get(size, values, run - 1) != 0;
        lists->symbols[run - 1] = returns ? VALUE_BEFORE_LAST : NEW_VALUE;
        lists->lengths[list][lists->length_counts[list]++] = starts[run] - starts[run - 1] - 1;
        set(size, lists->values, lists->value_count, value), lists->value_count += !returns;
    }
}

int write_runs(Coder *coder, const Lanes *lanes, const Survey *survey, size_t percent) {
    size_t count = lanes->count;
    if (!may_try(lanes, RUNS) || 100 * survey->changes > (percent + 6) * survey->count) return 0;
    int size = lanes->size;
    uint8_t *free = coder->free, *marks = new_marks(coder, count);
    coder->kernels->mark_changes(size, lanes->data, count, marks);
    if (100 * coder->kernels->sum_bytes(marks, count) > percent * count)
        return coder->free = free, 0;

    Marked runs = find_marked(coder, marks, count);
    uint8_t *values = collect(coder, lanes, runs);
    size_t lag = choose_lag(lanes, runs);
    Lists lists = {reserve(coder, runs.count),
                   reserve(coder, runs.count * size),
                   {reserve(coder, 4 * runs.count), reserve(coder, 4 * runs.count)}};
    BY_SIZE(size, match_runs, runs.places, values, runs.count, lag, &lists);

    put_byte(coder, RUNS), put_number(coder, runs.count), put_number(coder, lag);
    put_number(coder, lists.value_count);
    write_bytes(coder, lists.symbols, runs.count - 1, 0, 0);
    for (int k = 0; k < 2; k++) {
        Lanes lengths = list_of(lists.lengths[k], lists.length_counts[k], 4, UNSIGNED, 0);
        put_number(coder, lengths.count), write_dense(coder, &lengths);
    }
    Lanes new_values =
        list_of(lists.values, lists.value_count, size, lanes->type, lanes->barred | 1 << RUNS);
    write_lanes(coder, &new_values);
    return 1;
}

/* The lists' counts are of what is left in them. */
INLINE void place_runs(int size, Coder *coder, Lists lists, size_t runs, size_t lag, size_t count,
                       uint32_t *starts, uint8_t *values) {
    starts[0] = 0, starts[runs] = (uint32_t)count;
    set(size, values, 0, get(size, lists.values, 0)), lists.values += size, lists.value_count--;
    for (size_t run = 1, next = 0; run < runs; run++) {
        size_t symbol = lists.symbols[run - 1], start;
        next = catch_up(starts, next, run - 1, lag);
        if (symbol >= FIRST_MATCH) {
            size_t code = (symbol - FIRST_MATCH) % SHIFTS;
            next += (symbol - FIRST_MATCH) / SHIFTS;
            require(coder, next < run);
            start = starts[next] + lag + (code >> 1 ^ -(code & 1));
            set(size, values, run, get(size, values, next++));
        } else {
            int list = get(size, values, run - 1) != 0, is_new = symbol == NEW_VALUE;
            require(coder, lists.length_counts[list]-- && (is_new ? lists.value_count-- : run - 1));
            start = (size_t)starts[run - 1] + 1 + *lists.lengths[list]++;
            set(size, values, run,
                is_new ? get(size, lists.values, 0) : get(size, values, run - 2));
            lists.values += is_new * size;
        }
        require(coder, starts[run - 1] < start && start < count);
        starts[run] = (uint32_t)start;
    }
    require(coder, !lists.value_count && !lists.length_counts[0] && !lists.length_counts[1]);
}

RunList read_run_list(Coder *coder, int size, size_t count) {
    size_t runs = take_number(coder, 1, count), lag = take_number(coder, 0, count);
    Lists lists = {.value_count = take_number(coder, 1, runs)};
    lists.symbols = read_list(coder, 1, runs - 1);
    for (int k = 0; k < 2; k++) {
        lists.length_counts[k] = take_number(coder, 0, runs - 1);
        lists.lengths[k] = (uint32_t *)read_list(coder, 4, lists.length_counts[k]);
    }
    lists.values = read_list(coder, size, lists.value_count);
    uint32_t *starts = reserve(coder, 4 * runs + 4);
    uint8_t *values = reserve(coder, runs * size);
    /* With no lag, one beyond the end spares the catching up, and lets no match through. */
    BY_SIZE(size, place_runs, coder, lists, runs, lag ? lag : count + REACH, count, starts, values);
    return (RunList){runs, starts, values};
}

void read_runs(Coder *coder, int size, size_t count, uint8_t *out) {
    RunList runs = read_run_list(coder, size, count);
    coder->kernels->fill_runs(size, runs.starts, runs.values, runs.count, out);
}
