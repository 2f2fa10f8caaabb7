// The calls on small host arrays, which go to NumPy and so are all overhead.
#pragma once

#include "../abi.hpp"
#include "../python.hpp"

namespace pkport {

// A host array with fewer elements than this is not worth a kernel.
inline i64 small_limit = 0;

// The object that traces this thread's array calls and launches in place of running them, or null.
inline thread_local PyObject* recorder = nullptr;

// Raises for an array that was traced, and has no memory.
[[noreturn]] void refuse_traced();

}  // namespace pkport
