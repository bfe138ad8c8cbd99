/* The QUANTIZE and SPLIT streams of docs/reference/streams.md. Nothing here knows of Python. */
#ifndef QUANTIZE_H
#define QUANTIZE_H

#include <stddef.h>
#include <stdint.h>

#if !defined(__GNUC__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "compressed-array needs GCC or Clang and a little-endian machine"
#endif

enum { MAX_RANK = 65 }; /* NumPy's 64 axes, and one for the parts of a complex number */

/* A non-empty block of floats with any strides and alignment. */
typedef struct {
    uint8_t *data;
    int itemsize; /* 4 or 8 */
    int parts;    /* 2 if the last axis is the parts of a complex number, or else 1 */
    int rank;
    size_t count;
    size_t shape[MAX_RANK];
    ptrdiff_t strides[MAX_RANK];
} Window;

typedef enum {
    TO_STEP,     /* to multiples of 2**amount */
    TO_MANTISSA, /* to `amount` bits after the leading one */
    EXACT,       /* not at all: the encoder looks for a step that loses nothing, or else splits */
    ON_STEP      /* not at all, and only if one step suits the block with little waste */
} RoundingMode;

typedef struct {
    RoundingMode mode;
    int amount;
} Rounding;

typedef enum { SUM, MINIMUM, MAXIMUM, MOMENTS } Statistic;

/* Add to `sums` the product of a block and `vector`, which runs along the block's `axis`. */
typedef struct {
    size_t rows, columns;
    int axis;
    const double *vector;
    double *sums;
} Product;

/* What `encode` returns in place of a stream's length. */
enum {
    UNSHRUNK = 0,  /* the format would not make this block smaller */
    CONSTANT = -1, /* `stream` holds the one element that the block rounds to */
};

/* The codec compiled for one instruction set. All paths give the same bytes and values.
 * `scratch` has scratch_bytes(count) bytes; `stream` has room for stream_bytes(count).
 * Those that read a stream return 0 for a malformed one. */
typedef struct {
    const char *name;
    ptrdiff_t (*encode)(const Window *block, Rounding rounding, uint8_t *stream, uint8_t *scratch);
    int (*decode)(const uint8_t *stream, size_t length, const Window *out, uint8_t *scratch);
    int (*pick)(const uint8_t *stream, size_t length, size_t count, int itemsize, size_t place,
                uint8_t *element, uint8_t *scratch);
    /* Whether rounding to multiples of 2**exponent would plainly change nothing. */
    int (*is_on_step)(const uint8_t *stream, size_t length, size_t count, int itemsize, int exponent);
    int (*summarize)(const uint8_t *stream, size_t length, size_t count, int itemsize,
                     Statistic statistic, double *result, uint8_t *scratch);
    int (*multiply)(const uint8_t *stream, size_t length, int itemsize, const Product *product,
                    uint8_t *scratch);
    void (*round)(const Window *values, Rounding rounding);
    const struct Kernels *kernels; /* for LAYERED streams */
} Path;

static inline int is_split(const uint8_t *stream) { return *stream & 1; }
static inline size_t stream_bytes(size_t count) { return 13 * count + 2048; }
static inline size_t scratch_bytes(size_t count) { return 35 * count + 8192; }

/* Return the paths that this processor can run, fastest first; NULL past the last. */
const Path *supported_path(int index);
extern const Path *current_path;

#endif
