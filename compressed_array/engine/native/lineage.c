/* What values have been through: lineages that results carry, and a tally of those that leave. */
#include "array.h"

enum { FAR_FACTOR = 8, DEPARTURES = 16 };

/* Values that came of rounded ones and became ndarrays or scalars, which carry no lineage. Each
 * departure is the latest of its depth or more, so they grow later and shallower. */
static _Thread_local struct Tally {
    uint64_t elements;
    int count;
    Departure departures[DEPARTURES];
} tally;

static void depart(uint32_t depth, Index size) {
    struct Tally *all = &tally;
    if (!size) return;
    while (all->count && all->departures[all->count - 1].depth <= depth) all->count--;
    if (all->count == DEPARTURES) depth = all->departures[--all->count].depth;
    all->departures[all->count++] = (Departure){all->elements += size, depth};
}

Departure departed_since(uint64_t elements) {
    for (int k = 0; k < tally.count; k++)
        if (tally.departures[k].elements > elements)
            return (Departure){tally.elements - elements, tally.departures[k].depth};
    return (Departure){0};
}

Area area_of(const History *history, const Array *array) {
    Area area;
    Map map;
    int is_box = map_of(array, history->shape, history->rank, history->itemsize, &map);
    for (int axis = 0; axis < AREA_AXES; axis++) {
        int is_known = is_box && axis < history->rank;
        area.low[axis] = is_known ? map.start[axis] : 0;
        area.high[axis] = is_known ? map.start[axis] + 1 : NPY_MAX_INTP;
    }
    area.low[AREA_AXES] = array->offset;
    area.high[AREA_AXES] = array->offset + PyDataType_ELSIZE(array->dtype);
    for (int k = 0; k < array->rank; k++) {
        Index *end = array->strides[k] > 0 ? area.high : area.low;
        end[AREA_AXES] += (array->shape[k] - 1) * array->strides[k];
        if (is_box && map.axis[k] >= 0 && map.axis[k] < AREA_AXES)
            end[map.axis[k]] += (array->shape[k] - 1) * map.step[k];
    }
    return area;
}

int overlap(const Area *first, const Area *second) {
    for (int k = 0; k <= AREA_AXES; k++)
        if (Py_MAX(first->low[k], second->low[k]) >= Py_MIN(first->high[k], second->high[k]))
            return 0;
    return 1;
}

int has_written(const History *history, const Array *array) {
    Area area = area_of(history, array);
    return overlap(&history->past.touched, &area);
}

uint32_t depth_in(const struct Past *past, const Area *area) {
    return overlap(&past->latest, area) ? past->depth : past->below;
}

static Lineage lineage_in(const Array *array) {
    History *history = array->buffer->history;
    if (!history) return array->buffer->lineage;
    Area area = area_of(history, array);
    if (!overlap(&history->past.touched, &area)) return (Lineage){0};
    if (!history->may_leave) history->used_at = tally.elements;
    history->is_in_use = history->may_leave = 1;
    return (Lineage){depth_in(&history->past, &area), history->past.births, .is_rounded = 1,
                     .has_fills = history->plain.kept_count > 0,
                     .shift = Py_MIN(history->past.shift + history->past.spread, UINT8_MAX),
                     .scaling = history->past.spread  ? SCALED_UNEVENLY
                                : history->past.shift ? SCALED_EVENLY
                                                      : UNSCALED};
}

static int is_inexact(PyArray_Descr *dtype) { return dtype->kind == 'f' || dtype->kind == 'c'; }

static void join(Lineage *lineage, Lineage other) {
    lineage->depth = Py_MAX(lineage->depth, other.depth);
    lineage->births = Py_MAX(lineage->births, other.births);
    lineage->shift = Py_MAX(lineage->shift, other.shift);
    lineage->scaling = Py_MAX(lineage->scaling, other.scaling);
    lineage->is_foreign |= other.is_foreign, lineage->is_rounded |= other.is_rounded;
    lineage->has_fills |= other.has_fills;
}

typedef struct {
    Lineage lineage, least; /* the second has the least of each field that tells of scaling */
    int arrays;
    char has_far_number;
} Operands;

static void add_operand(Operands *all, PyObject *operand) {
    Lineage own = {.is_foreign = 1};
    if (is_array(operand)) {
        own = lineage_in((Array *)operand);
        own.scaling *= is_inexact(((Array *)operand)->dtype);
    } else if (PyFloat_Check(operand) || PyLong_Check(operand) ||
               PyArray_IsScalar(operand, Floating)) {
        double size = PyFloat_AsDouble(operand);
        if (size == -1) PyErr_Clear();
        all->lineage.has_fills |= fabs(size) >= LEAST_FILL;
        all->has_far_number |= fabs(size) > FAR_FACTOR || fabs(size) * FAR_FACTOR < 1;
        return;
    } else if (PyTuple_CheckExact(operand) || PyList_CheckExact(operand)) {
        int arrays = all->arrays;
        for (Index i = 0; i < PySequence_Fast_GET_SIZE(operand); i++) {
            PyObject *part = PySequence_Fast_GET_ITEM(operand, i);
            if (PyTuple_CheckExact(operand) || !PyList_CheckExact(part)) add_operand(all, part);
        }
        if (PyTuple_CheckExact(operand) || all->arrays > arrays) return;
    } else if (PyDict_CheckExact(operand)) {
        PyObject *name, *part;
        for (Index at = 0; PyDict_Next(operand, &at, &name, &part);) {
            int is_out = PyUnicode_Check(name) && !PyUnicode_CompareWithASCIIString(name, "out");
            if (!is_out && !PyDict_CheckExact(part)) add_operand(all, part);
        }
        return;
    } else if (!PyArray_Check(operand)) {
        return;
    }
    join(&all->lineage, own);
    if (!all->arrays++) all->least = own;
    all->least.shift = Py_MIN(all->least.shift, own.shift);
    all->least.scaling = Py_MIN(all->least.scaling, own.scaling);
}

Lineage lineage_of_all(PyObject *const *operands, Index count, int mode) {
    Operands all = {0};
    for (Index i = 0; i < count; i++) add_operand(&all, operands[i]);
    if (mode & ADDS) /* a sum has the errors of its least scaled term */
        all.lineage.shift = all.least.shift, all.lineage.scaling = all.least.scaling;
    else if (mode & CHOOSES ? all.lineage.scaling : all.arrays > 1)
        all.lineage.scaling = SCALED_UNEVENLY;
    else if (!(mode & CHOOSES))
        all.lineage.scaling = Py_MAX(all.lineage.scaling, all.has_far_number);
    return all.lineage;
}

void absorb(Array *target, Lineage lineage, int is_complete) {
    Buffer *buffer = target->buffer;
    Array *owner = target->base && is_array(target->base) ? (Array *)target->base : target;
    if (is_complete && nbytes_of(target) == nbytes_of(owner)) buffer->lineage = lineage;
    join(&buffer->lineage, lineage);
    buffer->lineage.is_foreign = 1;
}

void note_leaving(const Array *array, Index size) {
    Lineage lineage = lineage_in(array);
    if (lineage.is_rounded && is_inexact(array->dtype)) depart(lineage.depth, size);
}

PyObject *traced(PyObject *result, Lineage lineage) {
    Array *array = (Array *)result;
    if (result && is_array(result)) {
        int has_own_base = array->base && Py_REFCNT(array->base) == 1;
        if (Py_REFCNT(result) == 1 && Py_REFCNT(array->buffer) == 1 + has_own_base)
            array->buffer->lineage = lineage;
    } else if (result && lineage.is_rounded) {
        for (Index i = 0; PyTuple_Check(result) && i < PyTuple_GET_SIZE(result); i++)
            traced(PyTuple_GET_ITEM(result, i), lineage);
        PyArrayObject *plain = PyArray_Check(result) ? (PyArrayObject *)result : NULL;
        depart(lineage.depth, plain ? is_inexact(PyArray_DESCR(plain)) * PyArray_SIZE(plain)
                                    : PyArray_IsScalar(result, Inexact));
    }
    return result;
}

PyObject *lineage_tuple(Lineage lineage) {
    return Py_BuildValue("IIiiiii", lineage.depth, lineage.births, lineage.is_foreign,
                         lineage.is_rounded, lineage.scaling, lineage.shift, lineage.has_fills);
}

int read_lineage(PyObject *tuple, Lineage *lineage) {
    return PyArg_ParseTuple(tuple ? tuple : Py_None, "IIbbbbb", &lineage->depth, &lineage->births,
                            &lineage->is_foreign, &lineage->is_rounded, &lineage->scaling,
                            &lineage->shift, &lineage->has_fills) - 1;
}

/* lineage_of(operands, a ufunc or None) */
PyObject *lineage_of(PyObject *module, PyObject *arguments) {
    PyObject *operands, *ufunc;
    if (!PyArg_ParseTuple(arguments, "OO", &operands, &ufunc)) return NULL;
    Lineage lineage = lineage_of_all(&operands, 1, lineage_mode(ufunc));
    lineage.is_foreign |= !lineage.is_rounded;
    return lineage_tuple(lineage);
}
