#include "layers/kernels.h"
#include "quantize.h"

#include "portable.h"

#include "algorithm.h"

const Path portable_path = {
    "portable", encode, decode, pick, is_on_step, summarize, multiply, round_window, &portable_kernels};
