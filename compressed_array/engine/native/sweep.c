/* Decoding, arithmetic and encoding in one pass over each block. See loops.h. */
#include <Python.h>
#include <time.h>

#include "../../codecs/native/quantize.h"
#include "strips.h"

#include "../../codecs/native/batch.h"

enum { TAG_CONSTANT = 1, TAG_RAW = 2, TAG_QUANTIZE = 4, TAG_SPLIT = 8 };

typedef struct {
    const Sweep *sweep;
    const Path *codec;
    int itemsize;
    uint8_t *scratch;
    Strips *strips;
    int64_t at[3];     /* the place of the target's block in the box */
    int64_t counts[3]; /* its elements that are written */
} Job;

/* Elements of a C-contiguous array whose last two sides are `rows` and `columns`. */
typedef struct {
    uint8_t *data;
    int64_t rows, columns;
} Part;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline Part moved(const Job *job, Part part, int64_t i, int64_t j, int64_t k) {
    part.data += ((i * part.rows + j) * part.columns + k) * job->itemsize;
    return part;
}

static void describe(const Job *job, Part part, const int64_t *shape, Window *window) {
    int64_t steps[] = {part.rows * part.columns, part.columns, 1};
    window->data = part.data, window->itemsize = job->itemsize;
    window->parts = 1, window->rank = 3, window->count = 1;
    for (int axis = 0; axis < 3; axis++) {
        window->count *= window->shape[axis] = (size_t)shape[axis];
        window->strides[axis] = steps[axis] * job->itemsize;
    }
}

static void copy_box(const Job *job, Part to, Part from, const int64_t *counts) {
    size_t bytes = (size_t)(counts[2] * job->itemsize);
    for (int64_t i = 0; i < counts[0]; i++)
        for (int64_t j = 0; j < counts[1]; j++) {
            uint8_t *row = moved(job, to, i, j, 0).data, *source = moved(job, from, i, j, 0).data;
            if (bytes == 8) memcpy(row, source, 8);
            else memcpy(row, source, bytes);
        }
}

/* Return 0 for a stream that is malformed, or of a kind that only Python can decode. */
static int decode(const Job *job, Blocks *blocks, int64_t index, const int64_t *shape,
                  uint8_t *out) {
    PyObject *stream = PyTuple_GET_ITEM((PyObject *)blocks->streams, index);
    const uint8_t *bytes = (const uint8_t *)PyBytes_AS_STRING(stream);
    size_t length = (size_t)PyBytes_GET_SIZE(stream), itemsize = (size_t)job->itemsize;
    int tag = blocks->tags[index];
    double start = now();
    Window block;
    describe(job, (Part){out, shape[1], shape[2]}, shape, &block);
    if (tag == TAG_QUANTIZE || tag == TAG_SPLIT) {
        if (!job->codec->decode(bytes, length, &block, job->scratch)) return 0;
    } else if (tag == TAG_RAW && length == block.count * itemsize) {
        memcpy(out, bytes, length);
    } else if (tag <= TAG_CONSTANT && length == itemsize) {
        memcpy(out, bytes, itemsize);
        for (size_t done = itemsize, all = block.count * itemsize; done < all; done *= 2)
            memcpy(out + done, out, Py_MIN(done, all - done));
    } else return 0;
    if (tag) blocks->decodes++, blocks->bytes_read += length, blocks->seconds += now() - start;
    return 1;
}

/* Return the input's values for this block, with its margin; their data is NULL on failure. */
static Part gather(const Job *job, Input *input) {
    const Cut *first[3], *end[3];
    for (int axis = 0; axis < 3; axis++) {
        first[axis] = input->cuts[axis] + input->first_cuts[axis][job->at[axis]];
        end[axis] = input->cuts[axis] + input->first_cuts[axis][job->at[axis] + 1];
    }
    Part tile = {input->tile, job->counts[1] + input->margin[1], job->counts[2] + input->margin[2]};
    int64_t planes = job->counts[0] + input->margin[0];
    for (const Cut *z = first[0]; z < end[0]; z++)
        for (const Cut *y = first[1]; y < end[1]; y++)
            for (const Cut *x = first[2]; x < end[2]; x++) {
                int64_t index = (z->block * input->counts[1] + y->block) * input->counts[2] + x->block;
                int64_t slot = index % input->slots, shape[] = {z->side, y->side, x->side};
                Part block = {input->ring + slot * job->sweep->block_bytes, y->side, x->side};
                if (input->held[slot] != index) {
                    input->held[slot] = -1;
                    if (!decode(job, &input->blocks, index, shape, block.data)) return (Part){0};
                    input->held[slot] = index;
                }
                block = moved(job, block, z->start, y->start, x->start);
                int64_t counts[] = {z->count, y->count, x->count};
                if (z->count == planes && y->count == tile.rows && x->count == tile.columns &&
                    y->count == y->side && x->count == x->side)
                    return block;
                copy_box(job, moved(job, tile, z->place, y->place, x->place), block, counts);
            }
    return tile;
}

static void run_span(const Job *job, const Part *parts, int64_t i, int64_t j, int64_t length) {
    int64_t strip = STRIP_BYTES / job->itemsize;
    for (int64_t done = 0; done < length; done += strip) {
        for (int n = 0; n <= job->sweep->operand_count; n++)
            job->strips->slots[n] = (char *)moved(job, parts[n], i, j, done).data;
        run_strip(job->sweep->program, job->strips->slots, Py_MIN(strip, length - done));
    }
}

/* Return the new values; their data is NULL on failure. */
static Part compute(const Job *job) {
    const Sweep *sweep = job->sweep;
    const int64_t *counts = job->counts;
    Part tiles[MAX_SLOTS], parts[MAX_SLOTS];
    int alike = 1;
    for (int n = 0; n < sweep->input_count; n++) {
        if (!(tiles[n] = gather(job, sweep->inputs + n)).data) return tiles[n];
        alike &= tiles[n].rows == tiles[0].rows && tiles[n].columns == tiles[0].columns;
    }
    parts[0] = (Part){sweep->result, tiles[0].rows, tiles[0].columns};
    for (int n = 0; n < sweep->operand_count; n++) {
        const int64_t *shift = sweep->operands[n].shift;
        parts[n + 1] = moved(job, tiles[sweep->operands[n].input], shift[0], shift[1], shift[2]);
    }
    if (alike) {
        /* One long run, through the margins too. An error may then be only the margins'. */
        Part end = moved(job, parts[0], counts[0] - 1, counts[1] - 1, counts[2]);
        feclearexcept(FE_ALL_EXCEPT);
        run_span(job, parts, 0, 0, (end.data - parts[0].data) / job->itemsize);
        if (!(errors_met() & sweep->heeded)) return parts[0];
    }
    feclearexcept(FE_ALL_EXCEPT);
    for (int64_t i = 0; i < counts[0]; i++)
        for (int64_t j = 0; j < counts[1]; j++) run_span(job, parts, i, j, counts[2]);
    return errors_met() & sweep->heeded ? (Part){0} : parts[0];
}

/* Return what the codec's `encode` does, or UNSHRUNK on any failure. */
static ptrdiff_t rewrite(Job *job, Sweep *sweep, int64_t item, uint8_t *stream) {
    int64_t shape[3], start[3], rest = sweep->first_block + item;
    for (int axis = 2; axis >= 0; rest /= sweep->counts[axis--]) {
        const Cut *cut = sweep->cuts[axis] + (job->at[axis] = rest % sweep->counts[axis]);
        job->counts[axis] = cut->count, shape[axis] = cut->side, start[axis] = cut->start;
    }
    Part values = compute(job);
    if (!values.data) return UNSHRUNK;
    if (memcmp(shape, job->counts, sizeof shape)) {
        Part block = {sweep->block, shape[1], shape[2]};
        if (!decode(job, &sweep->old, item, shape, block.data)) return UNSHRUNK;
        copy_box(job, moved(job, block, start[0], start[1], start[2]), values, job->counts);
        values = block;
    }
    Window window;
    describe(job, values, shape, &window);
    double began = now();
    Rounding rounding = {(RoundingMode)sweep->mode, sweep->amount};
    ptrdiff_t length = job->codec->encode(&window, rounding, stream, job->scratch);
    sweep->encode_seconds += now() - began;
    return length;
}

size_t sweep_blocks(void *workspace, size_t first, uintptr_t old, Sweep *sweep, int64_t *lengths) {
    Workspace *work = workspace;
    Job job = {sweep, (const Path *)sweep->codec, sweep->program->itemsize};
    size_t count = (size_t)(sweep->block_bytes / job.itemsize), used = 0, item = first;
    work->needed = stream_bytes(count) + scratch_bytes(count), work->stop = STOP_NO_ROOM;
    if (work->needed > work->size) return first;
    job.scratch = work->memory + work->size - scratch_bytes(count);
    job.strips = new_strips(sweep->program, sweep->operand_count + 1);
    sweep->old.streams = old;
    size_t items = (size_t)PyTuple_GET_SIZE((PyObject *)old);
    for (; item < items && used + work->needed <= work->size; item++) {
        ptrdiff_t length = job.strips ? rewrite(&job, sweep, (int64_t)item, work->memory + used) : 0;
        lengths[item] = length == CONSTANT ? -job.itemsize : length;
        used += (size_t)llabs(lengths[item]);
    }
    free(job.strips);
    return item;
}
