// Chooses, among the versions of a variant, the one that gives a launch the right answer.
// pkport/analysis/races.py says how they differ.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "guard.hpp"

namespace pkport {

struct Variant;

struct Races {
  std::vector<GuardStep> hazard_test;  // where it fails, the launch is reviewed
  bool tests_rows = false;
  std::atomic<i64> watched_items{std::numeric_limits<i64>::max()};  // a larger launch is watched
  double seconds_watched = 0;

  // The rest is made when it is first needed. The variant's owner keeps the versions alive.
  std::optional<std::vector<GuardStep>> review_key;
  std::map<std::vector<i64>, Variant*> reviewed;  // by key
  std::vector<GuardStep> row_guard;
  std::atomic<BlockFunction> row_test{nullptr};
  std::atomic<Variant*> for_overlapping_rows{nullptr}, in_order{nullptr};

  bool depends_on_data(i64 items) const { return tests_rows || items > watched_items || in_order; }
};

// By the launch's range and arguments. Raises DataRaceError if its items are sure to race.
std::shared_ptr<Variant> version_for_arguments(std::shared_ptr<Variant> variant,
                                               const Word* arguments, const Box& box, i64 items);

// By what the arrays hold now, on a CPU. Without the GIL it may give null, and must then be called
// again with it.
Variant* version_for_data(Variant& variant, const Word* arguments, const Box& box, i64 items,
                          int threads, bool has_gil);

}  // namespace pkport
