/* Reads blocks from stdin. For each, writes its stream and that stream's values, and the statistics
 * of a QUANTIZE or SPLIT stream. */
#include <stdio.h>
#include <stdlib.h>

#include "block.h"
#include "quantize.h"

int main(void) {
    current_path = supported_path(0);
    int64_t head[5]; /* kind, itemsize, method, amount, rank */
    while (fread(head, sizeof head, 1, stdin)) {
        Block block = {.kind = (char)head[0], .itemsize = (size_t)head[1], .rank = (int)head[4]};
        size_t count = 1, length;
        if (!fread(block.shape, 8, (size_t)block.rank, stdin)) return 1;
        for (int axis = block.rank - 1; axis >= 0; count *= block.shape[axis--])
            block.strides[axis] = (ptrdiff_t)(count * block.itemsize);
        size_t bytes = count * block.itemsize;
        uint8_t *stream = malloc(block_codec.stream_room(count, block.itemsize));
        uint8_t *scratch = malloc(block_codec.scratch_room(count, block.itemsize));
        Encoding encoding = {(Method)head[2], (int)head[3]};
        int tag;
        if (!fread(block.data = malloc(bytes), bytes, 1, stdin) ||
            block_codec.encode(&block, encoding, &tag, stream, &length, scratch) != BLOCK_DONE ||
            block_codec.decode(tag, stream, length, &block, scratch) != BLOCK_DONE)
            return 1;
        fwrite(stream, length, 1, stdout);
        fwrite(block.data, bytes, 1, stdout);
        int is_packed = block.kind == 'f' && (tag == QUANTIZE_TAG || tag == SPLIT_TAG);
        for (Statistic statistic = SUM; is_packed && statistic <= MOMENTS; statistic++) {
            double result[2];
            current_path->summarize(stream, length, count, (int)block.itemsize, statistic, result,
                                    scratch);
            fwrite(result, 8, statistic == MOMENTS ? 2 : 1, stdout);
        }
        free(stream), free(scratch), free(block.data);
    }
    return 0;
}
