/* The fixed tANS tables of the multilevel codec, and the encoder's choice among them.
 * A table's symbols stand for tuples of residuals, so that each step decodes several. */
#ifndef MULTILEVEL_TABLES_H
#define MULTILEVEL_TABLES_H

#include <stdint.h>

enum {
    STATES = 4, /* take turns, so that the processor can overlap them */
    STATE_BITS = 11,
    SLOTS = 1 << STATE_BITS,
    ESCAPE = 0, /* the symbol for a tuple that has none of its own */
    SPREADS = 3,
    SCALES = 102,
    MODELS = SCALES * SPREADS,
    TOKENS = 128, /* magnitudes 0 to 7, then four to an octave */
};

/* The greatest magnitude in a table of pairs, or of fours. */
static inline int reach_of(int arity) { return arity == 2 ? 10 : 3; }

/* A tuple's index has a digit for each residual; the two extreme digits stand for all beyond. */
static inline int radix_of(int arity) { return 2 * reach_of(arity) + 3; }

typedef struct {
    uint8_t bits, symbol;
    uint16_t next; /* plus the bits read */
} Entry;

typedef struct {
    uint32_t bit_bias;  /* plus the state, over 2**16: how many of the state's bits go out */
    int32_t first_slot; /* less the symbol's count of slots */
} Recipe;

typedef struct {
    int arity, escape_order;
    int16_t tuples[256][4];
    Entry entries[SLOTS];
    Recipe recipes[256];
    uint16_t slots[SLOTS];          /* each symbol's in turn, plus SLOTS */
    uint8_t symbols[9 * 9 * 9 * 9]; /* by index */
} Table;

/* A model's residuals have this many low bits stored as they are, and the rest coded by a table. */
int low_bits_of(int model);

/* Thread-safe; a table is built when it is first asked for. */
const Table *table_of(int model);

/* Return the model under which these counts of tokens take the fewest bits. */
int cheapest_model(const uint32_t counts[TOKENS]);

#endif
