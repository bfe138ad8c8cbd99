/* Blocks on their way between a run and the stores, through the codec.
 *
 * The stores are Python's. A run asks once for all the streams that it needs, and hands its own
 * over a megabyte at a time. It also turns to Python for each block that the C codec declines. */
#include <time.h>

#include "program.h"

enum { HEADER = 64, KEPT_BYTES = 10 << 20, OUTBOX_BYTES = 1 << 20 };

static Spares *idle_spares;

Spares *borrow_spares(void) {
    Spares *spares = idle_spares;
    if (!spares) return calloc(1, sizeof *spares);
    idle_spares = spares->next;
    return spares;
}

void return_spares(Spares *spares) {
    size_t kept = 0;
    for (Chunk **link = &spares->chunks, *chunk; (chunk = *link);) {
        if (kept + chunk->size <= KEPT_BYTES)
            kept += chunk->size, link = &chunk->next;
        else
            *link = chunk->next, free(chunk);
    }
    spares->next = idle_spares, idle_spares = spares;
}

/* The latest chunk that was given back is the likeliest to be in the processor's cache. */
char *take_memory(Spares *spares, size_t size) {
    for (Chunk **link = &spares->chunks, *chunk; (chunk = *link); link = &chunk->next)
        if (size <= chunk->size && chunk->size <= 2 * size + HEADER)
            return *link = chunk->next, (char *)chunk + HEADER;
    size = (size + HEADER - 1) / HEADER * HEADER;
    Chunk *chunk = aligned_alloc(HEADER, HEADER + size);
    if (!chunk) return NULL;
    chunk->size = size;
    return (char *)chunk + HEADER;
}

void give_memory(Spares *spares, char *memory) {
    if (!memory) return;
    Chunk *chunk = (Chunk *)(memory - HEADER);
    chunk->next = spares->chunks, spares->chunks = chunk;
}

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void enter_python(Exchange *exchange) { PyEval_RestoreThread(exchange->thread); }

/* Drop what Python returned, and return -1 if that was nothing. */
static int leave_python(Exchange *exchange, PyObject *result) {
    Py_XDECREF(result);
    exchange->thread = PyEval_SaveThread();
    return result ? 0 : -1;
}

void out_of_memory(Exchange *exchange) {
    enter_python(exchange);
    leave_python(exchange, PyErr_NoMemory());
}

static Index block_size(const Table *table) {
    return product(table->grid->sides, table->grid->rank);
}

static Index itemsize_of(const Table *table) { return PyDataType_ELSIZE(table->dtype); }

int open_exchange(Exchange *exchange, Table **tables, int table_count, Index room) {
    memset(exchange, 0, offsetof(Exchange, waiting));
    exchange->waiting_count = 0, exchange->encode_seconds = 0;
    exchange->tables = tables, exchange->table_count = table_count, exchange->room = room;
    exchange->spares = borrow_spares();
    exchange->slots = calloc((exchange->slot_mask = 15) + 1, sizeof(Slot));
    exchange->decoded = calloc(table_count + 1, sizeof(Tally));
    exchange->thread = PyEval_SaveThread();
    if (exchange->spares && exchange->slots && exchange->decoded) return 0;
    return out_of_memory(exchange), -1;
}

static void empty_slots(Exchange *exchange) {
    for (Slot *slot = exchange->slots; slot <= exchange->slots + exchange->slot_mask; slot++) {
        Py_XDECREF(slot->item);
        if (slot->is_owned) give_memory(exchange->spares, slot->values);
        *slot = (Slot){0};
    }
    exchange->slot_count = 0, exchange->held = 0;
}

int forget_blocks(Exchange *exchange) {
    enter_python(exchange);
    empty_slots(exchange);
    return leave_python(exchange, PyErr_CheckSignals() ? NULL : Py_NewRef(Py_None));
}

int close_exchange(Exchange *exchange, int status) {
    enter_python(exchange);
    if (exchange->slots) empty_slots(exchange);
    if (exchange->spares) {
        give_memory(exchange->spares, (char *)exchange->scratch);
        give_memory(exchange->spares, exchange->outbox);
        return_spares(exchange->spares);
    }
    for (int k = 0; !status && k < exchange->table_count; k++) {
        Tally tally = exchange->decoded[k];
        if (!tally.count) continue;
        PyObject *done = PyObject_CallMethod((PyObject *)exchange->tables[k], "count_decodes",
                                             "nnd", tally.count, tally.bytes, tally.seconds);
        status = done ? 0 : -1;
        Py_XDECREF(done);
    }
    free(exchange->slots), free(exchange->decoded);
    return status;
}

Slot *find_slot(Exchange *exchange, int number, Index block) {
    size_t place = ((size_t)block * 0x9E3779B97F4A7C15u >> 32) + (size_t)number;
    for (;; place++) {
        Slot *slot = &exchange->slots[place & exchange->slot_mask];
        if (!slot->number || (slot->number == number && slot->block == block)) return slot;
    }
}

int want_block(Exchange *exchange, int number, Index block, Index elements) {
    if (2 * exchange->slot_count > exchange->slot_mask) {
        Slot *old = exchange->slots, *end = old + exchange->slot_mask + 1;
        Slot *larger = calloc(4 * (exchange->slot_mask + 1), sizeof(Slot));
        if (!larger) return out_of_memory(exchange), -1;
        exchange->slots = larger, exchange->slot_mask = 4 * exchange->slot_mask + 3;
        for (Slot *slot = old; slot < end; slot++)
            if (slot->number) *find_slot(exchange, slot->number, slot->block) = *slot;
        free(old);
    }
    Slot *slot = find_slot(exchange, number, block);
    exchange->slot_count += !slot->number;
    slot->number = number, slot->block = block, slot->uses++, slot->elements += elements;
    return 0;
}

/* An item is a decoded block, a tag with its stream, or None for a block never written. */
static int take_item(Slot *slot, const Table *table, PyObject *item) {
    slot->item = Py_NewRef(item);
    if (PyArray_Check(item)) return slot->values = PyArray_BYTES((PyArrayObject *)item), 0;
    if (item == Py_None)
        return slot->is_constant = 1, slot->values = PyBytes_AS_STRING(table->fill), 0;
    Py_buffer view;
    if (!PyArg_ParseTuple(item, "iy*", &slot->tag, &view)) return -1;
    slot->stream = view.buf, slot->length = (size_t)view.len;
    PyBuffer_Release(&view); /* the item keeps the bytes alive */
    return 0;
}

static int by_block(const void *first, const void *second) {
    Index one = (*(Slot *const *)first)->block, other = (*(Slot *const *)second)->block;
    return (one > other) - (one < other);
}

static PyObject *ask_for(Table *table, Slot **slots, Index count, const char *method,
                         PyObject *extra) {
    PyObject *blocks = PyList_New(count), *elements = PyList_New(count), *items = NULL;
    for (Index i = 0; blocks && elements && i < count; i++) {
        PyList_SET_ITEM(blocks, i, PyLong_FromSsize_t(slots[i]->block));
        PyList_SET_ITEM(elements, i, PyLong_FromSsize_t(slots[i]->elements));
    }
    if (!PyErr_Occurred())
        items = PyObject_CallMethod((PyObject *)table, method, "OOO", blocks, elements, extra);
    Py_XDECREF(blocks);
    Py_XDECREF(elements);
    for (Index i = 0; items && i < count; i++) {
        PyObject *item = PyList_GetItem(items, i);
        if (!item || take_item(slots[i], table, item) < 0) Py_CLEAR(items);
    }
    return items;
}

int fetch_blocks(Exchange *exchange, int number, const char *method, PyObject *extra) {
    Slot **wanted = malloc((exchange->slot_count + 1) * sizeof *wanted);
    if (!wanted) return out_of_memory(exchange), -1;
    Index count = 0;
    for (size_t i = 0; i <= exchange->slot_mask; i++)
        if (exchange->slots[i].number == number) wanted[count++] = &exchange->slots[i];
    qsort(wanted, count, sizeof *wanted, by_block);
    int status = 0;
    if (count) {
        enter_python(exchange);
        Table *table = exchange->tables[number - 1];
        status = leave_python(exchange, ask_for(table, wanted, count, method, extra));
    }
    free(wanted);
    return status;
}

void describe_block(const Table *table, const Walk *walk, char *data, const Index *strides,
                    Block *block) {
    int rank = block->rank = table->grid->rank;
    block->data = (uint8_t *)data, block->itemsize = (size_t)itemsize_of(table);
    block->kind = PyArray_ISNBO(table->dtype->byteorder) ? table->dtype->kind : 0;
    for (int k = 0; k < rank; k++) {
        int axis = table->grid->transposed ? rank - 1 - k : k;
        block->shape[k] = (size_t)walk->extent[axis], block->strides[k] = strides[axis];
    }
}

static int need_scratch(Exchange *exchange, const Table *table) {
    size_t size = codec->scratch_room((size_t)block_size(table), (size_t)itemsize_of(table));
    if (size <= exchange->scratch_size) return 0;
    give_memory(exchange->spares, (char *)exchange->scratch);
    exchange->scratch = (uint8_t *)take_memory(exchange->spares, exchange->scratch_size = size);
    return exchange->scratch ? 0 : (out_of_memory(exchange), -1);
}

/* Call `table.method(number, item, the block as an ndarray)`. */
static int leave_to_python(Exchange *exchange, Table *table, const char *method, Index number,
                           PyObject *item, const Block *block) {
    enter_python(exchange);
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(table->dtype), block->rank,
        (const Index *)block->shape, block->strides, block->data, NPY_ARRAY_WRITEABLE, NULL);
    PyObject *done =
        array ? PyObject_CallMethod((PyObject *)table, method, "nON", number, item, array) : NULL;
    return leave_python(exchange, done);
}

static void count_decode(Exchange *exchange, const Slot *slot, double elapsed) {
    Tally *tally = &exchange->decoded[slot->number - 1];
    tally->count++, tally->bytes += (Index)slot->length, tally->seconds += elapsed;
}

int decode_block(Exchange *exchange, Slot *slot, const Block *out) {
    Table *table = exchange->tables[slot->number - 1];
    if (need_scratch(exchange, table) < 0) return -1;
    double start = seconds();
    /* Python also words the error for a malformed stream. */
    if (codec->decode(slot->tag, slot->stream, slot->length, out, exchange->scratch) !=
            BLOCK_DONE &&
        leave_to_python(exchange, table, "decode_declined", slot->block, slot->item, out) < 0)
        return -1;
    count_decode(exchange, slot, seconds() - start);
    return 0;
}

/* Put the block's values at hand. Raw and constant streams serve as they are. */
int expand_block(Exchange *exchange, Slot *slot, const Walk *walk) {
    if (slot->values) return 0;
    Table *table = exchange->tables[slot->number - 1];
    Index itemsize = itemsize_of(table), strides[AXES];
    slot->is_constant = slot->tag == CONSTANT_TAG && slot->length == (size_t)itemsize;
    size_t dense = (size_t)(product(walk->extent, table->grid->rank) * itemsize);
    if (slot->is_constant || (slot->tag == RAW_TAG && slot->length == dense)) {
        slot->values = (char *)slot->stream;
        return count_decode(exchange, slot, 0), 0;
    }
    if (!(slot->values = take_memory(exchange->spares, block_size(table) * itemsize)))
        return out_of_memory(exchange), -1;
    slot->is_owned = 1, exchange->held += block_size(table) * itemsize;
    Block block;
    block_strides(walk, itemsize, strides);
    describe_block(table, walk, slot->values, strides, &block);
    return decode_block(exchange, slot, &block);
}

void slot_strides(const Table *table, const Slot *slot, const Walk *walk, Index *strides) {
    if (slot->is_constant) memset(strides, 0, table->grid->rank * sizeof *strides);
    else if (PyArray_Check(slot->item)) cached_strides(table->grid, (PyArrayObject *)slot->item, strides);
    else block_strides(walk, itemsize_of(table), strides);
}

/* Return 1 if the codec has a statistic of the block without expanding it. */
int summarize_block(Exchange *exchange, Slot *slot, Index count, Statistic statistic,
                    double *results) {
    Table *table = exchange->tables[slot->number - 1];
    if (slot->values || (slot->tag != QUANTIZE_TAG && slot->tag != SPLIT_TAG)) return 0;
    if (need_scratch(exchange, table) < 0) return -1;
    double start = seconds();
    results[1] = 0;
    /* NumPy must meet NaN, an overflow or an invalid operation itself. */
    if (!codec_path->summarize(slot->stream, slot->length, (size_t)count, (int)itemsize_of(table),
                               statistic, results, exchange->scratch) ||
        !isfinite(results[0]) || !isfinite(results[1]))
        return 0;
    count_decode(exchange, slot, seconds() - start);
    return 1;
}

/* A block is kept for its later uses if there is room, or else is decoded again for them. */
void release_block(Exchange *exchange, Slot *slot) {
    if (!slot->is_owned || (slot->uses && exchange->held <= exchange->room)) return;
    Table *table = exchange->tables[slot->number - 1];
    give_memory(exchange->spares, slot->values);
    slot->values = NULL, slot->is_owned = 0;
    exchange->held -= block_size(table) * itemsize_of(table);
}

static PyObject *waiting_streams(const Exchange *exchange) {
    PyObject *blocks = PyList_New(exchange->waiting_count);
    PyObject *streams = PyList_New(exchange->waiting_count);
    for (int i = 0; blocks && streams && i < exchange->waiting_count; i++) {
        const struct Waiting *waiting = &exchange->waiting[i];
        PyList_SET_ITEM(blocks, i, PyLong_FromSsize_t(waiting->block));
        PyObject *unfilled = PyBytes_FromStringAndSize(NULL, (Index)waiting->length);
        PyList_SET_ITEM(streams, i, Py_BuildValue("iN", waiting->tag, unfilled));
    }
    if (!PyErr_Occurred()) return Py_BuildValue("NNd", blocks, streams, exchange->encode_seconds);
    Py_XDECREF(blocks);
    Py_XDECREF(streams);
    return NULL;
}

int send_blocks(Exchange *exchange) {
    if (!exchange->waiting_count) return 0;
    enter_python(exchange);
    PyObject *arguments = waiting_streams(exchange);
    if (!arguments) return leave_python(exchange, NULL);
    /* Nobody else can see these objects yet, so they are filled without the GIL. */
    exchange->thread = PyEval_SaveThread();
    const char *from = exchange->outbox;
    for (int i = 0; i < exchange->waiting_count; from += exchange->waiting[i++].length) {
        PyObject *pair = PyList_GET_ITEM(PyTuple_GET_ITEM(arguments, 1), i);
        memcpy(PyBytes_AS_STRING(PyTuple_GET_ITEM(pair, 1)), from, exchange->waiting[i].length);
    }
    exchange->waiting_count = 0, exchange->outbox_used = 0, exchange->encode_seconds = 0;
    enter_python(exchange);
    return leave_python(exchange,
                        PyObject_CallMethod((PyObject *)exchange->target, "put", "N", arguments));
}

/* Return where the next stream goes, or NULL. */
static uint8_t *open_outbox(Exchange *exchange) {
    Table *table = exchange->target;
    size_t room = codec->stream_room((size_t)block_size(table), (size_t)itemsize_of(table));
    if (!exchange->outbox &&
        !(exchange->outbox = take_memory(exchange->spares, OUTBOX_BYTES + room)))
        return out_of_memory(exchange), NULL;
    return (uint8_t *)exchange->outbox + exchange->outbox_used;
}

static int post(Exchange *exchange, struct Waiting stream) {
    exchange->waiting[exchange->waiting_count++] = stream, exchange->outbox_used += stream.length;
    int is_full = exchange->waiting_count == (int)Py_ARRAY_LENGTH(exchange->waiting);
    return is_full || exchange->outbox_used > OUTBOX_BYTES ? send_blocks(exchange) : 0;
}

int pass_block(Exchange *exchange, Index number, const Slot *slot) {
    Table *table = exchange->target;
    if (slot->length > (size_t)(block_size(table) * itemsize_of(table))) return 1;
    uint8_t *stream = open_outbox(exchange);
    if (!stream) return -1;
    memcpy(stream, slot->stream, slot->length);
    return post(exchange, (struct Waiting){number, slot->tag, slot->length});
}

int encode_block(Exchange *exchange, Index number, const Block *block, const Encoding *encoding,
                 PyObject *previous) {
    Table *table = exchange->target;
    if (encoding) {
        struct Waiting made = {number};
        uint8_t *stream = need_scratch(exchange, table) < 0 ? NULL : open_outbox(exchange);
        if (!stream) return -1;
        double start = seconds();
        if (codec->encode(block, *encoding, &made.tag, stream, &made.length, exchange->scratch) ==
            BLOCK_DONE)
            return exchange->encode_seconds += seconds() - start, post(exchange, made);
        if (encoding->method == AS_STEPS || encoding->method == AS_MANTISSAS) return 1;
    }
    return leave_to_python(exchange, table, "encode_declined", number, previous, block);
}
