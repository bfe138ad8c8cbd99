/* Queues to and from bits. The high parts of residuals go through tANS, in tuples; their low bits
 * and the tuples that have no symbol go in a second, plain section. */

enum { CHUNK = LANES * LANE_BITS };

#ifdef USE_INTRINSICS
#define LOW_BITS _bzhi_u64
#else
#define LOW_BITS low_bits
#endif

/* Queues are padded with zeros to whole tuples. */
INLINE size_t in_fours(size_t count) { return (count + 3) / 4; }

typedef struct {
    const uint8_t *bytes;
    size_t position, states[STATES];
} Symbols;

OUTLINE void read_escape(Bits *plain, const Table *table, Lane *tuple) {
    for (int k = 0; k < table->arity; k++)
        tuple[k] = (Lane)unfold_sign(take_number(plain, table->escape_order));
}

INLINE size_t read_tuple(int arity, const Table *table, size_t state, uint64_t *window,
                         size_t *position, Lane *tuple, Lane ***escapes) {
    const Entry *entry = table->entries + state;
    size_t symbol = entry->symbol;
    unsigned bits = entry->bits;
    if (LANE_BITS == 16) memcpy(tuple, table->tuples[symbol], (size_t)arity * sizeof(Lane));
    else
        for (int k = 0; k < arity; k++) tuple[k] = table->tuples[symbol][k];
    state = entry->next + LOW_BITS(*window, bits);
    *window >>= bits, *position += bits;
    if (__builtin_expect(symbol == ESCAPE, 0)) *(*escapes)++ = tuple;
    return state;
}

INLINE Lane **read_tuples(int arity, const Table *table, Symbols *symbols, Lane *next, size_t count,
                          Lane **escapes) {
    const uint8_t *bytes = symbols->bytes;
    size_t position = symbols->position;
    size_t a = symbols->states[0], b = symbols->states[1], c = symbols->states[2],
           d = symbols->states[3];
    Lane *end = next + count, *bulk_end = end - count % (size_t)(STATES * arity);
    for (; next < bulk_end; next += STATES * arity) {
        uint64_t window = window_at(bytes, position);
        a = read_tuple(arity, table, a, &window, &position, next, &escapes);
        b = read_tuple(arity, table, b, &window, &position, next + arity, &escapes);
        c = read_tuple(arity, table, c, &window, &position, next + 2 * arity, &escapes);
        d = read_tuple(arity, table, d, &window, &position, next + 3 * arity, &escapes);
    }
    for (; next < end; next += arity) {
        uint64_t window = window_at(bytes, position);
        size_t state = read_tuple(arity, table, a, &window, &position, next, &escapes);
        a = b, b = c, c = d, d = state;
    }
    *symbols = (Symbols){bytes, position, {a, b, c, d}};
    return escapes;
}

OUTLINE Lane **read_pairs(const Table *table, Symbols *symbols, Lane *next, size_t count,
                          Lane **escapes) {
    return read_tuples(2, table, symbols, next, count, escapes);
}

OUTLINE Lane **read_fours(const Table *table, Symbols *symbols, Lane *next, size_t count,
                          Lane **escapes) {
    return read_tuples(4, table, symbols, next, count, escapes);
}

/* In each whole chunk, a lane's low bits are packed into that lane of `bits` vectors. */
OUTLINE void read_low_bits(Bits *plain, int bits, Lane *queue, size_t count) {
    size_t bulk = count - count % CHUNK;
    const uint8_t *words = bulk ? claim_bytes(plain, bulk / 8 * (size_t)bits) : NULL;
    if (bulk && !words) return;
    Vector mask = splat((1 << bits) - 1), half = splat(1 << bits >> 1);
    for (size_t i = 0, at = 0; i < bulk; i += LANES, at += (size_t)bits) {
        const uint8_t *word = words + at / LANE_BITS * sizeof(Vector);
        int shift = at % LANE_BITS;
        Vector low = load(word) >> shift | (load(word + sizeof(Vector)) << 1)
                                               << (LANE_BITS - 1 - shift);
        store(queue + i, (load(queue + i) << bits) + (low & mask) - half);
    }
    for (size_t i = bulk; i < count; i++)
        queue[i] = (Lane)(((uint64_t)queue[i] << bits) + take_bits(plain, bits) - half[0]);
}

OUTLINE void write_low_bits(Bits *plain, int bits, Lane *queue, size_t count) {
    size_t bulk = count - count % CHUNK;
    uint8_t *word = bulk ? claim_bytes(plain, bulk / 8 * (size_t)bits) : NULL;
    if (bulk && !word) return;
    Vector mask = splat((1 << bits) - 1), half = splat(1 << bits >> 1), pending = {0};
    int shift = 0;
    for (size_t i = 0; i < bulk; i += LANES) {
        Vector lifted = load(queue + i) + half, low = lifted & mask;
        store(queue + i, shift_down(lifted, bits));
        store(word, pending |= low << shift);
        if ((shift += bits) < LANE_BITS) continue;
        shift -= LANE_BITS, word += sizeof(Vector), pending = low >> (bits - shift);
    }
    for (size_t i = bulk; i < count; i++) {
        Lane lifted = (Lane)((UnsignedLane)queue[i] + half[0]);
        put_bits(plain, (UnsignedLane)lifted & mask[0], bits);
        queue[i] = lifted >> bits;
    }
}

/* Low bits must leave room in a lane. */
INLINE int suits_lanes(int model) { return low_bits_of(model) < LANE_BITS - 1; }

/* Fill the queues from `memory` on. Return 0 if they are malformed. */
static int read_queues(Bits *bits, size_t most, Queues *queues, Lane *memory, Arena arena) {
    int models[QUEUES], first = (int)take_bits(bits, 6), end = (int)take_bits(bits, 6);
    if (end > QUEUES) return 0;
    size_t total = 0, count = 0;
    for (int q = first, scale = 2 * first; q < end; q++) {
        count = take_number(bits, bit_length(count / 2));
        if ((total += queues->counts[q] = 4 * count) > most) return 0;
        if (!count) continue;
        scale = take_signed(bits, 1, scale + 2, 0, SCALES - 1);
        int spread = (int)take_bits(bits, 2);
        if (spread >= SPREADS || !suits_lanes(models[q] = scale * SPREADS + spread)) return 0;
    }
    size_t length = take_number(bits, 8);
    Symbols symbols = {claim_bytes(bits, length), 0, {0}};
    if (!symbols.bytes || !length || !symbols.bytes[0]) return 0;
    symbols.position = (size_t)__builtin_ctz(symbols.bytes[0]) + 1;
    for (int k = 0; k < STATES; k++, symbols.position += STATE_BITS)
        symbols.states[k] = low_bits(window_at(symbols.bytes, symbols.position), STATE_BITS);

    Lane **escapes = take_room(&arena, STRETCH / 2 * sizeof *escapes);
    for (int q = 0; q < QUEUES; memory += queues->counts[q++]) {
        queues->next[q] = memory;
        if (!(count = queues->counts[q])) continue;
        const Table *table = table_of(models[q]);
        int low = low_bits_of(models[q]);
        Bits lows = *bits;
        if (low && count >= CHUNK) claim_bytes(bits, 0);
        bits->position += count * (size_t)low;
        for (size_t i = 0; i < count; i += STRETCH) {
            if (symbols.position > 8 * length) return 0;
            Lane **last = (table->arity == 2 ? read_pairs : read_fours)(
                table, &symbols, memory + i, count - i < STRETCH ? count - i : STRETCH, escapes);
            for (Lane **tuple = escapes; tuple < last; tuple++) read_escape(bits, table, *tuple);
        }
        if (low) read_low_bits(&lows, low, memory, count);
    }
    size_t *states = symbols.states;
    return symbols.position == 8 * length && !(states[0] | states[1] | states[2] | states[3]);
}

/* Choose from a sample that has several hundred residuals other than zero. */
OUTLINE int choose_model(const Lane *queue, size_t count) {
    uint32_t counts[TOKENS] = {0};
    size_t vectors = count / LANES, busy = 0, looks = vectors < 32 ? vectors : 32;
    for (size_t n = 0; n < looks; n++)
        busy += !is_zero(load(queue + LANES * scattered(n, 0, vectors)));
    size_t stride = LANES * (1 + vectors * busy / 32 / 40);
    for (size_t i = 0; i < count; i += stride) {
        size_t lanes = count - i < LANES ? count - i : LANES;
        Vector sizes = magnitude(load(queue + i)) & first_lanes(lanes);
        if (is_zero(sizes)) {
            counts[0] += (uint32_t)lanes;
            continue;
        }
        Vector tokens = narrowed(((Integers)AS_FLOATS(sizes) >> 21) - 4 * 128);
        tokens = either((Vector)((Signed)sizes < 8), sizes, tokens);
        for (int k = 0; k < LANES; k++) counts[tokens[k] % TOKENS]++;
        counts[0] -= (uint32_t)(LANES - lanes);
    }
    int model = cheapest_model(counts);
    while (!suits_lanes(model)) model -= SPREADS;
    return model;
}

/* Find each tuple's symbol, and write those that escape. */
INLINE void name_tuples(int arity, const Table *table, const Lane *queue, size_t count,
                        uint8_t *symbols, Bits *plain) {
    typedef EIGHT(uint16_t) Digits;
    typedef uint32_t Pairs __attribute__((vector_size(16)));
    typedef uint64_t Fours __attribute__((vector_size(16)));
    uint16_t r = (uint16_t)radix_of(arity), indexes[STRETCH];
    Digits places = {1, r, r * r, r * r * r, 1, r, r * r, r * r * r};
    if (arity == 2) places = (Digits){1, r, 1, r, 1, r, 1, r};
    Vector beyond = splat(reach_of(arity) + 1);
    for (size_t length; count; queue += length, count -= length) {
        uint8_t *end = symbols;
        length = count < STRETCH ? count : STRETCH;
        for (size_t i = 0; i < length; i += LANES) {
            Vector digits = greatest(least(load(queue + i), beyond), -beyond) + beyond;
            Pairs sums = (Pairs)(__builtin_convertvector(digits, Digits) * places);
            sums += sums >> 16;
            if (arity == 4) sums += (Pairs)((Fours)sums >> 32);
            memcpy(indexes + i, &sums, sizeof sums);
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < length; i += 4)
            for (int k = 0; k < 4; k += arity) *end++ = table->symbols[indexes[i + k]];
        for (uint8_t *at = symbols; (at = memchr(at, ESCAPE, (size_t)(end - at))); at++)
            for (int k = 0; k < arity; k++)
                put_signed(plain, queue[(at - symbols) * arity + k], table->escape_order);
        symbols = end;
    }
}

/* Symbols are written last first, into the bytes before `end`. */
typedef struct {
    uint8_t *end;
    uint64_t pending;
    unsigned count;
    uint32_t states[STATES];
} Backwards;

INLINE void prepend(Backwards *out, uint64_t value, unsigned count) {
    out->pending = out->pending << count | value, out->count += count;
}

INLINE void flush(Backwards *out) {
    uint64_t word = out->pending << (-out->count & 63);
    memcpy(out->end - 8, &word, 8);
    out->end -= out->count / 8, out->count %= 8;
}

INLINE uint32_t write_symbol(Backwards *out, const Table *table, uint32_t state, uint8_t symbol) {
    const Recipe *recipe = table->recipes + symbol;
    unsigned bits = (state + recipe->bit_bias) >> 16;
    prepend(out, LOW_BITS(state, bits), bits);
    return table->slots[(state >> bits) + (uint32_t)recipe->first_slot];
}

OUTLINE void write_symbols(Backwards *shared, const Table *table, const uint8_t *symbols,
                           size_t count) {
    Backwards out = *shared;
    uint32_t a = out.states[0], b = out.states[1], c = out.states[2], d = out.states[3];
    for (; count % STATES; flush(&out)) {
        uint32_t state = write_symbol(&out, table, d, symbols[--count]);
        d = c, c = b, b = a, a = state;
    }
    for (; count; count -= STATES, flush(&out)) {
        d = write_symbol(&out, table, d, symbols[count - 1]);
        c = write_symbol(&out, table, c, symbols[count - 2]);
        b = write_symbol(&out, table, b, symbols[count - 3]);
        a = write_symbol(&out, table, a, symbols[count - 4]);
    }
    *shared = (Backwards){out.end, out.pending, out.count, {a, b, c, d}};
}

static void write_models(Bits *bits, const Queues *queues, const int *models) {
    int first = 0, end = QUEUES;
    while (end && !queues->counts[end - 1]) end--;
    while (first < end && !queues->counts[first]) first++;
    put_bits(bits, (uint64_t)first, 6), put_bits(bits, (uint64_t)end, 6);
    size_t count = 0;
    for (int q = first, scale = 2 * first; q < end; q++) {
        put_number(bits, queues->counts[q] / 4, bit_length(count / 2));
        if (!(count = queues->counts[q] / 4)) continue;
        put_signed(bits, models[q] / SPREADS - scale - 2, 1), scale = models[q] / SPREADS;
        put_bits(bits, (uint64_t)models[q] % SPREADS, 2);
    }
}

/* Write queues that start at `next` and are whole fours, of `total` residuals in all. */
static void write_queues(Bits *bits, const Queues *queues, size_t total, Arena arena) {
    int models[QUEUES];
    size_t room = total * sizeof(Lane) + 1024;
    Bits plain = {take_room(&arena, room), 0, 8 * room};
    uint8_t *symbols = take_room(&arena, total / 2);
    for (int q = 0; q < QUEUES; q++) {
        size_t count = queues->counts[q];
        if (!count) continue;
        models[q] = choose_model(queues->next[q], count);
        const Table *table = table_of(models[q]);
        if (low_bits_of(models[q]))
            write_low_bits(&plain, low_bits_of(models[q]), queues->next[q], count);
        if (table->arity == 2) name_tuples(2, table, queues->next[q], count, symbols, &plain);
        else name_tuples(4, table, queues->next[q], count, symbols, &plain);
        symbols += count / (size_t)table->arity;
    }
    uint8_t *end = (uint8_t *)take_room(&arena, total + 32) + total + 32;
    Backwards out = {end, 0, 0, {SLOTS, SLOTS, SLOTS, SLOTS}};
    for (int q = QUEUES - 1; q >= 0; q--) {
        if (!queues->counts[q]) continue;
        const Table *table = table_of(models[q]);
        size_t count = queues->counts[q] / (size_t)table->arity;
        write_symbols(&out, table, symbols -= count, count);
    }
    for (int k = STATES - 1; k >= 0; k--) prepend(&out, out.states[k] - SLOTS, STATE_BITS);
    prepend(&out, 1, 1);
    prepend(&out, 0, -out.count % 8);
    flush(&out);

    write_models(bits, queues, models);
    size_t length = (size_t)(end - out.end), plain_length = (plain.position + 7) / 8;
    put_number(bits, length, 8);
    uint8_t *place = claim_bytes(bits, length + plain_length);
    if (!place || is_overrun(&plain)) return spoil(bits);
    memcpy(place, out.end, length), memcpy(place + length, plain.bytes, plain_length);
    bits->position -= -plain.position % 8;
}
