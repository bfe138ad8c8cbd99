#include "kernels.h"

#ifdef __x86_64__
#include "../avx2.h"

#include "kernel_loops.h"

END_OF_PATH

const Kernels avx2_kernels = ALL_KERNELS;
#endif
