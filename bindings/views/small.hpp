// The calls on small host arrays, which go to NumPy and so are all overhead.
#pragma once

#include "../abi.hpp"
#include "../python.hpp"

namespace pkport {

// A host array with fewer elements than the first is not worth a kernel for a call of cost 1, and
// with fewer than the second, for any call. pkport/views/small.py explains costs.
inline i64 small_limit = 0, costly_limit = 0;

// The object that traces this thread's array calls and launches in place of running them, or null.
inline thread_local PyObject* recorder = nullptr;

// Raises for an array that was traced, and has no memory.
[[noreturn]] void refuse_traced();

}  // namespace pkport
