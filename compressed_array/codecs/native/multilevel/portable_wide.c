/* The multilevel codec's loops for any processor, in 32 bits. */
#include "piece.h"

#define LANE_BITS 32
#include "kernels.h"

const Kernels multilevel_portable_wide = {encode_piece, decode_piece};
