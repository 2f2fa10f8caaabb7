// Repeats an eager array call from its plan, with no Python. pkport/graph/plans.py makes the plans.
#pragma once

#include "call_key.hpp"

namespace pkport {

struct PlannedCall {
  py::object result;          // null if the caller must make the call itself
  bool is_for_numpy = false;  // then, whether calls like it are known to launch no kernel
};

PlannedCall call_by_plan(Form form, PyObject* function, PyObject* const* args, size_t count,
                         PyObject* names = nullptr);

// Whether one of the arrays is large enough for some call to be worth a kernel.
bool may_need_kernels(PyObject* const* args, size_t count);

void forget_plans();

}  // namespace pkport
