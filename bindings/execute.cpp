#include "execute.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include "job.hpp"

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

// The compiler does not tell: conda installs LLVM's library under the name of GNU's.
bool runs_on_llvms_openmp() {
  Dl_info found;
  if (!dladdr(reinterpret_cast<void*>(omp_pause_resource_all), &found)) return false;
  void* library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library && dlsym(library, "__kmpc_fork_call");
}

}  // namespace

Accumulator execute(Variant& variant, const Word* arguments, const Box& box, i64 items, int threads,
                    Timing* timing) {
  bool guard_held = !items || guard_holds(variant.guard, arguments, box);
  load_for_host(variant, guard_held);
  Stopwatch stopwatch(timing);
  Job job(variant, arguments, box, items, guard_held, threads);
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

void release_threads_before_forks() {
  // It sees to forks by itself, and would hang in one if it were paused.
  if (runs_on_llvms_openmp()) return;
  pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
}

}  // namespace pkport
