/* The extension's types, and the few things that it is told of the layers around it. */
#define IMPORTS_NUMPY
#include "array.h"
#include "windows.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

const BlockCodec *codec;
const Path *codec_path;

static PyObject *use_codec(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "nn", &codec, &codec_path)) return NULL;
    Py_RETURN_NONE;
}

static PyObject *use_classes(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O!O!O!OO!OO!", &PyType_Type, &setup.array, &PyType_Type,
                          &setup.buffer, &PyType_Type, &setup.layout, &setup.scoped_options,
                          &PyList_Type, &setup.process_options, &setup.limits_in_force,
                          &PyDict_Type, &setup.functions))
        return NULL;
    Py_INCREF(arguments); /* for good */
    Py_RETURN_NONE;
}

static PyObject *renew_limits(PyObject *module, PyObject *unused) {
    forget_limits();
    Py_RETURN_NONE;
}

/* Warn or raise as a ufunc of this name does, under the present `np.errstate`. */
static PyObject *report_errors(PyObject *module, PyObject *arguments) {
    const char *name;
    int flags;
    if (!PyArg_ParseTuple(arguments, "si", &name, &flags) ||
        PyUFunc_GiveFloatingpointErrors(name, flags) < 0)
        return NULL;
    Py_RETURN_NONE;
}

/* Streams are too small for the allocator to hand their pages back by itself. */
static PyObject *return_free_memory(PyObject *module, PyObject *unused) {
#ifdef __GLIBC__
    Py_BEGIN_ALLOW_THREADS;
    malloc_trim(0);
    Py_END_ALLOW_THREADS;
#endif
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"use_codec", use_codec, METH_VARARGS},
    {"use_classes", use_classes, METH_VARARGS},
    {"renew_limits", renew_limits, METH_NOARGS},
    {"report_errors", report_errors, METH_VARARGS},
    {"return_free_memory", return_free_memory, METH_NOARGS},
    {"count_in_bins", count_in_bins, METH_VARARGS},
    {"count_marks", count_marks, METH_VARARGS},
    {"move_marked", move_marked, METH_VARARGS},
    {"lineage_of", lineage_of, METH_VARARGS},
    {"pooled_buffers", pooled_buffers, METH_NOARGS},
    {"use_loans", use_loans, METH_VARARGS},
    {"count_loans", count_loans, METH_NOARGS},
    {"pooled_bytes", pooled_bytes, METH_NOARGS},
    {"slide_windows", slide_windows, METH_VARARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_engine", NULL, -1, functions};

PyMODINIT_FUNC PyInit__engine(void) {
    import_array();
    import_umath();
    PyTypeObject *types[] = {&HitsType,    &EntryType,  &TableType, &ProgramType,
                             &HistoryType, &BufferType, &ArrayType};
    PyObject *module = PyModule_Create(&definition);
    for (size_t k = 0; module && k < Py_ARRAY_LENGTH(types); k++)
        if (PyModule_AddType(module, types[k]) < 0) Py_CLEAR(module);
    if (module && PyModule_AddIntMacro(module, FIRST_WRITES_AT_FULL_STEP) < 0) Py_CLEAR(module);
    return module;
}
