/* What the layers share. Each layer's file has both its writer and its reader.
 *
 * Layers nest, so running out of room or meeting a malformed stream jumps straight out of them all.
 * No reader reserves more scratch than its writer did. */
#include <math.h>
#include <setjmp.h>
#include <string.h>

#include "layered.h"

#define VECTOR_BYTES 16
#include "../vector.h"

/* These numbers are stored. */
typedef enum {
    STORED,
    UNIFORM,
    PLANES,
    HUFFMAN,
    GROUPED,
    PREDICTED,
    SCALED,
    DICTIONARY,
    RUNS,
    REPEATED,
    COLUMNS,
    PATCHED,
    NUDGED,
    LATTICE,
    ORDERED,
    SWAPPED,
    WIDENED,
    COPIED,
    LAYER_COUNT
} Layer;

/* A writer that nests so many surveys, of up to three layers each, and then layers of bytes, stays
 * within the depth that a reader takes. */
enum { MAX_DEPTH = 64, DEEPEST_SURVEY = 8, DEEPEST_BYTES = 30 };
enum { PADDING = 512 };

/* Floats that have become small integers have shrunk so far that speed is worth more. */
static const float PRICE_IN_FLOATS = 1.5f;

/* The state of a writer or a reader. */
typedef struct {
    const Kernels *kernels;
    uint8_t *start, *at, *end; /* of the stream */
    uint8_t *free, *last;      /* of the scratch memory */
    uint8_t *padded;           /* where the next layer reads to, if that is padded for it */
    const Target *target;
    int depth;
    sigjmp_buf exit;
} Coder;

INLINE void require(Coder *coder, int condition) {
    if (!condition) siglongjmp(coder->exit, 1);
}

/* Return aligned and padded memory, which lasts until the layer ends. */
INLINE void *reserve(Coder *coder, size_t bytes) {
    uint8_t *start = coder->free;
    bytes = round_up(bytes, 64) + PADDING;
    require(coder, bytes <= (size_t)(coder->last - start));
    coder->free += bytes;
    return start;
}

INLINE uint8_t *reserve_padded(Coder *coder, size_t bytes) {
    return (uint8_t *)memset(reserve(coder, 64 + bytes), 0, 64) + 64;
}

/* Move past the stream's next `bytes` bytes, and return them. */
INLINE uint8_t *advance(Coder *coder, size_t bytes) {
    require(coder, bytes <= (size_t)(coder->end - coder->at));
    return (coder->at += bytes) - bytes;
}

/* Contiguous lanes of a reader's output, which is the target's rows if `out` is NULL. */
typedef struct {
    uint8_t *data;
    size_t first, count;
} Part;

Part part_of_rows(const Target *target, size_t first, size_t end);

INLINE Part part_from(const Coder *coder, uint8_t *out, int size, size_t first, size_t end) {
    if (out || first == end) return (Part){out ? out + first * size : NULL, first, end - first};
    return part_of_rows(coder->target, first, end);
}

#define EACH_PART(part, start, end)                                       \
    for (Part part = part_from(coder, out, size, start, end); part.count; \
         part = part_from(coder, out, size, part.first + part.count, end))

/* Repeat the first `done` bytes until there are `total`. */
INLINE void extend(uint8_t *bytes, size_t done, size_t total) {
    for (; done < total; done *= 2) memcpy(bytes + done, bytes, smaller(done, total - done));
}

/* Move past the next byte if it names `layer`. */
INLINE int meets(Coder *coder, Layer layer) {
    return coder->at < coder->end && *coder->at == layer && advance(coder, 1);
}

INLINE void put_byte(Coder *coder, unsigned byte) { *advance(coder, 1) = (uint8_t)byte; }
INLINE uint64_t all_bits(int size) { return UINT64_MAX >> (64 - 8 * size); }
INLINE int may_try(const Lanes *lanes, Layer layer) { return !(lanes->barred >> layer & 1); }

/* Leave the block to one of the OTHER_FORMATS, unless that is barred. */
INLINE void refer(Coder *coder, const Lanes *lanes, unsigned format) {
    if (!(lanes->barred & format)) siglongjmp(coder->exit, (int)format);
}

INLINE Lanes list_of(const void *data, size_t count, int size, Type type, unsigned barred) {
    return (Lanes){data, count, size, type, count > 1, {count}, barred | OTHER_FORMATS};
}

/* Return lanes in the shape of `lanes`, for the layer below `layer`. */
INLINE Lanes below(Layer layer, const Lanes *lanes, const void *data, int size, Type type) {
    Lanes inner = *lanes;
    inner.data = data, inner.size = size, inner.type = type;
    inner.barred |= 1u << layer | OTHER_FORMATS;
    return inner;
}

/* layered.c. A list of no lanes takes no bytes. */
void put_number(Coder *coder, uint64_t number);
uint64_t take_number(Coder *coder, uint64_t least, uint64_t most);
/* Advance, and return bytes that can be read from 8 before them to 64 after. */
const uint8_t *take_padded(Coder *coder, size_t bytes);
void write_lanes(Coder *coder, const Lanes *lanes);
void read_lanes(Coder *coder, int size, size_t count, uint8_t *out);
uint8_t *read_list(Coder *coder, int size, size_t count);
/* Write the UNIFORM layer, and return 1, if all lanes are equal. */
int write_uniform(Coder *coder, int size, const uint8_t *lanes, size_t count);
void write_stored(Coder *coder, const uint8_t *lanes, size_t bytes);

/* Of the two layers just written, at `first` and `second`, keep the shorter. */
void keep_shorter(Coder *coder, uint8_t *first, const uint8_t *second);

/* survey.c */
enum { MAX_SAMPLES = 256, MAX_FAR = 4 };

typedef struct {
    size_t count, distinct;
    uint32_t places[MAX_SAMPLES];
    uint64_t bits[MAX_SAMPLES]; /* the distinct values, rising */
    double values[MAX_SAMPLES];
    uint16_t tallies[MAX_SAMPLES];
    size_t first, end; /* of the values that are finite and not far from the rest */
    size_t commonest;
    size_t changes; /* samples that differ from the lane before them */
    size_t variety; /* an estimate of the distinct values in all lanes */
} Survey;

void take_survey(const Lanes *lanes, size_t samples, Survey *survey);
/* Return how many values lie one `step` above the one before. */
size_t count_adjacent(const Survey *survey, double step);
/* Return whether the values leave most multiples of `step` between them unused. */
int skips_steps(const Survey *survey, double step);
/* The mean logarithms of the distances from a lane to any other, and to its neighbour along the
 * axis where that is least. Floats count as their bits, less the sign. */
typedef struct {
    float far, near;
} Distances;

Distances measure_distances(const Lanes *lanes, const Survey *survey);
double number_of(const Lanes *lanes, uint64_t bits);
/* Keys are unsigned, and rise with the lanes' values. */
uint64_t key_of(const Lanes *lanes, uint64_t bits);
uint64_t bits_of_key(const Lanes *lanes, uint64_t key);
void sort_keys(uint64_t *keys, uint64_t *spare, size_t count);

/* Writers that return a number give 0, having written nothing, for lanes that don't suit them. */
typedef void Reader(Coder *coder, int size, size_t count, uint8_t *out);
Reader read_planes, read_huffman, read_grouped, read_predicted, read_scaled, read_dictionary,
    read_runs, read_repeated, read_columns, read_patched, read_nudged, read_lattice, read_ordered,
    read_widened, read_copied;

/* bytes.c and huffman.c. A Huffman code is slower, so each must save `price` bits. */
void write_bytes(Coder *coder, const uint8_t *bytes, size_t count, float price, unsigned barred);
void write_huffman(Coder *coder, const uint8_t *bytes, size_t count);

/* integers.c */
void write_integers(Coder *coder, const Lanes *lanes, const Survey *survey);
/* For integers that need no survey, having no outliers and no unused values. */
void write_dense(Coder *coder, const Lanes *lanes);
/* For lanes that their neighbours don't predict. */
void write_unpredicted(Coder *coder, const Lanes *lanes, Coding coding);

/* floats.c */
void write_floats(Coder *coder, const Lanes *lanes, const Survey *survey);

/* dictionary.c, runs.c, repeats.c and copies.c */
int has_few_values(const Lanes *lanes, const Survey *survey);
int write_dictionary(Coder *coder, const Lanes *lanes);
/* At most `percent` of the lanes may start a run. */
int write_runs(Coder *coder, const Lanes *lanes, const Survey *survey, size_t percent);
int write_repeated(Coder *coder, const Lanes *lanes, const Survey *survey);
int write_copied(Coder *coder, const Lanes *lanes, const Survey *survey);
int write_equal_rows(Coder *coder, const Lanes *lanes);
int is_like_text(const Lanes *lanes, const Survey *survey);
int write_channels(Coder *coder, const Lanes *lanes, const Survey *survey);
int write_columns(Coder *coder, const Lanes *lanes);

typedef struct {
    size_t count;
    uint32_t *starts; /* and the count of lanes */
    uint8_t *values;
} RunList;

RunList read_run_list(Coder *coder, int size, size_t count);

/* patches.c */
typedef struct {
    uint8_t *marks;
    uint32_t *places;
    size_t count;
} Marked;

uint8_t *new_marks(Coder *coder, size_t count);
Marked find_marked(Coder *coder, uint8_t *marks, size_t count);
void write_marks(Coder *coder, const Lanes *lanes, const uint8_t *marks);
Marked read_places(Coder *coder, size_t count);
/* Write the marks and the marked lanes, which end a PATCHED layer. */
void write_patches(Coder *coder, const Lanes *lanes, Marked marked, unsigned barred);
uint8_t *collect(Coder *coder, const Lanes *lanes, Marked marked);
/* Give the holes values that pack to little. `data` is that of the lanes, and not all holes. */
void fill_holes(Coder *coder, const Lanes *lanes, uint8_t *data, Marked holes);
int write_with_holes(Coder *coder, const Lanes *lanes, uint8_t *marks);
void write_on_background(Coder *coder, const Lanes *lanes, uint64_t background);
int write_sparse(Coder *coder, const Lanes *lanes, const Survey *survey);

/* fitting.c */
typedef struct {
    Lattice lattice;
    double spacing; /* between neighbouring values of the lattice */
    double grid;    /* a power of two that divides all values near the lattice */
    double reach;   /* how far from the lattice such values lie */
    int is_binary;  /* whether the lattice is the multiples of a power of two */
    double middle;  /* about the value of the index 0 */
    size_t misses;  /* samples, not far from the rest, that it doesn't give exactly */
} Fit;

/* Lattices for equal pieces of the lanes. GRIB packs each field of a stack on its own. */
typedef struct {
    Fit *fits;
    size_t count, length;
} Pieces;

Pieces fit_pieces(Coder *coder, const Lanes *lanes, double spacing, double middle);
int fit_lattice(const Lanes *lanes, const Survey *survey, Fit *fit);
double nearest_on(const Lattice *lattice, double value);

INLINE double lowest_bit(double value) {
    uint64_t bits = bits_of(8, fabs(value));
    if (!(bits << 12)) return value ? fabs(value) : INFINITY;
    return fabs(value) - value_of(8, bits & (bits - 1));
}

/* lattice.c */
int write_on_lattice(Coder *coder, const Lanes *lanes, const Survey *survey, Pieces pieces);
