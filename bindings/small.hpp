// The calls on small host arrays, which go to NumPy and so are all overhead.
#pragma once

#include <pybind11/pybind11.h>

#include "abi.hpp"

namespace pkport {

namespace py = pybind11;

// A host array with fewer elements than this is not worth a kernel.
extern i64 small_limit;

// What records this thread's array calls and launches in place of running them, or null.
extern thread_local PyObject* recorder;

// Raises for an array that was traced, and has no memory.
[[noreturn]] void refuse_traced();

void add_small_functions(py::module_& module);

}  // namespace pkport
