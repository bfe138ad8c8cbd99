/* A `History` as Python sees it, and as files and pickles hold it. history.c has its rule. */
#include "array.h"

/* History(shape, itemsize, mode, amount, is_written) */
static PyObject *history_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *shape;
    Index itemsize, sides[AXES];
    int mode, amount, is_written, rank;
    if (!PyArg_ParseTuple(arguments, "Oniip", &shape, &itemsize, &mode, &amount, &is_written) ||
        (rank = read_indices(shape, sides)) < 0)
        return NULL;
    if (rank > MAX_BLOCK_RANK) return PyErr_Format(PyExc_ValueError, "an array has too many axes");
    History *history = (History *)type->tp_alloc(type, 0);
    if (!history) return NULL;
    memcpy(history->shape, sides, rank * sizeof *sides);
    history->rank = rank, history->itemsize = itemsize;
    history->plain.rounding = (Rounding){mode, history->amount = amount};
    for (int k = 0; is_written && k <= AREA_AXES; k++) history->past.touched.high[k] = NPY_MAX_INTP;
    return (PyObject *)history;
}

static int are_floats(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_Check(object) && PyArray_ISCARRAY_RO(array) &&
        (PyArray_TYPE(array) == NPY_FLOAT || PyArray_TYPE(array) == NPY_DOUBLE))
        return 1;
    return PyErr_SetString(PyExc_TypeError, "expected a contiguous array of floats"), 0;
}

static Values values_in(PyObject *floats) {
    PyArrayObject *array = (PyArrayObject *)floats;
    return (Values){PyArray_BYTES(array), NULL, PyArray_SIZE(array), (int)PyArray_ITEMSIZE(array)};
}

static int read_values(PyObject *new, PyObject *old, Values *values) {
    if ((new != Py_None && !are_floats(new)) || (old != Py_None && !are_floats(old))) return -1;
    *values = new == Py_None ? (Values){0} : values_in(new);
    if (old == Py_None) return 0;
    Values olds = values_in(old);
    if (olds.size != values->size || olds.count != values->count)
        return PyErr_SetString(PyExc_ValueError, "the old and new values don't match"), -1;
    values->old = olds.new;
    return 0;
}

/* record(target, lineage, is_selection, new, old, ratios): the values are contiguous floats, or
 * None. If they are a sample, the ratios may be the bytes of a sum of what `compare` gives. */
static PyObject *history_record(History *history, PyObject *arguments) {
    PyObject *target, *tuple, *new, *old;
    Lineage lineage;
    Values values;
    Ratios ratios;
    const char *counts = NULL;
    Py_ssize_t length = 0;
    int is_selection;
    if (!PyArg_ParseTuple(arguments, "O!OpOO|z#", &ArrayType, &target, &tuple, &is_selection, &new,
                          &old, &counts, &length) ||
        read_lineage(tuple, &lineage) < 0 || read_values(new, old, &values) < 0)
        return NULL;
    if (counts && length != sizeof ratios)
        return PyErr_Format(PyExc_ValueError, "the ratios have the wrong length");
    if (counts) values.ratios = memcpy(&ratios, counts, sizeof ratios);
    values.is_selection = (char)is_selection;
    Survey survey = survey_values(history, values, lineage.is_foreign);
    return PyBool_FromLong(record_write(history, (Array *)target, lineage, values, &survey));
}

/* compare(target, is_selection, new, old): the `Ratios` of a part of a write, as bytes. */
static PyObject *history_compare(History *history, PyObject *arguments) {
    PyObject *target, *new, *old;
    Values values;
    Ratios ratios = {0};
    int is_selection;
    if (!PyArg_ParseTuple(arguments, "O!pOO!", &ArrayType, &target, &is_selection, &new,
                          &PyArray_Type, &old) ||
        read_values(new, old, &values) < 0)
        return NULL;
    Area area = area_of(history, (Array *)target);
    Py_BEGIN_ALLOW_THREADS
    compare_values(history, values, goes_on_spreading(history, &area, is_selection), &ratios);
    Py_END_ALLOW_THREADS
    return PyBytes_FromStringAndSize((char *)&ratios, sizeof ratios);
}

/* magnitude(values): the greatest that is finite and no fill. */
static PyObject *history_magnitude(History *history, PyObject *floats) {
    if (!are_floats(floats)) return NULL;
    Survey survey;
    Values values = values_in(floats);
    Py_BEGIN_ALLOW_THREADS
    survey = survey_values(history, values, 1);
    Py_END_ALLOW_THREADS
    return PyFloat_FromDouble(magnitude(survey.new));
}

/* follow_scale(before, after): the magnitudes of a write that was recorded without its values. */
static PyObject *history_follow_scale(History *history, PyObject *arguments) {
    double before, after;
    if (!PyArg_ParseTuple(arguments, "dd", &before, &after)) return NULL;
    if (history->plain.rounding.mode == TO_STEP) follow_scale(history, before, after);
    Py_RETURN_NONE;
}

#define AREA(area) area.low[0], area.low[1], area.low[2], area.low[3], area.low[4], \
    area.high[0], area.high[1], area.high[2], area.high[3], area.high[4]
#define AREA_FORMAT "(nnnnnnnnnn)"

/* Files and pickles hold this tuple, so it may only gain fields at its end. */
static PyObject *get_past(History *history, void *unused) {
    struct Past *p = &history->past;
    return Py_BuildValue("IIIidd" AREA_FORMAT AREA_FORMAT "Kiidii", p->depth, p->below, p->births,
                         p->shift, p->peak, p->last, AREA(p->touched), AREA(p->latest),
                         (unsigned long long)p->fingerprint, p->was_altered, p->spread, p->debt,
                         p->was_spread, p->has_returned);
}

static int set_past(History *history, PyObject *tuple, void *unused) {
    struct Past past = history->past, *p = &past;
    p->spread = p->was_spread = p->has_returned = 0, p->debt = 0;
    if (!PyArg_ParseTuple(tuple ? tuple : Py_None, "IIIidd" AREA_FORMAT AREA_FORMAT "Kb|idbb",
                          &p->depth, &p->below, &p->births, &p->shift, &p->peak, &p->last,
                          AREA(&p->touched), AREA(&p->latest), &p->fingerprint, &p->was_altered,
                          &p->spread, &p->debt, &p->was_spread, &p->has_returned))
        return -1;
    if (Py_MIN(p->shift, p->spread) < 0 || Py_MAX(p->shift, p->spread) > 4096 ||
        !isfinite(p->peak) || !isfinite(p->last) || !isfinite(p->debt))
        return PyErr_SetString(PyExc_ValueError, "the record of rounding is out of range"), -1;
    history->past = past;
    return 0;
}

static PyObject *get_kept(History *history, void *unused) {
    double *kept = history->plain.kept;
    PyObject *all = Py_BuildValue("dddd", kept[0], kept[1], kept[2], kept[3]);
    if (all) Py_SETREF(all, PyTuple_GetSlice(all, 0, history->plain.kept_count));
    return all;
}

static int set_kept(History *history, PyObject *kept, void *unused) {
    return read_kept(kept ? kept : Py_None, &history->plain) < 0 ? -1 : 0;
}

static PyGetSetDef history_attributes[] = {
    {"past", (getter)get_past, (setter)set_past},
    {"kept", (getter)get_kept, (setter)set_kept},
    {NULL},
};

static PyMemberDef history_members[] = {
    {"amount", T_INT, offsetof(History, amount), READONLY},
    {"is_fresh", T_BOOL, offsetof(History, is_fresh), READONLY},
    {"shift", T_INT, offsetof(History, past.shift), READONLY},
    {"spread", T_INT, offsetof(History, past.spread)},
    {"peak", T_DOUBLE, offsetof(History, past.peak), READONLY},
    {"has_compared", T_BOOL, offsetof(History, has_compared), READONLY},
    {"was_unruly", T_BOOL, offsetof(History, was_unruly), READONLY},
    {"used_at", T_ULONGLONG, offsetof(History, used_at)},
    {"may_leave", T_BOOL, offsetof(History, may_leave)},
    {"least", T_DOUBLE, offsetof(History, past.least)},
    {"most", T_DOUBLE, offsetof(History, past.most)},
    {NULL},
};

static PyObject *history_may_have_fills(History *history, PyObject *values) {
    if (!are_floats(values)) return NULL;
    Survey survey = survey_values(history, values_in(values), 1);
    return PyBool_FromLong(may_have_fills(history, &survey));
}

static PyObject *history_has_written(History *history, PyObject *arguments) {
    PyObject *target;
    if (!PyArg_ParseTuple(arguments, "O!", &ArrayType, &target)) return NULL;
    return PyBool_FromLong(has_written(history, (Array *)target));
}

static PyObject *history_copy(History *history, PyObject *unused) {
    PyObject *twin = PyType_GenericAlloc(&HistoryType, 0);
    if (twin) memcpy(twin + 1, (PyObject *)history + 1, sizeof *history - sizeof *twin);
    return twin;
}

static PyMethodDef history_methods[] = {
    {"record", (PyCFunction)history_record, METH_VARARGS},
    {"compare", (PyCFunction)history_compare, METH_VARARGS},
    {"magnitude", (PyCFunction)history_magnitude, METH_O},
    {"follow_scale", (PyCFunction)history_follow_scale, METH_VARARGS},
    {"may_have_fills", (PyCFunction)history_may_have_fills, METH_O},
    {"has_written", (PyCFunction)history_has_written, METH_VARARGS},
    {"__copy__", (PyCFunction)history_copy, METH_NOARGS},
    {NULL},
};

PyTypeObject HistoryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.History",
    .tp_basicsize = sizeof(History),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = history_new,
    .tp_members = history_members,
    .tp_getset = history_attributes,
    .tp_methods = history_methods,
};
