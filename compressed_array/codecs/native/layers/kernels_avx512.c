#include "kernels.h"

#ifdef __x86_64__
#include "../avx512.h"

#include "kernel_loops.h"

END_OF_PATH

const Kernels avx512_kernels = ALL_KERNELS;
#endif
