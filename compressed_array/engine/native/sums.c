/* Decoding, arithmetic and summing in one pass over each block. See loops.h. */
#include <Python.h>
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>

#include "strips.h"

enum { LANES = 16 };
typedef size_t (*Decode)(void *work, size_t first, uintptr_t streams, uintptr_t outs);

/* The order of the additions is fixed here, so that every instruction set gives the same bits. */
#define DEFINE_SUM(name, Real) \
    FOR_EACH_CPU static void name(const void *data, const npy_intp *shape, double *restrict sums) { \
        const Real *restrict values = data; \
        npy_intp length = shape[1], inner = shape[2]; \
        for (npy_intp row = 0; row < shape[0]; row++, sums += inner, values += length * inner) { \
            if (inner > 1) { \
                for (npy_intp k = 0; k < length; k++) \
                    for (npy_intp i = 0; i < inner; i++) sums[i] += values[k * inner + i]; \
                continue; \
            } \
            double lanes[LANES] = {0}; \
            npy_intp k = 0; \
            for (; k + LANES <= length; k += LANES) \
                _Pragma("GCC unroll 1") for (int i = 0; i < LANES; i++) lanes[i] += values[k + i]; \
            for (int i = 0; i < LANES / 2; i++) lanes[i] += lanes[i + LANES / 2]; \
            double total = ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + \
                           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7])); \
            for (; k < length; k++) total += values[k]; \
            *sums += total; \
        } \
    }

DEFINE_SUM(sum_floats, float)
DEFINE_SUM(sum_doubles, double)

static uintptr_t item(uintptr_t tuple, size_t i) {
    return (uintptr_t)PyTuple_GET_ITEM((PyObject *)tuple, i);
}

size_t sum_blocks(void *work, size_t first, uintptr_t jobs, uintptr_t decode,
                  const Program *program, int *errors) {
    size_t count = (size_t)PyTuple_GET_SIZE((PyObject *)jobs);
    for (size_t i = first; i < count; i++) {
        uintptr_t job = item(jobs, i), arrays = item(job, 2);
        if (!((Decode)decode)(work, 0, item(job, 0), item(job, 1))) return i;
        if (program) *errors |= run_program(program, arrays);
        PyArrayObject *values = (PyArrayObject *)item(arrays, 0);
        feclearexcept(FE_ALL_EXCEPT);
        (PyArray_TYPE(values) == NPY_FLOAT ? sum_floats : sum_doubles)(
            PyArray_DATA(values), PyArray_DIMS(values), PyArray_DATA((PyArrayObject *)item(job, 3)));
        if (fetestexcept(FE_OVERFLOW | FE_INVALID)) *errors |= UNSUITED;
    }
    return count;
}
