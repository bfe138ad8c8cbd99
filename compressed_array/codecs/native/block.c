/* Which stream a block gets, and which decoder reads each tag. See block.h. */
#include <string.h>

#include "block.h"
#include "quantize.h"

static size_t count_of(const Block *block) {
    size_t count = 1;
    for (int axis = 0; axis < block->rank; axis++) count *= block->shape[axis];
    return count;
}

static int has_native_floats(const Block *block) {
    size_t size = block->kind == 'c' ? block->itemsize / 2 : block->itemsize;
    return (block->kind == 'f' || block->kind == 'c') && (size == 4 || size == 8);
}

/* Describe a block by its numbers: a complex one has an axis for its parts. */
static void describe(const Block *block, Window *window) {
    int rank = block->rank, parts = block->kind == 'c' ? 2 : 1;
    window->data = block->data, window->itemsize = (int)(block->itemsize / (size_t)parts);
    window->parts = parts, window->rank = rank + 1, window->count = count_of(block) * (size_t)parts;
    for (int axis = 0; axis < rank; axis++)
        window->shape[axis] = block->shape[axis], window->strides[axis] = block->strides[axis];
    window->shape[rank] = (size_t)parts, window->strides[rank] = window->itemsize;
}

/* The block as runs of `bytes` contiguous bytes, which `index` counts along `rank` axes. */
typedef struct {
    const Block *block;
    int rank;
    size_t bytes, index[MAX_BLOCK_RANK];
} Runs;

static uint8_t *first_run(const Block *block, Runs *runs) {
    runs->block = block, runs->rank = block->rank, runs->bytes = block->itemsize;
    while (runs->rank && (block->shape[runs->rank - 1] == 1 ||
                          block->strides[runs->rank - 1] == (ptrdiff_t)runs->bytes))
        runs->bytes *= block->shape[--runs->rank];
    for (int axis = 0; axis < runs->rank; axis++) runs->index[axis] = 0;
    return block->data;
}

static inline uint8_t *next_run(Runs *runs, uint8_t *run) {
    const Block *block = runs->block;
    for (int axis = runs->rank - 1; axis >= 0; axis--) {
        if (++runs->index[axis] < block->shape[axis]) return run + block->strides[axis];
        run -= block->strides[axis] * (ptrdiff_t)(block->shape[axis] - 1);
        runs->index[axis] = 0;
    }
    return NULL;
}

#define EACH_RUN(run, runs, block) \
    Runs runs;                     \
    for (uint8_t *run = first_run(block, &runs); run; run = next_run(&runs, run))

static inline void copy_run(uint8_t *to, const uint8_t *from, size_t bytes) {
    if (bytes == 8) memcpy(to, from, 8);
    else if (bytes == 4) memcpy(to, from, 4);
    else if (bytes == 1) *to = *from;
    else memcpy(to, from, bytes);
}

static void gather(const Block *block, uint8_t *flat) {
    EACH_RUN (run, runs, block) copy_run(flat, run, runs.bytes), flat += runs.bytes;
}

static void scatter(const uint8_t *flat, const Block *block) {
    EACH_RUN (run, runs, block) copy_run(run, flat, runs.bytes), flat += runs.bytes;
}

static int is_constant(const Block *block) {
    size_t size = block->itemsize;
    EACH_RUN (run, runs, block)
        if (memcmp(run, block->data, size) || memcmp(run, run + size, runs.bytes - size)) return 0;
    return 1;
}

static void fill(const uint8_t *element, const Block *block) {
    enum { PATTERN = 4096 };
    const uint8_t *pattern = element;
    size_t ready = block->itemsize;
    if (!ready) return;
    EACH_RUN (run, runs, block)
        for (size_t done = 0; done < runs.bytes;) {
            size_t bytes = runs.bytes - done < ready ? runs.bytes - done : ready;
            copy_run(run + done, pattern, bytes);
            done += bytes;
            if (ready < PATTERN && done > ready) pattern = run, ready = done;
        }
}

/* Return a C-contiguous copy of the block, at `memory`. */
static Block flattened(const Block *block, uint8_t *memory) {
    Block copy = *block;
    size_t stride = block->itemsize;
    for (int axis = block->rank - 1; axis >= 0; stride *= block->shape[axis--])
        copy.strides[axis] = (ptrdiff_t)stride;
    gather(block, copy.data = memory);
    return copy;
}

static size_t most_numbers(size_t count, size_t itemsize) { return itemsize < 8 ? count : 2 * count; }

static size_t stream_room(size_t count, size_t itemsize) {
    return count * itemsize + stream_bytes(most_numbers(count, itemsize));
}

static size_t scratch_room(size_t count, size_t itemsize) {
    return count * itemsize + scratch_bytes(most_numbers(count, itemsize));
}

static Outcome encode_plainly(const Block *block, int *tag, uint8_t *stream, size_t *length) {
    *tag = is_constant(block) ? CONSTANT_TAG : RAW_TAG;
    *length = block->itemsize * (*tag == RAW_TAG ? count_of(block) : 1);
    if (*tag == RAW_TAG) gather(block, stream);
    else memcpy(stream, block->data, *length);
    return BLOCK_DONE;
}

static Outcome encode_floats(const Block *block, Rounding rounding, int *tag, uint8_t *stream,
                             size_t *length, uint8_t *scratch) {
    Window window;
    describe(block, &window);
    ptrdiff_t result = current_path->encode(&window, rounding, stream, scratch);
    if (result != UNSHRUNK) {
        *tag = result == CONSTANT ? CONSTANT_TAG : is_split(stream) ? SPLIT_TAG : QUANTIZE_TAG;
        *length = result == CONSTANT ? block->itemsize : (size_t)result;
        return BLOCK_DONE;
    }
    if (rounding.mode == EXACT)
        return is_constant(block) ? encode_plainly(block, tag, stream, length) : BLOCK_DECLINED;
    Block rounded = flattened(block, scratch);
    describe(&rounded, &window);
    current_path->round(&window, rounding);
    return encode_floats(&rounded, (Rounding){EXACT, 0}, tag, stream, length,
                         scratch + count_of(block) * block->itemsize);
}

static Outcome encode(const Block *block, Encoding encoding, int *tag, uint8_t *stream,
                      size_t *length, uint8_t *scratch) {
    Method method = encoding.method;
    if (method == AS_RAW) return encode_plainly(block, tag, stream, length);
    if (method == AS_MULTILEVEL) return BLOCK_DECLINED;
    RoundingMode mode = method == AS_STEPS ? TO_STEP : method == AS_MANTISSAS ? TO_MANTISSA : EXACT;
    if (has_native_floats(block))
        return encode_floats(block, (Rounding){mode, encoding.amount}, tag, stream, length, scratch);
    int may_be_floats = !block->kind || block->kind == 'f' || block->kind == 'c';
    if (mode != EXACT && may_be_floats) return BLOCK_DECLINED;
    return is_constant(block) ? encode_plainly(block, tag, stream, length) : BLOCK_DECLINED;
}

static Outcome decode(int tag, const uint8_t *stream, size_t length, const Block *out,
                      uint8_t *scratch) {
    Window window;
    switch (tag) {
    case CONSTANT_TAG:
        if (length != out->itemsize) return BLOCK_MALFORMED;
        fill(stream, out);
        return BLOCK_DONE;
    case RAW_TAG:
        if (length != count_of(out) * out->itemsize) return BLOCK_MALFORMED;
        scatter(stream, out);
        return BLOCK_DONE;
    case QUANTIZE_TAG:
    case SPLIT_TAG:
        if (!has_native_floats(out)) return BLOCK_DECLINED;
        if (!length || is_split(stream) != (tag == SPLIT_TAG)) return BLOCK_MALFORMED;
        describe(out, &window);
        return current_path->decode(stream, length, &window, scratch) ? BLOCK_DONE : BLOCK_MALFORMED;
    default:
        return BLOCK_DECLINED;
    }
}

const BlockCodec block_codec = {stream_room, scratch_room, encode, decode};
