/* See loops.h. */
#include <Python.h>
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <math.h>
#include <numpy/ndarraytypes.h>

#include "strips.h"

enum { SHORTEST_ROW = 16, AXES = NPY_MAXDIMS + 1 };

/* The rows of several arrays, in step. Axis 0 is the row itself. */
typedef struct {
    int count, rank;
    npy_intp shape[AXES], place[AXES], strides[AXES][MAX_SLOTS];
    char *row[MAX_SLOTS];
} Rows;

static PyArrayObject *array_at(uintptr_t tuple, Py_ssize_t i) {
    return (PyArrayObject *)PyTuple_GET_ITEM((PyObject *)tuple, i);
}

/* Merge the axes that all arrays run through evenly. The first gives the shape; none is empty. */
static void start_rows(Rows *rows, PyArrayObject **arrays, int count) {
    rows->count = count, rows->rank = 0, rows->shape[0] = 1;
    for (int back = 1; back <= PyArray_NDIM(arrays[0]); back++) {
        npy_intp length = PyArray_DIM(arrays[0], PyArray_NDIM(arrays[0]) - back);
        if (length == 1) continue;
        int axis = rows->rank, merges = axis > 0;
        for (int i = 0; i < count; i++) {
            int own = PyArray_NDIM(arrays[i]) - back;
            int repeated = own < 0 || PyArray_DIM(arrays[i], own) == 1;
            npy_intp stride = repeated ? 0 : PyArray_STRIDE(arrays[i], own);
            rows->strides[axis][i] = stride;
            merges = merges && stride == rows->strides[axis - 1][i] * rows->shape[axis - 1];
        }
        if (merges) rows->shape[axis - 1] *= length;
        else rows->shape[axis] = length, rows->place[axis] = 0, rows->rank++;
    }
    for (int i = 0; i < count; i++) {
        rows->row[i] = PyArray_DATA(arrays[i]);
        if (!rows->rank) rows->strides[0][i] = 0;
    }
}

static inline int next_row(Rows *rows) {
    for (int axis = 1; axis < rows->rank; axis++) {
        int wraps = ++rows->place[axis] == rows->shape[axis];
        npy_intp steps = wraps ? 1 - rows->shape[axis] : 1;
        for (int i = 0; i < rows->count; i++) rows->row[i] += steps * rows->strides[axis][i];
        if (!wraps) return 1;
        rows->place[axis] = 0;
    }
    return 0;
}

#define COPY_EACH(size) \
    for (npy_intp i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, size)

static inline void copy_row(char *to, npy_intp to_stride, const char *from, npy_intp from_stride,
                            npy_intp count, size_t itemsize) {
    if (to_stride == from_stride && to_stride == (npy_intp)itemsize)
        memcpy(to, from, (size_t)count * itemsize);
    else if (itemsize == 8) COPY_EACH(8);
    else if (itemsize == 4) COPY_EACH(4);
    else if (itemsize == 2) COPY_EACH(2);
    else if (itemsize == 1) COPY_EACH(1);
    else COPY_EACH(itemsize);
}

void copy_all(uintptr_t targets, uintptr_t sources, size_t itemsize) {
    Rows rows;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE((PyObject *)targets); i++) {
        start_rows(&rows, (PyArrayObject *[]){array_at(targets, i), array_at(sources, i)}, 2);
        do copy_row(rows.row[0], rows.strides[0][0], rows.row[1], rows.strides[0][1], rows.shape[0],
                    itemsize);
        while (next_row(&rows));
    }
}

#define EACH(value) \
    for (npy_intp i = 0; i < count; i++) out[i] = value; \
    break

#define DEFINE_STRIP(name, Real, absolute, root) \
    FOR_EACH_CPU static void name(const Program *program, char **slots, npy_intp count) { \
        for (const Instruction *at = program->code; at < program->code + program->length; at++) { \
            Real *restrict out = (Real *)slots[at->result]; \
            const Real *restrict a = (Real *)slots[at->left]; \
            const Real *restrict b = (Real *)slots[at->right]; \
            switch (at->operation) { \
            case ADD: EACH(a[i] + b[i]); \
            case SUBTRACT: EACH(a[i] - b[i]); \
            case MULTIPLY: EACH(a[i] * b[i]); \
            case DIVIDE: EACH(a[i] / b[i]); \
            case NEGATE: EACH(-a[i]); \
            case ABSOLUTE: EACH(absolute(a[i])); \
            case SQRT: EACH(root(a[i])); \
            } \
        } \
    }

DEFINE_STRIP(run_on_floats, float, fabsf, sqrtf)
DEFINE_STRIP(run_on_doubles, double, fabs, sqrt)

void run_strip(const Program *program, char **slots, ptrdiff_t count) {
    (program->itemsize == 4 ? run_on_floats : run_on_doubles)(program, slots, count);
}

Strips *new_strips(const Program *program, int array_count) {
    Strips *strips = aligned_alloc(64, sizeof(Strips));
    int itemsize = program->itemsize;
    for (int i = 0; strips && i < MAX_SLOTS; i++) strips->slots[i] = strips->memory[i];
    for (int i = 0; strips && i < program->constant_count; i++) {
        float single = itemsize == 4 ? (float)program->constants[i] : 0;
        const void *value = itemsize == 4 ? (void *)&single : (void *)&program->constants[i];
        copy_row(strips->memory[array_count + i], itemsize, value, 0, STRIP_BYTES / itemsize,
                 (size_t)itemsize);
    }
    return strips;
}

static void extent(PyArrayObject *array, int itemsize, char **low, char **high) {
    *low = PyArray_DATA(array), *high = *low + itemsize;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(reach < 0 ? low : high) += reach;
    }
}

/* The result must not overlap an input: the caller may want to run again, in NumPy. */
static int suits(PyArrayObject **arrays, int count, int itemsize) {
    char *first, *end, *low, *high;
    extent(arrays[0], itemsize, &first, &end);
    for (int i = 0; i < count; i++) {
        extent(arrays[i], itemsize, &low, &high);
        if (!(PyArray_FLAGS(arrays[i]) & NPY_ARRAY_ALIGNED)) return 0;
        if (i && low < end && first < high) return 0;
    }
    return 1;
}

int errors_met(void) {
    int raised = fetestexcept(FE_ALL_EXCEPT);
    return (raised & FE_DIVBYZERO ? DIVIDE_BY_ZERO : 0) | (raised & FE_OVERFLOW ? OVERFLOWED : 0) |
           (raised & FE_UNDERFLOW ? UNDERFLOWED : 0) | (raised & FE_INVALID ? INVALID : 0);
}

int run_program(const Program *program, uintptr_t tuple) {
    int count = (int)PyTuple_GET_SIZE((PyObject *)tuple), itemsize = program->itemsize;
    PyArrayObject *arrays[MAX_SLOTS] = {array_at(tuple, 0)};
    Rows rows;
    for (int i = 1; i < count; i++) arrays[i] = array_at(tuple, i);
    start_rows(&rows, arrays, count);
    npy_intp length = rows.shape[0], strip = STRIP_BYTES / itemsize, *strides = rows.strides[0];
    if (length < SHORTEST_ROW || strides[0] != itemsize || !suits(arrays, count, itemsize))
        return UNSUITED;

    Strips *strips = new_strips(program, count);
    if (!strips) return UNSUITED;
    char **slots = strips->slots;
    feclearexcept(FE_ALL_EXCEPT);
    do {
        for (npy_intp done = 0; done < length; done += strip) {
            npy_intp now = length - done < strip ? length - done : strip;
            for (int i = 0; i < count; i++) {
                char *from = rows.row[i] + done * strides[i];
                if (strides[i] == itemsize) slots[i] = from;
                else copy_row(slots[i], itemsize, from, strides[i], now, (size_t)itemsize);
            }
            run_strip(program, slots, now);
        }
    } while (next_row(&rows));
    free(strips);
    return errors_met();
}
