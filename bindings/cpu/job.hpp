// One launch on the CPU, cut into tiles. It owns no threads, and may be run any number of times.
#pragma once

#include "bins.hpp"
#include "supervisor.hpp"
#include "tiling.hpp"

namespace pkport::cpu {

// One thread calls `begin`, then any threads `take_part`, and when they have left, one calls `end`.
// Whoever takes part leaves no tile unclaimed, so the others may come late or not at all.
class Job {
 public:
  // The arguments and the box must outlive it.
  Job(const CpuVariant& variant, const Word* arguments, const Box& box, i64 items, bool guard_held,
      int threads);

  bool is_cheap() const { return is_cheap_; }
  int threads() const { return threads_; }  // the most that may take part
  OwnBins new_bins() const {
    return {variant_, arguments_, wanted_bins_.copied};
  }  // for one thread
  const Accumulator& total() const { return total_; }

  // For when an argument that the guard reads changes between runs.
  void guard_each_tile() { inside_.reset(); }

  bool begin(Worker& worker);  // false after a fault
  void take_part(Worker& worker, int thread, OwnBins& bins);
  void end(Worker& worker);

 private:
  enum class Way { Nothing, InOrder, Shared, Reduce, Scan };

  struct alignas(64) Share {
    std::atomic<i64> next;
    i64 first, end;
  };

  // One thread, with the arguments that name its own bins.
  struct Part {
    Worker& worker;
    const Word* arguments;
  };

  bool call(Part part, i64 number, Accumulator& accumulator,
            BlockFunction Entries::* entry = &Entries::run);
  void call_each(Part part, i64 tile, i64 end, Accumulator& accumulator);
  bool run_edges(Part part, Box& tile, Accumulator& unused);
  void avoid_atomics();
  void divide(i64 tasks);
  void run_tasks(Part part, int thread);
  void run_task(Part part, i64 number);
  void join_partial_results(Worker& worker);
  void scan(Part part);

  const CpuVariant& variant_;
  const Word* arguments_;
  const Box& box_;
  bool guard_held_;
  bool is_cheap_;
  bool is_large_ = false;
  Way way_ = Way::Nothing;
  int threads_ = 1;
  WantedBins wanted_bins_;
  unsigned unshared_bins_ = 0;  // in this run, no two threads update one of their elements
  bool is_alone_ = false;       // in this run, only thread 0 takes part
  std::pair<i64, i64> row_;
  std::optional<Tiling> tiles_;
  std::optional<Box> inside_;
  i64 tasks_ = 0;
  i64 task_length_ = 0;  // in tiles
  std::unique_ptr<Share[]> shares_;
  std::vector<Word> partial_;
  Accumulator total_;
  alignas(64) std::atomic<i64> next_tile_;
  alignas(64) std::atomic<i64> turn_;
};

}  // namespace pkport::cpu
