/* The native half of an array: a view of a buffer, and all that can be done without Python. */
#include "engine.h"

/* What values have been through, so that a write knows how finely to round them. */
typedef struct {
    uint32_t depth;  /* the most roundings in turn that lie behind any of them */
    uint32_t births; /* how many of those were first writes */
    char is_foreign; /* some came from where that can't be known, such as an ndarray */
    char is_rounded; /* some came from a lossy array */
} Lineage;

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
        double least, most; /* values between these are known not to be fill values */
        uint64_t fingerprint;
        char was_altered;
    } past;
    int amount;    /* of the latest write's rounding */
    char is_fresh; /* whether that write was of new data */
    uint32_t escaped; /* the greatest depth of few values that may have left as plain ones */
    uint32_t exported; /* that of any which have become an ndarray since the latest write */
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

/* indexing.c */

PyObject *get_item(Array *array, PyObject *key);
int set_item(Array *array, PyObject *key, PyObject *value);
/* Store values of the array's shape and dtype, contiguous and free to be changed.
 * Return 1 if done, 0 if Python must, or -1. */
int store_values(Array *array, PyArrayObject *values, Lineage lineage);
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
};

int mode_of(PyObject *function); /* or -1 */
Index largest_for(const Limits *limits, int mode);
int is_at_hand(PyObject *operand, Index largest);
double broadcast_bytes(PyObject *const *operands, Index count);
double product_bytes(PyObject *const *operands, int *mode);
double outer_bytes(PyObject *const *operands);
Lineage lineage_of_all(PyObject *const *operands, Index count);
/* Take NumPy's result, and return it as the kind of array that `mode` says. */
PyObject *finished(PyObject *result, PyObject *const *operands, Index count, int mode);
PyObject *traced(PyObject *result, Lineage lineage);

extern PyNumberMethods array_operators;
PyObject *compare_arrays(PyObject *left, PyObject *right, int operation);
PyObject *array_ufunc(PyObject *self, PyObject *const *arguments, Index count, PyObject *names);
/* Return the operand as NumPy should see it, or NULL without an error if it can't be. */
PyObject *unwrapped(PyObject *operand, Index largest);

/* calls.c */

PyObject *array_function(PyObject *self, PyObject *const *arguments, Index count);
PyObject *array_method(PyObject *self, PyObject *const *arguments, Index count);
/* Take the arguments of `__array_ufunc__`, and the mode of a plain call or else -1. Return NULL
 * without an error if Python must make the call. */
PyObject *call_ufunc_method(PyObject *const *arguments, Index total, PyObject *names, int mode);

/* temporaries.c */

/* Return whether an operator's operand is an ndarray of over `least` bytes that nothing else has. */
int is_temporary(PyObject *operand, Index least);

/* history.c */

typedef struct {
    double least, most;
} Extent;

/* Of finite values that aren't fills. */
typedef struct {
    Extent new, old, change;
    uint64_t fingerprint;
    Index count;
    char has_new, has_old;
} Survey;

void note_read(const Array *array, int is_one_element);
/* Note that an array's values, or those of any in a tuple, went into an ndarray. */
void note_export(PyObject *operand);
void note_result(PyObject *result, PyObject *const *operands, Index count);
/* Prepare for `target *= factor`, or for a division. */
int note_factor(PyObject *target, PyObject *factor, int divides);
void add_lineage(Lineage *lineage, PyObject *operand);
PyObject *lineage_of(PyObject *module, PyObject *operands);
PyObject *lineage_tuple(Lineage lineage);
int read_lineage(PyObject *tuple, Lineage *lineage);
Survey blank_survey(void);
void survey_values(const History *history, const char *new, const char *old, Index count, int size,
                   int is_foreign, Survey *survey);
int may_have_fills(const History *history, const Survey *survey);
int amount_for_selection(const History *history, const Survey *survey);
/* Choose `amount` for a write and take note of it, or return 0 if that needs the old values. */
int record_write(History *history, const Array *target, Lineage lineage, const Survey *survey);
