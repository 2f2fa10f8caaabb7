#include "geometry.hpp"

#include <cmath>

namespace pkport::cuda {
namespace {

constexpr i64 warp = 32, most_blocks = i64{1} << 21, most_block_rows = 65535;
constexpr i64 shared_bytes = 47 * 1024, narrow_limit = i64{1} << 31;

i64 divide_up(i64 total, i64 size) { return std::max<i64>(total / size + (total % size != 0), 1); }

i64 power_of_two_from(i64 count, i64 least, i64 most) {
  while (least < std::min(count, most)) least *= 2;
  return least;
}

i64 scratch_bytes(const TeamShape& team, int level, i64 size) {
  return ((team.scratch[level][0] + 15) & -16) + size * ((team.scratch[level][1] + 15) & -16);
}

// The shared memory for private bins, or 0 where `blocks` copies would not fit or not pay.
i64 bin_bytes(const CudaVariant& variant, const Packed& packed, i64 items, i64 blocks) {
  // A reduction keeps 32 totals there too.
  i64 room = shared_bytes - 32 * variant.accumulator_words * i64{sizeof(Word)}, bytes = 0, bins = 0;
  for (int array : variant.binned) {
    const Packed::Span& span = packed.spans[array];
    if (span.bytes > room) return 0;
    bytes += (span.bytes + 15) & -16;
    bins += span.bytes >> span.size_shift;
  }
  return bytes <= room && 2 * bins * blocks <= items ? bytes : 0;
}

// x runs along the innermost axis, and y along all the others.
Geometry arrange_grid(const CudaVariant& variant, const Box& box, i64 items, bool is_capped) {
  const CudaVariant::Shape& limits = variant.shape;
  int inner = variant.order.back();
  i64 length = box.end[inner] - box.begin[inner], rows = items ? items / length : 1;
  i64 skew = length < 8 * limits.alignment ? 0 : box.begin[inner] & (limits.alignment - 1);
  i64 columns = divide_up(items ? length + skew : 0, variant.width);
  // Few heavy items reach more multiprocessors in small blocks.
  bool is_sparse = std::isinf(variant.item_cost) && items < 65536;
  i64 threads =
      power_of_two_from(columns * rows, warp, std::min<i64>(limits.threads, is_sparse ? 64 : 1024));
  Geometry shape;
  // With few rows, the block's other threads go along them too.
  i64 across = power_of_two_from(columns, 1, std::min(limits.row_threads, threads));
  shape.block_y = power_of_two_from(rows, 1, threads / across);
  shape.block_x = threads / shape.block_y;
  i64 rounds = variant.pattern != Pattern::Reduce ? limits.rounds : is_sparse ? 1 : 4;
  shape.grid_x =
      std::min(divide_up(columns, shape.block_x * rounds), is_capped ? limits.blocks : most_blocks);
  shape.grid_y = std::min(divide_up(rows, shape.block_y),
                          is_capped ? limits.blocks / shape.grid_x : most_block_rows);
  return shape;
}

// x runs along a thread's lanes, and y along the team's threads.
Geometry arrange_teams(const CudaVariant& variant, const TeamShape& team, i64 league) {
  constexpr i64 largest_block = 1024, level_1_bytes = i64{1} << 30;
  Geometry shape;
  if (variant.has_lanes)
    shape.block_x = power_of_two_from(team.vector_length ? team.vector_length : warp, 1, warp);
  shape.block_y = team.size ? team.size : variant.gains_from_threads ? 128 / shape.block_x : 1;
  while (!team.size && shape.block_y > 1 && scratch_bytes(team, 0, shape.block_y) > shared_bytes) {
    shape.block_y /= 2;
  }
  while (shape.block_x * shape.block_y > largest_block) shape.block_x /= 2;
  for (int level : {0, 1}) shape.scratch[level] = scratch_bytes(team, level, shape.block_y);
  if (shape.scratch[0] > shared_bytes) {
    throw py::value_error("a team on a GPU has at most " + std::to_string(shared_bytes) +
                          " bytes of scratch at level 0, and this one asks for more; use level 1");
  }
  bool has_level_1 = team.scratch[1][0] || team.scratch[1][1];
  if (!has_level_1) shape.scratch[1] = 0;
  bool is_capped = has_level_1 || variant.pattern == Pattern::Reduce;
  i64 most = std::min(is_capped ? variant.shape.blocks : most_blocks,
                      level_1_bytes / (shape.scratch[1] + 1));
  shape.grid_x = std::max<i64>(std::min(league, most), 1);
  return shape;
}

Geometry arrange(const CudaVariant& variant, const Packed& packed, const Box& box, i64 items) {
  const CudaVariant::Shape& limits = variant.shape;
  Geometry shape;
  if (variant.ordered) return shape;
  if (variant.pattern == Pattern::Scan) {
    i64 per_thread = limits.rounds * variant.width;
    shape.block_x = power_of_two_from(divide_up(items, per_thread), warp, limits.threads);
    shape.grid_x = divide_up(items, shape.block_x * per_thread);
    return shape;
  }
  if (variant.keeps_order) {
    shape.block_x = power_of_two_from(items, warp, limits.threads);
    shape.grid_x = std::min(divide_up(items, shape.block_x), limits.blocks);
    return shape;
  }
  if (!variant.binned.empty()) {
    shape = arrange_grid(variant, box, items, true);
    shape.scratch[0] = bin_bytes(variant, packed, items, shape.blocks());
    if (shape.scratch[0]) return shape;
  }
  return arrange_grid(variant, box, items, variant.pattern == Pattern::Reduce);
}

// A workspace holds two counters, then each block's total. A scan has a tag beside each half of a
// word.
size_t bytes_for(const CudaVariant& variant, i64 blocks) {
  return 16 + blocks * 2 * variant.accumulator_words * sizeof(Word);
}

}  // namespace

bool is_narrow(const Packed& packed, i64 items) {
  bool fits = items < narrow_limit / 2;
  for (const Packed::Span& span : packed.spans) {
    fits &= (span.high - span.low) >> span.size_shift < narrow_limit;
  }
  return fits;
}

Geometry settle_geometry(const CudaVariant& variant, Packed& packed, const Domain& domain) {
  if (variant.team == TeamKind::None) return arrange(variant, packed, domain.box, domain.items);
  Geometry shape = arrange_teams(variant, domain.team, domain.items);
  packed.words[domain.box.rank] = shape.block_y;
  return shape;
}

size_t workspace_bytes(const CudaVariant& variant, const Geometry& shape) {
  if (variant.pattern == Pattern::For) return 0;
  return bytes_for(variant, std::max(shape.blocks(), variant.shape.blocks));
}

size_t zeroed_bytes(const CudaVariant& variant, const Geometry& shape) {
  return variant.pattern == Pattern::Scan ? bytes_for(variant, shape.blocks()) : 0;
}

void append_launch_words(std::vector<Word>& words, const CudaVariant& variant, const Box& box,
                         const Geometry& shape, const LaunchAddresses& addresses) {
  words.insert(words.end(), box.begin, box.begin + box.rank);
  words.push_back(addresses.status);
  words.push_back(addresses.site);
  if (variant.pattern != Pattern::For) {
    words.push_back(addresses.workspace);
    words.push_back(addresses.result);
  }
  if (variant.team != TeamKind::None) words.push_back(addresses.level_1);
  if (!variant.binned.empty()) words.push_back(shape.scratch[0] != 0);
}

}  // namespace pkport::cuda
