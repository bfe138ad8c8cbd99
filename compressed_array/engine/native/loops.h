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

/* A sweep writes a program's results to a box of the target's blocks, padded to three axes. */

/* Along one axis: `count` elements from `start` in a block, and their `place` in a tile. */
typedef struct {
    int64_t block, side, start, count, place;
} Cut;

/* A tuple of bytes, their tags (0 for a block never written), and what decoding them has cost. */
typedef struct {
    uintptr_t streams;
    const uint8_t *tags;
    size_t decodes, bytes_read;
    double seconds;
} Blocks;

/* The box of blocks that one source supplies. Along each axis, the target's nth block needs the
 * cuts from first_cuts[n] up to first_cuts[n + 1]. Block b is decoded into slot b % slots. */
typedef struct {
    Blocks blocks;
    int64_t counts[3], margin[3];
    const Cut *cuts[3];
    const int64_t *first_cuts[3];
    int64_t slots, *held;
    uint8_t *ring, *tile;
} Input;

typedef struct {
    int64_t input, shift[3];
} Operand;

typedef struct {
    uintptr_t codec; /* the address of its Path */
    int mode, amount, heeded, input_count, operand_count;
    const Program *program;
    Input *inputs;
    const Operand *operands;
    int64_t counts[3], block_bytes, first_block;
    const Cut *cuts[3];
    uint8_t *result, *block;
    Blocks old;
    double encode_seconds;
} Sweep;

/* As the codec's batch_encode. `old` has the present streams of the box's blocks, from
 * `first_block` on. A length of 0 leaves a block to the caller: it met an error that is
 * `heeded`, or a stream that isn't decoded here, or it didn't shrink. */
size_t sweep_blocks(void *work, size_t first, uintptr_t old, Sweep *sweep, int64_t *lengths);
