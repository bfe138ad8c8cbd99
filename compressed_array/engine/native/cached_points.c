/* A few points of a blocked array, chosen by an integer or an index array for each axis, if all
 * their blocks are cached. A loop over wavefronts or particles then needs no Python. */
#include "array.h"

enum { MOST_POINTS = 1 << 13 }; /* more repay the sorting of points.c */

/* Add an axis's part to the offsets. Return 0 if an index is out of bounds. */
static int add_offsets(PyArrayObject *offsets, PyObject *part, Index length, Index stride) {
    PyArrayObject *index = (PyArrayObject *)PyArray_NewLikeArray(offsets, NPY_CORDER, NULL, 0);
    int is_inside = index && PyArray_CopyObject(index, part) == 0;
    Index *sums = PyArray_DATA(offsets);
    for (Index i = 0, count = PyArray_SIZE(offsets); is_inside && i < count; i++) {
        Index place = ((Index *)PyArray_DATA(index))[i];
        place += place < 0 ? length : 0;
        if ((is_inside = (size_t)place < (size_t)length)) sums[i] += place * stride;
    }
    Py_XDECREF(index);
    return is_inside;
}

/* Return the points' offsets in bytes, or NULL without an error if the key is of another kind. */
static PyArrayObject *point_offsets(const Array *array, PyObject *parts) {
    const Table *table = array->buffer->storage;
    PyArrayObject *first = NULL;
    if (!table || !table->grid || table->dtype != array->dtype ||
        !PyTypeNum_ISNUMBER(array->dtype->type_num) || PyTuple_GET_SIZE(parts) != array->rank)
        return NULL;
    for (int k = 0; k < array->rank; k++) {
        PyObject *part = PyTuple_GET_ITEM(parts, k);
        if (PyLong_CheckExact(part) || PyArray_IsScalar(part, Integer)) continue;
        PyArrayObject *index = (PyArrayObject *)part;
        if (!PyArray_Check(part) || !PyArray_ISINTEGER(index) ||
            (first && !PyArray_SAMESHAPE(first, index)))
            return NULL;
        first = index;
    }
    if (!first || !PyArray_SIZE(first) || PyArray_SIZE(first) > MOST_POINTS) return NULL;
    PyArrayObject *offsets =
        (PyArrayObject *)PyArray_ZEROS(PyArray_NDIM(first), PyArray_DIMS(first), NPY_INTP, 0);
    for (int k = 0; offsets && k < array->rank; k++)
        if (!add_offsets(offsets, PyTuple_GET_ITEM(parts, k), array->shape[k], array->strides[k]))
            Py_CLEAR(offsets);
    return PyErr_Clear(), offsets; /* Python words the error of an index */
}

/* Return 1 if all the points are cached, having copied them to or from any contiguous values. */
static int move_points(Array *array, PyArrayObject *offsets, char *values, int writing) {
    Table *table = array->buffer->storage;
    Index count = PyArray_SIZE(offsets), size = PyDataType_ELSIZE(array->dtype), found = 0;
    char **elements = table ? PyMem_Malloc(count * sizeof *elements) : NULL;
    Place place = {.block = -1};
    for (; elements && found < count; found++) {
        size_t offset = array->offset + ((Index *)PyArray_DATA(offsets))[found];
        if (offset % size) break;
        if (!(elements[found] = cached_element(table, offset / size, writing, &place))) break;
    }
    for (Index i = 0; values && found == count && i < count; i++)
        writing ? memcpy(elements[i], values + i * size, size)
                : memcpy(values + i * size, elements[i], size);
    PyMem_Free(elements);
    return found == count;
}

static PyArrayObject *empty_for(const Array *array, PyArrayObject *offsets) {
    return (PyArrayObject *)PyArray_Empty(PyArray_NDIM(offsets), PyArray_DIMS(offsets),
                                          (PyArray_Descr *)Py_NewRef(array->dtype), 0);
}

int count_use(Array *array) {
    if (!array->buffer->storage || array->buffer->credit-- > 0) return 0;
    PyObject *source = call_python((PyObject *)array, "_source", NULL, NULL, NULL);
    Py_XDECREF(source);
    return source ? 0 : -1;
}

PyObject *read_cached_points(Array *array, PyObject *parts) {
    PyArrayObject *offsets = point_offsets(array, parts);
    PyArrayObject *values = offsets ? empty_for(array, offsets) : NULL;
    if (values && !move_points(array, offsets, PyArray_BYTES(values), 0)) Py_CLEAR(values);
    Py_XDECREF(offsets);
    return PyErr_Clear(), (PyObject *)values;
}

int ready_points(Array *array, PyObject *parts) {
    PyArrayObject *offsets = begin_write(array->buffer) ? point_offsets(array, parts) : NULL;
    if (!offsets) return 0;
    int is_ready = move_points(array, offsets, NULL, 0);
    if (!is_ready) {
        PyObject *answer =
            call_python((PyObject *)array, "_cache_points", (PyObject *)offsets, NULL, NULL);
        is_ready = answer ? answer == Py_True : -1;
        Py_XDECREF(answer);
    }
    Py_DECREF(offsets);
    return is_ready > 0 && count_use(array) < 0 ? -1 : is_ready;
}

int write_cached_points(Array *array, PyObject *parts, PyObject *value, Lineage lineage) {
    PyArrayObject *offsets = point_offsets(array, parts);
    PyArrayObject *values = offsets ? empty_for(array, offsets) : NULL;
    int done = values && PyArray_CopyObject(values, value) == 0 && begin_write(array->buffer) &&
               move_points(array, offsets, PyArray_BYTES(values), 1);
    if (done) absorb(array, lineage, 0);
    Py_XDECREF(offsets), Py_XDECREF(values);
    return PyErr_Occurred() ? -1 : done;
}
