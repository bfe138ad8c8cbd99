/* Reads blocks from stdin. For each, writes its stream, and that stream's values and statistics. */
#include <stdio.h>
#include <stdlib.h>

#include "quantize.h"

int main(void) {
    const Path *path = supported_path(0);
    int64_t head[4], shape[MAX_RANK]; /* itemsize, rounding mode, rounding amount, rank */
    while (fread(head, sizeof head, 1, stdin) && fread(shape, 8, (size_t)head[3], stdin)) {
        Window block = {.itemsize = (int)head[0], .parts = 1, .rank = (int)head[3], .count = 1};
        for (int axis = block.rank - 1; axis >= 0; axis--) {
            block.strides[axis] = (ptrdiff_t)block.count * block.itemsize;
            block.count *= block.shape[axis] = (size_t)shape[axis];
        }
        size_t bytes = block.count * (size_t)block.itemsize;
        uint8_t *stream = malloc(stream_bytes(block.count));
        uint8_t *scratch = malloc(scratch_bytes(block.count));
        if (!fread(block.data = malloc(bytes), bytes, 1, stdin)) return 1;
        ptrdiff_t length = path->encode(&block, (Rounding){head[1], (int)head[2]}, stream, scratch);
        if (length <= 0 || !path->decode(stream, (size_t)length, &block, scratch)) return 1;
        fwrite(stream, (size_t)length, 1, stdout);
        fwrite(block.data, bytes, 1, stdout);
        for (Statistic statistic = SUM; statistic <= MOMENTS; statistic++) {
            double result[2];
            path->summarize(stream, (size_t)length, block.count, block.itemsize, statistic, result,
                            scratch);
            fwrite(result, 8, statistic == MOMENTS ? 2 : 1, stdout);
        }
        free(stream), free(scratch), free(block.data);
    }
    return 0;
}
