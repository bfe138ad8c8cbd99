/* Blocks to pieces, and the layout of a piece's stream. See multilevel.h. */
#include "piece.h"
#include "../quantize.h"

enum { PLAIN, PATCHED }; /* a stream's first byte */
enum { LENGTH_BYTES = 4, MOST_HEADER_BYTES = 1024, FIRST_LEVEL = 4 };

static const MultilevelPath *chosen_path(void) {
#ifdef __x86_64__
    if (strcmp(current_path->name, "portable")) return &multilevel_avx2;
#endif
    return &multilevel_portable;
}

static const Kernels *kernels_for(const Piece *piece) {
    return chosen_path()->kernels[is_wide(piece)];
}

static size_t count_of(const Block *block) {
    size_t count = 1;
    for (int axis = 0; axis < block->rank; axis++) count *= block->shape[axis];
    return count;
}

/* At worst three copies of the values, and eight numbers of 32 bits for each. */
size_t multilevel_scratch_room(size_t count) {
    return 56 * (count < MOST_IN_PIECE ? count : MOST_IN_PIECE) + 96 * 1024;
}

/* Axes of length 1 are dropped, and all but the last two of the others are merged. */
static void start_piece(Piece *piece, const Block *block) {
    *piece = (Piece){.size = block->itemsize, .count = count_of(block), .shape = {1, 1, 1}};
    for (int axis = block->rank - 1, own = 2; axis >= 0; axis--) {
        piece->shape[own] *= block->shape[axis];
        own -= own && block->shape[axis] > 1;
    }
}

static void write_weights(Bits *bits, const int *weights, int count) {
    int any = 0;
    for (int k = 0; k < count; k++) any |= weights[k];
    put_bits(bits, any != 0, 1);
    for (int k = 0; k < count && any; k++) put_signed(bits, weights[k], 4);
}

static void read_weights(Bits *bits, int *weights, int count) {
    if (!take_bits(bits, 1)) return;
    for (int k = 0; k < count; k++) weights[k] = take_signed(bits, 4, 0, -MOST_WEIGHT, MOST_WEIGHT);
}

static int weights_across(const Pass *pass) {
    return pass->shape[pass->axis == 0] > 1 ? ACROSS : 2;
}

static int has_weights(const Pass *pass) { return pass->shape[pass->axis] >= SHORTEST_AXIS; }

void write_passes(Bits *bits, const Piece *piece) {
    put_word(bits, word_of(piece->unit, piece->size), piece->size);
    put_bits(bits, (uint64_t)piece->step - 1, 6);
    put_bits(bits, (uint64_t)piece->on_lattice, 1);
    put_number(bits, piece->root, 8);
    int step = piece->step, level = FIRST_LEVEL;
    for (const Pass *pass = piece->passes; pass < piece->passes + piece->pass_count; pass++) {
        put_bits(bits, (uint64_t)pass->axis, 2);
        put_bits(bits, (uint64_t)pass->ghosts, 3);
        put_number(bits, (uint64_t)(step - pass->step), 0), step = pass->step;
        put_bits(bits, pass->level > 0, 1);
        if (pass->level) put_signed(bits, pass->level - level, 1), level = pass->level;
        if (!has_weights(pass)) continue;
        write_weights(bits, pass->along, ALONG);
        write_weights(bits, pass->across, weights_across(pass));
    }
}

static int read_passes(Bits *bits, Piece *piece) {
    piece->unit = float_of(take_word(bits, piece->size), piece->size);
    piece->step = (int)take_bits(bits, 6) + 1;
    piece->on_lattice = (int)take_bits(bits, 1);
    piece->root = take_number(bits, 8);
    if (!(piece->unit > 0 && piece->unit < INFINITY && units_in(piece) <= MOST_UNITS)) return 0;
    Grid grid = grid_of(piece);
    for (int step = piece->step, level = FIRST_LEVEL; !is_root(&grid);) {
        int axis = (int)take_bits(bits, 2), ghosts = (int)take_bits(bits, 3);
        uint64_t fall = take_number(bits, 0);
        if (axis > 2 || !may_refine(grid.shape, axis) || fall >= (uint64_t)step) return 0;
        Pass *pass = piece->passes + piece->pass_count++;
        *pass = coarsen(&grid, axis);
        pass->ghosts = ghosts, pass->step = step -= (int)fall;
        if (take_bits(bits, 1)) pass->level = level = take_signed(bits, 1, level, 1, MOST_LEVEL);
        if (has_weights(pass)) {
            read_weights(bits, pass->along, ALONG);
            read_weights(bits, pass->across, weights_across(pass));
        }
    }
    return piece->pass_count && !is_overrun(bits);
}

static const void *gather(const Block *block, size_t count, Arena *arena) {
    Lines lines;
    first_line(&lines, block);
    size_t size = block->itemsize;
    int is_packed = lines.stride == (ptrdiff_t)size;
    if (is_packed && lines.length == count && (uintptr_t)lines.start % size == 0)
        return lines.start;
    uint8_t *dense = take_room(arena, count * size), *next = dense;
    Lines ahead = lines_ahead(&lines);
    do {
        fetch_line(&ahead);
        if (is_packed) memcpy(next, lines.start, lines.length * size);
        for (ptrdiff_t i = 0; !is_packed && i < (ptrdiff_t)lines.length; i++)
            if (size == 4) memcpy(next + 4 * i, lines.start + i * lines.stride, 4);
            else memcpy(next + 8 * i, lines.start + i * lines.stride, 8);
        next += lines.length * size;
    } while (next_line(&lines));
    return dense;
}

static int may_meet_fill(const Piece *piece, Bound bound) {
    for (int k = 0; k < bound.kept_count; k++) {
        double fill = rounded_to(piece->size, bound.kept[k]);
        if (fill > piece->low && fill < piece->high) return 1;
    }
    return 0;
}

/* A value that would come back as a fill value becomes an exception too. */
static void avoid_fills(const Piece *piece, Bound bound, const void *decoded, uint8_t *ordinary) {
    size_t size = piece->size;
    uint64_t missing = word_of(NAN, size);
    for (int k = 0; k < bound.kept_count; k++) {
        double fill = rounded_to(size, bound.kept[k]);
        for (size_t i = 0; i < piece->count; i++)
            if (float_at(decoded, size, i) == fill) memcpy(ordinary + i * size, &missing, size);
    }
}

static int encode_piece(const Block *block, Bound bound, Bits *bits, Arena arena) {
    const MultilevelPath *path = chosen_path();
    Piece piece;
    start_piece(&piece, block);
    size_t count = piece.count, size = piece.size;
    const void *values = gather(block, count, &arena);
    uint8_t *copy = take_room(&arena, count * size);
    const void *ordinary = survey_piece(path, values, bound, &piece, copy);
    if (!ordinary) return 0;
    put_word(bits, word_of(piece.low, size), size), put_word(bits, word_of(piece.high, size), size);
    uint32_t *edges = take_room(&arena, (count + 1) * sizeof *edges);
    size_t edge_count = ordinary == values ? 0 : path->find_edges(ordinary, count, size, edges);
    if (piece.low < piece.high) {
        size_t exceptions = 0;
        for (size_t k = 0; k < edge_count; k += 2) exceptions += edges[k + 1] - edges[k];
        piece.is_sparse = count - exceptions < 2 * edge_count;
        void *decoded = may_meet_fill(&piece, bound) ? take_room(&arena, count * size) : NULL;
        kernels_for(&piece)->encode(&piece, ordinary, bits, decoded, arena);
        if (decoded) {
            if (ordinary != copy) memcpy(copy, ordinary, count * size);
            avoid_fills(&piece, bound, decoded, copy);
            edge_count = path->find_edges(copy, count, size, edges);
        }
    }
    write_exceptions(bits, &piece, values, edges, edge_count);
    put_bits(bits, 0, (int)(-bits->position % 8));
    return !is_overrun(bits);
}

static int decode_piece(const uint8_t *stream, size_t length, const Block *out, Arena arena) {
    Piece piece;
    start_piece(&piece, out);
    if (length > piece.count * piece.size + MOST_HEADER_BYTES) return 0;
    /* Damaged symbols may read on past the end before that is noticed. */
    uint8_t *copy = take_room(&arena, length + STRETCH);
    memset((uint8_t *)memcpy(copy, stream, length) + length, 0, 8);
    Bits bits = {copy, 0, 8 * length};
    uint64_t low = take_word(&bits, piece.size);
    piece.low = float_of(low, piece.size);
    piece.high = float_of(take_word(&bits, piece.size), piece.size);
    if (!(piece.low <= piece.high)) return 0;
    if (piece.low == piece.high) fill_piece(out, low);
    else if (!read_passes(&bits, &piece) || !kernels_for(&piece)->decode(&piece, &bits, out, arena))
        return 0;
    read_exceptions(&bits, &piece, out, arena);
    return !is_overrun(&bits) && bits.end - bits.position < 8;
}

/* Cut a complex block into its parts, and a large one across its longest axis. */
static int halve(const Block *block, Block halves[2]) {
    halves[0] = halves[1] = *block;
    if (block->kind == 'c') {
        for (int k = 0; k < 2; k++) halves[k].kind = 'f', halves[k].itemsize /= 2;
        halves[1].data += block->itemsize / 2;
        return 1;
    }
    int axis = 0;
    for (int other = 1; other < block->rank; other++)
        if (block->shape[other] > block->shape[axis]) axis = other;
    halves[1].shape[axis] -= halves[0].shape[axis] /= 2;
    halves[1].data += (ptrdiff_t)halves[0].shape[axis] * block->strides[axis];
    return count_of(block) > MOST_IN_PIECE;
}

static size_t encode_within(const Block *block, Bound bound, uint8_t *stream, size_t room,
                            uint8_t *scratch) {
    Block halves[2];
    if (!halve(block, halves)) {
        size_t most = count_of(block) * block->itemsize + MOST_HEADER_BYTES;
        Bits bits = {stream, 0, 8 * (room < most ? room : most)};
        return encode_piece(block, bound, &bits, (Arena){scratch}) ? bits.position / 8 : 0;
    }
    if (block->kind == 'c') bound.tolerance *= PART_OF_TOLERANCE;
    if (room < LENGTH_BYTES) return 0;
    uint8_t *body = stream + LENGTH_BYTES;
    uint32_t first = (uint32_t)encode_within(halves, bound, body, room -= LENGTH_BYTES, scratch);
    size_t second =
        first ? encode_within(halves + 1, bound, body + first, room - first, scratch) : 0;
    memcpy(stream, &first, LENGTH_BYTES);
    return second ? LENGTH_BYTES + first + second : 0;
}

static int decode_within(const uint8_t *stream, size_t length, const Block *out, uint8_t *scratch) {
    Block halves[2];
    if (!halve(out, halves)) return decode_piece(stream, length, out, (Arena){scratch});
    if (length < LENGTH_BYTES) return 0;
    size_t first = word_at(stream, LENGTH_BYTES, 0);
    stream += LENGTH_BYTES, length -= LENGTH_BYTES;
    return first <= length && decode_within(stream, first, halves, scratch) &&
           decode_within(stream + first, length - first, halves + 1, scratch);
}

size_t multilevel_encode(const Block *block, Encoding encoding, uint8_t *stream, size_t limit,
                         uint8_t *scratch) {
    Bound bound = {encoding.tolerance, encoding.kept, encoding.amount};
    size_t length = encode_within(block, bound, stream + 1, limit - 2, scratch);
    stream[0] = PLAIN;
    return length ? 1 + length : 0;
}

Outcome multilevel_decode(const uint8_t *stream, size_t length, const Block *out,
                          uint8_t *scratch) {
    if (length && stream[0] == PATCHED) return BLOCK_DECLINED;
    int is_sound =
        length && stream[0] == PLAIN && decode_within(stream + 1, length - 1, out, scratch);
    return is_sound ? BLOCK_DONE : BLOCK_MALFORMED;
}

int has_many_repeats(const Block *block) {
    enum { SAMPLES = 32 };
    int axis = block->rank - 1, repeats = 0;
    while (axis && block->shape[axis] == 1) axis--;
    for (size_t n = 0; n < SAMPLES && block->shape[axis] > 1; n++) {
        const uint8_t *element = block->data;
        for (int k = 0; k <= axis; k++)
            element +=
                (ptrdiff_t)scattered(n, k % 3, block->shape[k] - (k == axis)) * block->strides[k];
        const uint8_t *next = element + block->strides[axis];
        size_t size = block->itemsize; /* zeros of both signs are equal too */
        repeats += !memcmp(element, next, size) ||
                   (block->kind == 'f' && float_at(element, size, 0) == float_at(next, size, 0));
    }
    return 4 * repeats > 3 * SAMPLES;
}
