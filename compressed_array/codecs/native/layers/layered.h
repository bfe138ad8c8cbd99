/* The LAYERED stream of docs/reference/streams-lossless.md: any numbers, bit for bit. */
#ifndef LAYERED_H
#define LAYERED_H

#include <stddef.h>
#include <stdint.h>

#include "kernels.h"

enum { MAX_LANES = 1 << 24, MAX_AXES = 5 };

/* How to read lanes in order to shrink them. The stream itself holds only bits. */
typedef enum { UNSIGNED, SIGNED, FLOATS, SWAPPED_BYTES } Type;

/* Contiguous lanes of 1, 2, 4 or 8 bytes. Each axis is longer than 1. */
typedef struct {
    const uint8_t *data;
    size_t count;
    int size;
    Type type;
    int rank;
    size_t shape[MAX_AXES];
    unsigned barred; /* a bit for each layer, or choice below, that isn't to be tried */
    float price;     /* the least that a Huffman code must save, in bits */
} Lanes;

/* Choices that aren't layers. Each TRY leaves the block to another format. Barring ANY_ORIGIN
 * spares the searches that floats rounded to a power of two don't need. */
enum { TRY_QUANTIZE = 1 << 24, TRY_SPLIT = 1 << 25, TRY_BLOSC = 1 << 26, ANY_ORIGIN = 1 << 27 };
enum { OTHER_FORMATS = TRY_QUANTIZE | TRY_SPLIT | TRY_BLOSC };

/* Where lanes are decoded to: `flat`, or else rows of `length` lanes, with `flat` as scratch. */
typedef struct {
    uint8_t *flat, **rows;
    size_t count, length;
    int size;
} Target;

/* Decoding a stream may need all of this, so it must never shrink. */
static inline size_t layered_room(size_t count, size_t size) {
    return (count < MAX_LANES ? count : MAX_LANES) * (8 * size + 24) + (512 << 10);
}

/* Return the stream's length; 0 if it would be hardly shorter than the lanes; or one of the
 * OTHER_FORMATS, negated. `stream` has room for thrice the lanes and 2048 bytes. */
ptrdiff_t encode_layered(const Kernels *kernels, const Lanes *lanes, uint8_t *stream,
                         uint8_t *scratch);
/* Return 0 if the stream is malformed. */
int decode_layered(const Kernels *kernels, const uint8_t *stream, size_t length,
                   const Target *target, uint8_t *scratch);

#endif
