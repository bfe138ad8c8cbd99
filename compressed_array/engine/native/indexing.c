/* `a[key]` and `a[key] = value`, wherever the values are at hand. All else, and every error of a
 * basic index, is left to array/indexing.py. */
#include "array.h"

typedef enum { OTHER, VIEW, ELEMENT } Kind;

typedef struct {
    Index offset, shape[AXES], strides[AXES];
    int rank;
} Selection;

static int read_integer(PyObject *part, Index *value) {
    if (PyLong_CheckExact(part))
        *value = PyLong_AsSsize_t(part);
    else if (PyArray_IsScalar(part, Integer) && !PyArray_IsScalar(part, Timedelta))
        *value = PyNumber_AsSsize_t(part, PyExc_IndexError);
    else
        return 0;
    return *value != -1 || !PyErr_Occurred() ? 1 : (PyErr_Clear(), 0);
}

static Kind select_basic(const Array *array, PyObject *key, Selection *selection) {
    int is_tuple = PyTuple_CheckExact(key), axis = 0, rank = 0, has_ellipsis = 0;
    Index count = is_tuple ? PyTuple_GET_SIZE(key) : 1, offset = array->offset;
    PyObject **parts = is_tuple ? ((PyTupleObject *)key)->ob_item : &key;
    Index *shape = selection->shape, *strides = selection->strides;
    if (count + array->rank > AXES) return OTHER;
    for (Index i = 0; i < count; i++) {
        PyObject *part = parts[i];
        Index start, stop, step;
        if (part == Py_None) {
            shape[rank] = 1, strides[rank++] = 0;
        } else if (part == Py_Ellipsis) {
            int end = array->rank;
            for (Index later = i + 1; later < count; later++) end -= parts[later] != Py_None;
            if (has_ellipsis++) return OTHER;
            for (; axis < end; axis++)
                shape[rank] = array->shape[axis], strides[rank++] = array->strides[axis];
        } else if (axis == array->rank) {
            return OTHER;
        } else if (PySlice_Check(part)) {
            if (PySlice_Unpack(part, &start, &stop, &step) < 0) return PyErr_Clear(), OTHER;
            Index length = shape[rank] =
                PySlice_AdjustIndices(array->shape[axis], &start, &stop, step);
            Index stride = array->strides[axis++];
            if (__builtin_mul_overflow(stride, length ? step : 1, &strides[rank++]))
                strides[rank - 1] = stride;
            offset += length ? start * stride : 0;
        } else if (read_integer(part, &start)) {
            if (start < 0) start += array->shape[axis];
            if ((size_t)start >= (size_t)array->shape[axis]) return OTHER;
            offset += start * array->strides[axis++];
        } else {
            return OTHER;
        }
    }
    for (; axis < array->rank; axis++)
        shape[rank] = array->shape[axis], strides[rank++] = array->strides[axis];
    selection->offset = offset, selection->rank = rank;
    return rank || has_ellipsis ? VIEW : ELEMENT;
}

static int is_number(const PyArray_Descr *dtype) { return PyTypeNum_ISNUMBER(dtype->type_num); }

/* Return where an element is, or NULL if it isn't at hand. */
static char *find_element(Array *array, Index offset, int writing) {
    Buffer *buffer = array->buffer;
    Table *table = buffer->storage;
    if (buffer->plain) return buffer->used = ++now, PyArray_BYTES(buffer->plain) + offset;
    if (!table || table->dtype != array->dtype || buffer->credit-- <= 0) return NULL;
    Index itemsize = PyDataType_ELSIZE(table->dtype);
    int bits = __builtin_ctzl(itemsize | 64);
    if (itemsize != (Index)1 << bits || offset & (itemsize - 1)) return NULL;
    return cached_element(table, offset >> bits, writing, &(Place){.block = -1});
}

static int check_storage(Array *array, int writing) {
    return array->buffer->storage ? check_usable(array->buffer->storage, writing) : 0;
}

/* NumPy's shuffles run `x[i], x[j] = x[j], x[i]` on anything but an ndarray, which loses rows that
 * are views. The same line in Python must lose them, as on an ndarray. What tells the two apart is
 * that compiled code reads row i and assigns to it within one instruction of its Python caller. */
static struct Occasion occasion_of(PyObject *row) {
    PyFrameObject *frame = PyEval_GetFrame();
    return (struct Occasion){PyLong_AsSsize_t(row), frame, frame ? PyFrame_GetLasti(frame) : 0};
}

static int rescue_swapped_row(Array *array, PyObject *key, PyObject *value) {
    Array *row = array->buffer->latest_row;
    if (!row || !PyLong_CheckExact(key) || !is_array(value)) return 0;
    struct Occasion here = occasion_of(key), then = row->occasion;
    if (here.row != then.row || here.frame != then.frame || here.instruction != then.instruction)
        return 0;
    PyObject *done = call_python((PyObject *)row, "_become_copy", NULL, NULL, NULL);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* Return a key of ndarrays that selects at most `largest` bytes, or NULL without an error. */
static PyObject *plain_key(const Array *array, PyObject *key, Index largest) {
    int is_tuple = PyTuple_CheckExact(key), is_exact = 1, is_fancy = 0;
    Index count = is_tuple ? PyTuple_GET_SIZE(key) : 1;
    double selected = (double)nbytes_of(array);
    PyObject *parts = PyTuple_New(count);
    PyArrayObject *last = NULL;
    for (Index i = 0; parts && i < count; i++) {
        PyObject *part = is_tuple ? PyTuple_GET_ITEM(key, i) : key;
        Index integer;
        int is_basic = PySlice_Check(part) || read_integer(part, &integer);
        if (part == Py_None || part == Py_Ellipsis) is_basic = 1, is_exact = 0;
        if (is_basic)
            part = Py_NewRef(part);
        else if (PyList_CheckExact(part) && PyList_GET_SIZE(part))
            part = PyArray_FROM_O(part);
        else
            part = unwrapped(part, largest);
        PyTuple_SET_ITEM(parts, i, part);
        if (is_basic && is_exact && i < array->rank && !PySlice_Check(part))
            selected /= (double)Py_MAX(1, array->shape[i]);
        if (is_basic) continue;
        PyArrayObject *index = (PyArrayObject *)part;
        if (!part || !PyArray_Check(part) || !PyArray_NDIM(index) ||
            !(PyArray_ISINTEGER(index) || PyArray_ISBOOL(index))) {
            Py_CLEAR(parts);
        } else if (is_fancy = 1, PyArray_ISBOOL(index)) {
            is_exact = 0;
        } else {
            if (!last || !PyArray_SAMESHAPE(last, index)) selected *= (double)PyArray_SIZE(index);
            if (is_exact && i < array->rank) selected /= (double)Py_MAX(1, array->shape[i]);
            last = index;
        }
    }
    /* Long slices that are repeated, such as a mean for each month, are better deferred. */
    int repeats_slices = parts && last && selected > (double)Py_MAX(nbytes_of(array), 1 << 22) &&
                         selected >= (double)PyArray_SIZE(last) * (1 << 14);
    if (!is_fancy || repeats_slices || selected > (double)largest) Py_CLEAR(parts);
    if (!parts) PyErr_Clear();
    return parts;
}

static PyObject *get_fancy(Array *array, PyObject *key) {
    const Limits *limits = current_limits();
    if (!limits) return NULL;
    int is_at_hand = array->buffer->plain || nbytes_of(array) <= limits->small;
    PyObject *parts = plain_key(array, key, is_at_hand ? limits->whole : limits->small), *result;
    if (parts && !is_at_hand) {
        result = read_cached_points(array, parts);
        if (result && count_use(array) < 0) return Py_DECREF(parts), Py_DECREF(result), NULL;
        Py_CLEAR(parts);
        if (result) return finished(result, (PyObject **)&array, 1, WRAPS);
    }
    if (!parts) return call_python((PyObject *)array, "_get", key, NULL, NULL);
    PyArrayObject *values = values_of(array);
    result = values ? PyObject_GetItem((PyObject *)values, parts) : NULL;
    Py_XDECREF(values);
    Py_DECREF(parts);
    return finished(result, (PyObject **)&array, 1, WRAPS);
}

PyObject *get_item(Array *array, PyObject *key) {
    Selection selection;
    if (check_storage(array, 0) < 0) return NULL;
    Kind kind = select_basic(array, key, &selection);
    if (kind == OTHER) return get_fancy(array, key);
    if (kind == VIEW) {
        Array *view = new_view(array, selection.offset, selection.rank, selection.shape,
                               selection.strides);
        if (view && PyLong_CheckExact(key))
            view->occasion = occasion_of(key), array->buffer->latest_row = view;
        /* Nothing says how a few values will be used, so they are taken to leave. */
        if (view && view->size < FEW_ELEMENTS) note_leaving(view, view->size);
        return (PyObject *)view;
    }
    note_leaving(array, 1);
    if (array->buffer->history)
        array->buffer->history->read_end = selection.offset + PyDataType_ELSIZE(array->dtype);
    char *element = is_number(array->dtype) ? find_element(array, selection.offset, 0) : NULL;
    if (!element) return call_python((PyObject *)array, "_get", key, NULL, NULL);
    return PyArray_Scalar(element, array->dtype, NULL);
}

int can_store(Array *array) {
    Buffer *buffer = array->buffer;
    const Limits *limits = current_limits();
    if (!limits) return PyErr_Clear(), 0;
    if (!array->writeable || !(buffer->plain || (buffer->storage && buffer->storage->grid)))
        return 0;
    return nbytes_of(array) <= (buffer->plain ? limits->fused : limits->small);
}

enum { LEAST_DESCENDANT = 256 }; /* the fewest values that array/descent.py looks at */

/* Round values in place as this write must. They are the array's, or those of `key`, if any.
 * Return 0 if Python must look at them first. */
static int round_write(Array *array, PyObject *key, Values values, Lineage lineage) {
    History *history = array->buffer->history;
    int may_descend = !key && !values.is_repeated && lineage.is_foreign && !lineage.is_rounded &&
                      array->size >= LEAST_DESCENDANT && 2 * nbytes_of(array) > nbytes_in(history);
    if (may_descend && !has_written(history, array)) return 0;
    Survey survey = survey_values(history, values, lineage.is_foreign);
    if (lineage.is_foreign || lineage.has_fills) {
        Survey of_all = lineage.is_foreign ? survey : survey_values(history, values, 1);
        if (may_have_fills(history, &of_all)) return 0;
    }
    if (!record_write(history, array, lineage, values, &survey)) {
        int is_cached = key && !array->buffer->plain;
        PyObject *old = is_cached ? read_cached_points(array, key) : (PyObject *)values_of(array);
        if (!old && is_cached) return 0;
        if (old && key && !is_cached) Py_SETREF(old, PyObject_GetItem(old, key));
        if (old) Py_SETREF(old, PyArray_FROM_OF(old, NPY_ARRAY_CARRAY_RO));
        if (!old) return -1;
        values.old = PyArray_BYTES((PyArrayObject *)old);
        int is_paired = PyArray_NBYTES((PyArrayObject *)old) == values.count * values.size;
        if (is_paired) survey = survey_values(history, values, lineage.is_foreign);
        if (is_paired) record_write(history, array, lineage, values, &survey);
        Py_DECREF(old);
        if (!is_paired) return 0;
    }
    Rounder rounder = history->plain;
    rounder.rounding.amount = history->amount;
    round_values(&rounder, (char *)values.new, values.is_repeated ? 1 : values.count, values.size);
    return 1;
}

static Values floats_in(const Array *array, const char *new, const char *old, Index count) {
    int parts = array->dtype->kind == 'c' ? 2 : 1;
    return (Values){new, old, count * parts, (int)PyDataType_ELSIZE(array->dtype) / parts};
}

static int put_values(Array *array, const PyArrayObject *values) {
    Buffer *buffer = array->buffer;
    if (check_storage(array, 1) < 0) return -1;
    if (!begin_write(buffer)) return 0;
    Table *table = buffer->storage;
    Index itemsize = PyDataType_ELSIZE(array->dtype);
    Map map;
    if (buffer->plain) {
        buffer->used = ++now;
        copy_box(PyArray_BYTES(buffer->plain) + array->offset, array->strides,
                 PyArray_BYTES(values), PyArray_STRIDES(values), array->shape, array->rank,
                 itemsize);
        return 1;
    }
    if (!table || !table->grid || table->dtype != array->dtype || buffer->credit-- <= 0 ||
        !map_of(array, table->grid->shape, table->grid->rank, itemsize, &map))
        return 0;
    return copy_cached(table, &map, array->shape, array->rank, PyArray_BYTES(values),
                       PyArray_STRIDES(values), 1);
}

int store_values(Array *array, PyArrayObject *values, Lineage lineage) {
    Buffer *buffer = array->buffer;
    History *history = buffer->history;
    if (!array->size) return 1;
    if (PyDataType_HASFIELDS(array->dtype) || !begin_write(buffer)) return 0;
    if (!history) return absorb(array, lineage, 1), put_values(array, values);
    Py_INCREF(history);
    Values floats = floats_in(array, PyArray_BYTES(values), NULL, array->size);
    floats.is_repeated = !PyArray_IS_C_CONTIGUOUS(values);
    int done = round_write(array, NULL, floats, lineage);
    Py_DECREF(history);
    if (done <= 0 || (done = put_values(array, values))) return done;
    PyObject *stored =
        call_python((PyObject *)array, "_write_rounded", (PyObject *)values, NULL, NULL);
    Py_XDECREF(stored);
    return stored ? 1 : -1;
}

/* Have NumPy write to the resident values themselves. `value` is plain, and `key` may be NULL. */
static int write_in_place(Array *array, PyObject *key, PyObject *value, Lineage lineage) {
    Buffer *buffer = array->buffer;
    if (!begin_write(buffer)) return 0;
    if (!buffer->plain) return key && write_cached_points(array, key, value, lineage);
    buffer->writers++, absorb(array, lineage, !key);
    PyArrayObject *target = plain_view(array, 1);
    int status = !target ? -1
                 : key   ? PyObject_SetItem((PyObject *)target, key, value)
                         : PyArray_CopyObject(target, value);
    buffer->writers--;
    Py_XDECREF(target);
    return status < 0 ? -1 : 1;
}

static Lineage lineage_of_value(PyObject *value) {
    Lineage lineage = lineage_of_all(&value, 1, 0);
    lineage.is_foreign |= !is_array(value);
    return lineage;
}

/* Return an ndarray to stage `value` in: contiguous, or with one element for a real number. */
static PyArrayObject *stage_for(const Array *array, PyObject *value) {
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(array->dtype);
    int is_real = PyFloat_Check(value) || PyLong_Check(value) || PyArray_IsScalar(value, Floating);
    int is_repeated = is_real && dtype->kind == 'f' && array->size > 1;
    PyArrayObject *stage =
        (PyArrayObject *)PyArray_Empty(is_repeated ? 0 : array->rank, array->shape, dtype, 0);
    if (stage && PyArray_CopyObject(stage, value) < 0) Py_CLEAR(stage);
    if (!stage || !is_repeated) return stage;
    Index strides[NPY_MAXDIMS] = {0};
    PyArrayObject *all = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(array->dtype), array->rank, array->shape, strides,
        PyArray_DATA(stage), 0, NULL);
    if (!all) return Py_DECREF(stage), NULL;
    if (PyArray_SetBaseObject(all, (PyObject *)stage) < 0) Py_CLEAR(all);
    return all;
}

static int assign(Array *array, PyObject *value) {
    const Array *other = (Array *)value;
    if (is_array(value) && other->buffer == array->buffer && other->offset == array->offset &&
        other->dtype == array->dtype && other->rank == array->rank &&
        !memcmp(other->shape, array->shape, 2 * array->rank * sizeof(Index)))
        return array->writeable; /* the second half of `a[key] += x` */
    const Limits *limits = current_limits();
    if (!limits) return -1;
    if (!can_store(array)) return 0;
    PyObject *plain = unlisted(value, array->dtype, array->rank);
    if (!plain && !(plain = unwrapped(value, limits->fused))) return PyErr_Occurred() ? -1 : 0;
    int done;
    if (array->buffer->plain && !array->buffer->history) {
        done = write_in_place(array, NULL, plain, lineage_of_value(value));
    } else {
        PyArrayObject *values = stage_for(array, plain);
        done = values ? store_values(array, values, lineage_of_value(value)) : -1;
        Py_XDECREF(values);
    }
    Py_DECREF(plain);
    return done;
}

static int assign_element(Array *array, Index offset, PyObject *value) {
    _Alignas(16) char cell[32];
    Buffer *buffer = array->buffer;
    if (!array->writeable || !is_number(array->dtype) ||
        !(PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyArray_IsScalar(value, Number)))
        return 0;
    if (check_storage(array, 1) < 0 || PyArray_Pack(array->dtype, cell, value) < 0) return -1;
    char *element = begin_write(buffer) ? find_element(array, offset, 1) : NULL;
    if (!element) return 0;
    buffer->lineage.is_foreign = 1;
    Array target = {.buffer = buffer, .dtype = array->dtype, .offset = offset, .size = 1};
    if (buffer->history &&
        !round_write(&target, NULL, floats_in(array, cell, element, 1), (Lineage){.is_foreign = 1}))
        return 0;
    memcpy(element, cell, PyDataType_ELSIZE(array->dtype));
    return 1;
}

/* Return whether a key's only basic parts are whole slices, so that it writes within all of it. */
static int spans_all(PyObject *parts) {
    for (Index i = 0; i < PyTuple_GET_SIZE(parts); i++) {
        PySliceObject *part = (PySliceObject *)PyTuple_GET_ITEM(parts, i);
        int is_whole = PySlice_Check(part) && part->start == Py_None && part->stop == Py_None &&
                       part->step == Py_None;
        if (!is_whole && (PyObject *)part != Py_Ellipsis && !PyArray_Check(part)) return 0;
    }
    return 1;
}

static int write_rounded(Array *array, PyObject *parts, PyObject *plain, Lineage lineage) {
    if (!spans_all(parts) || !PyTypeNum_ISFLOAT(array->dtype->type_num)) return 0;
    int flags = NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_FORCECAST;
    PyArrayObject *values = (PyArrayObject *)PyArray_FromAny(
        plain, (PyArray_Descr *)Py_NewRef(array->dtype), 0, 0, flags, NULL);
    if (!values) return -1;
    History *history = array->buffer->history;
    struct Past before = history->past;
    Values floats = floats_in(array, PyArray_BYTES(values), NULL, PyArray_SIZE(values));
    floats.is_selection = 1;
    int done = begin_write(array->buffer);
    if (done) done = round_write(array, parts, floats, lineage);
    if (done > 0) done = write_in_place(array, parts, (PyObject *)values, lineage);
    if (done <= 0) history->past = before;
    Py_DECREF(values);
    return done;
}

int store_changes(Array *array, PyObject *values, Lineage lineage) {
    PyObject *present = (PyObject *)values_of(array);
    PyObject *marks = present ? PyObject_RichCompare(values, present, Py_NE) : NULL;
    PyObject *parts = marks ? PyTuple_Pack(1, marks) : NULL;
    PyObject *changes = parts ? PyObject_GetItem(values, parts) : NULL;
    int done = changes ? write_rounded(array, parts, changes, lineage) : -1;
    Py_XDECREF(present), Py_XDECREF(marks), Py_XDECREF(parts), Py_XDECREF(changes);
    return done;
}

static int assign_fancy(Array *array, PyObject *key, PyObject *value) {
    const Limits *limits = current_limits();
    if (!limits) return -1;
    Buffer *buffer = array->buffer;
    if (!array->writeable || !(buffer->plain || buffer->storage) || buffer->writes_slowly) return 0;
    if (check_storage(array, 1) < 0) return -1;
    Index largest = !buffer->plain ? limits->small : buffer->history ? limits->fused : limits->whole;
    PyObject *parts = plain_key(array, key, largest);
    int is_ready = parts && !buffer->plain ? ready_points(array, parts) : 1;
    if (is_ready <= 0) return Py_DECREF(parts), is_ready;
    PyObject *plain = parts ? unlisted(value, array->dtype, AXES) : NULL;
    if (parts && !plain) plain = unwrapped(value, largest);
    int done = !plain            ? -(PyErr_Occurred() != NULL)
               : buffer->history ? write_rounded(array, parts, plain, lineage_of_value(value))
                                 : write_in_place(array, parts, plain, lineage_of_value(value));
    Py_XDECREF(parts);
    Py_XDECREF(plain);
    return done;
}

/* The rounding of a write goes by where it falls, so points among integers are those of a view. */
static int assign_points(Array *array, PyObject *key, PyObject *value) {
    if (!array->buffer->history || !PyTuple_CheckExact(key) || PyTuple_GET_SIZE(key) != array->rank)
        return assign_fancy(array, key, value);
    Selection view = {array->offset};
    PyObject *indices[AXES];
    for (int k = 0; k < array->rank; k++) {
        PyObject *part = PyTuple_GET_ITEM(key, k);
        Index at, length = array->shape[k];
        if (read_integer(part, &at) && -length <= at && at < length) {
            view.offset += (at < 0 ? at + length : at) * array->strides[k];
        } else if (PyArray_CheckExact(part) && PyArray_ISINTEGER((PyArrayObject *)part)) {
            indices[view.rank] = part;
            view.shape[view.rank] = length, view.strides[view.rank++] = array->strides[k];
        } else {
            return assign_fancy(array, key, value);
        }
    }
    Array *target = new_view(array, view.offset, view.rank, view.shape, view.strides);
    PyObject *points = target ? PyTuple_New(view.rank) : NULL;
    for (int k = 0; points && k < view.rank; k++) PyTuple_SET_ITEM(points, k, Py_NewRef(indices[k]));
    int done = points ? assign_fancy(target, points, value) : -1;
    Py_XDECREF(points), Py_XDECREF(target);
    return done;
}

int set_item(Array *array, PyObject *key, PyObject *value) {
    if (!value) return PyErr_SetString(PyExc_ValueError, "cannot delete array elements"), -1;
    Selection selection;
    Kind kind = select_basic(array, key, &selection);
    int done;
    if (kind == VIEW) {
        if (rescue_swapped_row(array, key, value) < 0 || check_storage(array, 1) < 0) return -1;
        Array *view = new_view(array, selection.offset, selection.rank, selection.shape,
                               selection.strides);
        done = view ? assign(view, value) : -1;
        Py_XDECREF(view);
    } else {
        done = kind == ELEMENT ? assign_element(array, selection.offset, value)
                               : assign_points(array, key, value);
    }
    if (done) return done < 0 ? -1 : 0;
    PyObject *result = call_python((PyObject *)array, "_set", key, value, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}
