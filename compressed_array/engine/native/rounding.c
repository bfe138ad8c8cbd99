/* The loss at a write: the codec's own rounding, around the fill values that stay exact. */
#include "engine.h"

enum { SPAN = 512 };

static void round_all(Rounding rounding, char *values, Index count, int size) {
    Window window;
    window.data = (uint8_t *)values, window.itemsize = size, window.parts = 1, window.rank = 1;
    window.count = window.shape[0] = (size_t)count, window.strides[0] = size;
    codec_path->round(&window, rounding);
}

#define RESTORE_FILL(type)                                                                 \
    for (Index i = 0; i < count; i++) {                                                    \
        type old = ((const type *)before)[i], new = ((type *)values)[i];                   \
        ((type *)values)[i] = old == (type)fill ? old : new;                               \
    }

FOR_EACH_CPU static void restore_fill(const char *restrict before, char *restrict values,
                                      Index count, int size, double fill) {
    if (size == 4) {
        RESTORE_FILL(float)
    } else {
        RESTORE_FILL(double)
    }
}

void round_values(const Rounder *rounder, char *values, Index count, int size) {
    if (rounder->rounding.mode == EXACT || !count) return;
    if (!rounder->kept_count) return round_all(rounder->rounding, values, count, size);
    _Alignas(64) char before[SPAN * sizeof(double)];
    for (; count > 0; count -= SPAN, values += SPAN * size) {
        Index length = Py_MIN(count, SPAN);
        memcpy(before, values, length * size);
        round_all(rounder->rounding, values, length, size);
        for (int k = 0; k < rounder->kept_count; k++)
            restore_fill(before, values, length, size, rounder->kept[k]);
    }
}

int read_kept(PyObject *kept, Rounder *rounder) {
    double *values = rounder->kept;
    if (!PyArg_ParseTuple(kept, "|dddd", values, values + 1, values + 2, values + 3)) return -1;
    return rounder->kept_count = (int)PyTuple_GET_SIZE(kept);
}

int read_encoding(PyObject *description, Encoding *encoding) {
    double *kept = encoding->kept;
    return PyArg_ParseTuple(description, "iid|dddd", &encoding->method, &encoding->amount,
                            &encoding->tolerance, kept, kept + 1, kept + 2, kept + 3) - 1;
}
