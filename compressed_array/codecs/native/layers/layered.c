/* The start of a stream, the choice among layers, and the simplest of them. */
#include "layers.h"

enum { SHORTEST_SURVEYED = 32 };

void put_number(Coder *coder, uint64_t number) {
    for (; number >= 128; number >>= 7) put_byte(coder, (uint8_t)number | 128);
    put_byte(coder, (unsigned)number);
}

uint64_t take_number(Coder *coder, uint64_t least, uint64_t most) {
    uint64_t number = 0;
    for (int shift = 0, byte = 128; byte >= 128; shift += 7) {
        byte = *advance(coder, 1);
        require(coder, shift < 63 || byte <= 1);
        number |= (uint64_t)(byte & 127) << shift;
    }
    require(coder, least <= number && number <= most);
    return number;
}

void write_stored(Coder *coder, const uint8_t *lanes, size_t bytes) {
    put_byte(coder, STORED);
    memcpy(advance(coder, bytes), lanes, bytes);
}

void keep_shorter(Coder *coder, uint8_t *first, const uint8_t *second) {
    size_t first_length = (size_t)(second - first), second_length = (size_t)(coder->at - second);
    if (second_length < first_length) memmove(first, second, second_length);
    coder->at = first + smaller(first_length, second_length);
}

static void read_stored(Coder *coder, int size, size_t count, uint8_t *out) {
    memcpy(out, advance(coder, count * size), count * size);
}

int write_uniform(Coder *coder, int size, const uint8_t *lanes, size_t count) {
    if (memcmp(lanes, lanes + size, (count - 1) * size)) return 0;
    put_byte(coder, UNIFORM);
    memcpy(advance(coder, size), lanes, size);
    return 1;
}

static void read_uniform(Coder *coder, int size, size_t count, uint8_t *out) {
    coder->kernels->fill_runs(size, (uint32_t[]){0, (uint32_t)count}, advance(coder, size), 1, out);
}

/* Swapped bytes come with no type. Measured floats have exponents that few integers would give. */
static void write_swapped(Coder *coder, const Lanes *lanes) {
    int size = lanes->size, floats = 0, integers = 0;
    uint8_t *native = reserve(coder, lanes->count * size);
    coder->kernels->swap_bytes(size, lanes->data, lanes->count, native);
    for (size_t k = 0; size > 2 && k < 64; k++) {
        double value = fabs(value_of(size, get(size, native, scattered(k, lanes->count))));
        floats += value > 0x1p-80 && value < 0x1p80, integers += value > 0 && value <= 0x1p-80;
    }
    Lanes inner = below(SWAPPED, lanes, native, size, floats > integers ? FLOATS : SIGNED);
    put_byte(coder, SWAPPED);
    write_lanes(coder, &inner);
}

static void read_swapped(Coder *coder, int size, size_t count, uint8_t *out) {
    require(coder, size > 1);
    read_lanes(coder, size, count, out);
    coder->kernels->swap_bytes(size, out, count, out);
}

static void choose_layer(Coder *coder, const Lanes *lanes) {
    if (write_uniform(coder, lanes->size, lanes->data, lanes->count)) return;
    if (lanes->count * lanes->size <= 16) {
        write_stored(coder, lanes->data, lanes->count * lanes->size);
        return;
    }
    if (lanes->type == SWAPPED_BYTES) return write_swapped(coder, lanes);
    Survey *survey = reserve(coder, sizeof *survey);
    take_survey(lanes, (size_t)(1.75 * sqrt((double)lanes->count)) + 8, survey);
    int is_long = lanes->count >= SHORTEST_SURVEYED;
    /* Two values pack into a bit each, which is quicker than runs, and as small as short ones. */
    if (is_long && (write_repeated(coder, lanes, survey) || write_equal_rows(coder, lanes) ||
                    write_sparse(coder, lanes, survey) ||
                    write_runs(coder, lanes, survey, survey->distinct <= 2 ? 10 : 16) ||
                    write_channels(coder, lanes, survey)))
        return;
    if (!(lanes->barred & TRY_BLOSC) && is_like_text(lanes, survey)) refer(coder, lanes, TRY_BLOSC);
    if (is_long && (write_copied(coder, lanes, survey) || write_columns(coder, lanes))) return;
    /* What these lanes are turned into will have no copies either. */
    Lanes searched = *lanes;
    searched.barred |= 1u << COPIED;
    (lanes->type == FLOATS ? write_floats : write_integers)(coder, &searched, survey);
}

void write_lanes(Coder *coder, const Lanes *lanes) {
    uint8_t *start = coder->at, *free = coder->free;
    size_t bytes = lanes->count * lanes->size;
    if (!bytes) return;
    if (++coder->depth <= DEEPEST_SURVEY) choose_layer(coder, lanes);
    if (coder->at == start || (size_t)(coder->at - start) > bytes + 1)
        coder->at = start, write_stored(coder, lanes->data, bytes);
    coder->depth--, coder->free = free;
}

Part part_of_rows(const Target *target, size_t first, size_t end) {
    uint32_t length = (uint32_t)target->length, column = (uint32_t)first % length;
    uint8_t *data = target->rows[(uint32_t)first / length] + column * target->size;
    return (Part){data, first, smaller(length - column, end - first)};
}

const uint8_t *take_padded(Coder *coder, size_t bytes) {
    const uint8_t *start = advance(coder, bytes);
    if (start - coder->start >= 8 && coder->end - coder->at >= CHUNK) return start;
    return memcpy(reserve_padded(coder, bytes), start, bytes);
}

void read_lanes(Coder *coder, int size, size_t count, uint8_t *out) {
    static Reader *const readers[LAYER_COUNT] = {
        read_stored, read_uniform,    read_planes,  read_huffman,  read_grouped, read_predicted,
        read_scaled, read_dictionary, read_runs,    read_repeated, read_columns, read_patched,
        read_nudged, read_lattice,    read_ordered, read_swapped,  read_widened, read_copied};
    uint8_t *free = coder->free;
    if (!count) return;
    require(coder, ++coder->depth <= MAX_DEPTH);
    unsigned takes_rows = 1 << PREDICTED | 1 << SCALED | 1 << DICTIONARY | 1 << PATCHED |
                          1 << NUDGED | 1 << LATTICE | 1 << WIDENED;
    Layer layer = *advance(coder, 1);
    require(coder, layer < LAYER_COUNT);
    uint8_t *flat = out || takes_rows >> layer & 1 ? out : coder->target->flat;
    readers[layer](coder, size, count, flat);
    if (flat != out)
        EACH_PART (part, 0, count) memcpy(part.data, flat + part.first * size, part.count * size);
    coder->depth--, coder->free = free;
}

uint8_t *read_list(Coder *coder, int size, size_t count) {
    uint8_t *list = coder->padded = reserve_padded(coder, count * size);
    read_lanes(coder, size, count, list);
    coder->padded = NULL;
    return list;
}

static void begin(Coder *coder, const Kernels *kernels, uint8_t *scratch, size_t room) {
    coder->kernels = kernels, coder->depth = 0, coder->padded = NULL;
    coder->free = scratch + (-(uintptr_t)scratch & 63), coder->last = coder->free + room - 64;
}

ptrdiff_t encode_layered(const Kernels *kernels, const Lanes *lanes, uint8_t *stream,
                         uint8_t *scratch) {
    Coder coder;
    size_t bytes = lanes->count * lanes->size;
    /* What is held back is for the reader's padded copies of parts of the stream. */
    begin(&coder, kernels, scratch, layered_room(lanes->count, lanes->size) - bytes - (128 << 10));
    coder.at = stream, coder.end = stream + 3 * bytes + 2048;
    switch (sigsetjmp(coder.exit, 0)) {
    case 0: break;
    case TRY_QUANTIZE: return -TRY_QUANTIZE;
    case TRY_SPLIT: return -TRY_SPLIT;
    case TRY_BLOSC: return -TRY_BLOSC;
    default: return 0;
    }
    put_number(&coder, lanes->count * 16 + lanes->size);
    choose_layer(&coder, lanes);
    return (size_t)(coder.at - stream) < bytes - bytes / 32 ? coder.at - stream : 0;
}

int decode_layered(const Kernels *kernels, const uint8_t *stream, size_t length,
                   const Target *target, uint8_t *scratch) {
    Coder coder;
    size_t count = target->count;
    int size = target->size;
    if (count > MAX_LANES) return 0;
    begin(&coder, kernels, scratch, layered_room(count, size));
    if (sigsetjmp(coder.exit, 0)) return 0;
    coder.start = coder.at = (uint8_t *)stream, coder.end = coder.at + length;
    take_number(&coder, count * 16 + size, count * 16 + size);
    coder.target = target;
    read_lanes(&coder, size, count, target->rows ? NULL : target->flat);
    return coder.at == coder.end;
}
