/* Bits to queues, and queues to values, pass by pass. */

OUTLINE void deal_residuals(Queues *queues, const Pass *pass, Sheet sheet, Arena arena) {
    sort_pass(0, queues, NULL, pass, sheet, arena);
}

OUTLINE void decode_pass(const Piece *piece, int number, Pyramid *pyramid, Queues *queues,
                         Arena arena) {
    const Pass *pass = piece->passes + number;
    Sizes sizes = sizes_of(pass);
    Sheet sheet = take_sheet(sizes, &arena);
    add_ghosts(pyramid->field, pass);
    if (pass->level) deal_residuals(queues, pass, sheet, arena);
    else memset(sheet.first, 0, sizes.planes * sheet.plane_stride * sizeof(Lane));
    Field fine = output_of(pyramid, piece, number);
    refine(0, piece, pass, pyramid, fine, NULL, sheet);
    pass_on(pyramid, piece, number, fine);
}

static int decode_piece(const Piece *piece, Bits *bits, const Block *out, Arena arena) {
    size_t most = piece->count + 4 * QUEUES;
    /* A damaged stream may ask for all the residuals from the last queue. */
    Lane *memory = take_room(&arena, (most + piece->count) * sizeof(Lane));
    Queues queues = {{0}, {0}};
    if (!read_queues(bits, most, &queues, memory, arena)) return 0;
    Pyramid pyramid = take_pyramid(piece, &arena);
    plant_root(&pyramid, piece);
    for (int number = piece->pass_count - 1; number >= 0; number--)
        decode_pass(piece, number, &pyramid, &queues, arena);
    for (int q = 0; q < QUEUES; memory += queues.counts[q++])
        if (4 * in_fours((size_t)(queues.next[q] - memory)) != queues.counts[q]) return 0;
    restore(piece, &pyramid, out);
    return 1;
}
