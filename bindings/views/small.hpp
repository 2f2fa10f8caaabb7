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

// In its scope, NumPy neither warns nor raises for IEEE's results, since kernels do not.
class QuietScope {
 public:
  QuietScope();
  ~QuietScope();
  QuietScope(const QuietScope&) = delete;

 private:
  PyObject* context_;  // a context serves one call at a time
};

// A quiet call of a function of NumPy arrays. It gives None, a View, or a tuple of Views.
py::object call_numpy(PyObject* function, PyObject* const* args, size_t count);

// table[the operands' kinds](*operands) as a View, for host arrays and numbers that broadcast to a
// small shape. A larger call may have a plan, and a fused function records the call whatever its
// size. Otherwise this gives a null object.
py::object call_small(PyObject* table, PyObject* const* operands, int count);

// The same for `a += b` and the like. Returns whether it made or recorded the update.
bool update_small(PyObject* table, PyObject* const* operands);

// Raises for an array that was traced, and has no memory.
[[noreturn]] void refuse_traced();

}  // namespace pkport
