#include "parameters.hpp"

#include <algorithm>

namespace pkport::cuda {
namespace {

constexpr i64 narrow_limit = i64{1} << 31;

// Two counters, then each block's total. A scan's has a tag beside each half of a word.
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
  return bytes_for(variant, std::max(shape.grid_x * shape.grid_y, variant.shape.blocks));
}

size_t zeroed_bytes(const CudaVariant& variant, const Geometry& shape) {
  return variant.pattern == Pattern::Scan ? bytes_for(variant, shape.grid_x * shape.grid_y) : 0;
}

void append_own_words(std::vector<Word>& words, const CudaVariant& variant, const Box& box,
                      const Geometry& shape, const Surroundings& around) {
  words.insert(words.end(), box.begin, box.begin + box.rank);
  words.push_back(around.status);
  words.push_back(around.site);
  if (variant.pattern != Pattern::For) {
    words.push_back(around.workspace);
    words.push_back(around.result);
  }
  if (variant.team != TeamKind::None) words.push_back(around.level_1);
  if (!variant.binned.empty()) words.push_back(shape.scratch[0] != 0);
}

}  // namespace pkport::cuda
