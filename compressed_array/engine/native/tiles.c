/* Running a program on a box, tile by tile: decode what the tile needs, compute, encode. */
#include "program.h"

static const Index NO_STRIDES[AXES];

static const Step *last_step(const Program *program) {
    return &program->steps[program->step_count - 1];
}

static const Part *stored_target(const Program *program) {
    const Step *last = last_step(program);
    return last->op == STORE && last->parts->table ? last->parts : NULL;
}

static void first_tile(const Run *run, Walk *walk) {
    const Program *program = run->program;
    const Part *target = stored_target(program);
    first_piece(walk, target ? target->table->grid : &program->tiles,
                target ? &target->map : &program->phase, &run->box, program->rank);
}

/* Tiles that need the same blocks follow each other, so that few of those wait in the ring. */
static int next_tile(const Program *program, Walk *walk) {
    for (int is_shared = 1; is_shared >= 0; is_shared--)
        for (int k = program->rank - 1; k >= 0; k--)
            if ((int)(program->shared >> k & 1) == is_shared && advance(walk, k)) return 1;
    return 0;
}

static Index size_of(const Walk *walk) { return product(walk->piece.count, walk->rank); }

/* Return whether the piece is all of its block, each element once. */
static int is_whole(const Walk *walk) {
    for (int k = 0; k < walk->rank; k++)
        if (walk->map->axis[k] < 0 && walk->piece.count[k] > 1) return 0;
    return size_of(walk) == product(walk->extent, walk->grid->rank);
}

/* Describe memory that has the shape of a whole piece as the piece's block. */
static void as_block(const Table *table, const Walk *walk, const Strided *memory, Block *block) {
    Index strides[AXES];
    char *data = memory->data;
    block_strides(walk, PyDataType_ELSIZE(table->dtype), strides);
    for (int k = 0; k < walk->rank; k++) {
        if (walk->piece.count[k] == 1) continue;
        int is_flipped = walk->map->step[k] < 0;
        strides[walk->map->axis[k]] = is_flipped ? -memory->strides[k] : memory->strides[k];
        if (is_flipped) data += (walk->piece.count[k] - 1) * memory->strides[k];
    }
    describe_block(table, walk, data, strides, block);
}

static void locate_in_array(const Run *run, const Part *part, const Box *box, Strided *memory) {
    int is_argument = !part->array;
    PyArrayObject *array =
        is_argument ? (PyArrayObject *)PyTuple_GET_ITEM(run->arrays, part->argument) : part->array;
    const Index *strides = PyArray_STRIDES(array);
    memory->data = PyArray_BYTES(array);
    for (int axis = 0; !is_argument && axis < PyArray_NDIM(array); axis++)
        memory->data += part->map.start[axis] * strides[axis];
    for (int k = 0; k < run->program->rank; k++) {
        int axis = is_argument ? (PyArray_DIM(array, k) > 1 ? k : -1) : part->map.axis[k];
        Index stride = axis < 0 ? 0 : strides[axis] * (is_argument ? 1 : part->map.step[k]);
        memory->data += (box->start[k] - (is_argument ? run->box.start[k] : 0)) * stride;
        memory->strides[k] = stride;
    }
}

static int locate_in_block(Run *run, const Part *part, const Walk *walk, Slot *slot,
                           Strided *memory) {
    Index strides[AXES];
    if (expand_block(&run->exchange, slot, walk) < 0) return -1;
    slot_strides(part->table, slot, walk, strides);
    locate_piece(walk, slot->values, strides, memory);
    return 0;
}

/* Called for each piece of a load. `walk` is NULL for a piece of an ndarray. */
typedef int Visit(Run *run, const Part *part, const Box *box, const Walk *walk, void *context);

static int visit_pieces(Run *run, const Step *step, const Box *tile, Visit *visit, void *context) {
    int rank = run->program->rank;
    Box box;
    Walk walk;
    for (const Part *part = step->parts; part < step->parts + step->part_count; part++) {
        if (!intersect(&part->box, tile, rank, &box)) continue;
        if (!part->table) {
            if (visit(run, part, &box, NULL, context) < 0) return -1;
            continue;
        }
        first_piece(&walk, part->table->grid, &part->map, &box, rank);
        do
            if (visit(run, part, &walk.piece, &walk, context) < 0) return -1;
        while (next_piece(&walk));
    }
    return 0;
}

static int want_piece(Run *run, const Part *part, const Box *box, const Walk *walk, void *unused) {
    return walk ? want_block(&run->exchange, part->number, walk->block, size_of(walk)) : 0;
}

static int count_piece(Run *run, const Part *part, const Box *box, const Walk *walk, void *count) {
    return ++*(int *)count > MOST_PIECES ? -1 : 0;
}

static int count_pieces(Run *run, const Step *step) {
    int count = 0;
    visit_pieces(run, step, &run->tile->piece, count_piece, &count);
    return count;
}

static int hold_piece(Run *run, const Part *part, const Box *box, const Walk *walk, void *context) {
    Input *input = context;
    Piece *piece = &input->pieces[input->count];
    Slot *slot = walk ? find_slot(&run->exchange, part->number, walk->block) : NULL;
    input->slots[input->count++] = slot;
    for (int k = 0; k < run->program->rank; k++)
        piece->box.start[k] = box->start[k], piece->box.count[k] = box->count[k];
    if (slot) return slot->holders++, locate_in_block(run, part, walk, slot, &piece->memory);
    return locate_in_array(run, part, box, &piece->memory), 0;
}

static void let_go(Run *run, Slot *slot) {
    slot->uses--;
    if (!slot->holders) release_block(&run->exchange, slot);
}

typedef struct {
    const Piece *to;
    Index itemsize;
} Copy;

/* A whole block that nothing else needs is decoded where it is wanted. */
static int copy_piece(Run *run, const Part *part, const Box *box, const Walk *walk, void *context) {
    const Copy *copy = context;
    int rank = run->program->rank;
    Slot *slot = walk ? find_slot(&run->exchange, part->number, walk->block) : NULL;
    Strided to, from;
    to.data = address_in(&copy->to->memory, &copy->to->box, box, rank);
    memcpy(to.strides, copy->to->memory.strides, rank * sizeof(Index));
    if (slot && !slot->values && slot->uses == 1 && is_whole(walk)) {
        Block block;
        as_block(part->table, walk, &to, &block);
        return slot->uses--, decode_block(&run->exchange, slot, &block);
    }
    if (!slot)
        locate_in_array(run, part, box, &from);
    else if (locate_in_block(run, part, walk, slot, &from) < 0)
        return -1;
    if (to.data != from.data)
        copy_box(to.data, to.strides, from.data, from.strides, box->count, rank, copy->itemsize);
    if (slot) let_go(run, slot);
    return 0;
}

static void cover_tile(const Run *run, Input *input) {
    const Box *tile = &run->tile->piece;
    for (int k = 0; k < run->program->rank; k++)
        input->pieces->box.start[k] = tile->start[k], input->pieces->box.count[k] = tile->count[k];
    input->slots[0] = NULL, input->count = 1;
}

static int hold_input(Run *run, const Step *step, Input *input) {
    const Box *tile = &run->tile->piece;
    if (count_pieces(run, step) <= MOST_PIECES)
        return visit_pieces(run, step, tile, hold_piece, input);
    input->assembled = take_memory(run->exchange.spares, size_of(run->tile) * step->itemsize);
    if (!input->assembled) return out_of_memory(&run->exchange), -1;
    cover_tile(run, input);
    input->pieces->memory.data = input->assembled;
    contiguous_strides(tile->count, run->program->rank, step->itemsize,
                       input->pieces->memory.strides);
    return visit_pieces(run, step, tile, copy_piece, &(Copy){input->pieces, step->itemsize});
}

static void release_inputs(Run *run) {
    for (int i = 0; i < run->program->step_count; i++) {
        Input *input = run->inputs[i];
        if (!input) continue;
        for (int k = 0; k < input->count; k++)
            if (input->slots[k]) input->slots[k]->holders--, let_go(run, input->slots[k]);
        give_memory(run->exchange.spares, input->assembled);
        input->assembled = NULL, input->count = 0;
    }
}

static int replaces_block(const Run *run) {
    return last_step(run->program)->operand_count == 1 && is_whole(run->tile);
}

/* Make the target's memory ready. A block that keeps some of its values is decoded first. */
int open_target(Run *run) {
    const Program *program = run->program;
    const Part *part = last_step(program)->parts;
    Input *target = run->inputs[program->step_count - 1];
    cover_tile(run, target);
    run->is_open = 1;
    if (!part->table)
        return locate_in_array(run, part, &run->tile->piece, &target->pieces->memory), 0;
    const Grid *grid = part->table->grid;
    Index itemsize = last_step(program)->itemsize, strides[AXES];
    if (!run->block && !(run->block = take_memory(run->exchange.spares,
                                                  product(grid->sides, grid->rank) * itemsize)))
        return out_of_memory(&run->exchange), -1;
    block_strides(run->tile, itemsize, strides);
    locate_piece(run->tile, run->block, strides, &target->pieces->memory);
    if (replaces_block(run)) return 0;
    Slot *old = find_slot(&run->exchange, part->number, run->tile->block);
    if (old->is_constant)
        return copy_box(run->block, strides, old->values, NO_STRIDES, run->tile->extent, grid->rank,
                        itemsize), 0;
    Block block;
    describe_block(part->table, run->tile, run->block, strides, &block);
    return decode_block(&run->exchange, old, &block);
}

static Encoding rounding_encoding(const Step *step) {
    Rounding rounding = step->rounder.rounding;
    return (Encoding){rounding.mode == TO_STEP ? AS_STEPS : AS_MANTISSAS, rounding.amount};
}

static int close_target(Run *run) {
    const Step *step = last_step(run->program);
    Table *table = step->parts->table;
    Index number = run->tile->block, strides[AXES];
    Block block;
    block_strides(run->tile, step->itemsize, strides);
    describe_block(table, run->tile, run->block, strides, &block);
    if (run->is_rounded_by_codec) {
        Encoding rounding = rounding_encoding(step);
        int status = encode_block(&run->exchange, number, &block, &rounding, Py_None);
        if (status <= 0) return status;
        Index floats = size_of(run->tile) * step->itemsize / step->float_size;
        round_values(&step->rounder, run->block, floats, step->float_size);
    }
    int is_new = replaces_block(run);
    PyObject *previous =
        is_new ? Py_None : find_slot(&run->exchange, step->parts->number, number)->item;
    int is_native = step->is_native && (is_new || !step->is_patched);
    return encode_block(&run->exchange, number, &block, is_native ? &step->encoding : NULL,
                        is_new ? Py_None : previous == Py_None ? Py_True : previous);
}

/* Encode a block straight from the one piece that replaces it. Return 1 if that can't be done. */
static int encode_from_source(Run *run) {
    const Step *source = run->program->steps, *step = last_step(run->program);
    if (!step->parts->table || !replaces_block(run) || !step->is_native) return 1;
    if (source->part_count > 1 || source->parts->table) return 1;
    Strided memory;
    Block block;
    locate_in_array(run, source->parts, &run->tile->piece, &memory);
    as_block(step->parts->table, run->tile, &memory, &block);
    Encoding encoding = run->is_rounded_by_codec ? rounding_encoding(step) : step->encoding;
    return encode_block(&run->exchange, run->tile->block, &block, &encoding, Py_None);
}

/* Return whether two whole pieces run through their blocks in the same order. */
static int lie_alike(const Walk *first, const Walk *second) {
    Index strides[2][AXES];
    block_strides(first, 1, strides[0]), block_strides(second, 1, strides[1]);
    for (int k = 0; k < first->rank; k++)
        if (first->piece.count[k] > 1 && first->map->step[k] * strides[0][first->map->axis[k]] !=
                                             second->map->step[k] * strides[1][second->map->axis[k]])
            return 0;
    return 1;
}

static int is_fit_to_store(const Step *step, const Slot *slot, Index floats) {
    Rounding rounding = step->rounder.rounding;
    if (step->encoding.method != AS_LOSSLESS && step->encoding.method != AS_MULTIPLES) return 0;
    if (rounding.mode == EXACT)
        return slot->tag == QUANTIZE_TAG || slot->tag == SPLIT_TAG || slot->tag == LAYERED_TAG;
    return rounding.mode == TO_STEP && slot->tag == QUANTIZE_TAG &&
           codec_path->is_on_step(slot->stream, slot->length, floats, step->float_size,
                                  rounding.amount);
}

/* A block that is copied whole, and needs no more rounding, keeps its stream. Return 1 if not. */
static int copy_stream(Run *run) {
    const Step *source = run->program->steps, *step = last_step(run->program);
    const Walk *tile = run->tile;
    if (!step->parts->table || !replaces_block(run) || !step->is_native) return 1;
    for (const Part *part = source->parts; part < source->parts + source->part_count; part++) {
        Box box;
        Walk walk;
        if (!part->table || !intersect(&part->box, &tile->piece, tile->rank, &box)) continue;
        first_piece(&walk, part->table->grid, &part->map, &box, tile->rank);
        if (size_of(&walk) != size_of(tile) || !is_whole(&walk) || !lie_alike(&walk, tile)) return 1;
        Slot *slot = find_slot(&run->exchange, part->number, walk.block);
        if (!is_fit_to_store(step, slot, size_of(tile) * step->itemsize / step->float_size)) return 1;
        int status = pass_block(&run->exchange, tile->block, slot);
        if (!status) let_go(run, slot);
        return status;
    }
    return 1;
}

static void add_summary(Run *run, const Step *step, Index count, const double *summary) {
    Strided result, origin;
    locate_in_array(run, step->parts, &run->tile->piece, &result);
    double term = summary[0];
    if (step->summary >= DEVIATIONS) {
        locate_in_array(run, run->program->steps[step->axis].parts, &run->tile->piece, &origin);
        double gap = summary[0] - *(double *)origin.data;
        term =
            step->summary == SQUARES ? summary[1] + (double)count * gap * gap : (double)count * gap;
    }
    float single = (float)term;
    char *operands[] = {result.data, step->itemsize == 4 ? (char *)&single : (char *)&term,
                        result.data};
    step->loop(operands, &(Index){1}, NO_STRIDES, step->loop_data);
}

/* Fold a tile that is one whole block from the codec's summary of it. Return 1 if there is none. */
static int fold_summary(Run *run) {
    const Program *program = run->program;
    const Part *part = program->steps->parts;
    Summary kind = last_step(program)->summary;
    if (!kind || program->steps->part_count != 1 || !part->table) return 1;
    Walk walk;
    first_piece(&walk, part->table->grid, &part->map, &run->tile->piece, program->rank);
    if (!is_whole(&walk) || size_of(&walk) != size_of(run->tile)) return 1;
    Statistic statistic = kind == TOTAL      ? SUM
                          : kind == LEAST    ? MINIMUM
                          : kind == GREATEST ? MAXIMUM
                                             : MOMENTS;
    Slot *slot = find_slot(&run->exchange, part->number, walk.block);
    double summary[2];
    int found = summarize_block(&run->exchange, slot, size_of(&walk), statistic, summary);
    if (found <= 0) return found < 0 ? -1 : 1;
    /* Near the largest float, NumPy should meet the overflow of the total. */
    if (fabs(summary[0]) > 1e140) return 1;
    for (const Step *step = program->steps; step <= last_step(program); step++)
        if (step->op == FOLD) add_summary(run, step, size_of(&walk), summary);
    return slot->uses--, 0;
}

static int run_tile(Run *run) {
    const Program *program = run->program;
    const Step *last = last_step(program);
    const Part *target = stored_target(program);
    int status, rounds = last->op == STORE && last->rounder.rounding.mode != EXACT;
    run->is_open = 0;
    run->is_rounded_by_codec = rounds && target && last->is_native && !last->rounder.kept_count &&
                               last->encoding.method != AS_RAW && replaces_block(run);
    int only_moves = last->op == STORE && program->step_count == 2 && last->operand_count == 1;
    int is_copy = only_moves && (!rounds || run->is_rounded_by_codec);
    if (last->op == FOLD && (status = fold_summary(run)) <= 0) return status;
    if (only_moves && (status = copy_stream(run)) <= 0) return status;
    if (is_copy && (status = encode_from_source(run)) <= 0) return status;
    if (last->op == STORE && last->operand_count == 1 && open_target(run) < 0) return -1;
    if (is_copy) {
        Copy copy = {run->inputs[1]->pieces, last->itemsize};
        if (visit_pieces(run, program->steps, &run->tile->piece, copy_piece, &copy) < 0) return -1;
    } else {
        for (int i = 0; i < program->step_count; i++) {
            const Step *step = &program->steps[i];
            if (step->parts && step->op != STORE && hold_input(run, step, run->inputs[i]) < 0)
                return -1;
        }
        if (run_strips(run) < 0) return -1;
        release_inputs(run);
    }
    return target && run->is_open ? close_target(run) : 0;
}

/* Fetch the streams of all that the box reads, and then claim the blocks that it writes. */
static int gather_streams(Run *run, int caching) {
    const Program *program = run->program;
    const Part *target = stored_target(program);
    Walk tile;
    if (!program->table_count) return 0;
    first_tile(run, &tile);
    run->tile = &tile;
    do {
        for (const Step *step = program->steps; step < last_step(program); step++)
            if (step->op == LOAD && visit_pieces(run, step, &tile.piece, want_piece, NULL) < 0)
                return -1;
        if (target &&
            want_block(&run->exchange, target->number, tile.block, !replaces_block(run)) < 0)
            return -1;
    } while (next_tile(program, &tile));
    for (int number = 1; number <= program->table_count; number++) {
        const char *method = target && number == target->number ? "claim" : "blocks";
        if (fetch_blocks(&run->exchange, number, method, caching ? Py_True : Py_False) < 0)
            return -1;
    }
    run->exchange.target = target ? target->table : NULL;
    return 0;
}

int run_box(Run *run, int caching) {
    const Program *program = run->program;
    int status = gather_streams(run, caching);
    fill_scalars(run);
    Walk tile;
    first_tile(run, &tile);
    run->tile = &tile;
    while (!status && !(status = run_tile(run)) && next_tile(program, &tile)) {}
    release_inputs(run);
    give_memory(run->exchange.spares, run->block);
    return status ? status : send_blocks(&run->exchange);
}
