// Tests whether the indexes of a scatter all differ, so that its updates need no atomics.
#include <cstdlib>
#include <type_traits>

#include "bins.hpp"

namespace pkport::cpu {
namespace {

constexpr i64 block = 1024;  // items between two tests of the outcome, to keep the loops simple

template <class T>
bool are_increasing(const T* values, i64 count, i64 extent) {
  for (i64 first = 1; first < count; first += block) {
    i64 end = std::min(first + block, count);
    // Compare by sign bits, since the baseline x86-64 has no vector comparison of 64-bit integers.
    std::make_unsigned_t<T> signs = 0, one = 1;
    for (i64 k = first; k < end; ++k) signs |= values[k] | (values[k] - one - values[k - 1]);
    if (static_cast<T>(signs) < 0) return false;
  }
  return static_cast<i64>(values[0]) >= 0 && static_cast<i64>(values[count - 1]) < extent;
}

template <class T>
bool all_differ(const Word* array, i64 begin, i64 count, i64 extent) {
  i64 stride = array[2];
  const T* values = reinterpret_cast<const T*>(array[0]) + begin * stride;
  if (stride == 1 && are_increasing(values, count, extent)) return true;
  // Clearing a far larger bitmap would cost more than the atomics.
  if (extent / 512 > count) return false;
  std::unique_ptr<std::uint64_t[], decltype(&std::free)> seen(
      static_cast<std::uint64_t*>(std::calloc(extent / 64 + 1, 8)), &std::free);
  std::uint64_t repeats = !seen;
  for (i64 first = 0; first < count && !repeats; first += block) {
    for (i64 k = first, end = std::min(first + block, count); k < end; ++k) {
      std::uint64_t value = values[k * stride], bit = std::uint64_t{1} << value % 64;
      if (value >= static_cast<std::uint64_t>(extent)) return false;
      repeats |= seen[value / 64] & bit;
      seen[value / 64] |= bit;
    }
  }
  return !repeats;
}

}  // namespace

bool are_distinct(const Bins::Scatter& scatter, const Word* arguments, const Box& box) {
  const Word* indexes = arguments + scatter.indexes_word;
  i64 begin = box.begin[scatter.item_axis], end = box.end[scatter.item_axis];
  i64 extent = arguments[scatter.extent_word];
  if (*std::min_element(box.begin, box.begin + box.rank) < 0) return false;
  if (end > indexes[1] || end - begin > extent) return false;
  auto test = size_shift(scatter.kind) == 3 ? all_differ<std::int64_t> : all_differ<std::int32_t>;
  return test(indexes, begin, end - begin, extent);
}

}  // namespace pkport::cpu
