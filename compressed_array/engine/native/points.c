/* Reading and writing scattered points of a stored array, with one visit to each block.
 *
 * A view's leading axes are indexed by the points, and each point takes all of its other axes. */
#include "program.h"

/* A point's element, by the full sides of its block, and its place among the points. */
typedef struct {
    uint32_t offset, point;
} Visit;

typedef struct {
    Table *table;
    Map map, rest_map; /* of all axes, and of those that aren't indexed */
    Box rest;
    int indexed, rest_rank, writing;
    const Index *indices[AXES];
    Index count, itemsize, strides[AXES]; /* of a block that has its full sides */
    Strided values;
    Index value_stride;
    uint32_t *blocks;
    Visit *visits;
    Exchange exchange;
    const Encoding *encoding;
    char *block;
} Points;

static void locate_points(Points *points, uint32_t *blocks, uint32_t *offsets) {
    const Grid *grid = points->table->grid;
    memset(blocks, 0, points->count * sizeof *blocks);
    memset(offsets, 0, points->count * sizeof *offsets);
    for (int k = 0; k < points->indexed; k++) {
        int axis = points->map.axis[k];
        if (axis < 0) continue;
        const Index *index = points->indices[k];
        size_t start = points->map.start[axis], step = points->map.step[k],
               side = grid->sides[axis];
        size_t number = grid->steps[axis], stride = points->strides[axis] / points->itemsize;
        int bits = __builtin_ctzl(side), is_power = side == (size_t)1 << bits;
        for (Index i = 0; i < points->count; i++) {
            size_t position = start + index[i] * step;
            size_t place = is_power ? position >> bits : position / side;
            blocks[i] += place * number, offsets[i] += (position - place * side) * stride;
        }
    }
}

/* Sort the points by their blocks, keeping the order of equal ones, some bits at a time. */
static int sort_points(Points *points) {
    enum { BITS = 11, DIGITS = 1 << BITS };
    Index count = points->count, most = 0;
    uint32_t *blocks = malloc(2 * count * sizeof *blocks);
    Visit *visits = malloc(2 * count * sizeof *visits);
    points->blocks = blocks, points->visits = visits;
    if (!blocks || !visits) return out_of_memory(&points->exchange), -1;
    uint32_t *offsets = (uint32_t *)(visits + count);
    locate_points(points, blocks, offsets);
    for (Index i = 0; i < count; i++)
        visits[i] = (Visit){offsets[i], (uint32_t)i}, most |= blocks[i];
    Index from = 0, to = count;
    for (int shift = 0; most >> shift; shift += BITS, to = from, from = count - from) {
        uint32_t starts[DIGITS + 1] = {0};
        for (Index i = 0; i < count; i++) starts[(blocks[from + i] >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 0; digit < DIGITS; digit++) starts[digit + 1] += starts[digit];
        for (Index i = 0; i < count; i++) {
            Index place = to + starts[blocks[from + i] >> shift & (DIGITS - 1)]++;
            blocks[place] = blocks[from + i], visits[place] = visits[from + i];
        }
    }
    return from != 0;
}

/* Start a walk over the other axes, in the blocks of the point that is at `visit`. */
static void walk_from(Points *points, const Visit *visit, Walk *walk) {
    for (int k = 0; k < points->indexed; k++) {
        int axis = points->map.axis[k];
        if (axis < 0) continue;
        Index side = points->table->grid->sides[axis];
        Index position =
            points->map.start[axis] + points->indices[k][visit->point] * points->map.step[k];
        points->rest_map.start[axis] = position - position % side;
    }
    first_piece(walk, points->table->grid, &points->rest_map, &points->rest, points->rest_rank);
}

#define MOVE_ELEMENTS(size)                                                          \
    for (const Visit *visit = visits; visit < end; visit++) {                        \
        char *element = block + visit->offset * step, *value = values + visit->point * stride; \
        writing ? memcpy(element, value, size) : memcpy(value, element, size);       \
    }                                                                                \
    return

static void move_values(const Points *points, const Walk *walk, char *block, int is_constant,
                        const Visit *visits, const Visit *end) {
    static const Index NO_STRIDES[AXES];
    Strided piece;
    locate_piece(walk, block, is_constant ? NO_STRIDES : points->strides, &piece);
    char *values = address_in(&points->values, &points->rest, &walk->piece, walk->rank);
    Index size = points->itemsize, step = is_constant ? 0 : size, stride = points->value_stride;
    int writing = points->writing;
    block = piece.data;
    if (product(walk->piece.count, walk->rank) == 1) {
        if (size == 8) { MOVE_ELEMENTS(8); }
        if (size == 4) { MOVE_ELEMENTS(4); }
        MOVE_ELEMENTS(size);
    }
    for (const Visit *visit = visits; visit < end; visit++) {
        char *element = block + visit->offset * step, *value = values + visit->point * stride;
        const Index *own = points->values.strides, *count = walk->piece.count;
        if (writing)
            copy_box(element, piece.strides, value, own, count, walk->rank, size);
        else
            copy_box(value, own, element, piece.strides, count, walk->rank, size);
    }
}

static int visit_block(Points *points, const Walk *walk, const Visit *visits, const Visit *end) {
    Exchange *exchange = &points->exchange;
    const Grid *grid = points->table->grid;
    Slot *slot = find_slot(exchange, 1, walk->block);
    Index own[AXES];
    Block block;
    slot_strides(points->table, slot, walk, own);
    int is_full = !memcmp(own, points->strides, grid->rank * sizeof *own);
    if (!points->writing && (is_full || slot->is_constant)) {
        if (expand_block(exchange, slot, walk) < 0) return -1;
        move_values(points, walk, slot->values, slot->is_constant, visits, end);
        return slot->uses = 0, release_block(exchange, slot), 0;
    }
    describe_block(points->table, walk, points->block, points->strides, &block);
    if (slot->values)
        copy_box(points->block, points->strides, slot->values, own, walk->extent, grid->rank,
                 points->itemsize);
    else if (decode_block(exchange, slot, &block) < 0)
        return -1;
    move_values(points, walk, points->block, 0, visits, end);
    if (!points->writing) return 0;
    PyObject *previous = slot->item == Py_None ? Py_True : slot->item;
    return encode_block(exchange, walk->block, &block, points->encoding, previous);
}

/* Note, or with `moving` visit, the blocks of the points from `first` to `last`. */
static int each_block(Points *points, const uint32_t *blocks, const Visit *visits, Index first,
                      Index last, int moving) {
    Walk walk;
    for (Index end; first < last; first = end) {
        for (end = first + 1; end < last && blocks[end] == blocks[first];) end++;
        walk_from(points, visits + first, &walk);
        do {
            Index elements = (end - first) * product(walk.piece.count, walk.rank);
            if (moving ? visit_block(points, &walk, visits + first, visits + end)
                       : want_block(&points->exchange, 1, walk.block, elements))
                return -1;
        } while (next_piece(&walk));
    }
    return 0;
}

static int move_points(Points *points, Index most_blocks, PyObject *caching) {
    Exchange *exchange = &points->exchange;
    const Grid *grid = points->table->grid;
    int half = sort_points(points);
    if (half < 0) return -1;
    const uint32_t *blocks = points->blocks + half * points->count;
    const Visit *visits = points->visits + half * points->count;
    points->block =
        take_memory(exchange->spares, product(grid->sides, grid->rank) * points->itemsize);
    if (!points->block) return out_of_memory(exchange), -1;
    exchange->target = points->table;
    for (Index first = 0, last; first < points->count; first = last) {
        for (last = first; last < points->count && (Index)exchange->slot_count < most_blocks;) {
            Index group = last;
            while (last < points->count && blocks[last] == blocks[group]) last++;
            if (each_block(points, blocks, visits, group, last, 0) < 0) return -1;
        }
        if (fetch_blocks(exchange, 1, points->writing ? "claim" : "blocks", caching) < 0 ||
            each_block(points, blocks, visits, first, last, 1) < 0 || send_blocks(exchange) < 0 ||
            forget_blocks(exchange) < 0)
            return -1;
    }
    return 0;
}

static int read_points(Points *points, PyObject *indices, PyArrayObject *values, int rank) {
    points->indexed = (int)PyTuple_GET_SIZE(indices), points->count = PyArray_DIM(values, 0);
    points->rest_rank = rank - points->indexed, points->itemsize = PyArray_ITEMSIZE(values);
    int is_valid = points->table->grid && PyArray_NDIM(values) == points->rest_rank + 1 &&
                   points->itemsize == PyDataType_ELSIZE(points->table->dtype) &&
                   0 < points->count && points->count <= INT32_MAX &&
                   (points->writing || PyArray_ISWRITEABLE(values));
    for (int k = 0; is_valid && k < points->indexed; k++) {
        PyArrayObject *index = (PyArrayObject *)PyTuple_GET_ITEM(indices, k);
        is_valid = PyArray_Check(index) && PyArray_ISCARRAY_RO(index) && PyArray_ISSIGNED(index) &&
                   PyArray_ITEMSIZE(index) == sizeof(Index) && PyArray_SIZE(index) == points->count;
        points->indices[k] = is_valid ? PyArray_DATA(index) : NULL;
    }
    if (!is_valid)
        return PyErr_SetString(PyExc_ValueError, "the points don't match their values"), -1;
    points->rest_map = points->map;
    points->values.data = PyArray_BYTES(values), points->value_stride = PyArray_STRIDE(values, 0);
    for (int k = 0; k < points->rest_rank; k++) {
        points->rest_map.axis[k] = points->map.axis[points->indexed + k];
        points->rest_map.step[k] = points->map.step[points->indexed + k];
        points->rest.start[k] = 0, points->rest.count[k] = PyArray_DIM(values, k + 1);
        points->values.strides[k] = PyArray_STRIDE(values, k + 1);
    }
    Walk full = {.grid = points->table->grid};
    memcpy(full.extent, full.grid->sides, sizeof full.extent);
    block_strides(&full, points->itemsize, points->strides);
    return 0;
}

/* move_points(start, axes, indices, values, writing, encoding, most blocks at once, caching).
 * The indices must lie inside the view, and the array have under 2**32 blocks. */
PyObject *table_move_points(Table *table, PyObject *arguments) {
    PyObject *start, *axes, *indices, *description, *caching;
    PyArrayObject *values;
    Index most_blocks;
    Encoding encoding;
    Points points;
    int rank;
    points.table = table, points.blocks = NULL, points.visits = NULL, points.block = NULL;
    if (!PyArg_ParseTuple(arguments, "OOO!O!pOnO", &start, &axes, &PyTuple_Type, &indices,
                          &PyArray_Type, &values, &points.writing, &description, &most_blocks,
                          &caching) ||
        (rank = read_map(start, axes, &points.map)) < 0 ||
        read_points(&points, indices, values, rank) < 0 ||
        (description != Py_None && read_encoding(description, &encoding) < 0))
        return NULL;
    points.encoding = description == Py_None ? NULL : &encoding;
    int status = open_exchange(&points.exchange, &table, 1, 0);
    if (!status) status = move_points(&points, Py_MAX(1, most_blocks), caching);
    free(points.blocks), free(points.visits);
    if (points.block) give_memory(points.exchange.spares, points.block);
    if (close_exchange(&points.exchange, status) < 0) return NULL;
    Py_RETURN_NONE;
}
