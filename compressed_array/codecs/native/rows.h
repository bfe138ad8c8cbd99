/* Scratch memory, and a strided window as contiguous rows. */

enum { SHORTEST_ROW = 32 }; /* row kernels take this many floats at once */

typedef struct {
    uint8_t *lanes;   /* one integer a value, after a chunk of zeros */
    uint8_t *labels;  /* 16-bit lanes likewise: 0, or a place in the palette from 1 */
    uint8_t *widths;  /* of groups, then of groups of widths, and so on */
    uint8_t *palette; /* the values that lanes can't hold */
    uint8_t *stream;  /* the decoder's padded copy */
    uint8_t *staged;  /* a contiguous copy of the floats, or the starts of their rows */
} Scratch;

INLINE uint8_t *take(uint8_t **next, size_t bytes) {
    uint8_t *start = *next + (-(uintptr_t)*next & 63);
    *next = start + bytes;
    return start;
}

static uint8_t *take_lanes(uint8_t **next, int size, size_t count) {
    uint8_t *zeros = take(next, (round_up(count, CHUNK) + 2 * CHUNK) * size);
    memset(zeros, 0, CHUNK * size);
    return zeros + CHUNK * size;
}

static Scratch divide_scratch(uint8_t *next, size_t count) {
    Scratch scratch;
    scratch.lanes = take_lanes(&next, 8, count);
    scratch.labels = take_lanes(&next, 2, count);
    scratch.widths = take(&next, count + count / 4 + 1024);
    scratch.palette = take(&next, count / 2 + 128);
    scratch.stream = take(&next, stream_bytes(count) + 2 * CHUNK) + CHUNK;
    scratch.staged = take(&next, 8 * (count + SHORTEST_ROW));
    return scratch;
}

/* Drop axes of length 1 and join those that memory doesn't separate. */
static void simplify(const Window *window, Window *simple) {
    int rank = 0;
    for (int axis = 0; axis < window->rank; axis++) {
        size_t length = window->shape[axis];
        ptrdiff_t stride = window->strides[axis];
        if (length == 1) continue;
        if (rank && simple->strides[rank - 1] == stride * (ptrdiff_t)length)
            length *= simple->shape[--rank];
        simple->shape[rank] = length;
        simple->strides[rank++] = stride;
    }
    if (!rank) simple->shape[0] = 1, simple->strides[rank++] = window->itemsize;
    simple->data = window->data, simple->itemsize = window->itemsize;
    simple->rank = rank, simple->count = window->count;
}

/* Return the row after `row`; `index` counts along the axes before the last. */
INLINE uint8_t *next_row(const Window *window, size_t *index, uint8_t *row) {
    for (int axis = window->rank - 2; axis >= 0; axis--) {
        if (++index[axis] < window->shape[axis]) return row + window->strides[axis];
        row -= window->strides[axis] * (ptrdiff_t)(window->shape[axis] - 1);
        index[axis] = 0;
    }
    return NULL;
}

#define EACH_ROW(row, window)                                 \
    size_t index[MAX_RANK];                                   \
    memset(index, 0, (size_t)(window)->rank * sizeof *index); \
    for (uint8_t *row = (window)->data; row; row = next_row(window, index, row))

INLINE void copy_window(int size, const Window *window, uint8_t *flat, int to_flat) {
    size_t length = window->shape[window->rank - 1];
    ptrdiff_t stride = window->strides[window->rank - 1];
    EACH_ROW (row, window) {
        if (stride == size && length >= 8) {
            memcpy(to_flat ? flat : row, to_flat ? row : flat, length * size);
        } else {
            for (size_t i = 0; i < length; i++) {
                uint8_t *element = row + (ptrdiff_t)i * stride;
                to_flat ? set(size, flat, i, get(size, element, 0))
                        : set(size, element, 0, get(size, flat, i));
            }
        }
        flat += length * size;
    }
}

/* Rows of at least SHORTEST_ROW floats, or one shorter row with that much room. */
typedef struct {
    Window window;
    uint8_t **starts;
    size_t count, length;
    uint8_t *staged; /* the only row, if the window's own are too short or have gaps */
} Rows;

static void find_rows(const Window *window, const Scratch *scratch, Rows *rows) {
    const Window *simple = &rows->window;
    simplify(window, &rows->window);
    rows->length = simple->shape[simple->rank - 1], rows->count = 0, rows->staged = NULL;
    if (rows->length >= SHORTEST_ROW && simple->strides[simple->rank - 1] == simple->itemsize) {
        rows->starts = (uint8_t **)scratch->staged;
        EACH_ROW (row, simple) rows->starts[rows->count++] = row;
    } else {
        rows->staged = scratch->staged, rows->starts = &rows->staged;
        rows->length = simple->count, rows->count = 1;
    }
}

static void read_rows(const Rows *rows) {
    if (rows->staged) BY_FLOAT(rows->window.itemsize, copy_window, &rows->window, rows->staged, 1);
}

static void write_rows(const Rows *rows) {
    if (rows->staged) BY_FLOAT(rows->window.itemsize, copy_window, &rows->window, rows->staged, 0);
}

/* The processor's own prefetcher loses track of short rows that lie far apart. */
INLINE void prefetch_after(const Rows *rows, size_t row, int size) {
    size_t bytes = rows->length * size, ahead = row + (bytes > 1024 ? 4 : 16);
    if (ahead < rows->count)
        for (size_t at = 0; at < smaller(bytes, 2048); at += 64)
            __builtin_prefetch(rows->starts[ahead] + at, 0, 2);
}
