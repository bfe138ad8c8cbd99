/* The marked elements of a tile, on their way to or from a list of them all. See plan/marked.py.
 *
 * A tile is some runs of one length, and each run has its own start in the list. */
#include "engine.h"

enum { WORD = 64 };

typedef enum { TAKE, PUT, PLACES } Direction; /* of plan/marked.py */

/* Return a bit for each of up to 64 marks, the first one's lowest. Any byte but 0 is a mark. */
static inline uint64_t bits_of_marks(const char *marks, Index count) {
    const uint64_t low_bits = 0x7F7F7F7F7F7F7F7F;
    uint64_t words[WORD / 8], bits = 0;
    if (count < WORD) memcpy(memset(words, 0, WORD), marks, count);
    else memcpy(words, marks, WORD);
    for (int k = 0; k < WORD / 8; k++) {
        uint64_t tops = (((words[k] & low_bits) + low_bits) | words[k]) & ~low_bits;
        bits |= tops * 0x0002040810204081 >> 56 << 8 * k;
    }
    return bits;
}

FOR_EACH_CPU static Index count_run(const char *marks, Index length) {
    enum { MOST_IN_A_BYTE = 192 };
    Index total = 0;
    for (Index at = 0; at < length; at += MOST_IN_A_BYTE) {
        uint8_t count = 0;
        for (Index i = at, end = Py_MIN(length, at + MOST_IN_A_BYTE); i < end; i++)
            count += marks[i] != 0;
        total += count;
    }
    return total;
}

static inline __attribute__((always_inline)) void move_run(Index size, Direction direction,
                                                           const char *marks, Index length,
                                                           char *run, char *list) {
    for (Index at = 0; at < length; at += WORD) {
        uint64_t bits = bits_of_marks(marks + at, length - at);
        if (bits == UINT64_MAX && direction != PLACES) {
            char *own = run + at * size;
            direction == PUT ? memcpy(own, list, WORD * size) : memcpy(list, own, WORD * size);
            list += WORD * size;
            continue;
        }
        for (; bits; bits &= bits - 1, list += size) {
            Index i = at + __builtin_ctzll(bits);
            if (direction == PLACES) *(Index *)list = *(Index *)run + i;
            else if (direction == PUT) memcpy(run + i * size, list, size);
            else memcpy(list, run + i * size, size);
        }
    }
}

static void move_sized(Index size, Direction direction, const char *marks, Index length, char *run,
                       char *list) {
    switch (size) {
    case 1: return move_run(1, direction, marks, length, run, list);
    case 2: return move_run(2, direction, marks, length, run, list);
    case 4: return move_run(4, direction, marks, length, run, list);
    case 8: return move_run(8, direction, marks, length, run, list);
    case 16: return move_run(16, direction, marks, length, run, list);
    default: return move_run(size, direction, marks, length, run, list);
    }
}

static int is_of(PyArrayObject *array, int type) {
    return PyArray_ISCARRAY_RO(array) && PyArray_EquivTypenums(PyArray_TYPE(array), type);
}

static PyObject *refuse(void) {
    return PyErr_Format(PyExc_ValueError, "a mask doesn't match its values; has it changed?");
}

/* count_marks(marks, runs) */
PyObject *count_marks(PyObject *module, PyObject *arguments) {
    PyArrayObject *marks;
    Index runs;
    if (!PyArg_ParseTuple(arguments, "O!n", &PyArray_Type, &marks, &runs)) return NULL;
    if (!is_of(marks, NPY_BOOL) || runs < 1) return refuse();
    PyArrayObject *counts = (PyArrayObject *)PyArray_EMPTY(1, &runs, NPY_INTP, 0);
    Index length = PyArray_SIZE(marks) / runs;
    Py_BEGIN_ALLOW_THREADS;
    for (Index k = 0; counts && k < runs; k++)
        ((Index *)PyArray_DATA(counts))[k] = count_run(PyArray_BYTES(marks) + k * length, length);
    Py_END_ALLOW_THREADS;
    return (PyObject *)counts;
}

/* move_marked(direction, marks, tile, list, starts). For PLACES, `tile` has each run's first. */
PyObject *move_marked(PyObject *module, PyObject *arguments) {
    PyArrayObject *marks, *tile, *list, *starts;
    Direction direction;
    if (!PyArg_ParseTuple(arguments, "iO!O!O!O!", &direction, &PyArray_Type, &marks, &PyArray_Type,
                          &tile, &PyArray_Type, &list, &PyArray_Type, &starts))
        return NULL;
    Index runs = PyArray_SIZE(starts), size = PyArray_ITEMSIZE(list), k = 0;
    if (!runs || !is_of(marks, NPY_BOOL) || !is_of(starts, NPY_INTP) ||
        !PyArray_IS_C_CONTIGUOUS(tile) || !PyArray_IS_C_CONTIGUOUS(list) ||
        PyArray_ITEMSIZE(tile) != size || !PyArray_ISWRITEABLE(direction == PUT ? tile : list) ||
        PyArray_SIZE(tile) != (direction == PLACES ? runs : PyArray_SIZE(marks)) ||
        (direction == PLACES && !(is_of(tile, NPY_INTP) && is_of(list, NPY_INTP))))
        return refuse();
    Index length = PyArray_SIZE(marks) / runs, room = PyArray_SIZE(list);
    Index run_bytes = PyArray_SIZE(tile) / runs * size;
    Py_BEGIN_ALLOW_THREADS;
    for (; k < runs; k++) {
        const char *own = PyArray_BYTES(marks) + k * length;
        Index start = ((Index *)PyArray_DATA(starts))[k];
        if (start < 0 || (start + length > room && start + count_run(own, length) > room)) break;
        move_sized(size, direction, own, length, PyArray_BYTES(tile) + k * run_bytes,
                   PyArray_BYTES(list) + start * size);
    }
    Py_END_ALLOW_THREADS;
    return k < runs ? refuse() : Py_NewRef(Py_None);
}
