/* Bytes that are mostly small: the PLANES and GROUPED layers, and the choice of a Huffman code. */
#include "layers.h"

enum { SHORTEST_CODED = 512, SAMPLED_RUNS = 128, SAMPLED_RUN = 8 };

typedef struct {
    float entropy; /* in bits a byte */
    float width;   /* the mean of groups' widths, as planes would have them */
    int bits;      /* the fewest of 1, 2, 4 and 8 that hold most bytes */
} Guess;

/* Of so many bytes of noise, 101 differ on average; with 7.5 bits each, 92 do. */
static int is_plainly_noise(const uint8_t *bytes, size_t count) {
    enum { SAMPLES = 128, DISTINCT = 97 };
    uint8_t seen[256] = {0}, distinct = 0;
    for (size_t run = 1; run <= SAMPLES / 2; run++) {
        const uint8_t *pair = bytes + scattered(run, count - 1);
        seen[pair[0]] = seen[pair[1]] = 1;
    }
    for (int byte = 0; byte < 256; byte++) distinct += seen[byte];
    return distinct >= DISTINCT;
}

static Guess guess_from_samples(const Kernels *kernels, const uint8_t *bytes, size_t count) {
    if (is_plainly_noise(bytes, count)) return (Guess){8, 8, 8};
    uint16_t parts[4][256] = {0}, *tallies = *parts;
    uint32_t runs = (uint32_t)smaller(SAMPLED_RUNS, 24 + count / 128), total = runs * SAMPLED_RUN;
    int widths = 0;
    for (size_t run = 1; run <= runs; run++) {
        const uint8_t *start = bytes + scattered(run, count - SAMPLED_RUN);
        uint32_t any = 0;
        UNROLLED for (int i = 0; i < SAMPLED_RUN; i++) any |= start[i], parts[i & 3][start[i]]++;
        widths += 31 - __builtin_clz(2 * any + 1);
    }
    for (int byte = 0; byte < 256; byte++)
        tallies[byte] += parts[1][byte] + parts[2][byte] + parts[3][byte];
    Guess guess = {kernels->entropy(tallies, total), (float)widths / (float)runs, 1};
    /* The largest value that the bits hold is either the last one, or calls for an escape. */
    for (uint32_t byte = 0, lower = 0; guess.bits < 8; guess.bits *= 2) {
        for (; byte < (1u << guess.bits) - 1; byte++) lower += tallies[byte];
        if (lower + tallies[byte] == total || 24 * (total - lower) < total) break;
    }
    return guess;
}

static void write_planes(Coder *coder, const uint8_t *bytes, size_t count, float price) {
    size_t groups = round_up(count, GROUP) / GROUP;
    uint8_t *widths = reserve(coder, groups), *planes = reserve(coder, count);
    size_t length = (size_t)(coder->kernels->pack_planes(bytes, count, widths, planes) - planes);
    put_byte(coder, PLANES);
    write_bytes(coder, widths, groups, 1.5f * price, 0); /* fewer codes must pay for a table */
    memcpy(advance(coder, length), planes, length);
}

void read_planes(Coder *coder, int size, size_t count, uint8_t *out) {
    size_t groups = round_up(count, GROUP) / GROUP;
    require(coder, size == 1);
    uint8_t *widths = read_list(coder, 1, groups);
    require(coder, coder->kernels->range(1, widths, groups, 0).most <= 8);
    set(8, widths + groups, 0, 0);
    const uint8_t *planes = take_padded(coder, coder->kernels->sum_bytes(widths, groups));
    coder->kernels->unpack_planes(planes, widths, count, out);
}

static Marked find_escapes(Coder *coder, const uint8_t *bytes, size_t count, int bits) {
    uint8_t *marks = new_marks(coder, count);
    coder->kernels->mark_outside(1, bytes, count, 0, (1u << bits) - 2, marks);
    return find_marked(coder, marks, count);
}

static void write_grouped(Coder *coder, const uint8_t *bytes, size_t count, int bits, float price) {
    size_t length = (count * bits + 7) / 8;
    int escapes = coder->kernels->range(1, bytes, count, 0).most >> bits != 0;
    uint8_t *groups = reserve(coder, length);
    coder->kernels->group(bits, bytes, count, groups);
    put_byte(coder, GROUPED), put_byte(coder, (unsigned)(2 * bits + escapes));
    write_bytes(coder, groups, length, price, 1 << GROUPED);
    if (!escapes) return;
    Marked marked = find_escapes(coder, bytes, count, bits);
    uint8_t *excess = reserve(coder, marked.count);
    for (size_t k = 0; k < marked.count; k++)
        excess[k] = (uint8_t)(bytes[marked.places[k]] - ((1 << bits) - 1));
    write_bytes(coder, excess, marked.count, 0, 1 << GROUPED);
}

void read_grouped(Coder *coder, int size, size_t count, uint8_t *out) {
    int form = *advance(coder, 1), bits = form / 2;
    require(coder, size == 1 && (bits == 1 || bits == 2 || bits == 4));
    coder->kernels->ungroup(bits, read_list(coder, 1, (count * bits + 7) / 8), count, out);
    if (!(form & 1)) return;
    Marked marked = find_escapes(coder, out, count, bits);
    const uint8_t *excess = read_list(coder, 1, marked.count);
    for (size_t k = 0; k < marked.count; k++) out[marked.places[k]] += excess[k];
}

/* Write planes or plain bytes, and then what a Huffman code gives if that promises to be better. */
static void choose_bytes(Coder *coder, const uint8_t *bytes, size_t count, float price,
                         unsigned barred) {
    uint8_t *start = coder->at, *free = coder->free;
    int may_group = !(barred >> GROUPED & 1);
    Guess guess = {.bits = 8};
    if (count >= SHORTEST_CODED) guess = guess_from_samples(coder->kernels, bytes, count);
    if (guess.entropy > 7.75f) return write_stored(coder, bytes, count);
    if (guess.bits == 1 && may_group && guess.entropy > 0.2f)
        return write_grouped(coder, bytes, count, 1, price);
    float table = 12 + 7 * guess.entropy, gain = guess.width - fmaxf(guess.entropy, 1) - price;
    if (guess.bits == 8 && (gain - 0.5f) * (float)count > 8 * table)
        return write_huffman(coder, bytes, count);
    write_planes(coder, bytes, count, price);
    if ((size_t)(coder->at - start) > count - count / 32)
        coder->at = start, write_stored(coder, bytes, count);
    coder->free = free;
    if (count < SHORTEST_CODED) return;

    int bits = may_group ? guess.bits : 8;
    float codes = (float)count * (float)bits / 8;
    size_t plain = (size_t)(coder->at - start);
    float coded = fmaxf(guess.entropy * (float)count, codes);
    if ((coded + price * codes) / 8 + table >= (float)plain) return;
    bits < 8 ? write_grouped(coder, bytes, count, bits, price) : write_huffman(coder, bytes, count);
    keep_shorter(coder, start, start + plain);
}

void write_bytes(Coder *coder, const uint8_t *bytes, size_t count, float price, unsigned barred) {
    uint8_t *free = coder->free;
    if (!count || write_uniform(coder, 1, bytes, count)) return;
    require(coder, ++coder->depth <= DEEPEST_BYTES);
    count <= 8 ? write_stored(coder, bytes, count)
               : choose_bytes(coder, bytes, count, price, barred);
    coder->depth--, coder->free = free;
}
