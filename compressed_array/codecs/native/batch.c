/* Tuples of ndarrays and streams to calls of the codec. See batch.h. */
#include <Python.h>
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block.h"
#include "quantize.h"

#include "batch.h"

static PyTypeObject *ndarray;

void batch_setup(uintptr_t ndarray_type) { ndarray = (PyTypeObject *)ndarray_type; }

const char *batch_path_name(int index) {
    return supported_path(index) ? supported_path(index)->name : NULL;
}

void batch_use_path(int index) { current_path = supported_path(index); }

uintptr_t batch_path_address(void) { return (uintptr_t)current_path; }

uintptr_t batch_codec_address(void) { return (uintptr_t)&block_codec; }

static size_t length_of(uintptr_t tuple) { return (size_t)PyTuple_GET_SIZE((PyObject *)tuple); }
static PyObject *item(uintptr_t tuple, size_t i) { return PyTuple_GET_ITEM((PyObject *)tuple, i); }

/* Describe an array, a complex one with an axis for its parts. Return 0 if it is unsupported. */
static int describe(PyObject *object, int writing, Window *window) {
    if (!PyObject_TypeCheck(object, ndarray)) return 0;
    PyArrayObject *array = (PyArrayObject *)object;
    int type = PyArray_TYPE(array), parts = type == NPY_CFLOAT || type == NPY_CDOUBLE ? 2 : 1;
    if (parts == 1 && type != NPY_FLOAT && type != NPY_DOUBLE) return 0;
    if (!PyArray_ISNBO(PyArray_DESCR(array)->byteorder)) return 0;
    if (writing && !(PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE)) return 0;
    window->data = PyArray_DATA(array);
    window->itemsize = type == NPY_FLOAT || type == NPY_CFLOAT ? 4 : 8;
    window->count = (size_t)parts;
    int rank = PyArray_NDIM(array);
    for (int axis = 0; axis < rank; axis++) {
        window->count *= window->shape[axis] = (size_t)PyArray_DIM(array, axis);
        window->strides[axis] = PyArray_STRIDE(array, axis);
    }
    window->shape[rank] = (size_t)parts, window->strides[rank] = window->itemsize;
    window->rank = rank + 1, window->parts = parts;
    return window->count > 0;
}

/* Describe an array, less its axes of length 1. Return its size, or 0 if it is unsupported. */
static size_t describe_block(PyObject *object, int writing, Block *block) {
    if (!PyObject_TypeCheck(object, ndarray)) return 0;
    PyArrayObject *array = (PyArrayObject *)object;
    PyArray_Descr *dtype = PyArray_DESCR(array);
    if (writing && !(PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE)) return 0;
    if (dtype->flags & NPY_ITEM_REFCOUNT) return 0;
    block->data = PyArray_DATA(array), block->itemsize = (size_t)dtype->elsize;
    block->kind = PyArray_ISNBO(dtype->byteorder) ? dtype->kind : 0;
    block->rank = 0, block->shape[0] = 1, block->strides[0] = dtype->elsize;
    size_t count = 1;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        if (PyArray_DIM(array, axis) == 1) continue;
        if (block->rank == MAX_BLOCK_RANK) return 0;
        count *= block->shape[block->rank] = (size_t)PyArray_DIM(array, axis);
        block->strides[block->rank++] = PyArray_STRIDE(array, axis);
    }
    block->rank += !block->rank;
    return count;
}

static const uint8_t *contents(PyObject *stream, size_t *length) {
    if (PyBytes_Check(stream)) {
        *length = (size_t)PyBytes_GET_SIZE(stream);
        return (const uint8_t *)PyBytes_AS_STRING(stream);
    }
    if (!PyMemoryView_Check(stream)) return NULL;
    if (((PyMemoryViewObject *)stream)->flags & _Py_MEMORYVIEW_RELEASED) return NULL;
    const Py_buffer *view = PyMemoryView_GET_BUFFER(stream);
    *length = (size_t)view->len;
    return PyBuffer_IsContiguous(view, 'C') ? view->buf : NULL;
}

static size_t stop(Workspace *work, Stop reason, size_t place) {
    work->stop = reason;
    return place;
}

size_t batch_encode(Workspace *work, size_t first, uintptr_t blocks, int method, int amount,
                    double tolerance, const double *kept, int *tags, int64_t *lengths) {
    enum { CACHED_BYTES = 2 << 20 }; /* streams are collected before they outgrow the cache */
    Encoding encoding = {(Method)method, amount, tolerance};
    for (int k = 0; method == AS_MULTILEVEL && k < amount && k < MOST_FILLS; k++)
        encoding.kept[k] = kept[k];
    size_t used = 0;
    for (size_t i = first; i < length_of(blocks); i++) {
        Block block;
        size_t length, count = describe_block(item(blocks, i), 0, &block);
        if (!count) return stop(work, STOP_UNSUPPORTED, i);
        size_t scratch_room = block_codec.scratch_room(count, block.itemsize);
        work->needed = block_codec.stream_room(count, block.itemsize) + scratch_room;
        if (used > CACHED_BYTES || used + work->needed > work->size)
            return stop(work, STOP_NO_ROOM, i);
        uint8_t *stream = work->memory + used, *scratch = work->memory + work->size - scratch_room;
        if (block_codec.encode(&block, encoding, tags + i, stream, &length, scratch) != BLOCK_DONE)
            tags[i] = 0, length = 0;
        lengths[i] = (int64_t)length, used += length;
    }
    return stop(work, STOP_FINISHED, length_of(blocks));
}

/* Memory that is new to the process comes far sooner from one call than from a fault a page. */
static void make_resident(char *start, size_t length) {
#ifdef MADV_POPULATE_WRITE
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t first = ((uintptr_t)start + page - 1) & -page;
    uintptr_t end = ((uintptr_t)start + length) & -page;
    unsigned char last = 1;
    if (first < end) mincore((void *)(end - page), page, &last);
    if (!(last & 1)) madvise((void *)first, end - first, MADV_POPULATE_WRITE); /* only a hint */
#endif
}

void batch_fill(uintptr_t streams, const uint8_t *from) {
    for (size_t i = 0; i < length_of(streams); i++) {
        char *stream = PyBytes_AS_STRING(item(streams, i));
        size_t length = (size_t)PyBytes_GET_SIZE(item(streams, i));
        make_resident(stream, length);
        memcpy(stream, from, length);
        from += length;
    }
}

size_t batch_decode_tagged(Workspace *work, size_t first, uintptr_t streams, uintptr_t outs,
                           int tag) {
    for (size_t i = first; i < length_of(outs); i++) {
        Block out;
        size_t length, count = describe_block(item(outs, i), 1, &out);
        const uint8_t *stream = contents(item(streams, i), &length);
        if (!stream) return stop(work, STOP_MALFORMED, i);
        if (!count) return stop(work, STOP_UNSUPPORTED, i);
        work->needed = block_codec.scratch_room(count, out.itemsize);
        if (work->needed > work->size) return stop(work, STOP_NO_ROOM, i);
        int known = tag ? tag : length && is_split(stream) ? SPLIT_TAG : QUANTIZE_TAG;
        if (block_codec.decode(known, stream, length, &out, work->memory) != BLOCK_DONE)
            return stop(work, STOP_MALFORMED, i);
    }
    return stop(work, STOP_FINISHED, length_of(outs));
}

size_t batch_decode(Workspace *work, size_t first, uintptr_t streams, uintptr_t outs) {
    return batch_decode_tagged(work, first, streams, outs, 0);
}

size_t batch_pick(Workspace *work, size_t first, uintptr_t streams, size_t count, int itemsize,
                  size_t place, uint8_t *elements) {
    work->needed = scratch_bytes(count);
    if (work->needed > work->size) return stop(work, STOP_NO_ROOM, first);
    for (size_t i = first; i < length_of(streams); i++) {
        size_t length;
        const uint8_t *stream = contents(item(streams, i), &length);
        uint8_t *element = elements + i * (size_t)itemsize;
        if (!stream || place >= count ||
            !current_path->pick(stream, length, count, itemsize, place, element, work->memory))
            return stop(work, STOP_MALFORMED, i);
    }
    return stop(work, STOP_FINISHED, length_of(streams));
}

size_t batch_multiply(Workspace *work, size_t first, uintptr_t streams, const size_t *shape,
                      const size_t *sides, int itemsize, int axis, const double *vector,
                      double *sums) {
    size_t across = (shape[1] + sides[1] - 1) / sides[1];
    for (size_t i = first; i < length_of(streams); i++) {
        if (item(streams, i) == Py_None) continue;
        size_t length, start[2] = {i / across * sides[0], i % across * sides[1]};
        const uint8_t *stream = contents(item(streams, i), &length);
        if (!stream || start[0] >= shape[0]) return stop(work, STOP_MALFORMED, i);
        Product product = {Py_MIN(sides[0], shape[0] - start[0]),
                           Py_MIN(sides[1], shape[1] - start[1]), axis, vector + start[axis],
                           sums + start[!axis]};
        work->needed = scratch_bytes(product.rows * product.columns);
        if (work->needed > work->size) return stop(work, STOP_NO_ROOM, i);
        if (!current_path->multiply(stream, length, itemsize, &product, work->memory))
            return stop(work, STOP_MALFORMED, i);
    }
    return stop(work, STOP_FINISHED, length_of(streams));
}

int batch_round(uintptr_t array, int mode, int amount) {
    Window values;
    if (!describe((PyObject *)array, 1, &values)) return 0;
    current_path->round(&values, (Rounding){mode, amount});
    return 1;
}
