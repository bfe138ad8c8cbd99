/* Reads blocks from stdin. For each, writes its multilevel stream and that stream's values. */
#include <stdio.h>
#include <stdlib.h>

#include "multilevel/multilevel.h"
#include "quantize.h"

static const Path path = {"portable"};
const Path *current_path = &path;

int main(void) {
    double head[3], shape[MAX_BLOCK_RANK]; /* tolerance, itemsize, rank */
    while (fread(head, sizeof head, 1, stdin) && fread(shape, 8, (size_t)head[2], stdin)) {
        Block block = {.kind = 'f', .itemsize = (size_t)head[1], .rank = (int)head[2]};
        size_t bytes = block.itemsize;
        for (int axis = block.rank - 1; axis >= 0; axis--) {
            block.strides[axis] = (ptrdiff_t)bytes;
            bytes *= block.shape[axis] = (size_t)shape[axis];
        }
        uint8_t *stream = malloc(bytes + 8);
        uint8_t *scratch = malloc(multilevel_scratch_room(bytes / block.itemsize));
        if (!fread(block.data = malloc(bytes), bytes, 1, stdin)) return 1;
        Encoding encoding = {AS_MULTILEVEL, 0, head[0]};
        size_t length = multilevel_encode(&block, encoding, stream, bytes, scratch);
        if (multilevel_decode(stream, length, &block, scratch) != BLOCK_DONE) return 1;
        fwrite(stream, length, 1, stdout);
        fwrite(block.data, bytes, 1, stdout);
        free(stream), free(scratch), free(block.data);
    }
    return 0;
}
