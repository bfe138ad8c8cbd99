/* Boxes of elements: cutting them at the edges of blocks, and copying them. */
#include "engine.h"

Index product(const Index *sides, int rank) {
    Index size = 1;
    for (int k = 0; k < rank; k++) size *= sides[k];
    return size;
}

void contiguous_strides(const Index *shape, int rank, Index itemsize, Index *strides) {
    for (int k = rank - 1; k >= 0; k--) strides[k] = itemsize, itemsize *= shape[k] ? shape[k] : 1;
}

int intersect(const Box *first, const Box *second, int rank, Box *common) {
    for (int k = 0; k < rank; k++) {
        Index start = Py_MAX(first->start[k], second->start[k]);
        Index stop = Py_MIN(first->start[k] + first->count[k], second->start[k] + second->count[k]);
        if (start >= stop) return 0;
        common->start[k] = start, common->count[k] = stop - start;
    }
    return 1;
}

static inline void enter_block(Walk *walk, int axis, Index position) {
    Index side = walk->grid->sides[axis], place = position < side ? 0 : position / side;
    walk->block += (place - walk->place[axis]) * walk->grid->steps[axis];
    walk->place[axis] = place;
    walk->inner[axis] = position - place * side;
    walk->extent[axis] = Py_MIN(side, walk->grid->shape[axis] - place * side);
}

/* Start the piece at `from` along the view's axis k, and end it with its block. */
static inline void cut(Walk *walk, int k, Index from) {
    Index left = walk->box->start[k] + walk->box->count[k] - from, step = walk->map->step[k];
    int axis = walk->map->axis[k];
    if (axis >= 0) {
        enter_block(walk, axis, walk->map->start[axis] + from * step);
        Index room = step > 0 ? walk->extent[axis] - 1 - walk->inner[axis] : walk->inner[axis];
        left = Py_MIN(left, (step == 1 ? room : room / Py_ABS(step)) + 1);
    }
    walk->piece.start[k] = from, walk->piece.count[k] = left;
}

void first_piece(Walk *walk, const Grid *grid, const Map *map, const Box *box, int rank) {
    walk->grid = grid, walk->map = map, walk->box = box, walk->rank = rank, walk->block = 0;
    uint64_t followed = 0;
    for (int k = 0; k < rank; k++)
        if (map->axis[k] >= 0) followed |= (uint64_t)1 << map->axis[k];
    for (int axis = 0; axis < grid->rank; axis++) {
        walk->place[axis] = 0;
        if (!(followed >> axis & 1)) enter_block(walk, axis, map->start[axis]);
    }
    for (int k = 0; k < rank; k++) cut(walk, k, box->start[k]);
}

/* Move to the next piece along one axis, or else back to the first and return 0. */
int advance(Walk *walk, int k) {
    const Box *box = walk->box;
    Index from = walk->piece.start[k] + walk->piece.count[k];
    if (from < box->start[k] + box->count[k]) return cut(walk, k, from), 1;
    if (walk->piece.start[k] != box->start[k]) cut(walk, k, box->start[k]);
    return 0;
}

int next_piece(Walk *walk) {
    for (int k = walk->rank - 1; k >= 0; k--)
        if (advance(walk, k)) return 1;
    return 0;
}

void block_strides(const Walk *walk, Index itemsize, Index *strides) {
    int rank = walk->grid->rank;
    for (int k = 0; k < rank; k++) {
        int axis = walk->grid->transposed ? k : rank - 1 - k;
        strides[axis] = itemsize, itemsize *= walk->extent[axis];
    }
}

void cached_strides(const Grid *grid, const PyArrayObject *block, Index *strides) {
    for (int k = 0; k < grid->rank; k++)
        strides[grid->transposed ? grid->rank - 1 - k : k] = PyArray_STRIDE(block, k);
}

void locate_piece(const Walk *walk, char *block, const Index *strides, Strided *piece) {
    for (int axis = 0; axis < walk->grid->rank; axis++) block += walk->inner[axis] * strides[axis];
    piece->data = block;
    for (int k = 0; k < walk->rank; k++)
        piece->strides[k] =
            walk->map->axis[k] < 0 ? 0 : walk->map->step[k] * strides[walk->map->axis[k]];
}

char *address_in(const Strided *memory, const Box *whole, const Box *part, int rank) {
    char *data = memory->data;
    for (int k = 0; k < rank; k++) data += (part->start[k] - whole->start[k]) * memory->strides[k];
    return data;
}

int is_run(const Index *strides, const Index *count, int rank, Index itemsize) {
    for (int k = rank - 1; k >= 0; k--) {
        if (count[k] > 1 && strides[k] != itemsize) return 0;
        itemsize *= count[k];
    }
    return 1;
}

/* One axis of a copy. */
typedef struct {
    Index count, to, from;
} Loop;

static inline __attribute__((always_inline)) void copy_rows(
    Index size, char *restrict to, const char *restrict from, Loop rows, Loop row) {
    /* In a transposition, each line of the cache is used up while it is there. */
    int is_turned = (Py_ABS(rows.from) == size && Py_ABS(row.from) >= 64) ||
                    (Py_ABS(rows.to) == size && Py_ABS(row.to) >= 64);
    for (Index band; is_turned && (band = Py_MIN(rows.count, 8)) > 1; rows.count -= band) {
        for (Index i = 0; i < row.count; i++)
            for (Index r = 0; r < band; r++)
                memcpy(to + i * row.to + r * rows.to, from + i * row.from + r * rows.from, size);
        to += band * rows.to, from += band * rows.from;
    }
    for (Index r = 0; r < rows.count; r++, to += rows.to, from += rows.from) {
        if (row.to == size && !row.from)
            for (Index i = 0; i < row.count; i++) memcpy(to + i * size, from, size);
        else if (row.to == size && row.from == 2 * size)
            for (Index i = 0; i < row.count; i++) memcpy(to + i * size, from + 2 * i * size, size);
        else
            for (Index i = 0; i < row.count; i++)
                memcpy(to + i * row.to, from + i * row.from, size);
    }
}

/* Rows of a block are too short for a call of `memcpy` to pay. */
static inline __attribute__((always_inline)) void copy_runs(char *restrict to,
                                                            const char *restrict from, Loop rows,
                                                            Index bytes) {
    for (Index r = 0; r < rows.count; r++, to += rows.to, from += rows.from) {
        /* Only the box's own rows: a prefetch from an unmapped page is very slow. */
        Index ahead = Py_MIN(4, rows.count - 1 - r);
        for (Index at = 0; at + 64 < bytes; at += 64) {
            __builtin_prefetch(from + ahead * rows.from + at);
            __builtin_prefetch(to + ahead * rows.to + at, 1);
            memcpy(to + at, from + at, 64);
        }
        memcpy(to + bytes - 64, from + bytes - 64, 64);
    }
}

FOR_EACH_CPU static void copy_plane(char *to, const char *from, Loop rows, Loop row, Index size) {
    if (row.to == size && row.from == size) {
        Index bytes = row.count * size;
        if (64 <= bytes && bytes <= 2048) return copy_runs(to, from, rows, bytes);
        if (bytes > 2048 || size < 4) {
            for (Index r = 0; r < rows.count; r++)
                memcpy(to + r * rows.to, from + r * rows.from, bytes);
            return;
        }
    }
    if (row.count < 4 && rows.count > row.count) {
        Loop shorter = row;
        row = rows, rows = shorter;
    }
    switch (size) {
    case 1: return copy_rows(1, to, from, rows, row);
    case 2: return copy_rows(2, to, from, rows, row);
    case 4: return copy_rows(4, to, from, rows, row);
    case 8: return copy_rows(8, to, from, rows, row);
    case 16: return copy_rows(16, to, from, rows, row);
    default: return copy_rows(size, to, from, rows, row);
    }
}

static void copy_loops(char *to, const char *from, const Loop *loops, int rank, Index size) {
    if (rank == 2) return copy_plane(to, from, loops[0], loops[1], size);
    for (Index i = 0; i < loops->count; i++)
        copy_loops(to + i * loops->to, from + i * loops->from, loops + 1, rank - 1, size);
}

void copy_box(char *to, const Index *to_strides, const char *from, const Index *from_strides,
              const Index *count, int rank, Index itemsize) {
    Loop loops[AXES + 2];
    loops[0] = loops[1] = (Loop){1, itemsize, itemsize};
    int end = 2;
    for (int k = 0; k < rank; k++) {
        Loop loop = {count[k], to_strides[k], from_strides[k]}, *outer = &loops[end - 1];
        if (loop.count == 1) continue;
        if (end > 2 && outer->to == loop.count * loop.to && outer->from == loop.count * loop.from)
            loop.count *= loops[--end].count;
        loops[end++] = loop;
    }
    int first = Py_MIN(2, end - 2);
    copy_loops(to, from, loops + first, end - first, itemsize);
}

/* Return how many integers the tuple has, or -1. */
int read_indices(PyObject *tuple, Index *indices) {
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) > AXES) {
        PyErr_SetString(PyExc_TypeError, "expected a tuple with an integer for each axis");
        return -1;
    }
    for (int k = 0; k < PyTuple_GET_SIZE(tuple); k++) {
        indices[k] = PyNumber_AsSsize_t(PyTuple_GET_ITEM(tuple, k), PyExc_OverflowError);
        if (indices[k] == -1 && PyErr_Occurred()) return -1;
    }
    return (int)PyTuple_GET_SIZE(tuple);
}

/* Read the start and the axes of an `Aligned` view. Return its rank, or -1. */
int read_map(PyObject *start, PyObject *axes, Map *map) {
    memset(map->start, 0, sizeof map->start);
    if (read_indices(start, map->start) < 0) return -1;
    if (!PyTuple_Check(axes) || PyTuple_GET_SIZE(axes) > AXES)
        return PyErr_SetString(PyExc_TypeError, "expected a tuple of axes"), -1;
    for (int k = 0; k < PyTuple_GET_SIZE(axes); k++) {
        PyObject *axis = PyTuple_GET_ITEM(axes, k);
        map->axis[k] = -1, map->step[k] = 0;
        if (axis != Py_None && !PyArg_ParseTuple(axis, "in", &map->axis[k], &map->step[k]))
            return -1;
    }
    return (int)PyTuple_GET_SIZE(axes);
}
