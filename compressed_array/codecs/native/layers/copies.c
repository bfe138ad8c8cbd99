/* The COPIED layer: stretches of lanes that have occurred before, as in tiled or resampled rows. */
#include "layers.h"

enum { PROBES = 8, STRIDE = 61, PROBE_SLOTS = 2048, SLOTS = 1 << 14, STRETCH = 2048 };

/* The shortest copies. Chance gives longer ones in lanes of few values or small steps. */
enum { SHORT_WINDOW = 16, LONG_WINDOW = 64 };

INLINE uint32_t hash_of(const uint8_t *window, size_t bytes) {
    uint64_t first = get(8, window, 0), middle = get(8, window + bytes / 2 - 4, 0);
    uint64_t last = get(8, window + bytes - 8, 0);
    uint64_t mixed = first + (middle << 19 | middle >> 45) + (last << 42 | last >> 22);
    return (uint32_t)((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 >> 32);
}

static size_t count_changes(int size, const uint8_t *lanes, size_t count) {
    size_t changes = 0;
    for (size_t i = 1; i < count; i++) changes += get(size, lanes, i) != get(size, lanes, i - 1);
    return changes;
}

/* Runs of one value recur too, but other layers do better with them. */
static int is_varied(int size, const uint8_t *window, size_t count) {
    return 2 * count_changes(size, window, count) > count;
}

static int recurs(const Lanes *lanes, size_t at, size_t other, size_t window) {
    const uint8_t *here = lanes->data + at * lanes->size;
    return at != other && !memcmp(here, lanes->data + other * lanes->size, window * lanes->size) &&
           is_varied(lanes->size, here, window);
}

INLINE size_t place_of(const size_t *starts, size_t k) { return starts[k / STRIDE] + k % STRIDE; }

/* Return whether several of a few stretches occur elsewhere. Each has a window at every one of
 * STRIDE places, so one look in every STRIDE lanes meets any copy of it. */
static int seems_to_recur(const Lanes *lanes, size_t window) {
    uint16_t slots[PROBE_SLOTS] = {0};
    uint32_t hashes[PROBES * STRIDE];
    size_t size = (size_t)lanes->size, bytes = window * size, last = lanes->count - window;
    size_t starts[PROBES], probes = smaller(PROBES, 2 + lanes->count / 2048);
    unsigned found = 0;
    for (size_t probe = 0; probe < probes; probe++) {
        starts[probe] = scattered(probe + 1, last - STRIDE);
        const uint8_t *start = lanes->data + starts[probe] * size;
        if (!is_varied(lanes->size, start + STRIDE / 2 * size, window)) continue;
        for (size_t k = probe * STRIDE; k < (probe + 1) * STRIDE; k++, start += size) {
            uint16_t *slot = slots + (hashes[k] = hash_of(start, bytes)) % PROBE_SLOTS;
            size_t other = *slot - 1u;
            if (*slot && hashes[other] == hashes[k] && !(found >> probe & 1) &&
                recurs(lanes, place_of(starts, k), place_of(starts, other), window))
                found |= 1u << probe | 1u << other / STRIDE;
            *slot = (uint16_t)(k + 1);
        }
    }
    for (size_t at = 0; at <= last; at += STRIDE) {
        uint32_t hash = hash_of(lanes->data + at * size, bytes), k = slots[hash % PROBE_SLOTS];
        if (k-- && hashes[k] == hash && recurs(lanes, at, place_of(starts, k), window))
            found |= 1u << k / STRIDE;
    }
    return 4 * (size_t)__builtin_popcount(found) >= probes + 4;
}

/* Each copy follows `gaps` new lanes. */
typedef struct {
    uint32_t *gaps, *lengths, *distances;
    uint8_t *new_lanes;
    size_t count, new_count;
} Copies;

INLINE size_t common_bytes(const uint8_t *a, const uint8_t *b, size_t most) {
    size_t bytes = 0;
    for (uint64_t changed; bytes + 8 <= most; bytes += 8)
        if ((changed = get(8, a + bytes, 0) ^ get(8, b + bytes, 0)))
            return bytes + (size_t)__builtin_ctzll(changed) / 8;
    while (bytes < most && a[bytes] == b[bytes]) bytes++;
    return bytes;
}

/* Three words tell most windows apart, with one branch that is seldom taken. */
INLINE int are_alike(const uint8_t *a, const uint8_t *b, size_t bytes) {
#define CHANGED(at) (get(8, a + (at), 0) ^ get(8, b + (at), 0))
    return !(CHANGED(0) | CHANGED(bytes / 2) | CHANGED(bytes - 8)) &&
           common_bytes(a, b, bytes) == bytes;
}

/* The table has every fourth place, and the search looks at every third, so they meet in any copy
 * that is 12 lanes longer than the window. The last distance is tried too. */
INLINE void find_copies(int size, const Lanes *lanes, size_t window, uint32_t *slots,
                        size_t slot_count, Copies *copies) {
    const uint8_t *data = lanes->data;
    size_t count = lanes->count, bytes = window * size, done = 0, distance = 1, entered = 0;
    for (size_t at = 1; at + window <= count; at += 3) {
        const uint8_t *here = data + at * size;
        for (; entered < at; entered += 4)
            slots[hash_of(data + entered * size, bytes) & (slot_count - 1)] = (uint32_t)entered;
        if (!are_alike(here, here - distance * size, bytes)) {
            size_t other = slots[hash_of(here, bytes) & (slot_count - 1)];
            if (!are_alike(here, data + other * size, bytes)) continue;
            distance = at - other;
        }
        size_t end = at + common_bytes(here, here - distance * size, (count - at) * size) / size;
        while (at > done && at > distance &&
               get(size, data, at - 1) == get(size, data, at - 1 - distance))
            at--;
        memcpy(copies->new_lanes + copies->new_count * size, data + done * size,
               (at - done) * size);
        copies->new_count += copies->gaps[copies->count] = (uint32_t)(at - done);
        copies->lengths[copies->count] = (uint32_t)(end - at);
        copies->distances[copies->count++] = (uint32_t)distance;
        done = entered = end, at = end - 3;
    }
    memcpy(copies->new_lanes + copies->new_count * size, data + done * size, (count - done) * size);
    copies->new_count += count - done;
}

/* Return whether the middle eighth of the lanes suggests that all take more than `bytes`. */
static int seem_to_exceed(Coder *coder, const Lanes *lanes, size_t bytes) {
    enum { SHARE = 8, SHORTEST = 1024 };
    size_t side = lanes->shape[0] / SHARE, row = lanes->count / lanes->shape[0];
    if (side < 2 || side * row < SHORTEST) return 0;
    Lanes part = *lanes;
    part.data += (lanes->shape[0] - side) / 2 * row * lanes->size;
    part.shape[0] = side, part.count = side * row;
    uint8_t *start = coder->at;
    write_lanes(coder, &part);
    size_t length = (size_t)(coder->at - start);
    coder->at = start;
    return 4 * length * lanes->shape[0] > 5 * bytes * side;
}

static int write_with_window(Coder *coder, const Lanes *lanes, size_t window) {
    size_t count = lanes->count, room = 4 * (count / window), slot_count = SLOTS;
    uint8_t *start = coder->at, *free = coder->free;
    Copies copies = {reserve(coder, room), reserve(coder, room), reserve(coder, room),
                     reserve(coder, count * lanes->size)};
    while (slot_count > count) slot_count /= 2;
    uint32_t *slots = memset(reserve(coder, 4 * slot_count), 0, 4 * slot_count);
    BY_SIZE(lanes->size, find_copies, lanes, window, slots, slot_count, &copies);
    if (16 * copies.new_count > 15 * count) return coder->free = free, 0;

    Lanes plain = below(COPIED, lanes, lanes->data, lanes->size, lanes->type);
    put_byte(coder, COPIED), put_number(coder, copies.count), put_number(coder, copies.new_count);
    const uint32_t *lists[] = {copies.gaps, copies.lengths, copies.distances};
    for (int k = 0; k < 3; k++) {
        Lanes list = list_of(lists[k], copies.count, 4, UNSIGNED, plain.barred);
        write_lanes(coder, &list);
    }
    Lanes new_lanes =
        list_of(copies.new_lanes, copies.new_count, lanes->size, lanes->type, plain.barred);
    write_lanes(coder, &new_lanes);
    coder->free = free;

    /* The new lanes have lost their axes, so the lanes may still do better as they were. */
    uint8_t *rival = coder->at;
    int is_noise = 4 * (size_t)(rival - start) > 3 * copies.new_count * lanes->size;
    if (8 * copies.new_count < count && 256 * copies.count < count) return 1;
    if (is_noise && lanes->size > 2 && 4 * copies.new_count < 3 * count) return 1;
    if (seem_to_exceed(coder, &plain, (size_t)(rival - start))) return 1;
    write_lanes(coder, &plain);
    keep_shorter(coder, start, rival);
    return 1;
}

static int may_copy(const Lanes *lanes, size_t window) {
    return may_try(lanes, COPIED) && !(lanes->barred & ANY_ORIGIN) &&
           lanes->count >= 4 * (window + STRIDE);
}

int write_copied(Coder *coder, const Lanes *lanes, const Survey *survey) {
    if (!may_copy(lanes, SHORT_WINDOW)) return 0;
    int is_plain = survey->distinct < 32 ||
                   (lanes->type != FLOATS && measure_distances(lanes, survey).near < 0.25f);
    size_t window = is_plain ? LONG_WINDOW : SHORT_WINDOW;
    return may_copy(lanes, window) && seems_to_recur(lanes, window) &&
           write_with_window(coder, lanes, window);
}

/* Runs would pay for each edge of a chessboard in every row. */
int write_equal_rows(Coder *coder, const Lanes *lanes) {
    enum { FEWEST_EDGES = 6 };
    int size = lanes->size;
    size_t row = lanes->rank > 1 ? lanes->shape[lanes->rank - 1] : 0, found = 0;
    if (row < LONG_WINDOW || !may_copy(lanes, LONG_WINDOW)) return 0;
    for (size_t probe = 1; probe <= PROBES && probe - found <= PROBES / 2; probe++) {
        const uint8_t *start = lanes->data + scattered(probe, lanes->count - 2 * row + 1) * size;
        found += !memcmp(start, start + row * size, row * size) &&
                 count_changes(size, start, row) >= FEWEST_EDGES;
    }
    return found > PROBES / 2 && write_with_window(coder, lanes, LONG_WINDOW);
}

/* Count the words of four bytes, `gap` apart, that have occurred before in a stretch. */
INLINE size_t count_old_words(const uint8_t *start, size_t gap) {
    enum { WORD_BITS = 11 };
    uint32_t words[1 << WORD_BITS] = {0};
    size_t old = 0;
    for (const uint8_t *at = start; at < start + STRETCH; at++) {
        uint32_t word = at[0] | at[gap] << 8 | at[2 * gap] << 16 | (uint32_t)at[3 * gap] << 24;
        uint32_t *slot = words + (word * 2654435769u >> (32 - WORD_BITS));
        old += (*slot == word) & (at[0] != at[gap]), *slot = word;
    }
    return old;
}

/* Return whether words recur far more than chance or smoothness would have them. Such copies are
 * short and many, and Zstandard does better with them. */
int is_like_text(const Lanes *lanes, const Survey *survey) {
    enum { GAP = 601, SPAN = STRETCH + 3 * GAP };
    if (lanes->size != 1 || lanes->rank != 1 || lanes->count < SPAN || survey->distinct < 12 ||
        2 * survey->distinct > survey->count || measure_distances(lanes, survey).near < 2)
        return 0;
    const uint8_t *start = lanes->data + (lanes->count - SPAN) / 2;
    size_t old = count_old_words(start, 1);
    return old > STRETCH / 8 && old > STRETCH / 10 + 2 * count_old_words(start, GAP);
}

void read_copied(Coder *coder, int size, size_t count, uint8_t *out) {
    size_t copies = take_number(coder, 1, count), left = take_number(coder, 1, count), at = 0;
    const uint32_t *lists[3];
    for (int k = 0; k < 3; k++) lists[k] = (const uint32_t *)read_list(coder, 4, copies);
    const uint8_t *new_lanes = read_list(coder, size, left);
    for (size_t k = 0; k < copies; k++) {
        size_t gap = lists[0][k], length = lists[1][k], distance = lists[2][k];
        require(coder, gap <= left && at + gap + length <= count && distance - 1 < at + gap);
        memcpy(out + at * size, new_lanes, gap * size);
        new_lanes += gap * size, left -= gap, at += gap;
        extend(out + (at - distance) * size, distance * size, (distance + length) * size);
        at += length;
    }
    require(coder, at + left == count);
    memcpy(out + at * size, new_lanes, left * size);
}
