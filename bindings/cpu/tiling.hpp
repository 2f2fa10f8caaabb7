// Cuts a launch's box into numbered tiles, each one call of the kernel.
#pragma once

#include "variant.hpp"

namespace pkport::cpu {

class Tiling {
 public:
  Tiling(const CpuVariant& variant, const Box& box, i64 items, int threads);

  i64 size() const { return size_; }
  i64 extent(int axis) const { return tile_[axis]; }
  // This many tiles in a row differ only along axes that are not shared among threads.
  i64 run_length() const { return run_length_; }
  Box operator[](i64 number) const;

 private:
  const Box& box_;
  int order_[max_rank];  // of the tiles' numbers
  i64 tile_[max_rank];
  i64 count_[max_rank];
  i64 size_ = 1;
  i64 run_length_ = 1;
};

}  // namespace pkport::cpu
