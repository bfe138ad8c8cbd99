#include "layers/kernels.h"
#include "quantize.h"

#ifdef __x86_64__
#include "avx2.h"

#include "algorithm.h"

END_OF_PATH

const Path avx2_path = {
    "avx2", encode, decode, pick, is_on_step, summarize, multiply, round_window, &avx2_kernels};
#endif
