// One launch on the CPU, cut into tiles. It owns no threads, and may be run any number of times.
#pragma once

#include "bins.hpp"
#include "sole_use.hpp"
#include "supervisor.hpp"
#include "tiling.hpp"

namespace pkport::cpu {

// One thread calls `begin`, then any threads `take_part`, and when they have left, one calls `end`.
// Whoever takes part leaves no tile unclaimed, so the others may come late or not at all.
class Job {
 public:
  // The arguments and the box must outlive it. It is made under the GIL.
  Job(const CpuVariant& variant, const Packed& packed, const Box& box, i64 items, bool guard_held,
      int threads);

  bool is_cheap() const { return is_cheap_; }
  int threads() const { return threads_; }  // the most that may take part
  PrivateBins new_bins() const { return {variant_, arguments_, bin_choice_.copied}; }
  const Totals& total() const { return total_; }

  // Call this if an argument that the guard reads changes between runs.
  void guard_each_tile() { inside_.reset(); }

  bool begin(Worker& worker);  // false after a fault
  void take_part(Worker& worker, int thread, PrivateBins& bins);
  void end(Worker& worker);

 private:
  enum class Strategy { Nothing, InOrder, Shared, Reduce, Scan };

  struct alignas(64) TaskRange {
    std::atomic<i64> next;
    i64 first, end;
  };

  // One thread, with arguments that point to its private bins.
  struct Thread {
    Worker& worker;
    const Word* arguments;
  };

  bool call(Thread part, i64 number, Totals& accumulator,
            BlockFunction Entries::* entry = &Entries::run);
  void call_each(Thread part, i64 tile, i64 end, Totals& accumulator);
  bool run_edges(Thread part, Box& tile, Totals& unused);
  void avoid_atomics(Worker& worker);
  void divide(i64 tasks);
  void run_tasks(Thread part, int thread);
  void run_task(Thread part, i64 number);
  void join_partial_results(Worker& worker);
  void scan(Thread part);

  const CpuVariant& variant_;
  const Word* arguments_;
  const Box& box_;
  bool guard_held_;
  bool is_cheap_;
  bool is_large_ = false;
  Strategy strategy_ = Strategy::Nothing;
  int threads_ = 1;
  BinChoice bin_choice_;
  unsigned unshared_bins_ = 0;  // in this run, no two threads update one of their elements
  unsigned sole_bins_ = 0;      // those of them that are so only while `sole_use_` lasts
  SoleUse sole_use_;
  bool is_alone_ = false;  // in this run, only thread 0 takes part
  std::pair<i64, i64> row_;
  std::optional<Tiling> tiles_;
  std::optional<Box> inside_;
  i64 tasks_ = 0;
  i64 task_length_ = 0;  // in tiles
  std::unique_ptr<TaskRange[]> ranges_;
  std::vector<Word> partial_;
  Totals total_;
  alignas(64) std::atomic<i64> next_tile_;
  alignas(64) std::atomic<i64> turn_;
};

}  // namespace pkport::cpu
