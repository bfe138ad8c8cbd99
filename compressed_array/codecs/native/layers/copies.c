/* The COPIED layer: stretches of lanes that have occurred before, as in tiled or resampled rows. */
#include "layers.h"

enum { PROBES = 8, STRIDE = 61, PROBE_SLOTS = 2048, SLOTS = 1 << 14 };

/* The shortest copy, in lanes: long enough that chance seldom gives it. */
static size_t shortest_copy(const Survey *survey) { return survey->distinct < 32 ? 64 : 16; }

INLINE uint32_t hash_of(const uint8_t *window, size_t bytes) {
    uint64_t mixed = get(8, window, 0) * 0x9E3779B97F4A7C15 + get(8, window + bytes / 2 - 4, 0);
    mixed = (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 + get(8, window + bytes - 8, 0);
    return (uint32_t)((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 >> 32);
}

/* Runs of one value recur too, but other layers do better with them. */
static int is_varied(int size, const uint8_t *window, size_t count) {
    size_t changes = 0;
    for (size_t i = 1; i < count; i++) changes += get(size, window, i) != get(size, window, i - 1);
    return 2 * changes > count;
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

static size_t common_bytes(const uint8_t *a, const uint8_t *b, size_t most) {
    size_t bytes = 0;
    while (bytes + 8 <= most && get(8, a + bytes, 0) == get(8, b + bytes, 0)) bytes += 8;
    while (bytes < most && a[bytes] == b[bytes]) bytes++;
    return bytes;
}

static void find_copies(const Lanes *lanes, size_t window, uint32_t *slots, Copies *copies) {
    const uint8_t *data = lanes->data;
    size_t size = (size_t)lanes->size, count = lanes->count, done = 0, distance = 1;
    for (size_t at = 1; at + window <= count; at++) {
        const uint8_t *here = data + at * size;
        uint32_t *slot = slots + hash_of(here, window * size) % SLOTS;
        size_t other = *slot, most = (count - at) * size;
        if (at % 4 == 0) *slot = (uint32_t)at; /* so that the table reaches further back */
        size_t bytes = common_bytes(here, here - distance * size, most);
        if (bytes < window * size) {
            if ((bytes = common_bytes(here, data + other * size, most)) < window * size) continue;
            distance = at - other;
        }
        size_t end = at + bytes / size;
        while (at > done && at > distance &&
               !memcmp(data + (at - 1) * size, data + (at - 1 - distance) * size, size))
            at--;
        memcpy(copies->new_lanes + copies->new_count * size, data + done * size,
               (at - done) * size);
        copies->new_count += copies->gaps[copies->count] = (uint32_t)(at - done);
        copies->lengths[copies->count] = (uint32_t)(end - at);
        copies->distances[copies->count++] = (uint32_t)distance;
        done = end, at = end - 1;
    }
    memcpy(copies->new_lanes + copies->new_count * size, data + done * size, (count - done) * size);
    copies->new_count += count - done;
}

int write_copied(Coder *coder, const Lanes *lanes, const Survey *survey) {
    size_t window = shortest_copy(survey), count = lanes->count, room = 4 * (count / window);
    if (!may_try(lanes, COPIED) || lanes->barred & ANY_ORIGIN || count < 4 * (window + STRIDE) ||
        !seems_to_recur(lanes, window))
        return 0;
    uint8_t *start = coder->at, *free = coder->free;
    Copies copies = {reserve(coder, room), reserve(coder, room), reserve(coder, room),
                     reserve(coder, count * lanes->size)};
    find_copies(lanes, window, memset(reserve(coder, 4 * SLOTS), 0, 4 * SLOTS), &copies);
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
    write_lanes(coder, &plain);
    keep_shorter(coder, start, rival);
    return 1;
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
