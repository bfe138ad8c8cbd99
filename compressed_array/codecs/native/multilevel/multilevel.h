/* The MULTILEVEL stream of docs/streams-multilevel.md, for blocks of native floats. */
#ifndef MULTILEVEL_H
#define MULTILEVEL_H

#include "../block.h"

size_t multilevel_scratch_room(size_t count);

/* Return the stream's length, which is under the block's bytes, or 0 to decline. */
size_t multilevel_encode(const Block *block, Encoding encoding, uint8_t *stream, uint8_t *scratch);

/* A stream that has been edited is declined. */
Outcome multilevel_decode(const uint8_t *stream, size_t length, const Block *out, uint8_t *scratch);

#endif
