#include "geometry.hpp"

#include <cmath>

namespace pkport::gpu {
namespace {

i64 scratch_bytes(const TeamShape& team, int level, i64 size) {
  return ((team.scratch[level][0] + 15) & -16) + size * ((team.scratch[level][1] + 15) & -16);
}

}  // namespace

i64 bin_bytes(const GpuVariant& variant, const Packed& packed, i64 items, i64 blocks, i64 room) {
  i64 bytes = 0, bins = 0;
  for (int array : variant.binned) {
    const Packed::Span& span = packed.spans[array];
    if (span.bytes > room) return 0;
    bytes += (span.bytes + 15) & -16;
    bins += span.bytes >> span.size_shift;
  }
  return bytes <= room && 2 * bins * blocks <= items ? bytes : 0;
}

Geometry arrange_grid(const GpuVariant& variant, const Domain& domain, const Limits& limits,
                      bool is_capped) {
  const GpuVariant::Shape& wanted = variant.shape;
  const Box& box = domain.box;
  int inner = variant.order.back();
  i64 items = domain.items;
  i64 length = box.end[inner] - box.begin[inner], rows = items ? items / length : 1;
  i64 skew = length < 8 * wanted.alignment ? 0 : box.begin[inner] & (wanted.alignment - 1);
  i64 columns = divide_up(items ? length + skew : 0, variant.width);
  // Few heavy items reach more multiprocessors in small blocks.
  bool is_sparse = std::isinf(variant.item_cost) && items < 65536;
  i64 most = std::min({wanted.threads, limits.most_threads, i64{is_sparse ? 64 : 1024}});
  i64 threads = power_of_two_from(columns * rows, std::min(limits.least_threads, most), most);
  Geometry shape;
  // With few rows, the block's other threads go along them too.
  i64 across = power_of_two_from(columns, 1, std::min(wanted.row_threads, threads));
  shape.block_y = power_of_two_from(rows, 1, threads / across);
  shape.block_x = threads / shape.block_y;
  i64 rounds = variant.pattern != Pattern::Reduce ? wanted.rounds : is_sparse ? 1 : 4;
  shape.grid_x = std::min(divide_up(columns, shape.block_x * rounds),
                          is_capped ? wanted.blocks : limits.grid_x);
  shape.grid_y = std::min(divide_up(rows, shape.block_y),
                          is_capped ? wanted.blocks / shape.grid_x : limits.grid_y);
  return shape;
}

Geometry arrange_teams(const GpuVariant& variant, Packed& packed, const Domain& domain,
                       const Limits& limits) {
  constexpr i64 most_lanes = 32, level_1_bytes = i64{1} << 30;
  const TeamShape& team = domain.team;
  if (team.size > limits.most_threads) {
    throw py::value_error("a team of this workunit has at most " +
                          std::to_string(limits.most_threads) + " threads on this device, not " +
                          std::to_string(team.size) + "; ask for fewer, or for pk.AUTO");
  }
  Geometry shape;
  if (variant.has_lanes) {
    shape.block_x = power_of_two_from(team.vector_length ? team.vector_length : most_lanes, 1,
                                      std::min(most_lanes, limits.most_threads));
  }
  i64 automatic = std::min<i64>(128, limits.most_threads) / shape.block_x;
  shape.block_y = team.size ? team.size : variant.gains_from_threads ? automatic : 1;
  while (!team.size && shape.block_y > 1 &&
         scratch_bytes(team, 0, shape.block_y) > limits.shared_bytes) {
    shape.block_y /= 2;
  }
  while (shape.block_x * shape.block_y > limits.most_threads) shape.block_x /= 2;
  for (int level : {0, 1}) shape.scratch[level] = scratch_bytes(team, level, shape.block_y);
  if (shape.scratch[0] > limits.shared_bytes) {
    throw py::value_error("a team on a GPU has at most " + std::to_string(limits.shared_bytes) +
                          " bytes of scratch at level 0, and this one asks for more; use level 1");
  }
  bool has_level_1 = team.scratch[1][0] || team.scratch[1][1];
  if (!has_level_1) shape.scratch[1] = 0;
  bool is_capped = has_level_1 || variant.pattern == Pattern::Reduce;
  i64 most = std::min(is_capped ? variant.shape.blocks : limits.grid_x,
                      level_1_bytes / (shape.scratch[1] + 1));
  shape.grid_x = std::max<i64>(std::min(domain.items, most), 1);
  packed.words[domain.box.rank] = shape.block_y;
  return shape;
}

}  // namespace pkport::gpu
