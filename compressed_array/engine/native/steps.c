/* Running the steps of a program on one tile, a strip at a time, in the L1 cache. */
#include <fenv.h>

#include "program.h"

enum { ERRORS = FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID };

typedef struct {
    Box box;
    Index size;
    Index steps[AXES]; /* its strides, in elements */
} Strip;

static void strides_of(const Strip *strip, int rank, Index itemsize, Index *strides) {
    for (int k = 0; k < rank; k++) strides[k] = strip->steps[k] * itemsize;
}

/* Return the strip's part of a piece if that is one aligned run, or else NULL. */
static char *run_in(const Piece *piece, const Strip *strip, int rank, const Step *step) {
    char *data = piece->memory.data;
    for (int k = 0; k < rank; k++) {
        Index from = strip->box.start[k] - piece->box.start[k], count = strip->box.count[k];
        if (from < 0 || from + count > piece->box.count[k]) return NULL;
        if (count > 1 && piece->memory.strides[k] != strip->steps[k] * step->itemsize) return NULL;
        data += from * piece->memory.strides[k];
    }
    return (uintptr_t)data & (step->alignment - 1) ? NULL : data;
}

static char *find_run(const Input *input, const Strip *strip, int rank, const Step *step) {
    char *run = NULL;
    for (int i = 0; !run && i < input->count; i++) run = run_in(&input->pieces[i], strip, rank, step);
    return run;
}

static char *assemble(const Input *input, const Strip *strip, int rank, const Step *step, char *own) {
    Strided memory;
    Box common;
    memory.data = own;
    strides_of(strip, rank, step->itemsize, memory.strides);
    for (const Piece *piece = input->pieces; piece < input->pieces + input->count; piece++)
        if (intersect(&piece->box, &strip->box, rank, &common))
            copy_box(address_in(&memory, &strip->box, &common, rank), memory.strides,
                     address_in(&piece->memory, &piece->box, &common, rank), piece->memory.strides,
                     common.count, rank, step->itemsize);
    return own;
}

/* Return whether an operand can be used where it lies: once, by arithmetic, and along its rows. */
static int may_lie(const Step *step, const Input *input, int rank) {
    return step->uses == 1 && !step->has_other_uses &&
           Py_ABS(input->pieces->memory.strides[rank - 1]) < 64;
}

/* Run an arithmetic step, whose operands may still lie in their pieces, into the strip's `out`. */
static void compute(Run *run, const Step *step, Arithmetic *operate, const Strip *strip,
                    const Strided *out) {
    const Program *program = run->program;
    int rank = program->rank, lying = !run->values[step->operands[1]];
    Strided part, operands[2];
    for (int k = 0; k < 2; k++) {
        int number = step->operands[k];
        const Step *operand = &program->steps[number];
        if (!run->values[number] && k != lying)
            run->values[number] = assemble(run->inputs[number], strip, rank, operand,
                                           run->strips + operand->strip * program->strip_bytes);
        operands[k].data = run->values[number];
        strides_of(strip, rank, operand->op == SCALAR ? 0 : step->itemsize, operands[k].strides);
    }
    if (operands[lying].data)
        return apply_to_box(operate, out, operands, operands + 1, strip->box.count, rank);
    const Input *input = run->inputs[step->operands[lying]];
    char *other = operands[!lying].data;
    Box common;
    memcpy(part.strides, out->strides, rank * sizeof(Index));
    for (const Piece *piece = input->pieces; piece < input->pieces + input->count; piece++) {
        if (!intersect(&piece->box, &strip->box, rank, &common)) continue;
        part.data = address_in(out, &strip->box, &common, rank);
        operands[!lying].data = other;
        operands[!lying].data = address_in(&operands[!lying], &strip->box, &common, rank);
        operands[lying].data = address_in(&piece->memory, &piece->box, &common, rank);
        memcpy(operands[lying].strides, piece->memory.strides, rank * sizeof(Index));
        apply_to_box(operate, &part, operands, operands + 1, common.count, rank);
    }
}

static void compute_strip(Run *run, const Step *step, const Strip *strip, char *own) {
    Strided out;
    out.data = own;
    strides_of(strip, run->program->rank, step->itemsize, out.strides);
    compute(run, step, step->arithmetic, strip, &out);
}

static int take_errors(void) {
    int errors = fetestexcept(ERRORS);
    if (errors) feclearexcept(ERRORS);
    return errors;
}

/* Run step i and the fold after it. Only if they meet an error is it asked whose that was. */
static void compute_and_fold(Run *run, int i, const Strip *strip, char *own) {
    const Step *step = &run->program->steps[i];
    const Piece *results = run->inputs[i + 1]->pieces;
    Strided out;
    out.data = address_in(&results->memory, &results->box, &strip->box, run->program->rank);
    memcpy(out.strides, results->memory.strides, run->program->rank * sizeof(Index));
    compute(run, step, step->fused, strip, &out);
    int errors = take_errors();
    if (!errors) return;
    compute_strip(run, step, strip, own);
    run->errors[i] |= take_errors();
    run->errors[i + 1] |= errors & ~run->errors[i];
}

#define SELECT_AS(type)                                                  \
    for (Index i = 0; i < count; i++) {                                  \
        type one, other, mask = -(type)(marks[i] != 0);                  \
        memcpy(&one, marked + i * sizeof one, sizeof one);               \
        memcpy(&other, unmarked + i * sizeof one, sizeof one);           \
        one = (one & mask) | (other & ~mask);                            \
        memcpy(out + i * sizeof one, &one, sizeof one);                  \
    }                                                                    \
    return

/* `out` may be either choice. */
FOR_EACH_CPU static void select_values(const char *restrict marks, const char *marked,
                                       const char *unmarked, char *out, Index count, Index size) {
    switch (size) {
    case 1: _Pragma("GCC ivdep") SELECT_AS(uint8_t);
    case 2: _Pragma("GCC ivdep") SELECT_AS(uint16_t);
    case 4: _Pragma("GCC ivdep") SELECT_AS(uint32_t);
    case 8: _Pragma("GCC ivdep") SELECT_AS(uint64_t);
    }
    for (Index i = 0; i < count; i++) {
        const char *chosen = (marks[i] ? marked : unmarked) + i * size;
        size == 16 ? memmove(out + 16 * i, chosen, 16) : memmove(out + i * size, chosen, size);
    }
}

static int any_marked(const char *marks, Index count) {
    return marks[0] || memcmp(marks, marks + 1, count - 1);
}

static void combine(const Step *step, char *first, Index first_stride, char *second,
                    Index second_stride, char *out, Index out_stride, Index count) {
    char *operands[] = {first, second, out};
    Index strides[] = {first_stride, second_stride, out_stride};
    step->loop(operands, &count, strides, step->loop_data);
}

/* One axis of a fold: the strides of its running results, and of its values. */
typedef struct {
    Index count, results, values;
} Lane;

/* Fold short rows into the first of them by halves, in `spare`, since few long calls are quicker. */
static char *halve_rows(const Step *step, char *values, Index rows, Index length, char *spare) {
    Index size = step->itemsize, row_bytes = length * size;
    for (; rows > 1; rows -= rows / 2, values = spare) {
        Index half = rows / 2;
        combine(step, values, size, values + (rows - half) * row_bytes, size, spare, size,
                half * length);
        if (rows % 2 && values != spare)
            memcpy(spare + half * row_bytes, values + half * row_bytes, row_bytes);
    }
    return values;
}

static void fold_lanes(const Step *step, char *results, char *values, const Lane *lane, int rank,
                       char *spare) {
    if (rank == 2 && step->arithmetic && lane[1].results) {
        Sweep rows = {lane->count, lane->results, lane->results, lane->values};
        Sweep row = {lane[1].count, lane[1].results, lane[1].results, lane[1].values};
        return step->arithmetic(results, results, values, rows, row);
    }
    if (rank == 2 && !lane->results && lane[1].values == step->itemsize) {
        values = halve_rows(step, values, lane->count, lane[1].count, spare);
        lane++, rank--;
    }
    if (rank == 1)
        return combine(step, results, lane->results, values, lane->values, results, lane->results,
                       lane->count);
    for (Index i = 0; i < lane->count; i++)
        fold_lanes(step, results + i * lane->results, values + i * lane->values, lane + 1,
                   rank - 1, spare);
}

static void fold(const Step *step, const Piece *piece, const Strip *strip, int rank, char *values,
                 char *spare) {
    Lane lanes[AXES + 1];
    int end = 1;
    lanes[0] = (Lane){1, 0, step->itemsize};
    for (int k = 0; k < rank; k++) {
        Lane lane = {strip->box.count[k], piece->memory.strides[k],
                     strip->steps[k] * step->itemsize};
        if (lane.count == 1) continue;
        if (end > 1 && lanes[end - 1].results == lane.count * lane.results)
            lane.count *= lanes[--end].count;
        lanes[end++] = lane;
    }
    if (end > 2 && lanes[end - 1].count < SHORT_ROW) {
        Lane shorter = lanes[end - 1];
        lanes[end - 1] = lanes[end - 2], lanes[end - 2] = shorter;
    }
    char *results = address_in(&piece->memory, &piece->box, &strip->box, rank);
    fold_lanes(step, results, values, lanes + (end > 1), end - (end > 1), spare);
}

/* Carry running results through a strip. Each depends on the last, as in `ufunc.accumulate`. */
static void scan(const Step *step, const Piece *piece, const Strip *strip, int rank, char *values,
                 char *out) {
    Index size = step->itemsize, length = strip->box.count[rank - 1], place[AXES];
    Index across = piece->memory.strides[rank - 1];
    char *carry = address_in(&piece->memory, &piece->box, &strip->box, rank);
    memset(place, 0, rank * sizeof *place);
    for (Index done = 0; done < strip->size; done += length) {
        char *row = values + done * size, *result = out + done * size;
        Index leading = step->axis == rank - 1 ? 1 : length;
        if (strip->box.start[step->axis] + place[step->axis])
            combine(step, carry, across, row, size, result, size, leading);
        else
            memcpy(result, row, leading * size);
        if (leading < length)
            combine(step, result, size, row + size, size, result + size, size, length - 1);
        memcpy(carry, result + (length - leading) * size, leading * size);
        for (int k = rank - 2; k >= 0; k--) {
            carry += piece->memory.strides[k];
            if (++place[k] < strip->box.count[k]) break;
            carry -= place[k] * piece->memory.strides[k], place[k] = 0;
        }
    }
}

static char *rounded(const Step *step, char *values, Index count, char *own) {
    if (values != own) memcpy(own, values, count * step->itemsize);
    Index floats = count * step->itemsize / step->float_size;
    round_values(&step->rounder, own, floats, step->float_size);
    return own;
}

static int stores_scalar(const Program *program) {
    const Step *last = &program->steps[program->step_count - 1];
    const Step *value = &program->steps[last->operands[0]];
    return last->op == STORE && value->op == SCALAR && value->uses == 1;
}

/* A scalar's strip is filled, and rounded if it is only stored, once for a run. */
void fill_scalars(Run *run) {
    const Program *program = run->program;
    const Step *last = &program->steps[program->step_count - 1];
    for (const Step *step = program->steps; step < last; step++) {
        if (step->op != SCALAR) continue;
        char *own = run->strips + step->strip * program->strip_bytes;
        Index count = step->has_other_uses ? program->strip_length : 1;
        copy_box(own, &step->itemsize, PyArray_BYTES(step->scalar), &(Index){0}, &count, 1,
                 step->itemsize);
        if (step == &program->steps[last->operands[0]] && stores_scalar(program) &&
            last->rounder.rounding.mode != EXACT)
            rounded(last, own, count, own);
    }
}

static int store(Run *run, const Step *step, const Piece *target, const Strip *strip, char *own) {
    int rank = run->program->rank;
    char *values = run->values[step->operands[0]];
    char *marks = step->operand_count > 1 ? run->values[step->operands[1]] : NULL;
    if (marks && !any_marked(marks, strip->size)) return 0;
    if (!run->is_open && open_target(run) < 0) return -1;
    char *in_place = run_in(target, strip, rank, step);
    int is_rounded = run->is_rounded_by_codec || stores_scalar(run->program);
    if (step->rounder.rounding.mode != EXACT && !is_rounded)
        values = rounded(step, values, strip->size, in_place && !marks ? in_place : own);
    Index strides[AXES];
    strides_of(strip, rank, step->itemsize, strides);
    char *place = address_in(&target->memory, &target->box, &strip->box, rank);
    if (marks) {
        char *old = in_place ? in_place
                             : run->strips + run->program->strip_count * run->program->strip_bytes;
        if (!in_place)
            copy_box(old, strides, place, target->memory.strides, strip->box.count, rank,
                     step->itemsize);
        select_values(marks, values, old, old, strip->size, step->itemsize);
        values = old;
    }
    if (values != in_place)
        copy_box(place, target->memory.strides, values, strides, strip->box.count, rank,
                 step->itemsize);
    return 0;
}

static int run_strip(Run *run, const Strip *strip) {
    const Program *program = run->program;
    const Step *last = &program->steps[program->step_count - 1];
    int rank = program->rank;
    char **values = run->values;
    for (int i = 0; i < program->step_count; i++) {
        const Step *step = &program->steps[i];
        const int *operands = step->operands;
        char *own = run->strips + step->strip * program->strip_bytes;
        if (step + 1 == last && last->op == STORE && last->operand_count == 1 && step->op > SCALAR) {
            char *in_place = run_in(run->inputs[i + 1]->pieces, strip, rank, last);
            own = in_place ? in_place : own;
        }
        values[i] = own;
        switch (step->op) {
        case LOAD:
            values[i] = find_run(run->inputs[i], strip, rank, step);
            if (!values[i] && !may_lie(step, run->inputs[i], rank))
                values[i] = assemble(run->inputs[i], strip, rank, step, own);
            continue;
        case SCALAR:
            continue;
        case SELECT:
            select_values(values[operands[0]], values[operands[1]], values[operands[2]], own,
                          strip->size, step->itemsize);
            continue;
        case ROUND:
            rounded(step, values[operands[0]], strip->size, own);
            break;
        case STORE:
            if (store(run, step, run->inputs[i]->pieces, strip, own) < 0) return -1;
            break;
        case CAST:
            step->cast(values[operands[0]], own, strip->size);
            break;
        case FOLD:
            fold(step, run->inputs[i]->pieces, strip, rank, values[operands[0]], own);
            break;
        case SCAN:
            scan(step, run->inputs[i]->pieces, strip, rank, values[operands[0]], own);
            break;
        case LOOP: {
            if (step->fused) {
                compute_and_fold(run, i++, strip, own);
                continue;
            }
            if (step->arithmetic && !(values[operands[0]] && values[operands[1]])) {
                compute_strip(run, step, strip, own);
                break;
            }
            char *data[MOST_OPERANDS + 1];
            Index strides[MOST_OPERANDS + 1], count = strip->size;
            for (int k = 0; k < step->operand_count; k++) {
                const Step *operand = &program->steps[operands[k]];
                data[k] = values[operands[k]];
                strides[k] = operand->op == SCALAR ? 0 : operand->itemsize;
            }
            data[step->operand_count] = own, strides[step->operand_count] = step->itemsize;
            if (step->arithmetic)
                step->arithmetic(own, data[0], data[1], (Sweep){1},
                                 (Sweep){count, step->itemsize, strides[0], strides[1]});
            else
                step->loop(data, &count, strides, step->loop_data);
        }
        }
        /* After each step, since some of NumPy's loops clear the flags. */
        int errors = take_errors();
        if (step->op != ROUND && step->op != STORE) run->errors[i] |= errors;
    }
    return 0;
}

/* A strip is a run of the tile's C order: whole along the axes after `split`. */
int run_strips(Run *run) {
    const Box *tile = &run->tile->piece;
    int rank = run->program->rank, split = rank - 1;
    Index room = run->program->strip_length, inner = 1;
    Strip strip;
    while (split > 0 && inner * tile->count[split] <= room) inner *= tile->count[split--];
    contiguous_strides(tile->count, rank, 1, strip.steps);
    for (int k = 0; k < rank; k++)
        strip.box.start[k] = tile->start[k], strip.box.count[k] = k > split ? tile->count[k] : 1;
    Index *start = strip.box.start, stop = tile->start[split] + tile->count[split];
    Index most = room / inner;
    take_errors();
    for (;;) {
        for (start[split] = tile->start[split]; start[split] < stop; start[split] += most) {
            strip.box.count[split] = Py_MIN(most, stop - start[split]);
            strip.size = strip.box.count[split] * inner;
            if (run_strip(run, &strip) < 0) return -1;
        }
        int k = split - 1;
        for (; k >= 0 && ++start[k] == tile->start[k] + tile->count[k]; k--)
            start[k] = tile->start[k];
        if (k < 0) return 0;
    }
}
