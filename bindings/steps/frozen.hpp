// What all replays share: launches whose variant and arguments are fixed, and the base of the
// classes that run a list of those many times over.
#pragma once

#include "../dispatch/variant.hpp"
#include "steps.hpp"

namespace pkport {

struct FrozenLaunch : Domain {
  // The word that holds a random pool's count of launches. In a run, it starts at `offset` beyond
  // the pool's count, and each iteration adds `stride`.
  struct Counter {
    size_t word;
    size_t pool;
    Word offset, stride;
  };

  std::shared_ptr<Variant> variant;
  Packed packed;  // its slots hold only the arrays, so no cycle through a functor hides in here
  std::vector<Counter> counters;

  // Whether an index that the guard tests depends on a counter, and so on the iteration.
  bool guard_moves() const;
  bool guard_always_holds() const;
  void set_counters(const std::vector<Word>& counts, i64 iteration);

  // Runs it once, as a step of a plain list. Slot k of the frame holds the count of pool k.
  void launch(const py::list& frame) const;
};

// Throws unless every step is a frozen launch.
std::vector<std::shared_ptr<FrozenLaunch>> frozen_launches(const StepList& steps);

// A back end's own way to repeat a list of frozen launches. pkport/parallel/replay.py lets one run
// in at a time.
class Replayer {
 public:
  explicit Replayer(const StepList& steps) : launches_(frozen_launches(steps)) {}
  virtual ~Replayer() = default;

  // `counts` has each random pool's count at the start. If `is_timed` and the back end can tell,
  // returns the seconds spent in each step. On a device, the run is only queued.
  std::vector<double> run(i64 iterations, const std::vector<Word>& counts, bool is_timed);

  // Called from another thread, to make a run on the host return early.
  virtual void cancel() {}

  std::optional<size_t> stopped_at;  // the step at which the last run stopped early, if known

 protected:
  virtual void repeat(i64 iterations, const std::vector<Word>& counts,
                      std::vector<double>* seconds) = 0;

  const std::vector<std::shared_ptr<FrozenLaunch>> launches_;
};

}  // namespace pkport
