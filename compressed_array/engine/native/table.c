/* What native code sees of a `Storage`, and the hits of its cache. Misses are left to Python.
 *
 * A hit holds the GIL throughout, so it needs no lock. Whoever encodes a cached block therefore
 * clears `dirty` first, and keeps the block if that is set again afterwards. */
#include "engine.h"

enum { MOST_BLOCKS_ON_STACK = 64 };

unsigned long long now;

static PyMemberDef hits_members[] = {
    {"hits", T_LONGLONG, offsetof(Hits, hits)},
    {"_served", T_LONGLONG, offsetof(Hits, served), READONLY},
    {NULL},
};

PyTypeObject HitsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.Hits",
    .tp_basicsize = sizeof(Hits),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_members = hits_members,
    .tp_new = PyType_GenericNew,
};

static PyObject *entry_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *data, *previous;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyArray_Type, &data, &previous)) return NULL;
    Entry *entry = (Entry *)type->tp_alloc(type, 0);
    if (!entry) return NULL;
    entry->data = (PyArrayObject *)Py_NewRef(data), entry->previous = Py_NewRef(previous);
    return (PyObject *)entry;
}

static void entry_dealloc(Entry *entry) {
    Py_XDECREF(entry->data);
    Py_XDECREF(entry->previous);
    Py_TYPE(entry)->tp_free(entry);
}

static PyObject *entry_touch(Entry *entry, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(entry->used = ++now);
}

static PyMemberDef entry_members[] = {
    {"data", T_OBJECT_EX, offsetof(Entry, data), READONLY},
    {"previous", T_OBJECT_EX, offsetof(Entry, previous)},
    {"used", T_ULONGLONG, offsetof(Entry, used), READONLY},
    {"dirty", T_BOOL, offsetof(Entry, dirty)},
    {NULL},
};

static PyMethodDef entry_methods[] = {{"touch", (PyCFunction)entry_touch, METH_NOARGS}, {NULL}};

PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.Entry",
    .tp_basicsize = sizeof(Entry),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = entry_new,
    .tp_dealloc = (destructor)entry_dealloc,
    .tp_members = entry_members,
    .tp_methods = entry_methods,
};

/* Return a borrowed entry, or NULL. */
static Entry *entry_of(Table *table, Index block) {
    PyObject *key = PyLong_FromSsize_t(block);
    PyObject *entry = key ? PyDict_GetItem(table->entries, key) : NULL;
    key ? Py_DECREF(key) : PyErr_Clear();
    return (Entry *)entry;
}

static void count_hit(Table *table, Entry *entry, Index elements, int writing) {
    entry->used = ++now;
    entry->dirty |= writing;
    table->stats->hits++, table->stats->served += elements;
}

int check_usable(Table *table, int writing) {
    if (table->guard == Py_None) return 0;
    PyObject *done = PyObject_CallOneArg(table->guard, writing ? Py_True : Py_False);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

char *cached_element(Table *table, Index flat, int writing, Place *last) {
    const Grid *grid = table->grid;
    if (!grid) return NULL;
    Index block = 0, inner[MAX_BLOCK_RANK];
    for (int axis = grid->rank - 1; axis >= 0; axis--) {
        size_t length = grid->shape[axis], side = grid->sides[axis];
        size_t position = axis ? flat % length : (size_t)flat;
        size_t place = position < side ? 0 : position / side;
        inner[grid->transposed ? grid->rank - 1 - axis : axis] = position - place * side;
        flat = axis ? flat / length : 0, block += place * grid->steps[axis];
    }
    Entry *entry = block == last->block ? last->entry : entry_of(table, block);
    if (!entry) return NULL;
    if (block == last->block) table->stats->served++;
    else count_hit(table, entry, 1, writing);
    *last = (Place){block, entry};
    char *element = PyArray_BYTES(entry->data);
    for (int k = 0; k < grid->rank; k++) element += inner[k] * PyArray_STRIDE(entry->data, k);
    return element;
}

int copy_cached(Table *table, const Map *map, const Index *shape, int rank, char *data,
                const Index *strides, int writing) {
    if (!table->grid) return 0;
    Index itemsize = PyDataType_ELSIZE(table->dtype), in_block[AXES], count = 0;
    Entry *first_entries[MOST_BLOCKS_ON_STACK];
    Box box;
    Walk walk;
    Strided memory, piece;
    memory.data = data;
    for (int k = 0; k < rank; k++)
        box.start[k] = 0, box.count[k] = shape[k], memory.strides[k] = strides[k];
    first_piece(&walk, table->grid, map, &box, rank);
    do {
        Entry *entry = entry_of(table, walk.block);
        if (!entry) return 0;
        if (count < MOST_BLOCKS_ON_STACK) first_entries[count] = entry;
        count++;
    } while (next_piece(&walk));
    for (Index i = 0; i < count; i++, next_piece(&walk)) {
        Entry *entry = i < MOST_BLOCKS_ON_STACK ? first_entries[i] : entry_of(table, walk.block);
        if (!entry) return PyErr_NoMemory(), -1;
        count_hit(table, entry, product(walk.piece.count, rank), writing);
        cached_strides(table->grid, entry->data, in_block);
        locate_piece(&walk, PyArray_BYTES(entry->data), in_block, &piece);
        char *own = address_in(&memory, &box, &walk.piece, rank);
        if (writing)
            copy_box(piece.data, piece.strides, own, strides, walk.piece.count, rank, itemsize);
        else
            copy_box(own, strides, piece.data, piece.strides, walk.piece.count, rank, itemsize);
    }
    return 1;
}

static int read_grid(PyObject *axes, int transposed, Grid *grid) {
    grid->rank = (int)PyList_GET_SIZE(axes), grid->transposed = transposed;
    for (int k = 0; k < grid->rank; k++)
        if (!PyArg_ParseTuple(PyList_GET_ITEM(axes, k), "nnn", &grid->shape[k], &grid->sides[k],
                              &grid->steps[k]))
            return -1;
    return 0;
}

static int table_init(Table *table, PyObject *arguments, PyObject *keywords) {
    PyObject *axes, *dtype, *entries, *fill, *stats, *guard;
    int transposed;
    if (!PyArg_ParseTuple(arguments, "OpO!O!SO!O", &axes, &transposed, &PyArrayDescr_Type, &dtype,
                          &PyDict_Type, &entries, &fill, &HitsType, &stats, &guard))
        return -1;
    if (PyList_Check(axes) && PyList_GET_SIZE(axes) <= MAX_BLOCK_RANK) {
        if (!table->grid && !(table->grid = PyMem_Malloc(sizeof(Grid))))
            return PyErr_NoMemory(), -1;
        if (read_grid(axes, transposed, table->grid) < 0) return -1;
    }
    Py_XSETREF(table->dtype, (PyArray_Descr *)Py_NewRef(dtype));
    Py_XSETREF(table->entries, Py_NewRef(entries));
    Py_XSETREF(table->fill, Py_NewRef(fill));
    Py_XSETREF(table->stats, (Hits *)Py_NewRef(stats));
    Py_XSETREF(table->guard, Py_NewRef(guard));
    return 0;
}

static void table_dealloc(Table *table) {
    PyMem_Free(table->grid);
    Py_XDECREF(table->dtype);
    Py_XDECREF(table->entries);
    Py_XDECREF(table->fill);
    Py_XDECREF(table->stats);
    Py_XDECREF(table->guard);
    Py_TYPE(table)->tp_free(table);
}

static PyObject *table_copy_cached(Table *table, PyObject *arguments) {
    PyObject *start, *axes;
    PyArrayObject *array;
    int writing;
    Map map;
    if (!PyArg_ParseTuple(arguments, "OOO!p", &start, &axes, &PyArray_Type, &array, &writing) ||
        read_map(start, axes, &map) < 0)
        return NULL;
    int done = copy_cached(table, &map, PyArray_DIMS(array), PyArray_NDIM(array),
                           PyArray_BYTES(array), PyArray_STRIDES(array), writing);
    return done < 0 ? NULL : PyBool_FromLong(done);
}

static PyMemberDef table_members[] = {
    {"dtype", T_OBJECT_EX, offsetof(Table, dtype), READONLY},
    {"fill", T_OBJECT_EX, offsetof(Table, fill), READONLY},
    {"stats", T_OBJECT_EX, offsetof(Table, stats), READONLY},
    {NULL},
};

static PyMethodDef table_methods[] = {
    {"copy_cached", (PyCFunction)table_copy_cached, METH_VARARGS},
    {"move_points", (PyCFunction)table_move_points, METH_VARARGS},
    {NULL},
};

PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.Table",
    .tp_basicsize = sizeof(Table),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)table_init,
    .tp_dealloc = (destructor)table_dealloc,
    .tp_members = table_members,
    .tp_methods = table_methods,
};
