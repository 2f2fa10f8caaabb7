#include "geometry.hpp"

namespace pkport::cuda {
namespace {

using gpu::divide_up;
using gpu::power_of_two_from;

constexpr i64 warp = 32;
constexpr gpu::Limits card_limits{warp, 1024, 47 * 1024, i64{1} << 21, 65535};

Geometry arrange(const CudaVariant& variant, const Packed& packed, const Domain& domain) {
  const CudaVariant::Shape& wanted = variant.shape;
  i64 items = domain.items;
  Geometry shape;
  if (variant.ordered) return shape;
  if (variant.pattern == Pattern::Scan) {
    i64 per_thread = wanted.rounds * variant.width;
    shape.block_x = power_of_two_from(divide_up(items, per_thread), warp, wanted.threads);
    shape.grid_x = divide_up(items, shape.block_x * per_thread);
    return shape;
  }
  if (variant.keeps_order) {
    shape.block_x = power_of_two_from(items, warp, wanted.threads);
    shape.grid_x = std::min(divide_up(items, shape.block_x), wanted.blocks);
    return shape;
  }
  if (!variant.binned.empty()) {
    // A reduction keeps 32 totals in shared memory too.
    i64 room = card_limits.shared_bytes - 32 * variant.accumulator_words * i64{sizeof(Word)};
    shape = arrange_grid(variant, domain, card_limits, true);
    shape.scratch[0] = bin_bytes(variant, packed, items, shape.blocks(), room);
    if (shape.scratch[0]) return shape;
  }
  return arrange_grid(variant, domain, card_limits, variant.pattern == Pattern::Reduce);
}

// A workspace holds two counters, then each block's total. A scan has a tag beside each half of a
// word, and the totals of every 32 blocks, of every 32 of those, and so on.
size_t bytes_for(const CudaVariant& variant, i64 blocks) {
  i64 totals = blocks + blocks / (warp - 1);
  return 16 + totals * 2 * variant.accumulator_words * sizeof(Word);
}

}  // namespace

Geometry settle_geometry(const CudaVariant& variant, Packed& packed, const Domain& domain) {
  if (variant.team == TeamKind::None) return arrange(variant, packed, domain);
  return arrange_teams(variant, packed, domain, card_limits);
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
