/* Handing functions, methods and ufuncs with keywords to NumPy, with ndarrays in place of arrays
 * that are small or resident. */
#include "array.h"

enum { LARGEST_STAGED = 1 << 19 }; /* bytes: more cost more to copy than Python does */

enum { SHORTEST_GROUPED = 1024 };

static int is_sequence(PyObject *value) {
    return PyTuple_CheckExact(value) || PyList_CheckExact(value);
}

static int is_deferred(PyObject *value) {
    const Buffer *buffer = is_array(value) ? ((Array *)value)->buffer : NULL;
    return buffer && !buffer->plain && !buffer->storage;
}

/* Python may defer the reduction of slices that are yet to be read: see array/grouping.py. */
static int may_be_group(int mode, PyObject *arguments, PyObject *keywords) {
    if (mode & ~(FUSES | FOLDS) || !mode || !PyDict_GET_SIZE(keywords) ||
        PyTuple_GET_SIZE(arguments) != 1)
        return 0;
    const Array *array = (Array *)PyTuple_GET_ITEM(arguments, 0);
    return is_array((PyObject *)array) && !array->buffer->plain && array->rank > 1 &&
           array->size >= SHORTEST_GROUPED;
}

/* Return whether an argument, or all that it lists, is a setting or an operand at hand. */
static int is_simple(PyObject *value, Index largest, int depth) {
    if (value == Py_None || value == Py_Ellipsis || PyUnicode_CheckExact(value) || PyType_Check(value) ||
        PyArray_DescrCheck(value))
        return 1;
    if (!is_sequence(value)) return is_at_hand(value, largest);
    double total = 0;
    for (Index i = 0; i < PySequence_Fast_GET_SIZE(value); i++) {
        PyObject *part = PySequence_Fast_GET_ITEM(value, i);
        if (depth > 1 || is_deferred(part) || !is_simple(part, largest, depth + 1)) return 0;
        total += broadcast_bytes(&part, 1);
    }
    return total <= (double)largest;
}

/* Arrays are lent read-only, so a call that would write to one raises. */
static PyObject *lend(PyObject *value) {
    if (is_array(value)) {
        PyArrayObject *values = values_of((Array *)value);
        if (values && PyArray_ISWRITEABLE(values)) {
            Py_SETREF(values, (PyArrayObject *)PyArray_View(values, NULL, NULL));
            if (values) PyArray_CLEARFLAGS(values, NPY_ARRAY_WRITEABLE);
        }
        return (PyObject *)values;
    }
    if (PyDict_CheckExact(value)) {
        PyObject *lent = PyDict_New(), *name, *part;
        for (Index at = 0; lent && PyDict_Next(value, &at, &name, &part);) {
            if (!(part = lend(part)) || PyDict_SetItem(lent, name, part) < 0) Py_CLEAR(lent);
            Py_XDECREF(part);
        }
        return lent;
    }
    if (!is_sequence(value)) return Py_NewRef(value);
    Index count = PySequence_Fast_GET_SIZE(value);
    PyObject *lent = PyTuple_CheckExact(value) ? PyTuple_New(count) : PyList_New(count);
    for (Index i = 0; lent && i < count; i++)
        if (!(PySequence_Fast_ITEMS(lent)[i] = lend(PySequence_Fast_GET_ITEM(value, i))))
            Py_CLEAR(lent);
    return lent;
}

static int is_among(PyObject *result, PyObject *const *operands, Index count) {
    while (count--)
        if (operands[count] == result) return 1;
    return 0;
}

static int are_simple(PyObject *arguments, PyObject *keywords, Index largest) {
    PyObject *value;
    for (Index i = 0; i < PyTuple_GET_SIZE(arguments); i++)
        if (!is_simple(PyTuple_GET_ITEM(arguments, i), largest, 0)) return 0;
    for (Index at = 0; PyDict_Next(keywords, &at, NULL, &value);)
        if (!is_simple(value, largest, 0)) return 0;
    return 1;
}

static int has_small_result(PyObject *const *operands, Index count, int *mode, Index largest) {
    if (!(*mode & (BROADCASTS | MULTIPLIES | OUTER))) return 1;
    for (Index i = 0; i < count; i++)
        if (is_sequence(operands[i])) return 0;
    if (count < 2 && !(*mode & ROUNDS)) return 0;
    double nbytes = *mode & OUTER        ? outer_bytes(operands)
                    : *mode & MULTIPLIES ? product_bytes(operands, mode)
                                         : broadcast_bytes(operands, count);
    return nbytes <= (double)largest;
}

/* Return whether NumPy may write to an array's own values, which nothing then has to round. */
static int is_open_to_numpy(Array *array) {
    Buffer *buffer = array->buffer;
    return array->writeable && !buffer->history && begin_write(buffer) && buffer->plain;
}

/* Make a call that writes to `target`, which is the first of `lent` or else `named["out"]`. */
static PyObject *call_writing(PyObject *implementation, PyObject *lent, PyObject *named,
                              PyObject *target, int is_first) {
    Buffer *buffer = is_array(target) ? ((Array *)target)->buffer : NULL;
    if (buffer && !is_open_to_numpy((Array *)target)) return NULL;
    if (buffer) buffer->writers++;
    PyObject *plain = buffer ? (PyObject *)plain_view((Array *)target, 1) : Py_NewRef(target);
    PyObject *result = NULL;
    if (plain && is_first) Py_SETREF(PySequence_Fast_ITEMS(lent)[0], Py_NewRef(plain));
    if (plain && (is_first || !PyDict_SetItemString(named, "out", plain)))
        result = PyObject_Call(implementation, lent, named);
    if (buffer) buffer->writers--;
    if (result && result == plain) Py_SETREF(result, Py_NewRef(target));
    Py_XDECREF(plain);
    return result;
}

static int is_only_indices(PyObject *key) {
    for (Index i = 0; PyTuple_CheckExact(key) && i < PyTuple_GET_SIZE(key); i++)
        if (!is_only_indices(PyTuple_GET_ITEM(key, i))) return 0;
    return PyTuple_CheckExact(key) || PyList_CheckExact(key) || PyArray_Check(key) || is_array(key);
}

/* Make a call on a copy of a small lossy target, and then write what it made of that. Each kind of
 * call must be rounded as in Python. Return NULL without an error if only Python can. */
static PyObject *call_staged(PyObject *implementation, int mode, PyObject *arguments,
                             PyObject *keywords, Array *target) {
    PyObject *const *operands = ((PyTupleObject *)arguments)->ob_item;
    Index count = PyTuple_GET_SIZE(arguments);
    PyObject *last = operands[count - 1], *where = PyDict_GetItemString(keywords, "where");
    if (!target->buffer->plain || target->buffer->writes_slowly || !target->writeable ||
        !target->rank || !target->size || nbytes_of(target) > LARGEST_STAGED ||
        !PyTypeNum_ISFLOAT(target->dtype->type_num) || !has_written(target->buffer->history, target))
        return NULL;
    if (where && !(mode & (COPIES | BROADCASTS) && (is_array(where) || PyArray_Check(where))))
        return NULL;
    int is_positional = count > 1 && count <= 3 && PyDict_GET_SIZE(keywords) == (where != NULL);
    int is_known = mode & AT ? is_positional && count == 3 && is_only_indices(operands[1])
                             : is_positional && mode & COPIES && !PyUnicode_Check(last);
    if (mode & UPDATES && !is_known) return NULL;
    if (!begin_write(target->buffer)) return NULL;
    Lineage lineage = mode & AT       ? lineage_of_all((PyObject *[]){operands[0], last}, 2, mode)
                      : mode & COPIES ? lineage_of_all(&last, 1, 0)
                                      : lineage_of_all(operands, count, mode);
    lineage.is_foreign |= !lineage.is_rounded;
    PyObject *lent = lend(arguments), *named = lent ? lend(keywords) : NULL;
    PyObject *stage = named ? (PyObject *)values_of(target) : NULL, *result = NULL;
    if (stage) Py_SETREF(stage, PyArray_NewCopy((PyArrayObject *)stage, NPY_CORDER));
    if (stage && mode & UPDATES) Py_SETREF(PySequence_Fast_ITEMS(lent)[0], Py_NewRef(stage));
    if (stage && (mode & UPDATES || !PyDict_SetItemString(named, "out", stage)))
        result = PyObject_Call(implementation, lent, named);
    if (result == stage && result) Py_SETREF(result, Py_NewRef(target));
    if (result && (result == Py_NotImplemented ||
                   (where || (mode & UPDATES && count == 3)
                        ? store_changes(target, stage, lineage)
                        : store_values(target, (PyArrayObject *)stage, lineage)) <= 0))
        Py_CLEAR(result);
    Py_XDECREF(lent), Py_XDECREF(named), Py_XDECREF(stage);
    return result;
}

/* Return the view of a resident array that NumPy's `view` of its values is, or else NULL. */
static PyObject *same_view(Array *array, PyArrayObject *plain, PyArrayObject *view) {
    Index offset = PyArray_BYTES(view) - PyArray_BYTES(plain);
    if (offset < 0 || offset >= PyArray_NBYTES(plain) || !PyArray_SIZE(view) ||
        PyArray_DESCR(view) != array->dtype)
        return NULL;
    return (PyObject *)new_view(array, offset, PyArray_NDIM(view), PyArray_DIMS(view),
                                PyArray_STRIDES(view));
}

static PyObject *call_for_view(PyObject *implementation, PyObject *lent, PyObject *named,
                               Array *array) {
    PyArrayObject *plain = (PyArrayObject *)Py_XNewRef(array->buffer->plain);
    PyArrayObject *given = (PyArrayObject *)PyTuple_GET_ITEM(lent, 0);
    PyObject *view = NULL, *result = NULL;
    int is_own = plain && PyArray_BYTES(given) == PyArray_BYTES(plain) + array->offset;
    if (is_own && array->size) result = PyObject_Call(implementation, lent, named);
    if (result && PyArray_CheckExact(result)) {
        PyArrayObject *made = (PyArrayObject *)result;
        if (!PyArray_ISWRITEABLE(made))
            view = same_view(array, plain, made);
        else if (PyArray_IS_C_CONTIGUOUS(made) && PyArray_NDIM(made))
            view = finished(Py_NewRef(result), (PyObject **)&array, 1, WRAPS);
    }
    Py_XDECREF(result);
    Py_XDECREF(plain);
    return view;
}

/* Return whether a result is, or holds, an ndarray that must not stand for a new array. */
static int is_unfit(PyObject *result, int mode) {
    for (Index i = 0; PyTuple_CheckExact(result) && i < PyTuple_GET_SIZE(result); i++)
        if (is_unfit(PyTuple_GET_ITEM(result, i), mode)) return 1;
    PyArrayObject *array = (PyArrayObject *)result;
    /* A view of what was lent must be one of the array itself. */
    return PyArray_Check(result) &&
           (!PyArray_ISWRITEABLE(array) ||
            (mode & MIMICS && !(PyArray_IS_C_CONTIGUOUS(array) && PyArray_NDIM(array))));
}

/* The engine sums narrow floats in double precision, which matters for long sums. */
static int is_summed_wider(const Array *array) {
    int type = array->dtype->type_num;
    return type == NPY_HALF || type == NPY_FLOAT || type == NPY_CFLOAT;
}

/* Return the result of `implementation`, or NULL without an error if Python must make the call. */
static PyObject *call_directly(PyObject *implementation, int mode, PyObject *arguments,
                               PyObject *keywords) {
    const Limits *limits = current_limits();
    PyObject *const *operands = ((PyTupleObject *)arguments)->ob_item;
    Index count = PyTuple_GET_SIZE(arguments);
    if (!limits || !count) return NULL;
    if (mode & MIMICS && (limits->rounds || caller_may_need_ndarrays())) return NULL;
    if (mode & (OF_FIRST | VIEWS) && !is_array(operands[0])) return NULL;
    if (mode & VIEWS && !((Array *)operands[0])->buffer->plain) return NULL;
    if (mode & FOLDS && is_array(operands[0]) && is_summed_wider((Array *)operands[0])) mode = FUSES;
    Index largest = largest_for(limits, mode);
    if (!are_simple(arguments, keywords, largest) ||
        !has_small_result(operands, count, &mode, largest))
        return NULL;
    PyObject *out = PyDict_GET_SIZE(keywords) ? PyDict_GetItemString(keywords, "out") : NULL;
    PyObject *target = mode & UPDATES ? operands[0] : out == Py_None ? NULL : out;
    if (target && is_array(target) && ((Array *)target)->buffer->history)
        return call_staged(implementation, mode, arguments, keywords, (Array *)target);
    if (target && !(is_array(target) ? is_open_to_numpy((Array *)target) : PyArray_Check(target)))
        return NULL;
    PyObject *lent = lend(arguments), *named = lent ? lend(keywords) : NULL, *result = NULL;
    if (named && mode & TRUSTED && is_array(operands[0]))
        PyArray_ENABLEFLAGS((PyArrayObject *)PyTuple_GET_ITEM(lent, 0), NPY_ARRAY_WRITEABLE);
    if (named)
        result = target         ? call_writing(implementation, lent, named, target, mode & UPDATES)
                 : mode & VIEWS ? call_for_view(implementation, lent, named, (Array *)operands[0])
                                : PyObject_Call(implementation, lent, named);
    /* It may have wanted to write to an argument that it had only been lent. */
    if (!result && named && !(mode & UPDATES) && PyErr_Occurred() &&
        PyErr_ExceptionMatches(PyExc_ValueError))
        PyErr_Clear();
    if (result == Py_NotImplemented) Py_CLEAR(result);
    Py_XDECREF(lent);
    Py_XDECREF(named);
    if (result && target && is_array(target))
        absorb((Array *)target, lineage_of_all(operands, count, mode), 0);
    else if (result && target)
        traced(target, lineage_of_all(operands, count, mode));
    if (!result || target || mode & VIEWS || is_among(result, operands, count)) return result;
    if (is_unfit(result, mode)) return Py_DECREF(result), NULL;
    return finished(result, operands, count, mode);
}

static int mode_of_method(PyObject *name) {
    if (!PyUnicode_Check(name)) return -1;
    return !PyUnicode_CompareWithASCIIString(name, "at")           ? UPDATES | AT
           : !PyUnicode_CompareWithASCIIString(name, "reduce")     ? FUSES
           : !PyUnicode_CompareWithASCIIString(name, "accumulate") ? WRAPS
                                                                   : -1;
}

PyObject *call_ufunc_method(PyObject *const *arguments, Index total, PyObject *names, int mode,
                            int adds) {
    if (mode >= 0 && !names) return NULL;
    if (mode >= 0 && !(mode & MULTIPLIES)) mode |= BROADCASTS;
    if (mode < 0 && (mode = mode_of_method(arguments[1])) < 0) return NULL;
    PyObject *method = PyObject_GetAttr(arguments[0], arguments[1]), *result = NULL;
    PyObject *inputs = PyTuple_New(total - 2), *keywords = PyDict_New();
    int is_ready = method && inputs && keywords;
    for (Index i = 2; is_ready && i < total; i++)
        PyTuple_SET_ITEM(inputs, i - 2, Py_NewRef(arguments[i]));
    for (Index i = 0; is_ready && names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i), *value = arguments[total + i];
        int is_out = !PyUnicode_CompareWithASCIIString(name, "out") && PyTuple_Check(value);
        if (is_out && PyTuple_GET_SIZE(value) == 1) value = PyTuple_GET_ITEM(value, 0);
        is_ready = !PyDict_SetItem(keywords, name, value);
    }
    if (is_ready) result = call_directly(method, mode | adds, inputs, keywords);
    Py_XDECREF(method);
    Py_XDECREF(inputs);
    Py_XDECREF(keywords);
    return result;
}

static int may_be_fill(PyObject *value) {
    if (!PyFloat_Check(value) && !PyLong_Check(value) && !PyArray_IsScalar(value, Floating)) return 0;
    double number = PyFloat_AsDouble(value);
    return PyErr_Occurred() ? (PyErr_Clear(), 0) : fabs(number) >= LEAST_FILL;
}

/* A function may put a number that it is given among its values, as in `where(bad, -999.9, a)`.
 * Values from outside are searched for fills when they are written. */
static PyObject *noting_fills(PyObject *result, PyObject *arguments, PyObject *keywords) {
    if (!result || !is_array(result)) return result;
    Lineage lineage = ((Array *)result)->buffer->lineage;
    PyObject *value;
    for (Index i = 0; i < PyTuple_GET_SIZE(arguments); i++)
        lineage.is_foreign |= may_be_fill(PyTuple_GET_ITEM(arguments, i));
    for (Index at = 0; PyDict_Next(keywords, &at, NULL, &value);)
        lineage.is_foreign |= may_be_fill(value);
    return traced(result, lineage);
}

PyObject *array_function(PyObject *self, PyObject *const *arguments, Index count) {
    if (count != 4 || !PyTuple_Check(arguments[2]) || !PyDict_Check(arguments[3]))
        return PyErr_Format(PyExc_TypeError, "expected a function, types, a tuple and a dict");
    PyObject *entry = PyDict_GetItem(setup.functions, arguments[0]), *result = NULL;
    int mode = entry ? mode_of(arguments[0]) : 0;
    if (entry && !may_be_group(mode, arguments[2], arguments[3]))
        result = call_directly(PyTuple_GET_ITEM(entry, 0), mode, arguments[2], arguments[3]);
    if (result || PyErr_Occurred()) return noting_fills(result, arguments[2], arguments[3]);
    Lineage lineage = lineage_of_all(arguments + 2, 2, mode);
    PyObject *method = PyObject_GetAttrString(self, "_function");
    result = method ? PyObject_Vectorcall(method, arguments, 4, NULL) : NULL;
    Py_XDECREF(method);
    /* A function that returns nothing has written to its first argument. */
    PyObject *first = PyTuple_GET_SIZE(arguments[2]) ? PyTuple_GET_ITEM(arguments[2], 0) : Py_None;
    if (result == Py_None && PyArray_Check(first)) traced(first, lineage);
    return noting_fills(traced(result, lineage), arguments[2], arguments[3]);
}

/* _method(function, the ndarray's method, (self, *arguments), keywords, what to call otherwise) */
PyObject *array_method(PyObject *self, PyObject *const *arguments, Index count) {
    if (count != 5 || !PyTuple_Check(arguments[2]) || !PyDict_Check(arguments[3]))
        return PyErr_Format(PyExc_TypeError, "expected a function, a method, a tuple and a dict");
    int mode = mode_of(arguments[0]);
    PyObject *result =
        mode < 0 ? NULL : call_directly(arguments[1], mode, arguments[2], arguments[3]);
    return result || PyErr_Occurred() ? result
                                      : PyObject_Call(arguments[4], arguments[2], arguments[3]);
}
