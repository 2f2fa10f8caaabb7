// A running launch's link to Python: faults, prints and Ctrl-C.
#pragma once

#include <atomic>
#include <functional>

#include "../abi.hpp"
#include "../python.hpp"
#include "threads.hpp"

namespace pkport::cpu {

class PrivateBins;

// Shared by the threads of one launch. Keeps the first exception.
class Supervisor {
 public:
  explicit Supervisor(py::handle owner) : owner_(owner) {}

  bool stopped() const { return stopped_.load(std::memory_order_relaxed); }
  void stop() { stopped_ = true; }  // with no exception
  void raise_if_stopped();
  // Runs `action` under the GIL. If it raises, the launch stops with that exception.
  void attempt(const std::function<void()>& action);
  void report_to(py::handle owner) { owner_ = owner; }

 private:
  friend class Worker;

  // Runs `call`, which returns false with a Python exception set, under the GIL.
  template <class Function>
  void in_python(Function call);

  py::handle owner_;
  std::atomic<bool> stopped_{false};
  std::optional<py::error_already_set> error_;
};

// One thread's part in a launch. While it lives, the thread computes in IEEE's default mode,
// whatever another library has set.
class Worker : public Context {
 public:
  struct Scratch {
    struct alignas(64) Line {
      char bytes[64];
    };
    static constexpr int slots = 7;  // scratch levels 0 and 1, a team's waiting threads, 4 packs
    std::unique_ptr<Line[]> lines[slots];
    i64 bytes[slots] = {};
  };

  // Address space for items' temporaries. A thread keeps it from one launch to the next.
  class Mapping {
   public:
    Mapping() = default;
    Mapping(const Mapping&) = delete;
    ~Mapping();
    void* at_least(i64 bytes);  // null if there is no room; growing loses the contents
    void swap(Mapping& other);
    bool is_empty() const { return !start_; }

   private:
    void* start_ = nullptr;
    i64 bytes_ = 0;
  };

  // Kernels' scratch memory comes from `kept` if that is given, and so outlives the worker.
  Worker(Supervisor& supervisor, bool is_caller, Scratch* kept = nullptr);
  ~Worker();
  Worker(const Worker&) = delete;

  bool is_stopped() const { return supervisor_.stopped(); }
  // On the calling thread, this also runs Python's signal handlers now and then.
  bool must_stop();
  // Has `must_stop` merge these bins' counters early, so that other threads can see progress.
  void publish_now_and_then(PrivateBins* bins) { published_ = bins, next_publication_ = 0; }

  // Waits for other threads without going deaf to Ctrl-C, or starving them of a core.
  template <class Condition>
  void wait_until(Condition condition) {
    wait_for_others(condition, [this] { must_stop(); });
  }

  // While set, a fault stops the kernel but is not raised.
  bool quiet = false;

 private:
  static int report_to_python(Context*, int message, const Word* values, int count);

  static void* scratch_memory(Context*, int slot, i64 bytes);

  void* temporaries(i64 bytes);

  Mapping temporaries_;
  Scratch own_memory_;
  Scratch& memory_;
  Supervisor& supervisor_;
  bool is_caller_;
  PrivateBins* published_ = nullptr;
  i64 next_signal_check_ = 0, next_publication_ = 0;
  std::uint64_t float_mode_;
};

}  // namespace pkport::cpu
