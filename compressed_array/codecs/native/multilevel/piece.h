/* What the parts of the multilevel codec share. A piece is a real block of bounded size. */
#ifndef MULTILEVEL_PIECE_H
#define MULTILEVEL_PIECE_H

#include <float.h>
#include <math.h>

#include "multilevel.h"
#include "bits.h"
#include "tables.h"

enum {
    MOST_IN_PIECE = 1 << 18,
    MOST_PASSES = 32,
    SHORTEST_AXIS = 16, /* to refine, while another is longer: short rows are slow */
    STRETCH = 2048,     /* residuals that are coded at a time */
    MOST_STEP = 64,
    MOST_LEVEL = 27,
    GHOST_RULES = 8,
    ALONG = 2,
    ALONG_UNIT = 512,
    ACROSS = 6,
    ACROSS_UNIT = 64,
    MOST_WEIGHT = 127,
    MOST_NARROW_UNITS = 28000, /* with room in 16 bits for a sum of two, and for ghosts */
    MOST_UNITS = 28000 << 15,
};

/* The error allowed, and the fill values that must stay as they are. */
typedef struct {
    double tolerance;
    const double *kept;
    int kept_count;
} Bound;

/* One doubling of one axis. */
typedef struct {
    size_t shape[3]; /* after it */
    size_t coarse;   /* the axis's length before it */
    double last_gap; /* between the last two coarse values, as a share of the other gaps */
    int axis, step, ghosts;
    int level; /* of the residuals at its start; 0 if the whole pass has only zeros */
    int along[ALONG], across[ACROSS];
} Pass;

/* Values are worked on as whole numbers of `unit` above `low`. */
typedef struct {
    size_t size, count, shape[3];
    double low, high, unit;
    int step;       /* of the finest pass, in units */
    int on_lattice; /* every value is a whole number of steps above `low` */
    int is_sparse;  /* the values that matter are mostly far from each other */
    uint64_t root;
    int pass_count;
    Pass passes[MOST_PASSES]; /* the finest first */
} Piece;

typedef struct {
    uint8_t *free;
} Arena;

/* What is taken has room for loops that run past its end. */
static inline void *take_room(Arena *arena, size_t bytes) {
    uint8_t *start = arena->free + -(uintptr_t)arena->free % 64;
    arena->free = start + bytes + 256;
    return start;
}

static inline double units_in(const Piece *piece) {
    return ceil((piece->high - piece->low) / piece->unit);
}

static inline int is_wide(const Piece *piece) { return units_in(piece) > MOST_NARROW_UNITS; }

/* The values that are left on the way from the finest pass to the coarsest. */
typedef struct {
    size_t shape[3];
    double last_gaps[3];
} Grid;

static inline Grid grid_of(const Piece *piece) {
    return (Grid){{piece->shape[0], piece->shape[1], piece->shape[2]}, {1, 1, 1}};
}

static inline int is_root(const Grid *grid) {
    return (grid->shape[0] | grid->shape[1] | grid->shape[2]) == 1;
}

static inline int may_refine(const size_t shape[3], int axis) {
    size_t n = shape[axis];
    return n > 1 && (n >= SHORTEST_AXIS || (n >= shape[0] && n >= shape[1] && n >= shape[2]));
}

/* Drop every second value along `axis`, and return the pass that brings them back. A row keeps its
 * last value too, unless that is too near the one before, because extrapolation is costly. */
static inline Pass coarsen(Grid *grid, int axis) {
    Pass pass = {{grid->shape[0], grid->shape[1], grid->shape[2]}, .axis = axis};
    size_t length = grid->shape[axis];
    double gap = grid->last_gaps[axis];
    int keeps_last = length % 2 == 0 && length > 2 && gap >= 0.5;
    grid->shape[axis] = pass.coarse = (length + 1) / 2 + (size_t)keeps_last;
    grid->last_gaps[axis] = pass.last_gap = length % 2 ? (1 + gap) / 2 : keeps_last ? gap / 2 : 1;
    return pass;
}

/* The loops over all of a piece's values: kernels.h, compiled for a width and a path. */
typedef struct {
    /* Choose and write the passes, and write the residuals, of dense `values`. Those that are NaN
     * don't matter. If `decoded` is given, it gets what the decoder will give. */
    void (*encode)(Piece *piece, const void *values, Bits *bits, void *decoded, Arena arena);
    /* Read the residuals, given the passes. Return 0 if they are malformed. */
    int (*decode)(const Piece *piece, Bits *bits, const Block *out, Arena arena);
} Kernels;

/* The loops that come before the choice of a width. */
typedef struct {
    /* Set `ends` to the least and greatest values strictly between them. Return their count. */
    size_t (*narrow)(const void *values, size_t count, size_t size, double ends[2]);
    /* Copy, with NaN for the values outside `low` to `high` and for those equal to `hole`. */
    void (*blank)(const void *values, void *copy, size_t count, size_t size, double low,
                  double high, double hole);
    /* Count the values equal to `level`, the ends of their runs, and those ends with a jump. */
    void (*outline)(const void *values, size_t count, size_t size, double level, double jump,
                    size_t counts[3]);
    /* Count the values that are farther than `slack` from `low` plus any multiple of `spacing`. */
    size_t (*count_strays)(const void *values, size_t count, size_t size, double low,
                           double spacing, double slack);
    /* List the places where NaN starts and stops. Return how many there are. */
    size_t (*find_edges)(const void *values, size_t count, size_t size, uint32_t *edges);
    const Kernels *kernels[2]; /* by `is_wide` */
} MultilevelPath;

extern const MultilevelPath multilevel_avx2, multilevel_portable;
extern const Kernels multilevel_avx2_wide, multilevel_portable_wide;

/* multilevel.c */

void write_passes(Bits *bits, const Piece *piece);

/* survey.c */

/* Choose the piece's range and step. Return its values with NaN for the exceptions, which are
 * stored apart, or NULL to decline. */
const void *survey_piece(const MultilevelPath *path, const void *values, Bound bound, Piece *piece,
                         void *copy);

/* exceptions.c */

/* Runs of exceptions go from `edges[0]` to `edges[1]`, from `edges[2]` to `edges[3]`, ... */
void write_exceptions(Bits *bits, const Piece *piece, const void *values, const uint32_t *edges,
                      size_t edge_count);
void read_exceptions(Bits *bits, const Piece *piece, const Block *out, Arena arena);
void fill_piece(const Block *out, uint64_t word);

/* A piece's values in C order, as runs of `length` that lie `stride` bytes apart. */
typedef struct {
    const Block *block;
    int rank;
    size_t length, index[MAX_BLOCK_RANK];
    ptrdiff_t stride;
    uint8_t *start;
} Lines;

static inline void first_line(Lines *lines, const Block *block) {
    lines->block = block, lines->rank = block->rank, lines->start = block->data;
    lines->length = 1, lines->stride = (ptrdiff_t)block->itemsize;
    for (; lines->rank; lines->rank--) {
        size_t side = block->shape[lines->rank - 1];
        ptrdiff_t stride = block->strides[lines->rank - 1];
        if (side > 1 && lines->length == 1) lines->stride = stride;
        if (side > 1 && stride != lines->stride * (ptrdiff_t)lines->length) break;
        lines->length *= side;
    }
    for (int axis = 0; axis < lines->rank; axis++) lines->index[axis] = 0;
}

static inline int next_line(Lines *lines) {
    const Block *block = lines->block;
    for (int axis = lines->rank - 1; axis >= 0; axis--) {
        if (++lines->index[axis] < block->shape[axis])
            return lines->start += block->strides[axis], 1;
        lines->start -= block->strides[axis] * (ptrdiff_t)(block->shape[axis] - 1);
        lines->index[axis] = 0;
    }
    return 0;
}

/* The processor's own prefetcher loses track of short lines that lie far apart. */
static inline Lines lines_ahead(const Lines *lines) {
    enum { BYTES_AHEAD = 2048 };
    Lines ahead = *lines;
    size_t bytes = lines->length * lines->block->itemsize;
    if (lines->stride != (ptrdiff_t)lines->block->itemsize || bytes < 64 || bytes > BYTES_AHEAD)
        ahead.length = 0;
    for (size_t done = 0; ahead.length && done < BYTES_AHEAD; done += bytes) next_line(&ahead);
    return ahead;
}

static inline void fetch_line(Lines *ahead) {
    if (!ahead->length) return;
    for (size_t at = 0; at < ahead->length * (size_t)ahead->stride + 63; at += 64)
        __builtin_prefetch(ahead->start + at);
    next_line(ahead);
}

static inline uint64_t word_at(const void *values, size_t size, size_t i) {
    uint32_t single;
    uint64_t word;
    if (size == 4) return memcpy(&single, (const uint8_t *)values + 4 * i, 4), single;
    return memcpy(&word, (const uint8_t *)values + 8 * i, 8), word;
}

static inline double float_of(uint64_t word, size_t size) {
    float single;
    double value;
    if (size == 4) return memcpy(&single, &word, 4), single;
    return memcpy(&value, &word, 8), value;
}

static inline uint64_t word_of(double value, size_t size) {
    float single = size == 4 ? (float)value : 0;
    return size == 4 ? word_at(&single, 4, 0) : word_at(&value, 8, 0);
}

static inline double rounded_to(size_t size, double value) {
    return size == 4 ? (float)value : value;
}

static inline double float_at(const void *values, size_t size, size_t i) {
    return float_of(word_at(values, size, i), size);
}

/* The `n`th of a sequence that covers 0 to `limit` evenly. Each `strand`, 0 to 2, is another. */
static inline size_t scattered(size_t n, int strand, size_t limit) {
    static const uint32_t turns[] = {3518319155u, 2882110345u, 2360945575u};
    return (size_t)((uint64_t)((uint32_t)n * turns[strand] + (1u << 31)) * limit >> 32);
}

#endif
