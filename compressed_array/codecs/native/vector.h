/* Typed access to memory and vectors. A path defines VECTOR_BYTES before including this.
 *
 * A `size` argument is a lane's or float's bytes. It is a constant wherever speed matters, so
 * that each INLINE function is compiled once for each size. */

#ifdef __NO_INLINE__ /* a sanitized build, which would take long to compile */
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#define OUTLINE static __attribute__((noinline))
#define ALIGNED __attribute__((aligned(64)))

/* Call `function` with a constant lane size as its first argument. */
#define BY_LANE(size, function, ...)          \
    ((size) == 2   ? function(2, __VA_ARGS__) \
     : (size) == 4 ? function(4, __VA_ARGS__) \
                   : function(8, __VA_ARGS__))
#define BY_SIZE(size, function, ...) \
    ((size) == 1 ? function(1, __VA_ARGS__) : BY_LANE(size, function, __VA_ARGS__))
#define BY_FLOAT(size, function, ...) \
    ((size) == 4 ? function(4, __VA_ARGS__) : function(8, __VA_ARGS__))

enum { GROUP = 8, CHUNK = 64 }; /* values that share a width, and that are packed at once */

#define ANYWHERE __attribute__((may_alias, aligned(1)))
typedef uint16_t ANYWHERE any_u16;
typedef uint32_t ANYWHERE any_u32;
typedef uint64_t ANYWHERE any_u64;
typedef float ANYWHERE any_f32;
typedef double ANYWHERE any_f64;

typedef uint8_t Vector8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t ANYWHERE AnyVector __attribute__((vector_size(VECTOR_BYTES)));

INLINE Vector load(const uint8_t *from) { return *(const AnyVector *)from; }
INLINE void store(uint8_t *to, Vector v) { *(AnyVector *)to = v; }

#define LANEWISE(size, operation)                  \
    ((size) == 1   ? (Vector)(operation(Vector8))  \
     : (size) == 2 ? (Vector)(operation(Vector16)) \
     : (size) == 4 ? (Vector)(operation(Vector32)) \
                   : (Vector)(operation(Vector)))

#define ADD(Lanes) (Lanes) a + (Lanes)b
INLINE Vector add(int size, Vector a, Vector b) { return LANEWISE(size, ADD); }

#define SUBTRACT(Lanes) (Lanes) a - (Lanes)b
INLINE Vector subtract(int size, Vector a, Vector b) { return LANEWISE(size, SUBTRACT); }

/* 0, -1, 1, -2, ... become 0, 1, 2, 3, ... */
#define ZIGZAG(Lanes) ((Lanes)v << 1) ^ -((Lanes)v >> (8 * sizeof((Lanes){0}[0]) - 1))
INLINE Vector zigzag(int size, Vector v) { return LANEWISE(size, ZIGZAG); }

#define UNZIGZAG(Lanes) ((Lanes)v >> 1) ^ -((Lanes)v & 1)
INLINE Vector unzigzag(int size, Vector v) { return LANEWISE(size, UNZIGZAG); }

/* The byte shuffle that spreads the last lane of each 16 bytes. */
INLINE int64_t last_lane_bytes(int size) {
    if (size == 1) return 0x0F0F0F0F0F0F0F0F;
    return size == 2 ? 0x0F0E0F0E0F0E0F0E : size == 4 ? 0x0F0E0D0C0F0E0D0C : 0x0F0E0D0C0B0A0908;
}

INLINE uint64_t get(int size, const uint8_t *values, size_t i) {
    return size == 1   ? values[i]
           : size == 2 ? ((const any_u16 *)values)[i]
           : size == 4 ? ((const any_u32 *)values)[i]
                       : ((const any_u64 *)values)[i];
}

INLINE int64_t get_signed(int size, const uint8_t *values, size_t i) {
    uint64_t value = get(size, values, i);
    if (size == 1) return (int8_t)value;
    return size == 2 ? (int16_t)value : size == 4 ? (int32_t)value : (int64_t)value;
}

INLINE void set(int size, uint8_t *values, size_t i, uint64_t value) {
    if (size == 1) values[i] = (uint8_t)value;
    if (size == 2) ((any_u16 *)values)[i] = (uint16_t)value;
    if (size == 4) ((any_u32 *)values)[i] = (uint32_t)value;
    if (size == 8) ((any_u64 *)values)[i] = value;
}

typedef union {
    float value;
    uint32_t bits;
} Single;
typedef union {
    double value;
    uint64_t bits;
} Double;

INLINE uint64_t bits_of(int size, double value) {
    return size == 4 ? (Single){.value = (float)value}.bits : (Double){.value = value}.bits;
}

INLINE double value_of(int size, uint64_t bits) {
    return size == 4 ? (Single){.bits = (uint32_t)bits}.value : (Double){.bits = bits}.value;
}

INLINE int mantissa_bits(int size) { return size == 4 ? 23 : 52; }
INLINE uint64_t sign_bit(int size) { return (uint64_t)1 << (8 * size - 1); }
INLINE double power_of_two(int exponent) { return value_of(8, (uint64_t)(1023 + exponent) << 52); }

INLINE double last_place(int size, double value) {
    return value_of(8, bits_of(8, value) & (uint64_t)2047 << 52) *
           power_of_two(-mantissa_bits(size));
}

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

/* Return a place below `count`. Successive places spread evenly, and in step with no axis. */
INLINE size_t scattered(size_t turn, size_t count) {
    return (size_t)((uint64_t)(uint32_t)(turn * 2654435769u) * count >> 32);
}
