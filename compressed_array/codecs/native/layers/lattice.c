/* Floats that were once integers: the LATTICE and NUDGED layers. */
#include "layers.h"

enum { MAX_FILLS = 8, LEAST_GRID = -900, MOST_GRID = 900, STRAYS_AT_ONCE = 256 };
enum { SHORTEST_RESURVEYED = 8192 };

static void put_double(Coder *coder, double value) {
    put_number(coder, __builtin_bswap64(bits_of(8, value))); /* round numbers are then short */
}

static double take_double(Coder *coder) {
    double value = value_of(8, __builtin_bswap64(take_number(coder, 0, UINT64_MAX)));
    require(coder, fabs(value) <= 0x1p500);
    return value;
}

static void write_lattice(Coder *coder, const Lanes *lanes, Pieces pieces, const uint8_t *indices,
                          int is_dense) {
    put_byte(coder, LATTICE), put_number(coder, pieces.count);
    Lanes inner = below(LATTICE, lanes, indices, 4, SIGNED);
    inner.price = PRICE_IN_FLOATS;
    inner.barred = (inner.barred | 1 << COLUMNS) & ~(1u << PATCHED);
    is_dense ? write_dense(coder, &inner) : write_lanes(coder, &inner);
    for (size_t piece = 0; piece < pieces.count; piece++) {
        const Lattice *lattice = &pieces.fits[piece].lattice;
        put_byte(coder, (unsigned)lattice->divides);
        put_double(coder, lattice->shift), put_double(coder, lattice->step);
        if (!lattice->divides) put_double(coder, lattice->origin), put_double(coder, lattice->snap);
    }
}

void read_lattice(Coder *coder, int size, size_t count, uint8_t *out) {
    size_t pieces = take_number(coder, 1, count), length = count / pieces;
    require(coder, size >= 4 && pieces * length == count);
    const uint8_t *indices = read_list(coder, 4, count);
    for (size_t first = 0; first < count; first += length) {
        Lattice lattice = {.divides = (int)take_number(coder, 0, 1)};
        lattice.shift = take_double(coder), lattice.step = take_double(coder);
        if (!lattice.divides)
            lattice.origin = take_double(coder), lattice.snap = take_double(coder);
        require(coder, lattice.step > 0);
        EACH_PART (part, first, first + length)
            coder->kernels->from_lattice(size, indices + 4 * part.first, part.count, &lattice,
                                         part.data);
    }
}

INLINE void apply_nudges(int size, Coder *coder, size_t count, Marked marked, const int32_t *nudges,
                         double grid, uint8_t *out) {
    uint8_t floats[STRAYS_AT_ONCE * 8];
    for (size_t k = 0, taken; k < marked.count; k += taken) {
        const uint32_t *places = marked.places + k;
        Part part = part_from(coder, out, size, *places, count);
        size_t most = smaller(marked.count - k, STRAYS_AT_ONCE);
        for (taken = 0; taken < most && places[taken] - part.first < part.count; taken++)
            set(size, floats, taken, get(size, part.data, places[taken] - part.first));
        require(coder, coder->kernels->from_nudges(size, floats, taken, grid, nudges + k));
        for (size_t i = 0; i < taken; i++)
            set(size, part.data, places[i] - part.first, get(size, floats, i));
    }
}

void read_nudged(Coder *coder, int size, size_t count, uint8_t *out) {
    require(coder, size >= 4);
    double grid = power_of_two((int)take_number(coder, 0, MOST_GRID - LEAST_GRID) + LEAST_GRID);
    read_lanes(coder, size, count, out);
    Marked marked = read_places(coder, count);
    const int32_t *nudges = (const int32_t *)read_list(coder, 4, marked.count);
    BY_FLOAT(size, apply_nudges, coder, count, marked, nudges, grid, out);
}

/* The floats that their lattice doesn't give. Each is either nudged or patched in. */
typedef struct {
    Marked near, others;
    Marked holes; /* those of the others whose index means nothing */
    int32_t *nudges;
    double grid;
    uint64_t fills[MAX_FILLS];
    size_t fill_count;
} Strays;

static void find_fills(const Survey *survey, const Fit *fit, Strays *strays) {
    for (size_t k = 0; k < survey->distinct && strays->fill_count < MAX_FILLS; k++) {
        int is_far = k < survey->first || k >= survey->end;
        double value = survey->values[k];
        if (isfinite(value) && (is_far || survey->tallies[k] > 2) &&
            fabs(nearest_on(&fit->lattice, value) - value) > (fit->is_binary ? 0 : fit->reach))
            strays->fills[strays->fill_count++] = survey->bits[k];
    }
}

/* Set the holes apart, and choose the grid for the others. Return how many of those `all` keeps. */
INLINE size_t find_holes(int size, const uint8_t *floats, Pieces pieces, Marked all,
                         Strays *strays) {
    size_t kept = 0, holes = 0, fill_count = strays->fill_count, k = 0;
    double grid = INFINITY, finest = INFINITY;
    for (size_t piece = 0; piece < pieces.count; piece++)
        finest = fmin(finest, pieces.fits[piece].grid);
    for (size_t piece = 0; piece < pieces.count; piece++) {
        double middle = pieces.fits[piece].middle, reach = 0x1p29 * pieces.fits[piece].spacing;
        for (size_t end = (piece + 1) * pieces.length; k < all.count && all.places[k] < end; k++) {
            uint32_t place = all.places[k];
            uint64_t bits = get(size, floats, place);
            int is_hole = !(fabs(value_of(size, bits) - middle) < reach);
            for (size_t j = 0; j < fill_count; j++) is_hole |= bits == strays->fills[j];
            if (is_hole) {
                strays->holes.places[holes++] = place;
                continue;
            }
            double bit = lowest_bit(value_of(size, bits));
            if (bit < grid && bit >= finest) grid = bit;
            all.places[kept++] = place;
        }
    }
    strays->grid = fmin(fmax(grid, power_of_two(LEAST_GRID)), power_of_two(MOST_GRID));
    strays->holes.count = holes;
    return kept;
}

INLINE void sort_strays(int size, const Kernels *kernels, const uint8_t *floats,
                        const uint8_t *indices, Pieces pieces, Marked all, Strays *strays) {
    uint8_t own[STRAYS_AT_ONCE * 8], own_indices[STRAYS_AT_ONCE * 4], nearest[STRAYS_AT_ONCE * 8];
    uint8_t *near_marks = strays->near.marks, *other_marks = strays->others.marks;
    int32_t found[STRAYS_AT_ONCE], *nudges = strays->nudges;
    size_t count = find_holes(size, floats, pieces, all, strays), near = 0;
    for (size_t k = 0, taken; k < count; k += taken) {
        const uint32_t *places = all.places + k;
        size_t piece = *places / pieces.length, end = (piece + 1) * pieces.length;
        size_t most = smaller(count - k, STRAYS_AT_ONCE);
        for (taken = 0; taken < most && places[taken] < end; taken++) {
            set(size, own, taken, get(size, floats, places[taken]));
            set(4, own_indices, taken, get(4, indices, places[taken]));
        }
        kernels->from_lattice(size, own_indices, taken, &pieces.fits[piece].lattice, nearest);
        kernels->to_nudges(size, own, nearest, taken, strays->grid, found);
        for (size_t i = 0; i < taken; i++) {
            uint32_t place = places[i];
            uint8_t is_near = (nudges[near] = found[i]) != NO_NUDGE;
            near += is_near, near_marks[place] = is_near, other_marks[place] = !is_near;
        }
    }
    strays->near.count = near, strays->others.count = all.count - near;
}

int write_on_lattice(Coder *coder, const Lanes *lanes, const Survey *survey, Pieces pieces) {
    int size = lanes->size;
    size_t count = lanes->count;
    uint8_t *free = coder->free, *indices = reserve(coder, 4 * count);
    uint8_t *marks = new_marks(coder, count);
    for (size_t piece = 0, first = 0; piece < pieces.count; piece++, first += pieces.length)
        coder->kernels->to_lattice(size, lanes->data + first * size, pieces.length,
                                   &pieces.fits[piece].lattice, indices + 4 * first, marks + first);
    Marked all = find_marked(coder, marks, count);
    if (!all.count) {
        /* A short list has few outliers if any, and a survey of its own would take too long. */
        int is_dense = count < SHORTEST_RESURVEYED && pieces.count == 1 &&
                       survey->end - survey->first == survey->distinct &&
                       !skips_steps(survey, pieces.fits->spacing);
        return write_lattice(coder, lanes, pieces, indices, is_dense), 1;
    }

    Strays strays = {.near = {memset(new_marks(coder, count), 0, count)},
                     .others = {marks},
                     .holes = {NULL, reserve(coder, 4 * all.count)},
                     .nudges = reserve(coder, 4 * all.count)};
    if (pieces.count == 1) find_fills(survey, pieces.fits, &strays);
    BY_FLOAT(size, sort_strays, coder->kernels, lanes->data, indices, pieces, all, &strays);
    if (strays.holes.count == count || 2 * (strays.others.count - strays.holes.count) > count)
        return coder->free = free, 0;
    Lanes unfilled = below(LATTICE, lanes, indices, 4, SIGNED);
    fill_holes(coder, &unfilled, indices, strays.holes);

    if (strays.others.count) put_byte(coder, PATCHED);
    if (strays.near.count)
        put_byte(coder, NUDGED), put_number(coder, (uint64_t)(ilogb(strays.grid) - LEAST_GRID));
    write_lattice(coder, lanes, pieces, indices, 0);
    if (strays.near.count) {
        Lanes nudges = list_of(strays.nudges, strays.near.count, 4, SIGNED, 0);
        write_marks(coder, lanes, strays.near.marks), write_dense(coder, &nudges);
    }
    if (strays.others.count) {
        coder->kernels->find_marks(marks, count, strays.others.places = all.places);
        write_patches(coder, lanes, strays.others, lanes->barred);
    }
    return 1;
}
