/* Handing operators and ufuncs straight to NumPy, when their operands are small or
 * resident. Otherwise the array's Python methods take them. */
#include "array.h"

enum { MOST_INPUTS = 4, MOST_LIST_DEPTH = 4 };

static int is_scalar(PyObject *value) {
    return PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value) ||
           PyComplex_CheckExact(value) ||
           (PyArray_IsScalar(value, Generic) && !PyArray_IsScalar(value, Void));
}

static int is_plain(PyObject *value) {
    return PyArray_CheckExact(value) && !PyDataType_REFCHK(PyArray_DESCR((PyArrayObject *)value));
}

int is_at_hand(PyObject *operand, Index largest) {
    if (!is_array(operand)) return is_plain(operand) || is_scalar(operand);
    const Array *array = (Array *)operand;
    const Limits *limits = current_limits();
    return limits &&
           nbytes_of(array) <= (array->buffer->plain ? largest : Py_MIN(largest, limits->small));
}

static PyObject *plain_of(PyObject *operand) {
    if (!is_array(operand)) return Py_NewRef(operand);
    Array *array = (Array *)operand;
    PyArrayObject *plain = array->buffer->plain;
    /* Operands are only read, so a whole one needs no view. */
    int is_whole = plain && array->rank && !array->base && PyArray_DESCR(plain) == array->dtype &&
                   PyArray_NDIM(plain) == array->rank && !array->offset &&
                   !memcmp(PyArray_DIMS(plain), array->shape, array->rank * sizeof(Index)) &&
                   !memcmp(PyArray_STRIDES(plain), array->strides, array->rank * sizeof(Index));
    if (is_whole) return array->buffer->used = ++now, Py_NewRef(plain);
    return (PyObject *)values_of(array);
}

PyObject *unwrapped(PyObject *operand, Index largest) {
    return is_at_hand(operand, largest) ? plain_of(operand) : NULL;
}

static int lists_numbers(PyObject *value, int depth) {
    if (!(PyList_CheckExact(value) || PyTuple_CheckExact(value)) || depth > MOST_LIST_DEPTH) return 0;
    for (Index i = 0; i < PySequence_Fast_GET_SIZE(value); i++) {
        PyObject *part = PySequence_Fast_GET_ITEM(value, i);
        if (!is_scalar(part) && !lists_numbers(part, depth + 1)) return 0;
    }
    return 1;
}

PyObject *unlisted(PyObject *value, PyArray_Descr *dtype, int most_axes) {
    if (!lists_numbers(value, 1) || (dtype && !PyDataType_ISNUMBER(dtype))) return NULL;
    PyObject *array = PyArray_FromAny(value, (PyArray_Descr *)Py_XNewRef(dtype), 0, 0, 0, NULL);
    PyArrayObject *plain = (PyArrayObject *)array;
    if (array && (!PyArray_ISNUMBER(plain) || PyArray_NDIM(plain) > most_axes)) Py_CLEAR(array);
    return PyErr_Clear(), array;
}

static int shape_of(PyObject *operand, const Index **shape, Index *itemsize) {
    if (is_array(operand)) {
        Array *array = (Array *)operand;
        *itemsize = Py_MAX(*itemsize, PyDataType_ELSIZE(array->dtype));
        return *shape = array->shape, array->rank;
    }
    if (!PyArray_Check(operand)) return 0;
    *itemsize = Py_MAX(*itemsize, PyArray_ITEMSIZE((PyArrayObject *)operand));
    return *shape = PyArray_DIMS((PyArrayObject *)operand), PyArray_NDIM((PyArrayObject *)operand);
}

/* About the bytes of an elementwise result. */
double broadcast_bytes(PyObject *const *operands, Index count) {
    Index sides[AXES], itemsize = 1;
    int rank = 0;
    for (Index i = 0; i < count; i++) {
        const Index *shape;
        for (int own = shape_of(operands[i], &shape, &itemsize), k = 0; k < own; k++) {
            if (k == rank) sides[rank++] = 1;
            sides[k] = Py_MAX(sides[k], shape[own - 1 - k]);
        }
    }
    double nbytes = (double)itemsize;
    for (int k = 0; k < rank; k++) nbytes *= (double)sides[k];
    return nbytes;
}

/* At least the bytes of a product's result. Only one of two arrays of matrices is compressed. */
double product_bytes(PyObject *const *operands, int *mode) {
    const Index *shapes[2] = {NULL, NULL};
    Index itemsize = 1;
    int ranks[] = {shape_of(operands[0], shapes, &itemsize),
                   shape_of(operands[1], shapes + 1, &itemsize)};
    if (!ranks[0] || !ranks[1]) return INFINITY;
    if (ranks[0] == 1 || ranks[1] == 1) *mode &= ~WRAPS;
    double inner = (double)Py_MAX(1, shapes[0][ranks[0] - 1]), nbytes = (double)itemsize;
    for (int k = 0; k < 2; k++) nbytes *= (double)product(shapes[k], ranks[k]) / inner;
    return nbytes;
}

double outer_bytes(PyObject *const *operands) {
    const Index *shape = NULL;
    int rank = shape_of(operands[1], &shape, &(Index){1});
    return broadcast_bytes(operands, 1) * (double)product(shape, rank);
}

Index largest_for(const Limits *limits, int mode) {
    if (mode & FOLDS) return Py_MAX(limits->fused, limits->pool);
    return mode & FUSES ? limits->fused : mode & MULTIPLIES ? limits->product : limits->whole;
}

/* Return whether NumPy had better do this at once. */
static int is_direct(PyObject *const *operands, Index count, int *mode) {
    const Limits *limits = current_limits();
    if (!limits) return 0;
    Index largest = largest_for(limits, *mode);
    for (Index i = 0; i < count; i++)
        if (!is_at_hand(operands[i], largest)) return 0;
    return (*mode & MULTIPLIES ? product_bytes(operands, mode)
                               : broadcast_bytes(operands, count)) <= (double)largest;
}

PyObject *finished(PyObject *result, PyObject *const *operands, Index count, int mode) {
    if (!result || !(mode & WRAPS)) return traced(result, lineage_of_all(operands, count, mode));
    const Limits *limits = current_limits();
    if (!limits) return Py_DECREF(result), NULL;
    int rounds = mode & ROUNDS && limits->rounds;
    if (PyTuple_CheckExact(result)) {
        PyObject *parts = PyTuple_New(PyTuple_GET_SIZE(result));
        for (Index i = 0; parts && i < PyTuple_GET_SIZE(result); i++) {
            PyObject *part = Py_NewRef(PyTuple_GET_ITEM(result, i));
            if (!(PySequence_Fast_ITEMS(parts)[i] = finished(part, operands, count, mode)))
                Py_CLEAR(parts);
        }
        return Py_DECREF(result), parts;
    }
    Lineage lineage = lineage_of_all(operands, count, mode);
    result = traced(wrap(result, lineage), lineage);
    if (result && rounds && is_array(result))
        Py_SETREF(result,
                  call_python(result, "_with_tolerance", operands[0], operands[count - 1], NULL));
    return result;
}

static void release_all(PyObject **plains, Index count) {
    while (count--) Py_DECREF(plains[count]);
}

static int unwrap_all(PyObject *const *operands, Index count, PyObject **plains) {
    for (Index i = 0; i < count; i++)
        if (!(plains[i] = plain_of(operands[i]))) return release_all(plains, i), -1;
    return 0;
}

/* A call on plain operands that writes to `out`. */
typedef PyObject *Update(void *function, PyObject **plains, Index count, PyObject *out);

/* Return 1 if the target was updated, 0 if Python must do it, or -1. */
static int update(Array *target, PyObject *const *operands, Index count, Update *call,
                  void *function, int adds) {
    Buffer *buffer = target->buffer;
    PyObject *plains[MOST_INPUTS], *result;
    int mode = FUSES;
    if (!is_direct(operands, count, &mode) || !can_store(target)) return PyErr_Occurred() ? -1 : 0;
    if (!begin_write(buffer)) return 0;
    if (unwrap_all(operands, count, plains) < 0) return -1;
    int is_in_place = !buffer->history && begin_write(buffer) && buffer->plain, done = -1;
    Lineage lineage = lineage_of_all(operands, count, adds);
    PyArrayObject *out;
    buffer->writers += is_in_place;
    if (is_in_place)
        absorb(target, lineage, 1), out = plain_view(target, 1);
    else
        out = (PyArrayObject *)PyArray_Empty(target->rank, target->shape,
                                             (PyArray_Descr *)Py_NewRef(target->dtype), 0);
    if (out && (result = call(function, plains, count, (PyObject *)out))) {
        Py_DECREF(result);
        done = is_in_place ? 1 : store_values(target, out, lineage);
    }
    buffer->writers -= is_in_place;
    if (!done) {
        /* Computing again would warn again. */
        PyObject *tuple = lineage_tuple(lineage);
        result = tuple ? call_python((PyObject *)target, "_write_values", (PyObject *)out, tuple,
                                     NULL)
                       : NULL;
        done = result ? 1 : -1;
        Py_XDECREF(tuple);
        Py_XDECREF(result);
    }
    Py_XDECREF(out);
    release_all(plains, count);
    return done;
}

static PyObject *operate_in_python(const char *name, PyObject *self, PyObject *other, int mode) {
    PyObject *operands[] = {self, other}, *text = PyUnicode_InternFromString(name);
    Lineage lineage = lineage_of_all(operands, other ? 2 : 1, mode);
    PyObject *result = text ? call_python(self, "_operate", text, other, NULL) : NULL;
    Py_XDECREF(text);
    return traced(result, lineage);
}

static PyObject *operate_on_temporary(const char *name, PyObject *self, PyObject *temporary,
                                      int mode) {
    PyObject *other = call_python(self, "_adopt", temporary, NULL, NULL);
    PyObject *result = other ? operate_in_python(name, self, other, mode) : NULL;
    Py_XDECREF(other);
    return result;
}

static PyObject *binary(PyObject *left, PyObject *right, binaryfunc operate, const char *reflected,
                        int mode) {
    PyObject *operands[] = {left, right}, *plains[2];
    if (!is_direct(operands, 2, &mode)) {
        if (PyErr_Occurred()) return NULL;
        if (is_array(left) && mode & FUSES && is_temporary(right, current_limits()->small))
            return operate_on_temporary(reflected + 1, left, right, mode);
        return is_array(left) ? operate_in_python(reflected + 1, left, right, mode)
                              : operate_in_python(reflected, right, left, mode);
    }
    if (unwrap_all(operands, 2, plains) < 0) return NULL;
    PyObject *result = operate(plains[0], plains[1]);
    release_all(plains, 2);
    return finished(result, operands, 2, mode);
}

static PyObject *call_operator(void *operate, PyObject **plains, Index count, PyObject *out) {
    PyArrayObject *old = (PyArrayObject *)plains[0];
    if (PyArray_DATA(old) != PyArray_DATA((PyArrayObject *)out) &&
        PyArray_CopyInto((PyArrayObject *)out, old) < 0)
        return NULL;
    return ((binaryfunc)operate)(out, plains[1]);
}

static PyObject *in_place(PyObject *self, PyObject *other, binaryfunc operate, const char *name,
                          int mode) {
    int done = update((Array *)self, (PyObject *[]){self, other}, 2, call_operator, operate, mode);
    return done < 0 ? NULL : done ? Py_NewRef(self) : operate_in_python(name, self, other, mode);
}

enum { OPERATOR = WRAPS | FUSES | ROUNDS };

static PyObject *unary(PyObject *self, unaryfunc operate, const char *name) {
    int mode = OPERATOR;
    if (!is_direct(&self, 1, &mode))
        return PyErr_Occurred() ? NULL : operate_in_python(name, self, NULL, mode);
    PyObject *plain = plain_of(self), *result = plain ? operate(plain) : NULL;
    Py_XDECREF(plain);
    return finished(result, &self, 1, mode);
}

#define BINARY(name, Name, adds)                                                            \
    static PyObject *name##_arrays(PyObject *left, PyObject *right) {                       \
        return binary(left, right, PyNumber_##Name, "r" #name, adds | OPERATOR);            \
    }                                                                                       \
    static PyObject *name##_in_place(PyObject *self, PyObject *other) {                     \
        return in_place(self, other, PyNumber_InPlace##Name, "i" #name, adds);              \
    }

#define UNARY(name, Name) \
    static PyObject *name##_array(PyObject *self) { return unary(self, PyNumber_##Name, #name); }

#define COMPARISON(name, NAME)                                       \
    static PyObject *name##_plain(PyObject *left, PyObject *right) { \
        return PyObject_RichCompare(left, right, Py_##NAME);         \
    }

static PyObject *PyNumber_Raise(PyObject *base, PyObject *exponent) {
    return PyNumber_Power(base, exponent, Py_None);
}

static PyObject *PyNumber_InPlaceRaise(PyObject *base, PyObject *exponent) {
    return PyNumber_InPlacePower(base, exponent, Py_None);
}

BINARY(add, Add, ADDS)
BINARY(sub, Subtract, ADDS)
BINARY(mul, Multiply, 0)
BINARY(truediv, TrueDivide, 0)
BINARY(floordiv, FloorDivide, 0)
BINARY(mod, Remainder, 0)
BINARY(lshift, Lshift, 0)
BINARY(rshift, Rshift, 0)
BINARY(and, And, 0)
BINARY(xor, Xor, 0)
BINARY(or, Or, 0)
BINARY(pow, Raise, 0)
UNARY(neg, Negative)
UNARY(pos, Positive)
UNARY(abs, Absolute)
UNARY(invert, Invert)
COMPARISON(lt, LT)
COMPARISON(le, LE)
COMPARISON(eq, EQ)
COMPARISON(ne, NE)
COMPARISON(gt, GT)
COMPARISON(ge, GE)

static PyObject *power(PyObject *base, PyObject *exponent, PyObject *modulus) {
    return modulus == Py_None ? pow_arrays(base, exponent) : Py_NewRef(Py_NotImplemented);
}

static PyObject *power_in_place(PyObject *base, PyObject *exponent, PyObject *modulus) {
    return pow_in_place(base, exponent);
}

static PyObject *matmul_arrays(PyObject *left, PyObject *right) {
    return binary(left, right, PyNumber_MatrixMultiply, "rmatmul", WRAPS | MULTIPLIES | ROUNDS);
}

PyNumberMethods array_operators = {
    .nb_add = add_arrays,
    .nb_inplace_add = add_in_place,
    .nb_subtract = sub_arrays,
    .nb_inplace_subtract = sub_in_place,
    .nb_multiply = mul_arrays,
    .nb_inplace_multiply = mul_in_place,
    .nb_true_divide = truediv_arrays,
    .nb_inplace_true_divide = truediv_in_place,
    .nb_floor_divide = floordiv_arrays,
    .nb_inplace_floor_divide = floordiv_in_place,
    .nb_remainder = mod_arrays,
    .nb_inplace_remainder = mod_in_place,
    .nb_lshift = lshift_arrays,
    .nb_inplace_lshift = lshift_in_place,
    .nb_rshift = rshift_arrays,
    .nb_inplace_rshift = rshift_in_place,
    .nb_and = and_arrays,
    .nb_inplace_and = and_in_place,
    .nb_xor = xor_arrays,
    .nb_inplace_xor = xor_in_place,
    .nb_or = or_arrays,
    .nb_inplace_or = or_in_place,
    .nb_power = power,
    .nb_inplace_power = power_in_place,
    .nb_matrix_multiply = matmul_arrays,
    .nb_negative = neg_array,
    .nb_positive = pos_array,
    .nb_absolute = abs_array,
    .nb_invert = invert_array,
};

PyObject *compare_arrays(PyObject *left, PyObject *right, int operation) {
    static const char *names[] = {"rlt", "rle", "req", "rne", "rgt", "rge"};
    static binaryfunc plain[] = {lt_plain, le_plain, eq_plain, ne_plain, gt_plain, ge_plain};
    return binary(left, right, plain[operation], names[operation], WRAPS | FUSES);
}

static PyObject *call_ufunc(void *ufunc, PyObject **plains, Index count, PyObject *out) {
    static PyObject *keywords;
    if (!keywords && !(keywords = Py_BuildValue("(N)", PyUnicode_InternFromString("out"))))
        return NULL;
    PyObject *arguments[MOST_INPUTS + 1];
    memcpy(arguments, plains, count * sizeof *plains);
    arguments[count] = out;
    return PyObject_Vectorcall(ufunc, arguments, count, out ? keywords : NULL);
}

int mode_of(PyObject *function) {
    PyObject *entry = PyDict_GetItem(setup.functions, function);
    return entry ? (int)PyLong_AsLong(PyTuple_GET_ITEM(entry, 1)) : -1;
}

int lineage_mode(PyObject *function) {
    if (!Py_IS_TYPE(function, &PyUFunc_Type)) return 0;
    const char *name = ((PyUFuncObject *)function)->name;
    return !strcmp(name, "add") || !strcmp(name, "subtract")        ? ADDS
           : !strcmp(name, "maximum") || !strcmp(name, "minimum") ? CHOOSES
                                                                  : 0;
}

PyObject *array_ufunc(PyObject *self, PyObject *const *arguments, Index total, PyObject *names) {
    PyUFuncObject *ufunc = total > 2 ? (PyUFuncObject *)arguments[0] : NULL;
    PyObject *const *inputs = arguments + 2, *plains[MOST_INPUTS];
    Index count = total - 2, keywords = names ? PyTuple_GET_SIZE(names) : 0;
    int is_call = ufunc && Py_IS_TYPE(ufunc, &PyUFunc_Type) &&
                  count <= MOST_INPUTS && PyUnicode_Check(arguments[1]) &&
                  !PyUnicode_CompareWithASCIIString(arguments[1], "__call__");
    int mode = !is_call ? -1 : ufunc->core_enabled ? mode_of(arguments[0]) : OPERATOR;
    int adds = ufunc ? lineage_mode(arguments[0]) : 0;
    if (mode >= 0 && !keywords && is_direct(inputs, count, &mode)) {
        if (unwrap_all(inputs, count, plains) < 0) return NULL;
        PyObject *result = call_ufunc(ufunc, plains, count, NULL);
        release_all(plains, count);
        return finished(result, inputs, count, mode | adds);
    }
    if (mode >= 0 && keywords == 1 && ufunc->nout == 1 && !ufunc->core_enabled &&
        PyTuple_Check(arguments[total]) &&
        !PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, 0), "out")) {
        PyObject *out = PyTuple_GetItem(arguments[total], 0);
        if (out && is_array(out)) {
            int done = update((Array *)out, inputs, count, call_ufunc, ufunc, adds);
            if (done) return done < 0 ? NULL : Py_NewRef(out);
        } else if (out && is_plain(out) && is_direct(inputs, count, &mode)) {
            if (unwrap_all(inputs, count, plains) < 0) return NULL;
            PyObject *result = call_ufunc(ufunc, plains, count, out);
            return release_all(plains, count), traced(result, lineage_of_all(inputs, count, adds));
        }
    }
    int is_small = !PyErr_Occurred() && current_limits() && is_at_hand(self, current_limits()->fused);
    for (Index i = 2; mode >= 0 && is_small && i < total && !PyErr_Occurred(); i++) {
        PyObject *listed = unlisted(arguments[i], NULL, AXES);
        if (!listed) continue;
        PyObject *others[total + keywords];
        memcpy(others, arguments, sizeof others);
        others[i] = listed;
        Py_SETREF(listed, array_ufunc(self, others, total, names));
        return listed;
    }
    if (ufunc && Py_IS_TYPE(ufunc, &PyUFunc_Type) && !PyErr_Occurred()) {
        PyObject *result = call_ufunc_method(arguments, total, names, mode, adds);
        if (result) return result;
    }
    PyObject *method = PyErr_Occurred() ? NULL : PyObject_GetAttrString(self, "_ufunc");
    Lineage lineage = lineage_of_all(inputs, count, adds);
    PyObject *result = method ? PyObject_Vectorcall(method, arguments, total, names) : NULL;
    Py_XDECREF(method);
    return traced(result, lineage);
}
