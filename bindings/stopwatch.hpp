#pragma once

#include <chrono>

namespace pkport {

// Writes the seconds that it lived, unless it is given null: then it never reads the clock.
class Stopwatch {
 public:
  explicit Stopwatch(double* seconds)
      : seconds_(seconds), start_(seconds ? Clock::now() : Clock::time_point()) {}
  ~Stopwatch() {
    if (seconds_) *seconds_ = std::chrono::duration<double>(Clock::now() - start_).count();
  }
  Stopwatch(const Stopwatch&) = delete;

 private:
  using Clock = std::chrono::steady_clock;

  double* seconds_;
  Clock::time_point start_;
};

}  // namespace pkport
