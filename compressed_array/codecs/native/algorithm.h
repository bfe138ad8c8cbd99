/* The codec, written once and compiled for each path. A path's header, such as avx2.h, defines:
 *
 *   running_sum(size, span, v)      each lane plus those a multiple of `span` bytes before it
 *   spread_last(size, v)            the last lane in every lane
 *   load_apart(from, gap)           a vector whose pieces of 16 bytes lie `gap` apart, unless it
 *                                   has 64 bytes: then `zip` takes a size of 16 too
 *   store_apart(to, gap, v)         the reverse
 *   load_widened(size, from)        16-bit lanes as ones of `size`, 4 or 8, with zeros on top
 *   zip(size, a, b, out)            two vectors with the lanes of each piece of `a` and `b` in turn
 *   sum_bytes(v)                    in each 64-bit lane, if the sum is under 256
 *   is_zero(v)
 *   pack_chunk(bytes, widths, out)  write 8 widths and their planes; may scribble on 64 bytes
 *   unpack_chunk(in, widths, bytes) the reverse; may read 64 bytes
 *
 * Each header uses only those above it. */

#include "parts.h"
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
