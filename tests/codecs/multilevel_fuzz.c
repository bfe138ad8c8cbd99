/* A libFuzzer target for the multilevel codec. An input is settings and then bytes, which are
 * decoded as a stream and also encoded as values. Every buffer has exactly the room promised. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "multilevel/multilevel.h"
#include "quantize.h"

#ifdef __x86_64__
#define HAS_AVX2 __builtin_cpu_supports("avx2")
#else
#define HAS_AVX2 0
#endif

static Path path;
const Path *current_path = &path;

typedef struct {
    uint8_t flags, planes, rows, length[2], tolerance;
} Settings;

enum { SINGLE = 1, AS_COMPLEX = 2, SMOOTHED = 4, MOST_VALUES = 20000 };

static double number_at(const uint8_t *values, size_t size, size_t i) {
    return size == 4 ? ((const float *)values)[i] : ((const double *)values)[i];
}

static void require(int condition) {
    if (!condition) abort();
}

static Outcome decode(const uint8_t *bytes, size_t length, const Block *out, uint8_t *scratch) {
    uint8_t *stream = memcpy(malloc(length + !length), bytes, length);
    Outcome outcome = multilevel_decode(stream, length, out, scratch);
    free(stream);
    return outcome;
}

/* The bytes themselves, or a walk by steps of their size with a gap at each 0. */
static void make_values(const uint8_t *bytes, size_t length, int smoothed, size_t size,
                        size_t count, uint8_t *values) {
    double sum = 0;
    for (size_t i = 0; i < count * size && !smoothed; i++) values[i] = bytes[i % length];
    for (size_t i = 0; i < count && smoothed; i++) {
        double value = bytes[i % length] ? sum += (int8_t)bytes[i % length] / 7.0 : NAN;
        if (size == 4) ((float *)values)[i] = (float)value;
        else ((double *)values)[i] = value;
    }
}

/* Both paths give the same stream, and it keeps the bound and the fill. */
static void round_trip(Block block, size_t size, size_t count, double tolerance, uint8_t *scratch) {
    Encoding encoding = {AS_MULTILEVEL, 1, tolerance, {1.0}};
    uint8_t *values = block.data, *streams[2];
    size_t lengths[2];
    for (int k = 0; k < 2; k++) {
        path.name = k && HAS_AVX2 ? "avx2" : "portable";
        streams[k] = malloc(count * size + 8);
        lengths[k] = multilevel_encode(&block, encoding, streams[k], count * size, scratch);
    }
    require(lengths[0] == lengths[1] && !memcmp(streams[0], streams[1], lengths[0]));
    block.data = malloc(count * size);
    require(!lengths[0] || decode(streams[0], lengths[0], &block, scratch) == BLOCK_DONE);
    for (size_t i = 0; i < count && lengths[0]; i++) {
        double before = number_at(values, size, i), after = number_at(block.data, size, i);
        require(!memcmp(values + i * size, block.data + i * size, size) ||
                (fabsl((long double)before - after) <= tolerance && before != 1 && after != 1));
    }
    free(block.data), free(streams[0]), free(streams[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    Settings settings;
    if (length <= sizeof settings) return 0;
    memcpy(&settings, data, sizeof settings);
    data += sizeof settings, length -= sizeof settings;
    size_t size = settings.flags & SINGLE ? 4 : 8, parts = settings.flags & AS_COMPLEX ? 2 : 1;
    size_t row = 1u + settings.length[0] + 256u * settings.length[1], item = size * parts;
    size_t planes = 1u + settings.planes, rows = 1u + settings.rows, count = planes * rows * row;
    if (count > MOST_VALUES) return 0;
    Block block = {malloc(count * item), parts == 2 ? 'c' : 'f', item, 3, {planes, rows, row}};
    block.strides[2] = (ptrdiff_t)item, block.strides[1] = (ptrdiff_t)(row * item);
    block.strides[0] = (ptrdiff_t)(rows * row * item);
    uint8_t *scratch = malloc(multilevel_scratch_room(count));

    path.name = "portable";
    decode(data, length, &block, scratch);
    if (HAS_AVX2) path.name = "avx2", decode(data, length, &block, scratch);
    int smoothed = settings.flags & SMOOTHED;
    make_values(data, length, smoothed, size, count * parts, block.data);
    int exponent =
        smoothed ? settings.tolerance % 40 - 30 : (settings.tolerance - 128) * (size == 4 ? 1 : 7);
    round_trip(block, size, count * parts, ldexp(1.3, exponent), scratch);
    free(scratch), free(block.data);
    return 0;
}
