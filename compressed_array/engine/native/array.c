/* The base type of `CompressedArray`: a layout over a buffer. */
#include "array.h"

PyObject *call_python(PyObject *self, const char *method, PyObject *first, PyObject *second,
                      PyObject *third) {
    PyObject *name = PyUnicode_InternFromString(method);
    if (!name) return NULL;
    PyObject *result = PyObject_CallMethodObjArgs(self, name, first, second, third, NULL);
    Py_DECREF(name);
    return result;
}

static int set_axes(Array *array, int rank, const Index *shape, const Index *strides) {
    Index *axes = rank > INLINE_AXES ? PyMem_Malloc(2 * rank * sizeof(Index)) : array->inline_axes;
    if (!axes) return PyErr_NoMemory(), -1;
    if (array->shape != array->inline_axes) PyMem_Free(array->shape);
    array->shape = axes, array->strides = axes + rank, array->rank = rank, array->size = 1;
    for (int k = 0; k < rank; k++) array->size *= axes[k] = shape[k], axes[rank + k] = strides[k];
    return 0;
}

static Array *new_array(PyTypeObject *type, Buffer *buffer, PyArray_Descr *dtype, int rank,
                        const Index *shape, const Index *strides) {
    Array *array = (Array *)type->tp_alloc(type, 0);
    if (!array) return NULL;
    array->buffer = (Buffer *)Py_NewRef(buffer), array->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    array->writeable = 1;
    if (set_axes(array, rank, shape, strides) < 0) Py_CLEAR(array);
    return array;
}

Array *new_view(Array *parent, Index offset, int rank, const Index *shape, const Index *strides) {
    Array *view = new_array(Py_TYPE(parent), parent->buffer, parent->dtype, rank, shape, strides);
    if (!view) return NULL;
    view->base = Py_NewRef(parent->base ? parent->base : (PyObject *)parent);
    view->offset = offset, view->writeable = parent->writeable, view->locked = parent->locked;
    return view;
}

PyObject *wrap(PyObject *result, Lineage lineage) {
    PyArrayObject *plain = (PyArrayObject *)result;
    if (!result || !PyArray_CheckExact(result) || !PyArray_NDIM(plain) ||
        PyDataType_REFCHK(PyArray_DESCR(plain)))
        return result;
    if (!PyArray_ISCARRAY(plain))
        Py_SETREF(plain, (PyArrayObject *)PyArray_NewCopy(plain, NPY_CORDER));
    if (!plain) return NULL;
    Index strides[AXES];
    contiguous_strides(PyArray_DIMS(plain), PyArray_NDIM(plain), PyArray_ITEMSIZE(plain), strides);
    Buffer *buffer = new_resident(plain);
    Array *array = buffer ? new_array(setup.array, buffer, PyArray_DESCR(plain),
                                      PyArray_NDIM(plain), PyArray_DIMS(plain), strides)
                          : NULL;
    Py_DECREF(plain);
    if (array) buffer->lineage = lineage;
    if (array && settle(buffer) < 0) Py_CLEAR(array);
    Py_XDECREF(buffer);
    return (PyObject *)array;
}

/* Return whether each axis of the view runs along one of its own of the buffer, or repeats. */
int map_of(const Array *array, const Index *shape, int rank, Index itemsize, Map *map) {
    Index steps[AXES], rest = array->offset;
    if (!itemsize || !array->size) return 0;
    contiguous_strides(shape, rank, itemsize, steps);
    for (int axis = 0; axis < rank; axis++) {
        map->start[axis] = rest < steps[axis] ? 0 : rest / steps[axis];
        rest -= map->start[axis] * steps[axis];
    }
    uint64_t followed = 0;
    for (int k = 0; k < array->rank; k++) {
        Index stride = array->strides[k];
        map->axis[k] = -1, map->step[k] = 0;
        if (array->shape[k] == 1 || !stride) continue;
        int axis = 0;
        while (axis < rank && steps[axis] > Py_ABS(stride)) axis++;
        if (axis == rank || followed >> axis & 1) return 0;
        Index step = stride == steps[axis] ? 1 : stride / steps[axis];
        size_t last = (size_t)(map->start[axis] + (array->shape[k] - 1) * step);
        if (step * steps[axis] != stride || last >= (size_t)shape[axis]) return 0;
        map->axis[k] = axis, map->step[k] = step, followed |= (uint64_t)1 << axis;
    }
    return rest + PyDataType_ELSIZE(array->dtype) <= itemsize;
}

PyArrayObject *plain_view(Array *array, int writeable) {
    PyArrayObject *plain = array->buffer->plain;
    array->buffer->used = ++now;
    Py_INCREF(plain);
    PyObject *view = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(array->dtype), array->rank, array->shape,
        array->strides, PyArray_BYTES(plain) + (array->size ? array->offset : 0),
        writeable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!view) return Py_DECREF(plain), NULL;
    if (PyArray_SetBaseObject((PyArrayObject *)view, (PyObject *)plain) < 0) Py_CLEAR(view);
    return (PyArrayObject *)view;
}

PyArrayObject *values_of(Array *array) {
    Buffer *buffer = array->buffer;
    if (buffer->plain) return plain_view(array, 0);
    Table *table = buffer->storage;
    Map map;
    if (!array->size && table && table->guard == Py_None)
        return (PyArrayObject *)PyArray_Empty(array->rank, array->shape,
                                              (PyArray_Descr *)Py_NewRef(array->dtype), 0);
    if (table && table->grid && table->dtype == array->dtype && buffer->credit-- > 0 &&
        map_of(array, table->grid->shape, table->grid->rank, PyDataType_ELSIZE(table->dtype),
               &map)) {
        Py_INCREF(table);
        PyArrayObject *values = (PyArrayObject *)PyArray_Empty(
            array->rank, array->shape, (PyArray_Descr *)Py_NewRef(array->dtype), 0);
        int done = !values || check_usable(table, 0) < 0
                       ? -1
                       : copy_cached(table, &map, array->shape, array->rank, PyArray_BYTES(values),
                                     PyArray_STRIDES(values), 0);
        Py_DECREF(table);
        if (done > 0) return values;
        Py_XDECREF(values);
        if (done < 0) return NULL;
    }
    return (PyArrayObject *)call_python((PyObject *)array, "_small_values", NULL, NULL, NULL);
}

static void forget_row(Array *array) {
    if (array->buffer && array->buffer->latest_row == array) array->buffer->latest_row = NULL;
}

static int array_traverse(Array *array, visitproc visit, void *arg) {
    Py_VISIT(array->base);
    return 0;
}

static void array_dealloc(Array *array) {
    PyObject_GC_UnTrack(array);
    forget_row(array);
    if (array->shape != array->inline_axes) PyMem_Free(array->shape);
    Py_XDECREF(array->lent);
    Py_XDECREF(array->buffer);
    Py_XDECREF(array->base);
    Py_XDECREF(array->layout);
    Py_XDECREF(array->dtype);
    Py_TYPE(array)->tp_free(array);
}

/* Until `_attach`, an array is empty, so that nothing here meets NULL. */
static PyObject *array_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Buffer *buffer = (Buffer *)BufferType.tp_new(&BufferType, NULL, NULL);
    PyArray_Descr *dtype = PyArray_DescrFromType(NPY_DOUBLE);
    Array *array = buffer ? new_array(type, buffer, dtype, 1, &(Index){0}, &(Index){0}) : NULL;
    Py_XDECREF(buffer);
    Py_DECREF(dtype);
    return (PyObject *)array;
}

static PyObject *tuple_of(const Index *values, int count) {
    return PyArray_IntTupleFromIntp(count, values);
}

static PyObject *get_layout(Array *array, void *unused) {
    if (array->layout) return Py_NewRef(array->layout);
    PyObject *fields =
        Py_BuildValue("((nNNO))", array->offset, tuple_of(array->shape, array->rank),
                      tuple_of(array->strides, array->rank), array->dtype);
    PyObject *layout =
        fields ? PyTuple_Type.tp_new((PyTypeObject *)setup.layout, fields, NULL) : NULL;
    Py_XDECREF(fields);
    if (layout) Py_XSETREF(array->layout, Py_NewRef(layout));
    return layout;
}

static int set_layout(Array *array, PyObject *layout, void *unused) {
    PyObject *shape, *strides, *dtype;
    Index offset, sides[AXES], steps[AXES];
    if (!layout || !PyArg_ParseTuple(layout, "nO!O!O!", &offset, &PyTuple_Type, &shape,
                                     &PyTuple_Type, &strides, &PyArrayDescr_Type, &dtype))
        return -1;
    if (PyTuple_GET_SIZE(shape) > AXES)
        return PyErr_Format(PyExc_ValueError, "a view may have at most %d axes", AXES), -1;
    int rank = read_indices(shape, sides);
    if (rank < 0 || read_indices(strides, steps) < 0 || set_axes(array, rank, sides, steps) < 0)
        return -1;
    array->offset = offset;
    Py_SETREF(array->dtype, (PyArray_Descr *)Py_NewRef(dtype));
    Py_XSETREF(array->layout, Py_NewRef(layout));
    return 0;
}

/* _attach(buffer, layout, writeable) */
static PyObject *array_attach(Array *array, PyObject *arguments) {
    PyObject *buffer, *layout;
    int writeable;
    if (!PyArg_ParseTuple(arguments, "O!Op", &BufferType, &buffer, &layout, &writeable) ||
        set_layout(array, layout, NULL) < 0)
        return NULL;
    forget_row(array);
    array->writeable = (char)writeable, array->locked = !writeable;
    Py_SETREF(array->buffer, (Buffer *)Py_NewRef(buffer));
    Py_CLEAR(array->base);
    Py_RETURN_NONE;
}

static PyObject *array_view(Array *array, PyObject *arguments, PyObject *keywords) {
    PyObject *layout;
    int writeable = 1;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|p",
                                     (char *[]){"layout", "writeable", NULL}, &layout, &writeable))
        return NULL;
    Array *view = new_view(array, 0, 0, NULL, NULL);
    if (view && set_layout(view, layout, NULL) < 0) Py_CLEAR(view);
    if (view && !writeable) view->writeable = 0, view->locked = 1;
    return (PyObject *)view;
}

static PyObject *array_values(Array *array, PyObject *unused) {
    return (PyObject *)values_of(array);
}

/* Take over an ndarray that nothing else refers to, and whose values come from this array's. */
static PyObject *array_result(PyObject *array, PyObject *values) {
    return finished(Py_NewRef(values), &array, 1, WRAPS);
}

static PyObject *array_note_leaving(PyObject *array, PyObject *unused) {
    note_leaving((Array *)array, ((Array *)array)->size);
    Py_RETURN_NONE;
}

/* _absorb(lineage, is_complete) */
static PyObject *array_absorb(PyObject *array, PyObject *arguments) {
    PyObject *tuple;
    Lineage lineage;
    int is_complete;
    if (!PyArg_ParseTuple(arguments, "Op", &tuple, &is_complete) ||
        read_lineage(tuple, &lineage) < 0)
        return NULL;
    absorb((Array *)array, lineage, is_complete);
    Py_RETURN_NONE;
}

static PyObject *get_shape(Array *array, void *unused) {
    return tuple_of(array->shape, array->rank);
}

static int set_shape(Array *array, PyObject *shape, void *unused) {
    PyObject *done =
        call_python((PyObject *)array, "_set_shape", shape ? shape : Py_None, NULL, NULL);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static PyObject *get_strides(Array *array, void *unused) {
    return tuple_of(array->strides, array->rank);
}

static PyObject *get_itemsize(Array *array, void *unused) {
    return PyLong_FromSsize_t(PyDataType_ELSIZE(array->dtype));
}

static PyObject *get_nbytes(Array *array, void *unused) {
    return PyLong_FromSsize_t(nbytes_of(array));
}

static PyObject *get_transpose(Array *array, void *unused) {
    Index shape[AXES], strides[AXES];
    for (int k = 0, last = array->rank - 1; k <= last; k++)
        shape[k] = array->shape[last - k], strides[k] = array->strides[last - k];
    return (PyObject *)new_view(array, array->offset, array->rank, shape, strides);
}

/* Parts of SciPy's ndimage ignore an `output` that `isinstance` doesn't take for an ndarray. They
 * write to `np.asarray` of one that it does, or raise. All other code sees the true class. */
static PyObject *get_class(PyObject *array, void *unused) {
    static PyObject *key;
    if (!key && !(key = PyUnicode_InternFromString("__name__"))) return NULL;
    PyObject *globals = PyEval_GetGlobals(),
             *module = globals ? PyDict_GetItem(globals, key) : NULL;
    int would_ignore = module && PyUnicode_Check(module) &&
                       (!PyUnicode_CompareWithASCIIString(module, "scipy.ndimage._morphology") ||
                        !PyUnicode_CompareWithASCIIString(module, "scipy.ndimage._measurements"));
    return Py_NewRef(would_ignore ? &PyArray_Type : Py_TYPE(array));
}

static Py_ssize_t array_length(Array *array) {
    if (array->rank) return array->shape[0];
    return PyErr_SetString(PyExc_TypeError, "len() of unsized object"), -1;
}

static PyMemberDef array_members[] = {
    {"_buffer", T_OBJECT, offsetof(Array, buffer), READONLY},
    {"_writeable", T_BOOL, offsetof(Array, writeable)},
    {"_locked", T_BOOL, offsetof(Array, locked), READONLY},
    {"base", T_OBJECT, offsetof(Array, base), READONLY,
     "The array that this is a view of, if any."},
    {"dtype", T_OBJECT, offsetof(Array, dtype), READONLY, "The type of the elements."},
    {"ndim", T_INT, offsetof(Array, rank), READONLY, "The number of axes."},
    {"size", T_PYSSIZET, offsetof(Array, size), READONLY, "The number of elements."},
    {NULL},
};

static PyGetSetDef array_attributes[] = {
    {"__class__", get_class},
    {"_layout", (getter)get_layout, (setter)set_layout},
    {"shape", (getter)get_shape, (setter)set_shape, "The length of each axis."},
    {"strides", (getter)get_strides, NULL,
     "The strides that the same view of an ndarray would have."},
    {"itemsize", (getter)get_itemsize, NULL, "The bytes in one element."},
    {"nbytes", (getter)get_nbytes, NULL,
     "The bytes that an ndarray of this shape and dtype would take."},
    {"T", (getter)get_transpose, NULL, "A view with the axes reversed."},
    {NULL},
};

static PyMethodDef array_methods[] = {
    {"_attach", (PyCFunction)array_attach, METH_VARARGS},
    {"_view", (PyCFunction)array_view, METH_VARARGS | METH_KEYWORDS},
    {"_values", (PyCFunction)array_values, METH_NOARGS},
    {"_note_leaving", array_note_leaving, METH_NOARGS},
    {"_absorb", array_absorb, METH_VARARGS},
    {"_result", array_result, METH_O},
    {"_method", (PyCFunction)array_method, METH_FASTCALL},
    {"__array_ufunc__", (PyCFunction)array_ufunc, METH_FASTCALL | METH_KEYWORDS},
    {"__array_function__", (PyCFunction)array_function, METH_FASTCALL},
    {NULL},
};

static PyMappingMethods array_mapping = {(lenfunc)array_length, (binaryfunc)get_item,
                                         (objobjargproc)set_item};

static PyObject *array_row(Array *array, Py_ssize_t row) {
    PyObject *key = PyLong_FromSsize_t(row), *item = key ? get_item(array, key) : NULL;
    Py_XDECREF(key);
    return item;
}

static PySequenceMethods array_sequence = {.sq_length = (lenfunc)array_length,
                                           .sq_item = (ssizeargfunc)array_row};

/* `np.ndarray(buffer=a)` releases the buffer at once, but goes on using it, and keeps only `a`.
 * It asks for a contiguous one to write to, and failing that for one to read. */
static int keep_if_needed(Array *array, PyObject *lent, int flags) {
    int is_writeable = PyArray_ISWRITEABLE((PyArrayObject *)lent);
    if (flags != (PyBUF_ANY_CONTIGUOUS | (is_writeable ? PyBUF_WRITABLE : 0))) return 0;
    if (!array->lent && !(array->lent = PyList_New(0))) return -1;
    for (Index i = 0; i < PyList_GET_SIZE(array->lent); i++)
        if (PyArray_DATA((PyArrayObject *)PyList_GET_ITEM(array->lent, i)) ==
            PyArray_DATA((PyArrayObject *)lent))
            return 0;
    return PyList_Append(array->lent, lent);
}

/* The ndarray that Python gives is the exporter, and so ends the loan when it is released. */
static int array_buffer(PyObject *array, Py_buffer *view, int flags) {
    PyObject *is_general = flags == PyBUF_FULL_RO ? Py_True : Py_False;
    PyObject *lent = lend_natively((Array *)array);
    if (!lent && !PyErr_Occurred()) lent = call_python(array, "_exported", is_general, NULL, NULL);
    int status = lent ? PyObject_GetBuffer(lent, view, flags) : (view->obj = NULL, -1);
    if (!status && (status = keep_if_needed((Array *)array, lent, flags)) < 0) PyBuffer_Release(view);
    Py_XDECREF(lent);
    return status;
}

/* Never called. Without it, `np.frombuffer` and others take the memory to outlive the request. */
static void release_buffer(PyObject *array, Py_buffer *view) {}

static PyBufferProcs array_buffers = {array_buffer, release_buffer};

PyTypeObject ArrayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.NativeArray",
    .tp_basicsize = sizeof(Array),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = array_new,
    .tp_dealloc = (destructor)array_dealloc,
    .tp_traverse = (traverseproc)array_traverse,
    .tp_free = PyObject_GC_Del,
    .tp_members = array_members,
    .tp_getset = array_attributes,
    .tp_methods = array_methods,
    .tp_as_mapping = &array_mapping,
    .tp_as_sequence = &array_sequence,
    .tp_as_buffer = &array_buffers,
    .tp_as_number = &array_operators,
    .tp_richcompare = compare_arrays,
    .tp_hash = PyObject_HashNotImplemented,
};
