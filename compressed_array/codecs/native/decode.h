/* A stream to a block. Nothing is written to the block until the whole stream has been checked. */

/* Fill the header, lanes and labels. Return 0 if the stream is malformed. */
static int read_stream(const uint8_t *stream, size_t length, size_t count, int itemsize,
                       const Scratch *scratch, Header *header) {
    if (!length || length > stream_bytes(count)) return 0;
    Unread unread = {stream, stream + length};
    if (!read_header(&unread, count, itemsize, header)) return 0;
    /* Vector loads reach past both ends of what they need. */
    length = (size_t)(unread.end - unread.start);
    memcpy(scratch->stream, unread.start, length);
    unread = (Unread){scratch->stream, scratch->stream + length};
    uint8_t *widths = scratch->widths;
    if (!read_integers(header->lane_size, &unread, scratch->lanes, count, &header->lags, widths))
        return 0;
    if (header->palette_size) {
        if (!read_integers(2, &unread, scratch->labels, count, &header->label_lags, widths))
            return 0;
        uint16_t highest = 0;
        for (size_t i = 0; i < count; i++) {
            uint16_t label = (uint16_t)get(2, scratch->labels, i);
            highest = label > highest ? label : highest;
        }
        if (highest > header->palette_size) return 0;
    }
    return unread.start == unread.end;
}

INLINE void apply_labels(int size, const Header *header, const uint8_t *restrict labels,
                         size_t count, uint8_t *restrict floats) {
    if (header->palette_size == 1) {
        uint64_t fill = get(size, header->palette, 0);
        for (size_t i = 0; i < count; i++) {
            uint64_t bits = get(size, floats, i);
            set(size, floats, i, get(2, labels, i) ? fill : bits);
        }
        return;
    }
    for (size_t i = 0; i < count; i++) {
        size_t label = (size_t)get(2, labels, i);
        if (label) set(size, floats, i, get(size, header->palette, label - 1));
    }
}

INLINE void expand_rows(int itemsize, int size, const Header *header, const Scratch *scratch,
                        const Rows *rows) {
    Scale scale = scale_of(header);
    size_t length = rows->length < SHORTEST_ROW ? SHORTEST_ROW : rows->length;
    size_t last = length - SHORTEST_ROW;
    for (size_t row = 0; row < rows->count; row++) {
        const uint8_t *lanes = scratch->lanes + row * length * size;
        uint8_t *floats = rows->starts[row];
        prefetch_after(rows, row, itemsize);
        if (size == itemsize && header->dropped_bits) {
            restore_bits(size, lanes, length, header->dropped_bits, floats);
            continue;
        }
        /* NumPy aligns to 16 bytes, and a store across two cache lines can cost double. */
        size_t first = length < 8 * SHORTEST_ROW ? 0 : (-(uintptr_t)floats & 63) / itemsize;
        size_t whole = (length - first) / SHORTEST_ROW * SHORTEST_ROW;
        if (first) from_lanes(itemsize, size, lanes, SHORTEST_ROW, scale, floats);
        from_lanes(itemsize, size, lanes + first * size, whole, scale, floats + first * itemsize);
        if (first + whole < length)
            from_lanes(itemsize, size, lanes + last * size, SHORTEST_ROW, scale,
                       floats + last * itemsize);
        if (header->palette_size)
            apply_labels(itemsize, header, scratch->labels + row * length * 2, rows->length,
                         floats);
    }
}

OUTLINE void expand(const Header *header, const Scratch *scratch, const Rows *rows) {
    header->split ? join_tails(header, scratch->lanes, rows)
                  : BY_SIZES(header, expand_rows, header, scratch, rows);
}

static int decode(const uint8_t *stream, size_t length, const Window *out, uint8_t *memory) {
    Scratch scratch = divide_scratch(memory, out->count);
    Header header;
    Rows rows;
    if (!read_stream(stream, length, out->count, out->itemsize, &scratch, &header)) return 0;
    find_rows(out, &scratch, &rows);
    expand(&header, &scratch, &rows);
    write_rows(&rows);
    return 1;
}

static int pick(const uint8_t *stream, size_t length, size_t count, int itemsize, size_t place,
                uint8_t *element, uint8_t *memory) {
    Scratch scratch = divide_scratch(memory, count);
    Header header;
    if (!read_stream(stream, length, count, itemsize, &scratch, &header)) return 0;
    if (header.split) {
        BY_SPLIT(&header, split_run, JOIN, element, place, 1, count, scratch.lanes,
                 (uint8_t *)header.tails);
        return 1;
    }
    Rows rows = {.starts = &scratch.staged, .count = 1, .length = 1};
    scratch.lanes += place * (size_t)header.lane_size, scratch.labels += place * 2;
    expand(&header, &scratch, &rows);
    memcpy(element, scratch.staged, (size_t)itemsize);
    return 1;
}

static int is_on_step(const uint8_t *stream, size_t length, size_t count, int itemsize,
                      int exponent) {
    Header header;
    return read_header(&(Unread){stream, stream + length}, count, itemsize, &header) &&
           !(header.split || header.dropped_bits || header.palette_size) &&
           header.exponent >= exponent;
}
