/* One block of any dtype to and from its stream, for callers that don't hold the GIL.
 * `codecs.streams.block_codec_address()` gives the one `BlockCodec`.
 * Its functions may raise floating-point flags, which mean nothing. */
#ifndef BLOCK_H
#define BLOCK_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_BLOCK_RANK = 32, MOST_FILLS = 4 };

/* A non-empty window of rank 1 or more, with any strides. */
typedef struct {
    uint8_t *data;
    char kind; /* NumPy's `dtype.kind`, or 0 if the bytes are swapped */
    size_t itemsize;
    int rank;
    size_t shape[MAX_BLOCK_RANK];
    ptrdiff_t strides[MAX_BLOCK_RANK];
} Block;

/* Those of `Tag` in base.py that the C code reads and writes. */
enum {
    CONSTANT_TAG = 1,
    RAW_TAG = 2,
    QUANTIZE_TAG = 4,
    SPLIT_TAG = 8,
    LAYERED_TAG = 9,
    MULTILEVEL_TAG = 16,
};

typedef enum {
    AS_RAW,
    AS_LOSSLESS,
    AS_MULTIPLES,  /* bit for bit, and sooner, where most floats are multiples of 2**amount */
    AS_STEPS,      /* floats rounded to multiples of 2**amount */
    AS_MANTISSAS,  /* floats rounded to `amount` bits after the leading one */
    AS_MULTILEVEL, /* floats within `tolerance`, but for `amount` fill values in `kept` */
} Method;

typedef struct {
    Method method;
    int amount;
    double tolerance, kept[MOST_FILLS];
} Encoding;

typedef enum {
    BLOCK_DONE,
    BLOCK_DECLINED, /* left to the `Codec` in Python */
    BLOCK_MALFORMED,
} Outcome;

typedef struct {
    /* The room that `stream` and `scratch` need for a block of `count` elements. */
    size_t (*stream_room)(size_t count, size_t itemsize);
    size_t (*scratch_room)(size_t count, size_t itemsize);
    Outcome (*encode)(const Block *block, Encoding encoding, int *tag, uint8_t *stream,
                      size_t *length, uint8_t *scratch);
    Outcome (*decode)(int tag, const uint8_t *stream, size_t length, const Block *out,
                      uint8_t *scratch);
} BlockCodec;

extern const BlockCodec block_codec; /* in the codec's own extension only */

#endif
