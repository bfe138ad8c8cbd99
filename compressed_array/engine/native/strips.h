/* Running a Program on contiguous values, a strip at a time. */
#include <fenv.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "loops.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

/* Strips of all slots together stay in the L1 cache. */
enum { STRIP_BYTES = 2048 };

typedef struct {
    _Alignas(64) char memory[MAX_SLOTS][STRIP_BYTES];
    char *slots[MAX_SLOTS];
} Strips;

/* Return strips to `free`, with the constants after `array_count` slots; or NULL. */
Strips *new_strips(const Program *program, int array_count);
/* Run the program on the first `count` values of the slots. */
void run_strip(const Program *program, char **slots, ptrdiff_t count);
/* The floating-point errors since feclearexcept. */
int errors_met(void);
