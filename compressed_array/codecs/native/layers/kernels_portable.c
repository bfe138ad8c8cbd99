#include "../portable.h"
#include "kernels.h"

#include "kernel_loops.h"

const Kernels portable_kernels = ALL_KERNELS;
