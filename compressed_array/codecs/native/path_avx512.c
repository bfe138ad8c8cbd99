#include "layers/kernels.h"
#include "quantize.h"

#ifdef __x86_64__
#include "avx512.h"

#include "algorithm.h"

END_OF_PATH

const Path avx512_path = {
    "avx512", encode, decode, pick, is_on_step, summarize, multiply, round_window, &avx512_kernels};
#endif
