/* The HUFFMAN layer. */
#include "layers.h"

static void tally_bytes(const uint8_t *bytes, size_t count, uint32_t *tallies) {
    uint32_t parts[4][256] = {0}; /* so that a repeated byte doesn't wait for its own tally */
    size_t i = 0;
    for (; i + 8 <= count; i += 8) UNROLLED
        for (int k = 0; k < 8; k++) parts[k & 3][bytes[i + k]]++;
    for (; i < count; i++) parts[0][bytes[i]]++;
    for (int byte = 0; byte < 256; byte++)
        tallies[byte] = parts[0][byte] + parts[1][byte] + parts[2][byte] + parts[3][byte];
}

/* `leaves` hold a tally above 8 bits of its byte, rising. Tallies count as `least` or more.
 * Return the longest length. */
static int find_lengths(const uint64_t *leaves, int count, uint64_t least, uint8_t *lengths) {
    uint64_t weights[511];
    uint16_t parents[511];
    uint8_t depths[511];
    int leaf = 0, branch = count, root = 2 * count - 2;
    for (int k = 0; k < count; k++) weights[k] = leaves[k] >> 8 < least ? least : leaves[k] >> 8;
    for (int node = count; node <= root; node++) {
        weights[node] = 0;
        for (int side = 0; side < 2; side++) {
            int takes_leaf = leaf < count && (branch == node || weights[leaf] <= weights[branch]);
            int child = takes_leaf ? leaf++ : branch++;
            weights[node] += weights[child], parents[child] = (uint16_t)node;
        }
    }
    depths[root] = 0;
    for (int node = root - 1; node >= 0; node--) depths[node] = depths[parents[node]] + 1;
    for (int k = 0; k < count; k++) lengths[leaves[k] & 255] = depths[k];
    return depths[0];
}

static uint32_t reversed(uint32_t code, int length) {
    code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
    code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
    code = (code & 0x0F0F) << 4 | (code >> 4 & 0x0F0F);
    return (uint32_t)__builtin_bswap16((uint16_t)code) >> (16 - length);
}

/* Give each byte its canonical code, first bit lowest, above 8 bits of its length.
 * Return whether every string of bits starts with exactly one code. */
static int assign_codes(const uint8_t *lengths, size_t count, uint32_t *entries) {
    uint32_t tallies[LONGEST_CODE + 1] = {0}, next[LONGEST_CODE + 1], code = 0;
    for (size_t byte = 0; byte < count; byte++) tallies[lengths[byte]]++;
    for (int length = 1; length <= LONGEST_CODE; length++)
        next[length] = code, code = (code + tallies[length]) * 2;
    for (size_t byte = 0; byte < count; byte++) {
        int length = lengths[byte];
        entries[byte] = length ? reversed(next[length]++, length) << 8 | (uint32_t)length : 0;
    }
    return code == 2 << LONGEST_CODE;
}

/* The bytes aren't all equal. */
void write_huffman(Coder *coder, const uint8_t *bytes, size_t count) {
    uint32_t tallies[256], entries[256];
    uint64_t leaves[256], spare[256];
    uint8_t lengths[256] = {0};
    size_t used = 0, alphabet = 0, share = count / HUFFMAN_STREAMS;
    tally_bytes(bytes, count, tallies);
    for (size_t byte = 0; byte < 256; byte++)
        if (tallies[byte])
            leaves[used++] = (uint64_t)tallies[byte] << 8 | byte, alphabet = byte + 1;
    sort_keys(leaves, spare, used);
    uint64_t least = 1 + (count >> LONGEST_CODE);
    while (find_lengths(leaves, (int)used, least, lengths) > LONGEST_CODE) least += 1 + least / 2;
    assign_codes(lengths, alphabet, entries);

    put_byte(coder, HUFFMAN), put_number(coder, alphabet);
    write_bytes(coder, lengths, alphabet, 0, 0);
    uint8_t *codes = reserve(coder, count * LONGEST_CODE / 8), *end = codes;
    for (size_t s = 0; s < HUFFMAN_STREAMS; s++) {
        uint8_t *start = end;
        size_t length = s == HUFFMAN_STREAMS - 1 ? count - s * share : share;
        end = coder->kernels->write_codes(entries, bytes + s * share, length, start);
        put_number(coder, (uint64_t)(end - start));
    }
    memcpy(advance(coder, (size_t)(end - codes)), codes, (size_t)(end - codes));
}

/* The table for codes of up to some length is that for a bit fewer, twice, with the new codes. */
static void fill_table(const uint8_t *lengths, const uint32_t *entries, size_t alphabet,
                       int longest, uint16_t *table) {
    uint8_t bytes[LONGEST_CODE + 1][256];
    size_t counts[LONGEST_CODE + 1] = {0};
    for (size_t byte = 0; byte < alphabet; byte++)
        bytes[lengths[byte]][counts[lengths[byte]]++] = (uint8_t)byte;
    *table = 0;
    for (int length = 1; length <= longest; length++) {
        memcpy(table + (1 << (length - 1)), table, sizeof *table << (length - 1));
        for (const uint8_t *byte = bytes[length]; counts[length]--; byte++)
            table[entries[*byte] >> 8] = (uint16_t)(*byte << 8 | length);
    }
}

void read_huffman(Coder *coder, int size, size_t count, uint8_t *out) {
    uint8_t lengths[256];
    uint32_t entries[256];
    uint16_t table[1 << LONGEST_CODE];
    size_t alphabet = take_number(coder, 2, 256), places[HUFFMAN_STREAMS], ends[HUFFMAN_STREAMS];
    read_lanes(coder, 1, alphabet, lengths);
    uint64_t longest = coder->kernels->range(1, lengths, alphabet, 0).most;
    require(coder,
            size == 1 && longest <= LONGEST_CODE && assign_codes(lengths, alphabet, entries));
    fill_table(lengths, entries, alphabet, (int)longest, table);
    size_t total = 0;
    for (int s = 0; s < HUFFMAN_STREAMS; s++)
        places[s] = 8 * total, ends[s] = total += take_number(coder, 0, 2 * count);
    const uint8_t *in = take_padded(coder, total);
    coder->kernels->read_codes(table, (int)longest, in, places, 8 * total, count, out);
    for (int s = 0; s < HUFFMAN_STREAMS; s++) require(coder, (places[s] + 7) / 8 == ends[s]);
}
