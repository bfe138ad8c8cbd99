/* The multilevel codec's loops, written once and compiled for each path and LANE_BITS.
 * Each header uses only those above it. */

#include "lanes.h"
#include "fields.h"
#include "passes.h"
#include "queues.h"
#include "entropy.h"
#include "decode.h"
#include "fit.h"
#include "encode.h"
#if LANE_BITS == 16
#include "scans.h"
static const Kernels kernels = {encode_piece, decode_piece};
#endif
