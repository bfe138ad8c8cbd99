/* The native half of a `Buffer`, the pool of resident ones, and the limits in force. */
#include "array.h"

enum { SMALLEST_POOLED = 1 << 12 };

Setup setup;
static Buffer *newest; /* of a ring */
static Index pool_bytes;
static PyObject *known_options;

void forget_limits(void) { Py_CLEAR(known_options); }

const Limits *current_limits(void) {
    static Limits limits;
    PyObject *scoped, *options;
    if (PyContextVar_Get(setup.scoped_options, NULL, &scoped) < 0) return NULL;
    int is_known = scoped != Py_None ? scoped == known_options
                                     : PyList_GET_SIZE(setup.process_options) &&
                                           PyList_GET_ITEM(setup.process_options, 0) == known_options;
    Py_DECREF(scoped);
    if (is_known) return &limits;
    PyObject *found = PyObject_CallNoArgs(setup.limits_in_force);
    int is_read =
        found && PyArg_ParseTuple(found, "Onnnnnp", &options, &limits.small, &limits.fused,
                                  &limits.whole, &limits.product, &limits.pool, &limits.rounds);
    Py_XSETREF(known_options, is_read ? Py_NewRef(options) : NULL);
    Py_XDECREF(found);
    return is_read ? &limits : NULL;
}

static void leave_pool(Buffer *buffer) {
    if (!buffer->pooled) return;
    buffer->older->newer = buffer->newer, buffer->newer->older = buffer->older;
    if (newest == buffer) newest = buffer->older == buffer ? NULL : buffer->older;
    pool_bytes -= buffer->pooled, buffer->pooled = 0;
}

static void join_pool(Buffer *buffer, Index nbytes) {
    if (nbytes < SMALLEST_POOLED) return;
    buffer->older = newest ? newest : buffer, buffer->newer = newest ? newest->newer : buffer;
    buffer->older->newer = buffer->newer->older = newest = buffer;
    pool_bytes += buffer->pooled = nbytes;
}

PyObject *pooled_buffers(PyObject *module, PyObject *unused) {
    PyObject *buffers = PyList_New(0);
    for (Buffer *buffer = newest; buffers && buffer;) {
        /* One whose count is zero is on its way out. */
        if (Py_REFCNT(buffer) && PyList_Append(buffers, (PyObject *)buffer) < 0) Py_CLEAR(buffers);
        buffer = buffer->older == newest ? NULL : buffer->older;
    }
    return buffers;
}

PyObject *pooled_bytes(PyObject *module, PyObject *unused) {
    return PyLong_FromSsize_t(pool_bytes);
}

static PyObject *buffer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Buffer *buffer = (Buffer *)type->tp_alloc(type, 0);
    if (buffer) buffer->lineage.is_foreign = 1, buffer->used = ++now;
    return (PyObject *)buffer;
}

Buffer *new_resident(PyArrayObject *plain) {
    Buffer *buffer = (Buffer *)buffer_new(setup.buffer, NULL, NULL);
    if (!buffer) return NULL;
    buffer->plain = (PyArrayObject *)Py_NewRef(plain);
    join_pool(buffer, PyArray_NBYTES(plain));
    return buffer;
}

int settle(Buffer *buffer) {
    if (!buffer->pooled) return 0;
    const Limits *limits = current_limits();
    if (!limits) return -1;
    if (pool_bytes <= limits->pool) return 0;
    PyObject *done = call_python((PyObject *)buffer, "settle", NULL, NULL, NULL);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

int begin_write(Buffer *buffer) {
    if (buffer->statements || buffer->writes_slowly) return 0;
    if (buffer->snapshots && PySet_GET_SIZE(buffer->snapshots)) return 0;
    if (!buffer->streams) return 1;
    Py_CLEAR(buffer->streams); /* which may run any code */
    return begin_write(buffer);
}

static void buffer_dealloc(Buffer *buffer) {
    leave_pool(buffer);
    Py_XDECREF(buffer->plain);
    Py_XDECREF(buffer->storage);
    Py_XDECREF(buffer->streams);
    Py_XDECREF(buffer->snapshots);
    Py_XDECREF(buffer->history);
    Py_TYPE(buffer)->tp_free(buffer);
}

/* hold(plain, storage, bytes of the pool): change state at once, as other threads see it. */
static PyObject *buffer_hold(Buffer *buffer, PyObject *arguments) {
    PyObject *plain, *storage;
    Index pooled;
    if (!PyArg_ParseTuple(arguments, "OOn", &plain, &storage, &pooled)) return NULL;
    if ((plain != Py_None &&
         !(PyArray_CheckExact(plain) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)plain))) ||
        (storage != Py_None && !PyObject_TypeCheck(storage, &TableType)))
        return PyErr_Format(PyExc_TypeError, "a buffer holds a contiguous ndarray, or blocks");
    PyObject *old_plain = (PyObject *)buffer->plain, *old_storage = (PyObject *)buffer->storage;
    leave_pool(buffer);
    buffer->plain = plain == Py_None ? NULL : (PyArrayObject *)Py_NewRef(plain);
    buffer->storage = storage == Py_None ? NULL : (Table *)Py_NewRef(storage);
    if (buffer->plain) join_pool(buffer, pooled);
    Py_XDECREF(old_plain);
    Py_XDECREF(old_storage);
    Py_RETURN_NONE;
}

static PyObject *buffer_touch(Buffer *buffer, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(buffer->used = ++now);
}

static PyObject *get_lineage(Buffer *buffer, void *unused) {
    return lineage_tuple(buffer->lineage);
}

static int set_lineage(Buffer *buffer, PyObject *value, void *unused) {
    return read_lineage(value, &buffer->lineage);
}

/* The member at `offset` holds an object of one type, or NULL for None. */
static PyObject *get_optional(Buffer *buffer, void *offset) {
    PyObject *value = *(PyObject **)((char *)buffer + (size_t)offset);
    return Py_NewRef(value ? value : Py_None);
}

static int set_optional(Buffer *buffer, PyObject *value, void *offset) {
    PyTypeObject *type = (size_t)offset == offsetof(Buffer, history)     ? &HistoryType
                         : (size_t)offset == offsetof(Buffer, snapshots) ? &PySet_Type
                                                                         : &TableType;
    if (!value || (value != Py_None && !PyObject_TypeCheck(value, type)))
        return PyErr_Format(PyExc_TypeError, "expected a %s or None", type->tp_name), -1;
    PyObject **member = (PyObject **)((char *)buffer + (size_t)offset);
    Py_XSETREF(*member, value == Py_None ? NULL : Py_NewRef(value));
    return 0;
}

#define OPTIONAL(name) \
    {#name, (getter)get_optional, (setter)set_optional, NULL, (void *)offsetof(Buffer, name)}

static PyGetSetDef buffer_attributes[] = {
    OPTIONAL(history),
    OPTIONAL(snapshots),
    OPTIONAL(streams),
    {"lineage", (getter)get_lineage, (setter)set_lineage},
    {NULL},
};

static PyMemberDef buffer_members[] = {
    {"plain", T_OBJECT, offsetof(Buffer, plain), READONLY},
    {"storage", T_OBJECT, offsetof(Buffer, storage), READONLY},
    {"statements", T_INT, offsetof(Buffer, statements)},
    {"writers", T_INT, offsetof(Buffer, writers), READONLY},
    {"credit", T_INT, offsetof(Buffer, credit)},
    {"writes_slowly", T_BOOL, offsetof(Buffer, writes_slowly)},
    {"used", T_ULONGLONG, offsetof(Buffer, used), READONLY},
    {"pooled", T_PYSSIZET, offsetof(Buffer, pooled), READONLY},
    {NULL},
};

static PyMethodDef buffer_methods[] = {
    {"hold", (PyCFunction)buffer_hold, METH_VARARGS},
    {"share_loan", (PyCFunction)share_loan, METH_NOARGS},
    {"touch", (PyCFunction)buffer_touch, METH_NOARGS},
    {NULL},
};

PyTypeObject BufferType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.NativeBuffer",
    .tp_basicsize = sizeof(Buffer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = buffer_new,
    .tp_dealloc = (destructor)buffer_dealloc,
    .tp_as_buffer = &buffer_loans,
    .tp_members = buffer_members,
    .tp_getset = buffer_attributes,
    .tp_methods = buffer_methods,
};
