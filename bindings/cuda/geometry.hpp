// The grid and the blocks of a launch. The skeletons in codegen/templates count on these rules.
#pragma once

#include "variant.hpp"

namespace pkport::cuda {

struct Geometry {
  i64 grid_x = 1, grid_y = 1, block_x = 1, block_y = 1;
  i64 scratch[2] = {};  // bytes for each block: shared memory, and a team's level 1
};

// x runs along a thread's lanes, and y along the team's threads.
Geometry arrange_teams(const CudaVariant& variant, const TeamShape& team, i64 league);

// A reduction's or a scan's blocks depend on the kernel and its range alone, so that it rounds
// alike on every card.
Geometry arrange(const CudaVariant& variant, const Packed& packed, const Box& box, i64 items);

}  // namespace pkport::cuda
