/* What Python calls. cffi reads this file, so it has no preprocessor lines.
 *
 * A batch is a tuple, passed by its address. Tuples are immutable and the caller keeps them alive,
 * so their items are read here without the GIL, and a block costs no Python at all.
 *
 * Each batch function starts at the item `first`, and returns the place of the first item that it
 * has not done, with the reason in `work->stop`. */

typedef enum {
    STOP_FINISHED,
    STOP_NO_ROOM,     /* `needed` bytes of memory would do for that item */
    STOP_UNSUPPORTED, /* not a non-empty ndarray, or an output that is read-only */
    STOP_MALFORMED
} Stop;

typedef struct {
    uint8_t *memory;
    size_t size, needed;
    Stop stop;
} Workspace;

/* Call once, with the address of numpy.ndarray. */
void batch_setup(uintptr_t ndarray_type);
const char *batch_path_name(int index);
void batch_use_path(int index);
uintptr_t batch_path_address(void);
uintptr_t batch_codec_address(void);

/* Streams are put end to end at the start of the memory. A declined block gets the tag 0. */
size_t batch_encode(Workspace *work, size_t first, uintptr_t blocks, int method, int amount,
                    double tolerance, const double *kept, int *tags, int64_t *lengths);
/* Fill new, unshared `bytes` objects with the streams that lie end to end at `from`. */
void batch_fill(uintptr_t streams, const uint8_t *from);
size_t batch_decode_tagged(Workspace *work, size_t first, uintptr_t streams, uintptr_t outs,
                           int tag);
/* For QUANTIZE and SPLIT streams, which tell their own tag. */
size_t batch_decode(Workspace *work, size_t first, uintptr_t streams, uintptr_t outs);
/* Put the float at `place`, below `count`, of each stream into `elements`. */
size_t batch_pick(Workspace *work, size_t first, uintptr_t streams, size_t count, int itemsize,
                  size_t place, uint8_t *elements);
/* The streams are the blocks of `sides` that tile a matrix of `shape`, in C order; None is
 * skipped. Add to `sums` their product with `vector`, which runs along `axis`. */
size_t batch_multiply(Workspace *work, size_t first, uintptr_t streams, const size_t *shape,
                      const size_t *sides, int itemsize, int axis, const double *vector,
                      double *sums);
/* Return 0 if the array is unsupported or read-only. */
int batch_round(uintptr_t array, int mode, int amount);
