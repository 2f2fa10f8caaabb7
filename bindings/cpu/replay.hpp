// Runs a fixed list of launches on the CPU, many times over, in one OpenMP region.
#pragma once

#include "../steps/frozen.hpp"
#include "job.hpp"

namespace pkport {

// One run at a time: pkport/parallel/replay.py sees to that.
class HostReplay {
 public:
  explicit HostReplay(Steps steps);

  // `counts` has each random pool's. `seconds`, unless null, gets the time spent in each step.
  void run(i64 iterations, const std::vector<Word>& counts, double* seconds);
  void cancel();  // from another thread; the run then returns early
  size_t size() const { return steps_.size(); }
  size_t last_step() const { return last_step_; }  // where the last run stopped, if it raised

 private:
  struct Planned {
    Frozen& frozen;
    Variant& variant;
    std::unique_ptr<Job> job;
    std::vector<OwnBins> bins;            // for each thread
    std::vector<Planned> other_versions;  // that the data has called for
  };
  class Gate;

  static Planned planned(Frozen& step, Variant& variant, int threads);
  void plan(int threads);
  Planned& for_data(Planned& step);
  void lead(Worker& worker, Gate& gate, i64 iterations, const std::vector<Word>& counts,
            double* seconds);

  Steps steps_;
  std::vector<Planned> planned_;
  int planned_threads_ = 0;
  std::vector<Worker::Memory> memory_;  // for each thread that some step can use
  Supervisor* running_ = nullptr;       // guarded by the GIL
  size_t last_step_ = 0;
};

void add_replay(py::module_& module);

}  // namespace pkport
