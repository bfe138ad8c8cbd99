/* The codec, written once and compiled for each path. A path's header, such as avx2.h, defines:
 *
 *   running_sum(size, v)            each lane plus all lanes before it
 *   spread_last(size, v)            the last lane in every lane
 *   sum_bytes(v)                    in each 64-bit lane, if the sum is under 256
 *   is_zero(v)
 *   pack_chunk(bytes, widths, out)  write 8 widths and their planes; may scribble on 64 bytes
 *   unpack_chunk(in, widths, bytes) the reverse; may read 64 bytes
 *
 * Each header uses only those above it. */

#include "rows.h"
#include "rounding.h"
#include "packing.h"
#include "differences.h"
#include "prediction.h"
#include "header.h"
#include "multiples.h"
#include "survey.h"
#include "split.h"
#include "encode.h"
#include "decode.h"
#include "summarize.h"
#include "multiply.h"
