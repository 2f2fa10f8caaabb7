// Private bins: a thread's own copies of the arrays that its items only update atomically.
#pragma once

#include "variant.hpp"

namespace pkport::cpu {

// Each field has a bit for each of a variant's bins.
struct BinChoice {
  unsigned copied = 0;      // every thread has a copy
  unsigned implied = 0;     // the updates were not written as atomics, so one thread needs none
  unsigned in_process = 0;  // they were, but only this process's other launches could tell
  unsigned tested = 0;      // each run tests whether the indexes are distinct
};

BinChoice choose_bins(const CpuVariant& variant, const Packed& packed, i64 items, int threads);

// How many times longer an item takes if its updates of these bins are really atomic.
double slowdown(const CpuVariant& variant, unsigned chosen);

// Those of the `tested` bins of which no two items update the same element in this run.
unsigned distinct_bins(const CpuVariant& variant, const Word* arguments, const Box& box,
                       unsigned tested);

class PrivateBins {
 public:
  // Without the memory for a copy, the thread updates that array itself.
  PrivateBins(const CpuVariant& variant, const Word* arguments, unsigned chosen);

  // The launch's arguments, with the copies in place of their arrays.
  const Word* arguments() const { return owned_ ? words_.data() : shared_; }
  unsigned owned() const { return owned_; }

  // Resets the copies before a run, and rereads the other arguments, which may have changed.
  // The run updates the `unshared` arrays themselves.
  void clear(unsigned unshared);
  // Combines the copies into the arrays. It uses atomics, since others may be updating those.
  void merge() const { merge(in_use_); }
  // Merges and resets the copies of counters, in the middle of a run.
  void publish();
  i64 milliseconds_between_publications() const;

 private:
  void merge(unsigned chosen) const;
  void reset(unsigned chosen);

  const CpuVariant& variant_;
  const Word* shared_;
  unsigned owned_ = 0, in_use_ = 0, counters_ = 0;
  double counter_elements_ = 0;
  std::vector<Word> words_, copy_words_;
  std::vector<std::unique_ptr<char[]>> copies_;
};

}  // namespace pkport::cpu
