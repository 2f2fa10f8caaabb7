// Private bins: a thread's own copies of the arrays that its items only update atomically.
#pragma once

#include <memory>
#include <vector>

#include "variant.hpp"

namespace pkport::cpu {

// Each has a bit for each of a variant's bins.
struct WantedBins {
  unsigned copied = 0;   // every thread has a copy
  unsigned implied = 0;  // the updates were not written as atomics, so one thread needs none
  unsigned tested = 0;   // each run tests whether the indexes are distinct
};

WantedBins choose_bins(const CpuVariant& variant, const Word* arguments, i64 items, int threads);

// False also if an index is out of range or negative, or if the box starts below zero.
bool are_distinct(const Bins::Scatter& scatter, const Word* arguments, const Box& box);

// Of the `tested` bins, those in which no two items meet this time.
unsigned distinct_bins(const CpuVariant& variant, const Word* arguments, const Box& box,
                       unsigned tested);

class OwnBins {
 public:
  // Without the memory for a copy, the thread updates that array itself.
  OwnBins(const CpuVariant& variant, const Word* arguments, unsigned wanted);

  // The launch's arguments, with the copies in place of their arrays.
  const Word* arguments() const { return owned_ ? words_.data() : shared_; }
  unsigned owned() const { return owned_; }

  // Before each use. It also takes over whatever else has changed among the arguments.
  void clear();
  // With atomics, since another thread or another launch may be updating the arrays.
  void merge() const;

 private:
  const CpuVariant& variant_;
  const Word* shared_;
  unsigned owned_ = 0;
  std::vector<Word> words_;
  std::vector<std::unique_ptr<char[]>> copies_;
};

}  // namespace pkport::cpu
