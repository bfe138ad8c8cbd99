/* Floats: the choice among their layers, and LATTICE, NUDGED and ORDERED. */
#include "layers.h"

enum { SHORTEST_PIECE = 512, MAX_FILLS = 8, LEAST_GRID = -900, MOST_GRID = 900 };

/* Lattices for equal pieces of the lanes. GRIB packs each field of a stack on its own. */
typedef struct {
    Fit *fits;
    size_t count, length;
} Pieces;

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
        if (!lattice.divides) lattice.origin = take_double(coder), lattice.snap = take_double(coder);
        require(coder, lattice.step > 0);
        coder->kernels->from_lattice(size, indices + 4 * first, length, &lattice, out + first * size);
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

INLINE void apply_nudges(int size, Coder *coder, Marked marked, const int32_t *nudges, double grid,
                         uint8_t *out) {
    for (size_t k = 0; k < marked.count; k++) {
        double value = value_of(size, get(size, out, marked.places[k]));
        require(coder, isfinite(value));
        set(size, out, marked.places[k], nudged(size, value, nudges[k], grid));
    }
}

void read_nudged(Coder *coder, int size, size_t count, uint8_t *out) {
    require(coder, size >= 4);
    double grid = power_of_two((int)take_number(coder, 0, MOST_GRID - LEAST_GRID) + LEAST_GRID);
    read_lanes(coder, size, count, out);
    Marked marked = find_marked(coder, read_marks(coder, count), count);
    const int32_t *nudges = (const int32_t *)read_list(coder, 4, marked.count);
    BY_FLOAT(size, apply_nudges, coder, marked, nudges, grid, out);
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
        double units = (value_of(size, bits) - on_grid(value, grid)) / nudge_unit(size, value, grid);
        if (fabs(units) < 0x1p30 && nudged(size, value, (int32_t)units, grid) == bits) {
            strays->nudges[strays->near.count++] = (int32_t)units;
            strays->near.marks[place] = 1, strays->others.marks[place] = 0;
        } else {
            strays->others.count++;
        }
    }
}

static int write_on_lattice(Coder *coder, const Lanes *lanes, const Survey *survey, Pieces pieces) {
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

static int fit_piece(const Lanes *lanes, size_t piece, size_t length, Survey *survey, Fit *fit) {
    const uint8_t *start = lanes->data + piece * length * lanes->size;
    Lanes part = list_of(start, length, lanes->size, FLOATS, 0);
    take_survey(&part, 48 + length / 32, survey);
    return fit_lattice(&part, survey, fit) && survey->end - survey->first >= 8;
}

/* Fit each plane apart, if the first or the middle one has a step well over `spacing`. */
static Pieces fit_pieces(Coder *coder, const Lanes *lanes, double spacing, double middle) {
    if (lanes->rank < 3 || lanes->barred & ANY_ORIGIN) return (Pieces){0};
    size_t length = lanes->shape[lanes->rank - 1] * lanes->shape[lanes->rank - 2];
    Pieces pieces = {NULL, lanes->count / length, length};
    Survey *survey = reserve(coder, sizeof *survey);
    Fit fit;
    if (length < SHORTEST_PIECE ||
        !fit_piece(lanes, pieces.count / 2, length, survey, &fit) || fit.spacing < 3 * spacing)
        return (Pieces){0};
    pieces.fits = reserve(coder, pieces.count * sizeof fit);
    for (size_t piece = 0, failures = 0; piece < pieces.count; piece++) {
        Fit own;
        if (fit_piece(lanes, piece, length, survey, &own)) fit = own;
        else if (survey->distinct >= 8 && ++failures > pieces.count / 4) return (Pieces){0};
        /* With one centre, the planes that share a step predict each other. */
        pieces.fits[piece] = fit;
        if (fabs(middle - fit.middle) < 0x1p28 * fit.spacing) centre_lattice(pieces.fits + piece, middle);
    }
    return pieces;
}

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
    coder->kernels->to_doubles(read_list(coder, 4, count), count, out);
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
        pairs++, far += (here > before ? here - before : before - here) >> (8 * lanes->size - bits) != 0;
    }
    return 2 * far > pairs;
}

static void refer(Coder *coder, const Lanes *lanes, unsigned choice) {
    if (!(lanes->barred & choice)) siglongjmp(coder->exit, (int)choice);
}

/* Write floats whose last bits are noise. Any that can be left out are worth leaving out. */
static void write_measurements(Coder *coder, const Lanes *lanes, const Survey *survey) {
    size_t background = survey->commonest;
    int has_background = is_hole(survey, background, 1) &&
                         64 * survey->tallies[background] > survey->count;
    if (has_background && leaps(lanes, survey, lanes->size == 4 ? 14 : 20))
        return write_on_background(coder, lanes, survey->bits[background]);
    if (64 * count_holes(survey, 1) > survey->count && write_around_holes(coder, lanes, survey, 1))
        return;
    if (may_try(lanes, PATCHED) && write_runs(coder, lanes, survey, 85)) return;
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
    if (!(lanes->barred & ANY_ORIGIN) && !is_exact && write_widened(coder, lanes, survey))
        return;
    if (kept >= 8 && !(found && count_adjacent(survey, fit.spacing) > kept / 32)) {
        Pieces pieces = fit_pieces(coder, lanes, found ? fit.spacing : 0, middle);
        if (pieces.count && write_on_lattice(coder, lanes, survey, pieces)) return;
    }
    int keeps_lattice = is_exact ? !skips_steps(survey, fit.spacing) : found && fit.is_binary;
    if (!is_varied && !keeps_lattice &&
        (write_around_holes(coder, lanes, survey, 0) || write_dictionary(coder, lanes)))
        return;
    if (found && write_on_lattice(coder, lanes, survey, (Pieces){&fit, 1, lanes->count})) return;
    write_measurements(coder, lanes, survey);
}
