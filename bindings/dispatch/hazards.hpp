// Chooses a variant's version by a launch's range and arguments, where those decide whether its
// items can race. pkport/analysis/races.py says how the versions differ.
#pragma once

#include <array>
#include <map>

#include "guard.hpp"

namespace pkport {

struct Variant;

class Hazards {
 public:
  explicit Hazards(std::vector<GuardInstruction> test) : test(std::move(test)) {
    add_inputs(this->test);
  }

  // `usual` owns this object, and its `owner` keeps the versions alive. Raises DataRaceError if the
  // items are sure to race.
  Variant* version(Variant& usual, const Word* arguments, const Box& box);

  const std::vector<GuardInstruction> test;  // where it fails, Python reviews the launch

 private:
  // A recent launch's range, its arguments at `inputs_`, and the version that it got.
  struct Recent {
    std::vector<i64> values;
    Variant* version = nullptr;
  };

  void add_inputs(const std::vector<GuardInstruction>& guard);
  bool matches(const Recent& recent, const Word* arguments, const Box& box) const;
  Variant* review(Variant& usual, const Word* arguments, const Box& box);

  std::optional<std::vector<GuardInstruction>> review_key_;  // loaded for the first review
  std::map<std::vector<i64>, Variant*> reviewed_;            // by key
  std::vector<i64> inputs_;       // the words that `test` and `review_key_` read
  std::array<Recent, 4> recent_;  // several, since a red-black sweep alternates its arguments
  size_t misses_ = 0;
};

}  // namespace pkport
