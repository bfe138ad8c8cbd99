/* Casts between the plain numeric dtypes. NumPy keeps its own private, and they too are C's. */
#include "program.h"

typedef npy_bool Bool;

#define EACH_TARGET(DO, from) \
    DO(from, int8_t) DO(from, uint8_t) DO(from, int16_t) DO(from, uint16_t) DO(from, int32_t) \
    DO(from, uint32_t) DO(from, int64_t) DO(from, uint64_t) DO(from, float) DO(from, double)

#define LOOP(name, from, to, statement)                                            \
    static void name(const char *restrict values, char *restrict out, Index count) { \
        for (Index i = 0; i < count; i++) {                                        \
            from value = ((const from *)values)[i];                                \
            to *result = (to *)out;                                                \
            statement;                                                             \
        }                                                                          \
    }

#define READ(from, value) (__builtin_strcmp(#from, "Bool") ? value : value != 0)
#define TO_REAL(from, to) LOOP(from##_to_##to, from, to, result[i] = (to)READ(from, value))
#define TO_COMPLEX(from, to)                                                                       \
    LOOP(from##_to_complex_##to, from, to, result[2 * i] = (to)READ(from, value);                  \
         result[2 * i + 1] = 0)
#define NAME(from, to) from##_to_##to,

#define FROM(from)                                                                                 \
    LOOP(from##_to_Bool, from, Bool, result[i] = value != 0)                                       \
    EACH_TARGET(TO_REAL, from)                                                                     \
    TO_COMPLEX(from, float)                                                                        \
    TO_COMPLEX(from, double)                                                                       \
    static Cast *const from_##from[] = {from##_to_Bool,                                            \
                                        EACH_TARGET(NAME, from) from##_to_complex_float,           \
                                        from##_to_complex_double};

FROM(Bool) FROM(int8_t) FROM(uint8_t) FROM(int16_t) FROM(uint16_t) FROM(int32_t) FROM(uint32_t)
FROM(int64_t) FROM(uint64_t) FROM(float) FROM(double)

static void widen_complex(const char *values, char *out, Index count) {
    float_to_double(values, out, 2 * count);
}

static void narrow_complex(const char *values, char *out, Index count) {
    double_to_float(values, out, 2 * count);
}

enum { FIRST_FLOAT = 9, FIRST_COMPLEX = 11 };

static int place_of(const PyArray_Descr *dtype) {
    Index size = PyDataType_ELSIZE(dtype);
    switch (dtype->kind) {
    case 'b': return 0;
    case 'i':
    case 'u': return 1 + 2 * __builtin_ctzl(size) + (dtype->kind == 'u');
    case 'f': return size == 4 || size == 8 ? FIRST_FLOAT + (size == 8) : -1;
    case 'c': return size == 8 || size == 16 ? FIRST_COMPLEX + (size == 16) : -1;
    default: return -1;
    }
}

Cast *find_cast(const PyArray_Descr *source, const PyArray_Descr *target) {
    static Cast *const *const casts[] = {from_Bool,    from_int8_t,   from_uint8_t, from_int16_t,
                                         from_uint16_t, from_int32_t, from_uint32_t, from_int64_t,
                                         from_uint64_t, from_float,   from_double};
    int from = place_of(source), to = place_of(target);
    if (from < 0 || to < 0 || (from >= FIRST_COMPLEX && (to < FIRST_COMPLEX || to == from)))
        return NULL;
    return from < FIRST_COMPLEX ? casts[from][to] : to > from ? widen_complex : narrow_complex;
}
