/* Reductions of every window along the first axis, by the two scans that plan/windows.py
 * describes. A few lanes go at a time, in double precision. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-trapping-math", "fp-contract=off") /* choices become vector code */
#endif
#include <math.h>

#include "windows.h"

/* `Slide` of plan/windows.py. */
typedef enum {
    TOTAL, LEAST, GREATEST, LEAST_PRESENT, GREATEST_PRESENT, VARIANCE, VARIANCE_PRESENT
} Slide;

enum { MOST_LANES = 128, ENDS_BYTES = 1 << 19 };

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE _Pragma("GCC ivdep") for (Index i = 0; i < count; i++)

typedef struct {
    char *data;
    Index row, lane; /* strides */
    int type;
} Lanes;

typedef struct {
    Lanes values, out;
    Index places, window, count; /* of windows, of elements in one, and of lanes */
    double ddof, *ends;
} Task;

#define READ_AS(type, value)                                                  \
    if (lanes->lane == sizeof(type)) EACH_LANE row[i] = ((type *)at)[i] value; \
    else EACH_LANE row[i] = *(type *)(at + i * lanes->lane) value

INLINE void read_row(const Lanes *lanes, Index number, double *row, Index count) {
    const char *at = lanes->data + number * lanes->row;
    if (lanes->type == NPY_FLOAT) { READ_AS(float, ); }
    else if (lanes->type == NPY_DOUBLE) { READ_AS(double, ); }
    else { READ_AS(npy_bool, != 0); }
}

#define WRITE_AS(type)                                                     \
    if (lanes->lane == sizeof(type)) EACH_LANE((type *)at)[i] = (type)row[i]; \
    else EACH_LANE *(type *)(at + i * lanes->lane) = (type)row[i]

INLINE void write_row(const Lanes *lanes, Index number, const double *row, Index count) {
    char *at = lanes->data + number * lanes->row;
    if (lanes->type == NPY_FLOAT) { WRITE_AS(float); }
    else if (lanes->type == NPY_DOUBLE) { WRITE_AS(double); }
    else { WRITE_AS(int32_t); }
}

INLINE double folded(Slide slide, double a, double b) {
    switch (slide) {
    case LEAST: return (a < b) | (a != a) ? a : b;
    case GREATEST: return (a > b) | (a != a) ? a : b;
    case LEAST_PRESENT: return (a < b) | (b != b) ? a : b;
    case GREATEST_PRESENT: return (a > b) | (b != b) ? a : b;
    default: return a + b;
    }
}

INLINE void fold_piece(const Task *task, Slide slide, Index start) {
    Index count = task->count, window = task->window;
    double row[MOST_LANES], running[MOST_LANES], *end = task->ends + (window - 1) * count;
    read_row(&task->values, start + window - 1, end, count);
    for (Index k = window - 2; k >= 0; k--) {
        read_row(&task->values, start + k, row, count);
        end -= count;
        EACH_LANE end[i] = folded(slide, row[i], end[i + count]);
    }
    write_row(&task->out, start, end, count);
    for (Index k = 1; k < window && start + k < task->places; k++) {
        read_row(&task->values, start + window + k - 1, k > 1 ? row : running, count);
        if (k > 1) EACH_LANE running[i] = folded(slide, running[i], row[i]);
        end += count;
        EACH_LANE row[i] = folded(slide, end[i], running[i]);
        write_row(&task->out, start + k, row, count);
    }
}

/* The origin is the first value counted, so it lies in every window that uses these sums. */
typedef struct {
    double origin[MOST_LANES], size[MOST_LANES], total[MOST_LANES], squares[MOST_LANES];
} Spread;

INLINE void clear(Spread *spread, Index count) {
    EACH_LANE spread->origin[i] = spread->size[i] = spread->total[i] = spread->squares[i] = 0;
}

INLINE void measure(Spread *spread, const double *row, int skips_nan, Index count) {
    EACH_LANE {
        double value = row[i], size = spread->size[i], origin = spread->origin[i];
        int counts = !skips_nan | (value == value);
        spread->origin[i] = origin = size == 0 ? value : origin;
        double distance = counts ? value - origin : 0;
        spread->size[i] = size + (counts ? 1.0 : 0.0);
        spread->total[i] += distance;
        spread->squares[i] += distance * distance;
    }
}

INLINE void spread_piece(const Task *task, int skips_nan, Index start) {
    Index count = task->count, window = task->window;
    Index places = Py_MIN(window, task->places - start);
    double row[MOST_LANES], ddof = task->ddof;
    Spread end, next;
    clear(&end, count), clear(&next, count);
    for (Index k = window - 1; k >= 0; k--) {
        read_row(&task->values, start + k, row, count);
        measure(&end, row, skips_nan, count);
        double *kept = task->ends + 3 * k * count;
        if (k < places) EACH_LANE {
            kept[i] = end.size[i], kept[count + i] = end.total[i];
            kept[2 * count + i] = end.squares[i];
        }
    }
    for (Index k = 0; k < places; k++) {
        if (k) {
            read_row(&task->values, start + window + k - 1, row, count);
            measure(&next, row, skips_nan, count);
        }
        const double *kept = task->ends + 3 * k * count;
        EACH_LANE {
            /* Both parts are measured from the end's origin, unless that part is empty. */
            double more = next.size[i], size = kept[i] + more, gap = next.origin[i] - end.origin[i];
            gap = kept[i] * more > 0 ? gap : 0;
            double moved = next.total[i] + more * gap, total = kept[count + i] + moved;
            double squares = kept[2 * count + i] + next.squares[i] + gap * (next.total[i] + moved);
            double freedom = size > ddof ? size - ddof : skips_nan ? NAN : 0;
            squares -= total * (total / size);
            row[i] = (squares < 0 ? 0 : squares) / freedom;
        }
        write_row(&task->out, start + k, row, count);
    }
}

FOR_EACH_CPU static void slide_lanes(const Task *task, Slide slide) {
    for (Index start = 0; start < task->places; start += task->window) switch (slide) {
        case TOTAL: fold_piece(task, TOTAL, start); break;
        case LEAST: fold_piece(task, LEAST, start); break;
        case GREATEST: fold_piece(task, GREATEST, start); break;
        case LEAST_PRESENT: fold_piece(task, LEAST_PRESENT, start); break;
        case GREATEST_PRESENT: fold_piece(task, GREATEST_PRESENT, start); break;
        case VARIANCE: spread_piece(task, 0, start); break;
        case VARIANCE_PRESENT: spread_piece(task, 1, start); break;
        }
}

static int is_usable(PyArrayObject *array, int third_type) {
    int type = PyArray_TYPE(array);
    return PyArray_NDIM(array) == 3 && PyArray_ISBEHAVED_RO(array) &&
           (type == NPY_FLOAT || type == NPY_DOUBLE || type == third_type);
}

static Lanes lanes_of(PyArrayObject *array, Index outer, Index first) {
    const Index *strides = PyArray_STRIDES(array);
    char *data = PyArray_BYTES(array) + outer * strides[1] + first * strides[2];
    return (Lanes){data, strides[0], strides[2], PyArray_TYPE(array)};
}

/* slide_windows(values, out, slide, ddof): the two arrays have three axes, and their lengths give the
 * window's. Only sums of booleans may go to integers. */
PyObject *slide_windows(PyObject *module, PyObject *arguments) {
    PyArrayObject *values, *out;
    int slide;
    Task task;
    if (!PyArg_ParseTuple(arguments, "O!O!id", &PyArray_Type, &values, &PyArray_Type, &out, &slide,
                          &task.ddof))
        return NULL;
    const Index *shape = PyArray_DIMS(out), *given = PyArray_DIMS(values);
    if (!is_usable(values, NPY_BOOL) || !is_usable(out, NPY_INT32) || !PyArray_ISWRITEABLE(out) ||
        given[0] < shape[0] || given[1] != shape[1] || given[2] != shape[2])
        return PyErr_Format(PyExc_ValueError, "these arrays are not values and their windows");
    task.places = shape[0], task.window = given[0] - shape[0] + 1;
    Index bytes = task.window * sizeof(double) * (slide >= VARIANCE ? 3 : 1);
    Index most = Py_MIN(MOST_LANES, ENDS_BYTES / bytes);
    most = most >= 8 ? most / 8 * 8 : Py_MAX(most, 1);
    if (!(task.ends = PyMem_RawMalloc(most * bytes))) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS;
    for (Index outer = 0; outer < shape[1]; outer++)
        for (Index first = 0; first < shape[2]; first += most) {
            task.values = lanes_of(values, outer, first), task.out = lanes_of(out, outer, first);
            task.count = Py_MIN(most, shape[2] - first);
            slide_lanes(&task, slide);
        }
    Py_END_ALLOW_THREADS;
    PyMem_RawFree(task.ends);
    Py_RETURN_NONE;
}
