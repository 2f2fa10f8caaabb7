#include "execute.hpp"

#include <omp.h>

#include "job.hpp"
#include "threads.hpp"

namespace pkport {
namespace {

void take_part_once(Job& job, Worker& worker, int thread) {
  OwnBins bins = job.new_bins();
  job.take_part(worker, thread, bins);
}

void run_on_threads(Job& job, Supervisor& supervisor, Worker& caller) {
  alignas(64) std::atomic<int> finished{0};
#pragma omp parallel num_threads(job.threads())
  if (int thread = omp_get_thread_num()) {
    Worker worker(supervisor, false);
    take_part_once(job, worker, thread);
    finished.fetch_add(1, std::memory_order_release);
  } else {
    take_part_once(job, caller, 0);
    // Only the caller can run signal handlers, so it must not sit in OpenMP's barrier.
    int others = omp_get_num_threads() - 1;
    caller.wait_until([&] { return finished.load(std::memory_order_acquire) == others; });
  }
}

}  // namespace

Accumulator execute(Variant& usual, const Word* arguments, const Box& box, i64 items, int threads,
                    Timing* timing) {
  Variant& variant = usual.races.depends_on_data(items)
                         ? *version_for_data(usual, arguments, box, items, threads, true)
                         : usual;
  bool guard_held = !items || guard_holds(variant.guard, arguments, box);
  load_for_host(variant, guard_held);
  Stopwatch stopwatch(timing);
  Job job(variant, arguments, box, items, guard_held, threads);
  start_threads(job.threads());
  Supervisor supervisor(variant.owner);
  {
    std::optional<WithoutGil> released;
    if (!job.is_cheap()) released.emplace();
    Worker worker(supervisor, true);
    if (job.begin(worker)) {
      job.threads() == 1 ? take_part_once(job, worker, 0) : run_on_threads(job, supervisor, worker);
      job.end(worker);
    }
  }
  supervisor.raise_if_stopped();
  return job.total();
}

}  // namespace pkport
