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

/* A batch function, as in the codec's batch.h; `decode` is the address of its batch_decode.
 * Each job is ((stream,), (block,), (values, block), sums), all contiguous. The block is decoded,
 * the program if there is one makes the values, and their middle axis of three is added to the
 * float64 sums. `errors` gathers what run_program returns, and UNSUITED if a sum met an error. */
size_t sum_blocks(void *work, size_t first, uintptr_t jobs, uintptr_t decode,
                  const Program *program, int *errors);
