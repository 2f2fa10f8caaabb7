// The threads that help with a launch. Each Python thread that launches has a pool of its own.
//
// A launch never waits for a thread that holds none of its work, since on a busy machine that
// thread may not get a core for milliseconds. An OpenMP region waits for all of its threads, so
// OpenMP's library is asked only about its settings.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <vector>

namespace pkport::cpu {

// Borrows a callable, which std::function would copy to the heap.
template <class... Arguments>
class FunctionRef {
 public:
  FunctionRef() = default;
  template <class Function>
  FunctionRef(const Function& function)
      : function_(&function), call_([](const void* erased, Arguments... arguments) {
          (*static_cast<const Function*>(erased))(arguments...);
        }) {}
  void operator()(Arguments... arguments) const { call_(function_, arguments...); }

 private:
  const void* function_ = nullptr;
  void (*call_)(const void*, Arguments...) = nullptr;
};

// Call it with the GIL before running on `threads`. Raises RuntimeError if the system has no room.
void start_threads(int threads);

// Calls `work(0)` here, and offers `work(k)` to the pool's thread k, for each other k below
// `threads`. Offers that are still open when `work(0)` returns are withdrawn, so that call must
// leave nothing unclaimed. `poll` is called now and then during a long wait for the others.
void run_on_threads(int threads, FunctionRef<int> work, FunctionRef<> poll);

// Calls `work(piece)` once for each piece. A thread starts on the same share of them each time.
void for_each_piece(int threads, int pieces, FunctionRef<int> work);

// Ends the pool's threads at each fork, which they would not survive.
void release_threads_before_forks();

// Tells the core that this thread is in a spin loop.
inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// Spins for up to `spinning`, and then yields the core between tests until `limit`. Returns how
// long it waited.
template <class Condition>
Clock::duration wait_awake(Condition condition, microseconds spinning, microseconds limit) {
  constexpr int tests_between_clock_reads = 16;
  Clock::time_point start;
  for (Clock::duration waited{};;) {
    for (int test = 0; test < tests_between_clock_reads; ++test, relax()) {
      if (condition()) return waited;
    }
    if (start == Clock::time_point()) start = Clock::now();
    if (waited >= spinning) sched_yield();
    if ((waited = Clock::now() - start) >= limit) return waited;
  }
}

// Waits for a thread that is at work. A yield may give the core away for a whole time slice, so
// this first spins for longer than a short launch's last tile takes.
template <class Condition>
void wait_for_others(Condition condition, FunctionRef<> poll) {
  wait_awake(condition, microseconds(50), microseconds(1000));
  while (!condition()) {
    poll();
    usleep(50);
  }
}

}  // namespace pkport::cpu
