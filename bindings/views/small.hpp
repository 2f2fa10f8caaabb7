// The calls on small host arrays, which go to NumPy and so are all overhead.
#pragma once

#include <utility>

#include "../abi.hpp"
#include "../python.hpp"

namespace pkport {

// A host array with fewer elements than this is not worth a kernel.
extern i64 small_limit;

// What traces this thread's array calls and launches in place of running them, or null.
extern thread_local PyObject* recorder;

// Turns `recorder` off for a scope.
class WithoutRecorder {
 public:
  WithoutRecorder() : outer_(std::exchange(recorder, nullptr)) {}
  WithoutRecorder(const WithoutRecorder&) = delete;
  ~WithoutRecorder() { recorder = outer_; }

 private:
  PyObject* outer_;
};

// Raises for an array that was traced, and has no memory.
[[noreturn]] void refuse_traced();

}  // namespace pkport
