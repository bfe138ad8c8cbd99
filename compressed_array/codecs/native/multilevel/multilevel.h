/* The MULTILEVEL stream of docs/reference/streams-multilevel.md, for blocks of native floats. */
#ifndef MULTILEVEL_H
#define MULTILEVEL_H

#include "../block.h"

/* Of a complex number's bound, which is on the modulus, for each part. */
#define PART_OF_TOLERANCE 0.7071

size_t multilevel_scratch_room(size_t count);

/* Return the stream's length, which is under `limit`, or 0 to decline. The limit is from 2 to the
 * block's bytes. */
size_t multilevel_encode(const Block *block, Encoding encoding, uint8_t *stream, size_t limit,
                         uint8_t *scratch);

/* A stream that has been edited is declined. */
Outcome multilevel_decode(const uint8_t *stream, size_t length, const Block *out, uint8_t *scratch);

/* Whether most elements equal the next, as in steps and sparse data, which interpolation blurs. */
int has_many_repeats(const Block *block);

#endif
