/* The `Program` type: steps from plan/program.py, checked once and run on many boxes. */
#include <fenv.h>

#include "program.h"

/* Return the number, from 1, of a table that is read, or a new one for the target. */
static int number_of(Program *program, Table *table, int is_target) {
    for (int k = 0; !is_target && k < program->table_count; k++)
        if (program->tables[k] == table) return k + 1;
    Table **tables = PyMem_Realloc(program->tables, (program->table_count + 1) * sizeof *tables);
    if (!tables) return PyErr_NoMemory(), -1;
    (program->tables = tables)[program->table_count] = table;
    return ++program->table_count;
}

static int refuse(const char *cause) { return PyErr_SetString(PyExc_ValueError, cause), -1; }

/* Refuse a part that reaches outside its array, rather than touch other memory. */
static int check_part(const Part *part, int rank, const Index *shape, int own_rank) {
    uint64_t followed = 0;
    for (int k = 0; k < rank; k++) {
        int axis = part->map.axis[k];
        if (axis < 0) continue;
        if (axis >= own_rank || followed >> axis & 1) return refuse("a view has a bad axis");
        followed |= (uint64_t)1 << axis;
        Index first = part->map.start[axis] + part->box.start[k] * part->map.step[k];
        Index last = first + (part->box.count[k] - 1) * part->map.step[k];
        if (Py_MIN(first, last) < 0 || Py_MAX(first, last) >= shape[axis])
            return refuse("a view lies outside its array");
    }
    for (int axis = 0; axis < own_rank; axis++)
        if (!(followed >> axis & 1) && (size_t)part->map.start[axis] >= (size_t)shape[axis])
            return refuse("a view lies outside its array");
    return 0;
}

static int read_part(Program *program, const Step *step, PyObject *description, Part *part) {
    PyObject *source, *start, *axes, *corner, *shape;
    if (!PyArg_ParseTuple(description, "OOOOO", &source, &start, &axes, &corner, &shape) ||
        read_map(start, axes, &part->map) < 0 || read_indices(corner, part->box.start) < 0 ||
        read_indices(shape, part->box.count) < 0)
        return -1;
    if (PyLong_Check(source)) return part->argument = (int)PyLong_AsLong(source), 0;
    if (PyArray_Check(source)) {
        PyArrayObject *array = part->array = (PyArrayObject *)source;
        if (PyArray_ITEMSIZE(array) != step->itemsize) return refuse("an array has another dtype");
        if (step->op != LOAD && PyArray_FailUnlessWriteable(array, "assignment destination") < 0)
            return -1;
        return check_part(part, program->rank, PyArray_DIMS(array), PyArray_NDIM(array));
    }
    if (!PyObject_TypeCheck(source, &TableType) || !((Table *)source)->grid)
        return refuse("a part must be an ndarray or tiled blocks");
    Table *table = part->table = (Table *)source;
    if (PyDataType_ELSIZE(table->dtype) != step->itemsize)
        return refuse("blocks have another dtype");
    if ((part->number = number_of(program, table, step->op == STORE)) < 0) return -1;
    return check_part(part, program->rank, table->grid->shape, table->grid->rank);
}

static int read_parts(Program *program, Step *step, PyObject *parts) {
    step->part_count = (int)PyList_GET_SIZE(parts);
    if (!(step->parts = PyMem_Calloc(step->part_count, sizeof(Part)))) return PyErr_NoMemory(), -1;
    for (int k = 0; k < step->part_count; k++)
        if (read_part(program, step, PyList_GET_ITEM(parts, k), &step->parts[k]) < 0) return -1;
    return 0;
}

static int read_loop(Step *step, PyUFuncObject *ufunc, int position) {
    if (position < 0 || position >= ufunc->ntypes) return refuse("the ufunc has no such loop");
    step->loop = ufunc->functions[position];
    step->arithmetic = find_arithmetic(ufunc, position);
    step->loop_data = ufunc->data ? ufunc->data[position] : NULL;
    return 0;
}

static int read_rounder(Step *step, PyObject *description, const PyArray_Descr *dtype) {
    int mode = EXACT;
    PyObject *kept = NULL;
    if (description != Py_None &&
        !PyArg_ParseTuple(description, "iiO", &mode, &step->rounder.rounding.amount, &kept))
        return -1;
    step->rounder.rounding.mode = mode;
    step->float_size = (int)(dtype->kind == 'c' ? step->itemsize / 2 : step->itemsize);
    return kept ? read_kept(kept, &step->rounder) : 0;
}

static int read_step(Program *program, PyObject *description, Step *step) {
    PyObject *operands, *details, *parts, *ufunc, *rounder, *encoding;
    PyArray_Descr *dtype, *from;
    int position, *numbers = step->operands;
    if (!PyArg_ParseTuple(description, "iOO!Oi", &step->op, &operands, &PyArrayDescr_Type, &dtype,
                          &details, &step->strip) ||
        !PyArg_ParseTuple(operands, "|iii", numbers, numbers + 1, numbers + 2))
        return -1;
    step->operand_count = (int)PyTuple_GET_SIZE(operands);
    step->itemsize = PyDataType_ELSIZE(dtype), step->alignment = PyDataType_ALIGNMENT(dtype);
    program->strip_count = Py_MAX(program->strip_count, step->strip + 1);
    switch (step->op) {
    case LOAD:
        return PyList_Check(details) ? read_parts(program, step, details) : refuse("no parts");
    case SCALAR:
        step->scalar = (PyArrayObject *)details;
        return PyArray_Check(details) ? 0 : refuse("a scalar must be an ndarray");
    case LOOP:
        if (!PyArg_ParseTuple(details, "O!i", &PyUFunc_Type, &ufunc, &position)) return -1;
        return read_loop(step, (PyUFuncObject *)ufunc, position);
    case CAST:
        if (!PyArg_Parse(details, "O!", &PyArrayDescr_Type, &from)) return -1;
        step->cast = find_cast(from, dtype);
        return step->cast ? 0 : refuse("there is no such cast");
    case SELECT:
        return 0;
    case ROUND:
        return read_rounder(step, details, dtype);
    case FOLD:
    case SCAN:
        if (!PyArg_ParseTuple(details, "O!iO!ii", &PyUFunc_Type, &ufunc, &position, &PyList_Type,
                              &parts, &step->axis, &step->summary) ||
            read_parts(program, step, parts) < 0)
            return -1;
        return read_loop(step, (PyUFuncObject *)ufunc, position);
    case STORE:
        if (!PyArg_ParseTuple(details, "O!OOp", &PyList_Type, &parts, &rounder, &encoding,
                              &step->is_patched) ||
            read_parts(program, step, parts) < 0 || read_rounder(step, rounder, dtype) < 0)
            return -1;
        step->is_native = encoding != Py_None;
        return step->is_native ? read_encoding(encoding, &step->encoding) : 0;
    }
    return refuse("unknown step");
}

static int read_program(Program *program, PyObject *arguments) {
    PyObject *steps, *sides, *phase;
    Grid *tiles = &program->tiles;
    if (!PyArg_ParseTuple(arguments, "O!OOn|K", &PyTuple_Type, &steps, &sides, &phase,
                          &program->strip_bytes, &program->shared) ||
        (tiles->rank = read_indices(sides, tiles->sides)) < 0 ||
        read_indices(phase, program->phase.start) < 0)
        return -1;
    if (!tiles->rank || PyTuple_GET_SIZE(steps) < 2)
        return refuse("a program needs axes and steps");
    program->description = Py_NewRef(steps), program->rank = tiles->rank;
    for (int k = 0; k < tiles->rank; k++)
        tiles->shape[k] = NPY_MAX_INTP, program->phase.axis[k] = k, program->phase.step[k] = 1;
    if (!(program->steps = PyMem_Calloc(PyTuple_GET_SIZE(steps), sizeof(Step))))
        return PyErr_NoMemory(), -1;
    Index widest = 1;
    while (program->step_count < PyTuple_GET_SIZE(steps)) {
        Step *step = &program->steps[program->step_count];
        if (read_step(program, PyTuple_GET_ITEM(steps, program->step_count++), step) < 0) return -1;
        widest = Py_MAX(widest, step->itemsize);
        for (int k = 0; k < step->operand_count; k++) {
            Step *operand = &program->steps[step->operands[k]];
            operand->uses++, operand->has_other_uses |= step->op != LOOP || !step->arithmetic;
        }
    }
    for (int i = 0; i + 1 < program->step_count; i++) {
        Step *step = &program->steps[i];
        if (step->uses == 1 && step[1].operands[0] == i) step->fused = find_fused(step, step + 1);
    }
    program->strip_length = Py_MAX(1, program->strip_bytes / widest);
    /* The gap keeps strips out of each other's cache sets, and from seeming to overlap. */
    program->strip_bytes = (program->strip_length * widest + 63) / 64 * 64 + 320;
    return 0;
}

static PyObject *program_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *program = type->tp_alloc(type, 0);
    if (program && read_program((Program *)program, arguments) < 0) Py_CLEAR(program);
    return program;
}

static void program_dealloc(Program *program) {
    for (int i = 0; i < program->step_count; i++) PyMem_Free(program->steps[i].parts);
    PyMem_Free(program->steps), PyMem_Free(program->tables);
    Py_XDECREF(program->description);
    Py_TYPE(program)->tp_free(program);
}

/* An argument has the box's shape, or length 1 along the axes that it repeats. */
static int check_argument(const Run *run, const Step *step) {
    PyObject *item = PyTuple_GetItem(run->arrays, step->parts->argument);
    if (!item) return -1;
    PyArrayObject *array = (PyArrayObject *)item;
    if (!PyArray_Check(item) || PyArray_NDIM(array) != run->program->rank ||
        PyArray_ITEMSIZE(array) != step->itemsize)
        return refuse("an array has another rank or dtype than the values");
    for (int k = 0; k < run->program->rank; k++)
        if (PyArray_DIM(array, k) != run->box.count[k] &&
            (PyArray_DIM(array, k) != 1 || step->op == STORE))
            return refuse("an array doesn't have the shape of the region");
    return step->op == LOAD ? 0 : PyArray_FailUnlessWriteable(array, "out");
}

static int read_box(PyObject *region, int rank, Box *box) {
    if (PyTuple_GET_SIZE(region) != rank) return refuse("a region needs a slice for each axis");
    for (int k = 0; k < rank; k++) {
        PyObject *part = PyTuple_GET_ITEM(region, k);
        Index stop, step;
        if (!PySlice_Check(part)) return refuse("a region needs a slice for each axis");
        if (PySlice_Unpack(part, &box->start[k], &stop, &step) < 0) return -1;
        box->count[k] = stop - box->start[k];
        if (step != 1 || box->start[k] < 0 || box->count[k] < 1) return refuse("a region has gaps");
    }
    return 0;
}

static PyObject *errors_of(const Run *run) {
    PyObject *errors = PyDict_New();
    for (int i = 0; errors && i < run->program->step_count; i++) {
        int met = run->errors[i];
        if (!met) continue;
        PyObject *step = PyLong_FromLong(i);
        PyObject *flags = PyLong_FromLong((met & FE_DIVBYZERO ? NPY_FPE_DIVIDEBYZERO : 0) |
                                          (met & FE_OVERFLOW ? NPY_FPE_OVERFLOW : 0) |
                                          (met & FE_UNDERFLOW ? NPY_FPE_UNDERFLOW : 0) |
                                          (met & FE_INVALID ? NPY_FPE_INVALID : 0));
        if (PyDict_SetItem(errors, step, flags) < 0) Py_CLEAR(errors);
        Py_DECREF(step);
        Py_DECREF(flags);
    }
    return errors;
}

static PyObject *program_run(Program *program, PyObject *arguments) {
    PyObject *region;
    Index room, count = program->step_count, inputs = 0;
    int caching;
    Run run;
    run.program = program, run.block = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!np", &PyTuple_Type, &region, &PyTuple_Type, &run.arrays,
                          &room, &caching) ||
        read_box(region, program->rank, &run.box) < 0)
        return NULL;
    for (const Step *step = program->steps; step < program->steps + count; step++) {
        if (!step->parts) continue;
        inputs++;
        if (!step->parts->table && !step->parts->array && check_argument(&run, step) < 0)
            return NULL;
    }
    int errors[count];
    char *values[count];
    Input *by_step[count];
    run.errors = memset(errors, 0, sizeof errors), run.values = values, run.inputs = by_step;
    int status = open_exchange(&run.exchange, program->tables, program->table_count, room);
    size_t strips = (program->strip_count + 1) * program->strip_bytes;
    if (!status &&
        !(run.strips = take_memory(run.exchange.spares, strips + inputs * sizeof(Input))))
        out_of_memory(&run.exchange), status = -1;
    if (!status) {
        Input *next = (Input *)(run.strips + strips);
        for (int i = 0; i < count; i++)
            if ((by_step[i] = program->steps[i].parts ? next++ : NULL))
                by_step[i]->count = 0, by_step[i]->assembled = NULL;
        status = run_box(&run, caching);
        give_memory(run.exchange.spares, run.strips);
    }
    return close_exchange(&run.exchange, status) < 0 ? NULL : errors_of(&run);
}

static PyMethodDef program_methods[] = {{"run", (PyCFunction)program_run, METH_VARARGS}, {NULL}};

PyTypeObject ProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "compressed_array.engine._engine.Program",
    .tp_basicsize = sizeof(Program),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = program_new,
    .tp_dealloc = (destructor)program_dealloc,
    .tp_methods = program_methods,
};
