/* A `History` as Python sees it, and as files and pickles hold it. history.c has its rule. */
#include <math.h>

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

/* record(target, lineage, new, old): the values are contiguous floats, or None. */
static PyObject *history_record(History *history, PyObject *arguments) {
    PyObject *target, *tuple, *new, *old;
    Lineage lineage;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &ArrayType, &target, &tuple, &new, &old) ||
        read_lineage(tuple, &lineage) < 0)
        return NULL;
    Survey survey = blank_survey();
    PyArrayObject *news = (PyArrayObject *)new,
                  *olds = old == Py_None ? news : (PyArrayObject *)old;
    if (new != Py_None) {
        if (!are_floats(new) || !are_floats((PyObject *)olds)) return NULL;
        if (PyArray_TYPE(news) != PyArray_TYPE(olds) || PyArray_SIZE(news) != PyArray_SIZE(olds))
            return PyErr_Format(PyExc_ValueError, "the old and new values don't match");
        const char *before = old == Py_None ? NULL : PyArray_BYTES(olds);
        survey_values(history, PyArray_BYTES(news), before, PyArray_SIZE(news),
                      (int)PyArray_ITEMSIZE(news), lineage.is_foreign, &survey);
    }
    return PyBool_FromLong(record_write(history, (Array *)target, lineage, &survey));
}

#define AREA(area) area.low[0], area.low[1], area.low[2], area.low[3], area.low[4], \
    area.high[0], area.high[1], area.high[2], area.high[3], area.high[4]
#define AREA_FORMAT "(nnnnnnnnnn)"

/* Files and pickles hold this tuple, so its fields never change. */
static PyObject *get_past(History *history, void *unused) {
    struct Past *p = &history->past;
    return Py_BuildValue("IIIidd" AREA_FORMAT AREA_FORMAT "Ki", p->depth, p->below, p->births,
                         p->shift, p->peak, p->last, AREA(p->touched), AREA(p->latest),
                         (unsigned long long)p->fingerprint, p->was_altered);
}

static int set_past(History *history, PyObject *tuple, void *unused) {
    struct Past past = history->past, *p = &past;
    if (!PyArg_ParseTuple(tuple ? tuple : Py_None, "IIIidd" AREA_FORMAT AREA_FORMAT "Kb", &p->depth,
                          &p->below, &p->births, &p->shift, &p->peak, &p->last, AREA(&p->touched),
                          AREA(&p->latest), &p->fingerprint, &p->was_altered))
        return -1;
    if (p->shift < 0 || p->shift > 4096 || !isfinite(p->peak) || !isfinite(p->last))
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
    {"least", T_DOUBLE, offsetof(History, past.least)},
    {"most", T_DOUBLE, offsetof(History, past.most)},
    {NULL},
};

static int survey_all(const History *history, PyObject *values, Survey *survey) {
    if (!are_floats(values)) return 0;
    PyArrayObject *array = (PyArrayObject *)values;
    survey_values(history, PyArray_BYTES(array), NULL, PyArray_SIZE(array),
                  (int)PyArray_ITEMSIZE(array), 1, survey);
    return 1;
}

static PyObject *history_may_have_fills(History *history, PyObject *values) {
    Survey survey;
    if (!survey_all(history, values, &survey)) return NULL;
    return PyBool_FromLong(may_have_fills(history, &survey));
}

static PyObject *history_amount_for_selection(History *history, PyObject *values) {
    Survey survey;
    if (!survey_all(history, values, &survey)) return NULL;
    return PyLong_FromLong(amount_for_selection(history, &survey));
}

static PyObject *history_copy(History *history, PyObject *unused) {
    PyObject *twin = PyType_GenericAlloc(&HistoryType, 0);
    if (twin) memcpy(twin + 1, (PyObject *)history + 1, sizeof *history - sizeof *twin);
    return twin;
}

static PyMethodDef history_methods[] = {
    {"record", (PyCFunction)history_record, METH_VARARGS},
    {"may_have_fills", (PyCFunction)history_may_have_fills, METH_O},
    {"amount_for_selection", (PyCFunction)history_amount_for_selection, METH_O},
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
