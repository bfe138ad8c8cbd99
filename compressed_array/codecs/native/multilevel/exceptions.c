/* The values that are stored apart and exactly: where their runs start and stop, and their bytes.
 * Each edge is placed from one in the row or plane before it, since coasts and holes continue. */
#include "piece.h"

enum { NEAR_CODES = 3, SKIP = 3, FRESH = 4, FARTHEST_MOVE = 24 };

/* Finds the earlier edge of the same kind that the next one is placed from. */
typedef struct {
    const uint32_t *edges;
    size_t row, plane, lag, cursor;
} Guide;

static Guide guide_for(const Piece *piece, const uint32_t *edges, int by_planes) {
    size_t row = piece->shape[2];
    return (Guide){edges, row, by_planes ? row * piece->shape[1] : row, row, 0};
}

/* Return the index of the first guide that suggests a place from `least` on; `next` or more if
 * none. */
static size_t first_guide(Guide *guide, size_t next, size_t least) {
    if (least >= guide->plane && guide->lag != guide->plane)
        guide->lag = guide->plane, guide->cursor = 0;
    while (guide->cursor < next && guide->edges[guide->cursor] + guide->lag < least)
        guide->cursor++;
    return guide->cursor + ((guide->cursor ^ next) & 1);
}

static void write_edges(Bits *bits, Guide guide, size_t count) {
    for (size_t next = 0, least = 0; next < count; least = guide.edges[next++] + 1) {
        int64_t edge = guide.edges[next], move = 0;
        size_t at = first_guide(&guide, next, least), first = at;
        for (; at < next; at += 2) {
            move = edge - guide.edges[at] - (int64_t)guide.lag;
            int64_t further =
                at + 2 < next ? edge - guide.edges[at + 2] - (int64_t)guide.lag : move;
            if (fold_sign(further) >= fold_sign(move)) break;
        }
        uint64_t gap = (uint64_t)edge - least, code = fold_sign(move);
        code += code < NEAR_CODES ? 0 : 2;
        int guided = 5 * (int)(at - first) / 2 + 2 * bit_length(code + 1);
        if (at < next && guided <= 6 + 2 * bit_length(gap + 4) - 2) {
            for (; first < at; first += 2) put_number(bits, SKIP, 0);
            put_number(bits, code, 0);
            continue;
        }
        if (first < next) put_number(bits, FRESH, 0);
        put_number(bits, gap, 2);
    }
}

static void read_edges(Bits *bits, Guide guide, uint32_t *edges, size_t count, size_t last) {
    for (size_t next = 0, least = 0; next < count; least = edges[next++] + 1) {
        size_t at = first_guide(&guide, next, least);
        uint64_t code = FRESH, edge;
        while (at < next && (code = take_number(bits, 0)) == SKIP) at += 2;
        if (code == FRESH || code == SKIP) edge = least + take_number(bits, 2);
        else
            edge =
                edges[at] + guide.lag + (uint64_t)unfold_sign(code - (code < NEAR_CODES ? 0 : 2));
        if (edge < least || edge > last || is_overrun(bits)) return spoil(bits);
        edges[next] = (uint32_t)edge;
    }
}

/* A value that was the last but one costs a bit, so two kinds of missing value may be mixed. */
typedef struct {
    uint64_t word, older;
    size_t count;
} Repeat;

/* Return whether the value had to be spelled out. */
static int write_repeat(Bits *bits, Repeat *repeat, uint64_t before, size_t size) {
    int is_new = repeat->word != repeat->older;
    put_bits(bits, (uint64_t)is_new, 1);
    if (is_new) put_word(bits, repeat->word, size);
    put_number(bits, repeat->count - 1, 0);
    repeat->older = before;
    return is_new;
}

void write_exceptions(Bits *bits, const Piece *piece, const void *values, const uint32_t *edges,
                      size_t edge_count) {
    put_number(bits, edge_count / 2, 0);
    if (!edge_count) return;
    /* A few planes show which guide is better. */
    size_t tried = 0, end = edges[0] + 3 * piece->shape[1] * piece->shape[2];
    while (tried < edge_count && edges[tried] < end) tried++;
    Bits trials[2] = {{0}, {0}};
    for (int by_planes = 0; by_planes < 2 && piece->shape[0] > 1; by_planes++)
        write_edges(trials + by_planes, guide_for(piece, edges, by_planes), tried);
    int by_planes = trials[1].position < trials[0].position;
    put_bits(bits, (uint64_t)by_planes, 1);
    write_edges(bits, guide_for(piece, edges, by_planes), edge_count);

    size_t size = piece->size, spelled = 0;
    Repeat repeat = {word_at(values, size, edges[0]), 0, 0};
    uint64_t before = 0;
    for (size_t k = 0; k < edge_count; k += 2) {
        if (is_overrun(bits)) return;
        const uint8_t *run = (const uint8_t *)values + edges[k] * size;
        size_t count = edges[k + 1] - edges[k];
        size_t stride = memcmp(run, run + size, (count - 1) * size) ? 1 : count;
        for (size_t i = edges[k]; i < edges[k + 1]; i += stride, repeat.count += stride) {
            uint64_t word = word_at(values, size, i);
            if (word == repeat.word) continue;
            /* Many values that are too large for the tolerance are better left to another codec. */
            spelled += (size_t)write_repeat(bits, &repeat, before, size);
            if (spelled > piece->count / 8 + 8) return spoil(bits);
            before = repeat.word, repeat.word = word, repeat.count = 0;
        }
    }
    write_repeat(bits, &repeat, before, size);
}

static void fill_line(uint8_t *start, ptrdiff_t stride, size_t count, uint64_t word, size_t size) {
    if (size == 4 && stride == 4)
        for (size_t i = 0; i < count; i++) memcpy(start + 4 * i, &word, 4);
    else if (size == 4)
        for (size_t i = 0; i < count; i++) memcpy(start + stride * (ptrdiff_t)i, &word, 4);
    else
        for (size_t i = 0; i < count; i++) memcpy(start + stride * (ptrdiff_t)i, &word, 8);
}

void read_exceptions(Bits *bits, const Piece *piece, const Block *out, Arena arena) {
    size_t edge_count = 2 * take_number(bits, 0), line_start = 0;
    if (!edge_count) return;
    if (edge_count > piece->count + 1) return spoil(bits);
    uint32_t *edges = take_room(&arena, edge_count * sizeof *edges);
    Guide guide = guide_for(piece, edges, (int)take_bits(bits, 1));
    read_edges(bits, guide, edges, edge_count, piece->count);

    Repeat repeat = {0};
    Lines lines;
    first_line(&lines, out);
    for (size_t k = 0; k < edge_count && !is_overrun(bits); k += 2)
        for (size_t i = edges[k], count; i < edges[k + 1]; i += count, repeat.count -= count) {
            if (!repeat.count) {
                uint64_t word = take_bits(bits, 1) ? take_word(bits, piece->size) : repeat.older;
                repeat = (Repeat){word, repeat.word, take_number(bits, 0) + 1};
            }
            for (; i >= line_start + lines.length; line_start += lines.length) next_line(&lines);
            count = line_start + lines.length - i;
            if (count > edges[k + 1] - i) count = edges[k + 1] - i;
            if (count > repeat.count) count = repeat.count;
            fill_line(lines.start + lines.stride * (ptrdiff_t)(i - line_start), lines.stride, count,
                      repeat.word, piece->size);
        }
    if (repeat.count) spoil(bits);
}

void fill_piece(const Block *out, uint64_t word) {
    Lines lines;
    first_line(&lines, out);
    do fill_line(lines.start, lines.stride, lines.length, word, out->itemsize);
    while (next_line(&lines));
}
