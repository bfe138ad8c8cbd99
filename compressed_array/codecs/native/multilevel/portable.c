/* The multilevel codec's loops for any processor, in 16 bits. */
#include "piece.h"

#define LANE_BITS 16
#include "kernels.h"

const MultilevelPath multilevel_portable = MULTILEVEL_PATH(multilevel_portable_wide);
