/* A libFuzzer harness. test_builds.py builds it, and its docstring says how to run it for longer.
 *
 * An input is 8 bytes of settings and a body. The body is first read as a stream, on which all
 * paths must agree. It is then repeated into a block of floats, which must survive encoding.
 * Half the inputs do the same through `BlockCodec`, with LAYERED streams and any kind of number. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "block.h"
#include "quantize.h"

enum { SETTINGS = 8, MAX_COUNT = 5000 };

static Window new_block(const uint8_t *settings, int with_gaps) {
    Window block = {.itemsize = settings[0] & 1 ? 4 : 8, .parts = 1, .rank = 3, .count = 1};
    size_t shape[3] = {settings[1] + 1u, settings[2] + 1u,
                       settings[3] + 256u * (settings[4] & 7) + 1};
    size_t bytes = (size_t)block.itemsize;
    for (int axis = 2; axis >= 0; axis--) {
        block.count *= block.shape[axis] = shape[axis];
        block.strides[axis] = (ptrdiff_t)(bytes + (with_gaps && axis == 1));
        bytes += (shape[axis] - 1) * (size_t)block.strides[axis];
        if (with_gaps && axis == 1) bytes += 1;
    }
    block.data = block.count <= MAX_COUNT ? malloc(bytes) : NULL;
    return block;
}

static void assert_same(const Window *flat, const Window *block) {
    size_t row = block->shape[2] * (size_t)block->itemsize;
    for (size_t i = 0; i < block->shape[0]; i++)
        for (size_t j = 0; j < block->shape[1]; j++)
            assert(!memcmp(flat->data + i * flat->strides[0] + j * flat->strides[1],
                           block->data + i * block->strides[0] + j * block->strides[1], row));
}

static void check_decoding(const uint8_t *stream, size_t length, Statistic statistic, Window *flat,
                           Window *block, uint8_t *scratch) {
    const Path *first = supported_path(0), *path;
    double expected[2] = {0}, found[2] = {0};
    int valid = first->decode(stream, length, flat, scratch);
    first->summarize(stream, length, flat->count, flat->itemsize, statistic, expected, scratch);
    for (int index = 0; (path = supported_path(index)); index++) {
        assert(path->decode(stream, length, block, scratch) == valid);
        assert(path->summarize(stream, length, flat->count, flat->itemsize, statistic, found,
                               scratch) == valid);
        if (valid) assert_same(flat, block);
        uint8_t element[8];
        size_t size = (size_t)flat->itemsize, place = flat->count - 1 - length % 97 % flat->count;
        assert(path->pick(stream, length, flat->count, (int)size, place, element, scratch) ==
               valid);
        assert(!valid || !memcmp(element, flat->data + place * size, size));
        for (int k = 0; k < 2; k++)
            assert(found[k] == expected[k] || (isnan(found[k]) && isnan(expected[k])));
    }
}

static void check_encoding(Rounding rounding, Window *flat, Window *block, uint8_t *scratch) {
    const Path *first = supported_path(0), *path;
    uint8_t *expected = malloc(stream_bytes(flat->count)),
            *found = malloc(stream_bytes(flat->count));
    size_t size = (size_t)flat->itemsize;
    ptrdiff_t length = first->encode(flat, rounding, expected, scratch);
    for (int index = 1; (path = supported_path(index)); index++) {
        assert(path->encode(flat, rounding, found, scratch) == length);
        assert(length <= 0 || !memcmp(found, expected, (size_t)length));
    }
    first->round(flat, rounding);
    if (length > 0) {
        assert(first->decode(expected, (size_t)length, block, scratch));
        assert_same(flat, block);
    }
    for (size_t i = 0; length == CONSTANT && i < flat->count; i++)
        assert(!memcmp(flat->data + i * size, expected, size));
    free(expected), free(found);
}

/* What scratch memory held before must not matter. */
static uint8_t *dirty(uint8_t *memory, size_t bytes, int path) {
    current_path = supported_path(path);
    return memset(memory, path ? 0xFF : 0, bytes < 1 << 18 ? bytes : 1 << 18);
}

static void check_layers(const uint8_t *settings, const uint8_t *body, size_t length) {
    Block block = {
        .kind = "\0iuf"[settings[0] >> 2 & 3],
        .itemsize = 1u << (settings[0] & 3),
        3,
        {settings[1] + 1u, settings[2] + 1u, settings[3] + 256u * (settings[4] & 31) + 1}};
    size_t count = 1;
    for (int axis = 2; axis >= 0; count *= block.shape[axis--])
        block.strides[axis] = (ptrdiff_t)(count * block.itemsize);
    if (count > MAX_COUNT) return;
    if (block.itemsize == 1) block.kind = 'u';
    size_t bytes = count * block.itemsize, room = block_codec.scratch_room(count, block.itemsize);
    size_t stream_room = block_codec.stream_room(count, block.itemsize), lengths[2];
    uint8_t *scratch = malloc(room), *streams[] = {malloc(stream_room), malloc(stream_room)};
    Block out = block;
    block.data = malloc(bytes), out.data = malloc(bytes);

    Outcome outcome =
        block_codec.decode(LAYERED_TAG, body, length, &block, dirty(scratch, room, 0));
    for (int path = 1; supported_path(path); path++) {
        assert(block_codec.decode(LAYERED_TAG, body, length, &out, dirty(scratch, room, path)) ==
               outcome);
        assert(outcome != BLOCK_DONE || !memcmp(block.data, out.data, bytes));
    }
    for (size_t i = 0; outcome != BLOCK_DONE && i < bytes; i++) block.data[i] = body[i % length];

    Encoding encoding = {settings[5] & 1 ? AS_MULTIPLES : AS_LOSSLESS};
    for (int path = 0, tags[2]; supported_path(path); path++) {
        int k = path > 0;
        outcome = block_codec.encode(&block, encoding, tags + k, streams[k], lengths + k,
                                     dirty(scratch, room, path));
        if (outcome == BLOCK_DECLINED && block.itemsize == 1 && !path) break; /* text */
        assert(outcome == BLOCK_DONE);
        assert(tags[k] == *tags && lengths[k] == *lengths && *lengths <= bytes);
        assert(!memcmp(streams[k], *streams, *lengths));
        assert(block_codec.decode(*tags, *streams, *lengths, &out, scratch) == BLOCK_DONE);
        assert(!memcmp(block.data, out.data, bytes));
    }
    free(scratch), free(streams[0]), free(streams[1]), free(block.data), free(out.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *settings, size_t size) {
    if (size <= SETTINGS) return 0;
    const uint8_t *body = settings + SETTINGS;
    size_t length = size - SETTINGS;
    if (settings[0] & 128) return check_layers(settings, body, length), 0;
    Window flat = new_block(settings, 0), block = new_block(settings, settings[0] >> 1 & 1);
    if (!flat.data) return 0;
    uint8_t *scratch = malloc(scratch_bytes(flat.count));
    check_decoding(body, length, settings[0] >> 2 & 3, &flat, &block, scratch);

    Rounding rounding = {settings[5] % 3, settings[6] + 256 * settings[7]};
    rounding.amount =
        rounding.mode == TO_STEP ? (rounding.amount + 1073) % 2098 - 1073 : rounding.amount % 64;
    /* A valid stream has left smooth values, which reach more of the encoder than its bytes do. */
    if (!supported_path(0)->decode(body, length, &flat, scratch))
        for (size_t i = 0; i < flat.count * (size_t)flat.itemsize; i++)
            flat.data[i] = body[i % length];
    check_encoding(rounding, &flat, &block, scratch);
    free(scratch), free(flat.data), free(block.data);
    return 0;
}
