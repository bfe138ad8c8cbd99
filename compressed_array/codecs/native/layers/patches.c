/* The PATCHED layer: lanes, and a list of others that replace those at marked places. */
#include "layers.h"

uint8_t *new_marks(Coder *coder, size_t count) {
    uint8_t *marks = reserve(coder, count);
    memset(marks + count, 0, CHUNK);
    return marks;
}

Marked find_marked(Coder *coder, uint8_t *marks, size_t count) {
    Marked marked = {marks, .count = coder->kernels->sum_bytes(marks, count)};
    marked.places = reserve(coder, 4 * marked.count);
    if (marked.count) coder->kernels->find_marks(marks, count, marked.places);
    return marked;
}

void write_marks(Coder *coder, const Lanes *lanes, const uint8_t *marks) {
    Lanes inner = below(PATCHED, lanes, marks, 1, UNSIGNED);
    inner.barred &= ~(1u << RUNS);
    write_lanes(coder, &inner);
}

static uint8_t *read_marks(Coder *coder, size_t count) {
    uint8_t *marks = read_list(coder, 1, count);
    memset(marks + count, 0, CHUNK);
    require(coder, coder->kernels->range(1, marks, count, 0).most == 1);
    return marks;
}

/* Runs give their places without the marks between them being written out. */
Marked read_places(Coder *coder, size_t count) {
    if (!meets(coder, RUNS)) return find_marked(coder, read_marks(coder, count), count);
    uint8_t *free = coder->free;
    Marked marked = {.places = reserve(coder, 4 * count)};
    RunList runs = read_run_list(coder, 1, count);
    require(coder, coder->kernels->range(1, runs.values, runs.count, 0).most == 1);
    for (size_t run = 0; run < runs.count; run++)
        for (uint32_t at = runs.starts[run]; runs.values[run] && at < runs.starts[run + 1]; at++)
            marked.places[marked.count++] = at;
    coder->free = free, reserve(coder, 4 * marked.count);
    return marked;
}

INLINE void collect_sized(int size, Marked marked, const uint8_t *lanes, uint8_t *list) {
    for (size_t k = 0; k < marked.count; k++)
        set(size, list, k, get(size, lanes, marked.places[k]));
}

uint8_t *collect(Coder *coder, const Lanes *lanes, Marked marked) {
    uint8_t *list = reserve(coder, marked.count * lanes->size);
    BY_SIZE(lanes->size, collect_sized, marked, lanes->data, list);
    return list;
}

void write_patches(Coder *coder, const Lanes *lanes, Marked marked, unsigned barred) {
    write_marks(coder, lanes, marked.marks);
    uint8_t *list = collect(coder, lanes, marked);
    Lanes patches = list_of(list, marked.count, lanes->size, lanes->type, barred);
    write_lanes(coder, &patches);
}

INLINE void apply_patches(int size, Coder *coder, size_t count, Marked marked, const uint8_t *list,
                          uint8_t *out) {
    for (size_t k = 0; k < marked.count;) {
        Part part = part_from(coder, out, size, marked.places[k], count);
        for (size_t at; k < marked.count && (at = marked.places[k] - part.first) < part.count; k++)
            set(size, part.data, at, get(size, list, k));
    }
}

void read_patched(Coder *coder, int size, size_t count, uint8_t *out) {
    read_lanes(coder, size, count, out);
    uint8_t *marks = read_marks(coder, count);
    if (meets(coder, UNIFORM)) {
        uint64_t value = get(size, advance(coder, size), 0);
        EACH_PART (part, 0, count)
            coder->kernels->fill_marked(size, marks + part.first, part.count, value, part.data);
        return;
    }
    Marked marked = find_marked(coder, marks, count);
    const uint8_t *list = read_list(coder, size, marked.count);
    BY_SIZE(size, apply_patches, coder, count, marked, list, out);
}

INLINE void repeat_into_holes(int size, uint8_t *lanes, Marked holes) {
    size_t leading = 0;
    while (leading < holes.count && holes.places[leading] == leading) leading++;
    uint64_t value = get(size, lanes, leading);
    for (size_t k = 0, last = SIZE_MAX; k < holes.count; last = holes.places[k++]) {
        if (holes.places[k] != last + 1) value = get(size, lanes, holes.places[k] - 1);
        set(size, lanes, holes.places[k], value);
    }
}

/* Return whether the row above helps to predict a lane. */
static int has_alike_rows(const Lanes *lanes, size_t row) {
    enum { TRIALS = 64 };
    int size = lanes->size, votes = 0;
    for (size_t trial = 1; trial <= TRIALS; trial++) {
        const uint8_t *above = lanes->data + scattered(trial, lanes->count - row - 1) * size;
        double change =
            number_of(lanes, get(size, above, row + 1)) - number_of(lanes, get(size, above, row));
        double rest =
            change - number_of(lanes, get(size, above, 1)) + number_of(lanes, get(size, above, 0));
        votes += (fabs(rest) < fabs(change)) - (fabs(rest) > fabs(change));
    }
    return votes >= 0;
}

INLINE void extend_into_holes(int size, uint8_t *lanes, Marked holes, size_t row, Range range,
                              uint64_t flip) {
    int64_t least = (int64_t)range.least, most = (int64_t)range.most, before = 0;
    for (size_t k = 0, last = 0; k < holes.count; k++) {
        size_t at = holes.places[k];
        if (at <= row) continue;
        /* In a run of holes, a load would wait for the last store. */
        if (at != last + 1) before = (int64_t)(get(size, lanes, at - 1) ^ flip);
        before += (int64_t)((get(size, lanes, at - row) ^ flip) -
                            (get(size, lanes, at - row - 1) ^ flip));
        if (__builtin_expect((uint64_t)(before - least) > (uint64_t)(most - least), 0))
            before = before < least ? least : most;
        set(size, lanes, last = at, (uint64_t)before ^ flip);
    }
}

/* A hole repeats the lane before it or, in a field, continues the plane through its neighbours. */
void fill_holes(Coder *coder, const Lanes *lanes, uint8_t *data, Marked holes) {
    int size = lanes->size;
    BY_LANE(size, repeat_into_holes, data, holes);
    if (!holes.count || lanes->rank < 2 || lanes->type == FLOATS || size == 8) return;
    size_t row = lanes->shape[lanes->rank - 1];
    if (!has_alike_rows(lanes, row)) return;
    Range range = coder->kernels->range(size, data, lanes->count, key_of(lanes, 0));
    BY_LANE(size, extend_into_holes, data, holes, row, range, key_of(lanes, 0));
}

int write_with_holes(Coder *coder, const Lanes *lanes, uint8_t *marks) {
    Marked holes = find_marked(coder, marks, lanes->count);
    if (!holes.count || holes.count == lanes->count) return 0;
    size_t bytes = lanes->count * lanes->size;
    uint8_t *free = coder->free, *filled = memcpy(reserve(coder, bytes), lanes->data, bytes);
    Lanes inner = below(PATCHED, lanes, filled, lanes->size, lanes->type);
    fill_holes(coder, &inner, filled, holes);
    put_byte(coder, PATCHED);
    write_lanes(coder, &inner);
    coder->free = free;
    write_patches(coder, lanes, holes, inner.barred);
    return 1;
}

void write_on_background(Coder *coder, const Lanes *lanes, uint64_t background) {
    uint8_t *marks = new_marks(coder, lanes->count);
    coder->kernels->mark_outside(lanes->size, lanes->data, lanes->count, background, 0, marks);
    put_byte(coder, PATCHED);
    write_uniform(coder, lanes->size, (const uint8_t *)&background, 1);
    write_patches(coder, lanes, find_marked(coder, marks, lanes->count), lanes->barred);
}

/* Floats times a mask have zeros of both signs, so the background is a list of signs. */
static void write_on_zeros(Coder *coder, const Lanes *lanes) {
    int size = lanes->size;
    size_t count = lanes->count;
    uint8_t *marks = memset(new_marks(coder, count), 0, count), *free = coder->free;
    uint8_t *signs = memset(reserve(coder, count), 0, count);
    coder->kernels->mark_equal(size, lanes->data, count, sign_bit(size) - 1, 0, marks);
    coder->kernels->mark_equal(size, lanes->data, count, UINT64_MAX, sign_bit(size), signs);
    for (size_t i = 0; i < count; i++) marks[i] ^= 1;
    put_byte(coder, PATCHED), put_byte(coder, SCALED), put_byte(coder, 1);
    put_number(coder, 0), put_number(coder, sign_bit(size));
    write_marks(coder, lanes, signs);
    coder->free = free;
    write_patches(coder, lanes, find_marked(coder, marks, count), lanes->barred);
}

/* Varied values that are scattered over a background become patches on it. */
int write_sparse(Coder *coder, const Lanes *lanes, const Survey *survey) {
    int size = lanes->size;
    uint64_t background = survey->bits[survey->commonest];
    uint64_t mask = UINT64_MAX;
    size_t others = survey->count, varied = survey->distinct, edges = 0;
    if (lanes->type == FLOATS && !(background & (sign_bit(size) - 1))) mask = sign_bit(size) - 1;
    for (size_t k = 0; k < survey->distinct; k++)
        if (!((survey->bits[k] ^ background) & mask)) others -= survey->tallies[k], varied--;
    if (size == 1 || !may_try(lanes, PATCHED) || 4 * others > 3 * survey->count ||
        2 * varied <= others)
        return 0;
    for (size_t k = 0; k < survey->count; k++) {
        size_t place = survey->places[k];
        edges += place && (get(size, lanes->data, place) ^ background) & mask &&
                 !((get(size, lanes->data, place - 1) ^ background) & mask);
    }
    if (5 * edges <= others) return 0;
    varied + 2 == survey->distinct ? write_on_zeros(coder, lanes)
                                   : write_on_background(coder, lanes, background);
    return 1;
}
