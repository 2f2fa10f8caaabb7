// Turns an array call or a launch into an entry of this thread's queue. What each call does is
// asked of pkport/graph/operations.py once, so recording it again runs no Python.
//
// Each function returns a null object for a call that cannot be recorded. The caller then runs it
// as usual, and the barrier in queue.hpp first runs whatever it depends on.
#pragma once

#include "../dispatch/call.hpp"
#include "../views/small.hpp"
#include "call_key.hpp"

namespace pkport {

inline PyTypeObject* tensor_type = nullptr;  // `pk.Tensor`

// A graph that records inside a fused function takes the calls instead.
inline bool is_queueing() { return current_queue && !recorder; }

py::object record(Form form, PyObject* function, PyObject* const* args, size_t count,
                  PyObject* names = nullptr, bool fixes_exponent = false);

// `packed` must have been filled with `peeks` set.
py::object record_launch(const LaunchCall& call, const Variant& variant, const Packed& packed);

}  // namespace pkport
