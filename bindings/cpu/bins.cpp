#include "bins.hpp"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "../views/aliases.hpp"

namespace pkport::cpu {
namespace {

constexpr double most_bytes_a_copy = 32 << 20, most_bytes_in_all = 512 << 20;
constexpr double few_floats = 16;
// A test of the indexes takes about a nanosecond an item, and pays where an item takes far longer.
constexpr double cached_bytes = 8 << 20, long_item = 4;
constexpr i64 cache_line = 64;

// An array's words are its address, and then an extent and a stride for each axis.
i64 extent(const Word* array, int axis) { return array[1 + 2 * axis]; }
i64 stride(const Word* array, int axis) { return array[2 + 2 * axis]; }

double elements(const Word* array, int rank) {
  double count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= extent(array, axis);
  return count;
}

template <class T>
T combine(Merge op, T a, T b) {
  if (op == Merge::Min) return b < a ? b : a;
  if (op == Merge::Max) return b > a ? b : a;
  if constexpr (std::is_integral_v<T>) {
    std::uint64_t x = a, y = b;
    if (op == Merge::And) return x & y;
    if (op == Merge::Or) return x | y;
    if (op == Merge::Xor) return x ^ y;
    return op == Merge::Multiply ? x * y : x + y;
  } else {
    return a + b;
  }
}

// `parts` is 2 for a complex number.
template <class T, int parts = 1>
void merge_from(const Bins& bins, const Word* shared, const Word* copy, int axis, T* into,
                const T* from) {
  bool is_last = axis + 1 >= bins.rank;
  i64 count = bins.rank ? extent(shared, axis) : 1;
  i64 into_step = bins.rank ? parts * stride(shared, axis) : 0;
  i64 from_step = bins.rank ? parts * stride(copy, axis) : 0;
  for (i64 k = 0; k < count; ++k, into += into_step, from += from_step) {
    if (!is_last) merge_from<T, parts>(bins, shared, copy, axis + 1, into, from);
    for (int part = 0; is_last && part < parts; ++part) {
      if (!std::memcmp(from + part, bins.identity, sizeof(T))) continue;
      T old, changed;
      __atomic_load(into + part, &old, __ATOMIC_RELAXED);
      do {
        changed = combine(*bins.op, old, from[part]);
      } while (!__atomic_compare_exchange(into + part, &old, &changed, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    }
  }
}

template <class T, int parts = 1>
void merge_as(const Bins& bins, const Word* shared, const Word* copy) {
  merge_from<T, parts>(bins, shared, copy, 0, reinterpret_cast<T*>(*shared),
                       reinterpret_cast<const T*>(*copy));
}

// In the order of `Kind`. 16-bit floats get no bins.
constexpr void (*mergers[])(const Bins&, const Word*, const Word*) = {merge_as<std::uint8_t>,
                                                                      merge_as<std::int8_t>,
                                                                      merge_as<std::int16_t>,
                                                                      merge_as<std::int32_t>,
                                                                      merge_as<std::int64_t>,
                                                                      merge_as<std::uint8_t>,
                                                                      merge_as<std::uint16_t>,
                                                                      merge_as<std::uint32_t>,
                                                                      merge_as<std::uint64_t>,
                                                                      nullptr,
                                                                      nullptr,
                                                                      merge_as<float>,
                                                                      merge_as<double>,
                                                                      merge_as<float, 2>,
                                                                      merge_as<double, 2>};

void fill(char* place, i64 bytes, const char* element, i64 size) {
  std::memcpy(place, element, size);
  for (i64 done = size; done < bytes; done *= 2) {
    std::memcpy(place + done, place, std::min(done, bytes - done));
  }
}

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

// Whether the indexes of a scatter all differ, so that its updates need no atomics.
// False also if an index is out of range or negative, or if the box starts below zero.
bool are_distinct(const Bins::Scatter& scatter, const Word* arguments, const Box& box) {
  const Word* indexes = arguments + scatter.indexes_word;
  i64 begin = box.begin[scatter.item_axis], end = box.end[scatter.item_axis];
  i64 extent = arguments[scatter.extent_word];
  if (*std::min_element(box.begin, box.begin + box.rank) < 0) return false;
  if (end > indexes[1] || end - begin > extent) return false;
  auto test = size_shift(scatter.kind) == 3 ? all_differ<std::int64_t> : all_differ<std::int32_t>;
  return test(indexes, begin, end - begin, extent);
}

bool is_in_process(const Packed& packed, const Bins& bins) {
  return std::any_of(packed.spans.begin(), packed.spans.end(), [&](const Packed::Span& span) {
    return span.word == static_cast<size_t>(bins.word) && is_ndarray(span.object) &&
           aliases::is_own_allocation(aliases::root_of(span.object));
  });
}

}  // namespace

double slowdown(const CpuVariant& variant, unsigned chosen) {
  double total = 1;
  for (size_t k = 0; k < variant.bins.size(); ++k)
    total += (chosen >> k & 1) * variant.bins[k].slowdown;
  return total;
}

BinChoice choose_bins(const CpuVariant& variant, const Packed& packed, i64 items, int threads) {
  double room = most_bytes_in_all, with_atomics = slowdown(variant, ~0u);
  BinChoice chosen;
  for (size_t k = 0; k < variant.bins.size(); ++k) {
    const Bins& bins = variant.bins[k];
    double count = elements(&packed.words[bins.word], bins.rank);
    double bytes = count * (1 << size_shift(bins.kind)), updates = items * bins.updates_an_item;
    if (bins.is_implied) {
      chosen.implied |= 1u << k;
    } else if (!variant.may_wait && is_in_process(packed, bins)) {
      chosen.in_process |= 1u << k;
    }
    bool may_be_plain = (chosen.implied | chosen.in_process) >> k & 1;
    if (may_be_plain && threads == 1 && (bins.is_implied || !variant.always_bins)) continue;
    // Merging a bin costs about one atomic update, and getting the memory a few dozen.
    double least = (2 * count + 64) * threads;
    if (may_be_plain && threads < with_atomics) least = std::max(least, 8 * count);
    bool pays = bins.op && (variant.always_bins || updates >= least);
    if (pays && count > 0 && bytes <= most_bytes_a_copy && bytes * threads <= room) {
      chosen.copied |= 1u << k;
      room -= bytes * threads;
      // A copy regroups an item's own additions, which must keep their bits if nothing is shared.
      if (bins.scatter) chosen.tested |= 1u << k;
    } else if (bins.scatter) {
      double cost_without_atomics = variant.item_cost / with_atomics;
      bool is_slow = bytes > cached_bytes || cost_without_atomics > long_item;
      if (is_slow || threads >= with_atomics) chosen.tested |= 1u << k;
    }
  }
  return chosen;
}

unsigned distinct_bins(const CpuVariant& variant, const Word* arguments, const Box& box,
                       unsigned tested) {
  const Bins::Scatter* passed = nullptr;  // several arrays often share their indexes
  for (size_t k = 0; k < variant.bins.size(); ++k) {
    if (!(tested >> k & 1)) continue;
    const auto& scatter = *variant.bins[k].scatter;
    bool is_known = passed && passed->indexes_word == scatter.indexes_word &&
                    passed->item_axis == scatter.item_axis;
    if (is_known || are_distinct(scatter, arguments, box)) {
      passed = &scatter;
    } else {
      tested &= ~(1u << k);
    }
  }
  return tested;
}

PrivateBins::PrivateBins(const CpuVariant& variant, const Word* arguments, unsigned chosen)
    : variant_(variant), shared_(arguments) {
  if (!chosen) return;
  words_.assign(arguments, arguments + variant.words);
  for (size_t k = 0; k < variant.bins.size(); ++k) {
    if (!(chosen >> k & 1)) continue;
    const Bins& bins = variant.bins[k];
    Word* array = &words_[bins.word];
    i64 size = 1 << size_shift(bins.kind);
    i64 bytes = size * static_cast<i64>(elements(array, bins.rank));
    // The margins keep two threads' copies out of one cache line.
    copies_.emplace_back(new (std::nothrow) char[bytes + 2 * cache_line]);
    if (!copies_.back()) continue;
    char* copy = copies_.back().get() + cache_line;
    array[0] = reinterpret_cast<Word>(copy);
    // The kernel takes the stride along the unit axis to be one.
    i64 step = bins.unit_axis < 0 ? 1 : extent(array, bins.unit_axis);
    for (int axis = bins.rank - 1; axis >= 0; --axis) {
      array[2 + 2 * axis] = axis == bins.unit_axis ? 1 : step;
      if (axis != bins.unit_axis) step *= extent(array, axis);
    }
    owned_ |= 1u << k;
    // Merging a sum of floats early would make its rounding depend on the clock.
    if (!bins.is_implied && (is_integer(bins.kind) || bytes / size <= few_floats)) {
      counters_ |= 1u << k;
      counter_elements_ += bytes / size;
    }
  }
  copy_words_ = words_;
}

void PrivateBins::clear(unsigned unshared) {
  in_use_ = owned_ & ~unshared;
  for (int word = 0; word < variant_.words; ++word) {
    auto describes_copy = [&](const Bins& bins) {
      bool is_copied = in_use_ >> (&bins - variant_.bins.data()) & 1;
      return is_copied && word >= bins.word && word <= bins.word + 2 * bins.rank;
    };
    bool is_private = std::any_of(variant_.bins.begin(), variant_.bins.end(), describes_copy);
    words_[word] = is_private ? copy_words_[word] : shared_[word];
  }
  reset(in_use_);
}

void PrivateBins::publish() {
  merge(in_use_ & counters_);
  reset(in_use_ & counters_);
}

// Long enough for the merging to take a hundredth of the time.
i64 PrivateBins::milliseconds_between_publications() const {
  return 8 + static_cast<i64>(counter_elements_ / 500);
}

void PrivateBins::reset(unsigned chosen) {
  for (size_t k = 0; k < variant_.bins.size(); ++k) {
    if (!(chosen >> k & 1)) continue;
    const Bins& bins = variant_.bins[k];
    const Word* array = &words_[bins.word];
    i64 size = 1 << size_shift(bins.kind);
    fill(reinterpret_cast<char*>(*array), size * static_cast<i64>(elements(array, bins.rank)),
         bins.identity, size);
  }
}

void PrivateBins::merge(unsigned chosen) const {
  for (size_t k = 0; chosen && k < variant_.bins.size(); ++k) {
    const Bins& bins = variant_.bins[k];
    if (chosen >> k & 1) mergers[bins.kind](bins, shared_ + bins.word, &words_[bins.word]);
  }
}

}  // namespace pkport::cpu
