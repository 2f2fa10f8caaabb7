// A launch whose variant and arguments are settled: one step of a replay.
#pragma once

#include "../cuda/driver.hpp"
#include "../dispatch/variant.hpp"

namespace pkport {

struct Frozen {
  // The word that holds a random pool's count of launches. In a run, it starts at `offset` beyond
  // the pool's count, and each iteration adds `stride`.
  struct Counter {
    size_t word;
    size_t pool;
    Word offset, stride;
  };

  std::shared_ptr<Variant> variant;
  Packed packed;  // its slots hold only the arrays, so no cycle through a functor hides in here
  Box box;
  i64 items;
  TeamShape team;
  int device;  // or on_host
  std::vector<Counter> counters;

  // (object, name, word, whether each launch adds one to it), while the slots are still whole.
  py::list int_attributes() const;
  // Whether an index that the guard tests depends on a counter, and so on the iteration.
  bool guard_moves() const;
  bool guard_always_holds() const;
  void set_counters(const std::vector<Word>& counts, i64 iteration);
};

using Steps = std::vector<std::shared_ptr<Frozen>>;

}  // namespace pkport
