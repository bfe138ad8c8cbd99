/* Values to bits: down the pyramid to choose the passes, then up it as the decoder goes. */

/* A coarse value that doesn't matter stands in for a neighbour that does, to predict a region well.
 */
OUTLINE void split_rows(Sizes sizes, int is_sparse, const Lane *fine, Lane *coarse, Lane *targets) {
    Vector may_stand_in = splat(is_sparse ? 0 : -1);
    for (size_t r = 0; r < sizes.planes * sizes.rows; r++) {
        for (size_t i = 0; i < sizes.width; i += LANES) {
            Vector first = load(fine + 2 * i), second = load(fine + 2 * i + LANES);
            Vector even = evens(first, second), odd = odds(first, second);
            store(coarse + i, either(is_missing(even) & may_stand_in, odd, even)),
                store(targets + i, odd);
        }
        coarse[sizes.fresh] = fine[2 * sizes.fresh],
        coarse[sizes.fresh + 1] = fine[2 * sizes.fresh + 1];
        fine += sizes.length, coarse += sizes.coarse, targets += sizes.width;
    }
}

/* While a pass has mostly zeros, its errors come from the coarser ones, so those get finer steps.
 * The finest few would cost too much. */
static float coarser_step(float step, float error, int number) {
    float calm = 0.225f - 0.3f * error / step;
    return number > 1 && calm > 0 ? step / (1 + fminf(calm, 0.15f)) : step;
}

/* Choose the passes, and set each one's targets apart. */
static void descend(Piece *piece, Pyramid *pyramid, Lane **targets, Arena *arena) {
    Grid grid = grid_of(piece);
    float step = (float)piece->step, floor = step / 16, finest = step / 4;
    for (int number = 0; !is_root(&grid); piece->pass_count = ++number) {
        float error = 0;
        int axis = choose_axis(pyramid->field, grid.shape, floor, &error);
        Pass *pass = piece->passes + number;
        *pass = coarsen(&grid, axis);
        pass->step = (int)(step + 0.5f);
        if (!piece->on_lattice) step = fmaxf(coarser_step(step, error - floor, number), finest);
        if (axis != pyramid->field.axis) {
            Field turned = spare_field(pyramid, axis, pass->shape[axis]);
            transpose(pyramid->field, turned, pass->shape);
            pyramid->field = turned;
        }
        Sizes sizes = sizes_of(pass);
        Field coarse = spare_field(pyramid, axis, sizes.coarse);
        targets[number] = take_room(arena, sizes.planes * sizes.rows * sizes.width * sizeof(Lane));
        split_rows(sizes, piece->is_sparse, pyramid->field.data, coarse.data, targets[number]);
        pyramid->field = coarse;
    }
    int64_t last = piece->passes[piece->pass_count - 1].step, root = pyramid->field.data[0];
    piece->root = root == MISSING ? 0 : (uint64_t)((root - pyramid->bottom + last / 2) / last);
}

static int choose_level(Sizes sizes, const Lane *residuals) {
    size_t lanes = sizes.fresh - (sizes.width - LANES), rows = sizes.planes * sizes.rows;
    Vector any = {0}, mask = first_lanes(lanes);
    for (const Lane *row = residuals; rows-- && is_zero(any); row += sizes.width) {
        for (size_t i = 0; i + LANES < sizes.width; i += LANES) any |= load(row + i);
        any |= load(row + sizes.width - LANES) & mask;
    }
    if (is_zero(any)) return 0;
    size_t count = sizes.fresh < 32 ? sizes.fresh : 32;
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (uint64_t)(residuals[i] < 0 ? -residuals[i] : residuals[i]);
    int level = bit_length((sum * 48 + 24) / count);
    return level < 1 ? 1 : level > MOST_LEVEL ? MOST_LEVEL : level;
}

OUTLINE void encode_pass(Piece *piece, int number, Pyramid *pyramid, Field fine, Lane *targets,
                         Arena arena) {
    Pass *pass = piece->passes + number;
    Sizes sizes = sizes_of(pass);
    pass->ghosts = choose_ghosts(pass, pyramid->field, targets);
    add_ghosts(pyramid->field, pass);
    fit_weights(pass, piece->on_lattice, pyramid->field, targets, arena);
    refine(1, piece, pass, pyramid, fine, targets, take_sheet(sizes, &arena));
    pass->level = choose_level(sizes, targets);
}

/* Sort all the passes' residuals into queues that start at `next`. Return their total length. */
OUTLINE size_t fill_queues(const Piece *piece, Lane *const *residuals, Queues *queues,
                           Arena *arena) {
    Lane *memory = take_room(arena, (piece->count + (LANES + 4) * QUEUES) * sizeof(Lane));
    Arena rest = *arena;
    Ticket *tickets = take_room(&rest, (piece->count / 4 + 1024) * sizeof *tickets),
           *ticket = tickets;
    for (int number = piece->pass_count - 1; number >= 0; number--) {
        Sizes sizes = sizes_of(piece->passes + number);
        Sheet sheet = {residuals[number], sizes.rows * sizes.width};
        if (piece->passes[number].level)
            ticket = sort_pass(1, queues, ticket, piece->passes + number, sheet, rest);
    }
    Lane *ends[QUEUES];
    size_t total = 0;
    for (int q = 0; q < QUEUES; q++) {
        queues->next[q] = ends[q] = memory;
        total += queues->counts[q] = 4 * in_fours(queues->counts[q]);
        memory += queues->counts[q] + LANES;
    }
    for (int number = piece->pass_count - 1; number >= 0; number--) {
        Sizes sizes = sizes_of(piece->passes + number);
        size_t count = piece->passes[number].level ? sizes.planes * sizes.rows * sizes.width : 0;
        const Lane *own = residuals[number];
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i += LANES) {
            Ticket note = *tickets++;
            Lane *end = ends[note.queue];
            ends[note.queue] = end + note.lanes;
            store(end, load(own + i));
        }
    }
    for (int q = 0; q < QUEUES; q++) store(ends[q], splat(0));
    return total;
}

static void encode_piece(Piece *piece, const void *values, Bits *bits, void *decoded, Arena arena) {
    Lane *numbers[MOST_PASSES]; /* targets, and then residuals */
    Pyramid pyramid = take_pyramid(piece, &arena);
    normalize(piece, values, &pyramid);
    descend(piece, &pyramid, numbers, &arena);
    plant_root(&pyramid, piece);
    for (int number = piece->pass_count - 1; number >= 0; number--) {
        Field fine = output_of(&pyramid, piece, number);
        int is_needed = number || decoded;
        if (!is_needed) fine.stride = 0; /* then `refine` writes no rows */
        encode_pass(piece, number, &pyramid, fine, numbers[number], arena);
        if (is_needed) pass_on(&pyramid, piece, number, fine);
    }
    Block dense = {decoded, 'f', piece->size, 1, {piece->count}, {(ptrdiff_t)piece->size}};
    if (decoded) restore(piece, &pyramid, &dense);
    Queues queues = {{0}, {0}};
    size_t total = fill_queues(piece, numbers, &queues, &arena);
    write_passes(bits, piece);
    write_queues(bits, &queues, total, arena);
}
