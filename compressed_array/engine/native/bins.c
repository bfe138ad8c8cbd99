/* Counting values in bins of about one width, without the GIL that NumPy's counting holds. */
#include "engine.h"

/* As in NumPy, the edges decide; their spacing only says where to look. The last bin is closed. */
static inline void count_one(double value, const double *edges, Index bins, double scale,
                             Index *counts) {
    if (!(value >= edges[0] && value <= edges[bins])) return;
    double guess = (value - edges[0]) * scale;
    Index bin = guess < (double)bins ? (Index)guess : bins - 1;
    while (value < edges[bin]) bin--;
    while (value >= edges[bin + 1] && bin < bins - 1) bin++;
    counts[bin]++;
}

/* count_in_bins(values, edges): contiguous doubles, the edges rising. */
PyObject *count_in_bins(PyObject *module, PyObject *arguments) {
    PyArrayObject *arrays[2];
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyArray_Type, arrays, &PyArray_Type, arrays + 1))
        return NULL;
    Index bins = PyArray_SIZE(arrays[1]) - 1, count = PyArray_SIZE(arrays[0]);
    for (int k = 0; k < 2; k++)
        if (PyArray_TYPE(arrays[k]) != NPY_DOUBLE || !PyArray_ISCARRAY_RO(arrays[k]) || bins < 1)
            return PyErr_Format(PyExc_TypeError, "expected contiguous doubles, and a bin or more");
    PyArrayObject *result = (PyArrayObject *)PyArray_ZEROS(1, &bins, NPY_INTP, 0);
    if (!result) return NULL;
    const double *values = PyArray_DATA(arrays[0]), *edges = PyArray_DATA(arrays[1]);
    double scale = fmax(0, (double)bins / (edges[bins] - edges[0]));
    Index *counts = PyArray_DATA(result);
    Py_BEGIN_ALLOW_THREADS;
    for (Index i = 0; i < count; i++) count_one(values[i], edges, bins, scale, counts);
    Py_END_ALLOW_THREADS;
    return (PyObject *)result;
}
