/* The DICTIONARY layer: the distinct lanes in order, and each lane's rank among them. */
#include "layers.h"

enum { MAX_ENTRIES = 1 << 15, LONGEST_SEARCH = 64 };

typedef struct {
    uint16_t *slots; /* 0, or a place in `values` */
    uint64_t *values;
    int shift;
    size_t mask;
} Table;

static size_t entry_limit(const Lanes *lanes) {
    return smaller(smaller(lanes->count / 4, MAX_ENTRIES), all_bits(lanes->size) / 2 + 129);
}

int has_few_values(const Lanes *lanes, const Survey *survey) {
    size_t background = survey->tallies[survey->commonest], others = survey->count - background;
    /* A background's repeats say nothing of the other values. */
    if (background > 8 && others >= 48 && survey->distinct > others) return 0;
    return may_try(lanes, DICTIONARY) && survey->distinct + 2 <= survey->count &&
           survey->variety <= entry_limit(lanes);
}

INLINE size_t home_of(Table table, uint64_t value) {
    return (size_t)(value * 0x9E3779B97F4A7C15 >> table.shift);
}

/* Return the value's slot, or an empty one for it; NULL if too many collide. */
INLINE uint16_t *slot_of(Table table, uint64_t value) {
    size_t at = home_of(table, value);
    for (int tries = 0; tries < LONGEST_SEARCH; tries++, at = (at + 1) & table.mask)
        if (!table.slots[at] | (table.values[table.slots[at]] == value)) return table.slots + at;
    return NULL;
}

/* Number the lanes' values from 1 as they first occur. Return how many, or 0 if over `limit`. */
INLINE size_t number_values(int size, const Lanes *lanes, Table table, size_t limit,
                            uint16_t *numbers) {
    const uint8_t *data = lanes->data;
    size_t entries = 1;
    /* Empty slots lead to the first value, which never meets one. */
    table.values[0] = table.values[1] = get(size, data, 0);
    table.slots[home_of(table, *table.values)] = 1;
    for (size_t i = 0, count = lanes->count; i < count; i++) {
        uint64_t value = get(size, data, i);
        uint16_t number = numbers[i] = table.slots[home_of(table, value)];
        if (__builtin_expect(table.values[number] == value, 1)) continue;
        uint16_t *slot = slot_of(table, value);
        if (!slot) return 0;
        if (!*slot) {
            if (entries == limit) return 0;
            table.values[ *slot = (uint16_t)++entries] = value;
        }
        numbers[i] = *slot;
    }
    return entries;
}

int write_dictionary(Coder *coder, const Lanes *lanes) {
    uint8_t *free = coder->free;
    size_t limit = entry_limit(lanes), count = lanes->count;
    int bits = 66 - __builtin_clzll(limit - 1), size = lanes->size;
    uint16_t *ranks = reserve(coder, 2 * count);
    uint8_t *sorted = reserve(coder, limit * size), *kept = coder->free;
    Table table = {memset(reserve(coder, 2 << bits), 0, 2 << bits), reserve(coder, 8 * limit + 8),
                   64 - bits, ((size_t)1 << bits) - 1};
    size_t entries = BY_SIZE(size, number_values, lanes, table, limit, ranks);
    if (!entries) return coder->free = free, 0;

    uint64_t *keys = reserve(coder, 16 * entries);
    uint16_t *rank_of = reserve(coder, 2 * entries + 2);
    for (size_t k = 0; k < entries; k++) keys[k] = key_of(lanes, table.values[k + 1]);
    sort_keys(keys, keys + entries, entries);
    for (size_t k = 0; k < entries; k++) {
        set(size, sorted, k, bits_of_key(lanes, keys[k]));
        rank_of[*slot_of(table, get(size, sorted, k))] = (uint16_t)k;
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) set(2, (uint8_t *)ranks, i, rank_of[ranks[i]]);
    coder->free = kept;

    Lanes inner = below(DICTIONARY, lanes, ranks, 2, UNSIGNED);
    Lanes values = list_of(sorted, entries, size, lanes->type, inner.barred & ~(1u << PATCHED));
    if (lanes->type == FLOATS) inner.price = PRICE_IN_FLOATS;
    put_byte(coder, DICTIONARY), put_number(coder, entries);
    write_lanes(coder, &values);
    write_dense(coder, &inner);
    return 1;
}

INLINE void look_up(int size, const uint8_t *values, const uint8_t *ranks, size_t count,
                    uint8_t *out) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) set(size, out, i, get(size, values, get(2, ranks, i)));
}

void read_dictionary(Coder *coder, int size, size_t count, uint8_t *out) {
    size_t entries = take_number(coder, 1, smaller(count, 65536));
    const uint8_t *values = read_list(coder, size, entries), *ranks = read_list(coder, 2, count);
    require(coder, coder->kernels->range(2, ranks, count, 0).most < entries);
    EACH_PART (part, 0, count)
        BY_SIZE(size, look_up, values, ranks + 2 * part.first, part.count, part.data);
}
