#include "tiling.hpp"

#include <cmath>

namespace pkport::cpu {
namespace {

// Bounds the time between two checks for Ctrl-C, and keeps a scan's two passes in the cache.
constexpr i64 largest_tile = 16384;
constexpr i64 largest_square_tile = 131072;
constexpr i64 logical_lanes = 16;

i64 divide_up(i64 a, i64 b) { return a / b + (a % b != 0); }

// Never depends on the threads or the schedule: the cut decides how a reduction rounds.
i64 items_in_reduction_tile(i64 items, bool has_loops) {
  if (has_loops) {
    if (items < 8 * logical_lanes) return 1;
    return std::min(divide_up(items, 512 * logical_lanes) * logical_lanes, largest_tile);
  }
  int bits = 64 - __builtin_clzll(items);
  return std::clamp(i64{1} << (bits * 2 / 3 + 1), logical_lanes, largest_tile);
}

// Several tiles a thread leave something to steal; loops make items uneven, so they get more.
i64 items_in_for_tile(i64 items, bool has_loops, int threads, int width) {
  if (threads == 1) return largest_tile;
  i64 size = std::min(divide_up(items, i64{threads} * (has_loops ? 64 : 4)), largest_tile);
  return items / threads >= width ? divide_up(size, width) * width : size;
}

}  // namespace

Tiling::Tiling(const CpuVariant& variant, const Box& box, i64 items, int threads) : box_(box) {
  bool has_loops = std::isinf(variant.item_cost);
  bool is_free = variant.ordered || variant.pattern == Pattern::For;
  i64 room = is_free ? items_in_for_tile(items, has_loops, threads, variant.width)
                     : items_in_reduction_tile(items, has_loops);
  if (variant.shares_rows) {
    room = std::min(divide_up(items, threads == 1 ? 1 : 4 * threads), largest_square_tile);
  }
  auto extent = [&](int axis) { return box.end[axis] - box.begin[axis]; };
  auto is_shared = [&](int axis) { return !variant.threaded || variant.threaded >> axis & 1; };
  for (int axis = 0; axis < box.rank; ++axis) {
    i64 least = is_free && items / threads >= 2 * variant.group[axis] ? variant.group[axis] : 1;
    tile_[axis] = std::min(variant.tile[axis] ? variant.tile[axis] : least, extent(axis));
  }
  // Fill from the innermost axis outwards, so that with no given extents the tiles are in order.
  bool are_all_shared = std::all_of(variant.order.begin(), variant.order.end(), is_shared);
  for (int level = box.rank - 1; level >= 0; --level) {
    int axis = variant.order[level];
    if (!variant.tile[axis]) {
      i64 others = 1;
      for (int other = 0; other < box.rank; ++other) others *= other == axis ? 1 : tile_[other];
      i64 fitting = room / others;
      bool is_side = variant.shares_rows && level == box.rank - 1;
      if (is_side) fitting = std::sqrt(room / 2) + tile_[axis] - 1;
      if (!are_all_shared && is_shared(axis)) fitting = std::min(fitting, extent(axis) / threads);
      if (fitting < extent(axis)) fitting -= fitting % tile_[axis];
      tile_[axis] = std::clamp(fitting, tile_[axis], extent(axis));
      if (tile_[axis] < extent(axis) && !is_side) room = 0;
    }
    count_[axis] = divide_up(extent(axis), tile_[axis]);
    size_ *= count_[axis];
    if (!is_shared(axis)) run_length_ *= count_[axis];
  }
  int* next = std::copy_if(variant.order.begin(), variant.order.end(), order_, is_shared);
  std::remove_copy_if(variant.order.begin(), variant.order.end(), next, is_shared);
}

Box Tiling::operator[](i64 number) const {
  Box tile;
  tile.rank = box_.rank;
  for (int level = box_.rank - 1; level >= 0; --level) {
    int axis = order_[level];
    i64 position = number;
    if (level) {
      position = number % count_[axis];
      number /= count_[axis];
    }
    tile.begin[axis] = box_.begin[axis] + position * tile_[axis];
    tile.end[axis] = tile.begin[axis] + std::min(tile_[axis], box_.end[axis] - tile.begin[axis]);
  }
  return tile;
}

}  // namespace pkport::cpu
