// Cuts a launch's box into numbered tiles, each one call of the kernel.
#pragma once

#include "variant.hpp"

namespace pkport {

class Tiling {
 public:
  Tiling(const Variant& variant, const Box& box, i64 items, int threads);

  i64 size() const { return size_; }
  Box operator[](i64 number) const;

 private:
  const Box& box_;
  const int* order_;
  i64 tile_[max_rank];
  i64 count_[max_rank];
  i64 size_ = 1;
};

}  // namespace pkport
