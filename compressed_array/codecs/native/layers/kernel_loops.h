/* The functions of kernels.h, written once. A path's header comes before this. */

#include "../differences.h"
#include "../parts.h"
#include "byte_loops.h"
#include "lane_loops.h"
#include "float_loops.h"

#define ALL_KERNELS                                                                             \
    {range_of, narrow, widen, cost_of, subtract_lagged, accumulate_lagged, split_bytes,         \
     join_bytes, entropy_of, pack_planes, unpack_planes, group_bytes, ungroup_bytes,            \
     write_codes, read_codes, total_of, mark_outside, mark_equal, mark_changes, find_marks,     \
     fill_marked, fill_runs, to_lattice, from_lattice, to_nudges, from_nudges, order_floats,    \
     swap_bytes, to_singles, to_doubles}
