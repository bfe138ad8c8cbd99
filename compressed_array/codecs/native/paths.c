/* The choice of instruction set, made at run time. */
#include "quantize.h"

extern const Path avx512_path, avx2_path, portable_path;

const Path *current_path;

const Path *supported_path(int index) {
    const Path *paths[3];
    int count = 0;
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    int avx2 = HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt");
    if (avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") &&
        HAS("avx512vbmi2") && HAS("gfni"))
        paths[count++] = &avx512_path;
    if (avx2) paths[count++] = &avx2_path;
#endif
    paths[count++] = &portable_path;
    return index >= 0 && index < count ? paths[index] : NULL;
}
