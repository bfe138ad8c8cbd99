/* Bits, lowest first, and the Exp-Golomb numbers that everything but the symbols is written in. */
#ifndef MULTILEVEL_BITS_H
#define MULTILEVEL_BITS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Positions are in bits. Past `end`, a writer only counts and a reader gets zeros; 8 bytes after
 * it may be touched. */
typedef struct {
    uint8_t *bytes;
    size_t position, end;
} Bits;

static inline int is_overrun(const Bits *bits) { return bits->position > bits->end; }
static inline void spoil(Bits *bits) { bits->position = bits->end + 1; }
static inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

/* Return the 57 or more bits that start at `position`. */
static inline uint64_t window_at(const uint8_t *bytes, size_t position) {
    uint64_t word;
    memcpy(&word, bytes + position / 8, 8);
    return word >> position % 8;
}

static inline uint64_t low_bits(uint64_t value, unsigned count) {
    return value & (((uint64_t)1 << count) - 1);
}

/* `count` is at most 56. */
static inline void put_bits(Bits *bits, uint64_t value, int count) {
    if (bits->position < bits->end) {
        uint8_t *byte = bits->bytes + bits->position / 8;
        unsigned used = bits->position % 8;
        uint64_t word = (used ? low_bits(*byte, used) : 0) | value << used;
        memcpy(byte, &word, 8);
    }
    bits->position += (size_t)count;
}

static inline uint64_t take_bits(Bits *bits, int count) {
    uint64_t window = bits->position < bits->end ? window_at(bits->bytes, bits->position) : 0;
    bits->position += (size_t)count;
    return low_bits(window, (unsigned)count);
}

static inline void put_number(Bits *bits, uint64_t value, int order) {
    uint64_t lifted = value + ((uint64_t)1 << order);
    int length = bit_length(lifted) - 1;
    int head = length - order + 1;
    uint64_t mark = (uint64_t)1 << (head - 1), rest = low_bits(lifted, (unsigned)length);
    if (head + length <= 56) put_bits(bits, mark | rest << head, head + length);
    else put_bits(bits, mark, head), put_bits(bits, rest, length);
}

static inline uint64_t take_number(Bits *bits, int order) {
    enum { MOST_ZEROS = 40 };
    Bits ahead = *bits;
    uint64_t window = take_bits(&ahead, 56), rest;
    if (!low_bits(window, MOST_ZEROS)) return spoil(bits), 0;
    int head = __builtin_ctzll(window) + 1, length = head - 1 + order;
    bits->position += (size_t)head;
    if (head + length > 56) rest = take_bits(bits, length);
    else rest = low_bits(window >> head, (unsigned)length), bits->position += (size_t)length;
    return ((uint64_t)1 << length) + rest - ((uint64_t)1 << order);
}

/* 0, -1, 1, -2, ... become 0, 1, 2, 3, ... */
static inline uint64_t fold_sign(int64_t value) { return (uint64_t)value << 1 ^ -(value < 0); }
static inline int64_t unfold_sign(uint64_t value) { return (int64_t)(value >> 1 ^ -(value & 1)); }

static inline void put_signed(Bits *bits, int64_t value, int order) {
    put_number(bits, fold_sign(value), order);
}

/* Return `base` plus a signed number. A sum outside `least` to `most` spoils the reader. */
static inline int take_signed(Bits *bits, int order, int base, int least, int most) {
    int64_t sum = base + unfold_sign(take_number(bits, order));
    return sum >= least && sum <= most ? (int)sum : (spoil(bits), least);
}

/* Skip to a whole byte, and return the next `count` bytes, or NULL if they overrun. */
static inline uint8_t *claim_bytes(Bits *bits, size_t count) {
    size_t start = (bits->position + 7) / 8;
    bits->position = 8 * (start + count);
    return is_overrun(bits) ? NULL : bits->bytes + start;
}

/* `size` is 4 or 8 bytes. */
static inline void put_word(Bits *bits, uint64_t word, size_t size) {
    put_bits(bits, (uint32_t)word, 32);
    if (size == 8) put_bits(bits, word >> 32, 32);
}

static inline uint64_t take_word(Bits *bits, size_t size) {
    uint64_t low = take_bits(bits, 32);
    return size == 8 ? low | take_bits(bits, 32) << 32 : low;
}

#endif
