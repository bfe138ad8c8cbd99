/* The four operations on floats, for operands that lie in rows. NumPy's loops take one row a call,
 * so they would need such an operand copied first. IEEE 754 gives both the same bits and flags.
 * On a strip they start sooner, too, and use wider vectors. */
#include "program.h"

#define EACH_IN_ROW(type, sign, x_step, y_step)                                          \
    _Pragma("GCC ivdep") for (Index i = 0; i < row.count; i++)                           \
        ((type *)out)[i] = ((const type *)x)[i * x_step] sign ((const type *)y)[i * y_step]

#define DEFINE(name, type, sign)                                                         \
    FOR_EACH_CPU static void name(char *out, const char *x, const char *y, Sweep rows,   \
                                  Sweep row) {                                           \
        const Index size = sizeof(type), is_run = row.out == size;                       \
        for (Index r = 0; r < rows.count; r++, out += rows.out, x += rows.x, y += rows.y) \
            if (is_run && row.x == size && row.y == size) {                              \
                EACH_IN_ROW(type, sign, 1, 1);                                           \
            } else if (is_run && row.x == size && !row.y) {                              \
                EACH_IN_ROW(type, sign, 1, 0);                                           \
            } else if (is_run && !row.x && row.y == size) {                              \
                EACH_IN_ROW(type, sign, 0, 1);                                           \
            } else {                                                                     \
                for (Index i = 0; i < row.count; i++)                                    \
                    *(type *)(out + i * row.out) =                                       \
                        *(const type *)(x + i * row.x) sign *(const type *)(y + i * row.y); \
            }                                                                            \
    }

typedef float __attribute__((aligned(1), may_alias)) Single;
typedef double __attribute__((aligned(1), may_alias)) Double;

#define DEFINE_BOTH(name, sign) DEFINE(name##_singles, Single, sign) DEFINE(name##_doubles, Double, sign)

DEFINE_BOTH(add, +)
DEFINE_BOTH(subtract, -)
DEFINE_BOTH(multiply, *)
DEFINE_BOTH(divide, /)

/* The lanes are fixed, so that a sum is the same on every instruction set. */
static inline __attribute__((always_inline)) double dot(const Double *x, const Double *y,
                                                        Index count) {
    enum { LANES = 16 };
    double sums[LANES] = {0}, total = 0;
    Index i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int k = 0; k < LANES; k++) sums[k] += x[i + k] * y[i + k];
    for (; i < count; i++) total += x[i] * y[i];
    for (int k = 0; k < LANES / 2; k++) sums[k] += sums[k + LANES / 2];
    for (int k = 0; k < LANES / 4; k++) sums[k] += sums[k + LANES / 4];
    return total + ((sums[0] + sums[2]) + (sums[1] + sums[3]));
}

#define ADD_TO_ROW(x_step, y_step)                             \
    _Pragma("GCC ivdep") for (Index i = 0; i < row.count; i++) \
        ((Double *)out)[i] += ((const Double *)x)[i * x_step] * ((const Double *)y)[i * y_step]

FOR_EACH_CPU static void add_products(char *out, const char *x, const char *y, Sweep rows, Sweep row) {
    const Index size = sizeof(double);
    for (Index r = 0; r < rows.count; r++, out += rows.out, x += rows.x, y += rows.y)
        if (!row.out && row.x == size && row.y == size) {
            *(Double *)out += dot((const Double *)x, (const Double *)y, row.count);
        } else if (row.out == size && row.x == size && row.y == size) {
            ADD_TO_ROW(1, 1);
        } else if (row.out == size && row.x == size && !row.y) {
            ADD_TO_ROW(1, 0);
        } else if (row.out == size && !row.x && row.y == size) {
            ADD_TO_ROW(0, 1);
        } else {
            double sum = 0;
            for (Index i = 0; i < row.count; i++) {
                double term = *(const Double *)(x + i * row.x) * *(const Double *)(y + i * row.y);
                if (row.out) *(Double *)(out + i * row.out) += term;
                else sum += term;
            }
            if (!row.out) *(Double *)out += sum;
        }
}

Arithmetic *find_fused(const Step *product, const Step *fold) {
    int is_sum = fold->op == FOLD && fold->arithmetic == add_doubles;
    return is_sum && product->op == LOOP && product->arithmetic == multiply_doubles ? add_products
                                                                                    : NULL;
}

Arithmetic *find_arithmetic(const PyUFuncObject *ufunc, int position) {
    const char *types = ufunc->types + position * ufunc->nargs;
    int is_single = types[0] == NPY_FLOAT;
    if (ufunc->nargs != 3 || types[0] != types[1] || !(is_single || types[0] == NPY_DOUBLE))
        return NULL;
#define IF_NAMED(operation) \
    if (!strcmp(ufunc->name, #operation)) return is_single ? operation##_singles : operation##_doubles
    IF_NAMED(add);
    IF_NAMED(subtract);
    IF_NAMED(multiply);
    IF_NAMED(divide);
    return NULL;
}

static void sweep(Arithmetic *operate, char *out, const char *x, const char *y, const Sweep *axes,
                  int rank) {
    if (rank == 2) return operate(out, x, y, axes[0], axes[1]);
    for (Index i = 0; i < axes->count; i++)
        sweep(operate, out + i * axes->out, x + i * axes->x, y + i * axes->y, axes + 1, rank - 1);
}

void apply_to_box(Arithmetic *operate, const Strided *out, const Strided *x, const Strided *y,
                  const Index *count, int rank) {
    Sweep axes[AXES + 2];
    axes[0] = axes[1] = (Sweep){1};
    int end = 2;
    for (int k = 0; k < rank; k++) {
        Sweep axis = {count[k], out->strides[k], x->strides[k], y->strides[k]};
        const Sweep *outer = &axes[end - 1];
        if (axis.count == 1) continue;
        if (end > 2 && outer->out == axis.count * axis.out && outer->x == axis.count * axis.x &&
            outer->y == axis.count * axis.y)
            axis.count *= axes[--end].count;
        axes[end++] = axis;
    }
    if (axes[end - 1].count < SHORT_ROW && axes[end - 2].count > axes[end - 1].count) {
        Sweep shorter = axes[end - 1];
        axes[end - 1] = axes[end - 2], axes[end - 2] = shorter;
    }
    int first = Py_MIN(2, end - 2);
    sweep(operate, out->data, x->data, y->data, axes + first, end - first);
}
