/* A block to a stream. */

enum { SEGMENT = 128, RECENT_LABELS = 8 };

typedef struct {
    Header header;
    Scratch scratch;
    Rounding rounding;
    Fill fill;
    size_t palette_limit;
} Encoder;

/* Return the label of a value that lanes don't hold, or 0 if the palette is full. */
OUTLINE size_t label_of(Encoder *encoder, uint64_t bits) {
    Header *header = &encoder->header;
    size_t known = header->palette_size;
    bits = round_one(header->itemsize, bits, encoder->rounding);
    for (size_t label = known; label && label + RECENT_LABELS > known; label--)
        if (get(header->itemsize, header->palette, label - 1) == bits) return label;
    if (known == encoder->palette_limit) return 0;
    if (!known) memset(encoder->scratch.labels, 0, 2 * header->count);
    set(header->itemsize, encoder->scratch.palette, known, bits);
    return ++header->palette_size;
}

/* Convert floats one by one. A labelled value repeats the lane before it, which packs to little. */
INLINE int convert_singly(int itemsize, int size, Encoder *encoder, const uint8_t *floats,
                          size_t first, size_t count, Scale scale) {
    uint8_t *lanes = encoder->scratch.lanes + first * size;
    uint8_t *labels = encoder->scratch.labels + first * 2;
    Fill fill = encoder->fill;
    uint64_t last_labelled = 0, lane = get(size, lanes - size, 0);
    size_t label = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = get(itemsize, floats, i);
        if (!label || bits != last_labelled) {
            if (!(fill.found && bits == fill.bits) &&
                to_lanes(itemsize, size, floats + i * itemsize, 1, scale, FOR_NOTHING, 0,
                         lanes + i * size)) {
                lane = get(size, lanes, i);
                continue;
            }
            if (!(label = label_of(encoder, last_labelled = bits))) return 0;
        }
        set(2, labels, i, label);
        set(size, lanes, i, lane);
    }
    return 1;
}

INLINE int convert_at_once(int itemsize, int size, const uint8_t *floats, size_t count, Scale scale,
                           Watch watch, uint64_t fill, uint8_t *lanes) {
    size_t whole = count / SHORTEST_ROW * SHORTEST_ROW, last = count - SHORTEST_ROW;
    return whole && to_lanes(itemsize, size, floats, whole, scale, watch, fill, lanes) &&
           (whole == count || to_lanes(itemsize, size, floats + last * itemsize, SHORTEST_ROW,
                                       scale, watch, fill, lanes + last * size));
}

/* Fill the lanes, labels and palette. Return 0 if the palette overflows. */
INLINE int convert_rows(int itemsize, int size, Encoder *encoder, const Rows *rows) {
    Scale scale = scale_of(&encoder->header);
    Fill fill = encoder->fill;
    size_t first = 0;
    for (size_t row = 0; row < rows->count; row++) {
        const uint8_t *floats = rows->starts[row];
        prefetch_after(rows, row, itemsize);
        for (size_t left = rows->length; left;) {
            size_t count = left < SEGMENT + SHORTEST_ROW ? left : SEGMENT;
            uint8_t *lanes = encoder->scratch.lanes + first * size;
            int done = fill.found ? convert_at_once(itemsize, size, floats, count, scale, FOR_FILL,
                                                    fill.bits, lanes)
                                  : convert_at_once(itemsize, size, floats, count, scale,
                                                    FOR_NOTHING, 0, lanes);
            if (!done && !convert_singly(itemsize, size, encoder, floats, first, count, scale))
                return 0;
            floats += count * itemsize, first += count, left -= count;
        }
    }
    return 1;
}

/* Convert to the narrowest lanes that leave few values for the palette. */
OUTLINE int convert(Encoder *encoder, const Rows *rows, const Samples *samples) {
    Header *header = &encoder->header;
    if (header->exponent < -MAX_EXPONENT || header->exponent > MAX_EXPONENT) return 0;
    if (!encoder->fill.found)
        encoder->fill = find_fill(samples, header->itemsize, header->exponent);
    Span span = span_of(samples, header->itemsize, header->exponent, encoder->fill);
    double spread = fmax(span.most - span.first, span.first - span.least);
    header->centre = (int64_t)span.first / 2 * 2; /* an odd one would send ties to odd */
    header->palette = encoder->scratch.palette;
    for (header->lane_size = 2; header->lane_size <= 8; header->lane_size *= 2) {
        int widest = header->lane_size == 8;
        if (!widest && spread > 0.75 * (double)reach(header->lane_size)) continue;
        if (widest) header->centre = 0;
        if (!is_convertible(header)) continue;
        header->palette_size = 0;
        encoder->palette_limit = smaller(4 + header->count / (widest ? 16 : 512), MAX_LABEL);
        if (BY_SIZES(header, convert_rows, encoder, rows)) return 1;
    }
    return 0;
}

INLINE int convert_unchanged(int itemsize, int size, const Encoder *encoder, const Rows *rows) {
    Scale scale = scale_of(&encoder->header);
    uint8_t *lanes = encoder->scratch.lanes;
    for (size_t row = 0; row < rows->count; row++) {
        prefetch_after(rows, row, itemsize);
        for (size_t at = 0, count; at < rows->length; at += count, lanes += size * count) {
            const uint8_t *floats = rows->starts[row] + at * itemsize;
            count = smaller(rows->length - at, 8 * SEGMENT);
            if (!to_lanes(itemsize, size, floats, count, scale, FOR_ROUNDING, 0, lanes)) return 0;
        }
    }
    return 1;
}

/* Convert at the samples' step, if every value is then exact. Most need but one pass. */
OUTLINE int convert_on_step(Encoder *encoder, const Rows *rows, const Samples *samples) {
    Header *header = &encoder->header;
    if (!find_common_step(samples, header->itemsize, &header->exponent)) return 0;
    int common = header->exponent;
    Span span = span_of(samples, header->itemsize, common, (Fill){0});
    header->centre = (int64_t)((span.least + span.most) / 2);
    int size = header->lane_size = span.most - span.least <= 1.5 * (double)reach(2) ? 2 : 4;
    if (span.count == samples->count && span.most - span.least <= 1.5 * (double)reach(size) &&
        is_convertible(header) && BY_SIZES(header, convert_unchanged, encoder, rows))
        return 1;
    encoder->rounding.mode = EXACT;
    return find_exact_step(rows, samples, &header->exponent, &encoder->fill) &&
           header->exponent == common && convert(encoder, rows, samples);
}

OUTLINE int convert_mantissas(Encoder *encoder, const Rows *rows) {
    Header *header = &encoder->header;
    uint8_t *lanes = encoder->scratch.lanes;
    int size = header->lane_size = header->itemsize;
    if (!changes_values(size, encoder->rounding)) return 0;
    header->dropped_bits = mantissa_bits(size) - encoder->rounding.amount;
    for (size_t row = 0; row < rows->count; row++)
        memcpy(lanes + row * rows->length * size, rows->starts[row], rows->length * size);
    BY_FLOAT(size, round_run, lanes, header->count, encoder->rounding);
    return BY_FLOAT(size, drop_bits, lanes, header->count, header->dropped_bits);
}

INLINE int repeats(int size, const uint8_t *lanes, size_t count, int period) {
    return !memcmp(lanes, lanes + period * size, (count - period) * size);
}

INLINE ptrdiff_t length_if_shrunk(const Header *header, const uint8_t *stream, const uint8_t *end) {
    return (size_t)(end - stream) < header->count * header->itemsize ? end - stream : UNSHRUNK;
}

static ptrdiff_t encode_split(const Window *block, const Rows *rows, const Samples *samples,
                              const Scratch *scratch, uint8_t *stream) {
    Header header = {.itemsize = block->itemsize, .count = block->count, .split = 1};
    Lags candidates = candidate_lags(block);
    if (!plan_split(&header, rows, samples, &candidates, scratch->lanes)) return UNSHRUNK;
    uint8_t *out = write_tails(&header, rows, write_header(stream, &header));
    out = write_integers(header.lane_size, scratch->lanes, header.count, &header.lags,
                         scratch->widths, out);
    return length_if_shrunk(&header, stream, out);
}

static ptrdiff_t encode(const Window *block, Rounding rounding, uint8_t *stream, uint8_t *memory) {
    size_t count = block->count;
    int itemsize = block->itemsize;
    Encoder encoder = {.header = {.itemsize = itemsize, .count = count}, .rounding = rounding};
    Header *header = &encoder.header;
    Scratch scratch = encoder.scratch = divide_scratch(memory, count);
    Rows rows;
    Samples samples;
    find_rows(block, &scratch, &rows);
    read_rows(&rows);
    take_samples(&rows, &samples);
    for (int part = 0; part < block->parts; part++)
        set(itemsize, stream, part,
            round_one(itemsize, get(itemsize, rows.starts[0], part), rounding));
    if (is_constant(&rows, &samples)) return CONSTANT;

    if (rounding.mode == TO_STEP) header->exponent = widen_step(&rows, &samples, rounding.amount);
    int has_step = rounding.mode != EXACT ||
                   find_exact_step(&rows, &samples, &header->exponent, &encoder.fill);
    if (!(rounding.mode == TO_MANTISSA ? convert_mantissas(&encoder, &rows)
          : rounding.mode == ON_STEP   ? convert_on_step(&encoder, &rows, &samples)
                                       : has_step && convert(&encoder, &rows, &samples)))
        return rounding.mode == EXACT ? encode_split(block, &rows, &samples, &scratch, stream)
                                      : UNSHRUNK;
    if (repeats(header->lane_size, scratch.lanes, count, block->parts) &&
        (!header->palette_size || repeats(2, scratch.labels, count, block->parts)))
        return CONSTANT;

    Lags candidates = candidate_lags(block);
    header->lags = plan_integers(header->lane_size, scratch.lanes, count, &candidates);
    if (header->palette_size)
        header->label_lags = plan_integers(2, scratch.labels, count, &candidates);
    uint8_t *out = write_header(stream, header);
    if (header->palette_size)
        out = write_integers(2, scratch.labels, count, &header->label_lags, scratch.widths, out);
    out =
        write_integers(header->lane_size, scratch.lanes, count, &header->lags, scratch.widths, out);
    return length_if_shrunk(header, stream, out);
}
