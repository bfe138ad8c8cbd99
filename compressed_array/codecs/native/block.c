/* Which stream a block gets, and which decoder reads each tag. See block.h. */
#include <math.h>
#include <string.h>

#include "block.h"
#include "layers/layered.h"
#include "multilevel/multilevel.h"
#include "quantize.h"

enum { LONG_RUN = 256 }; /* bytes that are worth decoding straight to their place */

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

/* The processor's own prefetcher loses track of short runs that lie far apart. */
static void copy_runs(const Block *block, uint8_t *flat, int to_flat) {
    enum { LINE = 64, BYTES_AHEAD = 4096 };
    Runs leading;
    uint8_t *ahead = first_run(block, &leading);
    if (leading.bytes < LINE || leading.bytes > BYTES_AHEAD) ahead = NULL;
    for (size_t skipped = 0; ahead && skipped < BYTES_AHEAD; skipped += leading.bytes)
        ahead = next_run(&leading, ahead);
    EACH_RUN (run, runs, block) {
        for (size_t at = 0; ahead && at < runs.bytes + LINE - 1; at += LINE)
            __builtin_prefetch(ahead + at, 0, 2);
        if (ahead) ahead = next_run(&leading, ahead);
        copy_run(to_flat ? flat : run, to_flat ? run : flat, runs.bytes), flat += runs.bytes;
    }
}

static void gather(const Block *block, uint8_t *flat) { copy_runs(block, flat, 1); }

static void scatter(const uint8_t *flat, const Block *block) {
    copy_runs(block, (uint8_t *)flat, 0);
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

static int is_contiguous(const Block *block) {
    Runs runs;
    return first_run(block, &runs), !runs.rank;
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

/* Describe a block as the layers would take it if it were contiguous. Return 0 if they don't. */
static int describe_lanes(const Block *block, Lanes *lanes) {
    size_t parts = block->kind == 'c' ? 2 : 1, size = block->itemsize / parts;
    char kind = block->kind;
    Type type = !kind                                       ? SWAPPED_BYTES
                : kind == 'f' || kind == 'c'                ? FLOATS
                : kind == 'i' || kind == 'm' || kind == 'M' ? SIGNED
                                                            : UNSIGNED;
    *lanes = (Lanes){block->data, count_of(block) * parts, (int)size, type};
    for (int axis = 0; axis <= block->rank; axis++) {
        size_t side = axis < block->rank ? block->shape[axis] : parts;
        if (side == 1) continue;
        if (lanes->rank == MAX_AXES) {
            lanes->shape[1] *= lanes->shape[0], lanes->rank--;
            memmove(lanes->shape, lanes->shape + 1, (MAX_AXES - 1) * sizeof *lanes->shape);
        }
        lanes->shape[lanes->rank++] = side;
    }
    return (size == 1 || size == 2 || size == 4 || size == 8) && lanes->count <= MAX_LANES;
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* An element of 8 or 16 bytes may be complex. */
static size_t most_floats(size_t count, size_t itemsize) {
    return itemsize < 4 ? 0 : itemsize < 8 ? count : 2 * count;
}

static size_t stream_room(size_t count, size_t itemsize) {
    return larger(3 * count * itemsize + 2048, stream_bytes(most_floats(count, itemsize)));
}

static size_t scratch_room(size_t count, size_t itemsize) {
    size_t floats = most_floats(count, itemsize);
    size_t whole = layered_room(count, itemsize < 8 ? itemsize : 8);
    size_t parted = layered_room(floats, itemsize == 16 ? 8 : 4);
    size_t room = count * itemsize + larger(larger(whole, parted), scratch_bytes(floats));
    size_t rows = (count * itemsize / LONG_RUN + 1) * sizeof(uint8_t *);
    return rows + floats ? larger(room, multilevel_scratch_room(count)) : room;
}

static Outcome encode_plainly(const Block *block, int *tag, uint8_t *stream, size_t *length) {
    *tag = is_constant(block) ? CONSTANT_TAG : RAW_TAG;
    *length = block->itemsize * (*tag == RAW_TAG ? count_of(block) : 1);
    if (*tag == RAW_TAG) gather(block, stream);
    else memcpy(stream, block->data, *length);
    return BLOCK_DONE;
}

/* Return whether the floats got a QUANTIZE, SPLIT or CONSTANT stream. */
static int pack_floats(const Block *block, Rounding rounding, int *tag, uint8_t *stream,
                       size_t *length, uint8_t *scratch) {
    Window window;
    describe(block, &window);
    ptrdiff_t result = current_path->encode(&window, rounding, stream, scratch);
    *tag = result == CONSTANT ? CONSTANT_TAG : is_split(stream) ? SPLIT_TAG : QUANTIZE_TAG;
    *length = result == CONSTANT ? block->itemsize : (size_t)result;
    return result != UNSHRUNK;
}

/* `scratch` starts with the room for a copy of the block, where the block may already be. */
static Outcome encode_exactly(const Block *block, unsigned barred, int *tag, uint8_t *stream,
                              size_t *length, uint8_t *scratch) {
    uint8_t *rest = scratch + count_of(block) * block->itemsize;
    Lanes lanes;
    Block flat;
    if (is_constant(block)) return encode_plainly(block, tag, stream, length);
    if (!describe_lanes(block, &lanes))
        return has_native_floats(block) &&
                       pack_floats(block, (Rounding){EXACT}, tag, stream, length, rest)
                   ? BLOCK_DONE
                   : BLOCK_DECLINED;
    if (!is_contiguous(block)) flat = flattened(block, scratch), block = &flat;
    lanes.data = block->data, lanes.barred = barred;
    ptrdiff_t result;
    while ((result = encode_layered(current_path->kernels, &lanes, stream, rest))) {
        if (result > 0) return *tag = LAYERED_TAG, *length = (size_t)result, BLOCK_DONE;
        if (-result == TRY_BLOSC) return BLOCK_DECLINED;
        Rounding rounding = {-result == TRY_QUANTIZE ? ON_STEP : EXACT};
        if (pack_floats(block, rounding, tag, stream, length, rest)) return BLOCK_DONE;
        lanes.barred |= (unsigned)-result;
    }
    return encode_plainly(block, tag, stream, length);
}

static Outcome round_then_encode(const Block *block, Rounding rounding, int *tag, uint8_t *stream,
                                 size_t *length, uint8_t *scratch) {
    Block rounded = flattened(block, scratch);
    Window window;
    describe(&rounded, &window);
    current_path->round(&window, rounding);
    return encode_exactly(&rounded, 0, tag, stream, length, scratch);
}

static Outcome encode_bounded(const Block *block, Encoding encoding, int *tag, uint8_t *stream,
                              size_t *length, uint8_t *scratch) {
    if (is_constant(block)) return encode_plainly(block, tag, stream, length);
    if (!has_native_floats(block)) return BLOCK_DECLINED;
    /* Rounding to a grid would move fill values, and otherwise may do better. Its stream waits
     * beyond the reach of the other. */
    size_t bytes = count_of(block) * block->itemsize;
    uint8_t *rival = stream + bytes + 64;
    int is_rival = !encoding.amount && has_many_repeats(block);
    if (is_rival) {
        Rounding rounding = {TO_STEP};
        frexp(encoding.tolerance * (block->kind == 'c' ? PART_OF_TOLERANCE : 1), &rounding.amount);
        is_rival = round_then_encode(block, rounding, tag, stream, length, scratch) == BLOCK_DONE;
        if (is_rival) memcpy(rival, stream, *length);
    }
    size_t own = multilevel_encode(block, encoding, stream, is_rival ? *length : bytes, scratch);
    if (is_rival && !own) return memcpy(stream, rival, *length), BLOCK_DONE;
    *tag = MULTILEVEL_TAG, *length = own;
    return own ? BLOCK_DONE : BLOCK_DECLINED;
}

static int repeats_one_element(const Block *block) {
    for (int axis = 0; axis < block->rank; axis++)
        if (block->strides[axis] && block->shape[axis] > 1) return 0;
    return 1;
}

static Outcome encode(const Block *block, Encoding encoding, int *tag, uint8_t *stream,
                      size_t *length, uint8_t *scratch) {
    Method method = encoding.method;
    int is_native = has_native_floats(block);
    Block single;
    if (repeats_one_element(block)) single = *block, single.rank = 0, block = &single;
    if (method == AS_RAW) return encode_plainly(block, tag, stream, length);
    if (method == AS_MULTILEVEL)
        return encode_bounded(block, encoding, tag, stream, length, scratch);
    if (method == AS_MULTIPLES && is_native)
        return pack_floats(block, (Rounding){ON_STEP}, tag, stream, length, scratch)
                   ? BLOCK_DONE
                   : encode_exactly(block, TRY_QUANTIZE | ANY_ORIGIN, tag, stream, length, scratch);
    if (method == AS_STEPS || method == AS_MANTISSAS) {
        Rounding rounding = {method == AS_STEPS ? TO_STEP : TO_MANTISSA, encoding.amount};
        if (is_native)
            return pack_floats(block, rounding, tag, stream, length, scratch)
                       ? BLOCK_DONE
                       : round_then_encode(block, rounding, tag, stream, length, scratch);
        if (!block->kind || block->kind == 'f' || block->kind == 'c') return BLOCK_DECLINED;
    }
    return encode_exactly(block, 0, tag, stream, length, scratch);
}

static Outcome decode_lanes(const uint8_t *stream, size_t length, const Block *out,
                            uint8_t *scratch) {
    Lanes lanes;
    Runs first;
    if (!describe_lanes(out, &lanes)) return BLOCK_MALFORMED;
    size_t bytes = lanes.count * lanes.size, rows = 0;
    first_run(out, &first);
    Target target = {first.rank ? scratch : out->data, NULL, lanes.count, first.bytes / lanes.size,
                     lanes.size};
    scratch += bytes + (-(uintptr_t)(scratch + bytes) & 7);
    if (first.rank && first.bytes >= LONG_RUN) {
        target.rows = (uint8_t **)scratch;
        EACH_RUN (run, runs, out) target.rows[rows++] = run;
    }
    scratch += rows * sizeof *target.rows;
    if (!decode_layered(current_path->kernels, stream, length, &target, scratch))
        return BLOCK_MALFORMED;
    if (first.rank && !target.rows) scatter(target.flat, out);
    return BLOCK_DONE;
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
    case MULTILEVEL_TAG:
        if (!has_native_floats(out)) return BLOCK_DECLINED;
        return multilevel_decode(stream, length, out, scratch);
    case QUANTIZE_TAG:
    case SPLIT_TAG:
        if (!has_native_floats(out)) return BLOCK_DECLINED;
        if (!length || is_split(stream) != (tag == SPLIT_TAG)) return BLOCK_MALFORMED;
        describe(out, &window);
        return current_path->decode(stream, length, &window, scratch) ? BLOCK_DONE
                                                                      : BLOCK_MALFORMED;
    case LAYERED_TAG:
        return decode_lanes(stream, length, out, scratch);
    default:
        return BLOCK_DECLINED;
    }
}

const BlockCodec block_codec = {stream_room, scratch_room, encode, decode};
