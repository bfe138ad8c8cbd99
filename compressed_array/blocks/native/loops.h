/* Loops over ndarrays that would otherwise take the GIL back between small pieces of work.
 * cffi reads this file, so it has no preprocessor lines.
 *
 * Arrays come in tuples, passed by address. The caller keeps them alive, and checks that they
 * are ndarrays of one dtype. */

/* Copy each source to the target of its shape; no two may overlap. */
void copy_all(uintptr_t targets, uintptr_t sources, size_t itemsize);

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATE, ABSOLUTE, SQRT };
enum { DIVIDE_BY_ZERO = 1, OVERFLOWED = 2, UNDERFLOWED = 4, INVALID = 8, UNSUITED = 16 };
enum { MAX_SLOTS = 48 };

/* Slots are numbered: the result, the other arrays, the constants, then temporaries.
 * An instruction never writes a slot that it reads. */
typedef struct {
    uint8_t operation, result, left, right;
} Instruction;

typedef struct {
    const Instruction *code;
    const double *constants;
    int length, constant_count, itemsize;
} Program;

/* Run float arithmetic on arrays that broadcast to the first, which takes the result.
 * Return the floating-point errors met, or UNSUITED if nothing was done. */
int run_program(const Program *program, uintptr_t arrays);
