/* Floats that were once integers: the LATTICE and NUDGED layers. */
#include "layers.h"

enum { MAX_FILLS = 8, LEAST_GRID = -900, MOST_GRID = 900 };

static void put_double(Coder *coder, double value) {
    put_number(coder, __builtin_bswap64(bits_of(8, value))); /* round numbers are then short */
}

static double take_double(Coder *coder) {
    double value = value_of(8, __builtin_bswap64(take_number(coder, 0, UINT64_MAX)));
    require(coder, fabs(value) <= 0x1p500);
    return value;
}

static void write_lattice(Coder *coder, const Lanes *lanes, Pieces pieces, const uint8_t *indices) {
    put_byte(coder, LATTICE), put_number(coder, pieces.count);
    Lanes inner = below(LATTICE, lanes, indices, 4, SIGNED);
    inner.price = PRICE_IN_FLOATS;
    inner.barred = (inner.barred | 1 << COLUMNS) & ~(1u << PATCHED);
    write_lanes(coder, &inner);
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

/* A nudge counts a value's last places, or steps of the `grid` if those are larger. */
INLINE double nudge_unit(int size, double value, double grid) {
    double unit = last_place(size, value);
    return unit > grid ? unit : grid;
}

INLINE double on_grid(double value, double grid) {
    double offset = copysign(0x1p52 * grid, value);
    return fabs(value) < 0x1p52 * grid ? value + offset - offset : value;
}

INLINE uint64_t nudged(int size, double value, int32_t nudge, double grid) {
    return bits_of(size, on_grid(value, grid) + nudge * nudge_unit(size, value, grid));
}

INLINE void apply_nudges(int size, Coder *coder, size_t count, Marked marked, const int32_t *nudges,
                         double grid, uint8_t *out) {
    for (size_t k = 0; k < marked.count;) {
        Part part = part_from(coder, out, size, marked.places[k], count);
        for (size_t at; k < marked.count && (at = marked.places[k] - part.first) < part.count;
             k++) {
            double value = value_of(size, get(size, part.data, at));
            require(coder, isfinite(value));
            set(size, part.data, at, nudged(size, value, nudges[k], grid));
        }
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

INLINE void add_place(Marked *marked, uint32_t place) { marked->places[marked->count++] = place; }

INLINE void sort_strays(int size, const uint8_t *floats, const int32_t *indices, Pieces pieces,
                        Marked all, Strays *strays) {
    /* The holes are set apart first, so that they have no say in the grid. */
    size_t candidates = 0;
    double grid = INFINITY, finest = INFINITY;
    for (size_t piece = 0; piece < pieces.count; piece++)
        finest = fmin(finest, pieces.fits[piece].grid);
    const Fit *fit = pieces.fits;
    for (size_t k = 0, end = pieces.length; k < all.count; k++) {
        uint32_t place = all.places[k];
        for (; place >= end; end += pieces.length) fit++;
        uint64_t bits = get(size, floats, place);
        int is_hole = !(fabs(value_of(size, bits) - fit->middle) < 0x1p29 * fit->spacing);
        for (size_t j = 0; j < strays->fill_count; j++) is_hole |= bits == strays->fills[j];
        if (is_hole) {
            add_place(&strays->holes, place);
            continue;
        }
        double bit = lowest_bit(value_of(size, bits));
        grid = bit >= finest && bit < grid ? bit : grid;
        all.places[candidates++] = place;
    }
    strays->grid = grid = fmin(fmax(grid, power_of_two(LEAST_GRID)), power_of_two(MOST_GRID));
    strays->others.count = strays->holes.count;
    fit = pieces.fits;
    for (size_t k = 0, end = pieces.length; k < candidates; k++) {
        uint32_t place = all.places[k];
        for (; place >= end; end += pieces.length) fit++;
        uint64_t bits = get(size, floats, place);
        double exact = lattice_value(fit->lattice, fit->lattice.divides, indices[place]);
        double value = value_of(size, bits_of(size, exact));
        double units =
            (value_of(size, bits) - on_grid(value, grid)) / nudge_unit(size, value, grid);
        if (fabs(units) < 0x1p30 && nudged(size, value, (int32_t)units, grid) == bits) {
            strays->nudges[strays->near.count++] = (int32_t)units;
            strays->near.marks[place] = 1, strays->others.marks[place] = 0;
        } else {
            strays->others.count++;
        }
    }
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
    if (!all.count) return write_lattice(coder, lanes, pieces, indices), 1;

    Strays strays = {.near = {memset(new_marks(coder, count), 0, count)},
                     .others = {marks},
                     .holes = {NULL, reserve(coder, 4 * all.count)},
                     .nudges = reserve(coder, 4 * all.count)};
    if (pieces.count == 1) find_fills(survey, pieces.fits, &strays);
    BY_FLOAT(size, sort_strays, lanes->data, (const int32_t *)indices, pieces, all, &strays);
    if (strays.holes.count == count || 2 * (strays.others.count - strays.holes.count) > count)
        return coder->free = free, 0;
    Lanes unfilled = below(LATTICE, lanes, indices, 4, SIGNED);
    fill_holes(coder, &unfilled, indices, strays.holes);

    if (strays.others.count) put_byte(coder, PATCHED);
    if (strays.near.count)
        put_byte(coder, NUDGED), put_number(coder, (uint64_t)(ilogb(strays.grid) - LEAST_GRID));
    write_lattice(coder, lanes, pieces, indices);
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
