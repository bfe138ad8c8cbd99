/* The native half of an array: a view of a buffer, and all that can be done without Python. */
#include "engine.h"

/* What values have been through, so that a write knows how finely to round them. */
typedef struct {
    uint32_t depth;  /* the most roundings in turn that lie behind any of them */
    uint32_t births; /* how many of those were first writes */
    char is_foreign; /* some came from where that can't be known, such as an ndarray */
    char is_rounded; /* some came from a lossy array */
    uint8_t shift;   /* the further bits that those had, because they were scaled down */
    char scaling;    /* whether they may be far smaller than those */
    char has_fills;  /* whether a fill value may be among them, even if none is foreign */
} Lineage;

enum { LEAST_FILL = 99 }; /* of those that are conventional, in magnitude */

enum { UNSCALED, SCALED_EVENLY, SCALED_UNEVENLY };

enum { AREA_AXES = 4, FIRST_WRITES_AT_FULL_STEP = 3 };

/* Bounds on some elements: along each leading axis and, last, in bytes of the C order. */
typedef struct {
    Index low[AREA_AXES + 1], high[AREA_AXES + 1];
} Area;

typedef struct {
    PyObject_HEAD
    int rank;
    Index shape[MAX_BLOCK_RANK], itemsize;
    Rounder plain; /* what the user asked for */
    struct Past {
        Area touched; /* all that has been written */
        Area latest;  /* what may have `depth` roundings behind it; the rest has at most `below` */
        uint32_t depth, below, births;
        int shift;         /* further bits, because the values were scaled down */
        double peak,
            last; /* the greatest magnitude since fresh data, and that when `shift` was set */
        int spread;         /* yet further bits, because some were scaled down more */
        double debt;        /* the bits that those lost, as a mean over the array */
        double least, most; /* values between these are known not to be fill values */
        uint64_t fingerprint;
        char was_altered;
        char was_spread;   /* whether the latest write set `spread` */
        char has_returned; /* whether new data has followed a read of the old */
    } past;
    int amount;    /* of the latest write's rounding */
    char is_fresh; /* whether that write was of new data */
    char has_compared; /* and whether each value was held against the one that it replaced */
    char was_unruly;   /* whether many of those then changed sign or grew, as unrelated values do */
    char is_in_use; /* whether any values were read since most were written */
    char may_leave; /* whether any were read since rounded values last left */
    Index read_end; /* the byte after the element that was last read alone, or 0 */
    uint64_t used_at; /* this thread's tally of those, at that read */
    struct {
        double size;
        uint32_t count; /* one more than their depth, or 0 if that is to be ignored */
    } left;             /* values that may have come of these, and are now plain ones */
} History;

typedef struct Buffer {
    PyObject_HEAD
    PyArrayObject *plain; /* all the values, in C order, while resident */
    Table *storage;       /* while blocked */
    PyObject *streams;    /* of a resident buffer, until it is next written */
    PyObject *snapshots;  /* a set of those who must be told before a write */
    History *history;     /* if writes lose anything */
    Lineage lineage;      /* if they don't */
    int statements;       /* under way in Python, which small writes must wait for */
    int writers;          /* in NumPy, perhaps without the GIL */
    int credit;           /* the hits left before Python is asked whether to stay blocked */
    char writes_slowly;   /* whether only Python can round or encode as a write must */
    struct Loan {
        int aliases; /* of `plain`, that loans.c has given out */
        PyObject *before, *streams;
    } loan;
    unsigned long long used;
    Index pooled; /* its bytes in the pool, whose members form a ring */
    struct Buffer *older, *newer;
    struct Array *latest_row; /* borrowed */
} Buffer;

enum { INLINE_AXES = 4 };

typedef struct Array {
    PyObject_HEAD
    Buffer *buffer;
    PyObject *base, *layout;
    PyObject *lent; /* a list of ndarrays whose memory must last as long as this array */
    PyArray_Descr *dtype;
    Index offset, size, *shape, *strides;
    int rank;
    char writeable, locked;
    struct Occasion {
        Index row;
        void *frame;
        int instruction;
    } occasion;
    Index inline_axes[2 * INLINE_AXES];
} Array;

extern PyTypeObject HistoryType, BufferType, ArrayType;

static inline Index nbytes_of(const Array *array) {
    return array->size * PyDataType_ELSIZE(array->dtype);
}

/* buffer.c */

/* The most bytes that NumPy is handed at once. array/limits.py says why. */
typedef struct {
    Index small, fused, whole, product, pool;
    int rounds; /* whether the tolerance option is set */
} Limits;

typedef struct {
    PyTypeObject *array, *buffer;
    PyObject *layout, *scoped_options, *process_options, *limits_in_force, *functions;
} Setup;

extern Setup setup;

/* Most objects that are asked about are of the usual class, or of a builtin one. */
#define is_array(object) has_array_type(Py_TYPE(object))

static inline int has_array_type(PyTypeObject *type) {
    return type == setup.array || type == &ArrayType ||
           (type->tp_flags & Py_TPFLAGS_HEAPTYPE && PyType_IsSubtype(type, &ArrayType));
}

const Limits *current_limits(void);
void forget_limits(void);
Buffer *new_resident(PyArrayObject *plain);
/* Let Python make room in the pool, if it has overflowed. */
int settle(Buffer *buffer);
/* Return whether a write may go ahead without Python. If so, the streams are dropped. */
int begin_write(Buffer *buffer);
PyObject *pooled_buffers(PyObject *module, PyObject *unused);
PyObject *pooled_bytes(PyObject *module, PyObject *unused);

/* array.c */

Array *new_view(Array *parent, Index offset, int rank, const Index *shape, const Index *strides);
/* Take the result of a NumPy call, and return it as a new array if it can be one. */
PyObject *wrap(PyObject *result, Lineage lineage);
int map_of(const Array *array, const Index *shape, int rank, Index itemsize, Map *map);
PyArrayObject *plain_view(Array *array, int writeable);
/* Return the values in an ndarray, which is the buffer's own if that is resident. */
PyArrayObject *values_of(Array *array);
PyObject *call_python(PyObject *self, const char *method, PyObject *first, PyObject *second,
                      PyObject *third);

/* loans.c */

extern PyBufferProcs buffer_loans;
PyObject *use_loans(PyObject *module, PyObject *arguments);
PyObject *count_loans(PyObject *module, PyObject *unused);
/* Return the bytes of a buffer that is lent natively, as one more alias; or else None. */
PyObject *share_loan(Buffer *buffer, PyObject *unused);
/* Return an ndarray that aliases an array, or NULL without an error if Python must decide. */
PyObject *lend_natively(Array *array);
int caller_may_need_ndarrays(void);

/* cached_points.c */

/* Let Python ask now and then whether the array should stay blocked. */
int count_use(Array *array);
/* Return the values at a key of points, or NULL without an error if any isn't cached. */
PyObject *read_cached_points(Array *array, PyObject *parts);
/* Have the points' blocks cached, and then write them. Each returns 1, 0 if Python must, or -1. */
int ready_points(Array *array, PyObject *parts);
int write_cached_points(Array *array, PyObject *parts, PyObject *value, Lineage lineage);

/* indexing.c */

PyObject *get_item(Array *array, PyObject *key);
int set_item(Array *array, PyObject *key, PyObject *value);
/* Store values of the array's shape and dtype, contiguous and free to be changed.
 * Return 1 if done, 0 if Python must, or -1. */
int store_values(Array *array, PyArrayObject *values, Lineage lineage);
/* The same, for a lossy array, as a selection of the values that differ from its own. */
int store_changes(Array *array, PyObject *values, Lineage lineage);
int can_store(Array *array);

/* direct.c */

/* `Direct` of array/limits.py: how a function may be handed over. */
enum {
    WRAPS = 1,
    FUSES = 2,
    BROADCASTS = 4,
    MULTIPLIES = 8,
    OUTER = 16,
    ROUNDS = 32,
    UPDATES = 64,
    VIEWS = 128,
    MIMICS = 256,
    OF_FIRST = 512,
    COPIES = 1024,
    TRUSTED = 2048,
    FOLDS = 4096,
    CHOOSES = 8192,
    ADDS = 1 << 20, /* these two are not in Python */
    AT = 1 << 21,
};

int mode_of(PyObject *function); /* or -1 */
int lineage_mode(PyObject *function); /* ADDS or CHOOSES, if it is such a ufunc */
Index largest_for(const Limits *limits, int mode);
int is_at_hand(PyObject *operand, Index largest);
double broadcast_bytes(PyObject *const *operands, Index count);
double product_bytes(PyObject *const *operands, int *mode);
double outer_bytes(PyObject *const *operands);
/* Take NumPy's result, and return it as the kind of array that `mode` says. */
PyObject *finished(PyObject *result, PyObject *const *operands, Index count, int mode);

extern PyNumberMethods array_operators;
PyObject *compare_arrays(PyObject *left, PyObject *right, int operation);
PyObject *array_ufunc(PyObject *self, PyObject *const *arguments, Index count, PyObject *names);
/* Return the operand as NumPy should see it, or NULL without an error if it can't be. */
PyObject *unwrapped(PyObject *operand, Index largest);
/* Return a list of numbers as an ndarray, of `dtype` if that is given, or else NULL and no error. */
PyObject *unlisted(PyObject *value, PyArray_Descr *dtype, int most_axes);

/* calls.c */

PyObject *array_function(PyObject *self, PyObject *const *arguments, Index count);
PyObject *array_method(PyObject *self, PyObject *const *arguments, Index count);
/* Take the arguments of `__array_ufunc__`, and the mode of a plain call or else -1. Return NULL
 * without an error if Python must make the call. */
PyObject *call_ufunc_method(PyObject *const *arguments, Index total, PyObject *names, int mode,
                            int adds);

/* temporaries.c */

/* Return whether an operator's operand is an ndarray of over `least` bytes that nothing else has. */
int is_temporary(PyObject *operand, Index least);

/* lineage.c */

enum { FEW_ELEMENTS = 4096 }; /* more are a plane of data, not the state of a recurrence */

static inline uint32_t one_more(uint32_t count) { return count + (count < UINT32_MAX); }

typedef struct {
    uint64_t elements;
    uint32_t depth;
} Departure;

Area area_of(const History *history, const Array *array);
int overlap(const Area *first, const Area *second);
int has_written(const History *history, const Array *array);
uint32_t depth_in(const struct Past *past, const Area *area);
/* Return the lineage of an operation's result, and take note that its operands were used. */
Lineage lineage_of_all(PyObject *const *operands, Index count, int mode);
/* Give a result its lineage, or count it as having left if it can't carry one. */
PyObject *traced(PyObject *result, Lineage lineage);
void note_leaving(const Array *array, Index size);
/* Return how many values have left since the tally was `elements`, and their greatest depth. */
Departure departed_since(uint64_t elements);
/* Take note of a write to a lossless array. */
void absorb(Array *target, Lineage lineage, int is_complete);
PyObject *lineage_of(PyObject *module, PyObject *arguments);
PyObject *lineage_tuple(Lineage lineage);
int read_lineage(PyObject *tuple, Lineage *lineage);

/* survey.c */

enum { FEW_STEPS = 8 }; /* a field this small has no scale of its own to keep */
enum { LEAST_SHIFT = 3, MOST_RATIO_BITS = 64 };

/* Contiguous floats of `size` bytes: those of a write, and those that they replace, if known. */
typedef struct {
    const char *new, *old;
    Index count;
    int size;
    char is_selection; /* whether they go through a mask or an index array */
    char is_repeated;  /* whether `new` is one number from outside, which stands for all */
    const struct Ratios *ratios; /* of all the values, if these are a sample */
} Values;

typedef struct {
    double least, most;
} Extent;

/* Of finite values that aren't fills. */
typedef struct {
    Extent new, old, change;
    uint64_t fingerprint;
} Survey;

/* Counts of the values that a write changes much. */
typedef struct Ratios {
    Index shrunk[MOST_RATIO_BITS + 1], grown, grown_bits, born;
    Index signs[2];     /* kept, and changed */
    Index alike, alien; /* of all: those that keep their sign, and that get another or a first */
} Ratios;

static inline double magnitude(Extent extent) { return fmax(0, fmax(extent.most, -extent.least)); }

static inline Index nbytes_in(const History *history) {
    return product(history->shape, history->rank) * history->itemsize;
}

Survey survey_values(const History *history, Values values, int is_foreign);
void compare_values(const History *history, Values values, int goes_on, Ratios *ratios);
int may_have_fills(const History *history, const Survey *survey);

/* history.c */

/* Values that are all scaled down keep about as many steps as they had. */
void follow_scale(History *history, double before, double size);
/* Return whether a write may go on scaling down what the last one did. */
int goes_on_spreading(const History *history, const Area *area, int is_selection);
/* Choose `amount` for a write and take note of it, or return 0 if that needs the old values. */
int record_write(History *history, const Array *target, Lineage lineage, Values values,
                 const Survey *survey);
