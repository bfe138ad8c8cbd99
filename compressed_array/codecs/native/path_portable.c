#include "layers/kernels.h"
#include "quantize.h"

#include "portable.h"

#include "algorithm.h"

const Path portable_path = {
    "portable", encode, decode, pick, summarize, multiply, round_window, &portable_kernels};
