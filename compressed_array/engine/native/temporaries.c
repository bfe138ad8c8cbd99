/* Telling an ndarray that only the interpreter's stack holds, such as `2 * x` in `a + 2 * x`.
 * Nothing can change it any more, so a deferred result may keep it without a copy. */
#include "array.h"

#if PY_VERSION_HEX >= 0x030E0000

static int is_on_stack_alone(PyObject *operand) {
    return PyUnstable_Object_IsUniqueReferencedTemporary(operand);
}

#elif defined(__GLIBC__)

#include <dlfcn.h>
#include <execinfo.h>
#include <opcode.h>

static int is_running_an_operator(void) {
    PyFrameObject *frame = PyEval_GetFrame();
    PyCodeObject *code = frame ? PyFrame_GetCode(frame) : NULL;
    PyObject *bytes = code ? PyCode_GetCode(code) : NULL;
    int at = frame ? PyFrame_GetLasti(frame) : -1;
    int found = bytes && at >= 0 && (unsigned char)PyBytes_AS_STRING(bytes)[at] == BINARY_OP;
    Py_XDECREF(bytes);
    Py_XDECREF(code);
    return PyErr_Clear(), found;
}

/* Compiled code in between, such as the loop over an array of objects, may own that reference. */
static int is_called_by_interpreter(void) {
    void *callers[12];
    Dl_info python, own, caller;
    if (!dladdr(PyNumber_Add, &python) || !dladdr(is_temporary, &own)) return 0;
    for (int k = 0, count = backtrace(callers, Py_ARRAY_LENGTH(callers)); k < count; k++) {
        if (!dladdr(callers[k], &caller)) return 0;
        if (caller.dli_fbase != python.dli_fbase && caller.dli_fbase != own.dli_fbase) return 0;
        if (caller.dli_saddr == (void *)_PyEval_EvalFrameDefault) return 1;
    }
    return 0;
}

static int is_on_stack_alone(PyObject *operand) {
    return Py_REFCNT(operand) == 1 && is_running_an_operator() && is_called_by_interpreter();
}

#else

static int is_on_stack_alone(PyObject *operand) { return 0; }

#endif

int is_temporary(PyObject *operand, Index least) {
    PyArrayObject *array = (PyArrayObject *)operand;
    return PyArray_CheckExact(operand) && PyArray_NBYTES(array) > least &&
           PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY | NPY_ARRAY_OWNDATA) &&
           PyArray_ISNUMBER(array) && !((PyArrayObject_fields *)array)->weakreflist &&
           is_on_stack_alone(operand);
}
