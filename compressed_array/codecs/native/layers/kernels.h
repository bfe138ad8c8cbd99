/* The layers' loops over whole blocks, compiled for each instruction set from kernel_loops.h. */
#ifndef KERNELS_H
#define KERNELS_H

#include <stddef.h>
#include <stdint.h>

enum { TRIAL_LANES = 32, COST_OF_A_BIT = 256, HUFFMAN_STREAMS = 4, LONGEST_CODE = 11 };
enum { NO_NUDGE = -(1 << 30) };

typedef struct {
    uint64_t least, most; /* of the lanes with their `flip` bits inverted */
    uint64_t varying;     /* the bits that aren't the same in all lanes */
} Range;

/* A lane less the one `lag` before it, or less half of that. A lag of 0 takes nothing away. */
typedef struct {
    size_t lag;
    int halved;
} Difference;

/* A residual less `base`, in zigzag code if it is `centred`. */
typedef struct {
    uint64_t base;
    int centred;
} Coding;

typedef struct {
    double shift, step, origin, snap;
    int divides;
} Lattice;

static inline double lattice_value(Lattice lattice, int divides, double index) {
    double place = index + lattice.shift;
    return divides ? place / lattice.step : place * lattice.step + lattice.origin - lattice.snap;
}

static inline double lattice_density(Lattice lattice) {
    return lattice.divides ? lattice.step : 1 / lattice.step;
}

/* Marks are bytes of 0 or 1. Those functions that take `padded` lanes may touch 64 bytes of zeros
 * before them and 512 bytes after them; the others keep to `count`. */
typedef struct Kernels {
    Range (*range)(int size, const uint8_t *lanes, size_t count, uint64_t flip);
    /* Write `((lane - base) >> shift) * factor`; return the largest, before it is narrowed. */
    uint64_t (*narrow)(int size, int narrow_size, const uint8_t *lanes, size_t count, uint64_t base,
                       int shift, uint64_t factor, uint8_t *out);
    /* Write `base + lane * factor`. */
    void (*widen)(int size, int narrow_size, const uint8_t *lanes, size_t count, uint64_t base,
                  uint64_t factor, uint8_t *out);

    /* Return the sum of the codes' logarithms, over TRIAL_LANES lanes from each start. */
    uint32_t (*cost)(int size, const uint8_t *padded, const uint32_t *starts, size_t trials,
                     Difference difference, Coding coding);
    void (*subtract)(int size, uint8_t *padded, size_t count, Difference difference);
    void (*accumulate)(int size, uint8_t *padded, size_t count, Difference difference);
    /* Write a list for each byte of the codes, `spacing` apart, in whole chunks. Return how many
     * lists aren't all zeros, or 1. */
    int (*split_bytes)(int size, const uint8_t *lanes, size_t count, Coding coding, uint8_t *bytes,
                       size_t spacing);
    /* Undo that for the lanes from `first` on. The lists can be read for a chunk past their end. */
    void (*join_bytes)(int size, const uint8_t *const *bytes, int levels, size_t first,
                       size_t count, Coding coding, uint8_t *out);

    /* Return the bits a byte that a sample with these 256 tallies suggests. */
    float (*entropy)(const uint16_t *tallies, uint32_t total);
    /* Widths are padded. Return the end of the planes, after which 64 bytes may be touched. */
    uint8_t *(*pack_planes)(const uint8_t *bytes, size_t count, uint8_t *widths, uint8_t *out);
    void (*unpack_planes)(const uint8_t *in, const uint8_t *widths, size_t count, uint8_t *bytes);
    /* Put the bytes, clipped to `bits` bits, several to a padded byte. */
    void (*group)(int bits, const uint8_t *bytes, size_t count, uint8_t *padded);
    void (*ungroup)(int bits, const uint8_t *padded, size_t count, uint8_t *bytes);
    /* Entries have a symbol's code above 8 bits of its length. Return the end of the bits. */
    uint8_t *(*write_codes)(const uint32_t *entries, const uint8_t *bytes, size_t count,
                            uint8_t *out);
    /* Entries have the symbol above 8 bits of its length. Move each stream's place on, in bits;
     * stop early if one passes `limit`. */
    void (*read_codes)(const uint16_t *entries, int longest, const uint8_t *in, size_t *places,
                       size_t limit, size_t count, uint8_t *bytes);

    /* No byte is over 8. */
    size_t (*sum_bytes)(const uint8_t *bytes, size_t count);
    /* Mark the lanes that, less `least`, exceed `span`. */
    void (*mark_outside)(int size, const uint8_t *lanes, size_t count, uint64_t least,
                         uint64_t span, uint8_t *marks);
    /* Mark the lanes whose `mask` bits are `bits`, keeping earlier marks. */
    void (*mark_equal)(int size, const uint8_t *lanes, size_t count, uint64_t mask, uint64_t bits,
                       uint8_t *marks);
    void (*mark_changes)(int size, const uint8_t *lanes, size_t count, uint8_t *marks);
    /* The marks are followed by 64 zeros, and `places` by room for 8 more. */
    void (*find_marks)(const uint8_t *marks, size_t count, uint32_t *places);
    void (*fill_marked)(int size, const uint8_t *marks, size_t count, uint64_t value, uint8_t *out);
    /* `starts` ends with the count of lanes. */
    void (*fill_runs)(int size, const uint32_t *starts, const uint8_t *values, size_t runs,
                      uint8_t *out);

    /* Write the nearest indices, cut to 31 bits, and mark the floats that aren't their values. */
    void (*to_lattice)(int size, const uint8_t *floats, size_t count, const Lattice *lattice,
                       uint8_t *indices, uint8_t *marks);
    void (*from_lattice)(int size, const uint8_t *indices, size_t count, const Lattice *lattice,
                         uint8_t *floats);
    /* Find the nudges that take the `nearest` floats to the others, or else NO_NUDGE. */
    void (*to_nudges)(int size, const uint8_t *floats, const uint8_t *nearest, size_t count,
                      double grid, int32_t *nudges);
    /* Nudge in place. Return whether all the floats were finite. */
    int (*from_nudges)(int size, uint8_t *floats, size_t count, double grid, const int32_t *nudges);
    /* Between floats and signed integers that rise with them. These two may work in place. */
    void (*order)(int size, const uint8_t *lanes, size_t count, int dropped, int undoing,
                  uint8_t *out);
    void (*swap_bytes)(int size, const uint8_t *lanes, size_t count, uint8_t *out);
    /* Return whether doubles became singles with no change. */
    int (*to_singles)(const uint8_t *doubles, size_t count, uint8_t *singles);
    void (*to_doubles)(const uint8_t *singles, size_t count, uint8_t *doubles);
} Kernels;

extern const Kernels avx512_kernels, avx2_kernels, portable_kernels;

#endif
