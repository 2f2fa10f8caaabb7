// A launch's grid and blocks, by the rules that all GPU back ends share.
#pragma once

#include "variant.hpp"

namespace pkport::gpu {

struct Geometry {
  i64 grid_x = 1, grid_y = 1, block_x = 1, block_y = 1;
  i64 scratch[2] = {};  // bytes for each block: shared memory, and a team's level 1

  i64 blocks() const { return grid_x * grid_y; }
};

// What a device allows one kernel. The counts of threads are powers of two.
struct Limits {
  i64 least_threads, most_threads;  // in a block
  i64 shared_bytes;                 // for a block's scratch or bins
  i64 grid_x, grid_y;               // beyond these, the kernel loops
};

inline i64 divide_up(i64 total, i64 size) {
  return std::max<i64>(total / size + (total % size != 0), 1);
}

// The first of `least`, twice that, and so on, to reach `count` or `most`.
inline i64 power_of_two_from(i64 count, i64 least, i64 most) {
  while (least < std::min(count, most)) least *= 2;
  return least;
}

// x runs along the innermost axis, and y along all the others. A grid `is_capped` at the shape's
// `blocks` where each block must hand in a total or private bins.
Geometry arrange_grid(const GpuVariant& variant, const Domain& domain, const Limits& limits,
                      bool is_capped);

// x runs along a thread's lanes, and y along the team's threads. Also stores the team's size, which
// may have been AUTO, in the words.
Geometry arrange_teams(const GpuVariant& variant, Packed& packed, const Domain& domain,
                       const Limits& limits);

// The shared memory for private bins, or 0 where `blocks` copies would not fit or not pay.
i64 bin_bytes(const GpuVariant& variant, const Packed& packed, i64 items, i64 blocks, i64 room);

}  // namespace pkport::gpu
