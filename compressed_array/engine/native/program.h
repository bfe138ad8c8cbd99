/* A statement as the engine runs it: steps on strips of a tile, for each tile of a box. */
#include "engine.h"

enum { MOST_OPERANDS = 3, MOST_PIECES = 8, SHORT_ROW = 8 };

/* An ndarray or a stored array, as seen from within `box` of the program's own axes. */
typedef struct {
    Table *table;
    PyArrayObject *array;
    int argument; /* if it has neither: which of a run's arrays, whose start is the run's */
    int number;   /* of the table among the program's */
    Map map;
    Box box;
} Part;

/* `Op` of plan/program.py */
typedef enum { LOAD, SCALAR, LOOP, CAST, SELECT, ROUND, FOLD, SCAN, STORE } Op;

/* What a codec's summary of a whole block can add to a fold. */
typedef enum { NO_SUMMARY, TOTAL, LEAST, GREATEST, DEVIATIONS, SQUARES } Summary;

typedef void Cast(const char *values, char *out, Index count);
Cast *find_cast(const PyArray_Descr *source, const PyArray_Descr *target);

/* One axis of an operation: its length, and the strides of the result and the two operands. */
typedef struct {
    Index count, out, x, y;
} Sweep;

typedef void Arithmetic(char *out, const char *x, const char *y, Sweep rows, Sweep row);
Arithmetic *find_arithmetic(const PyUFuncObject *ufunc, int position);
void apply_to_box(Arithmetic *operate, const Strided *out, const Strided *x, const Strided *y,
                  const Index *count, int rank);

/* Step i makes value i, in the strip numbered `strip`. */
typedef struct {
    Op op;
    int operands[MOST_OPERANDS], operand_count;
    int strip;
    Index itemsize, alignment;
    Part *parts; /* LOAD: the input. FOLD, SCAN: the running results. STORE: the target. */
    int part_count;
    PyUFuncGenericFunction loop;
    void *loop_data;
    Arithmetic *arithmetic; /* the same operation, if it has one for rows */
    Arithmetic *fused; /* LOOP: it and the next step, a fold that alone uses it, in one */
    int uses, has_other_uses; /* than by such operations */
    Cast *cast;
    PyArrayObject *scalar;
    Rounder rounder; /* ROUND, STORE */
    int float_size;
    int axis; /* SCAN. For a FOLD of deviations: the step that loads their origin. */
    Summary summary;
    int is_native;     /* STORE: whether the C codec can take these encodings */
    int is_patched;    /* STORE: whether Python must encode a block that is partly rewritten */
    Encoding encoding; /* STORE: for values that have been rounded */
} Step;

Arithmetic *find_fused(const Step *product, const Step *fold);

typedef struct {
    PyObject_HEAD
    PyObject *description; /* which keeps alive all that the steps point to */
    int rank, step_count, strip_count, table_count;
    Step *steps;
    Table **tables;
    Grid tiles; /* unless the target is stored: then its blocks are the tiles */
    Map phase;
    unsigned long long shared; /* a bit for each axis along which tiles share blocks */
    Index strip_length, strip_bytes;
} Program;

/* Memory that outlives a run, since the first touch of fresh pages is slow. */
typedef struct Chunk {
    struct Chunk *next;
    size_t size;
} Chunk;

typedef struct Spares {
    struct Spares *next;
    Chunk *chunks;
} Spares;

Spares *borrow_spares(void); /* these two need the GIL */
void return_spares(Spares *spares);
char *take_memory(Spares *spares, size_t size);
void give_memory(Spares *spares, char *memory);

/* A block that a run needs. */
typedef struct {
    Index block, uses, elements;
    int number;     /* of its table, from 1; 0 for a free slot */
    int tag;        /* 0 unless it has a stream */
    PyObject *item; /* what `Storage.blocks` gave */
    const uint8_t *stream;
    size_t length;
    char *values; /* once they are at hand */
    int holders; /* the pieces of the present tile that point to the values */
    char is_constant, is_owned;
} Slot;

typedef struct {
    Index count, bytes;
    double seconds;
} Tally;

/* A run's dealings with stored arrays. It runs without the GIL, and takes it to call Python. */
typedef struct {
    PyThreadState *thread;
    Spares *spares;
    Table **tables;
    int table_count;
    Slot *slots;
    size_t slot_mask, slot_count;
    Tally *decoded;
    Index held, room; /* the bytes of decoded blocks that wait for a later tile */
    uint8_t *scratch;
    size_t scratch_size;
    /* Streams that wait, end to end, to be put in the target. */
    Table *target;
    char *outbox;
    size_t outbox_used;
    struct Waiting {
        Index block;
        int tag;
        size_t length;
    } waiting[256];
    int waiting_count;
    double encode_seconds;
} Exchange;

/* All that return int give -1 after setting an exception. */
int open_exchange(Exchange *exchange, Table **tables, int table_count, Index room);
int close_exchange(Exchange *exchange, int status);
/* Let go of all the blocks wanted so far, and heed Ctrl-C. */
int forget_blocks(Exchange *exchange);
void out_of_memory(Exchange *exchange);
Slot *find_slot(Exchange *exchange, int number, Index block);
/* Note one more use of a block, of so many elements. */
int want_block(Exchange *exchange, int number, Index block, Index elements);
/* Call `table.method(blocks, elements wanted, extra)` for the streams of the wanted blocks. */
int fetch_blocks(Exchange *exchange, int number, const char *method, PyObject *extra);
/* Describe the walk's block to the codec, given its memory by the grid's axes. */
void describe_block(const Table *table, const Walk *walk, char *data, const Index *strides,
                    Block *block);
int decode_block(Exchange *exchange, Slot *slot, const Block *out);
int expand_block(Exchange *exchange, Slot *slot, const Walk *walk);
/* The strides, by the grid's axes, of the values that are at hand. */
void slot_strides(const Table *table, const Slot *slot, const Walk *walk, Index *strides);
int summarize_block(Exchange *exchange, Slot *slot, Index count, Statistic statistic,
                    double *results);
void release_block(Exchange *exchange, Slot *slot);
/* `encoding` is NULL if only Python can encode. Return 1, having stored nothing, if the codec was
 * asked to round, and declined. `previous` is the item that a partly rewritten block came from. */
int encode_block(Exchange *exchange, Index number, const Block *block, const Encoding *encoding,
                 PyObject *previous);
/* Give the target a stream as it is, or return 1 if it is too long to be worth that. */
int pass_block(Exchange *exchange, Index number, const Slot *slot);
int send_blocks(Exchange *exchange);

typedef struct {
    Box box;
    Strided memory;
} Piece;

/* Where one step's memory lies for the present tile. */
typedef struct {
    Piece pieces[MOST_PIECES];
    Slot *slots[MOST_PIECES];
    int count;
    char *assembled; /* all of the tile, if it had too many pieces */
} Input;

typedef struct Run {
    const Program *program;
    Box box;
    PyObject *arrays;
    Exchange exchange;
    Input **inputs;  /* by step, for those that have parts */
    char **values;   /* by step */
    int *errors;     /* by step: floating-point flags */
    char *strips;    /* the program's, and one to spare */
    const Walk *tile;
    int is_open;     /* whether the target's memory for this tile is ready */
    int is_rounded_by_codec;
    char *block;     /* that memory, if the target is stored */
} Run;

int run_box(Run *run, int caching);
int open_target(Run *run);
void fill_scalars(Run *run);
int run_strips(Run *run);
