/* Lending the values of a small, exact, resident buffer. Nothing is due on their return, so this
 * needs no Python. array/lending.py lends all others. */
#include "array.h"

enum { ALWAYS_LENT = 1 << 16 }; /* no budget is too small for this */

static PyObject *native_loan, *copying_packages, *compiled_packages, *loan_key, *name_key;
static Index lent_count;

/* use_loans(what a buffer's `loan` is meanwhile, the packages that get copies, and those whose
 * new arrays must be ndarrays) */
PyObject *use_loans(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "OO!O!", &native_loan, &PyTuple_Type, &copying_packages,
                          &PyTuple_Type, &compiled_packages) ||
        !(loan_key = PyUnicode_InternFromString("loan")) ||
        !(name_key = PyUnicode_InternFromString("__name__")))
        return NULL;
    Py_INCREF(arguments); /* for good */
    Py_RETURN_NONE;
}

PyObject *count_loans(PyObject *module, PyObject *unused) { return PyLong_FromSsize_t(lent_count); }

static int is_called_from(PyObject *packages) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = globals ? PyDict_GetItem(globals, name_key) : NULL;
    if (!module || !PyUnicode_Check(module)) return 0;
    for (Index k = 0; k < PyTuple_GET_SIZE(packages); k++)
        if (PyUnicode_Tailmatch(module, PyTuple_GET_ITEM(packages, k), 0, NPY_MAX_INTP, -1))
            return 1;
    return 0;
}

int caller_may_need_ndarrays(void) { return is_called_from(compiled_packages); }

static int may_begin(Buffer *buffer) {
    if (!buffer->plain || buffer->history || buffer->statements || buffer->writes_slowly) return 0;
    if (buffer->snapshots && PySet_GET_SIZE(buffer->snapshots)) return 0;
    PyObject *loan = PyObject_GetAttr((PyObject *)buffer, loan_key);
    Py_XDECREF(loan);
    return loan ? loan == Py_None : -1;
}

/* Any streams are set aside with a copy of their values, since most borrowers only read. */
static int begin(Buffer *buffer) {
    PyObject *before = NULL;
    if (buffer->streams && !(before = PyBytes_FromStringAndSize(PyArray_BYTES(buffer->plain),
                                                                PyArray_NBYTES(buffer->plain))))
        return -1;
    if (PyObject_SetAttr((PyObject *)buffer, loan_key, native_loan) < 0)
        return Py_XDECREF(before), -1;
    buffer->loan.before = before, buffer->loan.streams = buffer->streams, buffer->streams = NULL;
    return lent_count++, 0;
}

static int lend_bytes(Buffer *buffer, Py_buffer *view, int flags) {
    int status = buffer->loan.aliases ? 1 : may_begin(buffer);
    if (!status) PyErr_SetString(PyExc_BufferError, "these values are not lent natively");
    if (status <= 0 || (!buffer->loan.aliases && begin(buffer) < 0)) return view->obj = NULL, -1;
    buffer->loan.aliases++, buffer->lineage.is_foreign = 1, buffer->used = ++now;
    return PyBuffer_FillInfo(view, (PyObject *)buffer, PyArray_DATA(buffer->plain),
                             PyArray_NBYTES(buffer->plain), 0, flags);
}

static void take_back_bytes(Buffer *buffer, Py_buffer *view) {
    if (--buffer->loan.aliases) return;
    PyObject *before = buffer->loan.before, *streams = buffer->loan.streams;
    buffer->loan = (struct Loan){0}, lent_count--;
    if (PyObject_SetAttr((PyObject *)buffer, loan_key, Py_None) < 0)
        PyErr_WriteUnraisable((PyObject *)buffer);
    if (before && !buffer->statements && !buffer->writers &&
        !memcmp(PyBytes_AS_STRING(before), PyArray_DATA(buffer->plain), PyBytes_GET_SIZE(before)))
        buffer->streams = Py_NewRef(streams);
    Py_XDECREF(before);
    Py_XDECREF(streams);
}

PyBufferProcs buffer_loans = {(getbufferproc)lend_bytes, (releasebufferproc)take_back_bytes};

PyObject *share_loan(Buffer *buffer, PyObject *unused) {
    return buffer->loan.aliases ? PyMemoryView_FromObject((PyObject *)buffer) : Py_NewRef(Py_None);
}

PyObject *lend_natively(Array *array) {
    Buffer *buffer = array->buffer;
    const Limits *limits = current_limits();
    Index nbytes = nbytes_of(array);
    if (!limits || !buffer->plain || !nbytes || nbytes != PyArray_NBYTES(buffer->plain) ||
        nbytes > Py_MAX(ALWAYS_LENT, limits->small) || !PyDataType_ISNUMBER(array->dtype) ||
        PyDataType_METADATA(array->dtype) || is_called_from(copying_packages) ||
        (!buffer->loan.aliases && may_begin(buffer) <= 0))
        return NULL;
    PyObject *bytes = PyMemoryView_FromObject((PyObject *)buffer);
    if (!bytes) return NULL;
    note_leaving(array, array->size);
    PyObject *alias = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(array->dtype), array->rank, array->shape,
        array->strides, PyArray_BYTES(buffer->plain) + array->offset,
        array->writeable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!alias) return Py_DECREF(bytes), NULL;
    if (PyArray_SetBaseObject((PyArrayObject *)alias, bytes) < 0) Py_CLEAR(alias);
    return alias;
}
