#pragma once

#include <chrono>

namespace pkport {

// In seconds, on the clock of Python's `time.perf_counter`. `start` is 0 until it is measured.
struct Timing {
  double start = 0;
  double seconds = 0;
};

// Times its own lifetime into `timing`. Given null, it never reads the clock.
class Stopwatch {
 public:
  explicit Stopwatch(Timing* timing) : timing_(timing) {
    if (timing_) timing_->start = now();
  }
  ~Stopwatch() {
    if (timing_) timing_->seconds = now() - timing_->start;
  }
  Stopwatch(const Stopwatch&) = delete;

  static double now() {
    auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(elapsed).count();
  }

 private:
  Timing* timing_;
};

}  // namespace pkport
